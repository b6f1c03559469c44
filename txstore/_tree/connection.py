"""Everything that the sessions of one open repository share: its log, its readers and their caches."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from txstore._cache import Cache, share_out
from txstore._format.entries import Ref, State
from txstore._format.envelope import Kind
from txstore._format.records import WriteSet
from txstore._log.log import Log
from txstore._log.state import require_live
from txstore._objects.allowlist import AllowList
from txstore._objects.chunk_cache import Bypass, ChunkCache
from txstore._objects.reader import ObjectReader
from txstore._objects.sources import Sources
from txstore._objects.writer import ObjectWriter
from txstore._storage.base import MissingObjectError, Storage
from txstore._storage.cache_folder import CacheFolder
from txstore._storage.gate import Gate
from txstore._tree.compare import Comparer
from txstore._tree.relocations import Relocations
from txstore._tree.tree import StoredTree
from txstore._tree.values import ValueReader

_CONNECTIONS_KEPT = 8
_CONNECTION_BYTES = 1 << 20

_open: weakref.WeakValueDictionary[bytes, Connection] = weakref.WeakValueDictionary()
# Keeps a worker's clients and caches alive from one task to the next.
_unpickled: Cache[Connection] = Cache(_CONNECTIONS_KEPT * _CONNECTION_BYTES)


class Connection:
    """One open repository.

    It is pickled as its settings and an identity, without its caches. A process that has a connection of that identity
    already uses that one.
    """

    def __init__(
        self,
        log: Log,
        allowed: AllowList,
        check_sources: bool,
        chunk_cache: ChunkCache | None = None,
        identity: bytes | None = None,
    ) -> None:
        allowed.gate = log.storage.gate
        self.log = log
        self.history = log.history
        self.storage = log.storage
        self.runtime = log.storage.runtime
        self._chunk_cache = chunk_cache or ChunkCache()
        self.reader = ObjectReader(log.storage, self._chunk_cache)
        self.sources = Sources(allowed, log, self._chunk_cache, check=check_sources)
        self.relocations = Relocations(log, self.reader)
        self.values = ValueReader(self.relocations, self.reader, self.sources, self._chunk_cache)
        self.comparer = Comparer(self.reader, self.relocations.current)
        if (cache_bytes := self._chunk_cache.cache_bytes) is not None:
            others = [*self.reader.caches, self.sources.cache, self.values.shard_indexes, self.history.cache]
            share_out(cache_bytes, others)
            self._chunk_cache.memory.yield_to(others)
        self._identity = identity or os.urandom(16)
        _open[self._identity] = self

    def __reduce__(self) -> tuple[Any, ...]:
        position = max(self.log.state.position, self.log.expected_position)
        settings = (self.storage, self.history.repository_id, self.sources.allowed, self.sources.check)
        caps = (self.storage.gate.cap, self._chunk_cache.cache_bytes, self._chunk_cache.folder)
        return _reconnect, (self._identity, position, *settings, *caps)

    def without_caches(self, allowed: AllowList | None = None) -> Connection:
        """Return a new connection to the same repository, which reads everything from storage again.

        It follows references into what is `allowed`, or by default wherever this one does.
        """
        log = Log(self.storage, self.history.repository_id)
        return Connection(log, allowed or self.sources.allowed, self.sources.check, Bypass(self._chunk_cache))

    def rehearsal(self) -> Connection:
        """Return a likeness of the repository as last seen, on which a dry run can take every step."""
        return Connection(self.log.rehearsal(), self.sources.allowed, self.sources.check)

    def new_writer(self) -> ObjectWriter:
        return ObjectWriter(self.log, self.reader)

    def tree(self, ref: Ref) -> StoredTree:
        return StoredTree(self.reader, self.reader.snapshot(ref).roots)

    def write_set(self, ref: Ref) -> WriteSet:
        found: WriteSet = self.reader.record(self.reader.snapshot(ref).write_set, Kind.WRITE_SET, WriteSet)
        return found

    @contextlib.contextmanager
    def explaining(self, *refs: Ref) -> Iterator[None]:
        """Wrap a block that reads some snapshots.

        One that is collected meanwhile is reported as expired, not damaged.
        """
        try:
            yield
        except MissingObjectError:
            require_live(self.log.refresh(), *refs)
            raise

    def choose(self, pick: Callable[[State], Ref], name: str | None = None) -> Ref:
        """Return the snapshot that `pick` chooses from the newest state. Raise if it has expired.

        `name` is the branch or tag that it will probably pick, whose snapshot is fetched while the log is read.
        """
        likely = self.log.likely_state
        if self.storage.remote and name and (guess := likely.branches.get(name) or likely.tags.get(name)):
            self.runtime.start(lambda: self.reader.snapshot(guess))  # saves a round trip if the guess is right
        state = self.log.refresh()
        ref = pick(state)
        require_live(state, ref)
        return ref


def _reconnect(
    identity: bytes,
    position: int,
    storage: Storage,
    repository_id: str,
    allowed: AllowList,
    check_sources: bool,
    max_requests: int | None,
    cache_bytes: int | None,
    folder: CacheFolder | None,
) -> Connection:
    """Unpickle a connection. Before it trusts its state, its log must reach the `position` that the sender had seen."""
    connection = _open.get(identity)
    if connection is None:
        storage.gate = Gate(max_requests)
        chunk_cache = ChunkCache(cache_bytes, folder or CacheFolder.open(None, None))
        connection = Connection(Log(storage, repository_id), allowed, check_sources, chunk_cache, identity)
        _unpickled.put(identity, connection, _CONNECTION_BYTES)
    connection.log.expected_position = max(connection.log.expected_position, position)
    return connection
