"""Shards: stored chunks that hold a grid of smaller, *inner* chunks, and an index of where those are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from zarr.dtype import UInt64

from txstore._arrays import chunks
from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.pieces import Pieces, selection_of
from txstore._errors import CorruptionError
from txstore._format.rows import Ints
from txstore._model.values import Values
from txstore._objects.chunk_cache import Extent
from txstore._storage.base import Bytes
from txstore._upstream import ArrayConfig

ABSENT = -1
"""The offset and length of an inner chunk that is not there, read as signed numbers."""


class Shards:
    def __init__(self, whole: ChunkCodec, as_zarr_does: bool = False) -> None:
        """Inner chunks are written in C order, or `as_zarr_does` in the order that the codec was given."""
        sharding: Any = whole.codecs[0]
        self._order = getattr(sharding, "subchunk_write_order", "morton") if as_zarr_does else "lexicographic"
        self.shape = whole.shape
        self.inner = ChunkCodec(sharding.codecs, replace(whole.spec, shape=tuple(sharding.chunk_shape)))
        self.grid = tuple(length // inner for length, inner in zip(whole.shape, self.inner.shape, strict=True))
        config = ArrayConfig.from_dict({"order": "C", "write_empty_chunks": True})
        spec = replace(whole.spec, shape=(*self.grid, 2), dtype=UInt64(), fill_value=2**64 - 1, config=config)
        self._index_codec = ChunkCodec(sharding.index_codecs, spec)
        self.index_bytes = self._index_codec.chunk_bytes
        for codec in sharding.index_codecs:
            self.index_bytes = codec.compute_encoded_size(self.index_bytes, spec)
        self.index_comes_first = sharding.to_dict()["configuration"]["index_location"] == "start"
        self.index_slice = slice(self.index_bytes) if self.index_comes_first else slice(-self.index_bytes, None)
        self.index_form = repr((self.grid, self.index_comes_first, sharding.index_codecs))
        """Stands for all that decides what an index's bytes mean."""
        self.strides = np.array([math.prod(self.grid[axis + 1 :]) for axis in range(len(self.grid))], np.int64)

    @classmethod
    def of(cls, codec: ChunkCodec, *, as_zarr_does: bool = False) -> Shards | None:
        """Describe an array's shards. Return None if other codecs surround them, as each is then just one chunk."""
        is_only_sharded = len(codec.codecs) == 1 and hasattr(codec.codecs[0], "index_codecs")
        return cls(codec, as_zarr_does) if is_only_sharded else None

    def decode_index(self, data: Bytes, shard_bytes: int, path: str) -> Ints:
        """Return the offset and length of each inner chunk, in C order."""
        if len(data) < self.index_bytes:
            raise CorruptionError(f"A shard of /{path} is damaged: it is shorter than its index. Write it again.")
        decoded = self._index_codec.decode([data])
        index = decoded.astype(np.uint64, order="C").view(np.int64).reshape(-1, 2)
        offset, length = index[(index != ABSENT).any(axis=1)].T
        if ((offset < 0) | (length < 0) | (offset > shard_bytes - length)).any():
            raise CorruptionError(f"A shard of /{path} is damaged: its index points outside it. Write it again.")
        return index

    def split(self, shard: Bytes, path: str) -> list[Bytes | None]:
        """Return the bytes of each inner chunk, in C order."""
        index, view = self.decode_index(shard[self.index_slice], len(shard), path), memoryview(shard)
        return [None if offset == ABSENT else view[offset : offset + length] for offset, length in index.tolist()]

    def extents(self, shard: Bytes, path: str) -> list[Extent]:
        """Return where a shard's inner chunks are, and then its index."""
        index = self.decode_index(shard[self.index_slice], len(shard), path)
        inner = [(offset, length) for offset, length in index.tolist() if offset != ABSENT]
        return [*inner, (self.index_slice.indices(len(shard))[0], self.index_bytes)]

    @cached_property
    def _slots_in_order(self) -> list[int]:
        """The inner chunks' places in the index, in the order in which their bytes are written."""
        coords = np.indices(self.grid).reshape(len(self.grid), math.prod(self.grid))
        keys = list(coords) if self._order == "colexicographic" else []
        if self._order == "morton":  # by the highest bit of each coordinate first, then by the next, and so on
            keys = [along >> bit & 1 for bit in range(max(self.grid, default=0).bit_length()) for along in coords]
        order: list[int] = (np.lexsort(keys) if keys else np.arange(coords.shape[1])).tolist()
        return order

    def join(self, inner: Sequence[Bytes | None]) -> bytes | None:
        slots = [slot for slot in self._slots_in_order if inner[slot] is not None]
        present: list[Any] = [inner[slot] for slot in slots]
        if not present:
            return None
        lengths = np.array([len(data) for data in present])
        offsets = lengths.cumsum() - lengths + (self.index_bytes if self.index_comes_first else 0)
        index = np.full((len(inner), 2), ABSENT, np.int64)
        index[slots] = np.stack([offsets, lengths], axis=1)
        [encoded] = self._index_codec.encode(index.view(np.uint64).reshape(1, *self.grid, 2))
        assert encoded is not None
        return b"".join([encoded, *present] if self.index_comes_first else [*present, encoded])

    def encode_from(self, values: Values, pieces: Pieces, number: int, old: Bytes | None, path: str) -> bytes | None:
        """Return the new bytes of one piece's shard. Inner chunks that it does not touch keep theirs."""
        inner: list[Bytes | None] = [None] * math.prod(self.grid) if old is None else self.split(old, path)
        part = ShardPart(self, pieces, number)
        piece = chunks.piece_of(values, pieces, number)
        if piece.ndim:
            selected_shape = np.broadcast_to(False, self.shape)[pieces.inner[number]].shape
            if piece.shape != selected_shape:  # NumPy broadcasts it, or refuses
                given, piece = piece, np.empty(selected_shape, piece.dtype)
                piece[...] = given
            piece = piece.reshape(part.shape)
        for start in range(0, len(part.slots), self.inner.batch_size):
            batch = range(start, min(start + self.inner.batch_size, len(part.slots)))
            kept = [None if part.pieces.complete[at] else inner[part.slots[at]] for at in batch]
            for at, data in zip(batch, chunks.encode_from(piece, self.inner, part.pieces, batch, kept), strict=True):
                inner[part.slots[at]] = data
        return self.join(inner)


class ShardPart:
    """One piece of a shard, cut again into pieces of its inner chunks. `slots` are their places in the index."""

    def __init__(self, shards: Shards, pieces: Pieces, number: int) -> None:
        selection = selection_of(pieces.inner[number], shards.shape)
        [pieces] = selection.pieces(shards.inner.shape, math.prod(shards.grid))
        self.shape = selection.shape
        self.pieces = pieces
        self.slots: list[int] = (shards.strides @ self.pieces.axes).tolist()
