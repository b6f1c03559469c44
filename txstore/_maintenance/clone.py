"""Copies a repository, or one snapshot of it, in a way that can be resumed and brought up to date.

An object's copy always gets the same name, so whatever the target already has is skipped. Each is copied before any
entry that needs it. A target that has had anything else done to it is refused, so no collector can be at work there.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from txstore._commit.commit import Description, default_author, store_snapshot
from txstore._errors import AlreadyExistsError, SessionExpiredError, TxstoreError
from txstore._format import names
from txstore._format.entries import Action, Commit, Ref, Relocate, State, encode_marker
from txstore._format.records import LENGTH_LIMIT, NodeWrite, WriteSet
from txstore._log import bootstrap
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.log import Attempt, Log
from txstore._log.state import require_known_features
from txstore._maintenance.live_objects import Marks
from txstore._maintenance.sifter import Sifter
from txstore._objects.allowlist import AllowList
from txstore._runtime import Progress
from txstore._storage.base import MissingObjectError, Storage
from txstore._storage.memory import MemoryStorage
from txstore._tree.connection import Connection
from txstore._tree.walk import DigestSet, live_snapshots

_COPIES_AT_ONCE = 8
_COPIES_QUEUED = 256


@dataclass(frozen=True)
class CloneReport:
    """How many objects and bytes `Repository.clone` wrote, or in a dry run would write. Log entries count too."""

    objects_copied: int
    bytes_copied: int


def clone(source: Connection, target: Storage, only: Ref | None, progress: Progress, *, dry_run: bool) -> CloneReport:
    """Copy a repository's log and live snapshots to a target, or with `only` just that snapshot's contents."""
    source = source.without_caches()
    state = source.log.refresh()
    require_known_features(state.writer_features, "clone")
    is_unnamed = target.url == "memory://"  # each of those is a place of its own
    if (target.url, target.service) == (source.storage.url, source.storage.service) and not is_unnamed:
        raise TxstoreError(f"Cannot clone {target.url} onto itself. Choose another place.")
    bootstrap.require_vacant(target)
    copier = _Copier(source, target, progress, dry_run)
    try:
        if only is None:
            _clone_history(copier, state)
        else:
            _clone_snapshot(copier, only)
    except MissingObjectError:
        if not source.log.is_overtaken(state):
            raise
        raise SessionExpiredError("Snapshots expired while they were being cloned. Run the clone again.") from None
    return CloneReport(copier.objects, copier.bytes)


class _Copier(Marks):
    """A walk that copies each object that it marks, unless the target has it. Call `flush` at the end."""

    def __init__(self, source: Connection, target: Storage, progress: Progress, dry_run: bool) -> None:
        super().__init__(source)
        self.target = target
        self.progress = progress
        self.dry_run = dry_run
        self.objects = self.bytes = 0
        self.sifter: Sifter | None = None
        """Renames and sifts the objects, in a clone of one snapshot. Without one, they are copied as they are."""
        self._queued: list[str] = []
        self._present = DigestSet()
        for name, _ in (item for area in names.COLLECTED_AREAS for item in target.list(area)):
            self._present.add(name)

    def on_first_mark(self, name: str) -> None:
        if self._name_of_copy(name) not in self._present:
            self._queued.append(name)
            if len(self._queued) >= _COPIES_QUEUED:
                self.flush()

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        for size in self.connection.runtime.map(self._copy, queued, _COPIES_AT_ONCE):
            self.count(size)

    def count(self, size: int) -> None:
        self.objects, self.bytes = self.objects + 1, self.bytes + size
        self.progress("Copying objects", self.objects, None)

    def _copy(self, name: str) -> int:
        if self.dry_run:
            return self.connection.storage.stat(name).size
        data = self.connection.storage.read(name, 0, LENGTH_LIMIT)  # with a length, a large object comes in parts
        self.target.put(self._name_of_copy(name), self.sifter.sift(name, data) if self.sifter else data)
        return len(data)

    def _name_of_copy(self, name: str) -> str:
        return self.sifter.new_names[name] if self.sifter else name


def _clone_history(copier: _Copier, state: State) -> None:
    """Copy what the target lacks of the log: first the objects, then the entries byte for byte, and last the marker."""
    source, target = copier.connection, copier.target
    log = Log(target, source.history.repository_id)
    copied = log.refresh(careful=True) if target.stat_if_present(names.entry(0)) else State()
    if copied.position > state.position or (
        copied.position >= 0 and log.history.entry(copied.position) != source.history.entry(copied.position)
    ):
        raise _not_a_plain_copy(target)
    if copied.position >= 0 and not copier.dry_run:
        log.test_with_first_entry()
    refs = [ref for ref in live_snapshots(source.history, state) if ref.position > copied.position]
    copier.mark(state, copier.progress, refs)
    copier.flush()

    entry_names = [names.entry(position) for position in range(copied.position + 1, state.position + 1)]
    for data in source.storage.map(source.storage.read, entry_names):
        before, copied = copied, source.log.apply(copied, data)
        if not copier.dry_run:
            if not log.send(Attempt(before, source.history.entry(copied.position), bytes(data), copied)):
                raise _not_a_plain_copy(target)
            if copied.position == 0:
                bootstrap.require_create_if_absent(target, names.entry(0), data)
        copier.count(len(data))
    if not copier.dry_run:
        target.put(names.MARKER, encode_marker(source.history.repository_id))


def _clone_snapshot(copier: _Copier, ref: Ref) -> None:
    """Commit one snapshot's tree on the target's main branch, creating the target if need be.

    A target that exists must have been made by this kind of clone, from the same repository.
    """
    source, target = copier.connection, copier.target
    exists = target.stat_if_present(names.MARKER) is not None
    origin = json.dumps({"snapshots_of": source.history.repository_id}).encode()
    if exists:
        log = bootstrap.open_log(target)
        first = log.history.entry(0).action
        if not isinstance(first, Commit) or first.metadata != origin:
            raise _not_a_plain_copy(target)
        _require_only_clones(log, log.refresh())
        log = log.rehearsal() if copier.dry_run else log
    else:
        log = bootstrap.create_log(MemoryStorage(target.url) if copier.dry_run else target, default_author(), origin)
        first_snapshot = log.state.branches[DEFAULT_BRANCH]
        for name in (names.snapshot(first_snapshot.id, first_snapshot.birth), names.entry(0)):
            copier.count(log.storage.stat(name).size)
    copier.sifter = sifter = Sifter(source, source.tree(ref))
    for name in sifter.new_names:
        copier.on_object(name)
    copier.flush()

    copy = Connection(log, AllowList(None), check_sources=False)
    original = source.history.commit(ref)
    description = Description("clone", original.message, original.author, original.metadata)

    sizes: list[int] = []

    def propose(copied: State) -> Action | None:
        _require_only_clones(log, copied)
        tip = copied.branches[DEFAULT_BRANCH]
        draft = sifter.draft_on(copy, copy.tree(tip))
        if not draft.changes:
            return None
        everything = WriteSet((NodeWrite("", "replace"),))
        commit = store_snapshot(
            draft.writer, draft.build(), everything, description, branch=DEFAULT_BRANCH, tip=tip, parents=[tip]
        )
        sizes.extend(draft.writer.stored_sizes)
        return commit

    last = log.append(propose).position
    for size in [*sizes, log.storage.stat(names.entry(last)).size] if sizes else ():
        copier.count(size)


def _require_only_clones(log: Log, copied: State) -> None:
    """Refuse a target whose log holds anything but its creation, clones and relocations.

    A relocation is harmless: it changes no snapshot, and does not apply to the references that come after it.
    """
    for entry in log.history.backwards(copied.position):
        action = entry.action
        is_from_cloning = isinstance(action, Commit) and action.operation in ("init", "clone")
        if not (is_from_cloning or isinstance(action, Relocate)):
            raise _not_a_plain_copy(log.storage)


def _not_a_plain_copy(target: Storage) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"Cannot clone to {target.url}: it holds another repository, another kind of clone, or a clone with changes "
        "of its own. To bring a changed clone up to date, push to it. Otherwise choose a new place."
    )
