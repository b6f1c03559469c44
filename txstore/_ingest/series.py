"""Merges the labels that a coordinate has with those that the Parts bring, which says where each Part goes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._ingest.fit import require_whole_series, why_not_times
from txstore._ingest.intent import Alignment, Planning, first_of
from txstore._ingest.pixels import on_one_pixel_grid, pixel_size
from txstore._ingest.plan import Objection
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import IncomparableError, Labels, Numbers, comparable, rounding_of
from txstore._model.moments import moments_of
from txstore._model.part import Part, Variable, has_long_chunks
from txstore._model.route import Positions, as_slice


class Series:
    """One coordinate, and the arrays that it labels."""

    def __init__(self, planning: Planning, path: str, members: Collection[str]) -> None:
        self.path, self.dimension = path, path.rpartition("/")[2]
        self.members = list(members)
        """Their paths. Once it is aligned, also those of the stored arrays that get no data for its new labels."""
        self.holes: dict[Part, Variable] = {}
        """Gives the labels that lie between the tiles of a mosaic, if there are any."""
        self._planning, self._coordinate = planning, planning.stored.member(path)
        self._first = first_of(planning.variables[path]).info
        self._cannot = f"Cannot write along {self.dimension!r}"

    def align(self) -> Alignment | None:
        """Merge the stored labels with those of each Part. Return None after blaming any whose labels will not do."""
        planning, stored_arrays = self._planning, self._stored_arrays()
        problems_before = len(planning.plan.problems)
        if (labels := self._labels()) is None:
            self._blame_the_likes_of(planning.plan.problems[problems_before:])
            return None
        old, new = labels
        is_across = self._first.horizontal_axis is not None and not old.is_text
        if is_across and (size := pixel_size(planning, self._first, self.members, [old, *new.values()])):
            alignment = on_one_pixel_grid(planning, self.dimension, old, new, size)
            self.holes = self._holes(alignment) if alignment else {}
        else:
            if is_across and len(planning.along) > 1:  # each tile works out its own labels
                old = replace(old, tolerance=rounding_of([old, *new.values()]))
            alignment = _merged(old, new, self._oldest_wanted(old))
        if alignment is None:
            return None
        if alignment.length > len(old):
            require_whole_series(planning, stored_arrays, self.dimension)
            self.members += dict.fromkeys(array.path for array in stored_arrays if array.path not in planning.variables)
            planning.plan.regridded += [self.path] if is_across else []
        return _as_ranges(alignment) if is_across and len(planning.along) > 1 else alignment

    def _oldest_wanted(self, old: Labels) -> int | None:
        """Return the moment before which no label is added, for a rolling window. It must not cut a chunk."""
        planning, since = self._planning, self._planning.request.since
        if since is None or self.dimension != planning.along[0]:
            return None
        if len(old) and (oldest := int(moments_of(old).min())) <= since:
            return oldest
        variables = (variable for path in self.members for variable in planning.variables[path].values())
        return None if has_long_chunks(variables, self.dimension) else since

    def _blame_the_likes_of(self, problems: list[Objection]) -> None:
        """Blame the files that have the same labels as one that has been."""
        variables = self._planning.variables[self.path]
        errors = {variables[part]: error for error, part in problems if part in variables}
        self._planning.plan.problems += (
            Objection(errors[each], part) for part, each in variables.items() if each in errors
        )

    def _holes(self, alignment: Alignment) -> dict[Part, Variable]:
        """Return a Part that has every label, after adding it to the alignment. None is needed if the tiles touch."""
        assert alignment.labels is not None and isinstance(alignment.parts, dict)
        is_hole = np.ones(alignment.length, bool)
        for places in (alignment.stored, *alignment.parts.values()):
            is_hole[as_slice(places)] = False
        if not is_hole.any():
            return {}
        part, keys = Part(), alignment.labels.keys
        alignment.parts[part] = np.arange(len(keys))
        return {
            part: Variable(ArrayInfo(self.path, (self.dimension,), keys.shape, keys.dtype, {}), keys, role="labels")
        }

    def _stored_arrays(self) -> list[ArrayInfo]:
        """Return the stored arrays that have the dimension, once it is clear that each has one label for each step."""
        stored, dimension, coordinate = self._planning.stored, self.dimension, self._coordinate
        groups = sorted({path.rpartition("/")[0] for path in self.members})
        arrays = [array for group in groups for array in stored.arrays_in(group).values()]
        arrays = [array for array in arrays if dimension in array.dimensions]
        if coordinate is None or not coordinate.is_coordinate:
            if arrays or coordinate:
                raise TxstoreError(
                    f"{self._cannot}: {(coordinate or arrays[0]).path!r} is stored, but not the coordinate "
                    f"{self.path!r}. Store it first or, if a parent group has it, write the whole DataTree."
                )
            return []
        for array in arrays:
            if array.length(dimension) != coordinate.shape[0]:
                raise TxstoreError(
                    f"{self._cannot}: it has length {array.length(dimension)} in {array.path!r}, but "
                    f"{coordinate.shape[0]} in the coordinate. Resize one of them first."
                )
        return [*arrays, *stored.series(coordinate.group, dimension)]

    def _labels(self) -> tuple[Labels, dict[Part, Labels]] | None:
        """Return the stored labels and those of each Part, in a form in which they can be compared."""
        planning, plan = self._planning, self._planning.plan
        variables = {part: each for part, each in planning.variables[self.path].items() if each.info.is_coordinate}
        # Files that have the same labels share one variable for them, which is looked at once.
        firsts = {each: part for part, each in reversed(variables.items())}
        given = {
            part: (each.info, planning.reader.read(each)) for part, each in variables.items() if firsts[each] is part
        }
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
                    f"{self._cannot}: the stored values of {self.path!r} are not sorted, or some repeat or are "
                    "missing. Store the dataset again after sortby and drop_duplicates, or use ",
                    Option("append_dim"),
                    ".",
                )
            )
        new, problems_before = dict(zip(given, labels[len(stored) :], strict=True)), len(plan.problems)
        for part, each in new.items():
            if reason := self._why_not_labels(variables[part].info, each):
                plan.blame(part, f"{self._cannot}: {reason}")
        if len(plan.problems) == problems_before and len(new) == len(firsts):
            return old, {part: new[firsts[each]] for part, each in variables.items()}
        return None

    def _comparable_ones(self, stored: list[Numbers], given: dict[Part, Numbers]) -> dict[Part, Numbers]:
        """Return the Parts whose labels can be compared with the stored or the first ones, and blame the others."""
        plan, good = self._planning.plan, dict[Part, Numbers]()
        blamed = {part for _, part in plan.problems}
        for part in (part for part in given if part not in blamed):
            try:
                comparable([given[part]])
            except IncomparableError:  # a step that was never written has netCDF's default fill value
                reason = f"some values of {self.path!r} are out of all range, as if they had never been written"
                plan.blame(part, f"{self._cannot}: {reason}.")
                continue
            with plan.collecting(part):
                comparable([*(stored or islice(good.values(), 1)), given[part]])
                good[part] = given[part]
        return good

    def _why_not_labels(self, info: ArrayInfo, labels: Labels) -> str | None:
        are_times = labels.units is not None and labels.units.epoch is not None
        if reason := why_not_times(info, are_times=are_times or (self._coordinate or self._first).holds_durations):
            return reason
        if labels.missing.any() or (len(labels) > 1 and not labels.are_unique):
            fault = "are missing" if labels.missing.any() else "repeat"
            return f"some new values of {self.path!r} {fault}. Give each step a value of its own."
        return None


def _merged(old: Labels, new: Mapping[Part, Labels], since: int | None) -> Alignment:
    """Align labels with their union. New ones before the moment `since` get no place."""
    # The first data with more than one label decides the direction.
    direction = next((each.direction for each in [old, *new.values()] if len(each) > 1), 1)
    distinct = {id(each): each for each in new.values()}
    offered = old.select(slice(0)).joined(*distinct.values())
    wanted = offered if since is None else offered.select(moments_of(offered) >= since)
    union, stored_places = old.union(wanted, descending=direction < 0)
    ends = np.cumsum([len(each) for each in distinct.values()])
    places = dict(zip(distinct, np.split(union.find(offered), ends[:-1]), strict=True))
    return Alignment(len(union), stored_places, {part: places[id(each)] for part, each in new.items()}, union)


def _as_ranges(alignment: Alignment) -> Alignment:
    """Return an alignment with ranges for its positions, if all can be. Its axis is then wide."""

    def as_range(places: Positions) -> range | None:
        span = as_slice(places) if len(places) else slice(0, 0)
        return range(span.start, span.stop) if isinstance(span, slice) else None

    stored, parts = as_range(alignment.stored), {part: as_range(each) for part, each in alignment.parts.items()}
    ranges = {part: each for part, each in parts.items() if each is not None}
    return alignment if stored is None or len(ranges) < len(parts) else replace(alignment, stored=stored, parts=ranges)
