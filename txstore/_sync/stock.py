"""What the receiver has already of the values that a commit sets, though it may have them in other places.

A trim, an insert, a move or a repack changes where a chunk is, and not what it holds. So chunks are found by their
length and checksum. Sources are found by their identity, since the receiver may have other URLs for them.
"""

from __future__ import annotations

import msgspec
import numpy as np

from txstore._format.envelope import checksum
from txstore._format.records import Source, Stamp
from txstore._format.rows import INLINE, NATIVE, Mask, Rows


class Catalogue:
    """Native values of the receiver's, which can be looked up by their contents. It takes 32 bytes for each.

    With `most_rows`, the oldest are forgotten when there are more.
    """

    def __init__(self, most_rows: int | None = None) -> None:
        self._most_rows = most_rows
        self._parts: list[Rows] = []
        """Each is sorted by checksum. Those of similar size are joined, so there are few to search."""

    def add(self, rows: Rows) -> None:
        """Note the native values among some rows."""
        part = rows[rows.kinds() == NATIVE].without_axes().with_used_places()
        if not len(part):
            return
        while self._parts and len(self._parts[-1]) <= 2 * len(part):
            part = Rows.join([self._parts.pop(), part])
        self._parts.append(Rows(part.table.take(np.argsort(part.checksum, kind="stable"), axis=1), part.places))
        while self._most_rows is not None and sum(map(len, self._parts)) > self._most_rows:
            del self._parts[0]

    def fill_in(self, rows: Rows, wanted: Mask) -> tuple[Rows, Mask]:
        """Give each wanted row the value that has its contents, if there is one. Also return which are still wanted."""
        wanted = wanted.copy()
        for part in self._parts:
            numbers = np.flatnonzero(wanted)
            nearest = part[np.minimum(part.checksum.searchsorted(rows.checksum[numbers]), len(part) - 1)]
            is_found = (nearest.checksum == rows.checksum[numbers]) & (nearest.length == rows.length[numbers])
            if is_found.any():
                rows = rows.with_values(numbers[is_found], nearest[is_found].with_used_places())
                wanted[numbers[is_found]] = False
        return rows, wanted


class Stock:
    """The chunks and sources that the receiver has in other versions of one array, or of the table of values."""

    def __init__(self) -> None:
        self.chunks = Catalogue()
        self._inline = Catalogue()
        self._sources: dict[int, Source] = {}
        self.stamps: dict[str, Stamp | None] = {}
        """Those of the sources, by URL."""

    def add(self, rows: Rows) -> None:
        self.chunks.add(rows)
        self._inline.add(_inline_contents(rows))
        for place in rows.with_used_places().places:
            if isinstance(place, Source):
                self._sources[identity_of(place)] = place
                self.stamps[place.url] = place.stamp

    def new_inline_bytes(self, rows: Rows) -> int:
        """Count the bytes of the inline values among some rows that are not in stock. Those need no pack."""
        inline = _inline_contents(rows)
        return int(inline.length.sum(where=self._inline.fill_in(inline, inline.present)[1]))

    def source_for(self, source: Source) -> Source | None:
        """Return the receiver's own form of one of the sender's sources, or None if it is not in stock."""
        return self._sources.get(identity_of(source)) if self._sources else None


def identity_of(source: Source) -> int:
    """Return the number by which a source is known in every repository, whatever URL and stamp each has for it."""
    if source.origin is not None:
        return source.origin
    return checksum(msgspec.msgpack.encode((source.url, source.stamp, source.relocations_seen, source.held_to)))


def _inline_contents(rows: Rows) -> Rows:
    """Return the lengths and checksums of the inline values among some rows, in the form that a Catalogue takes."""
    inline = np.flatnonzero(rows.kinds() == INLINE)
    return Rows.of_columns(rows.axes[:, inline], [""], 0, 0, rows.length[inline], rows.content_checksums(inline))
