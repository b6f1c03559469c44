"""Copies the chunks that the receiver lacks into packs of its own.

A pack is laid out, and named after its contents, before any of it is read. So the index that points into it can be
written while it uploads, and a transfer that was cut short finds it again by that name.
"""

from __future__ import annotations

import contextlib
import itertools
import mmap
from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
import xxhash

from txstore._errors import TxstoreError
from txstore._format import blocks, names
from txstore._format.rows import LENGTH, Ints, Mask, Rows
from txstore._objects.writer import LARGEST_PACKED_BYTES, PACK_BYTES, UPLOADING_BYTES
from txstore._runtime import PARALLEL_REQUESTS, Task
from txstore._storage.base import Bytes, Storage
from txstore._storage.rehearsal import Rehearsal
from txstore._sync.stock import Catalogue
from txstore._sync.tally import Tally
from txstore._tree.values import ValueReader

_CHUNKS_REMEMBERED = 2_000_000


class Packer:
    """Uploads in the background, with a bounded amount in memory. Nothing is durable until `flush` has returned."""

    def __init__(self, sender: ValueReader, receiver: Storage, birth: int, tally: Tally, *, is_resumed: bool) -> None:
        self._sender, self._receiver, self._tally = sender, receiver, tally
        self._birth, self._is_resumed = birth, is_resumed
        self._copied = Catalogue(_CHUNKS_REMEMBERED)
        self._uploads: deque[tuple[Task[int], int]] = deque()
        """Each upload that is under way, which gives the bytes that it wrote, with the bytes that it holds."""

    def copy(self, values: Rows, are_shards: Mask) -> Rows:
        """Begin to copy native values of the sender's, which have no axes, and return where the copies will be.

        Equal values share one copy, also with those that were given before.
        """
        copies, is_new = self._copied.fill_in(values, np.ones(len(values), bool))
        new = np.flatnonzero(is_new)
        distinct = new[np.unique(values.table[LENGTH:, new], axis=1, return_index=True)[1]]
        in_order = _as_stored(values, np.sort(distinct))
        packs = [self._start(values[part], are_shards[part]) for part in _cut_into_packs(values, in_order)]
        if not packs:
            return copies
        made = Catalogue()
        for catalogue in (made, self._copied):
            catalogue.add(Rows.join(packs))
        return made.fill_in(copies, is_new)[0]

    def flush(self) -> None:
        while self._uploads:
            self._finish_oldest()

    def let_finish(self) -> None:
        """Wait for the uploads that are under way, and ignore their failures."""
        while self._uploads:
            with contextlib.suppress(TxstoreError):
                self._finish_oldest()

    def _start(self, values: Rows, are_shards: Mask) -> Rows:
        """Lay out one pack and begin to upload it. Return where its values will be."""
        trailers = np.zeros(len(values), np.int64)
        for row in np.flatnonzero(values.length > blocks.ONE_BLOCK_BYTES).tolist():
            if blocks.needs_trailer(length := int(values.length[row]), is_shard=are_shards[row]):
                trailers[row] = blocks.trailer_bytes(length)
        sizes = values.length + trailers
        contents = np.stack([*values.table[LENGTH:], trailers]).astype("<i8").tobytes()
        name = names.pack("chunks", self._birth, xxhash.xxh3_128_digest(contents)[: names.TOKEN_BYTES])

        size = int(sizes.sum())
        while self._is_too_busy_for(size):
            self._finish_oldest()
        upload = partial(self._upload, name, values.with_used_places(), trailers)
        self._uploads.append((self._receiver.runtime.start(upload), size))
        return Rows.of_columns(values.axes, [name], 0, sizes.cumsum() - sizes, values.length, values.checksum)

    def _is_too_busy_for(self, size: int) -> bool:
        """Say whether an upload must end before another begins. Two may always run, however large they are."""
        count, held = len(self._uploads), sum(each for _, each in self._uploads)
        return count >= PARALLEL_REQUESTS or (count >= 2 and held + size > UPLOADING_BYTES)

    def _finish_oldest(self) -> None:
        self._tally.count_bytes(self._uploads.popleft()[0].result())

    def _upload(self, name: str, values: Rows, trailers: Ints) -> int:
        """Store a pack, unless an earlier run did. Return how many bytes of chunks that wrote."""
        if self._is_resumed and self._receiver.stat_if_present(name):
            self._receiver.make_durable(name)
            return 0
        if isinstance(self._receiver, Rehearsal):
            self._receiver.promise(name, partial(self._read, values, trailers))
        else:
            self._receiver.put(name, self._read(values, trailers))
        return int(values.length.sum())

    def _read(self, values: Rows, trailers: Ints) -> Bytes:
        """Read and check some values, and return them end to end, with trailers of these lengths."""
        sizes = values.length + trailers
        size, starts = int(sizes.sum()), sizes.cumsum() - sizes
        # malloc would keep a pack's worth for each thread that ever made one. A mapping goes back to the system.
        pack = memoryview(mmap.mmap(-1, size or 1))[:size]

        def put_in_place(rows: Ints, found: list[Bytes]) -> None:
            for row, start, data in zip(rows.tolist(), starts[rows].tolist(), found, strict=True):
                stop = start + len(data)
                pack[start:stop] = data
                if trailers[row]:
                    trailer = blocks.trailer_for(data, int(values.checksum[row]), is_shard=True)
                    pack[stop : stop + len(trailer)] = trailer

        list(self._sender.fetch_into(values, put_in_place))
        return pack


def _as_stored(values: Rows, rows: Ints) -> Ints:
    """Sort some rows by where they lie, so that neighbours are read together. Objects keep the order of first use."""
    numbers: dict[object, int] = {}
    objects = values[rows].per_place(lambda place: numbers.setdefault(place, len(numbers)))
    _, first_uses, inverse = np.unique(objects, return_index=True, return_inverse=True)
    return rows[np.lexsort((values.offset[rows], first_uses[inverse]))]


def _cut_into_packs(values: Rows, rows: Ints) -> Iterator[Ints]:
    """Divide some rows among objects as a writer would: small values share a pack, and a large one is alone."""
    is_large = values.length[rows] >= LARGEST_PACKED_BYTES
    small = rows[~is_large]
    pack_numbers = (values.length[small].cumsum() - values.length[small]) // PACK_BYTES
    packs = np.split(small, np.flatnonzero(np.diff(pack_numbers)) + 1)
    return filter(len, itertools.chain(packs, rows[is_large, None]))
