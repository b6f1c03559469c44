"""The values of an array that cannot be drawn, such as text, a page of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from txstore._dataset.boxes import Box
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.pictures.readouts import value_texts
from txstore._serve.pages.query import Query

_MOST_ROWS = 200


@dataclass
class Table:
    """A row has the labels of a cell, and its value. If two versions are compared, it also has the one `before`."""

    names: list[str]
    places: list[tuple[str, ...]]
    values: list[str]
    box: Box
    query: Query
    """All that the query says besides which page it is."""
    previous: str | None
    next: str | None
    before: list[str] = field(default_factory=list)
    differs: list[bool] = field(default_factory=list)


def table_of(array: BoundedArray, dimensions: Sequence[Dimension], query: Query, cell: Mapping[int, int]) -> Table:
    """Return the page that has a cell. A page is whole along the last axes, if it can be."""
    parts: list[range] = []
    room = _MOST_ROWS
    for each in reversed(dimensions):
        length = min(each.length, room)
        start = cell.get(each.axis, 0) // length * length
        parts.insert(0, range(start, min(start + length, each.length)))
        room //= length
    box = [np.array(part) for part in parts]
    labels = [
        [*map(str, along)] if each.coordinate and each.coordinate.info.path == array.info.path else each.texts(along)
        for each, along in zip(dimensions, box, strict=True)
    ]
    shape = array.info.shape
    previous, following = (
        query.changed(**{f"i{axis}": int(at) for axis, at in enumerate(other)}) if other else None
        for other in (_beside([part[0] for part in parts], shape, -1), _beside([part[-1] for part in parts], shape, 1))
    )
    values = value_texts(array, array.decoded(array.stored(box)))
    return Table(
        [each.name for each in dimensions], [*itertools.product(*labels)], values, box, query, previous, following
    )


def _beside(cell: list[int], shape: Sequence[int], step: int) -> list[int] | None:
    """Return the cell before or after one, in the order of the rows, or None at the array's end."""
    for axis in reversed(range(len(cell))):
        cell[axis] += step
        if 0 <= cell[axis] < shape[axis]:
            return cell
        cell[axis] %= shape[axis]
    return None
