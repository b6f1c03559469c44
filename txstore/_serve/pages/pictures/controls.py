"""The controls that choose a slice. Each is a link or a field of a form, so they all work without a script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.pictures.slices import SLICE_NAMES, Choice, Slice, around, range_text
from txstore._serve.pages.query import Query

_MOST_OPTIONS = 400
_ZOOM = 3


@dataclass(frozen=True)
class Control:
    """For one dimension. `previous` and `next` lead to the neighbouring position or, if it is shown, window."""

    dimension: Dimension
    part: range
    position: int | None
    label: str
    options: Sequence[str]
    """Its labels, if they are names and few, which nobody could guess in order to type them."""
    previous: str | None
    next: str | None

    @property
    def exact_label(self) -> str:
        """Its label, with the time of day that midnight is written without, as a bare day stands for any time on it."""
        is_bare_day = self.dimension.holds_dates and self.label and ":" not in self.label
        return f"{self.label} 00:00" if is_bare_day else self.label


class Controls:
    """`cut` is what is drawn, which may be less than was chosen."""

    def __init__(self, query: Query, dimensions: Sequence[Dimension], choice: Choice, cut: Slice) -> None:
        self.dimensions, self.choice, self.cut = dimensions, choice, cut
        self.kept = query.without(SLICE_NAMES)
        """All that the query says besides the slice."""
        self.query = self.kept.with_values(**choice.values)
        self.shown = [self._control(dimensions[axis]) for axis in cut.shown]
        self.fixed = [self._control(each) for each in dimensions if each.axis not in (*cut.shown, cut.colours)]

    @property
    def by_label(self) -> dict[str, object]:
        """The values of a query that finds the same labels in another snapshot, wherever they have moved to."""
        labels = {f"l{each.dimension.axis}": each.exact_label for each in (*self.shown, *self.fixed)}
        return {"x": self.cut.x, "y": self.cut.y, **labels}

    @property
    def is_whole(self) -> bool:
        return all(len(each.part) == each.dimension.length for each in self.shown)

    @property
    def zoom_in(self) -> str | None:
        is_least = all(len(each.part) <= _ZOOM for each in self.shown)
        return None if is_least else self._zoomed([max(len(each.part) // _ZOOM, _ZOOM) for each in self.shown])

    @property
    def zoom_out(self) -> str | None:
        return None if self.is_whole else self._zoomed([len(each.part) * _ZOOM for each in self.shown])

    @property
    def whole(self) -> str:
        return self._zoomed([each.dimension.length for each in self.shown])

    def choosing(self, cell: dict[int, int] | None) -> str:
        """Return a link that chooses a cell, or with None no cell."""
        return self.query.changed(**{f"i{axis}": cell and cell[axis] for axis in self.cut.shown})

    def _zoomed(self, lengths: Sequence[int]) -> str:
        """Return a link to ranges of some lengths, about the chosen cell if that is in sight, or else the middle."""
        ranges = {}
        for each, length in zip(self.shown, lengths, strict=True):
            is_in_sight = each.position is not None and each.position in each.part
            middle = each.position if is_in_sight else each.part[len(each.part) // 2]
            ranges[f"r{each.dimension.axis}"] = range_text(around(middle or 0, length, range(each.dimension.length)))
        return self.query.changed(**ranges)

    def _control(self, dimension: Dimension) -> Control:
        axis, length, part = dimension.axis, dimension.length, self.cut.parts[dimension.axis]

        def moved_to(start: int) -> str:
            if axis not in self.cut.shown:
                return self.query.changed(**{f"i{axis}": start})
            parts = {each: self.cut.parts[each] for each in self.cut.shown} | {axis: range(start, start + len(part))}
            return self.query.changed(**{f"r{each}": range_text(moved) for each, moved in parts.items()})

        previous = moved_to(max(part.start - len(part), 0)) if part.start else None
        following = moved_to(min(part.stop, length - len(part))) if part.stop < length else None
        position = self.choice.positions.get(axis)
        has_options = dimension.holds_text and length <= _MOST_OPTIONS
        options = dimension.texts(np.arange(length)) if has_options else []
        label = "" if position is None else dimension.text(position)
        return Control(dimension, part, position, label, options, previous, following)
