"""Parses a JSON reference set of any size in bounded memory.

The text is cut at a comma between two members of the top object, or of its "refs". Closing the braces before the cut,
and opening them again after it, makes each piece a small document of the same form as the whole.
"""

from __future__ import annotations

import codecs
import gzip
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import zstandard

from txstore._errors import TxstoreError
from txstore._model import limits
from txstore._model.untrusted import nested_too_deeply, parse_json, reading
from txstore._runtime import Progress
from txstore._storage.input_files import File

PIECE_BYTES = 8 * limits.MiB

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_ZSTD_FEED_BYTES = 4096  # zstd expands at most 32,768 times, so this bounds what one step can produce
_IS_STRUCTURE = bytes(byte in b'"{}[],' for byte in range(256))
_DEPTH_CHANGE = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)], np.int8)
_REFS_OPENS = re.compile(rb'[{,]\s*"refs"\s*:\s*\{$')


def pieces(file: File, progress: Progress) -> Iterator[dict[str, Any]]:
    """Yield the document in a file as objects that equal it when they are merged in order, and their "refs" too."""
    with reading(f"{file} as kerchunk JSON"):
        pending, wanted, started = bytearray(), PIECE_BYTES, False
        for block in _as_utf8(_within_limits(_decompressed(file, progress), file)):
            pending += block
            if not started and (first := pending.lstrip()[:1]):
                _check_start(bytes(first), file)
                started = True
            if len(pending) < wanted:
                continue
            if (cut := _last_cut(pending, file)) is not None:
                position, in_refs = cut
                yield _parse(bytes(pending[:position]) + (b"}}" if in_refs else b"}"), whole=False)
                pending[: position + 1] = b'{"refs":{' if in_refs else b"{"
            if len(pending) >= limits.ENTRY_BYTES:
                raise ValueError(f"one of its entries is over the limit of {limits.ENTRY_BYTES:,} bytes")
            wanted = min(max(PIECE_BYTES, 4 * len(pending)), limits.ENTRY_BYTES)
        if not started:
            raise ValueError("it is empty")
        _last_cut(pending, file)
        yield _parse(bytes(pending), whole=wanted == PIECE_BYTES and file.size < PIECE_BYTES)


def _check_start(first: bytes, file: File) -> None:
    """Refuse a file whose first character shows that it is not a JSON object."""
    if first == b"[":
        raise TxstoreError(
            f"{file} holds a list, not one reference set. If it is a list of sets, as scan_grib returns, combine them "
            "first with kerchunk's MultiZarrToZarr or merge_vars, or import each one into a group of its own."
        )
    if first != b"{":
        raise TxstoreError(
            f"{file} is not a reference set: it starts with {file.start[:8]!r}, and JSON references start with '{{'. "
            "To reference a netCDF, HDF5, GRIB or TIFF file, scan it with kerchunk or VirtualiZarr first."
        )


def _parse(text: bytes, *, whole: bool) -> dict[str, Any]:
    """Parse one piece.

    An error gives a line number only if the piece is the `whole` file, where that means something.
    """
    try:
        piece: dict[str, Any] = parse_json(text)
    except json.JSONDecodeError as error:
        line = f" on line {error.lineno}" if whole else ""
        raise ValueError(f"{error.msg}{line}, near {error.doc[max(error.pos - 40, 0) : error.pos + 20]!r}") from None
    return piece


def _last_cut(text: bytearray, file: File) -> tuple[int, bool] | None:
    """Return the position of the last comma to cut at, and whether it is inside "refs", or None if there is none.

    It also refuses text that is nested too deeply to parse.
    """
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    positions = np.flatnonzero(np.frombuffer(plain.translate(_IS_STRUCTURE), bool))
    marks = np.frombuffer(plain, np.uint8)[positions]
    outside_strings = ~np.logical_xor.accumulate(marks == ord('"'))
    positions, marks = positions[outside_strings], marks[outside_strings]
    depth = np.cumsum(_DEPTH_CHANGE[marks], dtype=np.int32)
    if depth.max(initial=0) > limits.JSON_NESTING:
        raise nested_too_deeply(str(file))
    commas = np.flatnonzero((marks == ord(",")) & (depth <= 2))
    if len(commas) and depth[commas[-1]] == 2:
        opening = int(positions[np.flatnonzero(depth[: commas[-1]] == 1)[-1] + 1])
        if _REFS_OPENS.search(plain, max(opening - 1024, 0), opening + 1):
            return int(positions[commas[-1]]), True
    commas = commas[depth[commas] == 1]
    return (int(positions[commas[-1]]), False) if len(commas) else None


def _decompressed(file: File, progress: Progress) -> Iterator[bytes]:
    """Yield a file's contents in blocks, undoing gzip or zstandard if it begins as either does."""
    with file.open() as stream:
        if _ZSTD_MAGIC.match(file.start):
            blocks = _zstd_blocks(stream)
        else:
            source = gzip.GzipFile(fileobj=stream) if file.start.startswith(_GZIP_MAGIC) else stream
            blocks = iter(lambda: source.read(PIECE_BYTES), b"")
        for block in blocks:
            yield block
            progress("Reading JSON", stream.tell(), file.size)


def _zstd_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Decompress zstandard frames, and raise if the last is cut short.

    zstandard's own stream reader takes a truncated file for a complete one.
    """
    frame, data = None, b""
    while data := data or stream.read(_ZSTD_FEED_BYTES):
        frame = frame or zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()
        if block := frame.decompress(data):
            yield block
        frame, data = (None, frame.unused_data) if frame.eof else (frame, b"")
    if frame is not None:
        raise ValueError("the compressed data is cut short")


def _within_limits(blocks: Iterator[bytes], file: File) -> Iterator[bytes]:
    """Pass blocks on, and raise once they add up to more than a file of this size may expand to."""
    limit = min(max(limits.JSON_COMPRESSION_RATIO * file.size, limits.JSON_BYTES_AT_ANY_RATIO), limits.JSON_BYTES)
    total = 0
    for block in blocks:
        if (total := total + len(block)) > limit:
            raise ValueError(f"it expands past the limit of {limit:,} bytes for a file of its size")
        yield block


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass blocks of JSON on as UTF-8 with no byte order mark, converting them if they are UTF-16 or UTF-32."""
    first = next(blocks, b"")
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    yield decoder.decode(first).encode()
    yield from (decoder.decode(block).encode() for block in blocks)
    yield decoder.decode(b"", final=True).encode()
