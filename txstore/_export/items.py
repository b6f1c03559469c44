"""What a view has at a key."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import xxhash

from txstore._errors import CorruptionError
from txstore._format.envelope import checksum
from txstore._format.records import Inline, Native, Value
from txstore._storage.base import Bytes

if TYPE_CHECKING:
    from txstore._api.session import Session


@dataclass(frozen=True)
class Item:
    size: int
    tag: str
    """Equal tags mean equal bytes, in any snapshot. A tag gives away nothing of a source's URL."""
    read: Callable[[slice], Bytes]
    checksum: int | None = None

    @classmethod
    def of_bytes(cls, data: bytes) -> Item:
        return cls(len(data), tag_of_bytes(data), data.__getitem__)

    @classmethod
    def of_value(cls, session: Session, value: Value) -> Item:
        reader, expected = session._reader, value.checksum if isinstance(value, Native) else None
        return cls(reader.size(value), tag_of(value), partial(reader.fetch, value), expected)

    def pieces(self, start: int, stop: int, piece_bytes: int) -> Iterator[Bytes]:
        """A range, in bounded memory. If it is the whole item, damage raises before the last piece is given."""
        is_checked = self.checksum is not None and stop - start == self.size > piece_bytes
        digest = xxhash.xxh3_64()
        for at in range(start, stop, piece_bytes):
            piece = self.read(slice(at, min(at + piece_bytes, stop)))
            if is_checked:
                digest.update(piece)
                if at + piece_bytes >= stop and digest.intdigest() != self.checksum:
                    raise CorruptionError("A chunk does not match its checksum. `txstore verify` names the object.")
            yield piece


def tag_of_bytes(data: bytes) -> str:
    return f"{len(data):x}-{checksum(data):016x}"


def tag_of(value: Value) -> str:
    if isinstance(value, Inline):
        return tag_of_bytes(value.data)
    if isinstance(value, Native):
        return f"{value.length:x}-{value.checksum:016x}"
    version = value.source.stamp or value.source.held_to
    return "v" + tag_of_bytes(repr((value.source.url, version, value.offset, value.length)).encode())
