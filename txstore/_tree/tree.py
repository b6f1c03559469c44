"""A snapshot's contents as Zarr sees them: keys and values.

Each key has one *home*, the place where it is kept. A metadata document lives in its node, a chunk in the deepest index
that can spell it, and any other key in the table of values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from txstore._format import keys
from txstore._format.envelope import Kind
from txstore._format.keys import Coords
from txstore._format.records import Index, Inline, Node, Roots, Value
from txstore._format.rows import Rows
from txstore._objects.reader import ObjectReader
from txstore._tree import index
from txstore._tree.table import SortedMapping, Table

V = TypeVar("V")
Differences = tuple[Iterable[tuple[str, Node | None, Node | None]], Iterable[tuple[str, Value | None, Value | None]]]
"""The nodes and the other keys that are not stored alike in two trees, each with its old and its new version."""


class ChunkHome(NamedTuple):
    """Where a chunk's key belongs: the array's path and index, and the coordinates. The chunk need not exist."""

    path: str
    index: Index  # type: ignore[assignment]
    coords: Coords

    def look_up(self, reader: ObjectReader) -> Value | None:
        return index.lookup(reader, self.index.runs, self.coords)


class Tree:
    """Reads and lists keys, given a table of nodes and a table of values. Snapshots and drafts are both trees."""

    def __init__(self, reader: ObjectReader, nodes: SortedMapping[Node], values: SortedMapping[Value]) -> None:
        self.reader = reader
        self.nodes = nodes
        self.values = values
        self._last_path: str | None = None
        self._busy_array: tuple[str, str, Index] | None = None
        """The key prefix, path and index of an array that is in constant use, and has no nodes below it."""

    def chunk_home(self, key: str) -> ChunkHome | None:
        """Return a key's home if it is a chunk of some array, and otherwise None.

        This is `search_chunk_home` with a shortcut for an array that is asked about again and again. Keeping the
        shortcut changes the tree, so on a draft the caller needs the session's lock.
        """
        if (busy := self._busy_array) and key.startswith(busy[0]):
            coords = busy[2].layout.parse(key[len(busy[0]) :])
            if coords is not None:
                return ChunkHome(busy[1], busy[2], coords)
        if home := self.search_chunk_home(key):
            if home.path == self._last_path and all(below == home.path for below, _ in self.subtree(home.path)):
                self._busy_array = keys.folder_prefix(home.path), home.path, home.index
            self._last_path = home.path
        return home

    def search_chunk_home(self, key: str) -> ChunkHome | None:
        """Find the deepest array whose index can spell a key, or return None. It changes nothing."""
        for path, name in keys.chunk_splits(key):
            node = self.nodes.get(path)
            if node and node.index and (coords := node.index.layout.parse(name)) is not None:
                return ChunkHome(path, node.index, coords)
        return None

    def get(self, key: str) -> Value | None:
        """Return a key's value from its home, or None if the key is absent."""
        if home := self.chunk_home(key):
            return home.look_up(self.reader)
        if document := keys.split_document(key):
            node = self.nodes.get(document[0])
            data = node.documents.get(document[1]) if node else None
            return None if data is None else Inline(data)
        return self.values.get(key)

    def subtree(self, path: str, depth: int | None = None) -> Iterator[tuple[str, Node]]:
        """Yield the nodes at and below a path, with their paths. With `depth`, go at most that many levels below."""
        if (path or depth == 0) and (node := self.nodes.get(path)):
            yield path, node
        prefix = keys.folder_prefix(path)
        if depth is None:
            yield from self.nodes.items(prefix)
        elif depth:
            yield from _down_to(self.nodes, prefix, depth)

    def enclosing_indexes(self, folder: str) -> Iterator[tuple[str, Index, Coords]]:
        """Yield the arrays above a folder that can have chunks in it, as `air` can in `air/c/3`.

        Each comes as its path, its index, and the leading coordinates of the chunks in that folder.
        """
        for path in keys.ancestors(folder):
            node = self.nodes.get(path)
            if node and node.index and (within := folder[len(keys.folder_prefix(path)) :]):
                leading = node.index.layout.parse_folder(within)
                if leading is not None:
                    yield path, node.index, leading

    def keys(self, prefix: str = "", *, chunks: bool = True) -> Iterator[str]:
        """Yield every key that begins with a prefix, which need not end at a slash. They are not sorted."""
        folder = prefix.rpartition("/")[0]
        if prefix and (node := self.nodes.get(folder)):
            yield from (key for key in self._keys_of(folder, node, chunks) if key.startswith(prefix))
        for path, node in self.nodes.items(prefix):
            yield from self._keys_of(path, node, chunks)
        yield from (key for key, _ in self.values.items(prefix))
        for path, enclosing, leading in self.enclosing_indexes(folder) if chunks else ():
            yield from (key for key in self._chunk_keys(path, enclosing, leading) if key.startswith(prefix))

    def children(self, folder: str) -> list[str]:
        """Return the sorted names of the keys and folders that are directly in a folder."""
        prefix = keys.folder_prefix(folder)
        names = set(_child_names(self.nodes, prefix, self._has_keys)) - {""}
        names.update(_child_names(self.values, prefix, lambda _: True))
        indexes = list(self.enclosing_indexes(folder))
        if node := self.nodes.get(folder):
            names.update(node.documents)
            if node.index and node.index.layout.spelling == "c/":
                names.update(["c"] if index.has_chunks(self.reader, node.index.runs) else [])
            elif node.index:
                indexes.append((folder, node.index, ()))
        for _, found, leading in indexes:
            for rows in index.scan(self.reader, found.runs, leading):
                if found.layout.spelling[-1] == "/":
                    names.update(map(str, np.unique(rows.axes[len(leading)]).tolist()))
                else:
                    names.update(chunk_keys("", found, rows))
        return sorted(names)

    def size(self, folder: str, size_of: Callable[[Value], int]) -> int:
        """Add up the bytes of all the values below a folder, from the totals in the indexes where possible.

        `size_of` is asked about the keys in the table of values, and about chunks whose length is not stored.
        """
        total = sum(size_of(value) for _, value in self.values.items(keys.folder_prefix(folder)))
        to_scan = [(found.runs, leading) for _, found, leading in self.enclosing_indexes(folder)]
        for _, node in self.subtree(folder):
            total += sum(map(len, node.documents.values()))
            totals = index.totals(self.reader, index.runs_of(node))
            if totals.unsized:
                to_scan.append((index.runs_of(node), ()))
            else:
                total += totals.inline_bytes + totals.native_bytes + totals.virtual_bytes
        for rows in (rows for runs, leading in to_scan for rows in index.scan(self.reader, runs, leading)):
            unsized = [rows.value(row) for row in np.flatnonzero(rows.length < 0).tolist()]
            total += int(rows.length.sum(where=rows.length > 0)) + sum(size_of(value) for value in unsized if value)
        return total

    def _has_keys(self, node: Node) -> bool:
        return bool(node.documents) or index.has_chunks(self.reader, index.runs_of(node))

    def _keys_of(self, path: str, node: Node, chunks: bool) -> Iterator[str]:
        yield from (keys.join(path, name) for name in node.documents)
        if chunks and node.index:
            yield from self._chunk_keys(path, node.index, ())

    def _chunk_keys(self, path: str, found: Index, leading: Coords) -> Iterator[str]:
        for rows in index.scan(self.reader, found.runs, leading):
            yield from chunk_keys(path, found, rows)


class StoredTree(Tree):
    """A tree that is all in pages, with no changes on top, and so can be compared cheaply with another."""

    nodes: Table[Node]
    values: Table[Value]

    def __init__(self, reader: ObjectReader, roots: Roots) -> None:
        nodes, values = Table(reader, Kind.NODE_TABLE, roots.nodes), Table(reader, Kind.VALUE_TABLE, roots.values)
        super().__init__(reader, nodes, values)

    def differences_to(self, new: StoredTree) -> Differences:
        return self.nodes.differences(new.nodes), self.values.differences(new.values)


def chunk_keys(path: str, found: Index, rows: Rows) -> list[str]:
    """Spell the key of each row, for the array at a path that has the index `found`."""
    prefix = keys.folder_prefix(path)
    return [prefix + found.layout.spell(coords) for coords in rows.axes.T.tolist()]


def _down_to(table: SortedMapping[V], prefix: str, depth: int) -> Iterator[tuple[str, V]]:
    """Yield the items at most `depth` levels below a prefix, jumping over deeper ones and not reading through them."""
    start: str | None = prefix
    while start is not None:
        items, start = table.items(prefix, start, ahead=False), None
        for key, value in items:
            parts = key[len(prefix) :].split("/")
            if len(parts) > depth:
                start = _after_folder(prefix + "/".join(parts[:depth]))
                break
            yield key, value


def _after_folder(folder: str) -> str:
    """Return the first string that sorts after every key below a folder."""
    return f"{folder}0"  # "0" follows "/"


def _child_names(table: SortedMapping[V], prefix: str, counts: Callable[[V], bool]) -> Iterator[str]:
    """Yield the first part after a prefix of each key whose value `counts`. The rest of a folder is jumped over."""
    start: str | None = prefix
    while start is not None:
        items, start = table.items(prefix, start), None
        for key, value in items:
            if counts(value):
                name, slash, _ = key[len(prefix) :].partition("/")
                yield name
                if slash:
                    start = _after_folder(prefix + name)
                    break
