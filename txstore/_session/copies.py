"""What a session becomes when it, or its store, is pickled."""

from __future__ import annotations

import sys
from types import FrameType
from typing import NamedTuple, NoReturn

from txstore._errors import TxstoreError
from txstore._session.staging import Stage
from txstore._session.transaction import READ_ONLY, Start, Transaction
from txstore._tree.connection import Connection

_USE_FORKS = "Send workers session.fork() instead, and merge what they return."


class Ticket(NamedTuple):
    """All that another process needs to make a copy of a transaction."""

    connection: Connection
    start: Start
    branch: str | None
    identity: bytes
    staged: bool
    refusal: str | None


class Copy(Transaction):
    """Reads and writes single keys through the original's stage. Everything else is for the original to do."""

    owns_stage = False

    def __init__(self, ticket: Ticket) -> None:
        super().__init__(ticket.connection, ticket.start, ticket.branch, refusal=ticket.refusal)
        self.identity = ticket.identity
        self._pid = None
        if ticket.staged and ticket.start.published:
            self.stage = Stage(ticket.connection.reader, ticket.start.published)

    def discard(self) -> NoReturn:
        self._gather_stage()

    def _gather_stage(self) -> NoReturn:
        raise TxstoreError(
            "This is a copy of a session in another process, and can only read, set and delete keys. "
            f"Commit in the original. For anything else: {_USE_FORKS}"
        )


def ticket_for(transaction: Transaction, *, read_only: bool) -> Ticket:
    refusal = transaction.refusal or (READ_ONLY if read_only else None)
    if transaction.reads is not None:
        transaction.reads.subtrees.add("")  # we cannot know what the copy will read
        refusal = refusal or f"A copy of a serializable session cannot write. {_USE_FORKS}"
    if transaction.connection.storage.process_local:
        refusal = refusal or "A copy of a session in memory cannot write. Use threads, or a repository on disk."
    stage = transaction.stage if refusal else transaction.open_stage()
    if stage is not None:
        start = Start(transaction.start.base, stage.name)
    else:
        start = transaction.start if transaction.refusal else transaction.publish()
    return Ticket(transaction.connection, start, transaction.branch, transaction.identity, stage is not None, refusal)


def is_for_a_dask_token() -> bool:
    """Whether Dask is pickling only to name a task, as it does even when all the work stays in this process.

    No copy comes of that, so the session can go on packing its chunks. A wrong "no" costs speed and nothing else.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "dask.tokenize":
        frame = frame.f_back
    return frame is not None
