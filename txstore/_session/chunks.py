"""One array's chunks in a session, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from txstore._arrays.source import ChunkSource, ChunkTarget
from txstore._draft.draft import Draft
from txstore._draft.restructure import array_as_opened
from txstore._format import keys
from txstore._format.keys import Coords, Layout
from txstore._format.records import Run, Value
from txstore._format.rows import Ints, Rows
from txstore._session.reader import Reader
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.base import Bytes
from txstore._tree.compaction import write_run

T = TypeVar("T")


class ArrayChunks(ChunkTarget):
    """An array's chunks for a handle that opened it with this layout. They are refused once the handle is stale."""

    def __init__(
        self, reader: Reader, writer: Callable[[], Writer], handles: Handles, path: str, layout: Layout
    ) -> None:
        super().__init__(reader.readable.connection, path)
        self._reader = reader
        self._writer = writer
        self._handles = handles
        self._moves = handles.moves[path]
        self._layout = layout
        self._prefix = keys.folder_prefix(path)

    def parse(self, chunk_keys: Sequence[str]) -> Ints | None:
        """Return the coordinates in some of the array's keys, or None unless they are all its chunks."""
        skipped = len(self._prefix)
        coords = [self._layout.parse(key[skipped:]) for key in chunk_keys]
        return None if None in coords else np.array(coords, np.int64).reshape(len(coords), self._layout.rank).T

    def locate(self, axes: Ints) -> Rows:
        try:
            return self._reader.locate_chunks(self.path, self._layout, axes)
        finally:  # afterwards, as for a single key, and in place of a less helpful error
            self._handles.check_chunks(self.path, self._layout, axes, writing=False)
            self._handles.require_unmoved(self.path, self._moves, writing=False)

    def find(self, coords: Coords) -> Value | None:
        key = self._key(coords)
        value = self._reader.locate(key)
        self._handles.check_read(key)
        self._handles.require_unmoved(self.path, self._moves, writing=False)
        if value is None and self._reader.home_of(key) is None:
            return super().find(coords)  # which raises if the array has gone
        return value

    def _runs(self) -> Sequence[Run]:
        return self._reader.scan(self.path, lambda tree: array_as_opened(tree, self.path, self._layout).runs)

    def copy_from(self, other: ChunkSource, theirs: Ints, ours: Ints) -> None:
        self._set_rows(other.locate(theirs).moved_to(ours))

    def delete(self, axes: Ints) -> None:
        self._set_rows(Rows.tombstones(axes))

    def _set_rows(self, rows: Rows) -> None:
        def edit(draft: Draft) -> None:
            array_as_opened(draft, self.path, self._layout)
            draft.edit_node(self.path, written=write_run(draft.writer, [rows]))

        self._reader.explained(self._writer().edit, edit)

    def store(self, axes: Ints, data: Sequence[Bytes | None]) -> None:
        writer = self._writer()
        self._handles.require_unmoved(self.path, self._moves, writing=True)
        if len(data) == 1 and self._reader.home_of(key := self._key(tuple(axes[:, 0].tolist()))):
            self._explained(writer.set, key, data[0], self._handles)
        else:
            self._explained(writer.set_chunks, self.path, self._layout, axes, data, self._handles)

    def _key(self, coords: Coords) -> str:
        return self._prefix + self._layout.spell(coords)

    def _explained(self, read: Callable[..., T], *arguments: object) -> T:
        return self._reader.explained(read, *arguments)
