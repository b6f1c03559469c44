"""Which cells of an array a picture shows.

In a query, `x` and `y` are the axes across and down, `iN` is the position along any other axis N, and `rN` is the
range of a shown one. With the same axis for both, the picture is a line.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._serve.pages.pictures.bounded_array import BoundedArray, Floats, positions_of
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.query import Query

_MOST_PIXELS = 1024
"""Along each side."""
_MOST_POINTS = 2000


@dataclass(frozen=True)
class Slice:
    x: int
    y: int
    parts: tuple[range, ...]
    """What is read along each axis."""
    is_window: bool
    """Whether it is less than was asked for."""

    @property
    def is_line(self) -> bool:
        return self.x == self.y

    @property
    def shown(self) -> list[int]:
        return [self.x] if self.is_line else [self.y, self.x]

    @property
    def selection(self) -> list[Ints]:
        return [positions_of(part) for part in self.parts]

    def plane(self, values: Floats) -> Floats:
        """Arrange what was read as rows and columns."""
        rows = values if self.is_line else np.moveaxis(values, [self.y, self.x], [-2, -1])
        return rows.reshape(-1, len(self.parts[self.x]))

    def state(self, shape: Coords) -> dict[str, object]:
        """Return the values of a query that leads back to it."""
        state: dict[str, object] = {"x": self.x, "y": self.y}
        for axis, part in enumerate(self.parts):
            if axis not in self.shown:
                state[f"i{axis}"] = part.start
            elif (part.start, part.stop) != (0, shape[axis]):
                state[f"r{axis}"] = f"{part.start}:{part.stop}"
        return state


def choose_slice(
    query: Query, dimensions: Sequence[Dimension], arrays: Sequence[BoundedArray], focus: Coords | None = None
) -> Slice:
    """Return what the query asks for, cut down until each array can afford it. By default it holds the cell `focus`."""
    focus = focus or (0,) * len(dimensions)
    axes, (usual_x, usual_y) = range(len(dimensions)), _usual_axes(dimensions)
    x, y = query.whole("x", axes, usual_x), query.whole("y", axes, usual_y)
    asked = []
    for axis, dimension in enumerate(dimensions):
        if axis in (x, y):
            asked.append(query.part(f"r{axis}", dimension.length))
        else:
            position = query.whole(f"i{axis}", range(dimension.length), focus[axis])
            asked.append(range(position, position + 1))

    parts, most = list(asked), _MOST_POINTS if x == y else _MOST_PIXELS
    while True:
        sampled = tuple(_sampled(part, most, cell) for part, cell in zip(parts, focus, strict=True))
        found = Slice(x, y, sampled, parts != asked)
        too_dear = next((array for array in arrays if not array.affords(found.selection)), None)
        if too_dear is None or len(parts[x]) == len(parts[y]) == 1:
            return found
        chunks = too_dear.chunks_along(found.selection)
        dearest = max(x, y, key=lambda axis: (chunks[axis], len(parts[axis])))
        parts[dearest] = _halved(parts[dearest], focus[dearest])


def _usual_axes(dimensions: Sequence[Dimension]) -> tuple[int, int]:
    """Choose the axes to draw: a map if there is one, and otherwise the last two that have any length."""
    long = [each for each in dimensions if each.length > 1] or [dimensions[-1]]
    x = next((each for each in long if each.is_eastward), None)
    y = next((each for each in long if each.is_northward and each is not x), None)
    rest = [each for each in long if each not in (x, y)]
    x = x or (rest.pop() if rest else long[0])
    y = y or (rest.pop() if rest else x)
    return x.axis, y.axis


def _sampled(part: range, most: int, cell: int) -> range:
    step = -(-len(part) // most)
    return range(part.start + ((cell - part.start) % step if cell in part else 0), part.stop, step)


def _halved(part: range, cell: int) -> range:
    length = len(part) // 2
    start = max(part.start, min(cell - length // 2, part.stop - length)) if cell in part else part.start
    return range(start, start + length)
