"""Zarr v2 filters and compressors as a v3 codec chain.

In v2 each codec reinterprets the bytes that it is given, and any may follow any other. In v3, array codecs come first
and convert values, then one codec makes bytes, then byte codecs follow. Most real chains fit that order and keep their
chunks. The chunks of the others must be decoded and encoded again.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from txstore._model.codecs import Codec, named
from txstore._model.dtypes import DType, NoV3FormError, is_big_endian

ARRAY_FILTERS = frozenset({"astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"})
BLOSC_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_CHECKSUMS = frozenset({"adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"})
BYTE_CODECS = _CHECKSUMS | {"blosc", "bz2", "gzip", "lz4", "lzma", "shuffle", "zlib", "zstd"}
_VARIABLE_LENGTH = frozenset({"vlen-bytes", "vlen-utf8"})
# These can be decoded safely. Nothing outside the lists is ever instantiated, whatever plug-ins are installed.
_ONLY_IN_V2 = frozenset({"base64", "categorize", "json2", "msgpack2"})
_NUMBER_COMPRESSORS = frozenset({"pcodec", "zfpy"})
# Behind a transpose, zarr reads these correctly but writes them in the wrong order.
_FLATTENING = _VARIABLE_LENGTH | _NUMBER_COMPRESSORS | {"delta", "fixedscaleoffset", "packbits"}
_CHECKSUM_BYTES = 4
# The codecs of imagecodecs that write a standard codec's bytes. Its delta, packbits and others only share a name.
_IMAGECODECS = {
    "imagecodecs_blosc": "blosc",
    "imagecodecs_bz2": "bz2",
    "imagecodecs_deflate": "zlib",
    "imagecodecs_lz4": "lz4",
    "imagecodecs_lzma": "lzma",
    "imagecodecs_zlib": "zlib",
    "imagecodecs_zlibng": "zlib",
    "imagecodecs_zstd": "zstd",
}


class _MustRecodeError(Exception):
    """The chunks cannot be kept as they are. The message says why."""


@dataclass(frozen=True)
class Recoder:
    """Decodes a v2 chunk, and encodes it as plain little-endian or variable-length data under zstd."""

    reason: str
    chain: Sequence[Codec]
    dtype: DType
    chunk_shape: tuple[int, ...]
    order: Any

    @property
    def codecs(self) -> list[Any]:
        first = named(self._object_codec) if self.dtype.kind == "O" else named("bytes", endian="little")
        return [first, named("zstd", level=0, checksum=False)]

    @property
    def _object_codec(self) -> str:
        return "vlen-bytes" if self.chain[0].name == "vlen-bytes" else "vlen-utf8"

    def __call__(self, chunk: bytes) -> bytes:
        data: Any = chunk
        for codec in reversed(self.chain):
            data = numcodecs.get_codec(codec.in_v2()).decode(data)
        flat = data.reshape(-1) if self.dtype.kind == "O" else ensure_contiguous_ndarray(data).view(self.dtype)
        values = np.ascontiguousarray(flat.reshape(self.chunk_shape, order=self.order))
        if self.dtype.kind == "O":
            plain = numcodecs.get_codec({"id": self._object_codec}).encode(values)
        else:
            plain = values.astype(self.dtype.newbyteorder("<")).tobytes()
        return bytes(numcodecs.Zstd().encode(plain))


def translate_codecs(
    chain: Sequence[Codec], dtype: DType, chunk_shape: tuple[int, ...], order: str
) -> tuple[list[Any], Recoder | None]:
    """Return the v3 codecs, and what must be done to each chunk to suit them, if anything."""
    chain = [_standard(codec) for codec in chain]
    for codec in chain:
        if codec.name not in ARRAY_FILTERS | BYTE_CODECS | _VARIABLE_LENGTH | _ONLY_IN_V2 | _NUMBER_COMPRESSORS:
            raise NoV3FormError(f"the codec {codec.name!r} is unknown to Zarr v3")
    if dtype.kind == "O" and not (chain and chain[0].name in _VARIABLE_LENGTH | _ONLY_IN_V2):
        raise NoV3FormError("it holds objects, but its first filter is not one for strings or bytes")
    _check_shuffles(chain)
    try:
        return _keeping_chunks(list(chain), dtype, len(chunk_shape), order), None
    except _MustRecodeError as reason:
        recoder = Recoder(str(reason), chain, dtype, chunk_shape, order)
        return recoder.codecs, recoder


def _standard(codec: Codec) -> Codec:
    """Return the standard codec that reads the same bytes. It has default settings, which matter only for writing."""
    name = _IMAGECODECS.get(codec.name)
    without_header = codec.settings.get("raw") or (name == "lz4" and not codec.settings.get("header"))
    return codec if name is None or without_header else Codec(name, {})


def _keeping_chunks(chain: list[Codec], dtype: DType, rank: int, order: str) -> list[Any]:
    codecs: list[Any] = []
    if is_big_endian(dtype) and dtype.names:
        raise _MustRecodeError("its structured data type is big-endian")
    if order == "F" and rank > 1:
        if flattening := [codec.name for codec in chain if codec.name in _FLATTENING]:
            raise _MustRecodeError(f"it combines Fortran order with the filter {flattening[0]!r}")
        codecs.append(named("transpose", order=list(reversed(range(rank)))))
    filters = 0
    while chain and chain[0].name in ARRAY_FILTERS:
        if filters and is_big_endian(dtype):
            raise _MustRecodeError("it passes big-endian numbers from one filter to another")
        described, dtype = _array_filter(chain.pop(0), dtype)
        codecs.append(described)
        filters += 1
    if dtype.kind == "O" and chain[0].name in _VARIABLE_LENGTH:
        codecs.append(named(chain.pop(0).name))
    elif chain and chain[0].name in _NUMBER_COMPRESSORS and not is_big_endian(dtype):
        compressor = chain.pop(0)
        codecs.append(named(f"numcodecs.{compressor.name}", **compressor.settings))
    else:
        codecs.append(named("bytes", endian="big" if is_big_endian(dtype) else "little"))
    return codecs + [_byte_codec(codec, dtype) for codec in chain]


def _array_filter(codec: Codec, dtype: DType) -> tuple[Any, DType]:
    """Return the v3 form of a filter that is given `dtype`, and the type that it gives."""
    name, settings = codec.name, _settings(codec)
    takes, gives = ("decode_dtype", "encode_dtype") if name == "astype" else ("dtype", "astype")
    expects = np.dtype("?" if name == "packbits" else settings.get(takes, dtype))
    if expects != dtype or dtype.kind not in "biuf":
        raise _MustRecodeError(f"its filter {name!r} takes data of type {dtype.str} for {expects.str}")
    output = np.dtype("u1" if name == "packbits" else settings.get(gives, dtype))
    if name == "quantize" and output != dtype.newbyteorder("<"):
        # Rounding was done when the chunk was written. Only the conversion is left to undo.
        name, takes, settings = "astype", "decode_dtype", {"encode_dtype": output.str, "decode_dtype": dtype.str}
    if takes in settings:  # v3 hands a filter little-endian values, however they are stored
        settings[takes] = dtype.newbyteorder("<").str
    elif is_big_endian(dtype):
        raise _MustRecodeError(f"it applies the filter {name!r} to big-endian numbers")
    return named(f"numcodecs.{name}", **settings), output


def _byte_codec(codec: Codec, dtype: DType) -> Any:
    name = codec.name
    if name not in BYTE_CODECS:
        raise _MustRecodeError(f"Zarr v3 has no place for its filter {name!r}")
    # The native codecs are preferred, because every v3 implementation has them. Their levels matter only for writing.
    if name == "gzip":
        return named(name, level=codec.settings["level"] if codec.settings.get("level") in range(10) else 6)
    if name == "zstd":
        return named(
            name, level=min(int(codec.settings.get("level") or 0), 22), checksum=bool(codec.settings.get("checksum"))
        )
    if name == "blosc":
        item_bytes = dtype.itemsize if dtype.kind != "O" and dtype.itemsize < 256 else 1
        shuffle = codec.settings.get("shuffle", 1)
        shuffle = (2 if item_bytes == 1 else 1) if shuffle == -1 else shuffle
        if codec.settings.get("cname", "lz4") not in ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"):
            raise ValueError(f"blosc has no compressor {codec.settings['cname']!r}")
        return named(
            name,
            cname=codec.settings.get("cname", "lz4"),
            clevel=codec.settings["clevel"] if codec.settings.get("clevel") in range(10) else 5,
            shuffle=shuffle if shuffle in BLOSC_SHUFFLES else BLOSC_SHUFFLES[shuffle],
            typesize=item_bytes,
            blocksize=max(int(codec.settings.get("blocksize") or 0), 0),
        )
    return named(f"numcodecs.{name}", **_settings(codec))


def _settings(codec: Codec) -> dict[str, Any]:
    """Check a codec's settings, and spell out its defaults, because v3 has other defaults."""
    return {key: value for key, value in numcodecs.get_codec(codec.in_v2()).get_config().items() if key != "id"}


def _check_shuffles(chain: Sequence[Codec]) -> None:
    for before, codec in itertools.pairwise(chain):
        if (
            before.name in _CHECKSUMS
            and codec.name == "shuffle"
            and codec.settings.get("elementsize", 4) > _CHECKSUM_BYTES
        ):
            raise ValueError(
                f"{before.name} comes before shuffle, which leaves {_CHECKSUM_BYTES} spare bytes that Zarr's shuffle "
                "cannot take in either Zarr format. Read this variable from its source file and write its values"
            )
