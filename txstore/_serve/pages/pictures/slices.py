"""Which cells of an array a picture shows.

In a query, `x` and `y` are the axes across and down. With the same axis for both, the picture is a line. `rN` is the
range of positions that is shown of the axis N. `iN` is a position along it, and `lN` is one given by its label. On the
axes that are not shown, those say which slice it is. On the others, they *choose* a cell in it.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from txstore._dataset.boxes import BOX_CELLS, Box
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._model.differences import unequal
from txstore._model.route import with_item
from txstore._model.values import Values
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray, positions_in
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.query import Query

SLICE_NAMES = re.compile(r"[xy]|[ilr][0-9]+")
"""The names in a query that say which slice it is."""
MOST_PIXELS = 1000
"""Along each side."""

_CROPPED_SHARE = 1 / 4
"""A picture opens on its data alone, if that takes up no more than this share of a large slice."""


@dataclass(frozen=True)
class Slice:
    x: int
    y: int
    parts: tuple[range, ...]
    """The positions along each axis, of which there is just one unless it is shown or has the colours."""
    colours: int | None = None
    """The axis whose first three steps are drawn together, as red, green and blue."""

    @property
    def is_line(self) -> bool:
        return self.x == self.y

    @property
    def shown(self) -> list[int]:
        return [self.x] if self.is_line else [self.y, self.x]

    @property
    def channels(self) -> list[Slice]:
        """The slices that are drawn together: one for each colour, or else only itself."""
        if (axis := self.colours) is None:
            return [self]
        return [Slice(self.x, self.y, with_item(self.parts, axis, range(at, at + 1))) for at in self.parts[axis]]

    def with_part(self, axis: int, part: range) -> Slice:
        return replace(self, parts=with_item(self.parts, axis, part))

    def as_rows(self, values: Values) -> Values:
        """Arrange a box of values, which has one position on each axis that is not shown, as rows and columns."""
        rows = values if self.is_line else np.moveaxis(values, [self.y, self.x], [-2, -1])
        return rows.reshape(-1, values.shape[self.x])


@dataclass(frozen=True)
class Choice:
    """What a query asks for. It may be more than a picture can afford."""

    cut: Slice
    positions: dict[int, int]
    """By axis. A shown one is here only if a cell is chosen along it, and that of the colours never."""
    focus: Coords
    """A cell that the picture should keep if it has to be narrowed."""
    zoomed: frozenset[int]
    """The shown axes whose range is not simply the default."""
    notes: list[str] = field(default_factory=list)

    @property
    def has_cell(self) -> bool:
        return all(axis in self.positions for axis in self.cut.shown)

    @property
    def values(self) -> dict[str, object]:
        """The values of a query that leads back to it."""
        positions = {f"i{axis}": position for axis, position in self.positions.items()}
        ranges = {f"r{axis}": range_text(self.cut.parts[axis]) for axis in self.zoomed}
        return {"x": self.cut.x, "y": self.cut.y, **positions, **ranges}


def range_text(part: range) -> str:
    return f"{part.start}:{part.stop}"


def choose(query: Query, array: BoundedArray, dimensions: Sequence[Dimension], *, may_crop: bool = False) -> Choice:
    """Return what a query asks for. What it leaves open is chosen so that there is data to see.

    With `may_crop`, a large slice opens on the part of it that has chunks, if that is small.
    """
    axes, (usual_x, usual_y) = range(len(dimensions)), usual_axes(dimensions)
    x, y = query.whole("x", axes, usual_x), query.whole("y", axes, usual_y)
    colours = colour_axis(array, dimensions, x, y, query.text("colours"))
    positions, notes = given_positions(query, [each for each in dimensions if each.axis != colours])

    parts = [range(each.length) for each in dimensions]
    for axis in {x, y}:
        parts[axis] = query.part(f"r{axis}", dimensions[axis].length)
        if query.text(f"l{axis}") and axis in positions and positions[axis] not in parts[axis]:
            parts[axis] = around(positions[axis], len(parts[axis]), range(dimensions[axis].length))
    for axis in positions.keys() - {x, y}:
        parts[axis] = range(positions[axis], positions[axis] + 1)
    if colours is not None:
        parts[colours] = range(3)
    left_open = [axis for axis in axes if axis not in (x, y, colours, *positions)]
    cut = _with_data(array, Slice(x, y, tuple(parts), colours), left_open)

    zoomed = frozenset(axis for axis in cut.shown if query.text(f"r{axis}"))
    focus, occupied = _occupied_part(array, cut)
    is_opening = not (query.text("x") or zoomed or positions.keys() & {x, y})
    if may_crop and is_opening and _is_worth_cropping(cut, occupied):
        cut, zoomed = occupied, frozenset(cut.shown)
        notes.append("It opens on the only part that has chunks.")
    positions |= {axis: cut.parts[axis].start for axis in left_open}
    focus = tuple(positions.get(axis, position) for axis, position in enumerate(focus))
    return Choice(cut, positions, focus, zoomed, notes)


def usual_axes(dimensions: Sequence[Dimension]) -> tuple[int, int]:
    """Choose the axes to draw: a map if there is one, and otherwise the last two that have any length."""
    long = [each for each in dimensions if each.length > 1] or [dimensions[-1]]
    if len(not_colours := [each for each in long if not each.may_be_colours]) > 1:
        long = not_colours
    x = next((each for each in long if each.horizontal == "X"), None)
    y = next((each for each in long if each.horizontal == "Y"), None)
    rest = [each for each in long if each not in (x, y)]
    if y and not x and rest and rest[-1].axis < y.axis:  # a section, such as depth by latitude
        return y.axis, rest[-1].axis
    x = x or (rest.pop() if rest else long[0])
    y = y or (rest.pop() if rest else x)
    return x.axis, y.axis


def narrowed(cut: Slice, focus: Coords, array: BoundedArray, affords: Callable[[Slice], bool] | None = None) -> Slice:
    """Halve a slice about a cell, each time along the axis with the most chunks, until it can be afforded.

    By default, that is when the array can afford to read it.
    """
    affords = affords or (lambda each: array.affords(each.parts))
    while not affords(cut) and (long := [axis for axis in cut.shown if len(cut.parts[axis]) > 1]):
        chunks = array.chunks_along(cut.parts)
        _, length, axis = max((chunks[axis], len(cut.parts[axis]), axis) for axis in long)
        cut = cut.with_part(axis, around(focus[axis], length // 2, cut.parts[axis]))
    return cut


def around(position: int, length: int, within: range) -> range:
    """Return a range of some length that lies within another, and has a position as near its middle as can be."""
    length = min(max(length, 1), len(within))
    start = max(within.start, min(position - length // 2, within.stop - length))
    return range(start, start + length)


def colour_axis(array: BoundedArray, dimensions: Sequence[Dimension], x: int, y: int, asked: str) -> int | None:
    """Return the axis to draw as red, green and blue. Unless "rgb" is asked for, only a photograph has one."""
    is_wanted = asked == "rgb" or (not asked and array.is_photograph)
    fitting = (each.axis for each in dimensions if each.may_be_colours and each.axis not in (x, y))
    return next(fitting, None) if is_wanted and x != y else None


def given_positions(query: Query, dimensions: Sequence[Dimension]) -> tuple[dict[int, int], list[str]]:
    """Return the positions that a query gives, and notes on typed labels that are not there."""
    positions, notes = {}, []
    for each in dimensions:
        if query.text(f"i{each.axis}"):
            positions[each.axis] = query.whole(f"i{each.axis}", range(each.length), 0)
        typed = query.text(f"l{each.axis}")
        # A form sends the label that it was showing, which may be rounded or may repeat.
        if not typed or (each.axis in positions and each.text(positions[each.axis]) == typed):
            continue
        try:
            positions[each.axis], is_meant = each.find(typed)
        except PageError as problem:
            notes.append(problem.words)
            continue
        if not is_meant:
            notes.append(f"There is no {each.name} {typed}. The nearest is {each.text(positions[each.axis])}.")
    return positions, notes


def _with_data(array: BoundedArray, cut: Slice, left_open: Sequence[int]) -> Slice:
    """Narrow each of some axes to one position, which is the first that has data."""

    def at(positions: Sequence[int]) -> Slice:
        chosen = dict(zip(left_open, positions, strict=True))
        return replace(cut, parts=tuple(_only(chosen[a]) if a in chosen else part for a, part in enumerate(cut.parts)))

    first = at([0] * len(left_open))
    existing = array.occupancy.chunks_within(first.parts) if left_open else None
    if existing is not None and not existing.size:
        existing = array.occupancy.chunks_within(cut.parts)
    if existing is None or not existing.size:
        return first
    earliest = existing[:, np.lexsort(existing[list(left_open)][::-1])[:1]]
    return at(_first_with_data(array, positions_in(array.grid, list(earliest), cut.parts), left_open))


def _first_with_data(array: BoundedArray, chunk: Box, axes: Sequence[int]) -> list[int]:
    """Return the first positions along some axes at which a chunk holds more than the fill value."""
    steps, found = [len(chunk[axis]) for axis in axes], 0
    if math.prod(steps) > 1 and math.prod(map(len, chunk)) <= BOX_CELLS:
        with contextlib.suppress(TxstoreError):  # drawing it will tell of that
            has_data = unequal(array.stored(chunk), np.asarray(array.array.fill_value))
            found = int(has_data.any(axis=tuple(set(range(len(chunk))) - set(axes))).argmax())
    return [int(chunk[axis][at]) for axis, at in zip(axes, np.unravel_index(found, steps), strict=True)]


def _only(position: int) -> range:
    return range(position, position + 1)


def _occupied_part(array: BoundedArray, cut: Slice) -> tuple[Coords, Slice]:
    """Return the first cell of a slice that is in a chunk, and the smallest part of it that has all its chunks."""
    existing = array.occupancy.chunks_within(cut.parts)
    if existing is None or not existing.size:
        return tuple(part.start for part in cut.parts), cut
    first, parts = [], []
    for axis, (chunks, part) in enumerate(zip(existing, cut.parts, strict=True)):
        earliest, lowest, highest = (array.grid.span(axis, int(n)) for n in (chunks[0], chunks.min(), chunks.max()))
        first.append(max(earliest.start, part.start))
        parts.append(range(max(lowest.start, part.start), min(highest.stop, part.stop)))
    return tuple(first), replace(cut, parts=tuple(parts))


def _is_worth_cropping(cut: Slice, occupied: Slice) -> bool:
    whole, part = (math.prod(map(len, each.parts)) for each in (cut, occupied))
    return max(map(len, cut.parts)) > MOST_PIXELS and part <= whole * _CROPPED_SHARE
