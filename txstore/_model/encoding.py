"""Whether the chunks of one array may be placed, as they are, inside another.

Chunks that are placed are never decoded, so both arrays must give their bytes the same meaning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from txstore._model.array_info import ArrayInfo
from txstore._model.dtypes import named
from txstore._model.metadata import MEANING_ATTRIBUTES, Metadata
from txstore._model.v2_codecs import codec_chain

# A decoder reads the settings of these compressors from the chunk itself, so they may differ from file to file.
_SELF_DESCRIBING_CODECS = frozenset({"blosc", "bz2", "gzip", "lz4", "zlib", "zstd"})


def why_not_placeable(stored: ArrayInfo, incoming: ArrayInfo) -> str | None:
    """None if a chunk of `incoming` reads as the same values when it is part of `stored`."""
    if stored.chunk_shape is None or incoming.chunk_shape is None:
        return "its chunk grid is not regular"
    for (what, ours), (_, theirs) in zip(encoding_of(stored), encoding_of(incoming), strict=True):
        if ours != theirs:
            return f"the stored array has {what} {ours!r}, but the new data has {theirs!r}"
    return None


@lru_cache(maxsize=16)
def encoding_of(array: ArrayInfo) -> list[tuple[str, Any]]:
    """All that decides how its chunks read, by name."""
    return list(_traits(array))


def _traits(array: ArrayInfo) -> Iterator[tuple[str, Any]]:
    assert array.metadata is not None
    document = array.metadata.document
    yield "Zarr format", array.metadata.zarr_format
    yield "data type", _plain(document.get("data_type", document.get("dtype")))
    for name in MEANING_ATTRIBUTES:
        yield name, _plain(array.meaning.get(name))
    yield "chunk shape", array.chunk_shape
    yield "codecs", _decoders(_codecs(array.metadata), array.dtype.itemsize == 1)
    yield "fill value", _plain(document.get("fill_value"))


def _codecs(array: Metadata) -> Any:
    """In the form of v3. Those of v2 need no faithful translation to be compared."""
    if array.zarr_format == 3:
        return array.document["codecs"]
    order = named("order", order=array.document.get("order", "C"))
    return [order, *(named(codec["id"], **codec) for codec in codec_chain(array.document))]


def _decoders(codecs: Any, one_byte: bool) -> list[tuple[str, dict[str, Any]]]:
    """A codec chain, reduced to what decoding depends on."""
    chain: list[tuple[str, dict[str, Any]]] = []
    for codec in codecs:
        described: Mapping[str, Any] = {"name": codec} if isinstance(codec, str) else codec
        name = described["name"].removeprefix("numcodecs.")
        settings = {key: _plain(value) for key, value in (described.get("configuration") or {}).items() if key != "id"}
        if name in _SELF_DESCRIBING_CODECS:
            settings = {}
        elif name == "bytes":
            settings = {} if one_byte and not chain else {"endian": settings.get("endian") or "little"}
        elif name == "sharding_indexed":
            settings["codecs"] = _decoders(settings["codecs"], one_byte)
            settings["index_codecs"] = _decoders(settings["index_codecs"], False)
            settings.setdefault("index_location", "end")
        chain.append((name, settings))
    return chain


def _plain(value: Any) -> Any:
    """A JSON value that compares sensibly: lists for tuples, and a NaN that equals itself."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
