"""Plans a write and carries it out, all or nothing."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from txstore._api.door import SessionDataset, all_or_nothing, scratch_copy, set_documents
from txstore._errors import TxstoreError, VirtualAccessError
from txstore._ingest.filler import Copied, Filler
from txstore._ingest.incoming import Incoming, IncomingValues
from txstore._ingest.label_encodings import recode_labels
from txstore._ingest.plan import Fill, Plan
from txstore._ingest.planner import make_plan
from txstore._ingest.reader import IncomingReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import comparable
from txstore._model.route import selection
from txstore._model.values import Values
from txstore._runtime import Progress, no_progress

if TYPE_CHECKING:
    from txstore._api.session import Session

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    copied: dict[str, Copied]


def write(session: Session, incoming: Incoming, request: Request, progress: Progress = no_progress) -> Outcome:
    with all_or_nothing(session):
        reader, stored = IncomingReader(session, incoming), SessionDataset(session)
        return Applier(incoming, reader, stored, make_plan(stored, incoming, reader, request)).apply(request, progress)


def warn(message: str) -> None:
    """As from the line of the user's that called us."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


class Applier:
    def __init__(self, incoming: Incoming, reader: IncomingReader, stored: SessionDataset, plan: Plan) -> None:
        self._session, self._incoming, self._reader, self._plan = stored.session, incoming, reader, plan
        self._nodes = stored
        self._created = set(plan.created)

    def apply(self, request: Request, progress: Progress = no_progress) -> Outcome:
        plan, session = self._plan, self._session
        for bounds in map(self._array, plan.detached):
            units = {key: bounds.attributes[key] for key in ("units", "calendar") if key in bounds.attributes}
            if bounds.metadata and units.keys() - bounds.metadata.attributes.keys():
                set_documents(
                    session,
                    bounds.path,
                    bounds.metadata.with_attributes({**bounds.metadata.attributes, **units}).to_documents(),
                )
        if plan.created or plan.updates_groups:
            self._incoming.create(session, plan.created)
            if plan.created:
                self._nodes = SessionDataset(session)
        for family in plan.by_value:
            self._recode(family)
        changed = {fill.path for fill in plan.fills} | {move.path for move in plan.moves}
        old = {path: self._array(path) for path in changed - self._created}
        before = scratch_copy(session) if plan.moves else session
        self._resize(list(plan.shapes))

        grids = {path: info.metadata.grid_shape or () for path, info in old.items() if info.metadata}
        labels = {path for family in plan.by_value for path in family}
        filler = Filler(session, self._incoming, self._reader, self._array, grids, request, labels, progress)
        for move in plan.moves:
            filler.move(move, SessionDataset(before).open(old[move.path]))
        self._fill(filler, plan.fills)
        if plan.checks and not (request.dry_run and filler.copied):
            filler.fill(plan.checks, set())
        for coordinate, *_ in plan.by_value:
            self._require_sorted(coordinate)
        if plan.updates_groups:
            self._copy_references(plan.copied)

        for message in plan.warnings:
            warn(message)
        return Outcome(plan, filler.copied)

    def _array(self, path: str) -> ArrayInfo:
        return self._nodes.member(path) or self._nodes.arrays_in(path)[path]

    def _recode(self, paths: Sequence[str]) -> None:
        fills = [fill for fill in self._plan.fills if fill.path in paths]
        self._reader.prepare([fill.array for fill in fills])
        family: dict[str, list[tuple[ArrayInfo, Values]]] = {path: [] for path in paths}
        for fill in fills:
            if fill.known is None or fill.refusal is None:
                route = fill.route
            elif not fill.known.all():
                route = fill.route.steps(~fill.known)
            else:
                continue
            family[fill.path].append((fill.array.info, self._reader.read(fill.array)[selection(route.taken)]))
        arrays = {SessionDataset(self._session).open(self._array(path)): parts for path, parts in family.items()}
        order = {key for fill in fills for key in fill.array.order or ()}
        if recode_labels(arrays, created=self._created, order=order):
            self._nodes = SessionDataset(self._session)

    def _resize(self, paths: Sequence[str]) -> None:
        for path in paths:
            array = self._nodes.open(self._array(path))
            if array.info.grid.chunk_shape is None:
                array.zarr.resize(self._plan.shapes[path])
            else:
                set_documents(self._session, path, array.metadata.with_shape(self._plan.shapes[path]).to_documents())
        if paths:
            self._nodes = SessionDataset(self._session)

    def _fill(self, filler: Filler, fills: Sequence[Fill]) -> None:
        """An encoding that came with the data is tried first. That it does not hold may only show in the last block."""
        hints = {
            fill.path
            for fill in fills
            if fill.path in self._created and fill.rounding is Rounding.NONE and isinstance(fill.array, IncomingValues)
        }
        if misfits := sorted(filler.fill(fills, hints if self._incoming.can_widen else set())):
            for path in misfits:
                self._incoming.widen(self._session, path)
            self._nodes = SessionDataset(self._session)
            self._resize([path for path in misfits if path in self._plan.shapes])
            again = [replace(fill, rounding=Rounding.NOISE) for fill in fills if fill.path in misfits]
            filler.fill(again, set())

    def _require_sorted(self, path: str) -> None:
        coordinate = self._array(path)
        [labels] = comparable([(coordinate, SessionDataset(self._session).open(coordinate).read())])
        if not labels.direction:
            raise TxstoreError(
                f"Cannot write to {path!r}: it stores {coordinate.dtype}, in which some of the labels would be the "
                "same. Store it with an encoding that keeps them apart."
            )

    def _copy_references(self, paths: Sequence[str]) -> None:
        for path in paths:
            with contextlib.suppress(VirtualAccessError):  # references may be written by somebody who cannot read them
                if self._array(path).has_regular_chunks and self._session.chunk_stats(path).virtual:
                    self._session.materialize(path)
