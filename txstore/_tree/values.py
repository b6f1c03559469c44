"""The bytes behind a value, wherever they are."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from functools import partial

from txstore._errors import VirtualSourceError
from txstore._format.entries import Relocate
from txstore._format.envelope import Kind
from txstore._format.records import TO_THE_END, Inline, Native, Restamp, Source, Stamp, Value, Virtual
from txstore._log.log import Log
from txstore._objects.allowlist import below
from txstore._objects.reader import ObjectReader
from txstore._objects.sources import Sources
from txstore._storage.base import Bytes
from txstore._tree.table import PAGE_TYPES, Table

EVERYTHING = slice(None)


def relocated_url(url: str, old_prefix: str, new_prefix: str) -> str | None:
    rest = below(url, old_prefix)
    if rest is None:
        return None
    return f"{new_prefix.removesuffix('/')}/{rest}" if rest else new_prefix.removesuffix("/")


class ValueReader:
    def __init__(self, log: Log, objects: ObjectReader, sources: Sources) -> None:
        self._log = log
        self._objects = objects
        self._sources = sources

    def read(self, value: Value, part: slice = EVERYTHING) -> Bytes:
        """A slice of a value, clamped to it as Python's slices are."""
        if isinstance(value, Inline):
            return value.data[part]
        start, stop, _ = part.indices(value.length if value.length >= 0 else self.size(value))
        if start >= stop:
            return b""
        if isinstance(value, Native):
            return self._objects.chunk(value, start, stop)
        return self._sources.read(self.current(value.source), value.offset + start, stop - start)

    def read_many(self, value: Value, parts: Sequence[slice], largest_gap: int, largest_read: int) -> list[Bytes]:
        """Several slices of a value, with one request for each group of neighbours."""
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

    def size(self, value: Value) -> int:
        if not isinstance(value, Virtual) or value.length != TO_THE_END:
            return value.length
        url = self.current(value.source).url
        size = self._sources.stat(url).size - value.offset
        if size <= 0:
            raise VirtualSourceError(f"The source {url} is too short: a chunk in it begins at byte {value.offset}.")
        return size

    def current(self, source: Source) -> Source:
        """A source as it is after the relocations that apply to it."""
        relocations = self._log.known_state.relocations
        if source.relocations_seen >= len(relocations):
            return source
        url, stamp = source.url, source.stamp
        for relocation in relocations[source.relocations_seen :]:
            if moved := relocated_url(url, relocation.old_prefix, relocation.new_prefix):
                url, stamp = moved, stamp and self._restamped(relocation, moved, stamp)
        return Source(url, stamp, len(relocations))

    def restamps(self, relocation: Relocate) -> Table[Restamp]:
        root = self._objects.record(relocation.stamps, Kind.STAMP_TABLE, PAGE_TYPES[Kind.STAMP_TABLE])
        return Table(self._objects, Kind.STAMP_TABLE, root)

    def _restamped(self, relocation: Relocate, url: str, stamp: Stamp) -> Stamp:
        restamp = self.restamps(relocation).get(url)
        if restamp is None:
            return Stamp(stamp.size)
        # A reference to some other version of the file keeps its stamp, and so still fails as changed.
        return restamp.new if restamp.old == stamp else stamp
