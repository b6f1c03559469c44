"""One array's chunks in a session, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from txstore._arrays.source import ChunkSource, ChunkTarget
from txstore._draft.draft import Draft
from txstore._draft.restructure import array_as_opened
from txstore._format import keys
from txstore._format.keys import Layout
from txstore._format.rows import Ints, Rows
from txstore._session.reader import Reader
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.base import Bytes
from txstore._tree.compaction import write_run


class ArrayChunks(ChunkTarget):
    """An array's chunks for a handle that opened it with this layout. They are refused once the handle is stale."""

    def __init__(
        self, reader: Reader, writer: Callable[[], Writer], handles: Handles, path: str, layout: Layout
    ) -> None:
        super().__init__(reader.readable.connection, path)
        self._reader = reader
        self._writer = writer
        self._handles = handles
        self._layout = layout

    def parse(self, chunk_keys: Sequence[str]) -> Ints | None:
        """Return the coordinates in some of the array's keys, or None unless they are all its chunks."""
        skipped = len(keys.folder_prefix(self.path))
        coords = [self._layout.parse(key[skipped:]) for key in chunk_keys]
        return None if None in coords else np.array(coords, np.int64).reshape(len(coords), self._layout.rank).T

    def locate(self, axes: Ints) -> Rows:
        try:
            return self._reader.locate_chunks(self.path, self._layout, axes)
        finally:  # afterwards, as for a single key, and in place of a less helpful error
            self._handles.check_chunks(self.path, self._layout, axes, writing=False)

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
        self._reader.explained(self._writer().set_chunks, self.path, self._layout, axes, data, self._handles)

    def _explaining(self) -> AbstractContextManager[None]:
        return self._reader.explaining()
