"""The checksums that may follow a value in its object, by which a part of it is checked without the rest.

Nothing points to this *trailer*. It ends with a checksum of its own, which tells it from whatever else may lie there.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from txstore._format.envelope import checksum, running_checksum
from txstore._format.rows import Ints

Position = TypeVar("Position", int, Ints)

ONE_BLOCK_BYTES = 32 << 10
"""A value of up to this length is one block, so its own checksum serves."""
LARGE_BYTES = 4 << 20
"""A longer value is costly to read whole, so it gets a trailer even if it is no shard."""
_SMALLEST_BLOCK_BYTES = 4 << 10
_CHECKSUM_BYTES = 8


def block_bytes(length: int) -> int:
    """A reader fetches all the checksums once, and up to two blocks more than it needs. This keeps both small."""
    if length <= ONE_BLOCK_BYTES:
        return max(length, 1)
    return max(_SMALLEST_BLOCK_BYTES, 1 << (2 * math.isqrt(length) - 1).bit_length())


def trailer_bytes(length: int) -> int:
    return _CHECKSUM_BYTES * (-(-length // block_bytes(length)) + 1)


def trailer_for(data: bytes | memoryview, value_checksum: int, *, is_shard: bool) -> bytes:
    """What a writer puts after a value. It is empty for one that is seldom read in parts, and cheap to read whole."""
    if not needs_trailer(len(data), is_shard=is_shard):
        return b""
    body = _checksums(data, block_bytes(len(data)))
    return body + _seal(body, value_checksum)


def needs_trailer(length: int, *, is_shard: bool) -> bool:
    return length > (ONE_BLOCK_BYTES if is_shard else LARGE_BYTES)


def whole_blocks(start: Position, stop: Position, block: Position, length: Position) -> tuple[Position, Position]:
    """A range of a value, widened to the edges of its blocks."""
    end = stop + -stop % block
    return start - start % block, end - (end - length) * (end > length)


class BlockChecksums(NamedTuple):
    block_bytes: int
    checksums: bytes
    """As in a trailer."""

    @classmethod
    def of_one_block(cls, length: int, value_checksum: int) -> BlockChecksums:
        return cls(length, _as_bytes(value_checksum))

    @classmethod
    def from_trailer(cls, trailer: bytes | memoryview, length: int, value_checksum: int) -> BlockChecksums | None:
        """None if these bytes are not the trailer of such a value."""
        body = bytes(trailer[:-_CHECKSUM_BYTES])
        if len(trailer) != trailer_bytes(length) or trailer[-_CHECKSUM_BYTES:] != _seal(body, value_checksum):
            return None
        return cls(block_bytes(length), body)

    @classmethod
    def from_value(
        cls, pieces: Iterable[bytes | memoryview], length: int, value_checksum: int
    ) -> BlockChecksums | None:
        """Work them out from a whole value, which comes in pieces of whole blocks. None if it is damaged."""
        size, whole, found = block_bytes(length), running_checksum(), []
        for piece in pieces:
            whole.update(piece)
            found.append(_checksums(piece, size))
        return cls(size, b"".join(found)) if whole.intdigest() == value_checksum else None

    def match(self, start: int, data: bytes | memoryview) -> bool:
        """Whether some whole blocks, which begin at `start` of the value, are as they were written."""
        first = start // self.block_bytes
        return self.checksums.startswith(_checksums(data, self.block_bytes), first * _CHECKSUM_BYTES)


def _checksums(data: bytes | memoryview, size: int) -> bytes:
    view = memoryview(data)
    return b"".join([_as_bytes(checksum(view[start : start + size])) for start in range(0, len(view), size)])


def _as_bytes(number: int) -> bytes:
    return number.to_bytes(_CHECKSUM_BYTES, "little")


def _seal(body: bytes, value_checksum: int) -> bytes:
    return _as_bytes(checksum(body + _as_bytes(value_checksum)))
