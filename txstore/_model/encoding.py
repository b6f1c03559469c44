"""Whether two arrays are encoded alike, so that a chunk of one reads as the same values in the other.

Only then may chunks be placed, or compared by their bytes, without being decoded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from txstore._model.array_info import ArrayInfo
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.codecs import SHARDING, Codec

# A decoder reads the settings of these compressors from the chunk itself, so they may differ from file to file.
_SELF_DESCRIBING_CODECS = frozenset({"blosc", "bz2", "gzip", "lz4", "zlib", "zstd"})

Chain = list[tuple[str, dict[str, Any]]]
"""The name of each codec, with the settings that decoding depends on."""


def why_not_placeable(stored: ArrayInfo, incoming: ArrayInfo, *, has_every_chunk: bool = False) -> str | None:
    """Say why the chunks of `incoming` would read as other values in `stored`. Return None if they would not.

    If it `has_every_chunk`, nothing of it reads as its fill value, so that may differ.
    """
    if stored.grid.chunk_shape is None or incoming.grid.chunk_shape is None:
        return "its chunk grid is not regular"
    for what, ours in encoding_of(stored).items():
        if ours != (theirs := encoding_of(incoming)[what]) and not (has_every_chunk and what == "fill value"):
            stored_has, new_has = _chains_in_words(ours, theirs) if what == "codecs" else (repr(ours), repr(theirs))
            return f"the stored array has {what} {stored_has}, but the new data has {new_has}"
    return None


def _chains_in_words(ours: Chain, theirs: Chain) -> list[str]:
    """Write two chains of codecs by their names. Settings are given only where the names do not tell them apart."""
    are_named_alike = [name for name, _ in ours] == [name for name, _ in theirs]

    def in_words(chain: Chain, other: Chain) -> str:
        codecs = (
            f"{name} {settings}" if are_named_alike and (name, settings) not in other else name
            for name, settings in chain
        )
        return " + ".join(codecs)

    return [in_words(ours, theirs), in_words(theirs, ours)]


@lru_cache(maxsize=16)
def encoding_of(array: ArrayInfo) -> dict[str, Any]:
    """Return all that decides how an array's chunks read, by a name that suits a message."""
    return dict(_traits(array))


def _traits(array: ArrayInfo) -> Iterator[tuple[str, Any]]:
    assert array.metadata is not None
    document, chain = array.metadata.document, array.metadata.codecs
    yield "Zarr format", array.metadata.zarr_format
    yield "data type", _plain(document.get("data_type", document.get("dtype")))
    for name in MEANING_ATTRIBUTES:
        yield name, _plain(array.meaning.get(name))
    yield "chunk shape", array.grid.chunk_shape
    if array.metadata.zarr_format == 2:
        chain = [Codec("order", {"order": document.get("order", "C")}), *chain]
    yield "codecs", _decoders(chain, array.dtype.itemsize == 1)
    yield "fill value", _plain(document.get("fill_value"))


def _decoders(codecs: list[Codec], is_one_byte: bool) -> Chain:
    """Reduce a chain to what decoding depends on."""
    chain: Chain = []
    for codec in codecs:
        settings = _plain(codec.settings)
        if codec.name in _SELF_DESCRIBING_CODECS:
            settings = {}
        elif codec.name == "bytes":
            settings = {} if is_one_byte and not chain else {"endian": settings.get("endian") or "little"}
        elif codec.name == SHARDING:
            settings["codecs"] = _decoders(codec.inner, is_one_byte)
            settings["index_codecs"] = _decoders(codec.of_index, False)
            settings.setdefault("index_location", "end")
        chain.append((codec.name, settings))
    return chain


def _plain(value: Any) -> Any:
    """Make a JSON value compare sensibly: lists for tuples, and a NaN that equals itself."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
