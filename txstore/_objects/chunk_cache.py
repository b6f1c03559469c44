"""Keeps what was fetched from remote storage and sources, in memory and perhaps on disk, so that it is fetched once.

The unit is an exact range of bytes: a chunk, a chunk within a shard, a shard's index or a page. Ranges are kept only
after they have passed their checks, on the *shelf* of the object, or of the version of the source, that they came from.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from txstore._cache import Cache
from txstore._storage.base import Bytes
from txstore._storage.cache_folder import CacheFolder, digest

Extent = tuple[int, int]
"""The offset and the length of a range."""

_DEFAULT_BYTES = 128 << 20
_FORGOTTEN_REMEMBERED = 10_000

# Connections without a cap of their own share this memory, though not their entries. Python may be slow to free a
# connection, and a program that opens one after another would otherwise keep this much for each.
_shared_memory: Cache[bytes] = Cache(_DEFAULT_BYTES)
_serials = itertools.count()


class Shelf(NamedTuple):
    """The kept ranges of one object, or of one version of a source."""

    owner: str
    version: str
    serial: int
    """Changes when the owner is forgotten, so that what is in memory can no longer be found."""
    memory: Cache[bytes] | None
    folder: CacheFolder | None

    @property
    def key(self) -> Hashable:
        """Stands for the shelf in a cache in memory, for as long as its contents may be served."""
        return self.serial, self.owner, self.version

    def read(self, extents: Sequence[Extent], fetch: Callable[[list[int]], Sequence[Bytes]]) -> list[Bytes]:
        """Return some ranges. `fetch` is given the numbers of those that are not kept, and returns them checked."""
        found = self.find(extents)
        if absent := [number for number, data in enumerate(found) if data is None]:
            fetched = fetch(absent)
            self.keep([extents[number] for number in absent], fetched)
            for number, data in zip(absent, fetched, strict=True):
                found[number] = data
        return found  # type: ignore[return-value]

    def find(self, extents: Sequence[Extent]) -> list[Bytes | None]:
        """Return each of some ranges, or None for one that is not kept."""
        key = self.key
        found: list[Bytes | None] = [None] * len(extents)
        if self.memory:
            found[:] = self.memory.peek_each([(key, extent) for extent in extents])
        if self.folder and (absent := [number for number, data in enumerate(found) if data is None]):
            on_disk = self.folder.read(self.owner, self._names([extents[number] for number in absent]))
            for number, data in zip(absent, on_disk, strict=True):
                found[number] = data
            self._keep_in_memory([extents[number] for number in absent], on_disk)
        return found

    def keep(self, extents: Sequence[Extent], fetched: Sequence[Bytes]) -> None:
        if self.folder:
            self.folder.write(self.owner, list(zip(self._names(extents), fetched, strict=True)))
        self._keep_in_memory(extents, fetched)

    def _keep_in_memory(self, extents: Sequence[Extent], found: Sequence[Bytes | None]) -> None:
        if self.memory:
            key, most = self.key, self.memory.capacity_bytes // 2
            small = (
                (at, data) for at, data in zip(extents, found, strict=True) if data is not None and len(data) <= most
            )
            # Copies, as a view would keep all that was fetched with it.
            self.memory.put_each([((key, at), bytes(data), len(data)) for at, data in small])

    def _names(self, extents: Sequence[Extent]) -> list[str]:
        version = digest(self.version)
        return [f"{version}-{offset}-{length}" for offset, length in extents]


class ChunkCache:
    """Gives out one connection's shelves. With no `cache_bytes`, it uses the memory that the whole process shares."""

    reads_ahead = True

    def __init__(self, cache_bytes: int | None = None, folder: CacheFolder | None = None) -> None:
        self.cache_bytes = cache_bytes
        """The cap on all that the connection keeps in memory, of which chunks get what the rest leaves."""
        self.memory: Cache[bytes] = _shared_memory if cache_bytes is None else Cache(cache_bytes)
        self.folder = folder
        self._serial = next(_serials)
        self._forgotten: dict[str, int] = {}

    def shelf(self, owner: str, version: str = "", *, in_memory: bool = True) -> Shelf | None:
        """Return the shelf for a version of an object or source, or None if there is nowhere to keep its ranges."""
        if not (in_memory or self.folder):
            return None
        serial = self._forgotten.get(owner, self._serial)
        return Shelf(owner, version, serial, self.memory if in_memory else None, self.folder)

    def has_memory_for(self, read_bytes: int) -> bool:
        """Say whether a read is worth keeping in memory. One that does not fit would only push out everything else."""
        return read_bytes <= self.memory.capacity_bytes

    def forget(self, owner: str) -> None:
        """Drop every version of a source, here and for the processes that share the folder."""
        if len(self._forgotten) >= _FORGOTTEN_REMEMBERED:
            self._serial, self._forgotten = next(_serials), {}
        self._forgotten[owner] = next(_serials)
        if self.folder:
            self.folder.forget(owner)


class Bypass(ChunkCache):
    """Keeps and serves nothing, for work that must see the storage itself. What that finds changed is still dropped."""

    reads_ahead = False

    def __init__(self, bypassed: ChunkCache) -> None:
        super().__init__(bypassed.cache_bytes)
        self._bypassed = bypassed

    def shelf(self, owner: str, version: str = "", *, in_memory: bool = True) -> None:
        return None

    def forget(self, owner: str) -> None:
        self._bypassed.forget(owner)
