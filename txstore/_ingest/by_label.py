"""Plans a write by label: the union of the stored labels and the new, in order, and each array's way into that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from txstore._api.door import SessionDataset
from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._format.keys import ancestors, join
from txstore._format.rows import Ints, Mask
from txstore._ingest.fit import check_dimensions, first_fill, first_rounding, must_equal, start_of
from txstore._ingest.incoming import Incoming, IncomingArray, IncomingChunks
from txstore._ingest.plan import Fill, Move, Plan
from txstore._ingest.reader import IncomingReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import Labels, comparable
from txstore._model.route import Route, with_item

BySegment = dict[int, IncomingArray]
"""One array, as each segment that has it gives it."""


def plan_along(stored: SessionDataset, incoming: Incoming, reader: IncomingReader, request: Request) -> Plan:
    dimension = request.along or ""  # with none, no array has it
    arrays: dict[str, BySegment] = {}
    for number, segment in enumerate(incoming.segments):
        for path, array in segment.items():
            arrays.setdefault(path, {})[number] = array
    firsts = {path: next(iter(parts.values())).info for path, parts in arrays.items()}

    # Each coordinate of the dimension orders the arrays of its own group, and of those below that have none.
    labelled: dict[str, dict[str, BySegment]] = {}
    for path, first in firsts.items():
        if dimension in first.dimensions:
            candidates = (join(group, dimension) for group in ancestors(path))
            coordinate = next((each for each in candidates if each in firsts and firsts[each].is_coordinate), None)
            if coordinate is None:
                raise TxstoreError(
                    Message(
                        f"Cannot write {path!r} along {dimension!r}: the new data has no coordinate of "
                        "that name to give "
                        "the labels. Assign one, or use ",
                        Option("append_dim"),
                        ".",
                    )
                )
            labelled.setdefault(coordinate, {})[path] = arrays[path]
    if dimension and not labelled:
        names = sorted({name for first in firsts.values() for name in first.dimensions if name})
        raise TxstoreError(f"Cannot write along {dimension!r}: the new data has no such dimension. It has {names}.")

    plan = Plan()
    reader.prepare([array for coordinate in labelled for array in arrays[coordinate].values()])
    for coordinate, members in labelled.items():
        _Series(plan, stored, incoming, reader, request, coordinate, members).plan()
    bounds = {first.bounds for first in firsts.values()}
    for path, first in firsts.items():
        if dimension not in first.dimensions:
            _plan_static(plan, stored, incoming, request, arrays[path])
            if first.is_coordinate or path in bounds:
                plan.copied.append(path)
    for path in plan.created:
        if stored.node(path).kind == "group":
            raise TxstoreError(f"Cannot write the variable {path!r}: a group has that name. Rename it.")
    plan.updates_groups = bool(plan.created or plan.labels_added)
    return plan


def _plan_static(plan: Plan, nodes: SessionDataset, incoming: Incoming, request: Request, parts: BySegment) -> None:
    """An array without the dimension is the same for every label."""
    first = next(iter(parts.values()))
    path, stored = first.info.path, nodes.member(first.info.path)
    if stored is None:
        _check_fits_group(nodes, first.info, str(request.along))
        plan.created.append(path)
        plan.fills.append(replace(first_fill(first), chunks=_chunks(request)))
    for number, array in parts.items():
        if (stored or array is not first) and (request.mode != "a-" or array.info.is_coordinate):
            why = f"and as it does not have {request.along!r}, {incoming.name_of(number)} must not change it"
            fill = must_equal(array, stored or first.info, why, mends=request.existing == "replace")
            (plan.fills if stored and array is first else plan.checks).append(fill)


def _chunks(request: Request) -> Literal["copied", "placed or copied"]:
    return "copied" if request.copy == "all" else "placed or copied"


def _check_fits_group(nodes: SessionDataset, new: ArrayInfo, dimension: str) -> None:
    """A new array must not give a dimension a second length, or other labels than its group inherits."""
    group = new.path.rpartition("/")[0]
    for other in nodes.arrays_in(group).values():
        for name in {name for name in new.dimensions if name and name != dimension} & {*other.dimensions}:
            if new.length(name) != other.length(name):
                raise TxstoreError(
                    f"Cannot add {new.path!r}: {name!r} has length {new.length(name)} in it, but "
                    f"{other.length(name)} in {other.path!r}. Write it to a group of its own."
                )
            if new.is_coordinate and (inherited := nodes.coordinate_of(group, name)):
                raise TxstoreError(
                    f"Cannot add the coordinate {new.path!r}: {other.path!r} takes its labels from "
                    f"{inherited!r}. Write the whole DataTree."
                )


@dataclass(frozen=True)
class _Order:
    """The union of the labels, and the place in it of each stored label and of each segment's."""

    labels: Labels
    stored: Ints
    segments: Mapping[int, Ints]


class _Series:
    """One coordinate, and the arrays that it labels."""

    def __init__(
        self,
        plan: Plan,
        nodes: SessionDataset,
        incoming: Incoming,
        reader: IncomingReader,
        request: Request,
        coordinate: str,
        members: Mapping[str, BySegment],
    ) -> None:
        self._plan, self._nodes, self._incoming, self._request = plan, nodes, incoming, request
        self._path, self._members = coordinate, members
        self._dimension = str(request.along)
        self._coordinate = nodes.member(coordinate)
        self._stored = self._stored_members()
        self._order = self._merge_labels(reader)
        first = self._coordinate or next(iter(members[coordinate].values())).info
        self._label_paths = [path for path in (coordinate, first.bounds) if path in members]

    def plan(self) -> None:
        order, plan = self._order, self._plan
        added = len(order.labels) - len(order.stored)
        if added and (left_out := sorted(self._stored.keys() - self._members.keys())):
            raise TxstoreError(
                f"Cannot add labels to {self._dimension!r}: the new data has no {left_out[0]!r}, which would be left "
                "shorter. Write all the variables that have that dimension together."
            )
        plan.labels_added += added
        plan.labels_known += len(np.intersect1d(np.concatenate([*order.segments.values()]), order.stored))
        if added or self._request.existing == "replace" or self._coordinate is None:
            plan.by_value.append([path for path in self._label_paths if path])
        for path, parts in self._members.items():
            self._plan_array(path, parts)

    def _stored_members(self) -> dict[str, ArrayInfo]:
        dimension, coordinate = self._dimension, self._coordinate
        groups = {path.rpartition("/")[0] for path in self._members}
        arrays = [array for group in sorted(groups) for array in self._nodes.arrays_in(group).values()]
        arrays = [array for array in arrays if dimension in array.dimensions]
        if coordinate is None or not coordinate.is_coordinate:
            if arrays or coordinate:
                raise TxstoreError(
                    f"Cannot write along {dimension!r}: {(coordinate or arrays[0]).path!r} is stored, but not the "
                    f"coordinate {self._path!r}. Store its labels first or, if a parent group has them, write the "
                    "whole DataTree."
                )
            return {}
        for array in arrays:
            if array.length(dimension) != coordinate.shape[0]:
                raise TxstoreError(
                    f"Cannot write along {dimension!r}: it has length {array.length(dimension)} in {array.path!r}, but "
                    f"{coordinate.shape[0]} labels are stored. Resize one of them first."
                )
        return {array.path: array for array in [*arrays, *self._nodes.series(coordinate.group, dimension)]}

    def _merge_labels(self, reader: IncomingReader) -> _Order:
        parts = self._members[self._path]
        coordinates = [(array.info, reader.read(array)) for array in parts.values()]
        if self._coordinate is None:
            new = comparable(coordinates)
            old = new[0].select(slice(0))
        else:
            old, *new = comparable(
                [(self._coordinate, SessionDataset(self._nodes.session).open(self._coordinate).read()), *coordinates]
            )
        if (
            old.units
            and old.units.epoch is not None
            and any(info.dtype.kind in "iuf" and not info.time_units for info, _ in coordinates)
        ):
            raise TxstoreError(
                f"Cannot write along {self._dimension!r}: the labels of {self._path!r} are times, and some of the new "
                "ones are numbers with no units of time. Convert them to times."
            )
        if not old.direction:
            raise TxstoreError(
                Message(
                    f"Cannot write along {self._dimension!r}: the stored labels of {self._path!r} are "
                    "not sorted, or some "
                    "repeat or are missing. Store the dataset again after sortby and drop_duplicates, or use ",
                    Option("append_dim"),
                    ".",
                )
            )
        for number, labels in zip(parts, new, strict=True):
            if labels.missing.any() or not labels.are_unique:
                raise TxstoreError(
                    f"Cannot write along {self._dimension!r}: some labels of {self._path!r} in "
                    f"{self._incoming.name_of(number)} {'are missing' if labels.missing.any() else 'repeat'}. "
                    "Give each step a label of its own."
                )
        # The first data with more than one label decides the direction.
        descends = next((labels.direction for labels in [old, *new] if len(labels) > 1), 1) < 0

        everything = new[0].joined(*new[1:])
        fresh = everything.select(old.find(everything) < 0)
        fresh = fresh.select(np.argsort(fresh.keys, kind="stable"))
        fresh = fresh.select(np.r_[True, ~fresh.are_same(fresh.keys[1:], fresh.keys[:-1])][: len(fresh)])
        union = old.joined(fresh)
        order = np.argsort(union.keys, kind="stable")[:: -1 if descends else 1]
        union = union.select(order)
        places = np.split(union.find(everything), np.cumsum([len(labels) for labels in new[:-1]], dtype=np.int64))
        return _Order(union, np.flatnonzero(order < len(old)), dict(zip(parts, places, strict=True)))

    def _plan_array(self, path: str, parts: BySegment) -> None:
        order, stored = self._order, self._stored.get(path)
        first = next(iter(parts.values())).info
        if stored is None and (other := self._nodes.member(path)):
            check_dimensions(other, first)
        like = stored or first
        axis = like.dimensions.index(self._dimension)
        shape = with_item(like.shape, axis, len(order.labels))
        if shape != like.shape:
            self._plan.shapes[path] = shape
        is_stored = np.zeros(len(order.labels), bool)
        if stored is None:
            _check_fits_group(self._nodes, first, self._dimension)
            self._plan.created.append(path)
        else:
            is_stored[order.stored] = True
            self._plan_move(stored, axis)

        # Where segments overlap, the last one holds if it may replace, and otherwise the first.
        is_given = np.zeros(len(order.labels), bool)
        for number in sorted(parts, reverse=self._request.existing == "replace"):
            array = parts[number].arranged_like(like)
            self._check_fits(number, array.info, like, axis)
            taken = np.argsort(order.segments[number])
            route = Route.by_steps(array.info.shape, axis, taken, put := order.segments[number][taken])
            self._plan_fills(number, array, route, is_stored[put], is_given[put])
            is_given[put] = True
        if not (is_covered := is_stored | is_given).all():
            raise TxstoreError(
                f"Cannot write {path!r} along {self._dimension!r}: it would have no data for the label "
                f"{order.labels.show(int(is_covered.argmin()))}, as other variables have. Write all the variables "
                "that have that dimension together, for the same labels, or leave out that variable or that label."
            )

    def _check_fits(self, number: int, new: ArrayInfo, like: ArrayInfo, axis: int) -> None:
        check_dimensions(like, new, self._dimension)
        for other in range(len(new.shape)):
            if other != axis:
                start_of(like, other, slice(None), new.shape[other])
        if number not in self._order.segments or len(self._order.segments[number]) != new.shape[axis]:
            raise TxstoreError(
                f"Cannot write {new.path!r} along {self._dimension!r}: {self._incoming.name_of(number)} does not have "
                f"one label for each of its {new.shape[axis]:,} steps."
            )

    def _plan_move(self, stored: ArrayInfo, axis: int) -> None:
        places = self._order.stored
        moved = np.flatnonzero(places != np.arange(len(places)))
        if len(moved):
            chunk = stored.grid.chunk_shape[axis] if stored.grid.chunk_shape else 1
            first = int(moved[0]) // chunk
            taken = np.arange(first * chunk, len(places))
            self._plan.moves.append(Move(stored.path, Route.by_steps(stored.shape, axis, taken, places[taken]), first))

    def _plan_fills(self, number: int, array: IncomingArray, route: Route, is_stored: Mask, is_given: Mask) -> None:
        path = array.info.path
        existing = "skip" if self._incoming.has_had_its_turn(number) else self._request.existing
        is_labels, is_new = path in self._label_paths, path not in self._stored
        rounding = Rounding.NOISE if is_labels else first_rounding(array) if is_new else None
        if isinstance(array, IncomingChunks):
            rounding = None
        fill = partial(Fill, array, rounding=rounding, chunks="copied" if is_labels else _chunks(self._request))
        compares = existing != "skip" and path != self._path
        labels = self._order.labels.select(self._order.segments[number])
        refusal = partial(_is_stored_already, path, self._incoming.name_of(number), labels)

        if existing == "skip" and not is_labels and (is_stored | is_given).any():
            self._plan.skipped.add(number)
        if (wanted := ~is_given & (compares | ~is_stored)).any():
            known = is_stored[wanted] if is_stored[wanted].any() else None
            self._plan.fills.append(fill(route.steps(wanted), known, refusal if existing == "error" else None))
        if compares and existing == "error" and is_given.any():
            self._plan.checks.append(fill(route.steps(is_given), is_given[is_given], refusal))


def _is_stored_already(path: str, segment: str, labels: Labels, step: int) -> TxstoreError:
    return AlreadyExistsError(
        Message(
            f"{path!r} has other data for the label {labels.show(step)} than {segment} has. Pass ",
            Option("existing", "replace"),
            " to take the new data, or ",
            Option("existing", "skip"),
            " to keep the old.",
        )
    )
