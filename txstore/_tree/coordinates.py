"""Fetching a group's small coordinate arrays together. xarray reads them one after another once it has listed it."""

from __future__ import annotations

import json
from collections.abc import Iterable

from txstore._format import keys
from txstore._format.records import Native, Node, Totals
from txstore._model.cf import is_coordinate
from txstore._model.metadata import parse_metadata
from txstore._tree import index
from txstore._tree.tree import Tree

_MOST_MEMBERS = 2000
_MOST_ARRAYS = 16
_MOST_CHUNKS = 8
_MOST_BYTES = 256 << 10


def prefetch_coordinates(tree: Tree, group: str, members: list[str]) -> None:
    nodes = ((name, tree.nodes.get(keys.join(group, name))) for name in members[:_MOST_MEMBERS])
    found = [node for name, node in nodes if node and _is_small_coordinate(name, node)][:_MOST_ARRAYS]

    def native_chunks(node: Node) -> Iterable[Native]:
        values = [rows.value(row) for rows in index.scan(tree.reader, index.runs_of(node)) for row in range(len(rows))]
        return (value for value in values if isinstance(value, Native))

    if found:
        tree.reader.expect(value for chunks in tree.reader.storage.map(native_chunks, found) for value in chunks)


def _is_small_coordinate(name: str, node: Node) -> bool:
    quoted = json.dumps(name).encode()
    if not (node.index and node.index.layout.rank == 1 and any(quoted in data for data in node.documents.values())):
        return False
    totals = sum((span.totals for run in node.index.runs for span in run), Totals())
    is_small = totals.rows <= _MOST_CHUNKS and 0 < totals.native_bytes <= _MOST_BYTES
    return is_small and is_coordinate(name, parse_metadata(node.documents).dimension_names)
