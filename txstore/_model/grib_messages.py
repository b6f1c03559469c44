"""Where GRIB's messages and their fields begin and end. What they mean is for ecCodes to say.

A *field* is one grid of values. A message has one, except that in GRIB2 it may repeat its later sections to hold more.
Each of those needs sections that came before it, so the bytes of a field run from the start of its message to the end
of its own data. Whoever decodes them takes the last field that they hold.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

MESSAGE_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
MESSAGE_END = b"7777"

_INDICATOR_BYTES = 16
_GRID, _PACKING, _BITMAP, _DATA = 3, 5, 6, 7
_USUAL_PACKINGS = (0, 2, 3, 4, 40, 41, 42)
"""The templates of simple, complex, IEEE, JPEG 2000, PNG and CCSDS packing."""
_OWN_BITMAP, _EARLIER_BITMAP = 0, 254
_IS_LARGE = 0x800000
_LARGE_UNIT = 120


def message_length(read: Callable[[int, int], bytes]) -> int:
    """Return the length that a message claims. `read` takes an offset from its start, and a number of bytes."""
    start = read(0, _INDICATOR_BYTES)
    if start[7] == 2:
        return int.from_bytes(start[8:])
    length = int.from_bytes(start[4:7])
    if length < _IS_LARGE:
        return length
    # GRIB1 has three bytes for a length. ECMWF counts longer messages in larger units, and gives what is too much in
    # place of the length of the data section.
    at = 8
    has_grid, has_bitmap = start[15] & 0x80, start[15] & 0x40
    for _ in range(1 + bool(has_grid) + bool(has_bitmap)):
        at += int.from_bytes(read(at, 3))
    excess = int.from_bytes(read(at, 3))
    return (length - _IS_LARGE) * _LARGE_UNIT - excess + len(MESSAGE_END) if excess < _LARGE_UNIT else length


def field_lengths(message: bytes) -> list[int]:
    """Return how many of a message's bytes each of its fields needs. The last takes them all."""
    if message[7] == 1:
        return [len(message)]
    ends = [end for number, _, end in _sections(message) if number == _DATA]
    return [*ends[:-1], len(message)]


def last_field(data: bytes) -> bytes:
    """Return the last field in the first part of a message, as a message of its own."""
    if not MESSAGE_START.match(data):
        raise ValueError("it is not a GRIB message")
    if data[7] == 1:
        return data
    sections = list(_sections(data))
    latest: dict[int, memoryview] = {}
    bitmap = None
    for number, start, end in sections:
        latest[number] = section = memoryview(data)[start:end]
        if number == _BITMAP and section[5] == _OWN_BITMAP:
            bitmap = section
        elif number == _BITMAP and section[5] == _EARLIER_BITMAP and bitmap is not None:
            latest[number] = bitmap
    if len(latest) == len(sections) and len(data) == int.from_bytes(data[8:_INDICATOR_BYTES]):
        return data
    body = [latest[number] for number in sorted(latest)]
    length = _INDICATOR_BYTES + sum(map(len, body)) + len(MESSAGE_END)
    return b"".join([data[:8], length.to_bytes(8), *body, MESSAGE_END])


def without_values(read: Callable[[int, int], bytes], length: int) -> bytes | None:
    """Return a message that has the headers of another and only zeros for values, having read none of its own.

    Return None unless it is GRIB2, with one field, in one of the usual packings. `read` is as for `message_length`.
    """
    start, at = read(0, _INDICATOR_BYTES), _INDICATOR_BYTES
    sections: dict[int, bytes] = {}
    while start[7] == 2 and _DATA not in sections and len(head := read(at, 5)) == 5:
        size, number = int.from_bytes(head[:4]), head[4]
        if not (max(sections, default=0) < number <= _DATA and 5 <= size <= length - at):
            return None
        sections[number], at = read(at, size) if number < _BITMAP else b"", at + size
    is_one_field = at == length - len(MESSAGE_END) and sections.keys() >= {_GRID, _PACKING, _DATA}
    if not is_one_field or int.from_bytes(sections[_PACKING][9:11]) not in _USUAL_PACKINGS:
        return None
    zeros = b"\0\0\0\x15\x05" + sections[_GRID][6:10] + bytes(12) + b"\0\0\0\x06\x06\xff" + b"\0\0\0\x05\x07"
    body = b"".join([*(data for number, data in sections.items() if number < _PACKING), zeros, MESSAGE_END])
    return start[:8] + (_INDICATOR_BYTES + len(body)).to_bytes(8) + body


def _sections(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the number, start and end of each section of a GRIB2 message. It may be cut off after any field."""
    at, number = _INDICATOR_BYTES, 0
    while at < len(data) - len(MESSAGE_END):
        length, number = int.from_bytes(data[at : at + 4]), data[at + 4]
        if not (0 < number <= _DATA and 5 + (number == _BITMAP) <= length <= len(data) - at):
            raise ValueError("its sections do not add up")
        yield number, at, at + length
        at += length
    if number != _DATA:
        raise ValueError("it has no data section")
