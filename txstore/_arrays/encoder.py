"""Makes whole new chunks or shards out of values that come a part at a time."""

from __future__ import annotations

import itertools

from txstore._arrays import chunks
from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.pieces import Indexer
from txstore._arrays.shards import Shards
from txstore._format.keys import Coords
from txstore._model.values import Values


class Encoder:
    """It holds only encoded bytes, so a shard's values need never be in memory all at once."""

    def __init__(self, codec: ChunkCodec) -> None:
        self._shards = Shards.of(codec)
        self._inner = self._shards.inner if self._shards else codec
        self._encoded: dict[Coords, bytes | None] = {}

    def add(self, selection: Indexer, values: Values) -> None:
        """Encode the values of a selection, which must have all the cells of each inner chunk that it touches."""
        size = self._inner.batch_size
        for pieces in selection.pieces(self._inner.shape):
            places = list(map(tuple, pieces.axes.T.tolist()))
            for start in range(0, len(places), size):
                numbers = range(start, min(start + size, len(places)))
                data = chunks.encode_from(values, self._inner, pieces, numbers, [None] * len(numbers))
                self._encoded.update(zip(places[start : start + size], data, strict=True))

    def take(self, coords: Coords) -> bytes | None:
        """Return a chunk or shard whose values have all been added, or None if it need not be stored."""
        if self._shards is None:
            return self._encoded.pop(coords)
        spans = (range(at * count, (at + 1) * count) for at, count in zip(coords, self._shards.grid, strict=True))
        return self._shards.join([self._encoded.pop(inner, None) for inner in itertools.product(*spans)])
