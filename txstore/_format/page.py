"""Encodes rows of chunk references as a stored page, and decodes them again.

Each column is turned into small unsigned numbers, mostly by taking the difference from the row before. Those are stored
a *byte plane* at a time: the lowest byte of every number, then the next byte of every number, and so on. That leaves
zstandard long stretches of equal bytes. `spec/snapshots.md` has the details, under RowPage.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.keys import COORDINATE_LIMIT, MAX_RANK
from txstore._format.names import ObjectName
from txstore._format.records import LENGTH_LIMIT, OFFSET_LIMIT, TO_THE_END, Record, Source
from txstore._format.rows import FIELDS, LENGTH, NOWHERE, OFFSET, PLACE, Ints, Place, Rows, is_ascending

PAGE_ROWS = 16_384

_MOST_ROWS = 65_536
_PAGE_WEIGHT = 1 << 20
_ROW_WEIGHT = _PAGE_WEIGHT // PAGE_ROWS
_INLINE_BYTE_WEIGHT = 4
_SOURCE_WEIGHT = 32  # besides its URL
_ROWS_NEVER_CUT = 64
_INLINE_PLACE = 0
"""The number of the inline bytes among a stored page's places. Its objects come next, and then its sources."""


class _Page(Record, frozen=True):
    """A page as it is stored. `widths` says how many byte planes each column has."""

    rows: Annotated[int, msgspec.Meta(ge=1, le=_MOST_ROWS)]
    widths: Annotated[bytes, msgspec.Meta(min_length=FIELDS, max_length=MAX_RANK + FIELDS)]
    planes: bytes
    inline: bytes
    objects: list[ObjectName]
    sources: list[Source]


def cut_into_pages(rows: Rows) -> Iterator[Rows]:
    """Cut sorted rows into slices of about equal size, each small enough for one page.

    A row weighs more if it brings inline bytes or a source's URL, so a page is bounded in bytes as well as in rows.
    """
    if len(rows) <= _ROWS_NEVER_CUT:
        yield rows
        return
    weights = rows.per_place(lambda place: len(place.url) + _SOURCE_WEIGHT if isinstance(place, Source) else 0)
    weights[1:] *= rows.place[1:] != rows.place[:-1]  # neighbours share their source
    if bytes in map(type, rows.places):
        weights += rows.length * rows.per_place(lambda place: _INLINE_BYTE_WEIGHT * isinstance(place, bytes))
    ends = np.maximum(weights, _ROW_WEIGHT).cumsum()
    count = math.ceil(ends[-1] / _PAGE_WEIGHT)
    cuts = ends.searchsorted(np.arange(count + 1) * ends[-1] // count, "right")
    yield from (rows[start:stop] for start, stop in itertools.pairwise(cuts.tolist()) if stop > start)


def encode(rows: Rows) -> bytes:
    """Encode sorted rows as one page, in its envelope. Every object and source in `rows.places` is stored."""
    objects = list(dict.fromkeys(place for place in rows.places if isinstance(place, str)))
    sources = list(dict.fromkeys(place for place in rows.places if isinstance(place, Source)))
    stored: list[Place] = [*objects, *sources]
    numbers = {place: number for number, place in enumerate(stored, start=1)}

    table = np.array(rows.table, order="C")
    table[PLACE] = rows.per_place(lambda place: _INLINE_PLACE if isinstance(place, bytes) else numbers[place], NOWHERE)
    inline = b""
    inline_rows = np.flatnonzero(table[PLACE] == _INLINE_PLACE)
    if len(inline_rows):  # their bytes are laid end to end
        inline = b"".join(rows.inline_values(inline_rows))
        lengths = table[LENGTH, inline_rows]
        table[OFFSET, inline_rows] = lengths.cumsum() - lengths

    _delta(table)
    _zigzag(table[:LENGTH])  # all that is now a difference
    table[LENGTH] -= TO_THE_END  # the only negative length becomes 0
    widths, planes = _to_planes(table)
    return envelope.encode(Kind.ROWS, _Page(len(rows), widths, planes, inline, objects, sources))


def decode(data: bytes | memoryview, where: str) -> Rows:
    """Decode a page, and check that its rows are in order and in range. `where` names the object in errors."""
    page: _Page = envelope.decode(Kind.ROWS, _Page, data, where)
    if max(page.widths) > 8 or len(page.planes) != sum(page.widths) * page.rows:
        raise envelope.damaged(where, "its columns have the wrong size")

    table = _from_planes(page.widths, page.planes, page.rows)
    table[LENGTH] += TO_THE_END
    _unzigzag(table[:LENGTH])
    _undelta(table)

    rows = Rows(table, [page.inline, *page.objects, *page.sources])
    if not _is_sound(rows, page):
        raise envelope.damaged(where, "its rows are out of order or out of range")
    return rows


def _delta(table: Ints) -> None:
    """Make coordinates and places the step from the row before, and offsets the gap after that row's chunk."""
    table[OFFSET, 1:] -= table[OFFSET, :-1] + table[LENGTH, :-1]
    coords_and_place = table[:OFFSET]
    coords_and_place[:, 1:] -= coords_and_place[:, :-1].copy()


def _undelta(table: Ints) -> None:
    table[OFFSET, 1:] += table[LENGTH, :-1]  # a gap becomes a step, like the lines above it
    steps = table[:LENGTH]
    steps[:] = steps.cumsum(axis=1)


def _zigzag(numbers: Ints) -> None:
    """Turn 0, -1, 1, -2, ... into 0, 1, 2, 3, ..., so that a small negative number takes few bytes too."""
    all_ones_if_negative = numbers >> 63
    numbers <<= 1
    numbers ^= all_ones_if_negative


def _unzigzag(numbers: Ints) -> None:
    unsigned: NDArray[np.uint64] = numbers.view(np.uint64)  # so that the shift brings in a zero
    all_ones_if_negative = -(unsigned & 1)
    unsigned >>= 1
    unsigned ^= all_ones_if_negative


def _to_planes(table: Ints) -> tuple[bytes, bytes]:
    """Return how many bytes each column's numbers need, and that many byte planes of each column, end to end."""
    columns = table.view(np.uint64).astype("<u8", copy=False)
    widths = [(largest.bit_length() + 7) // 8 for largest in columns.max(axis=1).tolist()]
    planes = columns.view(np.uint8).reshape(len(table), -1, 8).transpose(0, 2, 1)  # by column, byte and row
    return bytes(widths), b"".join([planes[column, :width].tobytes() for column, width in enumerate(widths) if width])


def _from_planes(widths: bytes, planes: bytes, rows: int) -> Ints:
    spread = np.zeros((len(widths), rows, 8), np.uint8)  # by column, row and byte
    column_of_plane = [column for column, width in enumerate(widths) for _ in range(width)]
    byte_of_plane = [byte for width in widths for byte in range(width)]
    spread[column_of_plane, :, byte_of_plane] = np.frombuffer(planes, np.uint8).reshape(-1, rows)
    return spread.view("<i8")[:, :, 0].astype(np.int64, copy=False)


def _is_sound(rows: Rows, page: _Page) -> bool:
    """Say whether decoded rows ascend, have every number in its range, and point only at what the page holds."""
    *lowest_coords, lowest_place, lowest_offset, lowest_length, _ = rows.table.min(axis=1).tolist()
    *highest_coords, highest_place, highest_offset, highest_length, _ = rows.table.max(axis=1).tolist()
    is_in_range = (
        min([*lowest_coords, lowest_offset]) >= 0
        and max(highest_coords, default=0) < COORDINATE_LIMIT
        and NOWHERE <= lowest_place <= highest_place < len(rows.places)
        and highest_offset < OFFSET_LIMIT
        and TO_THE_END <= lowest_length <= highest_length < LENGTH_LIMIT
    )
    if not is_in_range:
        return False
    if lowest_length == TO_THE_END and rows.place[rows.length == TO_THE_END].min() <= len(page.objects):
        return False  # only a source may be read to its end
    if lowest_place <= _INLINE_PLACE:
        inline_end = (rows.offset + rows.length).max(initial=0, where=rows.place == _INLINE_PLACE)
        if inline_end > len(page.inline):
            return False
    return is_ascending(rows.axes)
