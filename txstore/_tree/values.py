"""Fetches the bytes behind a value, whether they are inline, in one of our objects, or in a source.

Native bytes are checked against their checksums. Remote bytes come from their shelf in the cache if they are there.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from txstore._cache import Cache
from txstore._errors import VirtualSourceError
from txstore._format.blocks import block_bytes, whole_blocks
from txstore._format.envelope import checksum
from txstore._format.records import TO_THE_END, Inline, Native, Source, Value, Virtual
from txstore._format.rows import Ints, Place, Rows
from txstore._objects.chunk_cache import ChunkCache, Extent, Shelf
from txstore._objects.reader import ObjectReader
from txstore._objects.sources import Sources
from txstore._runtime import PLANNED_REQUESTS, Task, threads_for
from txstore._storage.base import Bytes
from txstore._storage.urls import parse_url
from txstore._tree.ranges import Range, merge_ranges
from txstore._tree.relocations import Relocations

T = TypeVar("T")

EVERYTHING = slice(None)

_FETCHING_BYTES = 64 << 20
_SHARD_INDEX_BYTES = 64 << 20
_FEW_RANGES = 4

_Read = Callable[[Ints], list[Bytes]]
"""Returns the bytes of the rows with some numbers."""


class Subranges(NamedTuple):
    """Ranges within the values of some rows, as columns: the row's number, and a start and length within its value."""

    row: Ints
    start: Ints
    length: Ints


class ValueReader:
    """Reads values one at a time, or many rows with few requests."""

    def __init__(
        self, relocations: Relocations, objects: ObjectReader, sources: Sources, chunk_cache: ChunkCache
    ) -> None:
        self._relocations = relocations
        self._objects = objects
        self._sources = sources
        self._chunk_cache = chunk_cache
        self.shard_indexes: Cache[Ints] = Cache(_SHARD_INDEX_BYTES)
        """Apart from the chunks, which would push them out long before each was used again."""

    def read(self, value: Value, part: slice = EVERYTHING) -> Bytes:
        """Return a slice of a value, clamped to it as Python's slices are."""
        if isinstance(value, Inline):
            return value.data[part]
        start, stop, _ = part.indices(value.length if value.length >= 0 else self.size(value))
        if start >= stop:
            return b""
        extent = value.offset + start, stop - start
        if isinstance(value, Native):
            fetch = partial(self._objects.chunk, value, start, stop)
        else:
            fetch = partial(self._sources.read, self._relocations.current(value.source), *extent)
        shelf = self._shelf(_place_of(value))
        return fetch() if shelf is None else shelf.read([extent], lambda _: [fetch()])[0]

    def shard_index(self, value: Value, part: slice, form: Hashable, decode: Callable[[Bytes], Ints]) -> Ints:
        """Return what `decode` makes of a slice of a shard. It is kept, for callers that name the same `form`.

        That of a source is kept only if its chunks can be.
        """

        def load() -> tuple[Ints, int]:
            index = decode(self.read(value, part))
            return index, index.nbytes

        if isinstance(value, Native):
            return self.shard_indexes.get((value, form), load)
        if isinstance(value, Virtual) and (shelf := self._shelf(value.source)):
            return self.shard_indexes.get((shelf.key, value.offset, value.length, form), load)
        return load()[0]

    def is_kept(self, value: Value, part: slice) -> bool:
        """Say whether a slice of a remote value can be had without a request. The value's length must be known."""
        if isinstance(value, Inline) or (shelf := self._shelf(_place_of(value))) is None:
            return False
        start, stop, _ = part.indices(value.length)
        return shelf.find([(value.offset + start, stop - start)])[0] is not None

    def is_remote(self, value: Value) -> bool:
        return not isinstance(value, Inline) and self._is_remote(_place_of(value))

    def read_many(self, value: Value, parts: Sequence[slice], largest_gap: int, largest_read: int) -> list[Bytes]:
        """Return several slices of a value, in the order given, with one request for each group of neighbours.

        A slice joins a group if it is within `largest_gap` bytes of it, and the group stays within `largest_read`.
        """
        size = self.size(value)
        bounds = [part.indices(size)[:2] for part in parts]
        groups: list[slice] = []
        for start, stop in sorted(bounds):
            if groups and start - groups[-1].stop <= largest_gap and stop - groups[-1].start <= largest_read:
                groups[-1] = slice(groups[-1].start, max(stop, groups[-1].stop))
            elif not groups or stop > groups[-1].stop:
                groups.append(slice(start, max(start, stop)))
        data = list(self._objects.storage.map(partial(self.read, value), groups))
        found = []
        for start, stop in bounds:
            at = bisect.bisect_left(groups, max(start, stop), key=lambda group: group.stop)
            found.append(data[at][start - groups[at].start : stop - groups[at].start] if start < stop else b"")
        return found

    def fetch(self, rows: Rows) -> Iterator[tuple[int, Bytes]]:
        """Yield the number and the bytes of each row that is not a tombstone, in no particular order."""
        for numbers, values in self.fetch_into(rows, lambda numbers, values: (numbers, values)):
            yield from zip(numbers.tolist(), values, strict=True)

    def fetch_into(
        self, rows: Rows, use: Callable[[Ints, list[Bytes]], T], parts_of: Callable[[Bytes], list[Extent]] | None = None
    ) -> Iterator[T]:
        """Read many rows with few requests, and yield what `use` makes of each group that came together.

        `use` is given the rows' numbers and their bytes, and is called in several threads at once. With `parts_of`,
        what is cached is not each value, but the parts that it finds in it.
        """
        rows = self.sized(rows)

        def load(numbers: Ints, shelf: Shelf | None, read: _Read) -> T:
            def fetch(chosen: Ints) -> list[Bytes]:
                return self._checked(rows[chosen], read(chosen))

            if shelf is None or parts_of is None:
                return use(numbers, _through(shelf, rows, numbers, fetch))
            fetched = fetch(numbers)
            for offset, data in zip(rows.offset[numbers].tolist(), fetched, strict=True):
                parts = parts_of(data)
                extents = [(offset + start, length) for start, length in parts]
                shelf.keep(extents, [data[start : start + length] for start, length in parts])
            return use(numbers, fetched)

        return self._fetch_ranges(rows, load)

    def map_values(self, read: Callable[[Value], T], rows: Rows) -> Iterator[T]:
        """Yield what `read` makes of each row's value, in order. None of the rows may be a tombstone."""
        values = [value for row in range(len(rows)) if (value := rows.value(row))]
        if len(values) < 2 or not any(map(self.is_remote, values)):
            return map(read, values)
        storage = self._objects.storage
        return storage.runtime.map(read, values, min(PLANNED_REQUESTS, storage.gate.cap or PLANNED_REQUESTS))

    def fetch_parts_into(self, rows: Rows, parts: Subranges, use: Callable[[Ints, list[Bytes]], T]) -> Iterator[T]:
        """Read parts of some rows' values as `fetch_into` reads whole ones. `use` is given the numbers of the parts.

        A native part is widened to whole blocks, checked, and cut down again. The rows' lengths must be known.
        """
        natives = {row: value for row in range(len(rows)) if isinstance(value := rows.value(row), Native)}
        # Each is fetched only if some part of its value is not cached.
        checksums = {row: Task(partial(self._objects.block_checksums, value)) for row, value in natives.items()}
        sizes = np.array([block_bytes(natives[row].length) if row in natives else 1 for row in range(len(rows))])
        first, end = whole_blocks(parts.start, parts.start + parts.length, sizes[parts.row], rows.length[parts.row])
        columns = np.stack([parts.row, first, end, parts.start - first, parts.length], axis=1)
        exact = rows[parts.row].narrowed(parts.start, parts.length)

        def check(numbers: Ints, fetched: list[Bytes]) -> list[Bytes]:
            checked, wanted = None, []
            for (row, low, high, skipped, length), data in zip(columns[numbers].tolist(), fetched, strict=True):
                if row in natives and checked != (row, low, high):  # small neighbours share their blocks
                    self._objects.require_sound(natives[row], checksums[row].result(), low, data)
                    checked = row, low, high
                wanted.append(data[skipped : skipped + length])
            return wanted

        def load(numbers: Ints, shelf: Shelf | None, read: _Read) -> T:
            return use(numbers, _through(shelf, exact, numbers, lambda chosen: check(chosen, read(chosen))))

        return self._fetch_ranges(rows[parts.row].narrowed(first, end - first), load)

    def _fetch_ranges(self, rows: Rows, load: Callable[[Ints, Shelf | None, _Read], T]) -> Iterator[T]:
        """Merge rows into ranges, and have threads call `load` for each, with its rows' numbers and their shelf."""
        ranges = merge_ranges(rows, self._is_remote)
        in_memory = self._chunk_cache.has_memory_for(int(rows.length.sum()))
        # A small read may be one of many that go through an array in order, as Dask's tasks do.
        read_ahead = len(ranges) <= _FEW_RANGES and self._chunk_cache.reads_ahead

        def load_range(wanted: Range) -> T:
            def read(numbers: Ints) -> list[Bytes]:
                return self._read_together(wanted.place, rows[numbers], read_ahead)

            return load(wanted.rows, self._shelf(wanted.place, in_memory=in_memory), read)

        if len(ranges) < 2:
            return map(load_range, ranges)
        # A disk needs only enough to keep the cores busy, and more threads would fight over the interpreter.
        storage = self._objects.storage
        useful = PLANNED_REQUESTS if any(map(self._is_remote, {each.place for each in ranges})) else threads_for(0)
        affordable = max(2, _FETCHING_BYTES // (max(each.stop - each.start for each in ranges) + 1))
        return storage.runtime.map(load_range, ranges, min(useful, affordable, storage.gate.cap or useful))

    def in_order(self, rows: Rows) -> Iterator[Bytes | None]:
        """Yield the bytes of each row in order, or None for a tombstone, with a bounded amount in memory."""
        rows = self.sized(rows)
        while len(rows):
            count = max(1, int(rows.length.cumsum().searchsorted(_FETCHING_BYTES // 2)))
            # Copies, as a view would keep its whole range in memory.
            yield from map({row: bytes(data) for row, data in self.fetch(rows[:count])}.get, range(count))
            rows = rows[count:]

    def sized(self, rows: Rows) -> Rows:
        """Return the rows with every length known, by asking the size of any source that a row reads to its end."""
        unsized = np.flatnonzero(rows.length == TO_THE_END).tolist()
        if not unsized:
            return rows
        values = [value for row in unsized if (value := rows.value(row))]
        sized = Rows(rows.table.copy(), rows.places)
        sized.length[unsized] = list(self._objects.storage.runtime.map(self.size, values))
        return sized

    def _is_remote(self, place: Place) -> bool:
        if isinstance(place, Source):
            return not parse_url(self._relocations.current(place).url).is_local
        return isinstance(place, str) and self._objects.storage.remote

    def _shelf(self, place: Place, *, in_memory: bool = True) -> Shelf | None:
        if isinstance(place, Source):
            return self._sources.shelf(self._relocations.current(place), in_memory=in_memory)
        return self._objects.shelf(place, in_memory=in_memory) if isinstance(place, str) else None

    def _read_together(self, place: Place, rows: Rows, read_ahead: bool) -> list[Bytes]:
        """Read the one range that holds some rows of a place, and cut their bytes out of it."""
        stops = rows.offset + rows.length
        start, stop = int(rows.offset.min()), int(stops.max())
        if isinstance(place, bytes) or start == stop:
            data = memoryview(place if isinstance(place, bytes) else b"")[start:stop]
        elif isinstance(place, str):
            data = memoryview(self._objects.range(place, start, stop, read_ahead=read_ahead))
        else:
            data = memoryview(
                self._sources.read(self._relocations.current(place), start, stop - start, read_ahead=read_ahead)
            )
        return [data[a:b] for a, b in zip((rows.offset - start).tolist(), (stops - start).tolist(), strict=True)]

    def _checked(self, rows: Rows, values: list[Bytes]) -> list[Bytes]:
        """Return the whole values of some rows of one place. If they are native, raise unless their checksums match."""
        place = rows.places[rows.place[0]]
        if isinstance(place, str):
            wrong = np.fromiter(map(checksum, values), np.uint64, len(values)) != rows.checksum
            if wrong.any():
                raise self._objects.damaged_chunk(place, int(rows.offset[wrong.argmax()]))
        return values

    def size(self, value: Value) -> int:
        """Return a value's length. One that runs to the end of its source may take a look at that file."""
        if not isinstance(value, Virtual) or value.length != TO_THE_END:
            return value.length
        source = self._relocations.current(value.source)
        # A source that can be cached is not asked. If it differs from its stamp, the read of its bytes will say so.
        stamp = source.stamp if self._sources.shelf(source) else None
        size = (stamp or self._sources.stat(source.url)).size - value.offset
        if size <= 0:
            raise VirtualSourceError(
                f"The source {source.url} is too short: a chunk in it begins at byte {value.offset}."
            )
        return size


def _place_of(value: Native | Virtual) -> Place:
    return value.object if isinstance(value, Native) else value.source


def _through(shelf: Shelf | None, rows: Rows, numbers: Ints, fetch: _Read) -> list[Bytes]:
    """Return the bytes of the rows with these numbers, fetching only those that are not on their shelf."""
    if shelf is None:
        return fetch(numbers)
    extents = list(zip(rows.offset[numbers].tolist(), rows.length[numbers].tolist(), strict=True))
    return shelf.read(extents, lambda absent: fetch(numbers[absent]))
