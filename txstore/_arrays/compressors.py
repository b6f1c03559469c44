"""The usual codecs from bytes to bytes, called through their own libraries."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import zstandard

_FROM_NUMCODECS = frozenset({"blosc", "bz2", "fletcher32", "gzip", "lz4", "lzma"})
_BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}


class Step(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def direct_step(name: str, settings: Mapping[str, Any], chunk_bytes: int) -> Step | None:
    """The step for a codec as Zarr v2 or v3 describes it. None if it is not a usual one."""
    name = name.removeprefix("numcodecs.")
    settings = {key: value for key, value in settings.items() if key != "id"}
    if name == "zstd":
        level, checksum = settings.get("level", 0), settings.get("checksum", False)
        return Step(partial(_zstd_encode, level, checksum), partial(_zstd_decode, chunk_bytes))
    if name == "zlib":
        level = settings.get("level", 1)
        return Step(lambda data: zlib.compress(data, level), lambda data: zlib.decompress(data, bufsize=chunk_bytes))
    if name == "shuffle" and (width := settings.get("elementsize", 4)) > 1:
        return Step(numcodecs.Shuffle(width).encode, partial(_unshuffle, width))
    if name not in _FROM_NUMCODECS:
        return None
    if name == "blosc" and "shuffle" in settings:
        settings["shuffle"] = _BLOSC_SHUFFLES.get(settings["shuffle"], settings["shuffle"])
    codec = numcodecs.get_codec({"id": name, **settings})
    return Step(codec.encode, codec.decode)


class _Contexts(threading.local):
    """Making one for each chunk, as numcodecs does, takes longer than a small chunk itself."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressor: tuple[tuple[int, bool], zstandard.ZstdCompressor] | None = None


_zstd = _Contexts()


def _zstd_encode(level: int, checksum: bool, data: Any) -> bytes:
    made = _zstd.compressor
    if made is None or made[0] != (level, checksum):
        compressor = zstandard.ZstdCompressor(min(level, zstandard.MAX_COMPRESSION_LEVEL), write_checksum=checksum)
        made = _zstd.compressor = (level, checksum), compressor
    return made[1].compress(data)


def _zstd_decode(chunk_bytes: int, data: Any) -> bytes:
    return _zstd.decompressor.decompress(data, chunk_bytes, allow_extra_data=False)


def _unshuffle(width: int, data: Any) -> Any:
    planes = np.frombuffer(data, np.uint8).reshape(width, -1)
    elements = np.empty(planes.shape[::-1], np.uint8)
    for byte, plane in enumerate(planes):  # several times faster than copying the transpose
        elements[:, byte] = plane
    return elements.reshape(-1)
