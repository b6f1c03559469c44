"""What the receiver has already of the values that a commit sets, though it may have them in other places.

A trim, an insert, a move or a repack changes where a chunk is, and not what it holds. So chunks are found by their
length and checksum. Sources are found too, since the receiver may know them by other URLs than the sender does.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from txstore._format.records import Source
from txstore._format.rows import INLINE, NATIVE, VIRTUAL, Mask, Rows
from txstore._tree.relocations import Relocations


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

    def __init__(self, relocations: Relocations) -> None:
        self.chunks = Catalogue()
        self._inline = Catalogue()
        self._current = relocations.current
        self._paired: dict[Source, Source] = {}
        self._unpaired: dict[Source, Source] = {}

    def add(self, received: Rows, sent: Rows | None) -> None:
        """Note rows of the receiver's. `sent` are the same rows as the sender has them, if it still does."""
        self.chunks.add(received)
        self._inline.add(_inline_contents(received))
        is_virtual = received.kinds() == VIRTUAL
        if sent is None:
            sources = received[is_virtual].with_used_places().places
            self._unpaired |= {_as_referenced(each): each for each in sources if isinstance(each, Source)}
            return
        for theirs, ours in np.unique([sent.place[is_virtual], received.place[is_virtual]], axis=1).T.tolist():
            source, own = sent.places[theirs] if theirs >= 0 else None, received.places[ours]
            if isinstance(source, Source) and isinstance(own, Source):
                self._paired[self._current(source)] = own

    def new_inline_bytes(self, rows: Rows) -> int:
        """Count the bytes of the inline values among some rows that are not in stock. Those need no pack."""
        inline = _inline_contents(rows)
        return int(inline.length.sum(where=self._inline.fill_in(inline, inline.present)[1]))

    def source_for(self, source: Source) -> Source | None:
        """Return the receiver's own form of one of the sender's sources, or None if it is not known to have one."""
        current = self._current(source)
        if found := self._paired.get(current) or self._unpaired.get(_as_referenced(current)):
            return found
        # Before a relocation, a URL may have meant another file. Only a stamp or a time tells that it is the same.
        return self._unpaired.get(_as_referenced(source)) if source.stamp or source.held_to else None


def _inline_contents(rows: Rows) -> Rows:
    """Return the lengths and checksums of the inline values among some rows, in the form that a Catalogue takes."""
    inline = np.flatnonzero(rows.kinds() == INLINE)
    return Rows.of_columns(rows.axes[:, inline], [""], 0, 0, rows.length[inline], rows.content_checksums(inline))


def _as_referenced(source: Source) -> Source:
    """Return a source without its count of relocations, which means nothing in another log."""
    return replace(source, relocations_seen=0)
