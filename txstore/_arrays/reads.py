"""Reading pieces of an array into an output."""

from __future__ import annotations

import itertools
import math
from collections import deque

import numpy as np

from txstore._arrays import chunks
from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.pieces import Pieces
from txstore._arrays.shards import ABSENT, ShardPart, Shards
from txstore._arrays.source import ChunkSource
from txstore._errors import CorruptionError
from txstore._format.rows import Ints, Mask, Rows
from txstore._model.values import Values
from txstore._storage.base import Bytes
from txstore._tree.values import Subranges

_SCRATCH_BYTES = 64 << 20
_INNER_CHUNKS_AT_ONCE = 1 << 16


def read_pieces(stored: ChunkSource, codec: ChunkCodec, shards: Shards | None, pieces: Pieces, out: Values) -> Mask:
    """Returns which of the pieces' chunks exist."""
    rows = stored.locate(pieces.axes)
    chunks.fill(out, codec, pieces, np.flatnonzero(~rows.present).tolist())
    if shards is None:

        def decode(numbers: Ints, fetched: list[Bytes]) -> None:
            chunks.decode_into(out, codec, pieces, numbers.tolist(), fetched)

        stored.fetch(rows, decode, decoded_bytes=codec.chunk_bytes)
        return rows.present

    rows = stored.sized(rows)
    waiting = deque(np.flatnonzero(rows.present).tolist())
    while waiting:
        reads: dict[int, _ShardRead] = {}
        scratch_bytes = 0
        while (
            waiting and scratch_bytes < _SCRATCH_BYTES and len(reads) * math.prod(shards.grid) < _INNER_CHUNKS_AT_ONCE
        ):
            number = waiting.popleft()
            reads[number] = _ShardRead(shards, pieces, number, out)
            scratch_bytes += reads[number].scratch_bytes
        whole = [number for number, read in reads.items() if read.is_most_of_it]
        partly = [number for number, read in reads.items() if not read.is_most_of_it]
        _read_whole_shards(stored, shards, rows[np.array(whole, int)], [reads[number] for number in whole])
        _read_parts_of_shards(stored, shards, rows[np.array(partly, int)], [reads[number] for number in partly])
        for read in reads.values():
            read.finish()
    return rows.present


class _ShardRead(ShardPart):
    """`values` is a view of the output where NumPy can make one, and otherwise scratch that `finish` copies there."""

    def __init__(self, shards: Shards, pieces: Pieces, number: int, out: Values) -> None:
        super().__init__(shards, pieces, number)
        self._codec, self._out, self._outer = shards.inner, out, (*pieces.outer[number], ...)
        target = out[self._outer]
        self._target_shape = target.shape
        self.values = target.reshape(self.shape)
        self.scratch_bytes = 0 if np.may_share_memory(self.values, out) else self.values.nbytes
        self.is_most_of_it = bool(pieces.complete[number]) or 8 * len(self.slots) >= 7 * math.prod(shards.grid)

    def decode(self, numbers: list[int], data: list[Bytes]) -> None:
        chunks.decode_into(self.values, self._codec, self.pieces, numbers, data)

    def fill(self, numbers: list[int]) -> None:
        chunks.fill(self.values, self._codec, self.pieces, numbers)

    def finish(self) -> None:
        if self.scratch_bytes:
            self._out[self._outer] = self.values.reshape(self._target_shape)


def _read_whole_shards(stored: ChunkSource, shards: Shards, rows: Rows, reads: list[_ShardRead]) -> None:
    """Fetch some shards whole, which takes one round trip where index and chunks would take two."""

    def decode(numbers: Ints, fetched: list[Bytes]) -> None:
        for number, shard in zip(numbers.tolist(), fetched, strict=True):
            read, inner = reads[number], shards.split(shard, stored.path)
            present = {at: data for at, slot in enumerate(read.slots) if (data := inner[slot]) is not None}
            read.fill([at for at in range(len(read.slots)) if at not in present])
            read.decode(list(present), list(present.values()))

    stored.fetch(rows, decode, decoded_bytes=shards.inner.chunk_bytes)


def _read_parts_of_shards(stored: ChunkSource, shards: Shards, rows: Rows, reads: list[_ShardRead]) -> None:
    """Two round trips: all the indexes, and then all the inner chunks."""
    if not reads:
        return
    if (rows.length < shards.index_bytes).any():
        raise CorruptionError(f"A shard of /{stored.path} is damaged: it is shorter than its index. Write it again.")
    indexes = zip(stored.fetch_each(rows, shards.index_slice), rows.length.tolist(), reads, strict=True)
    wanted = [shards.decode_index(data, length, stored.path)[read.slots] for data, length, read in indexes]

    # One row for each inner chunk that is there, with its shard and its number among that shard's pieces.
    present = [np.flatnonzero(wanted[number][:, 0] != ABSENT) for number in range(len(reads))]
    for number, read in enumerate(reads):
        read.fill(np.flatnonzero(wanted[number][:, 0] == ABSENT).tolist())
    shard_of = np.repeat(np.arange(len(reads)), [len(each) for each in present])
    piece_of = np.concatenate(present)
    offset, length = np.concatenate([wanted[number][each] for number, each in enumerate(present)]).T

    def decode(numbers: Ints, fetched: list[Bytes]) -> None:
        found = zip(shard_of[numbers].tolist(), piece_of[numbers].tolist(), fetched, strict=True)
        for shard, group in itertools.groupby(found, lambda item: item[0]):
            _, pieces, data = zip(*group, strict=True)
            reads[shard].decode(list(pieces), list(data))

    stored.fetch(rows, decode, parts=Subranges(shard_of, offset, length), decoded_bytes=shards.inner.chunk_bytes)
