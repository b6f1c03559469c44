"""A cache that is bounded in bytes, in which concurrent readers of one item share one load."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from txstore._runtime import Task, new_lock

T = TypeVar("T")

_OVERHEAD_BYTES = 300


class Cache(Generic[T]):
    """A cache that threads can share, which drops the items used longest ago when it is over its capacity.

    Callers say how large each item is. The newest item is always kept, even if it alone is too large.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._items: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._loading: dict[Hashable, Task[tuple[T, int]]] = {}
        self._lock = new_lock()
        self._yields_to: Sequence[Cache[Any]] = ()
        self._yielding: weakref.ref[Cache[Any]] | None = None

    def yield_to(self, others: Sequence[Cache[Any]]) -> None:
        """Count what some other caches hold against this one's capacity, and drop items whenever they grow."""
        self._yields_to = others
        for other in others:
            other._yielding = weakref.ref(self)

    def peek(self, key: Hashable) -> T | None:
        """Return the cached item, which counts as a use of it, or None. Nothing is loaded or waited for."""
        with self._lock:
            found = self._items.get(key)
            if found is None:
                return None
            self._items.move_to_end(key)
            return found[0]

    def get(self, key: Hashable, load: Callable[[], tuple[T, int]]) -> T:
        """Return the cached item, or else load and cache it. `load` returns the item and its size in bytes."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
                return self._items[key][0]
            task = self._loading.setdefault(key, Task(load))
        try:
            item, size = task.result()
            self.put(key, item, size)
            return item
        finally:
            with self._lock:
                if task.done() and self._loading.get(key) is task:
                    del self._loading[key]

    def peek_each(self, keys: Iterable[Hashable]) -> list[T | None]:
        """Do as `peek` does for many keys, without handing the lock to other threads in between."""
        with self._lock:
            return list(map(self.peek, keys))

    def put(self, key: Hashable, item: T, size_bytes: int) -> None:
        self.put_each([(key, item, size_bytes)])

    def put_each(self, entries: Iterable[tuple[Hashable, T, int]]) -> None:
        with self._lock:
            for key, item, size_bytes in entries:
                if key in self._items:
                    self.discard(key)
                self._items[key] = (item, size_bytes + _OVERHEAD_BYTES)
                self._used_bytes += size_bytes + _OVERHEAD_BYTES
            self._shrink()
        if self._yielding and (yielding := self._yielding()):
            yielding._shrink()

    def _shrink(self) -> None:
        with self._lock:
            room = self.capacity_bytes - sum(other._used_bytes for other in self._yields_to)
            while self._used_bytes > room and len(self._items) > 1:
                self._used_bytes -= self._items.popitem(last=False)[1][1]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if key in self._items:
                self._used_bytes -= self._items.pop(key)[1]


def share_out(total_bytes: int, caches: Sequence[Cache[Any]]) -> None:
    """Shrink the capacities of new caches in proportion, if together they could hold more than `total_bytes`."""
    share = min(1, total_bytes / sum(cache.capacity_bytes for cache in caches))
    for cache in caches:
        cache.capacity_bytes = int(cache.capacity_bytes * share)
