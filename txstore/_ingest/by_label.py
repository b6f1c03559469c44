"""The rules of a write by label.

Each coordinate of a dimension becomes the union of its stored labels and the new ones, in order. It aligns the arrays
of its own group, and of those below that have no such coordinate. An array without the first dimension is the same for
every label of that, so it is created once and then must not change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from txstore._errors import Message, Option, TxstoreError, VirtualAccessError
from txstore._ingest.fit import check_files_are_complete, fitting
from txstore._ingest.intent import Alignment, ByPart, Intent, Planning, first_of
from txstore._ingest.plan import ChunkUse
from txstore._ingest.request import quoted
from txstore._ingest.series import Series
from txstore._ingest.step_ranges import step_ranges
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import Labels, distinct
from txstore._model.likeness import is_mapping
from txstore._model.part import Part
from txstore._model.roles import found_near, roles_of


def intents_by_label(planning: Planning) -> Iterator[Intent]:
    return _LabelRules(planning).intents()


class _LabelRules:
    def __init__(self, planning: Planning) -> None:
        self._planning, self._request, self._plan = planning, planning.request, planning.plan
        self._firsts = {path: first_of(variables).info for path, variables in planning.variables.items()}
        self._roles = roles_of(self._firsts, planning.along)
        self._chunks: ChunkUse = "copied" if self._request.copy == "all" else "placed or copied"

    def intents(self) -> Iterator[Intent]:
        planning, firsts = self._planning, self._firsts
        all_series = [each for name in planning.along for each in self._series_along(name)]
        static = [path for path, first in firsts.items() if not first.axes_of(planning.along)]
        # With "a-", the data variables among those are not looked at once they are stored.
        ignored = {path for path in static if self._request.mode == "a-" and self._roles[path] == "data"}
        ignored = {path for path in ignored if planning.stored.member(path) and not is_mapping(firsts[path])}
        fitted = {path: fitting(planning, path) for path in sorted(firsts.keys() - ignored)}
        check_files_are_complete(planning)

        aligned, by_value = self._align(all_series), self._stored_by_value(all_series)
        holes = {series.path: series.holes for series in all_series}
        for path, alignments in aligned.items():
            variables = fitted.get(path, {})  # a stored array that the Parts lack has none
            is_aligned = path not in firsts or len(alignments) == len({*firsts[path].dimensions} & {*planning.along})
            if variables is not None and is_aligned:
                intent = self._of_series(
                    path, {**variables, **holes[path]} if holes.get(path) else variables, alignments
                )
                yield _of_labels(intent, is_coordinate=path in holes) if path in by_value else intent

        bounds = {first.bounds for first in firsts.values()}
        for path in static:
            if (variables := fitted.get(path)) and not _is_settled(planning, variables):
                yield self._of_static(variables)
            if firsts[path].is_coordinate or path in bounds:
                self._plan.materialized.append(path)

    # Labels

    def _series_along(self, dimension: str) -> list[Series]:
        """Return each coordinate of a dimension, with the arrays that it labels."""
        arrays, members = self._firsts, dict[str, list[str]]()
        for path in (path for path, array in arrays.items() if dimension in array.dimensions):
            coordinate = cf.nearest(dimension, path, lambda each: each in arrays and arrays[each].is_coordinate)
            if coordinate is None:
                raise TxstoreError(
                    Message(
                        f"Cannot write {path!r} along {dimension!r}: the new data has no coordinate of that name to "
                        "place it by. Assign one, name another that it has along that dimension, or use ",
                        Option("append_dim"),
                        ".",
                    )
                )
            members.setdefault(coordinate, []).append(path)
        if not members and not self._may_be_lacking(dimension):
            names = sorted({name for array in arrays.values() for name, _ in array.lengths})
            name = self._planning.parts[0].name
            raise TxstoreError(f"Cannot write along {dimension!r}: {name} has no such dimension. It has {names}.")
        return [Series(self._planning, coordinate, own) for coordinate, own in members.items()]

    def _may_be_lacking(self, dimension: str) -> bool:
        """Say whether a dimension is that of other stored groups, as the members are to an ensemble's mean."""
        stored, roots = self._planning.stored, {part.root for part in self._planning.parts}
        paths = (path for root in roots for path in stored.paths_below(root) if path.rpartition("/")[2] == dimension)
        homes = [path.rpartition("/")[0] for path in paths if stored.is_coordinate(path)]
        is_ours = any(array.group in homes for array in self._firsts.values())
        return bool(homes) and not is_ours and len(self._planning.along) > 1

    def _align(self, all_series: list[Series]) -> dict[str, dict[str, Alignment]]:
        """Return the alignments of each array, also of the stored ones that must follow. Count the labels."""
        planning, plan = self._planning, self._plan
        planning.reader.stage(variable for each in all_series for variable in planning.variables[each.path].values())
        alignments: dict[str, dict[str, Alignment]] = {}
        added, known = dict[str, list[Labels]](), dict[str, list[Labels]]()
        for series in all_series:
            with plan.collecting():
                if (alignment := series.align()) is None:
                    continue
                plan.stored_labels[series.path], plan.given_labels[series.path] = alignment.stored, alignment.parts
                for path in series.members:
                    alignments.setdefault(path, {})[series.dimension] = alignment
                if series.dimension in self._request.along:
                    new, old = _new_and_known(alignment, planning.variables[series.path])
                    added.setdefault(series.dimension, []).append(new)
                    known.setdefault(series.dimension, []).append(old)
        plan.added = tuple(each for dimension, lots in added.items() for each in step_ranges(dimension, lots))
        plan.labels_known = sum(len(each) for lots in known.values() for each in distinct(lots))
        return alignments

    def _stored_by_value(self, all_series: list[Series]) -> set[str]:
        """Return the paths of the coordinates, of the times that follow from several of them, and of their bounds."""
        stored, firsts = self._planning.stored, self._firsts
        times = [path for path, first in firsts.items() if self._is_table_of_times(first) and self._can_be_read(path)]
        self._plan.valid_times += times
        heads = [*(series.path for series in all_series), *times]
        return {*heads, *filter(None, ((stored.member(path) or firsts[path]).bounds for path in heads))}

    def _is_table_of_times(self, array: ArrayInfo) -> bool:
        """Say whether an array describes steps by a date for each combination of labels, as a valid time does."""
        variable = first_of(self._planning.variables[array.path])
        if "coordinate" not in (variable.role, self._roles[array.path]) or not array.axes_of(self._planning.along):
            return False
        is_cftime = array.dtype.kind == "O" and variable.wish is not None and variable.wish.reads_back is not None
        coordinates = (self._firsts[path] for path in found_near(map(str, array.dimensions), array, self._firsts))
        of_steps = [each for each in coordinates if each.time_units or each.name in self._planning.steps]
        return (array.holds_dates or is_cftime) and len(of_steps) == len(array.shape) > 1

    def _can_be_read(self, path: str) -> bool:
        """Say whether an array has no references, stored or new, whose sources are not allowed. Those must stay."""
        planning, stored = self._planning, self._planning.stored.member(path)
        part, variable = next(iter(planning.variables[path].items()))
        try:
            if stored is not None and planning.has_references(stored):
                planning.stored.open(stored).read()
            if variable.has_chunks and not part.is_file:
                planning.reader.read(variable)
        except VirtualAccessError:
            return False
        return True

    # Intents

    def _of_series(self, path: str, variables: ByPart, alignments: Mapping[str, Alignment]) -> Intent:
        stored, leading = self._planning.stored.member(path), self._planning.along[0]
        intent = Intent(variables, stored, self._request.existing, alignments, self._chunks)
        array = self._firsts.get(path)
        if array is None or self._roles[path] == "labels" or leading in array.dimensions:
            return intent
        if not found_near([leading], array, self._firsts):
            return intent
        why = f"and as it does not have {leading!r}, it must be the same in all inputs"
        return replace(intent, existing="error", why_equal=why, mends=self._request.existing == "replace")

    def _of_static(self, variables: ByPart) -> Intent:
        part, variable = next(iter(variables.items()))  # any others have been compared with it
        stored, along = self._planning.stored.member(variable.info.path), self._request.along
        lacked = quoted(along) if along else "a dimension to join along"
        why = f"and as it does not have {lacked}, {part.name} must not change it"
        chunks = "placed or copied" if stored else self._chunks
        mends = self._request.existing == "replace"
        return Intent({part: variable}, stored, "error", {}, chunks, why_equal=why, mends=mends)


def _new_and_known(alignment: Alignment, parts: Iterable[Part]) -> tuple[Labels, Labels]:
    """Return the labels that are added, and those that some Parts have and that are stored already."""
    assert alignment.labels is not None
    is_given, is_stored = np.zeros((2, alignment.length), bool)
    places = np.concatenate([np.asarray(alignment.parts[part], int) for part in parts])
    is_given[places[places >= 0]] = is_stored[np.asarray(alignment.stored, int)] = True
    return alignment.labels.select(~is_stored), alignment.labels.select(is_given & is_stored)


def _of_labels(intent: Intent, *, is_coordinate: bool) -> Intent:
    """Labels are stored by value. Those of the coordinate were found by comparing, and need no second look."""
    existing = "skip" if is_coordinate else intent.existing
    return replace(intent, existing=existing, chunks="copied", rounding=Rounding.NOISE, is_labels=True)


def _is_settled(planning: Planning, variables: ByPart) -> bool:
    """Say whether these are coordinates of files, which have been found to match ones that are stored by value."""
    part, variable = next(iter(variables.items()))
    stored = planning.stored.member(variable.info.path)
    return part.is_file and variable.role != "data" and stored is not None and not planning.has_references(stored)
