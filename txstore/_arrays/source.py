"""Where a planned read gets its chunks, and where a planned write puts them.

A source only has to find chunks. Fetching is the same for a session, a snapshot or a commit that is being judged.
"""

from __future__ import annotations

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from txstore._format.records import Source
from txstore._format.rows import Ints, Mask, Place, Rows
from txstore._runtime import threads_for
from txstore._storage.base import Bytes
from txstore._tree.connection import Connection
from txstore._tree.values import Subranges


class ChunkSource(ABC):
    """One array's chunks, a batch at a time. Coordinates come as `axes`, shaped (rank, chunks)."""

    def __init__(self, connection: Connection, path: str) -> None:
        self.path = path
        self.runtime = connection.runtime
        self._connection = connection

    @abstractmethod
    def locate(self, axes: Ints) -> Rows:
        """Return a row for each of some distinct coordinates: a tombstone where there is no chunk."""

    def sized(self, rows: Rows) -> Rows:
        """Return the rows with the lengths of any references that run to the end of their sources."""
        with self._explaining():
            return self._connection.values.sized(rows)

    def fetch(
        self,
        rows: Rows,
        use: Callable[[Ints, list[Bytes]], None],
        *,
        parts: Subranges | None = None,
        decoded_bytes: int = 0,
    ) -> None:
        """Call `use`, in a few threads at once, with the numbers and bytes of the rows, or parts, that came together.

        Many more threads may be fetching. `decoded_bytes` is about how much memory each call needs.
        """
        values, turns = self._connection.values, threading.Semaphore(threads_for(decoded_bytes))

        def use_in_turn(numbers: Ints, data: list[Bytes]) -> None:
            with turns:
                use(numbers, data)

        with self._explaining():
            if parts is None:
                calls = values.fetch_into(rows, use_in_turn)
            else:
                calls = values.fetch_parts_into(rows, parts, use_in_turn)
            for _ in calls:
                pass

    def fetch_each(self, rows: Rows, part: slice) -> Iterator[Bytes]:
        """Yield the same slice of each row, in order."""
        with self._explaining():
            yield from self._connection.values.read_each(rows, part)

    def same_as(self, other: ChunkSource, theirs: Ints, ours: Ints) -> tuple[Mask, Mask]:
        """Say, for each pair of coordinates, whether the chunks are the same bytes or the same range of one source.

        The second mask also asks that their sources are held to the same time.
        """
        comparer, left, right = self._connection.comparer, self.locate(ours), other.locate(theirs)
        return comparer.whenever_referenced().same_rows(left, right), comparer.same_rows(left, right)

    def are_forbidden(self, axes: Ints) -> Mask:
        """Say which chunks are references to sources that are not allowed. Nothing is fetched from them."""
        values, allowed = self._connection.values, self._connection.sources.allowed

        def is_forbidden(place: Place) -> bool:
            return isinstance(place, Source) and not allowed.allows(values.current(place).url)

        return self.locate(axes).with_used_places().per_place(is_forbidden).astype(bool)

    def _explaining(self) -> contextlib.AbstractContextManager[None]:
        """Return a block that says why an object is missing, for a source that can tell."""
        return contextlib.nullcontext()


class ChunkTarget(ChunkSource):
    """A source whose chunks can be changed."""

    @abstractmethod
    def store(self, axes: Ints, data: Sequence[Bytes | None]) -> None:
        """Set chunks, or with None delete them."""

    @abstractmethod
    def copy_from(self, other: ChunkSource, theirs: Ints, ours: Ints) -> None:
        """Point to the chunks that an earlier state of the same session had elsewhere. `ours` must ascend."""

    @abstractmethod
    def delete(self, axes: Ints) -> None:
        """Delete chunks. The coordinates must ascend."""
