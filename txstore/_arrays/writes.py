"""Writing values into pieces of an array."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from txstore._arrays import chunks
from txstore._arrays.codecs import ChunkCodec
from txstore._arrays.pieces import Pieces
from txstore._arrays.shards import Shards
from txstore._arrays.source import ChunkTarget
from txstore._format.rows import Ints, Rows
from txstore._model.values import Values
from txstore._objects.writer import PACK_BYTES
from txstore._runtime import threads_for
from txstore._storage.base import Bytes

_OLD_BYTES = 64 << 20


def write_pieces(stored: ChunkTarget, codec: ChunkCodec, shards: Shards | None, pieces: Pieces, values: Values) -> None:
    """Threads encode, and the caller's stores. So nothing is stored once this has returned or raised."""

    def encode(task: tuple[list[int], list[Bytes | None]]) -> list[bytes | None]:
        numbers, old = task
        if shards is None:
            return chunks.encode_from(values, codec, pieces, numbers, old)
        pairs = zip(numbers, old, strict=True)
        return [shards.encode_from(values, pieces, n, data, stored.path) for n, data in pairs]

    tasks = _tasks(stored, pieces, codec.batch_size)
    if len(pieces.complete) <= codec.batch_size:
        encoded = map(encode, tasks)
    else:
        encoded = stored.runtime.map(encode, tasks, threads_for(codec.chunk_bytes))  # type: ignore[assignment]
    # They are stored a pack's worth at a time, in order.
    waiting: list[bytes | None] = []
    done = waiting_bytes = 0
    for batch in encoded:
        waiting += batch
        waiting_bytes += sum(map(len, filter(None, batch)))
        if waiting_bytes >= PACK_BYTES or done + len(waiting) == len(pieces.complete):
            stored.store(pieces.axes[:, done : done + len(waiting)], waiting)
            done, waiting, waiting_bytes = done + len(waiting), [], 0


def _tasks(stored: ChunkTarget, pieces: Pieces, size: int) -> Iterator[tuple[list[int], list[Bytes | None]]]:
    """Yield a few pieces at a time, in order, with the present bytes of the chunks that are only partly written."""
    partial = np.flatnonzero(~pieces.complete)
    rows = None
    old: dict[int, Bytes] = {}
    if len(partial) <= size and (few := stored.find_few(pieces.axes[:, partial])) is not None:
        old = {number: stored.read(value) for number, value in zip(partial.tolist(), few, strict=True) if value}
    else:
        rows = stored.sized(stored.locate(pieces.axes[:, partial]))
    fetched = 0
    for start in range(0, len(pieces.complete), size):
        numbers = list(range(start, min(start + size, len(pieces.complete))))
        while rows is not None and fetched < len(partial) and partial[fetched] <= numbers[-1]:
            count = max(1, int(rows.length[fetched:].cumsum().searchsorted(_OLD_BYTES)))
            old |= _fetch(stored, rows[fetched : fetched + count], partial[fetched : fetched + count])
            fetched += count
        yield numbers, [old.pop(number, None) for number in numbers]


def _fetch(stored: ChunkTarget, rows: Rows, numbers: Ints) -> dict[int, Bytes]:
    found: dict[int, Bytes] = {}
    # Copies, as a view would keep its whole range in memory.
    stored.fetch(rows, lambda at, data: found.update(zip(numbers[at].tolist(), map(bytes, data), strict=True)))
    return found
