"""The groups and arrays of an input: its metadata documents, checked, and converted where that is asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from zarr.registry import get_codec_class

from txstore._errors import Message, Option, TxstoreError
from txstore._format.documents import Documents, parse_object
from txstore._format.keys import Coords, ancestors, join
from txstore._model import limits
from txstore._model.array_info import codecs_of, refuse_pickle
from txstore._model.dtypes import NoV3FormError
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.untrusted import brief, check_key, dump_json, parse_document, reading
from txstore._model.v2_codecs import Recoder
from txstore._model.v2_to_v3 import convert_array

_CORE_TYPES = ("bool", "int", "uint", "float", "complex", "string")
_OME_ATTRIBUTES = {
    "multiscales": list,
    "image-label": dict,
    "plate": dict,
    "well": dict,
    "bioformats2raw.layout": int,
}


@dataclass(frozen=True)
class InputNode:
    """A group or an array. `given` is what the input says of it, and `documents` is what will be stored."""

    path: str
    given: Metadata
    documents: Documents
    recoder: Recoder | None = None

    @cached_property
    def grid(self) -> Coords:
        return self.given.grid_shape or ()

    @cached_property
    def stored(self) -> Metadata:
        return self.given if self.is_stored_already else parse_metadata(self.documents)

    @property
    def is_stored_already(self) -> bool:
        """A table may bring chunks for an array that it does not describe."""
        return not self.documents


InputNodes = Mapping[str, InputNode]


def read_nodes(documents: Documents, input_name: str, *, prefer_format: int = 3) -> dict[str, InputNode]:
    """The nodes that an input's documents describe, by path. Where a node has both formats, one is chosen."""
    by_path: dict[str, dict[str, bytes]] = {}
    for key, data in documents.items():
        check_key(key)
        path, _, name = key.rpartition("/")
        by_path.setdefault(path, {})[name] = data
    nodes = {path: _read_node(path, found, input_name, prefer_format) for path, found in sorted(by_path.items())}
    for path in nodes:
        for parent in ancestors(path):
            if parent in nodes and nodes[parent].given.kind == "array":
                raise TxstoreError(f"Cannot import {input_name}: the node {path!r} is inside the array {parent!r}.")
    return nodes


def convert_nodes(nodes: InputNodes, zarr_format: int, mask_fill_value: bool | None) -> dict[str, InputNode]:
    if zarr_format not in (2, 3):
        raise TxstoreError(f"zarr_format must be 2 or 3, not {zarr_format!r}.")
    if zarr_format == 2:
        return dict(nodes)
    return {path: _in_v3(node, mask_fill_value) for path, node in nodes.items()}


def old_ome_groups(nodes: InputNodes) -> list[InputNode]:
    """Those with the attributes of OME-Zarr 0.4 or earlier, which is defined only on Zarr v2."""
    groups = (node for node in nodes.values() if node.given.kind == "group" and node.given.zarr_format == 2)
    return [
        group
        for group in groups
        if any(isinstance(group.given.attributes.get(name), kind) for name, kind in _OME_ATTRIBUTES.items())
    ]


def only_resembles_ome(group: InputNode) -> bool:
    """Whether it claims version 0.4 without the two axes of type "space" that every image of that version has."""

    def is_image(entry: Any) -> bool:
        if not isinstance(entry, dict) or entry.get("version") != "0.4" or not isinstance(entry.get("axes"), list):
            return True
        return sum(isinstance(axis, dict) and axis.get("type") == "space" for axis in entry["axes"]) >= 2

    entries = group.given.attributes.get("multiscales")
    return isinstance(entries, list) and not any(map(is_image, entries))


def arrays_of(nodes: InputNodes) -> list[InputNode]:
    return [node for node in nodes.values() if node.given.kind == "array"]


def empty_group(zarr_format: int | None) -> Documents:
    if zarr_format == 2:
        return {".zgroup": dump_json({"zarr_format": 2})}
    return {"zarr.json": dump_json({"zarr_format": 3, "node_type": "group", "attributes": {}})}


def _read_node(path: str, found: dict[str, bytes], input_name: str, prefer_format: int) -> InputNode:
    in_v3 = "zarr.json" in found and (prefer_format == 3 or not found.keys() & {".zarray", ".zgroup"})
    if in_v3:
        main = "zarr.json"
    elif ".zarray" in found:
        main = ".zarray"
    else:
        main, found = ".zgroup", {**empty_group(2), **found}
    documents = {name: found[name] for name in ([main] if in_v3 else [main, ".zattrs"]) if name in found}
    for name, data in documents.items():
        parsed = parse_document(data, f"{join(path, name)} in {input_name}")
        # Consolidated metadata would go stale at the first change, and zarr reads JSON only as plain UTF-8.
        stale = name != ".zattrs" and parsed.pop("consolidated_metadata", None) is not None
        if stale or not data.lstrip().startswith(b"{") or b"\0" in data:
            documents[name] = dump_json(parsed)
    metadata, where = parse_metadata(documents), f"{join(path, main)} in {input_name}"
    declared = (parse_object(documents[main]) or {}).get("zarr_format")
    if declared != (3 if in_v3 else 2):
        raise TxstoreError(
            f"Cannot import {where}: its zarr_format is {brief(declared)}. Only the released formats 2 and 3 can be "
            "imported, not drafts of them. Rewrite the data with the library that made it."
        )
    if metadata.kind is None:
        raise TxstoreError(f"Cannot import {where}: its node_type is neither 'array' nor 'group'.")
    if metadata.kind == "array":
        _check_array(path, metadata, where)
    return InputNode(path, metadata, documents)


def _check_array(path: str, array: Metadata, where: str) -> None:
    refuse_pickle(path, array)
    document, grid = array.document, array.grid_shape
    required = ("dtype",) if array.zarr_format == 2 else ("data_type", "fill_value", "codecs")
    if missing := [field for field in required if field not in document]:
        raise TxstoreError(f"Cannot import {where}: it has no {missing[0]}.")
    if grid is None or array.layout is None:
        raise TxstoreError(
            f"Cannot import {where}: its shape {brief(document.get('shape'))}, chunks "
            f"{brief(document.get('chunks', document.get('chunk_grid')))} and chunk key encoding do not make a grid."
        )
    if any(size and not chunk for size, chunk in zip(document["shape"], document.get("chunks") or (), strict=False)):
        raise TxstoreError(f"Cannot import {where}: its chunks {document['chunks']} are empty, but the array is not.")
    if math.prod(max(count, 1) for count in grid) > limits.GRID_CHUNKS:
        raise TxstoreError(
            f"Cannot import {where}: its grid {grid} is over the limit of {limits.GRID_CHUNKS:,} chunks."
        )


def _in_v3(node: InputNode, mask_fill_value: bool | None) -> InputNode:
    if node.given.zarr_format == 3:
        _check_v3_codecs(node)
        return node
    if node.given.kind == "group":
        document = {"zarr_format": 3, "node_type": "group", "attributes": node.given.attributes}
        return replace(node, documents={"zarr.json": dump_json(document)})
    with reading(f"the metadata of the array {node.path!r}"):
        try:
            document, recoder = convert_array(node.given, mask_fill_value)
        except NoV3FormError as reason:
            raise no_v3_form(node.path, str(reason)) from None
    return replace(node, documents={"zarr.json": dump_json(document)}, recoder=recoder)


def no_v3_form(path: str, reason: str) -> TxstoreError:
    return TxstoreError(
        Message(
            f"The array {path!r} has no faithful Zarr v3 form: {reason}. Import with ",
            Option("zarr_format", 2),
            " to keep its v2 metadata as it is.",
        )
    )


def _check_v3_codecs(node: InputNode) -> None:
    """Fail now, not at the first read. An extension data type is left alone, since it may bring its own codecs."""
    if not str(node.given.document.get("data_type")).startswith(_CORE_TYPES):
        return
    for name in (codec.spelled for codec in codecs_of(node.path, node.given)):
        try:
            get_codec_class(name)
        except Exception as error:  # zarr's versions differ in what they raise, and so do plug-ins that fail to load
            raise TxstoreError(
                f"The array {node.path!r} uses the codec {name!r}, which zarr does not know. Install the package "
                "that provides it. `txstore commit` stores a Zarr folder without looking at its codecs."
            ) from error
