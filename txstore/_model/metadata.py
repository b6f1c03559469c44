"""The little that txstore reads from Zarr's metadata documents: kinds, shapes, grids, key spellings and attributes."""

from __future__ import annotations

import bisect
import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from txstore._format.keys import MAX_RANK, Coords, Layout, Spelling

Documents = Mapping[str, bytes]
"""A node's metadata documents, verbatim, by name."""

MEANING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "units", "calendar")
"""Attributes that change what an array's stored numbers mean."""

DIMENSIONS_ATTRIBUTE = "_ARRAY_DIMENSIONS"
"""Where xarray names an array's dimensions in Zarr v2."""

_SPELLINGS: dict[tuple[str, str], Spelling] = {
    ("default", "/"): "c/",
    ("default", "."): "c.",
    ("v2", "."): ".",
    ("v2", "/"): "/",
}


@dataclass(frozen=True)
class Metadata:
    """A node's documents, parsed. `kind` is None where they describe neither an array nor a group."""

    kind: Literal["array", "group"] | None = None
    zarr_format: int | None = None
    document: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Coords | None:
        return _integers(self.document.get("shape"), 0) if self.kind == "array" else None

    @property
    def dimensions(self) -> list[tuple[str, int]]:
        """The name and length of each dimension that has a name."""
        named = zip(declared_dimensions(self.document, self.attributes), self.shape or (), strict=False)
        return [(name, length) for name, length in named if name and isinstance(name, str)]

    @property
    def layout(self) -> Layout | None:
        """The form of the chunk keys. None for a group, or for a key encoding that we do not know."""
        shape = self.shape
        if shape is None or len(shape) > MAX_RANK:
            return None
        if self.zarr_format == 2:
            name, separator = "v2", self.document.get("dimension_separator") or "."
        else:
            name, configuration = _named(self.document.get("chunk_key_encoding"))
            separator = configuration.get("separator", "/" if name == "default" else ".")
        spelling = _SPELLINGS.get((name, str(separator)))
        return spelling and Layout.of(len(shape), spelling)

    @property
    def chunk_shape(self) -> Coords | None:
        """The shape of each stored chunk (a shard, in a sharded array), if the grid is regular."""
        name, configuration = _named(self.document.get("chunk_grid"))
        if self.zarr_format == 2:
            lengths = _integers(self.document.get("chunks"), 0)
        else:
            lengths = _integers(configuration.get("chunk_shape"), 0) if name == "regular" else None
        if lengths is None or self.shape is None or len(lengths) != len(self.shape):
            return None
        return tuple(max(length, 1) for length in lengths)

    @property
    def edges(self) -> list[list[tuple[int, int | None]]] | None:
        """For each axis, runs of (chunk length, count); a count of None goes on for ever. None for an unknown grid."""
        if (regular := self.chunk_shape) is not None:
            return [[(length, None)] for length in regular]
        name, configuration = _named(self.document.get("chunk_grid"))
        axes = configuration.get("chunk_shapes")
        if name != "rectilinear" or self.shape is None or not isinstance(axes, list) or len(axes) != len(self.shape):
            return None
        edges = [_axis_edges(axis) for axis in axes]
        return edges if all(edges) else None

    def chunk_at(self, axis: int, element: int) -> int | None:
        """Which chunk along an axis holds an element. None if the grid is of an unknown kind."""
        edges = self.edges
        if edges is None:
            return None
        runs = edges[axis]
        ends = list(itertools.accumulate(length * (count or element + 1) for length, count in runs))
        at = bisect.bisect_right(ends, element)
        before = sum(count or 0 for _, count in runs[:at])
        return before if at == len(runs) else before + (element - (ends[at - 1] if at else 0)) // runs[at][0]

    @property
    def grid_shape(self) -> Coords | None:
        """The number of chunks along each axis."""
        if self.shape is None or self.edges is None:
            return None
        return tuple((self.chunk_at(axis, size - 1) or 0) + 1 if size else 0 for axis, size in enumerate(self.shape))


def parse_metadata(documents: Documents) -> Metadata:
    document = parse_object(documents.get("zarr.json"))
    if document is not None and document.get("node_type") in ("array", "group"):
        attributes = document.get("attributes")
        return Metadata(document["node_type"], 3, document, attributes if isinstance(attributes, dict) else {})
    attributes = parse_object(documents.get(".zattrs")) or {}
    if (document := parse_object(documents.get(".zarray"))) is not None:
        return Metadata("array", 2, document, attributes)
    if (document := parse_object(documents.get(".zgroup"))) is not None:
        return Metadata("group", 2, document, attributes)
    return Metadata(attributes=attributes)


def parse_object(data: bytes | None) -> dict[str, Any] | None:
    """The JSON object in a document, or None if it holds something else."""
    if data is None:
        return None
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        try:
            value = json.loads(data)  # slower, but accepts the NaN and Infinity that Zarr writes
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def declared_dimensions(document: Mapping[str, Any], attributes: Mapping[str, Any]) -> list[Any]:
    """An array's dimension names, as Zarr v3 gives them or as xarray does in v2. Empty if it has none."""
    names = document.get("dimension_names") or attributes.get(DIMENSIONS_ATTRIBUTE)
    return names if isinstance(names, list) else []


def meaning_attributes(names: Iterable[str]) -> set[str]:
    return set(names).intersection(MEANING_ATTRIBUTES)


def canonical(value: Any) -> str:
    """A form in which equal JSON values are equal: NaN equals NaN, and 1 differs from true."""
    return json.dumps(value, sort_keys=True)


def _named(value: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, dict):
        return str(value), {}
    configuration = value.get("configuration")
    return str(value.get("name")), configuration if isinstance(configuration, dict) else {}


def _integers(value: Any, least: int) -> Coords | None:
    valid = isinstance(value, list) and all(type(item) is int and least <= item < 2**63 for item in value)
    return tuple(value) if valid else None


def _axis_edges(axis: Any) -> list[tuple[int, int | None]]:
    if not isinstance(axis, list):
        return [(axis, None)] if _integers([axis], 1) else []
    runs: list[tuple[int, int | None]] = []
    for item in axis:
        pair = _integers(item if isinstance(item, list) else [item, 1], 1)
        if pair is None or len(pair) != 2:
            return []
        if runs and runs[-1][0] == pair[0]:
            runs[-1] = (pair[0], (runs[-1][1] or 0) + pair[1])
        else:
            runs.append((pair[0], pair[1]))
    return runs
