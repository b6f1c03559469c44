"""The usual codecs from bytes to bytes, called through their own libraries."""

from __future__ import annotations

import bz2
import contextlib
import lzma
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import zstandard
from numpy.typing import NDArray

from txstore._arrays.tiff_steps import tiff_steps
from txstore._model.codecs import LZW, PREDICTOR, Codec

_FROM_NUMCODECS = frozenset({"blosc", "bz2", "fletcher32", "gzip", "lz4", "lzma"})
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "bz2": lambda codec: bz2.BZ2Decompressor(),
    "gzip": lambda codec: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "lzma": lambda codec: lzma.LZMADecompressor(codec.format, filters=codec.filters),
}
_DECLARED_SIZES = {"blosc": slice(4, 8), "lz4": slice(0, 4)}
"""Where in its header a chunk says how long it is once decompressed."""
_MANY_CHUNKS = 16
_SCRATCH_BYTES = 4 << 20
_SCRATCHES_KEPT = 8
_BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}

Batch = Sequence[Any]


class BytesCodec(NamedTuple):
    """A codec from bytes to bytes. Both directions take a batch of chunks."""

    encode: Callable[[Batch], Batch]
    decode: Callable[[Batch], Batch]

    @classmethod
    def one_by_one(cls, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> BytesCodec:
        return cls(lambda batch: list(map(encode, batch)), lambda batch: list(map(decode, batch)))


def direct_step(described: Codec, chunk_bytes: int) -> BytesCodec | None:
    """Return the step that runs a codec without zarr, or None if it is not a usual one."""
    name, settings = described.name, dict(described.settings)
    most = chunk_bytes + chunk_bytes // 8 + 1024  # an earlier step may have added a checksum, or failed to compress
    if name == "zstd":
        level, checksum = settings.get("level", 0), settings.get("checksum", False)
        return BytesCodec(partial(_zstd_encode, level, checksum, chunk_bytes), partial(_zstd_decode, chunk_bytes, most))
    if name == "zlib":
        level = settings.get("level", 1)
        return BytesCodec(partial(_zlib_encode, level), partial(_zlib_decode, chunk_bytes, most))
    if name == "shuffle" and (width := settings.get("elementsize", 4)) > 1:
        return BytesCodec(partial(_shuffle, width), partial(_unshuffle, width))
    if name in (LZW, PREDICTOR):
        return BytesCodec.one_by_one(*tiff_steps(name, settings, chunk_bytes))
    if name not in _FROM_NUMCODECS:
        return None
    if name == "blosc" and "shuffle" in settings:
        settings["shuffle"] = _BLOSC_SHUFFLES.get(settings["shuffle"], settings["shuffle"])
    codec = numcodecs.get_codec({"id": name, **settings})
    if name in _DECOMPRESSORS:
        return BytesCodec.one_by_one(codec.encode, partial(_inflate, partial(_DECOMPRESSORS[name], codec), most))
    if name in _DECLARED_SIZES:
        return BytesCodec.one_by_one(codec.encode, partial(_decode_as_declared, codec, _DECLARED_SIZES[name], most))
    return BytesCodec.one_by_one(codec.encode, codec.decode)


class OverlongError(ValueError):
    """A chunk would decompress to more than it can hold. Unlike other failures, it is not handed on to Zarr."""


def _require_at_most(length: int, most: int) -> None:
    if length > most:
        raise OverlongError("it decompresses to more than a chunk of that shape can hold")


def _inflate(new_decompressor: Callable[[], Any], most: int, data: Any) -> bytes:
    """Decompress a chunk, in which several streams may follow each other."""
    parts: list[bytes] = []
    while len(data):
        parts.append(_one_stream(decompressor := new_decompressor(), most, data))
        most -= len(parts[-1])
        data = decompressor.unused_data
    return b"".join(parts)


def _zlib_encode(level: int, batch: Batch) -> Batch:
    return [zlib.compress(data, level) for data in batch]


def _zlib_decode(chunk_bytes: int, most: int, batch: Batch) -> Batch:
    """Inflate one stream from each chunk. Whatever follows it is padding, as it is to Zarr."""
    chunks = (_one_stream(zlib.decompressobj(), most, data) for data in batch)
    if len(batch) < _MANY_CHUNKS:
        return list(chunks)
    rows = _new_rows(len(batch), chunk_bytes)
    for done, chunk in enumerate(chunks):
        if len(chunk) != chunk_bytes:  # an earlier step has changed its length
            return [*map(bytes, rows[:done]), chunk, *chunks]
        rows[done].data[:] = chunk
    return rows  # type: ignore[return-value]


def _one_stream(decompressor: Any, most: int, data: Any) -> bytes:
    inflated: bytes = decompressor.decompress(data, most + 1)
    _require_at_most(len(inflated), most)
    if not decompressor.eof:
        raise ValueError("it is cut short")
    return inflated


def _decode_as_declared(codec: Any, size: slice, most: int, data: Any) -> Any:
    _require_at_most(int.from_bytes(memoryview(data).cast("B")[size], "little"), most)
    return codec.decode(data)


class _Contexts(threading.local):
    """A thread's zstd contexts. Making one for each chunk, as numcodecs does, takes longer than a small chunk."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressor: tuple[tuple[int, bool], zstandard.ZstdCompressor] | None = None


class _Memory(threading.local):
    """Two buffers that the steps of a chain take in turn, so that none writes over its own input."""

    scratch: NDArray[np.uint8] | None = None
    turn = 0


_zstd, _memory = _Contexts(), _Memory()
_spare_scratches: deque[NDArray[np.uint8]] = deque(maxlen=_SCRATCHES_KEPT)


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Within the block, each batch that this thread decodes may overwrite the one before.

    With new memory for each batch, a large read spends a third of its time taking pages from the system.
    """
    try:
        scratch = _spare_scratches.pop()
    except IndexError:
        scratch = np.empty((2, _SCRATCH_BYTES), np.uint8)
    try:
        _memory.scratch = scratch
        yield
    finally:
        _memory.scratch = None
        _spare_scratches.append(scratch)


def _has_scratch_for(size: int) -> bool:
    return _memory.scratch is not None and size <= _SCRATCH_BYTES


def _new_rows(count: int, length: int) -> NDArray[np.uint8]:
    """Return memory for the output of one step, with a row for each chunk."""
    if _memory.scratch is None or not _has_scratch_for(count * length):
        return np.empty((count, length), np.uint8)
    _memory.turn = 1 - _memory.turn
    return _memory.scratch[_memory.turn, : count * length].reshape(count, length)


def _zstd_encode(level: int, checksum: bool, chunk_bytes: int, batch: Batch) -> Batch:
    made = _zstd.compressor
    if made is None or made[0] != (level, checksum):
        compressor = zstandard.ZstdCompressor(min(level, zstandard.MAX_COMPRESSION_LEVEL), write_checksum=checksum)
        made = _zstd.compressor = (level, checksum), compressor
    frames = map(made[1].compress, batch)
    # Each frame holds on to as much memory as its chunk has, so one that is far smaller is copied out of that.
    return [bytes(memoryview(frame)) if 4 * len(frame) < chunk_bytes else frame for frame in frames]


def _zstd_decode(chunk_bytes: int, most: int, batch: Batch) -> Batch:
    declared = set(map(zstandard.frame_content_size, batch))
    _require_at_most(max(declared), most)
    if declared != {chunk_bytes} or not (len(batch) >= _MANY_CHUNKS or _has_scratch_for(len(batch) * chunk_bytes)):
        return [_zstd.decompressor.decompress(data, chunk_bytes, allow_extra_data=False) for data in batch]
    rows = _new_rows(len(batch), chunk_bytes)
    # Many go as one stream: with a call for each, threads spend their time handing the interpreter to each other.
    # zstandard's own batch calls are no way out, since a damaged frame can make them crash the process.
    streams = zip(batch, rows, strict=True) if len(batch) < _MANY_CHUNKS else [(b"".join(batch), rows)]
    for frames, target in streams:
        with _zstd.decompressor.stream_reader(frames, read_across_frames=True) as stream:
            if stream.readinto(target.data) != target.size or stream.read(1):
                raise ValueError("the frames do not add up")
    return rows  # type: ignore[return-value]


def _shuffle(width: int, batch: Batch) -> Batch:
    return list(map(numcodecs.Shuffle(width).encode, batch))


def _unshuffle(width: int, batch: Batch) -> Batch:
    planes = as_rows(batch).reshape(len(batch), width, -1)
    elements = _new_rows(len(batch), planes[0].size).reshape(len(batch), -1, width)
    for byte in range(width):  # several times faster than copying the transpose
        elements[:, :, byte] = planes[:, byte]
    return elements.reshape(len(batch), -1)  # type: ignore[return-value]


def as_rows(batch: Batch) -> NDArray[np.uint8]:
    """Return a row of bytes for each chunk. Raises ValueError unless they are equally long."""
    if isinstance(batch, np.ndarray):
        return batch
    if len({memoryview(data).nbytes for data in batch}) != 1:
        raise ValueError("the chunks differ in length")
    return np.frombuffer(batch[0] if len(batch) == 1 else b"".join(batch), np.uint8).reshape(len(batch), -1)
