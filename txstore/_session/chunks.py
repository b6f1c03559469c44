"""One array's chunks in a session, a batch at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from txstore._draft.draft import Draft
from txstore._draft.restructure import array_as_opened
from txstore._format import keys
from txstore._format.keys import Layout
from txstore._format.rows import Ints, Mask, Rows
from txstore._runtime import threads_for
from txstore._session.reader import Reader
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.base import Bytes
from txstore._tree.compaction import write_run
from txstore._tree.values import Parts


class ArrayChunks:
    """As a handle sees them, which believes that the array's keys have this layout."""

    def __init__(
        self, reader: Reader, writer: Callable[[], Writer], handles: Handles, path: str, layout: Layout
    ) -> None:
        self.path = path
        self.runtime = reader.readable.connection.runtime
        self._reader = reader
        self._writer = writer
        self._handles = handles
        self._layout = layout

    def parse(self, chunk_keys: Sequence[str]) -> Ints | None:
        """The coordinates in some of the array's keys. None unless they are all its chunks."""
        skipped = len(keys.folder_prefix(self.path))
        coords = [self._layout.parse(key[skipped:]) for key in chunk_keys]
        return None if None in coords else np.array(coords, np.int64).reshape(len(coords), self._layout.rank).T

    def locate(self, axes: Ints) -> Rows:
        """A row for each of some distinct coordinates: a tombstone where there is no chunk."""
        try:
            return self._reader.locate_chunks(self.path, self._layout, axes)
        finally:  # afterwards, as for a single key, and in place of a less helpful error
            self._handles.check_chunks(self.path, self._layout, axes, writing=False)

    def sized(self, rows: Rows) -> Rows:
        return self._reader.explained(self._reader.readable.connection.values.sized, rows)

    def fetch(
        self,
        rows: Rows,
        use: Callable[[Ints, list[Bytes]], None],
        *,
        parts: Parts | None = None,
        decoded_bytes: int = 0,
    ) -> None:
        """Call `use`, in a few threads at once, with the numbers and bytes of the rows, or parts, that came together.

        Many more threads may be fetching. `decoded_bytes` is about how much memory each call needs.
        """
        turns = threading.Semaphore(threads_for(decoded_bytes))

        def use_in_turn(numbers: Ints, data: list[Bytes]) -> None:
            with turns:
                use(numbers, data)

        for _ in self._reader.fetch_chunks(rows, use_in_turn, parts):
            pass

    def fetch_each(self, rows: Rows, part: slice) -> Iterator[Bytes]:
        """The same slice of each row, in order."""
        return self._reader.fetch_each(rows, part)

    def same_as(self, other: ArrayChunks, theirs: Ints, ours: Ints) -> tuple[Mask, Mask]:
        """For each pair of coordinates, whether the two chunks are the same bytes or the same range of one source.

        The second mask says whether their sources are also held to the same time.
        """
        comparer, left, right = self._reader.readable.connection.comparer, self.locate(ours), other.locate(theirs)
        return comparer.whenever_referenced().same_rows(left, right), comparer.same_rows(left, right)

    def copy_from(self, other: ArrayChunks, theirs: Ints, ours: Ints) -> None:
        """Point to the chunks that an earlier state of this session had elsewhere. `ours` must ascend."""
        found = other.locate(theirs)
        rows = Rows(found.table.copy(), found.places)
        rows.axes[...] = ours
        self._set_rows(rows)

    def delete(self, axes: Ints) -> None:
        """The coordinates must ascend."""
        self._set_rows(Rows.tombstones(axes))

    def _set_rows(self, rows: Rows) -> None:
        def edit(draft: Draft) -> None:
            array_as_opened(draft, self.path, self._layout)
            draft.edit_node(self.path, written=write_run(draft.writer, [rows]))

        self._reader.explained(self._writer().edit, edit)

    def store(self, axes: Ints, data: Sequence[Bytes | None]) -> None:
        """Set chunks, or with None delete them."""
        self._reader.explained(self._writer().set_chunks, self.path, self._layout, axes, data, self._handles)
