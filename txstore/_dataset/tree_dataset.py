"""A Dataset over a tree of nodes: a snapshot, a draft, or the result of a merge that is still being judged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from txstore._arrays.source import ChunkSource
from txstore._dataset.dataset import Dataset, Labelling
from txstore._format.documents import Documents
from txstore._format.envelope import Kind
from txstore._format.keys import Coords, Layout, folder_prefix
from txstore._format.records import Node, Run, Value
from txstore._format.rows import Ints, Rows
from txstore._model.route import as_slice
from txstore._model.values import Values
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.table import SortedMapping, Table
from txstore._tree.tree import Tree

if TYPE_CHECKING:
    from txstore._dataset.array import Array

Nodes = SortedMapping[Node]


class TreeDataset(Dataset):
    """It can only be read."""

    def __init__(self, connection: Connection, nodes: Nodes) -> None:
        super().__init__()
        self.connection = connection
        self.nodes = nodes
        self._labels: dict[str, Values] = {}

    def read_labels(self, coordinate: Array, positions: Ints | None = None) -> Values:
        """Return a coordinate's numbers, all or at some positions. Arrays share them, so all are read only once."""
        path = coordinate.info.path
        if path not in self._labels and positions is not None:
            return coordinate.read((as_slice(positions),))
        if path not in self._labels:
            self._labels[path] = coordinate.read()
        return self._labels[path] if positions is None else self._labels[path][positions]

    def labels_node(self, labelling: Labelling) -> Node | None:
        """Return the node that holds a set of labels, or None if this version has no such labels."""
        path = self.array_of(labelling)
        return self.nodes.get(path) if labelling in self.labellings_in(path) else None

    def paths_below(self, group: str) -> Iterator[str]:
        return (path for path, _ in self.nodes.items(folder_prefix(group)))

    def chunks(self, path: str, layout: Layout) -> ChunkSource:
        return _NodeChunks(self.connection, path, self.nodes.get(path))

    def zarr_store(self) -> Any:
        from txstore._dataset.tree_store import TreeStore  # it needs zarr, which is slow to import

        return TreeStore(self._tree(), self.connection.values)

    def _documents(self, path: str) -> Documents:
        node = self.nodes.get(path)
        return node.documents if node else {}

    def _list(self, group: str) -> Iterable[str]:
        return (path for path, _ in self._tree().subtree(group, depth=1) if path != group)

    def _tree(self) -> Tree:
        reader = self.connection.reader
        return Tree(reader, self.nodes, Table(reader, Kind.VALUE_TABLE))


class _NodeChunks(ChunkSource):
    def __init__(self, connection: Connection, path: str, node: Node | None) -> None:
        super().__init__(connection, path)
        self._node = node

    def _runs(self) -> Sequence[Run]:
        return index.runs_of(self._node)

    def find(self, coords: Coords) -> Value | None:
        return index.lookup(self._connection.reader, self._runs(), coords)

    def locate(self, axes: Ints) -> Rows:
        return index.take_in_any_order(self._connection.reader, self._runs(), axes)
