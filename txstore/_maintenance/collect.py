"""Deletes the objects that no live snapshot needs. It is safe beside writers and other collectors, whatever clocks say.

An object's *birth* is the log position that its writer had seen, and the *floor* is the oldest birth that a new
snapshot may still bring in. To *mark* an object is to note that something needs it. A collection has three steps:

1. Announce the floor and the expired snapshots in the log.
2. Mark from every snapshot that is live at that entry. Any failure ends the run.
3. Delete only what is unmarked and was born before the floor.

The log refuses any later entry that brings in an object born before the floor, or uses an expired snapshot. So every
later snapshot consists of marked objects and younger ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from txstore._errors import SessionExpiredError, TxstoreError
from txstore._format import names
from txstore._format.entries import Action, Ref, SetBranch, State
from txstore._log.state import require_known_features
from txstore._log.times import duration_ns
from txstore._maintenance.expiry import Expiry, plan_collection
from txstore._maintenance.live_objects import Marks
from txstore._runtime import Progress
from txstore._storage.base import MissingObjectError, Storage
from txstore._tree.connection import Connection

_DELETES_AT_ONCE = 1000


@dataclass(frozen=True)
class CollectionReport:
    """What `Repository.garbage_collect` removed, or in a dry run would remove.

    `snapshots_expired` holds the ids of the snapshots that it expired because no branch or tag leads to them any more.
    """

    objects_deleted: int
    bytes_deleted: int
    snapshots_expired: tuple[str, ...]


def garbage_collect(connection: Connection, grace: timedelta, progress: Progress, *, dry_run: bool) -> CollectionReport:
    if not isinstance(grace, timedelta) or grace < timedelta(0):
        raise TxstoreError(f"The grace period must be a timedelta of zero or more, not {grace!r}.")
    state, expired = _announce(connection, grace, dry_run)
    before = connection.log.state
    connection = connection.without_caches()  # a cached page could hide that the stored one is lost
    marks = Marks(connection)
    try:
        marks.mark(state, progress)
    except MissingObjectError:
        if not connection.log.is_overtaken(before if dry_run else state):
            raise
        raise SessionExpiredError("Another collector overtook this one, which deleted nothing. Run it again.") from None

    storage = connection.storage
    count = size = 0
    for batch in _garbage(storage, marks, state):
        if not dry_run:
            storage.delete(list(batch))
        count, size = count + len(batch), size + sum(batch.values())
        progress("Deleting objects", count, None)
    if not dry_run:
        for stage in _old_stages(storage, state):
            storage.prune(stage)
    return CollectionReport(count, size, tuple(ref.id for ref in expired))


def _announce(connection: Connection, grace: timedelta, dry_run: bool) -> tuple[State, list[Ref]]:
    """Append the `Collect` entry, and return the state after it and the snapshots that it expired.

    The hidden branches of abandoned transfers are deleted first. A dry run appends nothing, and returns the state that
    the entry would bring about.
    """
    log = connection.log
    plan: Expiry

    def propose(state: State) -> Action:
        nonlocal plan
        plan = plan_collection(log.history, state, connection.runtime.now_ns(), duration_ns(grace))
        return next((SetBranch(name, state.branches[name], None) for name in plan.abandoned), plan.action)

    if not dry_run:
        state = log.append(propose)
        while plan.abandoned:
            state = log.append(propose)
        return state, plan.expiring
    state = log.refresh()
    require_known_features(state.writer_features, "collect")
    propose(state)
    kept = {name: tip for name, tip in state.branches.items() if name not in plan.abandoned}
    announced = log.prepare(replace(state, branches=kept), plan.action).state
    return replace(announced, position=state.position), plan.expiring


def _garbage(storage: Storage, marks: Marks, state: State) -> Iterator[dict[str, int]]:
    """Yield the names and sizes of what can be deleted, in batches that must be deleted one after another."""

    def garbage_in(folder: str) -> Iterator[tuple[str, int]]:
        return ((name, size) for name, size in storage.list(folder) if _is_garbage(name, marks, state.floor))

    for stage in _old_stages(storage, state):
        found = dict(garbage_in(stage))
        # The base goes before the writes, so that a reader who still finds it has missed none of them.
        for name in (names.stage_open(stage), names.stage_base(stage)):
            found.pop(name, None)
            if info := storage.stat_if_present(name):
                yield {name: info.size}
        yield found

    has_temporary_files = not storage.remote
    for area in names.AREAS if has_temporary_files else names.COLLECTED_AREAS:
        if area != "staging":
            listed = garbage_in(area)
            while batch := dict(itertools.islice(listed, _DELETES_AT_ONCE)):
                yield batch
    if has_temporary_files:
        for name in storage.children():
            intended = names.without_temporary_suffix(name)
            is_temporary = name != intended
            if is_temporary and intended in (names.HINT, names.MARKER):
                yield {name: 0}


def _is_garbage(name: str, marks: Marks, floor: int) -> bool:
    """Say whether an object is unmarked and born before the floor, or was left by an old write to the log."""
    intended = names.without_temporary_suffix(name)
    if (birth := names.birth_of(intended)) is not None:
        return birth < floor and name not in marks
    # Entries and checkpoints are permanent. Only the temporary files that their writers left can go.
    is_temporary = name != intended
    position = names.position_of(intended)
    return is_temporary and position is not None and position < floor


def _old_stages(storage: Storage, state: State) -> list[str]:
    """Return the folders of the stages that were born before the floor."""
    old = []
    for name in storage.children("staging"):
        stage = f"staging/{name}"
        birth = names.birth_of(names.stage_base(stage))
        if birth is not None and birth < state.floor:
            old.append(stage)
    return old
