"""The part of a writer that undoes changes: blocks that fail, and discards.

Going back is one assignment of the state. The rest of the work is to stop what still belongs to the undone changes:
`fence` keeps out writes that were under way, and `stale` stops arrays whose metadata or labels were undone.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from txstore._commit.labels import relabelled_arrays
from txstore._commit.reads import ReadSet
from txstore._draft.bulk import Stamper
from txstore._draft.draft import Draft
from txstore._errors import StorageError, TxstoreError
from txstore._format.records import Node
from txstore._runtime import finish, new_lock
from txstore._session.base_writer import BaseWriter
from txstore._session.fence import Fence, Mark, new_mark
from txstore._session.readable import no_chunks
from txstore._session.stale import find_hazards, with_relabelled
from txstore._session.states import Open, Staged, Start, Unknown
from txstore._tree.connection import Connection

BlockOwner = Literal["program's", "txstore's"]


class UndoingWriter(BaseWriter):
    def __init__(self, connection: Connection, start: Start, branch: str | None, reads: ReadSet | None = None) -> None:
        super().__init__(connection, start, branch, reads)
        self._fence = Fence()
        self._block_lock = new_lock()
        self._block: BlockOwner | None = None
        self._block_thread: int | None = None
        self._programs_writes = 0
        """Counts the program's own changes, so that a failed block of txstore's can tell whether it has undone any."""
        self._has_lost_writes = False

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """Return a lock that keeps other threads' blocks, commits and discards waiting."""
        return self._block_lock

    @contextlib.contextmanager
    def atomic(self, kind: BlockOwner = "program's") -> Iterator[None]:
        """Run a block, and undo its changes if it raises.

        The block does not hold the session's lock, because its writes come through Zarr's threads. Arrays that the
        program has open become stale if a block of its own fails, or if one of txstore's succeeds.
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
                    self.generations.end_moving()  # not in `finally`, where Ctrl-C could cut it short for good
            except BaseException as error:
                if not _is_being_collected(error):
                    with contextlib.suppress(StorageError):  # the block's own error matters more
                        self._roll_back(saved, first, keeps_handles=kind == "program's", programs_writes=writes)
                if outer[0] != "txstore's":
                    finish(self.generations.end_moving)
                raise
            finally:
                self._block, self.stamper = outer

    def discard(self) -> None:
        """Drop every uncommitted change."""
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

    def _require_outside_block(self, verb: str) -> None:
        if self._block:
            raise TxstoreError(f"Cannot {verb} inside session.atomic(). Do so after the block.")

    def _roll_back(
        self, target: Open, first: Mark | None, *, keeps_handles: bool, programs_writes: int | None = None
    ) -> None:
        """Go back to an earlier state, and stop the work and the arrays that belong to what is undone.

        - `first`: the mark that a failed block began with, or None for a discard.
        - `keeps_handles`: whether the undone changes may have come through arrays that the program still has open.
        - `programs_writes`: how many changes the program had made by that state. If it has made more, they are lost
          without its knowledge, so commits are refused. None means that the program expects to lose them.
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
        """Stop the open arrays whose labels a rollback has moved."""
        if opened := self.generations.opened:
            with self.lock, contextlib.suppress(TxstoreError):  # collection may have taken what was undone
                undone.spill()
                relabelled = relabelled_arrays(self.connection, opened, undone.nodes, restored.nodes, restored.nodes)
                self.generations.note_own_change(with_relabelled({}, relabelled))

    def _documents_now(self) -> Draft:
        """Return a draft with every node's documents. Those in an open stage are left out if it cannot be read."""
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
    """Yield each path that differs between two states of a draft, with its node now and earlier. No page is read."""
    for path, edit in now.changes.edits.items():
        before = earlier.changes.edits.get(path)
        if edit is not before:
            yield path, edit.after, before.after if before else edit.before
    for path in earlier.changes.edits.keys() - now.changes.edits.keys():
        yield path, earlier.changes.edits[path].before, earlier.changes.edits[path].after


def _is_being_collected(error: BaseException) -> bool:
    """Return whether Ctrl-C came just as a block began or ended, so that Python is now closing what was left of it.

    Its work was then whole, and later work must not be undone.
    """
    return isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next)
