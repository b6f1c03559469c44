"""The part of a writer that holds its state, shows it to the reader, and moves it on. `states` describes the states."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from txstore._commit.checks.guard import NamedFiles
from txstore._commit.reads import ReadSet
from txstore._draft.bulk import Stamper
from txstore._draft.draft import Draft
from txstore._errors import TxstoreError
from txstore._format.entries import Commit, Ref
from txstore._format.records import Value
from txstore._log.state import committed_ref
from txstore._runtime import about_to_block, finish, holding, logger, new_lock
from txstore._session.readable import Matters, Readable, start_tree
from txstore._session.staging import Stage
from txstore._session.states import Open, Staged, Start, Unknown, WriterState
from txstore._tree.connection import Connection
from txstore._tree.tree import ChunkHome

T = TypeVar("T")


class BaseWriter(Readable):
    def __init__(self, connection: Connection, start: Start, branch: str | None, reads: ReadSet | None = None) -> None:
        super().__init__(connection, start, os.urandom(16), reads)
        self.branch = branch
        self.stamper = Stamper(connection)
        self.committed_parcels: frozenset[bytes] = frozenset()
        """The parcels of forks that went into the last commit."""
        self.named_files: list[NamedFiles] = []
        """What imports have been told to read since the last commit, and the checks of the next may read too."""
        self.lock = new_lock()
        self._state: WriterState | None = None  # until it is needed, so that unpickling makes no request
        self._version = 0
        self._unreported: tuple[Ref, str] | None = None
        """A commit that has landed and whose caller has not been told, and its operation."""
        self._pid: int | None = os.getpid()

    # What the reader sees

    @property
    def base(self) -> Ref:
        return self._state.base if self._state else self.start.base

    @property
    def oldest_birth(self) -> int | None:
        objects = self._state and self._state.draft.writer
        births = [super().oldest_birth, objects.oldest_birth if objects and objects.has_written else None]
        return min((birth for birth in births if birth is not None), default=None)

    @property
    def borrowed(self) -> frozenset[Ref]:
        return self._state.draft.borrowed if self._state else frozenset()

    def token(self) -> object:
        # We cannot know what copies have written, so while there may be some, no two tokens are the same.
        return os.urandom(16) if isinstance(self._state, Staged) else self._version

    def stage(self) -> Stage | None:
        state = self._state
        return state.stage if isinstance(state, Staged) else None

    def find(self, key: str) -> Value | ChunkHome | None:
        return self._look_up(Draft.find, key)

    def home_of(self, key: str) -> ChunkHome | None:
        return self._look_up(Draft.chunk_home, key)

    def _look_up(self, method: Callable[[Draft, str], T], key: str) -> T:
        if not isinstance(self._state, Open):  # reading may then change the state
            about_to_block()
        return holding(self.lock, None, lambda: method(self._readable().draft, key))

    def tree(self, matters: Matters) -> Draft:
        with self.lock:
            state = self._readable()
            state.draft.spill()
            if not isinstance(state, Staged):
                return state.draft
            draft = state.draft.copy()
            state.stage.apply_to(draft, chunks=False)
            if any(matters(draft, folder) for folder in state.stage.chunk_folders()):
                state.stage.apply_to(draft, chunks=True)
            return draft

    def _readable(self) -> WriterState:
        # A serializable session's reads are validated from its base on, so it must know what that is.
        return self._settled() if self.reads and isinstance(self._state, Unknown) else self._current()

    # Moving between states

    def gathered(self) -> Open:
        """Return the state with every write so far in its draft. The caller must not change the contents."""
        with self.lock:
            state = self._gathered()
            state.draft.spill()
            return state

    def _first_state(self) -> WriterState:
        return Open(self.start.base, Draft(start_tree(self.connection, self.start), self.connection.new_writer()))

    def _empty_draft(self, draft: Draft) -> Draft:
        return Draft(draft.base, self.connection.new_writer())

    def _current(self) -> WriterState:
        if self._state is None:
            self._state = self._first_state()
        return self._state

    def _require_writable(self) -> None:
        if self._pid not in (None, os.getpid()):
            raise TxstoreError(
                "This session was inherited through os.fork(), so what is written here would never reach its commit. "
                "Pass session.store to the worker as a task's argument, or open a new session in the worker."
            )

    def _settled(self) -> Open | Staged:
        """Return the state, after finding out the fate of a commit that was cut short."""
        self._require_writable()
        state = self._current()
        if not isinstance(state, Unknown):
            return state
        logger.info("Finding out whether the last commit to %r landed.", self.branch)
        if self.connection.log.settle(state.attempt):
            finish(partial(self._landed, state))
        else:
            self._state = Open(state.base, state.draft, state.closed_stage)
        return self._settled()

    def _gathered(self) -> Open:
        """Return the state, after closing any stage and taking its writes into the draft."""
        state = self._settled()
        if isinstance(state, Staged):
            state.stage.close()
            draft = state.draft.copy()
            state.stage.gather_into(draft)
            self._version += 1
            self._state = state = Open(state.base, draft, state.stage)
        return state

    def _changing(self, state: Open) -> Open:
        """Note that the contents are about to change, so that copies stop reading a stage that was closed."""
        self._version += 1
        if state.closed_stage:
            state.closed_stage.retire()
            self._state = state = Open(state.base, state.draft)
        return state

    def _landed(self, sent: Unknown) -> None:
        """Go on from the snapshot that a commit has made. This is safe to repeat."""
        ref, action = committed_ref(sent.attempt.entry), sent.attempt.entry.action
        assert ref is not None and isinstance(action, Commit)
        self.generations.note_commit(sent.hazards)
        self.committed_parcels = sent.draft.merged_parcels
        self._unreported = ref, action.operation
        self._begin_afresh()
        self._state = Open(ref, Draft(sent.tree, self.connection.new_writer()), sent.closed_stage)

    def _begin_afresh(self) -> None:
        self._version += 1
        self.stamper = Stamper(self.connection)
        self.named_files = []
        if self.reads is not None:
            self.reads.clear()
