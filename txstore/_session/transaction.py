"""The state behind a session: a base snapshot and the changes to it, safe to use from many threads."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from txstore._commit.commit import Committer, Description
from txstore._commit.reads import ReadSet
from txstore._commit.resolving import OnConflict, check_choice
from txstore._draft import restructure
from txstore._draft.bulk import Stamper
from txstore._draft.draft import Draft
from txstore._draft.workspace import Workspace, check_key
from txstore._errors import StorageError, TxstoreError
from txstore._format import keys, names
from txstore._format.entries import Ref
from txstore._format.records import Value
from txstore._log.log import Attempt
from txstore._log.state import committed_ref, require_born_since_floor, require_live
from txstore._runtime import Lock, about_to_block
from txstore._session.outdated import OutdatedMetadata
from txstore._session.staging import Stage, StageClosedError, StagedWrite, publish
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.tree import ChunkHome, StoredTree

READ_ONLY = "This session is read-only. To write, use repository.writable_session(branch)."

_KEYS_DELETED_SINGLY = 1000


class Start(NamedTuple):
    """What a transaction's contents begin as: a snapshot, or what a session on that snapshot has published."""

    base: Ref
    published: str | None = None


class Transaction:
    """While `stage` is set, copies in other processes may be writing, so every read and write goes through it."""

    owns_stage = True

    def __init__(
        self,
        connection: Connection,
        start: Start,
        branch: str | None,
        *,
        reads: ReadSet | None = None,
        refusal: str | None = None,
    ) -> None:
        self.connection = connection
        self.branch = branch
        self.refusal = refusal
        """Why it cannot be written to."""
        self.identity = start.base.id.encode() if refusal else os.urandom(16)
        self.version = 0
        """Goes up with each change."""
        self.lock = Lock(held_during_io=True)
        self._pid: int | None = os.getpid()
        self._atomic_lock = threading.RLock()
        self._atomic_depth = 0
        self._attempt: Attempt | None = None
        self._unreported: Ref | None = None
        self.committed_parts: set[bytes] = set()
        """The parts of forks that went into the last commit."""
        self._outdated = OutdatedMetadata()
        self._begin(start, reads)

    def _begin(self, start: Start, reads: ReadSet | None) -> None:
        self.start = start
        self.reads = reads
        self.stage: Stage | None = None
        self.stamper = Stamper(self.connection)
        self._workspace: Workspace | None = None
        self._published: tuple[int, str] | None = None
        self.version += 1

    def _new_workspace(self) -> Workspace:
        reader, (base, published) = self.connection.reader, self.start
        tree = StoredTree(reader, reader.published_roots(published)) if published else self.connection.tree(base)
        return Workspace(Draft(tree, self.connection.new_writer()))

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            with self.lock:
                self._workspace = self._workspace or self._new_workspace()
        return self._workspace

    def get(self, key: str) -> Value | None:
        if not self.refusal:
            self._outdated.note_read(key)
        if (stage := self.stage) and (staged := stage.latest(key)):
            return staged.value
        return self._unstaged(key)

    def _unstaged(self, key: str) -> Value | None:
        if self.refusal:
            found = self.workspace.find(key)
        else:
            with self.lock:
                if self.reads is not None:
                    self.reads.add_key(key)
                found = self.workspace.find(key)
        if isinstance(found, ChunkHome):
            return index.lookup(self.connection.reader, found.index.runs, found.coords)
        return found

    def contents(self, *, reading: str | None = None) -> Draft:
        """Everything as it reads now. `reading` names a subtree on all of which the caller will depend."""
        with self.lock:
            if self.reads is not None and reading is not None:
                self.reads.subtrees.add(reading)
            return self._with_staged(self.stage).draft if self.stage else self.workspace.draft

    def set(self, key: str, data: Bytes | None, *, only_if_absent: bool = False) -> None:
        """Set a key, or with None delete it."""
        check_key(key)
        with self.lock:
            self._prepare_to_write()
            if not only_if_absent:
                self._outdated.check_write(key)
            stage = self.stage
            if stage is None:
                if data is None:
                    self.workspace.set(key, None)
                elif not only_if_absent or self._unstaged(key) is None:
                    self.workspace.set_bytes(key, data)
                return

        def is_absent(staged: StagedWrite | None) -> bool:
            return (staged.value if staged else self._unstaged(key)) is None

        try:
            stage.write(key, data, is_absent if only_if_absent else None)
        except StageClosedError:
            if not self.owns_stage:
                raise
            with self.lock:  # another thread has gathered the stage, or began to and failed
                if self.stage is stage:
                    self._gather_stage()
            self.set(key, data, only_if_absent=only_if_absent)

    def delete_folder(self, folder: str) -> None:
        about_to_block()
        self._outdated.note_deleted(folder)
        if self.stage:  # other processes may be at work elsewhere, so leave the stage open if we can
            limit = _KEYS_DELETED_SINGLY if self.owns_stage else None
            doomed = list(itertools.islice(self.contents().keys(keys.folder_prefix(folder)), limit))
            if len(doomed) != limit:
                list(self.connection.storage.map(lambda key: self.set(key, None), doomed))
                return
        elif not self.refusal and next(self.contents().keys(keys.folder_prefix(folder)), None) is None:
            return  # Zarr clears the way for each new array, and copying the draft each time would add up
        with self.trial() as workspace:
            restructure.delete_folder(workspace.draft, folder)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[Workspace]:
        """The workspace, holding every write so far, for one change that either happens or raises."""
        with self.lock:
            self._prepare_to_write()
            self._gather_stage()
            yield self.workspace

    def gathered(self) -> Draft:
        """The draft with every write so far in it, for a caller who holds the lock and will change nothing."""
        with self.lock:
            self._prepare_to_write(changing=self.stage is not None)
            self._gather_stage()
            return self.workspace.draft

    @contextlib.contextmanager
    def trial(self) -> Iterator[Workspace]:
        """Like `exclusive`, for several changes that must all happen or none."""
        with self.exclusive() as workspace:
            trial = Workspace(workspace.draft.copy())
            yield trial
            self._workspace = trial

    @contextlib.contextmanager
    def atomic(self) -> Iterator[None]:
        """Like `trial`, but without the lock, so that the changes can come through Zarr's threads."""
        with self._atomic_lock:
            with self.exclusive() as workspace:
                saved, stamper = workspace.draft.copy(), self.stamper
            if not self._atomic_depth:
                self.stamper = Stamper(self.connection, remember_local=True)
            self._atomic_depth += 1
            try:
                yield
            except BaseException:
                with self.lock:
                    stage, self.stage, self._workspace = self.stage, None, Workspace(saved)
                    self.version += 1
                if stage:
                    stage.close()
                raise
            finally:
                self._atomic_depth -= 1
                self.stamper = stamper

    def publish(self) -> Start:
        """Make the contents readable by other processes, staged writes apart."""
        with self.lock:
            draft = self.workspace.draft
            if not draft.has_changes:
                return self.start
            if self._published is None or self._published[0] != self.version:
                self._published = self.version, publish(draft)
            return Start(self.start.base, self._published[1])

    def open_stage(self) -> Stage:
        with self.lock:
            if self.stage is None:
                self._prepare_to_write()
                stage = Stage(self.connection.reader, publish(self.workspace.draft))
                stage.open()
                self.stage = stage
            return self.stage

    def commit(self, description: Description, *, allow_empty: bool, on_conflict: OnConflict) -> Ref:
        check_choice(on_conflict)
        with self._atomic_lock, self.exclusive() as workspace:
            self._require_outside_atomic("commit")
            landed_earlier, self._unreported = self._unreported, None
            if landed_earlier and not workspace.draft.has_changes:
                return landed_earlier
            if not workspace.draft.has_changes and not allow_empty:
                raise TxstoreError("There is nothing to commit. To commit all the same, pass allow_empty=True.")
            if self.branch is None:
                raise TxstoreError("A fork cannot commit. Merge it into the session that it came from.")
            base = self.start.base
            committer = Committer(
                self.connection, workspace.draft, base, self.branch, description, on_conflict, self.reads
            )
            workspace.writer.start_uploads("chunks")
            try:
                state = self.connection.log.append(committer.propose, self._note_attempt)
            finally:
                if self._attempt is not None:  # it has landed, or may have
                    self._outdated.note_rebased_over(committer.rebased_over)
            self.committed_parts = workspace.draft.merged_parts
            self._restart(state.branches[self.branch])
            return self.start.base

    def discard(self) -> None:
        with self._atomic_lock, self.lock:
            self._require_outside_atomic("discard changes")
            self._prepare_to_write()
            if self.stage:
                self.stage.close()
            self._unreported = None
            self._restart(self.start.base)

    def require_not_collected(self) -> None:
        """Raise if collection explains why an object is missing, so that it is not reported as damage."""
        state = self.connection.log.refresh()
        require_live(state, self.start.base)
        if self.start.published and (birth := names.birth_of(names.stage_base(self.start.published))) is not None:
            require_born_since_floor(state, birth)
        if self._workspace is not None and self._workspace.writer.has_written:
            require_born_since_floor(state, self._workspace.writer.oldest_birth)

    def _require_outside_atomic(self, verb: str) -> None:
        if self._atomic_depth:
            raise TxstoreError(f"Cannot {verb} inside session.atomic(). Do so after the block.")

    def _restart(self, base: Ref) -> None:
        self._attempt = None
        self._begin(Start(base), None if self.reads is None else ReadSet())

    def _note_attempt(self, attempt: Attempt | None) -> None:
        self._attempt = attempt

    def _prepare_to_write(self, *, changing: bool = True) -> None:
        if self.refusal:
            raise TxstoreError(self.refusal)
        if self._pid not in (None, os.getpid()):
            raise TxstoreError(
                "This session was inherited through os.fork(), so what is written here would never reach its commit. "
                "Pass session.store to the worker as a task's argument, or open a new session in the worker."
            )
        if (attempt := self._attempt) is not None:
            about_to_block()
            try:
                landed = self.connection.log.send(attempt)
            except StorageError:
                self._attempt = None
                raise
            self._attempt = None
            if landed and (ref := committed_ref(attempt.entry)):
                self._restart(ref)
                self._unreported = ref
        self.version += changing

    def _with_staged(self, stage: Stage) -> Workspace:
        about_to_block()
        workspace = Workspace(self.workspace.draft.copy())
        stage.apply_to(workspace)
        return workspace

    def _gather_stage(self) -> None:
        if self.stage:
            self.stage.close()
            self._workspace = self._with_staged(self.stage)
            self.stage = None
