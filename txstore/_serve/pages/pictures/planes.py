"""A slice as pixels. Every cell is read, so the counts are of all of them, and thinning keeps the extremes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from txstore._dataset.boxes import BOX_CELLS, Box
from txstore._dataset.partial_reads import read_what_can_be
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model.values import Decoded, Values
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.slices import MOST_PIXELS, Slice

Floats = NDArray[np.float64]


class Pixels:
    """The pixels along one side of a picture. Each stands for one position, or for several in a row."""

    def __init__(self, part: range) -> None:
        self.part, length = part, len(part)
        self.count = _divided_up(length, _divided_up(length, MOST_PIXELS))
        self.edges = np.array([part.start + _divided_up(n * length, self.count) for n in range(self.count + 1)])

    def of(self, positions: Ints) -> tuple[Ints, Ints]:
        """Return the pixels of some ascending positions, and where the positions of each begin among those."""
        pixels = self.edges.searchsorted(positions, "right") - 1
        starts = np.flatnonzero(np.diff(pixels, prepend=-1))
        return pixels[starts], starts


class Extreme(NamedTuple):
    value: Any
    """In the type that it was decoded to, so a large integer is exact."""
    cell: dict[int, int] | None
    """Its position on each shown axis. None if it is the value of the cells that have no chunk."""


class Failure(NamedTuple):
    slab: Box
    error: TxstoreError


class Plane:
    """For each pixel of a slice, the `lowest` and `highest` of its finite values, or NaN if it has none."""

    def __init__(self, cut: Slice) -> None:
        self.cut = cut
        self.rows, self.columns = Pixels(range(1) if cut.is_line else cut.parts[cut.y]), Pixels(cut.parts[cut.x])
        shape = self.rows.count, self.columns.count
        self.lowest, self.highest = np.full(shape, np.nan), np.full(shape, np.nan)
        self.has_infinite, self.has_unread = np.zeros(shape, bool), np.zeros(shape, bool)
        self.low: Extreme | None = None
        self.high: Extreme | None = None
        self.infinite_cell: dict[int, int] | None = None
        self.cells = math.prod(map(len, cut.parts))
        self.missing = self.infinite = self.unread = 0
        self.failures: list[Failure] = []
        self._covered, self._cells_covered = np.zeros(shape), 0

    @property
    def is_thinned(self) -> bool:
        return self.lowest.size < self.cells

    @property
    def usual(self) -> float:
        """The median of its pixels. A pixel that stands for several values shows the one farthest from this."""
        middles = (self.lowest / 2 + self.highest / 2)[~np.isnan(self.lowest)]
        return float(np.quantile(middles, 0.5, method="lower")) if middles.size else 0.0

    @property
    def distinct(self) -> Floats:
        """The values that its pixels have as their highest, in order."""
        return np.unique(self.highest[~np.isnan(self.highest)])

    def farthest_from(self, usual: float) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(self.highest - usual >= usual - self.lowest, self.highest, self.lowest)

    def add(self, slab: Box, decode: Callable[..., Decoded], *numbers: Values) -> None:
        """Take in the values of a box of positions. `decode` makes them of some stored numbers, a piece at a time."""
        rows, columns = self._sides(slab)
        arranged = [self.cut.as_rows(each) for each in numbers]
        for down, across in _pieces(len(rows), len(columns)):
            self._add(rows[down], columns[across], decode(*(each[down, across] for each in arranged)))

    def add_failure(self, slab: Box, error: TxstoreError) -> None:
        self.failures.append(Failure(slab, error))
        self.has_unread[self._cover(*self._sides(slab))] = True
        self.unread += math.prod(map(len, slab))

    def fill_the_rest(self, fill: Decoded, areas: Floats | None = None) -> None:
        """Give one value to the cells that nothing has been added for. `areas` limits them to so many in each pixel."""
        if areas is None:
            areas = np.outer(*(np.diff(side.edges).astype(np.float64) for side in (self.rows, self.columns)))
        is_open, count, value = self._covered < areas, self.cells - self._cells_covered, fill.values[0]
        if not is_open.any():
            return
        if fill.missing[0]:
            self.missing += count
        elif np.isinf(value):
            self.infinite += count
            self.has_infinite |= is_open
        else:
            self.lowest[is_open] = np.fmin(self.lowest[is_open], value)
            self.highest[is_open] = np.fmax(self.highest[is_open], value)
            self._note_extremes(Extreme(value, None), Extreme(value, None))

    def _add(self, rows: Ints, columns: Ints, decoded: Decoded) -> None:
        values, where = decoded.values, self._cover(rows, columns)
        starts = self.rows.of(rows)[1], self.columns.of(columns)[1]

        def per_pixel(combine: np.ufunc, cells: Values) -> Values:
            return combine.reduceat(combine.reduceat(cells, starts[1], axis=1), starts[0], axis=0)

        def cell(number: Any) -> dict[int, int]:
            row, column = divmod(int(number), len(columns))
            return {self.cut.y: int(rows[row])} | {self.cut.x: int(columns[column])}  # a line has only the second

        is_infinite = np.isinf(values)
        if is_infinite.any():
            self.has_infinite[where] |= per_pixel(np.logical_or, is_infinite)
            self.infinite += int(np.count_nonzero(is_infinite))
            self.infinite_cell = self.infinite_cell or cell(is_infinite.argmax())
        self.missing += int(np.count_nonzero(decoded.missing))
        is_left_out = decoded.missing | is_infinite
        if is_left_out.all():
            return
        finite: Values = np.ma.masked_array(values, is_left_out) if is_left_out.any() else values
        self._note_extremes(*(Extreme(values.flat[at], cell(at)) for at in (finite.argmin(), finite.argmax())))
        numbers = np.where(is_left_out, np.nan, values) if is_left_out.any() else values
        self.lowest[where] = np.fmin(self.lowest[where], per_pixel(np.fmin, numbers))
        self.highest[where] = np.fmax(self.highest[where], per_pixel(np.fmax, numbers))

    def _note_extremes(self, low: Extreme, high: Extreme) -> None:
        self.low = low if self.low is None or low.value < self.low.value else self.low
        self.high = high if self.high is None or high.value > self.high.value else self.high

    def _sides(self, slab: Box) -> tuple[Ints, Ints]:
        return np.zeros(1, np.int64) if self.cut.is_line else slab[self.cut.y], slab[self.cut.x]

    def _cover(self, rows: Ints, columns: Ints) -> tuple[Ints, ...]:
        """Count some cells as taken in, and return the index of their pixels."""
        (down, row_starts), (across, column_starts) = self.rows.of(rows), self.columns.of(columns)
        where = np.ix_(down, across)
        self._covered[where] += np.outer(
            np.diff(row_starts, append=len(rows)), np.diff(column_starts, append=len(columns))
        )
        self._cells_covered += len(rows) * len(columns)
        return where


def read_plane(array: BoundedArray, cut: Slice) -> Plane:
    """Read a slice that has one colour. Chunks that cannot be read are noted as failures, and the rest is drawn."""
    plane = Plane(cut)
    for slab, found in read_what_can_be(array.stored, array.slabs(cut.parts), array.grid, array.array.chunks.runtime):
        if isinstance(found, TxstoreError):
            plane.add_failure(slab, found)
        else:
            plane.add(slab, array.decoded, found)
    plane.fill_the_rest(array.decoded(np.array([array.array.fill_value], array.info.dtype)))
    return plane


def _pieces(rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    """Cut rows and columns down to a size at which their decoded values take little memory."""
    wide = min(columns, BOX_CELLS)
    tall = BOX_CELLS // wide
    return ((slice(r, r + tall), slice(c, c + wide)) for r in range(0, rows, tall) for c in range(0, columns, wide))


def _divided_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
