"""A sorted table with changes held in memory, which is how a draft sees its base's tables."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

from txstore._runtime import new_lock
from txstore._tree.table import SortedMapping

V = TypeVar("V")


class Overlay(Generic[V]):
    """A table with some keys set or removed. It may be changed while it is being iterated."""

    def __init__(self, table: SortedMapping[V]) -> None:
        self._table = table
        self._entries: dict[str, V | None] = {}
        self._sorted_keys: list[str] = []
        self._lock = new_lock()

    def copy(self) -> Overlay[V]:
        copy = Overlay(self._table)
        copy._entries, copy._sorted_keys = dict(self._entries), list(self._sorted_keys)
        return copy

    def set(self, key: str, value: V | None) -> None:
        """Set a key, or with None remove it. The table below is not changed."""
        if key not in self._entries:
            with self._lock:  # listed first, since a key that is only listed reads as it did before
                bisect.insort(self._sorted_keys, key)
        self._entries[key] = value

    def get(self, key: str) -> V | None:
        return self._entries[key] if key in self._entries else self._table.get(key)

    def items(self, prefix: str = "", start: str = "", *, ahead: bool = True) -> Iterator[tuple[str, V]]:
        last = None
        below = self._table.items(prefix, start, ahead=ahead)
        both = heapq.merge(below, self._own(prefix, start), key=lambda item: item[0])
        for key, stored in both:
            if key != last and (value := self._entries.get(key, stored)) is not None:
                yield key, value
            last = key

    def _own(self, prefix: str, start: str) -> Iterator[tuple[str, V | None]]:
        """Yield the keys that were set here, in order, paired with None. Each is sought afresh, as more may be set."""
        key = self._first_from(max(prefix, start))
        while key is not None and key.startswith(prefix):
            yield key, None
            key = self._first_from(f"{key}\0")

    def _first_from(self, start: str) -> str | None:
        with self._lock:
            at = bisect.bisect_left(self._sorted_keys, start)
            return self._sorted_keys[at] if at < len(self._sorted_keys) else None
