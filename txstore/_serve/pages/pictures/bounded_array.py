"""Reading an array within the bounds of one picture, however large the array says that it is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from txstore._api.door import SessionDataset
from txstore._dataset.array import Array
from txstore._display import size
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._model.array_info import refuse_pickle
from txstore._model.codecs import only_sharding
from txstore._model.grid import Grid, whole_numbers
from txstore._model.values import Decoded, Values
from txstore._serve.failures import PageError
from txstore._serve.pages.wording import type_name

if TYPE_CHECKING:
    from txstore import Session

Floats = NDArray[np.float64]

MOST_BYTES = 128_000_000
"""Of chunks, once they are decoded."""
MOST_CHUNKS = 2048
BOUND = f"A picture reads at most {size(MOST_BYTES)} in {MOST_CHUNKS:,} chunks"

_BYTES_PER_STRING = 64  # a guess, as they may be of any length
_BYTES_PER_INDEX_ENTRY = 16


def positions_of(part: range) -> Ints:
    return part.start + part.step * np.arange(len(part), dtype=np.int64)


class BoundedArray:
    """An array that refuses any read which would cost more than a picture may."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.info, self.node = array.info, array.metadata

    @classmethod
    def at(cls, session: Session, path: str) -> BoundedArray:
        return cls(SessionDataset(session).array(path))

    def coordinate(self, axis: int) -> BoundedArray | None:
        found = self._array.coordinate(axis)
        return BoundedArray(found) if found else None

    @property
    def units(self) -> str:
        units = self.info.attributes.get("units")
        return units if isinstance(units, str) else ""

    @cached_property
    def inner_shape(self) -> Coords | None:
        """The shape of the chunks within a shard, if they can be read one by one."""
        try:
            sharding = only_sharding(self.node.codecs)
        except ValueError:  # `require_readable` tells of that
            return None
        lengths = sharding and whole_numbers(sharding.settings.get("chunk_shape"), 1)
        return lengths if lengths and len(lengths) == len(self.info.shape) else None

    def require_numbers(self) -> None:
        """Raise a PageError unless there can be a picture of it."""
        if 0 in self.info.shape:
            raise PageError("This array is empty, so there is nothing to draw.")
        if self.info.dtype.kind not in "biufmM":
            held = type_name(self.info.dtype)
            raise PageError(f"This array holds {held}, and only real numbers and times can be drawn.")
        self.require_readable()

    def require_readable(self) -> None:
        try:
            refuse_pickle(self.info.path, self.node)
        except TxstoreError:
            raise PageError("This array is not read, as its codecs are malformed or could run code (pickle).") from None
        if self.node.grid is None:
            raise PageError("This array is not read, as its chunk grid is of an unknown kind.")
        if (least := self._chunk_bytes + self._index_bytes) > MOST_BYTES:
            raise PageError(f"One chunk of this array takes {size(least)}, which is too large. {BOUND}.")

    def chunks_along(self, selection: Sequence[Ints]) -> list[int]:
        """Count, along each axis, the chunks that a read would decode."""
        return _touched(
            selection, Grid.regular(self.info.shape, self.inner_shape) if self.inner_shape else self.info.grid
        )

    def cost(self, selection: Sequence[Ints]) -> tuple[int, int]:
        """Return how many chunks a read would decode, and their bytes."""
        chunks, shards = math.prod(self.chunks_along(selection)), math.prod(_touched(selection, self.info.grid))
        return chunks, chunks * self._chunk_bytes + shards * self._index_bytes

    def affords(self, selection: Sequence[Ints]) -> bool:
        chunks, count = self.cost(selection)
        return chunks <= MOST_CHUNKS and count <= MOST_BYTES

    def stored(self, selection: Sequence[Ints]) -> Values:
        """Read the numbers as they are stored."""
        self._require_affordable(selection)
        return self._array.read(tuple(selection))

    def read(self, selection: Sequence[Ints]) -> Decoded:
        self._require_affordable(selection)
        return self._array.decoded(tuple(selection))

    def numbers(self, selection: Sequence[Ints]) -> Floats:
        """Read unpacked values as floats, with NaN where they are missing or infinite."""
        values, missing, _ = self.read(selection)
        numbers = values.astype(np.float64)
        numbers[missing | np.isinf(numbers)] = np.nan
        return numbers

    def _require_affordable(self, selection: Sequence[Ints]) -> None:
        self.require_readable()
        if not self.affords(selection):
            raise PageError(f"This part of “/{self.info.path}” is spread over too many chunks. {BOUND}.")

    @property
    def _chunk_bytes(self) -> int:
        dtype = self.info.dtype
        each = _BYTES_PER_STRING if dtype.kind in "OT" else max(dtype.itemsize, 1)
        return math.prod(self.inner_shape or self.info.grid.largest_chunk) * each

    @property
    def _index_bytes(self) -> int:
        if self.inner_shape is None:
            return 0
        return math.prod(self.info.grid.largest_chunk) // math.prod(self.inner_shape) * _BYTES_PER_INDEX_ENTRY


def _touched(selection: Sequence[Ints], grid: Grid) -> list[int]:
    return [len(np.unique(grid.chunks_at(axis, along))) for axis, along in enumerate(selection)]
