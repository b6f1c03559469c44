"""The half of a session that changes it. It is safe to use from many threads.

Every change of the contents is made under the lock, after the fence has let it in, and is one step of the draft's. So
whatever fails or is interrupted, the writer is left in a sound state, and the next call goes on from there.

The class is built up in four files, by job. `base_writer` holds the state, `rollbacks` undoes changes, `commits`
publishes them, and this one makes them and shares them with other processes.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from txstore._commit.reads import ReadSet
from txstore._draft import key_edits, restructure, reuse
from txstore._draft.draft import Draft
from txstore._format import keys
from txstore._format.keys import Layout
from txstore._format.records import Link, Value
from txstore._format.rows import Ints
from txstore._runtime import WouldBlock, from_memory, holding, in_context
from txstore._session.commits import CommittingWriter
from txstore._session.staging import Stage, StageClosedError, StagedWrite, publish
from txstore._session.stale import Handles
from txstore._session.states import Open, Origin, Staged, Start
from txstore._storage.base import Bytes
from txstore._tree.connection import Connection

T = TypeVar("T")

_KEYS_DELETED_SINGLY = 1000
_CHUNKS_LOOKED_AT_FIRST = 1024
"""What is learnt of more would be forgotten again before it was used."""


class Writer(CommittingWriter):
    owns_stage = True

    def __init__(self, connection: Connection, start: Start, branch: str | None, reads: ReadSet | None = None) -> None:
        super().__init__(connection, start, branch, reads)
        self._published: tuple[int, str, Link | None] | None = None
        """The version of the contents that was last published, its stage, and the page that lists its changes."""

    # Changes

    def edit(self, change: Callable[[Draft], T]) -> T:
        """Call `change` with a draft that holds every write so far. It must make one step: see `Draft.at_once`."""
        with self.lock:
            self._programs_writes += threading.get_ident() != self._block_thread
            return self._edit(change)

    def _edit(self, change: Callable[[Draft], T]) -> T:
        with self.lock:
            draft = self._ready().draft
            draft.spill()
            return change(draft)

    def edit_behind_handles(self, change: Callable[[Draft], None]) -> None:
        """Make a change of several steps as one, and stop the program's open arrays that it makes stale."""
        with self.lock:
            before = self.edit(lambda draft: draft.copy()) if self.generations.opened else None
            self.edit(lambda draft: draft.at_once(change))
            if before is not None:
                self._outdate_handles(before)

    def set_value(self, key: str, make: Callable[[], Value | None]) -> None:
        """Give a key the value that `make` returns. A chunk stays in the buffer, where the next may join it."""
        key_edits.check_key(key)
        with self.lock:
            self._programs_writes += threading.get_ident() != self._block_thread
            key_edits.set_value(self._ready().draft, key, make())

    def set(self, key: str, data: Bytes | None, handles: Handles, only_if_absent: bool = False) -> None:
        """Set a key, or with None delete it. `handles` stands for the store that the write came through."""
        key_edits.check_key(key)
        if data is not None and self.connection.storage.remote and isinstance(current := self._state, Open):
            reuse.stored_value(current.draft, key, data)  # so that its requests are made now, and not under the lock
        with self.lock:
            state = self._staged_or_ready(handles)
            self._programs_writes += not handles.are_ours
            if not only_if_absent:
                handles.check_write(key, data, self.get)
            if isinstance(state, Open):
                if not only_if_absent or state.draft.get(key) is None:
                    key_edits.set_bytes(state.draft, key, data)
                return
            home = state.draft.chunk_home(key)

        def is_absent(staged: StagedWrite | None) -> bool:
            return (staged.value if staged else self.get_unstaged(key)) is None

        try:  # without the lock, so that many threads can wait for their requests at once
            state.stage.write(key, data, home and home.path, is_absent if only_if_absent else None)
        except StageClosedError:
            if not self.owns_stage:
                raise
            with self.lock:  # another thread has gathered the stage, or else collection has taken it
                if self._state is state:
                    self._ready()
            self.set(key, data, handles, only_if_absent)

    def set_chunks(self, path: str, layout: Layout, axes: Ints, data: Sequence[Bytes | None], handles: Handles) -> None:
        """Set many chunks of one array, and delete those whose data is None."""
        is_worth_a_look = self.connection.storage.remote and len(data) <= _CHUNKS_LOOKED_AT_FIRST
        if is_worth_a_look and isinstance(current := self._state, Open):
            reuse.stored_chunks(current.draft, path, axes, data)  # as in `set`
        with self.lock:
            state = self._staged_or_ready(handles)
            self._programs_writes += not handles.are_ours
            handles.check_chunks(path, layout, axes, writing=True)
            if isinstance(state, Open):
                restructure.array_as_opened(state.draft, path, layout)
                key_edits.set_chunks(state.draft, path, axes, data)
                return
        names = [keys.join(path, layout.spell(coords)) for coords in axes.T.tolist()]
        stage_one = in_context(lambda number: self.set(names[number], data[number], handles))
        list(self.connection.storage.map(stage_one, range(len(names))))

    def try_to_buffer(self, key: str, data: Bytes | None, handles: Handles) -> bool:
        """Do what `set` would if that needs no request and no wait. Otherwise change nothing, and return False."""
        key_edits.check_key(key)
        try:
            return holding(self.lock, False, self._buffer, key, data, handles)
        except WouldBlock:
            return False

    def _buffer(self, key: str, data: Bytes | None, handles: Handles) -> bool:
        state = self._state
        if not isinstance(state, Open) or state.closed_stage:
            return False

        def plan() -> key_edits.Change | None:
            handles.check_write(key, data, state.draft.get)
            return key_edits.plan_in_memory(state.draft, key, data)

        step = from_memory(plan)
        if step is not None:
            self._fence.check(handles.fence_pass)
            self._changing(self._gathered())
            self._programs_writes += not handles.are_ours
            step()
        return step is not None

    def delete_folder(self, folder: str, list_keys: Callable[[], Iterator[str]], handles: Handles) -> None:
        """Delete every key below a folder, in one step. While a stage is open, a few keys go one by one instead."""
        with self.lock:
            is_staged = isinstance(self._staged_or_ready(handles), Staged)
            self._programs_writes += not handles.are_ours
        limit = 1 if not is_staged else _KEYS_DELETED_SINGLY if self.owns_stage else None
        doomed = list(itertools.islice(list_keys(), limit))
        if len(doomed) == limit:
            self._edit(lambda draft: draft.at_once(partial(restructure.delete_folder, folder=folder)))
        else:  # other processes may be at work elsewhere, so the stage stays open
            never_stale = Handles(are_ours=handles.are_ours, fence_pass=handles.fence_pass)
            list(self.connection.storage.map(in_context(lambda key: self.set(key, None, never_stale)), doomed))
        handles.note_cleared(folder)

    def _ready(self) -> Open:
        """Return the state in which to change the contents, if the fence lets the caller in."""
        self._fence.check()
        return self._changing(self._gathered())

    def _staged_or_ready(self, handles: Handles) -> Open | Staged:
        """Return the state in which to set or delete single keys, if the fence lets the write in."""
        self._fence.check(handles.fence_pass)
        state = self._settled()
        if isinstance(state, Staged) and not state.stage.may_be_closed:
            return state
        return self._changing(self._gathered())

    # Sharing with other processes

    def scratch(self) -> Writer:
        """Return a copy of the present contents, for this process alone. Nothing written to it is ever committed."""
        with self.lock:
            state = self.gathered()
            draft = state.draft.copy()
        draft.writer, draft.journal = self.connection.new_writer(), {}
        copy = Writer(self.connection, self.start, None, self.reads)
        copy._state, copy.stamper = Open(state.base, draft), self.stamper
        return copy

    def publish(self) -> tuple[Start, Origin]:
        """Make the contents as they are now readable by other processes."""
        with self.lock:
            state = self.gathered()
            draft = state.draft
            if not draft.changes:
                return Start(state.base, self.start.published), Origin(self.identity)
            if self._published is None or self._published[0] != self._version:
                changes = draft.changes.store(draft.writer)
                self._published = self._version, publish(draft), changes
            _, stage, changes = self._published
            return Start(state.base, stage), Origin(self.identity, changes, draft.writer.oldest_birth, draft.borrowed)

    def open_stage(self) -> Start:
        """Share the contents with copies, from now on."""
        with self.lock:
            state = self._settled()
            if isinstance(state, Open) or state.stage.may_be_closed:
                ready = self._changing(self._gathered())
                state = Staged(ready.base, ready.draft, Stage(self.connection.reader, publish(ready.draft)))
                state.stage.open()
                self._state = state
            return Start(state.base, state.stage.name)
