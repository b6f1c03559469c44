"""Consolidated metadata: a group's *summary* of all the nodes below it, for readers that cannot list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from txstore._format.documents import canonical, parse_object
from txstore._format.keys import folder_prefix, join, split_document
from txstore._model.metadata import Metadata
from txstore._model.untrusted import dump_json

CONSOLIDATED = ".zmetadata"
"""Where Zarr v2 keeps it. In v3 it is a field of the group's own document."""


def summary_documents(group: Metadata, below: Iterable[tuple[str, Metadata]]) -> dict[str, Any]:
    """Return the document that holds a group's summary, by name. `below` has relative paths, each after its parent.

    It lists what zarr would find by listing: nodes of the group's format, that are reached through such groups.
    """
    members, groups = {}, {""}
    for path, node in below:
        if node.zarr_format == group.zarr_format and path.rpartition("/")[0] in groups:
            members[path] = node
            groups |= {path} if node.kind == "group" else set()
    if group.zarr_format == 3:
        # An empty summary tells zarr that it need not list a subgroup. Its members are in the flat list.
        listed = {
            path: _summarised(node.document, {}) if node.kind == "group" else node.document
            for path, node in members.items()
        }
        return {"zarr.json": _summarised(group.document, listed)}
    listed = {}
    for path, node in ({"": group} | members).items():
        listed[join(path, ".zgroup" if node.kind == "group" else ".zarray")] = without_summary(node.document)
        listed[join(path, ".zattrs")] = node.attributes
    return {CONSOLIDATED: {"metadata": listed, "zarr_consolidated_format": 1}}


def _summarised(document: dict[str, Any], listed: dict[str, Any]) -> dict[str, Any]:
    return document | {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": listed}}


def has_summary(key: str, document: dict[str, Any]) -> bool:
    name = key.rpartition("/")[2]
    return name == CONSOLIDATED or (name == "zarr.json" and bool(document.get("consolidated_metadata")))


def without_summary(document: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in document.items() if field != "consolidated_metadata"}


def without_stale_summaries(documents: dict[str, bytes]) -> dict[str, bytes]:
    """Drop consolidated metadata that later commits have overtaken. Readers would trust it over the nodes' own."""
    parsed = {key: parse_object(data) or {} for key, data in documents.items()}
    kept = dict(documents)
    for key, document in parsed.items():
        path, _, name = key.rpartition("/")
        if not has_summary(key, document):
            continue
        prefix = folder_prefix(path)
        below = {other.removeprefix(prefix): item for other, item in parsed.items() if other.startswith(prefix)}
        if name == CONSOLIDATED:
            if _digest(document) != _digest({"metadata": {k: v for k, v in below.items() if split_document(k)}}):
                del kept[key]
            continue
        nodes = {
            other.removesuffix("/zarr.json"): item for other, item in below.items() if other.endswith("/zarr.json")
        }
        if _digest(document["consolidated_metadata"]) != _digest({"metadata": nodes}):
            kept[key] = dump_json(without_summary(document))
    return kept


def _digest(summary: Any) -> str | None:
    listed = summary.get("metadata") if isinstance(summary, dict) else None
    if not isinstance(listed, dict):
        return None
    return canonical({key: without_summary(item) for key, item in listed.items() if item and isinstance(item, dict)})
