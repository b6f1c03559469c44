"""Rows to and from a stored page.

Each column is turned into small unsigned numbers, and those are stored a byte plane at a time, which leaves
zstandard long stretches of equal bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.keys import COORDINATE_LIMIT, MAX_RANK
from txstore._format.names import ObjectName
from txstore._format.records import LENGTH_LIMIT, OFFSET_LIMIT, TO_THE_END, Record, Source
from txstore._format.rows import FIELDS, NOWHERE, Ints, Place, Rows, is_ascending

PAGE_ROWS = 16_384

_MOST_ROWS = 65_536
_PAGE_WEIGHT = 1 << 20
_ROW_WEIGHT = _PAGE_WEIGHT // PAGE_ROWS
_INLINE_BYTE_WEIGHT = 4


class _Page(Record, frozen=True):
    rows: Annotated[int, msgspec.Meta(ge=1, le=_MOST_ROWS)]
    widths: Annotated[bytes, msgspec.Meta(min_length=FIELDS, max_length=MAX_RANK + FIELDS)]
    planes: bytes
    inline: bytes
    objects: list[ObjectName]
    sources: list[Source]


def cut_into_pages(rows: Rows) -> Iterator[Rows]:
    """Slices of about equal size, each bounded in both rows and bytes."""
    if len(rows) <= 64:
        yield rows
        return
    weights = rows.per_place(lambda place: len(place.url) + 32 if isinstance(place, Source) else 0)
    weights[1:] *= rows.place[1:] != rows.place[:-1]
    if bytes in map(type, rows.places):
        weights += rows.length * rows.per_place(lambda place: _INLINE_BYTE_WEIGHT * isinstance(place, bytes))
    ends = np.maximum(weights, _ROW_WEIGHT).cumsum()
    count = -(-int(ends[-1]) // _PAGE_WEIGHT)
    cuts = ends.searchsorted(np.arange(count + 1) * ends[-1] // count, "right")
    yield from (rows[start:stop] for start, stop in itertools.pairwise(cuts.tolist()) if stop > start)


def encode(rows: Rows) -> bytes:
    objects = list(dict.fromkeys(place for place in rows.places if isinstance(place, str)))
    sources = list(dict.fromkeys(place for place in rows.places if isinstance(place, Source)))
    stored: list[Place] = [*objects, *sources]
    numbers = {place: number for number, place in enumerate(stored, start=1)}

    table = np.array(rows.table, order="C")
    place, offset, length = table[-4:-1]
    place[:] = rows.per_place(lambda place: 0 if isinstance(place, bytes) else numbers[place], NOWHERE)
    inline_rows = np.flatnonzero(place == 0)
    if len(inline_rows):
        offset[inline_rows] = length[inline_rows].cumsum() - length[inline_rows]

    offset[1:] -= offset[:-1] + length[:-1]
    table[:-3, 1:] -= table[:-3, :-1].copy()
    table[:-2] = (table[:-2] << 1) ^ (table[:-2] >> 63)
    length -= TO_THE_END
    columns = table.view(np.uint64).astype("<u8", copy=False)
    widths = [(largest.bit_length() + 7) // 8 for largest in columns.max(axis=1).tolist()]
    planes = columns.view(np.uint8).reshape(len(table), -1, 8).transpose(0, 2, 1)
    page = _Page(
        len(rows),
        bytes(widths),
        b"".join([planes[column, :width].tobytes() for column, width in enumerate(widths) if width]),
        b"".join(rows.inline_values(inline_rows)) if len(inline_rows) else b"",
        objects,
        sources,
    )
    return envelope.encode(Kind.ROWS, page)


def decode(data: bytes | memoryview, where: str) -> Rows:
    page: _Page = envelope.decode(Kind.ROWS, _Page, data, where)
    if max(page.widths) > 8 or len(page.planes) != sum(page.widths) * page.rows:
        raise envelope.damaged(where, "its columns have the wrong size")
    spread = np.zeros((len(page.widths), page.rows, 8), np.uint8)
    column_of = [column for column, width in enumerate(page.widths) for _ in range(width)]
    byte_of = [byte for width in page.widths for byte in range(width)]
    spread[column_of, :, byte_of] = np.frombuffer(page.planes, np.uint8).reshape(-1, page.rows)

    columns = spread.view("<u8")[:, :, 0].astype(np.uint64, copy=False)
    columns[:-2] = (columns[:-2] >> 1) ^ -(columns[:-2] & 1)
    table: Ints = columns.view(np.int64)
    table[-2] += TO_THE_END
    table[-3, 1:] += table[-2, :-1]
    table[:-2] = table[:-2].cumsum(axis=1)

    rows = Rows(table, [page.inline, *page.objects, *page.sources])
    if not _is_sound(rows, page):
        raise envelope.damaged(where, "its rows are out of order or out of range")
    return rows


def _is_sound(rows: Rows, page: _Page) -> bool:
    *lowest_coords, lowest_place, lowest_offset, lowest_length, _ = rows.table.min(axis=1).tolist()
    *highest_coords, highest_place, highest_offset, highest_length, _ = rows.table.max(axis=1).tolist()
    return bool(
        min([*lowest_coords, lowest_offset]) >= 0
        and max(highest_coords, default=0) < COORDINATE_LIMIT
        and NOWHERE <= lowest_place <= highest_place < len(rows.places)
        and highest_offset < OFFSET_LIMIT
        and TO_THE_END <= lowest_length <= highest_length < LENGTH_LIMIT
        and (lowest_length >= 0 or rows.place[rows.length < 0].min() > len(page.objects))
        and (lowest_place > 0 or (rows.offset + rows.length).max(initial=0, where=rows.place == 0) <= len(page.inline))
        and is_ascending(rows.axes)
    )
