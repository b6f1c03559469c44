"""What the parts of a Repository share."""

from __future__ import annotations

from txstore._format.entries import Ref
from txstore._log import revisions
from txstore._log.log import Log
from txstore._tree.connection import Connection


class Connected:
    """The base of the parts of a Repository. The connection is all of a repository's state, and it pickles."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def _log(self) -> Log:
        return self._connection.log

    def _resolve(self, rev: str) -> Ref:
        return self._connection.choose(lambda state: revisions.resolve(self._log.history, state, rev))
