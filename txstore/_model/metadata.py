"""A node's Zarr documents, parsed as far as txstore needs: kind, shape, grid, codecs, key spelling and attributes.

Parsing never fails, since a store must keep whatever it is given. What a document does not say validly is None.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from txstore._format.documents import Documents, canonical, parse_object
from txstore._format.keys import MAX_RANK, Coords, Layout, Spelling
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.codecs import Codec, name_and_settings, only_sharding, v2_chain, v3_chain
from txstore._model.grid import Grid, whole_numbers
from txstore._model.untrusted import dump_json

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
    """What a node's documents say. `kind` is None where they describe neither an array nor a group."""

    kind: Literal["array", "group"] | None = None
    zarr_format: int | None = None
    document: dict[str, Any] = field(default_factory=dict)
    """The main document: zarr.json, .zarray or .zgroup."""
    attributes: dict[str, Any] = field(default_factory=dict)
    verbatim: Documents | None = field(default=None, compare=False, repr=False)
    """The bytes that it was parsed from, unless it was made in memory."""

    @classmethod
    def of_group(cls, zarr_format: int, attributes: Mapping[str, Any]) -> Metadata:
        document = {"zarr_format": 3, "node_type": "group"} if zarr_format == 3 else {"zarr_format": 2}
        return cls("group", zarr_format, document).with_attributes(attributes)

    @property
    def shape(self) -> Coords | None:
        return whole_numbers(self.document.get("shape")) if self.kind == "array" else None

    @property
    def dimension_names(self) -> tuple[str | None, ...]:
        """Name each axis, as Zarr v3 does or as xarray does in v2. An axis without a valid name has None."""
        rank = len(self.shape or ())
        names = self.document.get("dimension_names") or self.attributes.get(DIMENSIONS_ATTRIBUTE)
        if not isinstance(names, list) or len(names) != rank:
            return (None,) * rank
        return tuple(name if name and isinstance(name, str) else None for name in names)

    @property
    def dimensions(self) -> list[tuple[str, int]]:
        """The name and length of each axis that has a name."""
        return [(name, length) for name, length in zip(self.dimension_names, self.shape or (), strict=True) if name]

    @property
    def layout(self) -> Layout | None:
        """The form of an array's chunk keys. None for a group, or for a key encoding that we do not know."""
        shape = self.shape
        if shape is None or len(shape) > MAX_RANK:
            return None
        if self.zarr_format == 2:
            name, separator = "v2", self.document.get("dimension_separator") or "."
        else:
            name, settings = name_and_settings(self.document.get("chunk_key_encoding"))
            separator = settings.get("separator", "/" if name == "default" else ".")
        spelling = _SPELLINGS.get((name, str(separator)))
        return spelling and Layout.of(len(shape), spelling)

    @cached_property
    def grid(self) -> Grid | None:
        """How an array is cut into stored chunks. None for a group, or for a kind of grid that we do not know."""
        shape = self.shape
        if shape is None:
            return None
        if self.zarr_format == 2:
            return Grid.parse(shape, "regular", {"chunk_shape": self.document.get("chunks")})
        return Grid.parse(shape, *name_and_settings(self.document.get("chunk_grid")))

    @property
    def chunk_counts(self) -> Coords:
        """The number of chunks along each axis, for an array that is known to have a grid."""
        return self.grid_shape or ()

    @property
    def chunk_shape(self) -> Coords | None:
        return self.grid.chunk_shape if self.grid else None

    @cached_property
    def inner_shape(self) -> Coords | None:
        """The shape of the chunks within a shard, or None unless they can be read one by one."""
        try:
            sharding = only_sharding(self.codecs)
        except ValueError:  # malformed codecs, which reading will report
            return None
        lengths = sharding and whole_numbers(sharding.settings.get("chunk_shape"), 1)
        return lengths if lengths and len(lengths) == len(self.shape or ()) else None

    @property
    def grid_shape(self) -> Coords | None:
        return self.grid.counts if self.grid else None

    @property
    def codecs(self) -> list[Codec]:
        """An array's codecs, in the order in which they encode. Raises ValueError if they are malformed."""
        return v2_chain(self.document) if self.zarr_format == 2 else v3_chain(self.document.get("codecs", []))

    def extends(self, earlier: Metadata) -> bool:
        """Say whether this array reads the chunks of an earlier one as that did, and is nowhere shorter."""

        def reading(array: Metadata) -> str:
            fields = {name: value for name, value in array.document.items() if name not in ("shape", "attributes")}
            return canonical([fields, [array.attributes.get(name) for name in MEANING_ATTRIBUTES]])

        if self.shape is None or earlier.shape is None or len(self.shape) != len(earlier.shape):
            return False
        return all(map(operator.ge, self.shape, earlier.shape)) and reading(self) == reading(earlier)

    def with_attributes(self, attributes: Mapping[str, Any]) -> Metadata:
        """Return the same node with these attributes in place of its own."""
        document = self.document if self.zarr_format == 2 else self.document | {"attributes": dict(attributes)}
        return Metadata(self.kind, self.zarr_format, document, dict(attributes))

    def with_shape(self, shape: Coords) -> Metadata:
        return Metadata(self.kind, self.zarr_format, self.document | {"shape": list(shape)}, self.attributes)

    def to_documents(self) -> Documents:
        """Return the documents to store for it: the very bytes that it was parsed from, if it was."""
        if self.verbatim is not None:
            return self.verbatim
        if self.zarr_format == 2:
            documents = {".zarray" if self.kind == "array" else ".zgroup": self.document, ".zattrs": self.attributes}
        else:
            documents = {"zarr.json": self.document}
        return {name: dump_json(document) for name, document in documents.items()}


def parse_metadata(documents: Documents) -> Metadata:
    """Parse a node's documents. Where it has those of both Zarr formats, v3 counts, as it does for zarr."""
    document = parse_object(documents.get("zarr.json"))
    if document is not None and document.get("node_type") in ("array", "group"):
        attributes = document.get("attributes")
        attributes = attributes if isinstance(attributes, dict) else {}
        return Metadata(document["node_type"], 3, document, attributes, documents)
    attributes = parse_object(documents.get(".zattrs")) or {}
    if (document := parse_object(documents.get(".zarray"))) is not None:
        return Metadata("array", 2, document, attributes, documents)
    if (document := parse_object(documents.get(".zgroup"))) is not None:
        return Metadata("group", 2, document, attributes, documents)
    return Metadata(attributes=attributes)
