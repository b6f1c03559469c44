"""The groups and arrays of an input: its metadata documents, checked, and converted where that is asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from zarr.registry import get_codec_class

from txstore._errors import Message, Option, TxstoreError
from txstore._format.documents import Documents, parse_object
from txstore._format.keys import ancestors, join
from txstore._ingest.destination import Destination
from txstore._model import limits
from txstore._model.array_info import codecs_of, refuse_pickle
from txstore._model.dtypes import NoV3FormError
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.untrusted import brief, dump_json, parse_document, reading, require_plain_path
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


InputNodes = Mapping[str, Metadata]
"""An input's groups and arrays, by their paths in it."""


class Converted(NamedTuple):
    """A node as it will be stored, and what rewrites its chunks if those need converting too."""

    metadata: Metadata
    recoder: Recoder | None = None


def read_nodes(documents: Documents, input_name: str, *, prefer_format: int = 3) -> dict[str, Metadata]:
    """Return the nodes that an input's documents describe. Where a node has both formats, one is chosen."""
    by_path: dict[str, dict[str, bytes]] = {}
    for key, data in documents.items():
        require_plain_path(key)
        path, _, name = key.rpartition("/")
        by_path.setdefault(path, {})[name] = data
    nodes = {path: _read_node(path, found, input_name, prefer_format) for path, found in sorted(by_path.items())}
    for path in nodes:
        for parent in ancestors(path):
            if parent in nodes and nodes[parent].kind == "array":
                raise TxstoreError(f"Cannot import {input_name}: the node {path!r} is inside the array {parent!r}.")
    return nodes


def read_for_import(
    destination: Destination, documents: Documents, name: str, zarr_format: int | None, mask_fill_value: bool | None
) -> tuple[InputNodes, dict[str, Converted]]:
    """Return an input's nodes as it gives them, and as they will be stored.

    By default they become Zarr v3. The exception is OME-Zarr 0.4 or earlier, which is defined only on v2.
    """
    if not documents:
        raise TxstoreError(
            f"There is nothing to import: {name} holds no Zarr metadata (.zgroup, .zarray or zarr.json)."
        )
    nodes = read_nodes(documents, name, prefer_format=zarr_format or 3)
    images = [path for path, node in nodes.items() if _has_old_ome_attributes(node)]
    if zarr_format is None:
        stored = (destination.existing(destination.path(path)) for path in arrays_of(nodes))
        is_ome = not all(_only_resembles_ome(nodes[path]) for path in images)
        stays = is_ome and (destination.overwrite or not any(array.zarr_format == 3 for array in stored))
        zarr_format = 2 if stays else 3
    if zarr_format not in (2, 3):
        raise TxstoreError(f"zarr_format must be 2 or 3, not {zarr_format!r}.")
    if zarr_format == 2:
        return nodes, {path: Converted(node) for path, node in nodes.items()}
    if images:
        destination.notes.append(
            Message(
                f"The source's group '/{images[0]}' has attributes of OME-Zarr 0.4 or earlier, which viewers look "
                "for only in Zarr v2. It is now in Zarr v3. To keep it as it is, import it with ",
                Option("zarr_format", 2),
                ".",
            )
        )
    return nodes, {path: _in_v3(path, node, mask_fill_value) for path, node in nodes.items()}


def arrays_of(nodes: InputNodes) -> dict[str, Metadata]:
    return {path: node for path, node in nodes.items() if node.kind == "array"}


def _has_old_ome_attributes(node: Metadata) -> bool:
    is_v2_group = node.kind == "group" and node.zarr_format == 2
    return is_v2_group and any(isinstance(node.attributes.get(name), kind) for name, kind in _OME_ATTRIBUTES.items())


def _only_resembles_ome(group: Metadata) -> bool:
    """Say whether it claims version 0.4 without the two axes of type "space" that every such image has."""

    def is_image(entry: Any) -> bool:
        if not isinstance(entry, dict) or entry.get("version") != "0.4" or not isinstance(entry.get("axes"), list):
            return True
        return sum(isinstance(axis, dict) and axis.get("type") == "space" for axis in entry["axes"]) >= 2

    entries = group.attributes.get("multiscales")
    return isinstance(entries, list) and not any(map(is_image, entries))


def _read_node(path: str, found: dict[str, bytes], input_name: str, prefer_format: int) -> Metadata:
    in_v3 = "zarr.json" in found and (prefer_format == 3 or not found.keys() & {".zarray", ".zgroup"})
    if in_v3:
        main = "zarr.json"
    elif ".zarray" in found:
        main = ".zarray"
    else:
        main, found = ".zgroup", {".zgroup": dump_json({"zarr_format": 2}), **found}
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
    return metadata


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


def _in_v3(path: str, node: Metadata, mask_fill_value: bool | None) -> Converted:
    if node.zarr_format == 3:
        _check_v3_codecs(path, node)
        return Converted(node)
    if node.kind == "group":
        return Converted(Metadata.of_group(3, node.attributes))
    with reading(f"the metadata of the array {path!r}"):
        try:
            document, recoder = convert_array(node, mask_fill_value)
        except NoV3FormError as reason:
            raise no_v3_form(path, str(reason)) from None
    return Converted(parse_metadata({"zarr.json": dump_json(document)}), recoder)


def no_v3_form(path: str, reason: str) -> TxstoreError:
    return TxstoreError(
        Message(
            f"The array {path!r} has no faithful Zarr v3 form: {reason}. Import with ",
            Option("zarr_format", 2),
            " to keep its v2 metadata as it is.",
        )
    )


def _check_v3_codecs(path: str, node: Metadata) -> None:
    """Refuse a codec that zarr does not know. An extension data type is left alone, as it may bring its own."""
    if not str(node.document.get("data_type")).startswith(_CORE_TYPES):
        return
    for name in (codec.spelled for codec in codecs_of(path, node)):
        try:
            get_codec_class(name)
        except Exception as error:  # zarr's versions differ in what they raise, and so do plug-ins that fail to load
            raise TxstoreError(
                f"The array {path!r} uses the codec {name!r}, which zarr does not know. Install the package "
                "that provides it. `txstore commit` stores a Zarr folder without looking at its codecs."
            ) from error
