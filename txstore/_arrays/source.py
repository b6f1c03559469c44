"""Where a planned read gets its chunks, and where a planned write puts them.

A source only has to find chunks. Fetching is the same for a session, a snapshot or a commit that is being judged.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from txstore._arrays.pieces import FEW_PIECES
from txstore._format.keys import Coords
from txstore._format.records import Run, Source, Value, Virtual
from txstore._format.rows import Ints, Mask, Place, Rows
from txstore._objects.chunk_cache import Extent
from txstore._runtime import threads_for
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.runs import row_count
from txstore._tree.values import EVERYTHING, Subranges

if TYPE_CHECKING:
    from txstore._arrays.shards import Shards

T = TypeVar("T")


class ChunkSource(ABC):
    """One array's chunks, a batch at a time. Coordinates come as `axes`, shaped (rank, chunks)."""

    def __init__(self, connection: Connection, path: str) -> None:
        self.path = path
        self.runtime = connection.runtime
        self._connection = connection

    @abstractmethod
    def locate(self, axes: Ints) -> Rows:
        """Return a row for each of some distinct coordinates: a tombstone where there is no chunk."""

    @abstractmethod
    def _runs(self) -> Sequence[Run]:
        """Return the array's index as it is now."""

    def count_at_most(self) -> int:
        """Return a number that is no less than that of the chunks which exist. Nothing is read."""
        return sum(map(row_count, self._runs()))

    def existing(self) -> Iterator[Ints]:
        """Yield the coordinates of the chunks that exist now, in order and in batches."""
        batches = index.scan(self._connection.reader, self._runs())
        while (rows := self._explained(next, batches, None)) is not None:
            yield rows.axes

    def find(self, coords: Coords) -> Value | None:
        """Return the value of one chunk, or None if there is none. A source may have a quicker way than `locate`."""
        return self.locate(np.array(coords, np.int64).reshape(-1, 1)).value(0)

    def find_few(self, axes: Ints) -> list[Value | None] | None:
        """Return the values of some chunks if it is quickest to read them in turn, and otherwise None.

        A plan costs as much as about ten reads of a disk. But it has remote requests under way together.
        """
        count = axes.shape[1]
        if count > FEW_PIECES or (count > 1 and self._connection.storage.remote):
            return None
        values = list(map(self.find, map(tuple, axes.T.tolist())))
        return None if count > 1 and any(value and self.is_remote(value) for value in values) else values

    def is_remote(self, value: Value) -> bool:
        return self._connection.values.is_remote(value)

    def read(self, value: Value, part: slice = EVERYTHING) -> Bytes:
        return self._explained(self._connection.values.read, value, part)

    def is_kept(self, value: Value, part: slice) -> bool:
        """Say whether a slice of a remote value is in the cache."""
        return self._connection.values.is_kept(value, part)

    def shard_index(self, value: Value, shards: Shards) -> Ints:
        """Return the offset and length of each inner chunk of a shard."""
        values = self._connection.values

        def decode(data: Bytes) -> Ints:
            return shards.decode_index(data, values.size(value), self.path)

        return self._explained(values.shard_index, value, shards.index_slice, shards.index_form, decode)

    def shard_indexes(self, rows: Rows, shards: Shards) -> Iterator[Ints]:
        """Yield the index of each row's shard, in order. Remote ones are fetched together."""
        return self._connection.values.map_values(partial(self.shard_index, shards=shards), rows)

    def sized(self, rows: Rows) -> Rows:
        """Return the rows with the lengths of any references that run to the end of their sources."""
        return self._explained(self._connection.values.sized, rows)

    def fetch(
        self,
        rows: Rows,
        use: Callable[[Ints, list[Bytes]], None],
        *,
        parts: Subranges | None = None,
        parts_of: Callable[[Bytes], list[Extent]] | None = None,
        decoded_bytes: int = 0,
    ) -> None:
        """Call `use`, in a few threads at once, with the numbers and bytes of the rows, or parts, that came together.

        Many more threads may be fetching. `decoded_bytes` is about how much memory each call needs. `parts_of`
        finds the parts of a whole value that are to be cached in its place.
        """
        values, turns = self._connection.values, threading.Semaphore(threads_for(decoded_bytes))

        def use_in_turn(numbers: Ints, data: list[Bytes]) -> None:
            with turns:
                use(numbers, data)

        def fetch_all() -> None:
            if parts is None:
                calls = values.fetch_into(rows, use_in_turn, parts_of)
            else:
                calls = values.fetch_parts_into(rows, parts, use_in_turn)
            for _ in calls:
                pass

        self._explained(fetch_all)

    def same_as(self, other: ChunkSource, theirs: Ints, ours: Ints) -> tuple[Mask, Mask]:
        """Say, for each pair of coordinates, whether the chunks are the same bytes or the same range of one source.

        The second mask also asks that their sources are held to the same time.
        """
        comparer, left, right = self._connection.comparer, self.locate(ours), other.locate(theirs)
        return comparer.whenever_referenced().same_rows(left, right), comparer.same_rows(left, right)

    def are_forbidden(self, axes: Ints) -> Mask:
        """Say which chunks are references to sources that are not allowed. Nothing is fetched from them."""
        relocations, allowed = self._connection.relocations, self._connection.sources.allowed

        def is_forbidden(place: Place) -> bool:
            return isinstance(place, Source) and not allowed.allows(relocations.current(place).url)

        return self.locate(axes).with_used_places().per_place(is_forbidden).astype(bool)

    def source_of(self, coords: Coords) -> str | None:
        """Return the URL of the source that a chunk refers to, or None if the chunk is not a reference."""
        value = self.find(coords)
        return self._connection.relocations.current(value.source).url if isinstance(value, Virtual) else None

    def _explained(self, read: Callable[..., T], *arguments: object) -> T:
        """Call `read`, and say why an object is missing, if this source can tell."""
        return read(*arguments)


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
