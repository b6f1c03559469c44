"""Reading an array within the bounds of one picture, however large the array says that it is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from txstore._dataset.array import Array
from txstore._dataset.boxes import Box, boxes_of
from txstore._dataset.occupancy import Occupancy
from txstore._dataset.pairing import each_between
from txstore._display import size
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model.array_info import refuse_pickle
from txstore._model.grid import Grid
from txstore._model.pyramids import pyramid_of
from txstore._model.route import as_slice
from txstore._model.times import TimeUnits
from txstore._model.values import Decoded, Values, decode
from txstore._serve.failures import PageError
from txstore._serve.pages import wording

MOST_BYTES = 1_000_000_000
"""Of chunks, once they are decoded. They are not all in memory at once."""
MOST_CHUNKS = 16_384
MOST_CELLS = 1 << 26
BOUND = (
    f"A picture reads at most {size(MOST_BYTES)} in {MOST_CHUNKS:,} chunks, and {MOST_CELLS // 10**6} million values"
)

_LARGEST_CHUNK_BYTES = 128_000_000
_BYTES_PER_STRING = 64  # a guess, as they may be of any length
_BYTES_PER_INDEX_ENTRY = 16


class Cost(NamedTuple):
    """What a read would decode, and how many of those cells it would keep."""

    chunks: int
    bytes: int
    cells: int

    @property
    def is_affordable(self) -> bool:
        return self.chunks <= MOST_CHUNKS and self.bytes <= MOST_BYTES and self.cells <= MOST_CELLS


class BoundedArray:
    """An array that tells what a read would cost. A chunk that does not exist costs nothing."""

    def __init__(self, array: Array) -> None:
        self.array, self.info, self.node = array, array.info, array.metadata
        self.pyramid = pyramid_of(self.info.path, array.dataset.node)
        if self.pyramid and self.pyramid.is_ome:
            # OME-Zarr has no missing values, so the fill value of one in Zarr v2 is no mask.
            self.info = replace(self.info, attributes=self.node.attributes)

    def beside(self, path: str) -> BoundedArray:
        """Open another array of the same snapshot."""
        return BoundedArray(self.array.dataset.array(path))

    def axis_name(self, axis: int) -> str:
        of_image = self.pyramid.axis_names[axis] if self.pyramid and self.pyramid.is_ome else None
        return self.array.axis_name(axis) or of_image or self.info.axis_names[axis]

    @cached_property
    def auxiliaries(self) -> list[BoundedArray]:
        """The arrays that it names as its `coordinates`, such as the latitudes of a curvilinear grid."""
        return [*map(self.beside, self.array.dataset.auxiliaries_of(self.info.path))]

    @property
    def units(self) -> str:
        """The units of its numbers, or nothing if they are dates, which are written as such."""
        return "" if self.info.holds_dates or self.info.dtype.kind == "M" else self.units_of_differences

    @property
    def units_of_differences(self) -> str:
        """The units of one of its numbers less another. For dates, that is what they count."""
        if self.info.dtype.kind in "mM":
            unit, count = np.datetime_data(self.info.dtype)
            return unit if count == 1 else f"{wording.TIMES} {count} {unit}"
        units = self.info.attributes.get("units")
        if not isinstance(units, str):
            return ""
        return units.split()[0] if self.info.holds_dates else units

    @property
    def dates(self) -> TimeUnits | None:
        return self.info.time_units if self.info.holds_dates else None

    @property
    def has_numbers(self) -> bool:
        """Whether it can be drawn, as real numbers and times can."""
        return self.info.dtype.kind in "biufmM"

    @property
    def is_photograph(self) -> bool:
        """Whether its bands, if it has three or four, are colours: as a GeoTIFF says, or else if it holds bytes."""
        if self.pyramid and self.pyramid.holds_ids:
            return False
        meanings = self.info.attributes.get("band_color_interpretation")
        return meanings[:3] == ["red", "green", "blue"] if isinstance(meanings, list) else self.info.dtype == np.uint8

    def require_readable(self) -> None:
        try:
            refuse_pickle(self.info.path, self.node)
        except TxstoreError:
            raise PageError("This array is not read, as its codecs are malformed or could run code (pickle).") from None
        if self.node.grid is None or self.node.layout is None:
            raise PageError("This array is not read, as its chunks are laid out in an unknown way.")
        if (least := self._chunk_bytes + self._index_bytes) > _LARGEST_CHUNK_BYTES:
            limit = size(_LARGEST_CHUNK_BYTES)
            raise PageError(f"One chunk of this array takes {size(least)}, which is too large. The limit is {limit}.")

    # What a read costs

    @cached_property
    def occupancy(self) -> Occupancy:
        return Occupancy(self.array)

    @property
    def grid(self) -> Grid:
        """That of the least that can be decoded: its chunks, or the chunks within its shards."""
        return self.occupancy.grid

    def affords(self, parts: Sequence[range]) -> bool:
        existing = self.occupancy.chunks_within(parts)
        return existing is not None and self._cost(parts, existing.shape[1]).is_affordable

    def would_afford_if_full(self, parts: Sequence[range]) -> bool:
        return self._cost(parts, math.prod(_counts(self.grid, parts))).is_affordable

    def chunks_along(self, parts: Sequence[range]) -> list[int]:
        return _counts(self.grid, parts)

    def _cost(self, parts: Sequence[range], chunks: int) -> Cost:
        shards = min(chunks, math.prod(_counts(self.info.grid, parts)))
        cells = min(chunks * cells_in_a_chunk(self.grid.largest_chunk, parts), math.prod(map(len, parts)))
        return Cost(chunks, chunks * self._chunk_bytes + shards * self._index_bytes, cells)

    @property
    def _chunk_bytes(self) -> int:
        dtype = self.info.dtype
        each = _BYTES_PER_STRING if dtype.kind in "OT" else max(dtype.itemsize, 1)
        return math.prod(self.grid.largest_chunk) * each

    @property
    def _index_bytes(self) -> int:
        inner_chunks = math.prod(self.info.grid.largest_chunk) // math.prod(self.grid.largest_chunk)
        return inner_chunks * _BYTES_PER_INDEX_ENTRY if self.node.inner_shape else 0

    # Reading

    def slabs(self, parts: Sequence[range]) -> list[Box]:
        """Cover with boxes of positions those cells of some ranges that are in chunks which exist."""
        existing = self.occupancy.chunks_within(parts)
        if existing is None or not self._cost(parts, existing.shape[1]).is_affordable:
            raise self._too_dear()
        boxes = boxes_of(existing, cells_in_a_chunk(self.grid.largest_chunk, parts))
        return [positions_in(self.grid, box, parts) for box in boxes]

    def stored(self, box: Sequence[Ints]) -> Values:
        """Read the numbers at every combination of some positions, as they are stored."""
        self.require_readable()
        chunks = math.prod(len(np.unique(self.grid.chunks_at(axis, along))) for axis, along in enumerate(box))
        if not Cost(chunks, chunks * self._chunk_bytes, math.prod(map(len, box))).is_affordable:
            raise self._too_dear()
        return self.array.read(tuple(map(as_slice, box)))

    def decoded(self, numbers: Values) -> Decoded:
        """Return the values that some of its numbers stand for. A scalar comes as a row of one."""
        with np.errstate(all="ignore"):
            return decode(np.atleast_1d(numbers), self.info)

    def _too_dear(self) -> PageError:
        return PageError(f"This part of “/{self.info.path}” is spread over too many chunks. {BOUND}.")


def cells_in_a_chunk(chunk_shape: Sequence[int], parts: Sequence[range]) -> int:
    """Return the most cells that one chunk can have within some ranges."""
    return math.prod(map(min, chunk_shape, map(len, parts)))


def positions_in(grid: Grid, chunks: Box, parts: Sequence[range]) -> Box:
    """Return the positions, along each axis, that are both in a box of chunks and in some ranges."""
    box = []
    for axis, (along, part) in enumerate(zip(chunks, parts, strict=True)):
        starts, stops = np.maximum(grid.starts(axis, along), part.start), np.minimum(grid.stops(axis, along), part.stop)
        box.append(each_between(starts, stops)[1])
    return box


def _counts(grid: Grid, parts: Sequence[range]) -> list[int]:
    return [len(grid.chunks_over(axis, part)) for axis, part in enumerate(parts)]
