"""The rules of a write by label.

Each coordinate of the dimension becomes the union of its stored labels and the new ones, in order. It aligns the arrays
of its own group, and of those below that have no such coordinate. An array without the dimension is the same for every
label, so it is created once and then must not change.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._ingest.fit import check_files_are_complete, fitting, require_whole_series
from txstore._ingest.intent import Alignment, ByPart, Intent, Planning, first_of
from txstore._ingest.plan import ChunkUse
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import IncomparableError, Labels, Numbers, comparable
from txstore._model.part import Part
from txstore._model.values import Values


def intents_by_label(planning: Planning) -> Iterator[Intent]:
    request, plan = planning.request, planning.plan
    firsts = {path: first_of(variables).info for path, variables in planning.variables.items()}
    series = {} if request.along is None else _series(firsts, request.along)
    static = [path for path, first in firsts.items() if request.along is None or request.along not in first.dimensions]
    # With "a-", only the coordinates among those are looked at once they are stored.
    ignored = {path for path in static if request.mode == "a-" and not firsts[path].is_coordinate}
    ignored = {path for path in ignored if planning.stored.member(path)}
    fitted = {path: fitting(planning, path) for path in sorted(firsts.keys() - ignored)}
    check_files_are_complete(planning)

    chunks: ChunkUse = "copied" if request.copy == "all" else "placed or copied"
    planning.reader.stage(each for coordinate in series for each in planning.variables[coordinate].values())
    added, known = list[Labels](), list[Labels]()
    for coordinate, members in series.items():
        with plan.collecting():
            if (alignment := _Series(planning, coordinate, members).align()) is None:
                continue
            assert alignment.labels is not None
            given = np.unique(np.concatenate([np.asarray(places) for places in alignment.parts.values()]))
            is_known = np.isin(given, alignment.stored)
            added.append(alignment.labels.select(given[~is_known]))
            known.append(alignment.labels.select(given[is_known]))
            label_paths = (coordinate, (planning.stored.member(coordinate) or firsts[coordinate]).bounds)
            for path in members:
                if variables := fitted[path]:
                    alignments = {str(request.along): alignment}
                    intent = Intent(variables, planning.stored.member(path), request.existing, alignments, chunks)
                    yield _of_labels(intent, path == coordinate) if path in label_paths else intent
    plan.labels_added, plan.labels_known = _count_distinct(added), _count_distinct(known)

    bounds = {first.bounds for first in firsts.values()}
    for path in static:
        if (variables := fitted.get(path)) and not _is_settled(planning, variables):
            yield _of_static(planning, variables, chunks)
        if firsts[path].is_coordinate or path in bounds:
            plan.materialized.append(path)


def _count_distinct(lots: list[Labels]) -> int:
    """Count the labels of several coordinates. One that several groups have counts once."""
    kinds: dict[object, list[Values]] = {}
    for labels in lots:
        kinds.setdefault((labels.keys.dtype, labels.units), []).append(labels.keys)
    return sum(len(np.unique(np.concatenate(keys))) for keys in kinds.values())


def _of_labels(intent: Intent, is_coordinate: bool) -> Intent:
    """Labels are stored by value. Those of the coordinate were found by comparing, and need no second look."""
    existing = "skip" if is_coordinate else intent.existing
    return replace(intent, existing=existing, chunks="copied", rounding=Rounding.NOISE, is_labels=True)


def _is_settled(planning: Planning, variables: ByPart) -> bool:
    """Say whether these are coordinates of files, which have been found to match ones that are stored by value."""
    part, variable = next(iter(variables.items()))
    stored = planning.stored.member(variable.info.path)
    return part.is_file and variable.role != "data" and stored is not None and not planning.has_references(stored)


def _of_static(planning: Planning, variables: ByPart, chunks: ChunkUse) -> Intent:
    request = planning.request
    part, variable = next(iter(variables.items()))  # any others have been compared with it
    stored = planning.stored.member(variable.info.path)
    why = f"and as it does not have {request.along!r}, {part.name} must not change it"
    chunks = "placed or copied" if stored else chunks
    return Intent({part: variable}, stored, "error", {}, chunks, why_equal=why, mends=request.existing == "replace")


def _series(arrays: dict[str, ArrayInfo], dimension: str) -> dict[str, list[str]]:
    """Return the paths of the arrays that have a dimension, by that of the coordinate which labels them."""
    series: dict[str, list[str]] = {}
    for path, array in arrays.items():
        if dimension not in array.dimensions:
            continue
        coordinate = cf.nearest(dimension, path, lambda each: each in arrays and arrays[each].is_coordinate)
        if coordinate is None:
            raise TxstoreError(
                Message(
                    f"Cannot write {path!r} along {dimension!r}: the new data has no coordinate of that name to give "
                    "the labels. Assign one, or use ",
                    Option("append_dim"),
                    ".",
                )
            )
        series.setdefault(coordinate, []).append(path)
    if not series:
        names = sorted({name for array in arrays.values() for name, _ in array.lengths})
        raise TxstoreError(f"Cannot write along {dimension!r}: the new data has no such dimension. It has {names}.")
    return series


class _Series:
    """One coordinate, and the arrays that it labels."""

    def __init__(self, planning: Planning, coordinate: str, members: Collection[str]) -> None:
        self._planning, self._path, self._members = planning, coordinate, members
        self._dimension = coordinate.rpartition("/")[2]
        self._coordinate = planning.stored.member(coordinate)
        self._cannot = f"Cannot write along {self._dimension!r}"

    def align(self) -> Alignment | None:
        """Merge the stored labels with those of each Part. Return None after blaming any whose labels will not do."""
        series = self._stored_series()
        if (labels := self._labels()) is None:
            return None
        old, new = labels
        # The first data with more than one label decides the direction.
        direction = next((each.direction for each in [old, *new.values()] if len(each) > 1), 1)
        offered = old.select(slice(0)).joined(*new.values())
        union, stored_places = old.union(offered, descending=direction < 0)
        places = union.find(offered)
        if len(union) > len(old):
            require_whole_series(self._planning, series, self._dimension)

        ends = np.cumsum([len(each) for each in new.values()])
        return Alignment(len(union), stored_places, dict(zip(new, np.split(places, ends[:-1]), strict=True)), union)

    def _stored_series(self) -> list[ArrayInfo]:
        """Return the stored arrays that have the dimension, once it is clear that each has one label for each step."""
        stored, dimension, coordinate = self._planning.stored, self._dimension, self._coordinate
        groups = sorted({path.rpartition("/")[0] for path in self._members})
        arrays = [array for group in groups for array in stored.arrays_in(group).values()]
        arrays = [array for array in arrays if dimension in array.dimensions]
        if coordinate is None or not coordinate.is_coordinate:
            if arrays or coordinate:
                raise TxstoreError(
                    f"{self._cannot}: {(coordinate or arrays[0]).path!r} is stored, but not the coordinate "
                    f"{self._path!r}. Store its labels first or, if a parent group has them, write the whole DataTree."
                )
            return []
        for array in arrays:
            if array.length(dimension) != coordinate.shape[0]:
                raise TxstoreError(
                    f"{self._cannot}: it has length {array.length(dimension)} in {array.path!r}, but "
                    f"{coordinate.shape[0]} labels are stored. Resize one of them first."
                )
        return [*arrays, *stored.series(coordinate.group, dimension)]

    def _labels(self) -> tuple[Labels, dict[Part, Labels]] | None:
        """Return the stored labels and those of each Part, in a form in which they can be compared."""
        planning, plan = self._planning, self._planning.plan
        variables = {part: each for part, each in planning.variables[self._path].items() if each.info.is_coordinate}
        given = {part: (each.info, planning.reader.read(each)) for part, each in variables.items()}
        stored = [(self._coordinate, planning.stored.open(self._coordinate).read())] if self._coordinate else []
        try:
            labels = comparable([*stored, *given.values()])
        except IncomparableError:
            # The others may have faults of their own, which are to be named too.
            if not (given := self._comparable_ones(stored, given)):
                return None
            labels = comparable([*stored, *given.values()])
        old = labels[0] if stored else labels[0].select(slice(0))
        if not old.direction:
            raise TxstoreError(
                Message(
                    f"{self._cannot}: the stored labels of {self._path!r} are not sorted, or some repeat or are "
                    "missing. Store the dataset again after sortby and drop_duplicates, or use ",
                    Option("append_dim"),
                    ".",
                )
            )
        new, problems_before = dict(zip(given, labels[len(stored) :], strict=True)), len(plan.problems)
        for part, each in new.items():
            if reason := self._why_not_labels(variables[part].info, each):
                plan.blame(part, f"{self._cannot}: {reason}")
        return (old, new) if len(plan.problems) == problems_before and len(new) == len(variables) else None

    def _comparable_ones(self, stored: list[Numbers], given: dict[Part, Numbers]) -> dict[Part, Numbers]:
        """Return the Parts whose labels can be compared with the stored or the first ones, and blame the others."""
        plan, good = self._planning.plan, dict[Part, Numbers]()
        blamed = {part for _, part in plan.problems}
        for part in (part for part in given if part not in blamed):
            try:
                comparable([given[part]])
            except IncomparableError:  # a step that was never written has netCDF's default fill value
                reason = f"some labels of {self._path!r} are out of all range, as if they had never been written"
                plan.blame(part, f"{self._cannot}: {reason}.")
                continue
            with plan.collecting(part):
                comparable([*(stored or islice(good.values(), 1)), given[part]])
                good[part] = given[part]
        return good

    def _why_not_labels(self, info: ArrayInfo, labels: Labels) -> str | None:
        are_times = labels.units is not None and labels.units.epoch is not None
        if are_times and info.dtype.kind in "iuf" and not info.time_units:
            return (
                f"the labels of {self._path!r} are times, and the new ones are numbers with no units of time. "
                "Convert them to times."
            )
        if labels.missing.any() or (len(labels) > 1 and not labels.are_unique):
            fault = "are missing" if labels.missing.any() else "repeat"
            return f"some new labels of {self._path!r} {fault}. Give each step a label of its own."
        return None
