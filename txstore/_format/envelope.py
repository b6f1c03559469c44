"""The envelope that wraps every stored record: a header, then MessagePack compressed with zstandard.

The header gives the format's version, the kind of record, its decoded length and a checksum. All four are checked
before anything is decompressed, so a damaged object raises an error that names it.
"""

from __future__ import annotations

import enum
import struct
import threading
from functools import cache
from typing import Any

import msgspec
import xxhash
import zstandard

from txstore._errors import RESTORE_ADVICE, CorruptionError, TxstoreError

VERSION = 1
MAX_DECODED_BYTES = 128 << 20

_MAGIC = b"TXST"
_FIELDS = struct.Struct("<4sBBI")  # magic, version, kind, decoded length
_HEADER_BYTES = _FIELDS.size + 8  # and the checksum


class Kind(enum.IntEnum):
    """Which record an envelope holds. The numbers are stored, so they can never change."""

    ENTRY = 1
    CHECKPOINT = 2
    SEGMENT = 3
    HINT = 4
    SNAPSHOT = 5
    WRITE_SET = 6
    NODE_TABLE = 7
    VALUE_TABLE = 8
    STAMP_TABLE = 9
    ROWS = 10
    DIRECTORY = 11
    TREE = 12
    STAGED = 13


class _Zstandard(threading.local):
    """A compressor and a decompressor for each thread, because threads cannot share zstandard's."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Zstandard()


def checksum(data: bytes | bytearray | memoryview) -> int:
    """Return the 64-bit XXH3 hash of some bytes, which is the one checksum that the format uses."""
    return xxhash.xxh3_64_intdigest(data)


def running_checksum() -> xxhash.xxh3_64:
    """Return a hasher that gives the same result as `checksum`, for data that comes in pieces."""
    return xxhash.xxh3_64()


def checksum_of(envelope: bytes | memoryview) -> int:
    """Return the checksum that an envelope's header declares, without verifying it."""
    return int.from_bytes(envelope[_FIELDS.size : _HEADER_BYTES], "little")


def decoded_size(envelope: bytes | memoryview) -> int:
    """Return the length that an envelope's header declares for its record once that is decompressed."""
    return int(_FIELDS.unpack_from(envelope)[3])


def encode(kind: Kind, record: object) -> bytes:
    """Wrap a record in an envelope. Raise if it is too large for a reader to accept."""
    try:
        payload = msgspec.msgpack.encode(record)
    except UnicodeEncodeError as error:
        raise TxstoreError(f"Cannot store {error.object[:200]!r}: it is not valid Unicode.") from None
    if len(payload) > MAX_DECODED_BYTES:
        raise TxstoreError(
            f"A {_describe(kind)} of {len(payload):,} bytes is over the limit of {MAX_DECODED_BYTES:,}. "
            "Split the change into several commits."
        )
    fields = _FIELDS.pack(_MAGIC, VERSION, kind, len(payload))
    body = _codecs.compressor.compress(payload)
    return b"".join([fields, checksum(fields + body).to_bytes(8, "little"), body])


def decode(kind: Kind, record_type: Any, envelope: bytes | memoryview, where: str) -> Any:
    """Check an envelope, and return the record in it. `where` names the object in errors."""
    try:
        return _decoder(record_type).decode(unwrap(kind, envelope, where))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(where, f"it is not a valid {_describe(kind)} ({error})") from None


def unwrap(kind: Kind, envelope: bytes | memoryview, where: str) -> bytes:
    """Check an envelope, and return the MessagePack in it, decompressed but not parsed."""
    if len(envelope) <= _HEADER_BYTES:
        raise damaged(where, "it is too short")
    magic, version, found_kind, size = _FIELDS.unpack_from(envelope)
    body = envelope[_HEADER_BYTES:]
    if magic != _MAGIC or checksum(b"".join([envelope[: _FIELDS.size], body])) != checksum_of(envelope):
        raise damaged(where, "its checksum does not match")
    if version != VERSION:
        raise TxstoreError(f"{where} has format version {version}, and this txstore reads {VERSION}. Upgrade txstore.")
    if found_kind != kind:
        raise damaged(where, f"it is not a {_describe(kind)}")
    try:
        if not 0 < size <= MAX_DECODED_BYTES or zstandard.frame_content_size(body) != size:
            raise damaged(where, "its declared size is wrong")
        return _codecs.decompressor.decompress(body)
    except zstandard.ZstdError as error:
        raise damaged(where, f"it does not decompress ({error})") from None


def damaged(where: str, why: str) -> CorruptionError:
    """Build the error for a damaged object. `why` is a clause, such as "it is too short"."""
    return CorruptionError(f"{where} is damaged: {why}.{RESTORE_ADVICE}")


@cache
def _decoder(record_type: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(record_type)


def _describe(kind: Kind) -> str:
    return kind.name.lower().replace("_", " ") + " record"
