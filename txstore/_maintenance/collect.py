"""Garbage collection, safe beside writers and other collectors whatever their clocks say.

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
from txstore._format.entries import Collect, Ref, State
from txstore._log.state import require_known_features
from txstore._log.times import duration_ns
from txstore._maintenance.expiry import plan_collection
from txstore._maintenance.marking import Marks
from txstore._runtime import Progress
from txstore._storage.base import MissingObjectError, Storage
from txstore._transaction.connection import Connection

_DELETES_AT_ONCE = 1000


@dataclass(frozen=True)
class CollectionReport:
    """What was removed, or in a dry run would be."""

    objects_deleted: int
    bytes_deleted: int
    snapshots_expired: tuple[str, ...]


def garbage_collect(connection: Connection, grace: timedelta, progress: Progress, *, dry_run: bool) -> CollectionReport:
    if not isinstance(grace, timedelta) or grace < timedelta(0):
        raise TxstoreError(f"The grace period must be a timedelta of zero or more, not {grace!r}.")
    connection = connection.without_caches()  # a cached page could hide that the stored one is lost
    state, expired = _announce(connection, grace, dry_run)
    before = connection.log.state
    marks = Marks(connection)
    try:
        marks.mark(state, progress)
    except MissingObjectError:
        if not connection.log.is_overtaken(before if dry_run else state):
            raise
        raise SessionExpiredError("Another collector overtook this one, which deleted nothing. Run it again.") from None

    count = size = 0
    for batch in _batches(_garbage(connection.storage, marks, state)):
        if not dry_run:
            connection.storage.delete([name for name, _ in batch])
        count, size = count + len(batch), size + sum(each for _, each in batch)
        progress("Deleting objects", count, None)
    for stage in connection.storage.children("staging") if not dry_run else ():
        if (birth := names.birth_of(names.stage_base(f"staging/{stage}"))) is not None and birth < state.floor:
            connection.storage.prune(f"staging/{stage}")
    return CollectionReport(count, size, tuple(ref.id for ref in expired))


def _announce(connection: Connection, grace: timedelta, dry_run: bool) -> tuple[State, list[Ref]]:
    log = connection.log
    expired: list[Ref] = []

    def propose(state: State) -> Collect:
        plan = plan_collection(log.history, state, connection.runtime.now_ns(), duration_ns(grace))
        expired[:] = plan.expiring
        return plan.action

    if not dry_run:
        return log.append(propose), expired
    state = log.refresh()
    require_known_features(state.writer_features, "collect")
    announced = log.prepare(state, propose(state)).state
    return replace(announced, position=state.position), expired


def _garbage(storage: Storage, marks: Marks, state: State) -> Iterator[tuple[str, int]]:
    def is_garbage(name: str) -> bool:
        intended = names.without_temporary_suffix(name)
        if (birth := names.birth_of(intended)) is not None:
            return birth < state.floor and name not in marks
        position = names.position_of(intended)
        return intended != name and position is not None and position < state.floor

    # A stage's base goes before its writes, so that a reader who still finds the base has missed none of them.
    for stage in storage.children("staging"):
        for name in (names.stage_open(f"staging/{stage}"), names.stage_base(f"staging/{stage}")):
            if is_garbage(name) and (info := storage.stat_if_present(name)):
                yield name, info.size
    for area in names.AREAS if not storage.remote else names.COLLECTED_AREAS:  # only disks have temporary files
        for name, size in storage.list(area):
            if is_garbage(name) and not name.endswith(("/open", "/base")):
                yield name, size
    for name in storage.children() if not storage.remote else ():
        if name != names.without_temporary_suffix(name) in (names.HINT, names.MARKER):
            yield name, 0


def _batches(items: Iterator[tuple[str, int]]) -> Iterator[list[tuple[str, int]]]:
    """Batches that are deleted one after another. Stages' bases and other objects never share one."""
    for _, group in itertools.groupby(items, lambda item: item[0].endswith(("/open", "/base"))):
        while batch := list(itertools.islice(group, _DELETES_AT_ONCE)):
            yield batch
