"""The values of an array that cannot be drawn, such as text, a page of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from txstore._dataset.boxes import Box
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.pictures.readouts import value_texts
from txstore._serve.pages.query import Query

_MOST_ROWS = 200


@dataclass
class Table:
    """A row has the labels of a cell, and its value. `before` has the earlier values, if two versions are compared."""

    names: list[str]
    places: list[tuple[str, ...]]
    values: list[str]
    box: Box
    previous: str | None
    next: str | None
    before: list[str | None] | None = None


def table_of(array: BoundedArray, dimensions: Sequence[Dimension], query: Query) -> Table:
    """Return the page that has the cell which the query gives. A page is whole along the last axes, if it can be."""
    parts: list[range] = []
    room = _MOST_ROWS
    for each in reversed(dimensions):
        length = min(each.length, room)
        start = query.whole(f"i{each.axis}", range(each.length), 0) // length * length
        parts.insert(0, range(start, min(start + length, each.length)))
        room //= length
    box = [np.array(part) for part in parts]
    labels = [
        [*map(str, along)] if each.coordinate and each.coordinate.info.path == array.info.path else each.texts(along)
        for each, along in zip(dimensions, box, strict=True)
    ]
    shape = array.info.shape
    previous, following = (
        query.changed(**{f"i{axis}": int(at) for axis, at in enumerate(cell)}) if cell else None
        for cell in (_beside([part[0] for part in parts], shape, -1), _beside([part[-1] for part in parts], shape, 1))
    )
    values = value_texts(array, array.decoded(array.stored(box)))
    return Table([each.name for each in dimensions], [*itertools.product(*labels)], values, box, previous, following)


def _beside(cell: list[int], shape: Sequence[int], step: int) -> list[int] | None:
    """Return the cell before or after one, in the order of the rows, or None at the array's end."""
    for axis in reversed(range(len(cell))):
        cell[axis] += step
        if 0 <= cell[axis] < shape[axis]:
            return cell
        cell[axis] %= shape[axis]
    return None
