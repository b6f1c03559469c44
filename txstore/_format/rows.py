"""Chunk references as NumPy columns, so that millions of them need no Python object each.

A *row* says where one chunk is: it has the chunk's coordinates, a place, an offset, a length and a checksum. A *place*
is what the offset counts in. Many rows share one, so a row holds only its number. A *tombstone* is a row with no place,
which says that there is no chunk.

Throughout, `axes` means the coordinates of many chunks, as an array of shape (rank, rows).
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txstore._format.envelope import checksum
from txstore._format.keys import Coords
from txstore._format.records import Inline, Native, Source, Totals, Value, Virtual

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Place = bytes | str | Source
"""What a row's offset and length refer to: inline bytes, the name of a native object, or a source."""

TOMBSTONE, INLINE, NATIVE, VIRTUAL = range(4)
NOWHERE = -1
"""The number that a tombstone has for its place."""

FIELDS = 4
PLACE, OFFSET, LENGTH, CHECKSUM = range(-FIELDS, 0)
"""The lines of a table that follow its axes, counted from the end."""
_KINDS = {bytes: INLINE, str: NATIVE, Source: VIRTUAL}


@dataclass(frozen=True, slots=True)
class Rows:
    """Where many chunks of one array are. They need not be sorted.

    `table` is one matrix, with a line for each axis and then for the place, offset, length and checksum. So row `i` is
    `table[:, i]`. Its place is a number in `places`, which may also hold places that no row uses.

    One matrix makes selecting and joining a single NumPy call, which matters when there are only a few rows.
    """

    table: Ints
    places: Sequence[Place]

    @classmethod
    def tombstones(cls, axes: Ints) -> Rows:
        table = np.zeros((len(axes) + FIELDS, axes.shape[1]), np.int64)
        table[:PLACE], table[PLACE] = axes, NOWHERE
        return cls(table, ())

    @classmethod
    def of_columns(
        cls, axes: Ints, places: Sequence[Place], place: Any, offset: Any, length: Any, checksums: Any = 0
    ) -> Rows:
        """Make rows from their columns. One number may stand for a column that is the same in every row."""
        table = np.empty((len(axes) + FIELDS, axes.shape[1]), np.int64)
        table[:PLACE], table[PLACE], table[OFFSET], table[LENGTH] = axes, place, offset, length
        table[CHECKSUM] = np.asarray(checksums, np.uint64).view(np.int64)
        return cls(table, places)

    @classmethod
    def of_values(cls, values: Mapping[Coords, Value | None]) -> Rows:
        """Make rows, sorted by coordinates, from at least one value. None becomes a tombstone."""
        inline = bytearray()
        numbers: dict[Place, int] = {b"": 0}
        lines = []
        for coords, value in sorted(values.items()):
            if value is None:
                lines.append((*coords, NOWHERE, 0, 0, 0))
            elif isinstance(value, Inline):
                lines.append((*coords, 0, len(inline), len(value.data), 0))
                inline += value.data
            elif isinstance(value, Native):
                signed = value.checksum - 2**64 if value.checksum >= 2**63 else value.checksum  # the table is int64
                lines.append(
                    (*coords, numbers.setdefault(value.object, len(numbers)), value.offset, value.length, signed)
                )
            else:
                lines.append((*coords, numbers.setdefault(value.source, len(numbers)), value.offset, value.length, 0))
        return cls(np.array(lines, np.int64).T, [bytes(inline), *list(numbers)[1:]])

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        """Put the rows of several parts one after another. Nothing is sorted, and equal places are not merged."""
        if len(parts) == 1:
            return parts[0]
        table = np.concatenate([part.table for part in parts], axis=1)
        places: list[Place] = []
        start = 0
        for part in parts:
            numbers = table[PLACE, start : start + len(part)]
            np.add(numbers, len(places), out=numbers, where=numbers != NOWHERE)
            places += part.places
            start += len(part)
        return cls(table, places)

    def __len__(self) -> int:
        return int(self.table.shape[1])

    def __getitem__(self, selection: slice | NDArray[Any]) -> Rows:
        return Rows(self.table[:, selection], self.places)

    @property
    def axes(self) -> Ints:
        """The coordinates, shaped (rank, rows). Like the other columns, this is a view of the table."""
        return self.table[:PLACE]

    @property
    def place(self) -> Ints:
        return self.table[PLACE, :]

    @property
    def offset(self) -> Ints:
        return self.table[OFFSET, :]

    @property
    def length(self) -> Ints:
        return self.table[LENGTH, :]

    @property
    def checksum(self) -> NDArray[np.uint64]:
        return self.table[CHECKSUM, :].view(np.uint64)

    @property
    def present(self) -> Mask:
        """Which rows are chunks, and not tombstones."""
        return np.not_equal(self.place, NOWHERE)

    def per_place(self, describe: Callable[[Any], int], nowhere: int = 0) -> Ints:
        """Return `describe(place)` for each row, calling it only once for each place. A tombstone gets `nowhere`."""
        return np.array([*map(describe, self.places), nowhere], np.int64)[self.place]

    def kinds(self) -> Ints:
        """Return TOMBSTONE, INLINE, NATIVE or VIRTUAL for each row."""
        return self.per_place(lambda place: _KINDS[type(place)], TOMBSTONE)

    def totals(self) -> Totals:
        kinds = self.kinds()
        counts = np.bincount(kinds, minlength=4).tolist()
        lengths = np.maximum(self.length, 0)
        sizes = (int(lengths.sum(where=kinds == kind)) if counts[kind] else 0 for kind in (INLINE, NATIVE, VIRTUAL))
        unsized = int(np.count_nonzero(self.length < 0))
        return Totals(*[*counts, *sizes, unsized])

    def coords(self, row: int) -> Coords:
        return tuple(self.table[:PLACE, row].tolist())

    def value(self, row: int) -> Value | None:
        """Return one row's value as a record, or None for a tombstone."""
        number, offset, length, signed = self.table[PLACE:, row].tolist()
        if number == NOWHERE:
            return None
        place = self.places[number]
        if isinstance(place, str):
            return Native(place, offset, length, signed % 2**64)
        return Inline(place[offset : offset + length]) if isinstance(place, bytes) else Virtual(place, offset, length)

    def inline_values(self, rows: Ints) -> list[bytes]:
        """Return the bytes of the rows with these numbers, all of which must be inline."""
        blobs: Any = self.places
        return [blobs[place][at : at + size] for place, at, size in self.table[PLACE:CHECKSUM, rows].T.tolist()]

    def content_checksums(self, rows: Ints) -> NDArray[np.uint64]:
        """Return the checksums of the rows with these numbers, which must be inline or native.

        An inline row has none stored, as its page's checksum covers it, so one is worked out here.
        """
        checksums = self.checksum[rows]
        inline = self.kinds()[rows] == INLINE
        checksums[inline] = np.fromiter(map(checksum, self.inline_values(rows[inline])), np.uint64)
        return checksums

    def in_order(self) -> Rows:
        """Return the same rows, sorted by their coordinates."""
        return self[np.argsort(sort_keys(self.axes)[0])]

    def moved_to(self, axes: Ints) -> Rows:
        """Return rows for the same values at other coordinates."""
        return Rows(np.concatenate([axes, self.table[PLACE:]]), self.places)

    def with_values(self, rows: Ints, values: Rows) -> Rows:
        """Return the same rows, but with the values of others at these numbers. None of those may be a tombstone."""
        table = self.table.copy()
        table[PLACE:, rows] = values.table[PLACE:]
        table[PLACE, rows] += len(self.places)
        return Rows(table, [*self.places, *values.places])

    def without_axes(self) -> Rows:
        """Return the values alone, so that those of arrays of any rank can be joined."""
        return Rows(self.table[PLACE:], self.places)

    def narrowed(self, start: Any, length: Any) -> Rows:
        """Return rows for `length` bytes of each value, from `start` on.

        They have no checksums, as those are of wholes.
        """
        return Rows.of_columns(self.axes, self.places, self.place, self.offset + start, length)

    def with_used_places(self) -> Rows:
        """Return the same rows, without the places that none of them uses."""
        used = np.zeros(len(self.places) + 1, bool)  # NOWHERE indexes the spare last element
        used[self.place] = True
        numbers = np.flatnonzero(used[:-1])
        if len(numbers) == len(self.places):
            return self
        renumbered = np.full(len(used), NOWHERE)
        renumbered[numbers] = np.arange(len(numbers))
        table = self.table.copy()
        table[PLACE] = renumbered[self.place]
        return Rows(table, [self.places[number] for number in numbers.tolist()])


def count_before(axes: Ints, coords: Coords, *, inclusive: bool = False) -> int:
    """Count the sorted coordinates in `axes` that come before `coords`. With `inclusive`, equal ones count too."""
    start, stop = 0, axes.shape[1]
    for axis, coordinate in enumerate(coords):
        line = axes[axis].data
        start = bisect.bisect_left(line, coordinate, start, stop)
        stop = bisect.bisect_right(line, coordinate, start, stop)
    return stop if inclusive else start


def sort_keys(*all_axes: Ints) -> list[NDArray[Any]]:
    """Turn each set of coordinates into one key for each row, so that NumPy can sort and search them.

    The keys compare as the coordinates do, across all the sets of one call. Keys from different calls do not.
    """
    rank = len(all_axes[0])
    if rank == 1:
        return [axes[0] for axes in all_axes]
    maxima = (axes.max(axis=1, initial=0).tolist() for axes in all_axes)
    sizes = [max(values) + 1 for values in zip(*maxima, strict=True)]
    if math.prod(sizes) < 2**63:  # a chunk's number in the grid fits an int64
        strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(rank)], np.int64)
        return [np.einsum("a,an->n", strides, axes) for axes in all_axes]
    # Big-endian bytes sort as the numbers do.
    return [np.ascontiguousarray(axes.T, ">u8").view(f"S{8 * rank}")[:, 0] for axes in all_axes]


def is_ascending(axes: Ints) -> bool:
    """Say whether coordinates are sorted, with none repeated."""
    if axes.shape[1] < 2:
        return True
    [keys] = sort_keys(axes)
    return bool((keys[1:] > keys[:-1]).all())


def newest_of(parts: Sequence[Rows]) -> Rows:
    """Merge several sorted parts into sorted rows. Where coordinates repeat, the earliest part wins."""
    if len(parts) == 1:
        return parts[0]
    rows = Rows.join(parts)
    return rows[np.unique(sort_keys(rows.axes)[0], return_index=True)[1]]


def match(wanted: Ints, available: Ints) -> tuple[Ints, Ints]:
    """Find the coordinates that both sides have, and return their row numbers in `wanted` and in `available`.

    `available` must be sorted and not empty.
    """
    wanted_keys, keys = sort_keys(wanted, available)
    rows = np.minimum(keys.searchsorted(wanted_keys), len(keys) - 1)
    found = np.flatnonzero(keys[rows] == wanted_keys)
    return found, rows[found]
