"""What a session becomes when it, or its store, is pickled."""

from __future__ import annotations

import os
from typing import NamedTuple, NoReturn

from txstore._draft.draft import Draft
from txstore._errors import TxstoreError
from txstore._session.readable import Readable, start_tree
from txstore._session.reader import Reader
from txstore._session.staging import Stage
from txstore._session.stale import Generations, Handles
from txstore._session.states import Staged, Start
from txstore._session.writer import Writer
from txstore._tree.connection import Connection
from txstore._upstream import dask_is_tokenizing

_USE_FORKS = "Send workers session.fork() instead, and merge what they return."


class Ticket(NamedTuple):
    """All that another process needs to make a copy of a session."""

    connection: Connection
    start: Start
    """The session's snapshot and the name of its stage. A session that is pinned to a snapshot has no stage."""
    identity: bytes
    branch: str | None = None
    refusal: str | None = None
    """Why the copy cannot be written to, or None if it can."""


class Copy(Writer):
    """Reads and writes single keys through the original's stage. Everything else is for the original to do."""

    owns_stage = False

    def __init__(self, ticket: Ticket, handles: Handles) -> None:
        assert ticket.start.published is not None
        super().__init__(ticket.connection, ticket.start, ticket.branch)
        self.identity = ticket.identity
        self.generations = Generations(handles)
        self.refusal = ticket.refusal
        self._stage = Stage(ticket.connection.reader, ticket.start.published)

    def token(self) -> object:
        return os.urandom(16)

    def stage(self) -> Stage:
        return self._stage

    def open_stage(self) -> Start:
        return self.start

    def discard(self) -> NoReturn:
        self._gathered()

    def _first_state(self) -> Staged:
        draft = Draft(start_tree(self.connection, self.start), self.connection.new_writer())
        return Staged(self.start.base, draft, self._stage)

    def _require_writable(self) -> None:
        if self.refusal:
            raise TxstoreError(self.refusal)

    def _gathered(self) -> NoReturn:
        self._require_writable()
        raise TxstoreError(
            "This is a copy of a session in another process, and can only read, set and delete keys. "
            f"Commit in the original. For anything else: {_USE_FORKS}"
        )


def ticket_for(reader: Reader) -> Ticket:
    """Return the ticket for a copy of a session, and open the session's stage if it is writable.

    Even a copy that only reads needs the stage, or it would miss what the session writes afterwards.
    """
    readable = reader.readable
    if not isinstance(readable, Writer):
        return Ticket(readable.connection, readable.start, readable.identity)
    refusal = readable.refusal if isinstance(readable, Copy) else None
    if readable.reads is not None:
        reader.depend_on("")  # we cannot know what the copy will read
        refusal = f"A copy of a serializable session cannot write. {_USE_FORKS}"
    elif readable.connection.storage.process_local:
        refusal = "A copy of a session in memory cannot write. Use threads, or a repository on disk."
    return Ticket(
        readable.connection, reader.explained(readable.open_stage), readable.identity, readable.branch, refusal
    )


def readable_of(ticket: Ticket, handles: Handles) -> Readable:
    if ticket.start.published is None:
        return Readable(ticket.connection, ticket.start, ticket.identity)
    return Copy(ticket, handles)


def is_for_a_dask_token() -> bool:
    """Return whether Dask is pickling only to name a task, as it does even when all the work stays in this process.

    No copy comes of that, so the session needs no stage and can go on packing its chunks.
    """
    return dask_is_tokenizing()
