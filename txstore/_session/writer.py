"""The half of a session that changes it. `states` describes its states, and it is safe to use from many threads.

Every change of the contents is made under the lock, after `_ready`, and is one step of the draft's. So whatever fails
or is interrupted, the writer is left in a sound state, and the next call goes on from there.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

from txstore._commit.commit import Description, once_per_tip
from txstore._commit.labels import relabelled_arrays
from txstore._commit.pending import PendingCommit
from txstore._commit.reads import ReadSet
from txstore._commit.resolution import OnConflict, check_choice
from txstore._draft import restructure, reuse, setting
from txstore._draft.bulk import Stamper
from txstore._draft.draft import Draft
from txstore._errors import StorageError, TxstoreError
from txstore._format import keys
from txstore._format.entries import Commit, Ref
from txstore._format.keys import Layout
from txstore._format.records import Link, Node, Value
from txstore._format.rows import Ints
from txstore._log.log import Attempt
from txstore._log.state import committed_ref
from txstore._runtime import WouldBlock, about_to_block, finish, from_memory, holding, in_context, logger, new_lock
from txstore._session.fence import Fence, Mark, new_mark
from txstore._session.readable import Matters, Readable, no_chunks, start_tree
from txstore._session.staging import Stage, StageClosedError, StagedWrite, publish
from txstore._session.stale import Handles, find_hazards, with_relabelled
from txstore._session.states import Open, Origin, Staged, Start, State, Unknown
from txstore._storage.base import Bytes
from txstore._tree.connection import Connection
from txstore._tree.tree import ChunkHome

T = TypeVar("T")
Block = Literal["program's", "txstore's"]

_KEYS_DELETED_SINGLY = 1000


class Writer(Readable):
    owns_stage = True

    def __init__(self, connection: Connection, start: Start, branch: str | None, reads: ReadSet | None = None) -> None:
        super().__init__(connection, start, os.urandom(16), reads)
        self.branch = branch
        self.stamper = Stamper(connection)
        self.committed_parts: frozenset[bytes] = frozenset()
        """The parts of forks that went into the last commit."""
        self.lock = new_lock()
        self._state: State | None = None  # until it is needed, so that unpickling makes no request
        self._version = 0
        self._published: tuple[int, str, Link | None] | None = None
        self._unreported: tuple[Ref, str] | None = None
        """A commit that has landed and whose caller has not been told, and its operation."""
        self._fence = Fence()
        self._block_lock = new_lock()
        self._block: Block | None = None
        self._block_thread: int | None = None
        self._programs_writes = 0
        """Counts the changes that cannot be part of a block of txstore's."""
        self._has_lost_writes = False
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
        if not isinstance(self._state, Open):  # reading may then change the state
            about_to_block()
        return holding(self.lock, None, self._find, key)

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
        """As `edit`, for several steps that may change arrays which the program has open."""
        with self.lock:
            before = self.edit(lambda draft: draft.copy()) if self.generations.opened else None
            self.edit(lambda draft: draft.at_once(change))
            if before is not None:
                self._outdate_handles(before)

    def set_value(self, key: str, make: Callable[[], Value | None]) -> None:
        """As `edit`, for one key. It leaves chunks in the buffer, where the next may join them."""
        setting.check_key(key)
        with self.lock:
            self._programs_writes += threading.get_ident() != self._block_thread
            setting.set_value(self._ready().draft, key, make())

    def set(self, key: str, data: Bytes | None, handles: Handles, only_if_absent: bool = False) -> None:
        """Set a key, or with None delete it, for one of some handles."""
        setting.check_key(key)
        if data is not None and self.connection.storage.remote and isinstance(current := self._state, Open):
            reuse.stored_value(current.draft, key, data)  # so that its requests are made now, and not under the lock
        with self.lock:
            state = self._staged_or_ready(handles)
            self._programs_writes += not handles.are_ours
            if not only_if_absent:
                handles.check_write(key, data, self.get)
            if isinstance(state, Open):
                if not only_if_absent or state.draft.get(key) is None:
                    setting.set_bytes(state.draft, key, data)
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
        """As `set`, for many chunks of one array."""
        with self.lock:
            state = self._staged_or_ready(handles)
            self._programs_writes += not handles.are_ours
            handles.check_chunks(path, layout, axes, writing=True)
            if isinstance(state, Open):
                restructure.array_as_opened(state.draft, path, layout)
                setting.set_chunks(state.draft, path, axes, data)
                return
        names = [keys.join(path, layout.spell(coords)) for coords in axes.T.tolist()]
        stage_one = in_context(lambda number: self.set(names[number], data[number], handles))
        list(self.connection.storage.map(stage_one, range(len(names))))

    def try_to_buffer(self, key: str, data: Bytes | None, handles: Handles) -> bool:
        """Do what `set` would if that needs no request and no wait. Otherwise change nothing, and return False."""
        setting.check_key(key)
        try:
            return holding(self.lock, False, self._buffer, key, data, handles)
        except WouldBlock:
            return False

    def delete_folder(self, folder: str, list_keys: Callable[[], Iterator[str]], handles: Handles) -> None:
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

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """While it lasts, no other thread's block, commit or discard runs."""
        return self._block_lock

    @contextlib.contextmanager
    def atomic(self, kind: Block = "program's") -> Iterator[None]:
        """A block that is undone if it raises. It does not hold the lock, as its writes come through Zarr's threads.

        The program's arrays become stale if its own block fails, or if one of txstore's succeeds.
        """
        with self._block_lock:
            with self.lock:
                self._fence.check()
                state = self.gathered()
                saved = replace(state, draft=state.draft.copy())
                writes = self._programs_writes if kind == "txstore's" else None
            outer, first = (self._block, self.stamper), new_mark()
            try:
                self._block, self._block_thread = kind, threading.get_ident()
                self.stamper = self.stamper if outer[0] else Stamper(self.connection, remember_local=True)
                yield
                if kind == "txstore's" and outer[0] != "txstore's":
                    self._outdate_handles(saved.draft)
            except BaseException as error:
                if not _is_being_collected(error):
                    with contextlib.suppress(StorageError):  # the block's own error matters more
                        self._roll_back(saved, first, keeps_handles=kind == "program's", programs_writes=writes)
                raise
            finally:
                self._block, self.stamper = outer

    def discard(self) -> None:
        with self._block_lock:
            with self.lock:
                self._require_outside_block("discard changes")
                state = self._settled()
                fresh = Open(state.base, self._empty_draft(state.draft))
                self._unreported = None
            self._roll_back(fresh, None, keeps_handles=True)
            self._has_lost_writes = False

    def abandon(self) -> None:
        """Refuse all later writes and commits. It takes no lock, so an event loop may call it."""
        self._fence.shut()

    def commit(self, description: Description, *, allow_empty: bool, on_conflict: OnConflict) -> Ref:
        landed = self.land(description, allow_empty=allow_empty, on_conflict=on_conflict)
        self._unreported = None  # last of all: if we are interrupted before this, the caller will ask again
        return landed

    def land(
        self,
        description: Description,
        *,
        allow_empty: bool,
        on_conflict: OnConflict,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Ref:
        """Commit for a caller who may stop waiting. Until `note_reported`, committing again gives the same snapshot."""
        check_choice(on_conflict)
        with self._block_lock, self.lock:
            if is_cancelled():  # the caller may have gone on to write or commit while we waited for the locks
                raise TxstoreError("The commit was cancelled before it began.")
            self._fence.require_not_shut()
            self._require_outside_block("commit")
            if self._has_lost_writes:
                raise TxstoreError(
                    "Cannot commit: another thread wrote to this session while to_store, trim or an import was "
                    "failing, and its writes were undone too. Call discard_changes, and do the work again."
                )
            state = self.gathered()
            is_repeat = self._unreported and self._unreported[1] == description.operation
            if state.draft.has_changes or not is_repeat:
                if not (state.draft.has_changes or allow_empty):
                    raise TxstoreError("There is nothing to commit. To commit all the same, pass allow_empty=True.")
                self._send(state, description, on_conflict)
            return self.base

    def note_reported(self, landed: Ref) -> None:
        """The caller of `land` has its answer. It takes no lock, so an event loop may call it."""
        if (unreported := self._unreported) and unreported[0] == landed:
            self._unreported = None

    # Sharing with other processes

    def gathered(self) -> Open:
        """The state, with every write so far in its draft, for a caller who will not change the contents."""
        with self.lock:
            state = self._gathered()
            state.draft.spill()
            return state

    def scratch(self) -> Writer:
        """A copy of the contents as they are now, for this process alone. Nothing written to it is ever committed."""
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

    # Moving between states

    def _first_state(self) -> State:
        return Open(self.start.base, Draft(start_tree(self.connection, self.start), self.connection.new_writer()))

    def _empty_draft(self, draft: Draft) -> Draft:
        return Draft(draft.base, self.connection.new_writer())

    def _current(self) -> State:
        if self._state is None:
            self._state = self._first_state()
        return self._state

    def _readable(self) -> State:
        # A serializable session's reads are validated from its base on, so it must know what that is.
        return self._settled() if self.reads and isinstance(self._state, Unknown) else self._current()

    def _find(self, key: str) -> Value | ChunkHome | None:
        return self._readable().draft.find(key)

    def _require_writable(self) -> None:
        if self._pid not in (None, os.getpid()):
            raise TxstoreError(
                "This session was inherited through os.fork(), so what is written here would never reach its commit. "
                "Pass session.store to the worker as a task's argument, or open a new session in the worker."
            )

    def _require_outside_block(self, verb: str) -> None:
        if self._block:
            raise TxstoreError(f"Cannot {verb} inside session.atomic(). Do so after the block.")

    def _settled(self) -> Open | Staged:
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
        state = self._settled()
        if isinstance(state, Staged):
            state.stage.close()
            draft = state.draft.copy()
            state.stage.gather_into(draft)
            self._version += 1
            self._state = state = Open(state.base, draft, state.stage)
        return state

    def _ready(self) -> Open:
        """The state in which to change the contents."""
        self._fence.check()
        return self._changing(self._gathered())

    def _staged_or_ready(self, handles: Handles) -> Open | Staged:
        """The state in which to set or delete single keys."""
        self._fence.check(handles.fence_pass)
        state = self._settled()
        if isinstance(state, Staged) and not state.stage.may_be_closed:
            return state
        return self._changing(self._gathered())

    def _changing(self, state: Open) -> Open:
        self._version += 1
        if state.closed_stage:
            state.closed_stage.retire()
            self._state = state = Open(state.base, state.draft)
        return state

    def _buffer(self, key: str, data: Bytes | None, handles: Handles) -> bool:
        state = self._state
        if not isinstance(state, Open) or state.closed_stage:
            return False

        def plan() -> setting.Step | None:
            handles.check_write(key, data, state.draft.get)
            return setting.plan_in_memory(state.draft, key, data)

        step = from_memory(plan)
        if step is not None:
            self._staged_or_ready(handles)
            self._programs_writes += not handles.are_ours
            step()
        return step is not None

    def _send(self, state: Open, description: Description, on_conflict: OnConflict) -> None:
        if self.branch is None:
            raise TxstoreError("A fork cannot commit. Merge it into the session that it came from.")
        self._unreported = None
        state.draft.writer.start_uploads("chunks")
        pending = PendingCommit(
            self.connection,
            state.draft,
            state.base,
            self.branch,
            description,
            on_conflict=on_conflict,
            reads=self.reads,
        )

        def sending(attempt: Attempt | None) -> None:
            nonlocal state
            if attempt is None:
                self._state = state
                return
            if pending.tip != state.base:  # the contents are about to gain what others have written
                state = self._changing(state)
            hazards = with_relabelled(find_hazards(pending.redescribed()), pending.relabelled(self.generations.opened))
            self._state = Unknown(state.base, state.draft, state.closed_stage, attempt, pending.tree, hazards)

        self.connection.log.append(once_per_tip(pending.find_tip, pending.propose_on), sending)
        assert isinstance(self._state, Unknown)
        finish(partial(self._landed, self._state))

    def _landed(self, sent: Unknown) -> None:
        ref, action = committed_ref(sent.attempt.entry), sent.attempt.entry.action
        assert ref is not None and isinstance(action, Commit)
        self.generations.note_commit(sent.hazards)
        self.committed_parts = sent.draft.merged_parts
        self._unreported = ref, action.operation
        self._begin_afresh()
        self._state = Open(ref, Draft(sent.tree, self.connection.new_writer()), sent.closed_stage)

    def _begin_afresh(self) -> None:
        self._version += 1
        self.stamper = Stamper(self.connection)
        if self.reads is not None:
            self.reads.clear()

    def _roll_back(
        self, target: Open, first: Mark | None, *, keeps_handles: bool, programs_writes: int | None = None
    ) -> None:
        """Go back to a state. `first` is the mark that the work to undo began with, or None for all work.

        `programs_writes` is their count in that state, if the program does not expect any to be undone.
        """

        def go_back() -> None:
            with self.lock:
                self._fence.put_up(first)
                self._has_lost_writes |= programs_writes not in (None, self._programs_writes)
                state = self._current()
                assert not isinstance(state, Unknown)
                if keeps_handles:
                    self.generations.note_undoing(_differences(self._documents_now(), target.draft))
                self.generations.renew()
                if first is None:
                    self._begin_afresh()
                self._version += 1
                stage = state.stage if isinstance(state, Staged) else state.closed_stage
                self._state = Open(target.base, target.draft, stage)

        undone = self._current().draft
        finish(go_back)
        if keeps_handles:
            finish(partial(self._outdate_relabelled, undone, target.draft))
        finish(self._retire_stage)
        self._fence.wait()

    def _outdate_handles(self, before: Draft) -> None:
        """Stop the open arrays that txstore has changed since an earlier state of the draft."""
        if opened := self.generations.opened:
            with self.lock:
                now = self.gathered().draft
                paths = opened.intersection(path for path, _, _ in _differences(now, before))
                arrays = ((path, node) for path in paths if (node := before.nodes.get(path)) and node.index)
                hazards = find_hazards((path, node, now.nodes.get(path)) for path, node in arrays)
                relabelled = relabelled_arrays(self.connection, opened, before.nodes, now.nodes, before.nodes)
                self.generations.note_own_change(with_relabelled(hazards, relabelled))

    def _outdate_relabelled(self, undone: Draft, restored: Draft) -> None:
        if opened := self.generations.opened:
            with self.lock, contextlib.suppress(TxstoreError):  # collection may have taken what was undone
                undone.spill()
                relabelled = relabelled_arrays(self.connection, opened, undone.nodes, restored.nodes, restored.nodes)
                self.generations.note_own_change(with_relabelled({}, relabelled))

    def _documents_now(self) -> Draft:
        """A draft with every node's documents, those in an open stage too if they can be read."""
        state = self._current()
        if isinstance(state, Staged):
            with contextlib.suppress(TxstoreError):
                return self.tree(no_chunks)
        return state.draft

    def _retire_stage(self) -> None:
        with self.lock:
            if isinstance(self._state, Open):
                self._changing(self._state)


def _differences(now: Draft, earlier: Draft) -> Iterator[tuple[str, Node | None, Node | None]]:
    """The nodes that differ from an earlier state of a draft. No page is read."""
    for path, edit in now.changes.edits.items():
        before = earlier.changes.edits.get(path)
        if edit is not before:
            yield path, edit.after, before.after if before else edit.before
    for path in earlier.changes.edits.keys() - now.changes.edits.keys():
        yield path, earlier.changes.edits[path].before, earlier.changes.edits[path].after


def _is_being_collected(error: BaseException) -> bool:
    """Whether Ctrl-C came just as a block began or ended, so that Python is now closing what was left of it.

    Its work was then whole, and later work must not be undone.
    """
    return isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next)
