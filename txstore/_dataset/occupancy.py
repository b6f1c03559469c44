"""Which of an array's chunks exist within a box. In a sharded array it counts the inner chunks. No data is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from txstore._dataset.array import Array
from txstore._dataset.boxes import chunks_in
from txstore._dataset.comparison import within
from txstore._dataset.versions import is_unavailable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model.grid import Grid

_LOOKED_UP = 1 << 16
"""In a box of up to so many chunks, each is looked up. For a larger one the whole index is gone through."""
_SCANNED = 2_000_000
_SHARDS_OPENED = 1024
_INNER_CHUNKS = 4_000_000


class Occupancy:
    """Its answers are coordinates in `grid`, shaped (rank, n). They are None if the chunks are too many to find."""

    def __init__(self, array: Array) -> None:
        self._array, self._stored_grid = array, array.info.grid
        inner = array.metadata.inner_shape if array.info.has_regular_chunks else None
        self.grid = Grid.regular(array.info.shape, inner) if inner else self._stored_grid
        """That of the least that can be decoded."""
        self._last: tuple[tuple[range, ...], Ints | None] | None = None
        self._in_a_shard = [
            outer // least
            for outer, least in zip(self._stored_grid.largest_chunk, self.grid.largest_chunk, strict=True)
        ]

    def chunks_within(self, parts: Sequence[range]) -> Ints | None:
        """Return the chunks that exist, and have cells in some ranges of positions, none of which may be empty.

        The last answer is kept, as a caller asks where the data is, then what it costs, and then reads it.
        """
        last = self._last
        if last is None or last[0] != tuple(parts):
            last = self._last = tuple(parts), self._find(parts)
        return last[1]

    def _find(self, parts: Sequence[range]) -> Ints | None:
        stored = self._stored_within(_box(self._stored_grid, parts))
        if stored is None or self.grid is self._stored_grid or not stored.size:
            return stored
        count = stored.shape[1]
        if count <= _SHARDS_OPENED and count * math.prod(self._in_a_shard) <= _INNER_CHUNKS:
            try:
                return within(_box(self.grid, parts), self._array.inner_chunks(stored))
            except TxstoreError as error:
                if not is_unavailable(error):  # otherwise reading the shard will tell of it
                    raise
        return self._all_inner(stored, _box(self.grid, parts))

    def _stored_within(self, box: Sequence[range]) -> Ints | None:
        if math.prod(map(len, box)) <= _LOOKED_UP:
            every = np.hstack([*chunks_in(box)])
            return every[:, self._array.chunks.locate(every).present]
        return None if self._everywhere is None else within(box, self._everywhere)

    @cached_property
    def _everywhere(self) -> Ints | None:
        chunks = self._array.chunks
        if chunks.count_at_most() > _SCANNED:
            return None
        return np.hstack([np.empty((len(self.grid.shape), 0), np.int64), *chunks.existing()])

    def _all_inner(self, shards: Ints, box: Sequence[range]) -> Ints | None:
        """Return every inner chunk of some shards that is in a box, as if all of them existed."""
        spans = [min(count, len(along)) for count, along in zip(self._in_a_shard, box, strict=True)]
        if shards.shape[1] * math.prod(spans) > _INNER_CHUNKS:
            return None
        sizes, starts = np.array(self._in_a_shard)[:, None], np.array([along.start for along in box])[:, None]
        firsts, offsets = np.maximum(shards * sizes, starts), np.indices(spans).reshape(len(spans), 1, -1)
        inner = firsts[:, :, None] + offsets
        is_inside = (inner // sizes[:, :, None] == shards[:, :, None]).all(axis=0)
        return within(box, inner[:, is_inside])


def _box(grid: Grid, parts: Sequence[range]) -> list[range]:
    return [grid.chunks_over(axis, part) for axis, part in enumerate(parts)]
