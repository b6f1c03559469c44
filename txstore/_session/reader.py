"""The half of a session that reads it. It alone records reads, and it alone explains a missing object.

A read has two steps: *locate* finds where values are, and *fetch* gets their bytes. Each takes one key, or a batch of
one array's chunks. A read is recorded once it has been made, since a commit that it waited for clears the record.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from txstore._dataset.diff import Diff
from txstore._draft.draft import Draft
from txstore._draft.restructure import array_as_opened
from txstore._format import keys
from txstore._format.entries import Ref
from txstore._format.keys import Coords, Layout
from txstore._format.records import Node, Value
from txstore._format.rows import Ints, Rows, is_ascending, newest_of, sort_keys
from txstore._log.state import require_born_since_floor, require_live
from txstore._session.readable import Readable, all_chunks, no_chunks
from txstore._session.staging import Stage
from txstore._storage.base import Bytes, MissingObjectError
from txstore._tree import index
from txstore._tree.coordinates import prefetch_coordinates
from txstore._tree.tree import ChunkHome, Tree, chunk_keys
from txstore._tree.values import EVERYTHING

T = TypeVar("T")

_KEYS_AT_ONCE = 1 << 14


class Reader:
    def __init__(self, readable: Readable) -> None:
        self.readable = readable
        self._reads = readable.reads
        self._values = readable.connection.values

    # Single keys

    def locate(self, key: str) -> Value | None:
        value = self.explained(self.readable.get, key)
        if self._reads is not None:
            self._reads.add_key(key)
        return value

    def fetch(self, value: Value, part: slice) -> Bytes:
        return self.explained(self._values.read, value, part)

    def fetch_parts(self, value: Value, parts: Sequence[slice], largest_gap: int, largest_read: int) -> list[Bytes]:
        return self.explained(self._values.read_many, value, parts, largest_gap, largest_read)

    def size(self, value: Value) -> int:
        return self.explained(self._values.size, value)

    # Batches

    def home_of(self, key: str) -> ChunkHome | None:
        return self.explained(self.readable.home_of, key)

    def locate_chunks(self, path: str, layout: Layout, axes: Ints) -> Rows:
        """Return a row for each of some distinct coordinates. It is a tombstone where the array has no chunk."""
        if not is_ascending(axes):
            order = np.argsort(sort_keys(axes)[0])
            return self.locate_chunks(path, layout, axes[:, order])[np.argsort(order)]

        def locate(stage: Stage | None) -> Rows:
            found = array_as_opened(self.readable.tree(no_chunks), path, layout)
            rows = index.take(self.readable.connection.reader, found.runs, axes)
            if self._reads is not None:
                self._reads.add_chunks(path, len(rows), lambda: chunk_keys(path, found, rows))
            writes = stage.latest(chunk_keys(path, found, rows)) if stage else ()
            staged = {rows.coords(row): write.value for row, write in enumerate(writes) if write}
            return newest_of([Rows.of_values(staged), rows]) if staged else rows

        with self.explaining():
            return self.readable.with_stage(locate)

    def read_keys(self, wanted: Iterable[str]) -> Iterator[Bytes | None]:
        """Yield the value of each of some distinct keys, in order. Neighbouring chunks are read as batches."""
        tree, remaining = self.explained(self.readable.tree, no_chunks), iter(wanted)
        while batch := list(itertools.islice(remaining, _KEYS_AT_ONCE)):
            homes = self.explained(lambda: [(key, tree.search_chunk_home(key)) for key in batch])
            for _, group in itertools.groupby(homes, lambda item: item[1] and item[1].path):
                names, chunks = zip(*group, strict=True)
                if chunks[0] is None:
                    values = map(self.locate, names)
                    yield from (None if value is None else self.fetch(value, EVERYTHING) for value in values)
                else:
                    layout = chunks[0].index.layout
                    axes = np.array([chunk.coords for chunk in chunks], np.int64).reshape(len(chunks), layout.rank).T
                    yield from self.lazily(self._values.in_order(self.locate_chunks(chunks[0].path, layout, axes)))

    # Listings and scans

    def list_keys(self, prefix: str, *, chunks: bool = True) -> Iterator[str]:
        def matters(tree: Tree, folder: str) -> bool:
            node = tree.nodes.get(folder)
            is_in_reach = folder.startswith(prefix) or keys.is_within(prefix, folder)
            return is_in_reach and (chunks or not (node and node.index))

        tree = self.explained(self.readable.tree, matters)
        if self._reads is not None:
            self._reads.prefixes.add(prefix)
        return self.lazily(tree.keys(prefix, chunks=chunks))

    def children(self, folder: str) -> list[str]:
        def matters(tree: Tree, other: str) -> bool:
            node = tree.nodes.get(other)
            is_listed_anyway = node is not None and bool(node.documents)
            return keys.is_within(folder, other) or (keys.is_within(other, folder) and not is_listed_anyway)

        with self.explaining():
            tree = self.readable.tree(matters)
            if self._reads is not None:
                self._reads.folders.add(folder)
            names = tree.children(folder)
            if tree.reader.storage.remote:
                prefetch_coordinates(tree, folder, names)
            return names

    def nodes(self, top: str, depth: int | None = None) -> Iterator[tuple[str, Node]]:
        """Yield the nodes at and below a path. Use only their documents, as staged chunks are left out."""
        tree = self.explained(self.readable.tree, no_chunks)
        self.depend_on(top)
        return self.lazily(tree.subtree(top, depth))

    def layouts(self, top: str) -> dict[str, Layout]:
        """Return the form of the chunk keys of each node, at and below a path, that can have chunks."""
        return self.scan(top, lambda tree: {path: node.index.layout for path, node in tree.subtree(top) if node.index})

    def chunk_values(self, path: str) -> Iterator[tuple[Coords, Value]]:
        """Yield the coordinates and value of each chunk of a node, in order."""
        runs = self.scan(path, lambda tree: index.runs_of(tree.nodes.get(path)))
        for rows in self.lazily(index.scan(self.readable.connection.reader, runs)):
            yield from ((rows.coords(row), value) for row in range(len(rows)) if (value := rows.value(row)))

    def is_array(self, path: str) -> bool:
        node = self.explained(lambda: self.readable.tree(no_chunks).nodes.get(path))
        return bool(node and node.index and node.documents)

    def scan(self, top: str, look: Callable[[Tree], T]) -> T:
        """Call `look` with the contents, and record that everything at and below a path has been read."""
        with self.explaining():
            tree = self.readable.tree(lambda _, folder: keys.is_within(folder, top) or keys.is_within(top, folder))
            self.depend_on(top)
            return look(tree)

    def depend_on(self, top: str) -> None:
        if self._reads is not None:
            self._reads.subtrees.add(top)

    # Uncommitted changes

    def has_changes(self) -> bool:
        with self.explaining():
            tree = self.readable.tree(all_chunks)
            return isinstance(tree, Draft) and tree.has_changes

    def status(self) -> Diff:
        connection, explaining = self.readable.connection, self._explaining_now()
        with explaining():
            draft = self.readable.tree(all_chunks)
            if not isinstance(draft, Draft):
                return Diff(connection, ((), ()), (draft, draft), explaining)
            now = Tree(draft.reader, draft.nodes.copy(), draft.values.copy())
            return Diff(connection, draft.differences(), (draft.base, now), explaining)

    # Missing objects

    def explained(self, read: Callable[..., T], *arguments: object) -> T:
        """Call `read`, and report an object that collection has removed as that, and not as damage."""
        try:
            return read(*arguments)
        except MissingObjectError:
            self._require_not_collected(self.readable.base)
            raise

    def explaining(self) -> contextlib.AbstractContextManager[None]:
        """Return a block in which an object that collection has removed is reported as that, and not as damage."""
        return self._explaining_now()()

    def lazily(self, items: Iterable[T]) -> Iterator[T]:
        """Explain the missing objects of an iterator, even if it outlives the session's present snapshot."""
        explaining = self._explaining_now()

        def iterate() -> Iterator[T]:
            with explaining():
                yield from items

        return iterate()

    def _explaining_now(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        base = self.readable.base

        @contextlib.contextmanager
        def explaining() -> Iterator[None]:
            try:
                yield
            except MissingObjectError:
                self._require_not_collected(base)
                raise

        return explaining

    def _require_not_collected(self, base: Ref) -> None:
        if stage := self.readable.stage():
            stage.require_readable()
        state = self.readable.connection.log.refresh()
        require_live(state, base, *self.readable.borrowed)
        if (birth := self.readable.oldest_birth) is not None:
            require_born_since_floor(state, birth)
