"""Whether the chunks of one array may be placed, as they are, inside another.

Chunks that are placed by reference are never decoded, so both arrays must give their bytes the same meaning, and the
incoming chunks must fall on the existing grid. Everything here works on Zarr v3 metadata documents and does no I/O.
The grid of a sharded array counts shards.
"""

from __future__ import annotations

import base64
import math
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from txstore._errors import TxstoreError
from txstore._format.metadata import MEANING_ATTRIBUTES

Metadata = Mapping[str, Any]

# A decoder reads the settings of these compressors from the chunk itself, so they may differ from file to file.
_SELF_DESCRIBING_CODECS = frozenset({"blosc", "bz2", "gzip", "lz4", "zlib", "zstd"})
_ONE_BYTE_TYPES = ("bool", "int8", "uint8")
_LOAD_INSTEAD = "Load this variable in xarray and write its values with to_store, or keep it in a group of its own."


@dataclass(frozen=True)
class Placement:
    """Add `chunk_offset` to each incoming chunk's coordinates; `metadata` is the existing array's, afterwards."""

    chunk_offset: tuple[int, ...]
    metadata: dict[str, Any]


def plan_append(name: str, existing: Metadata, incoming: Metadata, dimension: str) -> Placement:
    """Place `incoming` after the end of `existing` along `dimension`, or raise a TxstoreError that names the array."""
    check_compatible(name, existing, incoming)
    axis = append_axis(name, existing, incoming, dimension)
    length, chunk = existing["shape"][axis], _chunk_shape(existing)[axis]
    if length % chunk:
        raise TxstoreError(
            f"Cannot append to {name!r}: its length along {dimension!r} is {length}, which ends in a partial chunk "
            f"(chunks are {chunk} long), so the new chunks would not line up. {_LOAD_INSTEAD}"
        )
    shape = list(existing["shape"])
    shape[axis] += incoming["shape"][axis]
    offset = tuple(length // chunk if index == axis else 0 for index in range(len(shape)))
    return Placement(offset, {**existing, "shape": shape})


def plan_region(name: str, existing: Metadata, incoming: Metadata, region: Mapping[str, slice]) -> Placement:
    """Place `incoming` over a region of `existing`. Dimensions that `region` leaves out are covered whole.

    The caller must also delete the region's old chunks wherever `incoming` has none.
    """
    check_compatible(name, existing, incoming)
    offset = []
    axes = zip(dimension_names(existing), existing["shape"], incoming["shape"], _chunk_shape(existing), strict=True)
    for dimension, length, incoming_length, chunk in axes:
        wanted = region.get(dimension or "", slice(None))
        start, stop = region_bounds(name, dimension, wanted, length, incoming_length)
        if start % chunk or (stop % chunk and stop != length):
            raise TxstoreError(
                f"{_cannot_write(name, dimension, wanted)}: it must start on a chunk boundary, and end on one or at "
                f"the array's end (chunks are {chunk} long). "
                "Align the region, or load this variable and write its values."
            )
        offset.append(start // chunk)
    return Placement(tuple(offset), dict(existing))


def region_bounds(name: str, dimension: str | None, wanted: slice, length: int, incoming: int) -> tuple[int, int]:
    """Where a slice starts and stops along an axis, once it is known to have room for just `incoming` elements."""
    if wanted.step not in (None, 1):
        raise TxstoreError(f"{_cannot_write(name, dimension, wanted)}: a region cannot have a step.")
    start, stop, _ = wanted.indices(length)
    if stop - start != incoming:
        raise TxstoreError(
            f"{_cannot_write(name, dimension, wanted)}: that covers {max(stop - start, 0)} of the array's {length} "
            f"elements, but the new data has {incoming}."
        )
    return start, stop


def append_axis(name: str, existing: Metadata, incoming: Metadata, dimension: str) -> int:
    """The axis named `dimension`, once the two arrays are known to agree on every other axis."""
    check_dimensions(name, existing, incoming)
    names = dimension_names(existing)
    if names.count(dimension) != 1:
        raise TxstoreError(f"Cannot append to {name!r} along {dimension!r}: its dimensions are {names}.")
    for other, length, incoming_length in zip(names, existing["shape"], incoming["shape"], strict=True):
        if other != dimension and length != incoming_length:
            raise TxstoreError(
                f"Cannot append to {name!r} along {dimension!r}: the stored array has length {length} along "
                f"{other!r}, but the new data has {incoming_length}."
            )
    return names.index(dimension)


def check_compatible(name: str, existing: Metadata, incoming: Metadata) -> None:
    """Raise unless a chunk of `incoming` reads as the same values when it is part of `existing`."""
    check_dimensions(name, existing, incoming)
    for metadata in (existing, incoming):
        if metadata["chunk_grid"]["name"] != "regular":
            raise TxstoreError(f"Cannot place references in {name!r}: its chunk grid is not regular. {_LOAD_INSTEAD}")
    _require_equal(name, "data type", _plain(existing["data_type"]), _plain(incoming["data_type"]))
    _require_equal(name, "chunk shape", _chunk_shape(existing), _chunk_shape(incoming))
    one_byte = existing["data_type"] in _ONE_BYTE_TYPES
    _require_equal(name, "codecs", _decoders(existing["codecs"], one_byte), _decoders(incoming["codecs"], one_byte))
    check_same_meaning(name, existing, incoming)
    _require_equal(name, "fill value", _plain(existing["fill_value"]), _plain(incoming["fill_value"]))


def check_same_meaning(
    name: str, existing: Metadata, incoming: Metadata, *, ignore: Collection[str] = (), way_out: str = _LOAD_INSTEAD
) -> None:
    """Raise unless both arrays are packed, masked and measured alike, apart from the attributes in `ignore`."""
    for attribute in MEANING_ATTRIBUTES:
        if attribute not in ignore:
            _require_equal(name, attribute, _meaning(existing, attribute), _meaning(incoming, attribute), way_out)


def dimension_names(metadata: Metadata) -> list[str | None]:
    """One name for each axis; None where there is none."""
    return list(metadata.get("dimension_names") or [None] * len(metadata["shape"]))


def check_dimensions(name: str, existing: Metadata, incoming: Metadata) -> None:
    stored, new = dimension_names(existing), dimension_names(incoming)
    if stored != new:
        raise TxstoreError(
            f"Cannot add to {name!r}: the stored array has the dimensions {stored}, but the new data has {new}. "
            "The names and their order must match."
        )


def _cannot_write(name: str, dimension: str | None, wanted: slice) -> str:
    if wanted == slice(None):
        return f"Cannot write {name!r} along the whole of {dimension!r}"
    return f"Cannot write {name!r} into the region {wanted.start}:{wanted.stop} of {dimension!r}"


def _require_equal(name: str, what: str, stored: Any, new: Any, way_out: str = _LOAD_INSTEAD) -> None:
    if stored != new:
        raise TxstoreError(
            f"Cannot add to {name!r}: the stored array has {what} {stored!r}, but the new data has {new!r}, "
            f"so it would be misread. {way_out}"
        )


def _chunk_shape(metadata: Metadata) -> list[int]:
    return list(metadata["chunk_grid"]["configuration"]["chunk_shape"])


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


def _meaning(metadata: Metadata, attribute: str) -> Any:
    """An attribute's value, with the spellings that mean the same made equal."""
    value = _plain((metadata.get("attributes") or {}).get(attribute))
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if attribute == "calendar":
        return "standard" if value in (None, "gregorian") else str(value).lower()
    if attribute == "_FillValue" and isinstance(value, str) and len(value) == 12 and value.endswith("="):
        packed = base64.b64decode(value + "==")
        value = _plain(struct.unpack("<d", packed)[0]) if len(packed) == 8 else value
    neutral = {"scale_factor": 1, "add_offset": 0, "_FillValue": "NaN", "missing_value": "NaN"}
    return None if value == neutral.get(attribute) else value


def _plain(value: Any) -> Any:
    """A JSON value that compares sensibly: lists for tuples and NumPy arrays, and a NaN that equals itself."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
