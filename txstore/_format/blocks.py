"""Checks a part of a stored value without reading the rest of it.

A value's own checksum can only be compared once all of it has been read. So a large value is divided into *blocks* of
equal length, and the checksum of each is stored after it, in the same object. That is its *trailer*.

Nothing points to a trailer, and a value need not have one. So it ends with a *seal*, the checksum of its own contents
and of the value's checksum, which tells it from whatever else may lie there.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from txstore._format.envelope import checksum, running_checksum
from txstore._format.rows import Ints

Offset = TypeVar("Offset", int, Ints)

ONE_BLOCK_BYTES = 32 << 10
"""A value of up to this length is one block, so its own checksum serves."""
LARGE_BYTES = 4 << 20
"""A value longer than this is costly to read whole, so it gets a trailer even if it is not a shard."""
_SMALLEST_BLOCK_BYTES = 4 << 10
_CHECKSUM_BYTES = 8


def block_bytes(length: int) -> int:
    """Return the length of the blocks of a value that has this length.

    A reader fetches all the checksums once, and up to two blocks more than it needs. A block that grows with the square
    root of the value's length keeps both costs small.
    """
    if length <= ONE_BLOCK_BYTES:
        return max(length, 1)
    return max(_SMALLEST_BLOCK_BYTES, 1 << (2 * math.isqrt(length) - 1).bit_length())


def trailer_bytes(length: int) -> int:
    """Return the length of the trailer of a value that has this length: a checksum for each block, and the seal."""
    return _CHECKSUM_BYTES * (-(-length // block_bytes(length)) + 1)


def trailer_for(data: bytes | memoryview, value_checksum: int, *, is_shard: bool) -> bytes:
    """Return the trailer that a writer puts after a value, or no bytes if it needs none."""
    if not needs_trailer(len(data), is_shard=is_shard):
        return b""
    body = _checksums(data, block_bytes(len(data)))
    return body + _seal(body, value_checksum)


def needs_trailer(length: int, *, is_shard: bool) -> bool:
    """Say whether a value is given a trailer: a shard of more than one block is, and so is any large value.

    The rest are seldom read in parts, and are cheap to read whole.
    """
    return length > (ONE_BLOCK_BYTES if is_shard else LARGE_BYTES)


def whole_blocks(start: Offset, stop: Offset, block: Offset, length: Offset) -> tuple[Offset, Offset]:
    """Widen a range of a value to the edges of its blocks, but not beyond the value's `length`.

    The arguments may be numbers or NumPy columns, which is why the end is limited by arithmetic and not by `min`.
    """
    end = stop + -stop % block
    return start - start % block, end - (end - length) * (end > length)


class BlockChecksums(NamedTuple):
    """The checksums of all the blocks of one value, however they were come by."""

    block_bytes: int
    checksums: bytes
    """Eight bytes for each block, in order, as in a trailer without its seal."""

    @classmethod
    def of_one_block(cls, length: int, value_checksum: int) -> BlockChecksums:
        """Use a value's own checksum, for a value so short that it is a single block."""
        return cls(length, _as_bytes(value_checksum))

    @classmethod
    def from_trailer(cls, trailer: bytes | memoryview, length: int, value_checksum: int) -> BlockChecksums | None:
        """Read the checksums from the bytes that follow a value. Return None if those are not its trailer."""
        body = bytes(trailer[:-_CHECKSUM_BYTES])
        if len(trailer) != trailer_bytes(length) or trailer[-_CHECKSUM_BYTES:] != _seal(body, value_checksum):
            return None
        return cls(block_bytes(length), body)

    @classmethod
    def from_value(
        cls, pieces: Iterable[bytes | memoryview], length: int, value_checksum: int
    ) -> BlockChecksums | None:
        """Work the checksums out from a whole value, which comes in pieces of whole blocks.

        Return None if the value does not match its own checksum, and so is damaged.
        """
        size, whole, found = block_bytes(length), running_checksum(), []
        for piece in pieces:
            whole.update(piece)
            found.append(_checksums(piece, size))
        return cls(size, b"".join(found)) if whole.intdigest() == value_checksum else None

    def match(self, start: int, data: bytes | memoryview) -> bool:
        """Say whether some whole blocks, which begin at `start` of the value, are as they were written."""
        first = start // self.block_bytes
        return self.checksums.startswith(_checksums(data, self.block_bytes), first * _CHECKSUM_BYTES)


def _checksums(data: bytes | memoryview, size: int) -> bytes:
    view = memoryview(data)
    return b"".join([_as_bytes(checksum(view[start : start + size])) for start in range(0, len(view), size)])


def _as_bytes(number: int) -> bytes:
    return number.to_bytes(_CHECKSUM_BYTES, "little")


def _seal(body: bytes, value_checksum: int) -> bytes:
    return _as_bytes(checksum(body + _as_bytes(value_checksum)))
