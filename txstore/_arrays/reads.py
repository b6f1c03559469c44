"""Reading pieces of an array into an output."""

from __future__ import annotations

import itertools
import math
from collections import deque
from functools import partial

import numpy as np

from txstore._arrays import chunks
from txstore._arrays.codecs import LITTLE_BYTES, ChunkCodec
from txstore._arrays.pieces import FEW_PIECES, Pieces
from txstore._arrays.shards import ABSENT, ShardPart, Shards
from txstore._arrays.source import ChunkSource
from txstore._format.rows import Ints, Mask, Rows
from txstore._model.values import Values
from txstore._runtime import about_to_block
from txstore._storage.base import Bytes
from txstore._tree.values import Subranges

_SMALLEST_CACHED_PART = 1 << 10
_SCRATCH_BYTES = 64 << 20
_INNER_CHUNKS_AT_ONCE = 1 << 16


def read_pieces(
    stored: ChunkSource, codec: ChunkCodec, shards: Shards | None, pieces: Pieces, out: Values
) -> list[bool]:
    """Copy some pieces into the output, and return which of their chunks exist."""
    inner = shards.inner if shards else codec
    if not inner.is_quick:
        about_to_block()
    if shards is None:
        present = _read_few_chunks(stored, codec, pieces, out)
    else:
        present = _read_within_one_shard(stored, codec, shards, pieces, out)
    if present is None:
        about_to_block()
        present = _read_by_plan(stored, codec, shards, pieces, out).tolist()
    return present


def _read_few_chunks(stored: ChunkSource, codec: ChunkCodec, pieces: Pieces, out: Values) -> list[bool] | None:
    """Read some pieces one after another. Return None, having done nothing, if a plan would be quicker."""
    values = stored.find_few(pieces.axes) if _is_little(len(pieces.complete), codec) else None
    if values is None:
        return None
    _decode_in_turn(out, codec, pieces, [stored.read(value) if value else None for value in values])
    return [value is not None for value in values]


def _read_within_one_shard(
    stored: ChunkSource, codec: ChunkCodec, shards: Shards, pieces: Pieces, out: Values
) -> list[bool] | None:
    """Do as `_read_few_chunks` does, for a few of the inner chunks of one shard."""
    if len(pieces.complete) > 1 or pieces.complete[0]:
        return None
    if out[(*pieces.outer[0], ...)].nbytes > max(LITTLE_BYTES, shards.inner.chunk_bytes):
        return None
    read = _ShardRead(shards, pieces, 0, out)
    if read.is_most_of_it or not _is_little(len(read.slots), shards.inner):
        return None
    value = stored.find(tuple(pieces.axes[:, 0].tolist()))
    if value is None:
        chunks.fill(out, codec, pieces, [0])
        return [False]
    if len(read.slots) > 1 and stored.is_remote(value):
        return None
    extents = stored.shard_index(value, shards)[read.slots].tolist()
    data = [None if start == ABSENT else stored.read(value, slice(start, start + length)) for start, length in extents]
    _decode_in_turn(read.values, shards.inner, read.pieces, data)
    read.finish()
    return [True]


def _is_little(count: int, codec: ChunkCodec) -> bool:
    """Say whether so many chunks are not worth sharing out among threads."""
    return count == 1 or (count <= FEW_PIECES and count * codec.chunk_bytes <= LITTLE_BYTES)


def _decode_in_turn(out: Values, codec: ChunkCodec, pieces: Pieces, data: list[Bytes | None]) -> None:
    """Put every piece in its place, given its chunk's bytes, or None if that is absent."""
    present = {number: each for number, each in enumerate(data) if each is not None}
    if len(present) < len(data):
        chunks.fill(out, codec, pieces, (number for number in range(len(data)) if number not in present))
    chunks.decode_into(out, codec, pieces, list(present), list(present.values()))


def _read_by_plan(stored: ChunkSource, codec: ChunkCodec, shards: Shards | None, pieces: Pieces, out: Values) -> Mask:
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
        whole: list[int] = []
        partly: list[int] = []
        for number, read in reads.items():
            # A shard is cached as its parts, so it is read as those once its index is there.
            value = rows.value(number) if read.is_most_of_it else None
            (whole if value and not stored.is_kept(value, shards.index_slice) else partly).append(number)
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
            _decode_in_turn(read.values, shards.inner, read.pieces, [inner[slot] for slot in read.slots])

    if reads:
        is_cached_whole = shards.inner.chunk_bytes < _SMALLEST_CACHED_PART
        parts_of = None if is_cached_whole else partial(shards.extents, path=stored.path)
        stored.fetch(rows, decode, parts_of=parts_of, decoded_bytes=shards.inner.chunk_bytes)


def _read_parts_of_shards(stored: ChunkSource, shards: Shards, rows: Rows, reads: list[_ShardRead]) -> None:
    """Two round trips: all the indexes, and then all the inner chunks."""
    if not reads:
        return
    wanted = [index[read.slots] for index, read in zip(stored.shard_indexes(rows, shards), reads, strict=True)]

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
