"""Plans a write and carries it out, all or nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from txstore._api.door import (
    SessionDataset,
    about_to_move,
    all_or_nothing,
    delete_folder,
    get_keys,
    scratch_copy,
    set_documents,
    set_key,
)
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._format.keys import folder_prefix, is_bookkeeping
from txstore._ingest.filler import Compute, Copied, Filler
from txstore._ingest.intent import Planning
from txstore._ingest.pixels import follow_labels
from txstore._ingest.plan import Plan, Target, refuse
from txstore._ingest.planner import make_plan
from txstore._ingest.reader import PartReader
from txstore._ingest.request import Request
from txstore._ingest.stored_gaps import mark_for_gaps
from txstore._ingest.valid_times import complete_valid_times
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import inherited_units
from txstore._model.labels import comparable
from txstore._model.part import Part
from txstore._quiet import warn
from txstore._runtime import Progress, no_progress

if TYPE_CHECKING:
    from txstore._api.session import Session


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    copied: dict[str, Copied]
    has_written: bool
    """Whether any values or chunks were new."""


def write(
    session: Session,
    parts: Sequence[Part],
    request: Request,
    progress: Progress = no_progress,
    compute: Compute | None = None,
) -> Outcome:
    """Write some Parts. Only a write by label takes more than one. `compute` is needed if they have Dask arrays."""
    with all_or_nothing(session):
        reader = PartReader(session, parts)
        plan = make_plan(Planning(SessionDataset(session), reader, parts, request))
        refuse(plan.problems)
        filler = Filler(session, reader, request, progress, compute)
        apply(session, plan, filler)
        return Outcome(plan, filler.copied, filler.has_written)


def apply(session: Session, plan: Plan, filler: Filler) -> None:
    targets = dict(plan.targets)
    about_to_move(session, {path for path, target in targets.items() if _is_disturbed(target)})
    before = SessionDataset(scratch_copy(session) if any(map(_may_be_rewritten, targets.values())) else session)
    for folder in plan.cleared:
        delete_folder(session, folder)
    for path, documents in plan.groups.items():
        set_documents(session, path, documents)

    # The second round is only for the arrays whose first encoding did not hold.
    pending = list(targets.values())
    while pending:
        for target in pending:
            _lay_out(session, target, before)
            if target.allows_gaps:
                mark_for_gaps(session, target.new, plan.along)
        for target in pending:
            _leave_units_with_bounds(session, target, targets)
            filler.keep(target, before)
        misfits = filler.fill([(target, fill) for target in pending for fill in target.fills])
        pending = [target.fallback() for target in pending if target.fallback and target.path in misfits]
        targets |= {target.path: target for target in pending}

    if not (filler.request.dry_run and filler.copied):
        final = [replace(target, fallback=None) for target in targets.values()]
        filler.fill([(target, check) for target in final for check in target.checks])
        for path in plan.valid_times:
            if targets[path].allows_gaps and (filler.has_written or plan.updates_groups):
                complete_valid_times(session, path)
        for path in plan.regridded:
            follow_labels(session, path)
    for path in plan.sorted_labels:
        _require_sorted(session, targets[path].new)
    if plan.updates_groups:
        _materialize(session, plan.materialized)
    for message in plan.warnings:
        warn(message)


def _is_disturbed(target: Target) -> bool:
    """Say whether any chunk that an array has is about to stand for something else."""
    return target.starts_empty or (target.old is not None and target.kept is not None and bool(target.displaced()))


def _may_be_rewritten(target: Target) -> bool:
    """Say whether stored values may have to be read after their array has changed."""
    if target.old is None or target.kept is None:
        return False
    return target.starts_empty or target.fallback is not None or bool(target.displaced())


def _lay_out(session: Session, target: Target, before: SessionDataset) -> None:
    """Give an array its new metadata. One that is stored anew still remembers which files it was imported from."""
    assert target.new.metadata is not None
    remembered: list[tuple[str, bytes | None]] = []
    if target.starts_empty and target.old is not None and (target.kept is not None or target.old.is_coordinate):
        keys = filter(is_bookkeeping, before.session.list_keys(folder_prefix(target.path), chunks=False))
        remembered += get_keys(before.session, list(keys))
    if target.starts_empty:
        delete_folder(session, target.path)
    if target.starts_empty or (target.old is not None and target.old.metadata != target.new.metadata):
        set_documents(session, target.path, target.new.metadata.to_documents())
    for key, data in remembered:
        set_key(session, key, data or b"")


def _leave_units_with_bounds(session: Session, owner: Target, targets: dict[str, Target]) -> None:
    """Write down the units that stored bounds have inherited, when their owner stops handing those down."""
    if owner.old is None or not owner.starts_empty:
        return
    before, after = (inherited_units({owner.path: each.attributes}) for each in (owner.old, owner.new))
    if before == after:
        return
    for path, units in before.items():
        node = SessionDataset(session).node(path)
        is_rewritten = path in targets and targets[path].starts_empty
        if node.kind == "array" and not is_rewritten and units.keys() - node.attributes.keys():
            set_documents(session, path, node.with_attributes(units | node.attributes).to_documents())


def _require_sorted(session: Session, coordinate: ArrayInfo) -> None:
    [labels] = comparable([(coordinate, SessionDataset(session).open(coordinate).read())])
    if not labels.direction:
        raise TxstoreError(
            f"Cannot write to {coordinate.path!r}: it stores {coordinate.dtype}, in which some of its values would be "
            "the same. Store it with an encoding that keeps them apart."
        )


def _materialize(session: Session, paths: Collection[str]) -> None:
    stored = SessionDataset(session)
    for path in paths:
        with contextlib.suppress(VirtualAccessError):  # references may be written by somebody who cannot read them
            if ArrayInfo.of(path, stored.node(path)).has_regular_chunks and session.chunk_stats(path).virtual:
                session.materialize(path)
