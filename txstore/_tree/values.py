"""Fetches the bytes behind a value, whether they are inline, in one of our objects, or in a source.

Native bytes are checked against their checksums. A source is first brought up to date with the log's *relocations*,
which say where files have moved since they were referenced; `spec/snapshots.md` has the rules.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from txstore._errors import VirtualSourceError
from txstore._format.blocks import whole_blocks
from txstore._format.entries import Relocate
from txstore._format.envelope import Kind, checksum
from txstore._format.records import TO_THE_END, Inline, Native, Restamp, Source, Stamp, Value, Virtual
from txstore._format.rows import Ints, Place, Rows
from txstore._log.log import Log
from txstore._objects.allowlist import below
from txstore._objects.reader import ObjectReader
from txstore._objects.sources import Sources
from txstore._runtime import PLANNED_REQUESTS, threads_for
from txstore._storage.base import Bytes
from txstore._storage.urls import parse_url
from txstore._tree.ranges import Range, merge_ranges
from txstore._tree.table import PAGE_TYPES, Table

T = TypeVar("T")

EVERYTHING = slice(None)

_FETCHING_BYTES = 64 << 20


class Subranges(NamedTuple):
    """Ranges within the values of some rows, as columns: the row's number, and a start and length within its value."""

    row: Ints
    start: Ints
    length: Ints


def relocated_url(url: str, old_prefix: str, new_prefix: str) -> str | None:
    """Return a URL with one prefix replaced by another, or None if it is not below the old prefix."""
    rest = below(url, old_prefix)
    if rest is None:
        return None
    return f"{new_prefix.removesuffix('/')}/{rest}" if rest else new_prefix.removesuffix("/")


def renewal_key(url: str) -> str:
    """Return the key of a source's *renewal* in a relocation's table.

    A copy is newer than its original, so it would fail the time that its references are held to. The renewal says which
    times a source may have been held to, and which it is held to now.
    """
    return f"{url}\0"


class ValueReader:
    """Reads values one at a time, or many rows with few requests."""

    def __init__(self, log: Log, objects: ObjectReader, sources: Sources) -> None:
        self._log = log
        self._objects = objects
        self._sources = sources

    def read(self, value: Value, part: slice = EVERYTHING) -> Bytes:
        """Return a slice of a value, clamped to it as Python's slices are."""
        if isinstance(value, Inline):
            return value.data[part]
        start, stop, _ = part.indices(value.length if value.length >= 0 else self.size(value))
        if start >= stop:
            return b""
        if isinstance(value, Native):
            return self._objects.chunk(value, start, stop)
        return self._sources.read(self.current(value.source), value.offset + start, stop - start)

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

    def fetch_into(self, rows: Rows, use: Callable[[Ints, list[Bytes]], T]) -> Iterator[T]:
        """Read many rows with few requests, and yield what `use` makes of each group that came together.

        `use` is given the rows' numbers and their bytes, and is called in several threads at once.
        """
        return self._fetch_ranges(self.sized(rows), use, are_whole=True)

    def read_each(self, rows: Rows, part: slice) -> Iterator[Bytes]:
        """Yield the same slice of each row's value, in order. None of the rows may be a tombstone."""
        values = [value for row in range(len(rows)) if (value := rows.value(row))]
        read = partial(self.read, part=part)
        if len(values) < 2 or not any(map(self._is_remote, rows.with_used_places().places)):
            return map(read, values)
        storage = self._objects.storage
        return storage.runtime.map(read, values, min(PLANNED_REQUESTS, storage.gate.cap or PLANNED_REQUESTS))

    def fetch_parts_into(self, rows: Rows, parts: Subranges, use: Callable[[Ints, list[Bytes]], T]) -> Iterator[T]:
        """Read parts of some rows' values as `fetch_into` reads whole ones. `use` is given the numbers of the parts.

        A native part is widened to whole blocks, checked, and cut down again. The rows' lengths must be known.
        """
        natives = {row: value for row in range(len(rows)) if isinstance(value := rows.value(row), Native)}
        checksums = {row: self._objects.block_checksums(value) for row, value in natives.items()}
        sizes = np.array([checksums[row].block_bytes if row in natives else 1 for row in range(len(rows))])
        first, end = whole_blocks(parts.start, parts.start + parts.length, sizes[parts.row], rows.length[parts.row])
        columns = np.stack([parts.row, first, end, parts.start - first, parts.length], axis=1)

        def check(numbers: Ints, fetched: list[Bytes]) -> T:
            checked, wanted = None, []
            for (row, low, high, skipped, length), data in zip(columns[numbers].tolist(), fetched, strict=True):
                if row in natives and checked != (row, low, high):  # small neighbours share their blocks
                    self._objects.require_sound(natives[row], checksums[row], low, data)
                    checked = row, low, high
                wanted.append(data[skipped : skipped + length])
            return use(numbers, wanted)

        return self._fetch_ranges(rows[parts.row].narrowed(first, end - first), check, are_whole=False)

    def _fetch_ranges(self, rows: Rows, use: Callable[[Ints, list[Bytes]], T], *, are_whole: bool) -> Iterator[T]:
        """Merge rows into ranges, and load and use those in threads.

        Only if they `are_whole` are checksums compared.
        """
        ranges = merge_ranges(rows, self._is_remote)

        def load(wanted: Range) -> T:
            return use(wanted.rows, self._load(wanted, rows[wanted.rows], are_whole))

        if len(ranges) < 2:
            return map(load, ranges)
        # A disk needs only enough to keep the cores busy, and more threads would fight over the interpreter.
        storage = self._objects.storage
        useful = PLANNED_REQUESTS if any(map(self._is_remote, {each.place for each in ranges})) else threads_for(0)
        affordable = max(2, _FETCHING_BYTES // (max(each.stop - each.start for each in ranges) + 1))
        return storage.runtime.map(load, ranges, min(useful, affordable, storage.gate.cap or useful))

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
            return not parse_url(self.current(place).url).is_local
        return isinstance(place, str) and self._objects.storage.remote

    def _load(self, wanted: Range, rows: Rows, whole: bool) -> list[Bytes]:
        """Read one range, and cut the bytes of its rows out of it. Native values that are `whole` are checked."""
        place, start, stop, _ = wanted
        if isinstance(place, bytes) or start == stop:
            data = memoryview(place if isinstance(place, bytes) else b"")[start:stop]
        elif isinstance(place, str):
            data = memoryview(self._objects.range(place, start, stop))
        else:
            data = memoryview(self._sources.read(self.current(place), start, stop - start, read_ahead=False))
        begins = rows.offset - start
        values: list[Bytes] = [data[a:b] for a, b in zip(begins.tolist(), (begins + rows.length).tolist(), strict=True)]
        if whole and isinstance(place, str):
            wrong = np.fromiter(map(checksum, values), np.uint64, len(values)) != rows.checksum
            if wrong.any():
                raise self._objects.damaged_chunk(place, int(rows.offset[wrong.argmax()]))
        return values

    def size(self, value: Value) -> int:
        """Return a value's length. One that runs to the end of its source takes a look at that file."""
        if not isinstance(value, Virtual) or value.length != TO_THE_END:
            return value.length
        url = self.current(value.source).url
        size = self._sources.stat(url).size - value.offset
        if size <= 0:
            raise VirtualSourceError(f"The source {url} is too short: a chunk in it begins at byte {value.offset}.")
        return size

    def current(self, source: Source) -> Source:
        """Return a source as it is now, after all the relocations that came since it was referenced."""
        relocations = self._log.known_state.relocations
        if source.relocations_seen >= len(relocations):
            return source
        for relocation in relocations[source.relocations_seen :]:
            if moved := relocated_url(source.url, relocation.old_prefix, relocation.new_prefix):
                source = self._relocated(relocation, replace(source, url=moved))
        return replace(source, relocations_seen=len(relocations))

    def restamps(self, relocation: Relocate) -> Table[Restamp]:
        """Return a relocation's table, which says by new URL what becomes of each source's stamp."""
        root = self._objects.record(relocation.stamps, Kind.STAMP_TABLE, PAGE_TYPES[Kind.STAMP_TABLE])
        return Table(self._objects, Kind.STAMP_TABLE, root)

    def _relocated(self, relocation: Relocate, source: Source) -> Source:
        """Give a source, which has its new URL already, the stamp or the time that a relocation says it has there.

        A reference to some other version of the file keeps its stamp or its time, and so still fails as changed.
        """
        if source.stamp is None and source.held_to is None:
            return source
        restamps = self.restamps(relocation)
        if source.stamp and (restamp := restamps.get(source.url)):
            return replace(source, stamp=restamp.new, held_to=None) if restamp.old == source.stamp else source
        renewal, held_to = restamps.get(renewal_key(source.url)), source.held_to
        if renewal and (held_to is None or held_to >= (renewal.old.modified_ns or 0) // 10**9):
            held_to = (renewal.new.modified_ns or 0) // 10**9
        return replace(source, stamp=source.stamp and Stamp(source.stamp.size), held_to=held_to)
