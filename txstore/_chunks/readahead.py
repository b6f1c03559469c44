"""Turns many small reads of neighbouring ranges into a few large ones. Isolated reads fetch only what they ask for."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from txstore._cache import Cache
from txstore._errors import TxstoreError
from txstore._runtime import Lock, Task, about_to_block
from txstore._storage.base import Bytes

_CACHE_BYTES = 96 << 20
_LARGEST_READ_BYTES = 512 << 10
_LARGEST_WINDOW_BYTES = 8 << 20
_READS_BEFORE_WINDOW = 2
_WINDOWS_KEPT = 3
_OFFSETS_REMEMBERED = 1000

Fetch = Callable[[int, int], Bytes]


class _Window(NamedTuple):
    start: int
    stop: int
    data: Task[Bytes]


@dataclass
class _Scan:
    last_offset: int
    reads: int = 0
    windows: list[_Window] = field(default_factory=list)
    offsets: set[int] = field(default_factory=set)


class ReadAhead:
    def __init__(self, reach: int) -> None:
        """Reads count as neighbours when they lie within `reach` times their length of each other."""
        self._reach = reach
        self._scans: Cache[_Scan] = Cache(_CACHE_BYTES)
        self._lock = Lock()

    def read(self, name: Hashable, fetch: Fetch, offset: int, length: int) -> Bytes:
        if not 0 < length <= _LARGEST_READ_BYTES:
            return fetch(offset, length)
        window = self._window_for((os.getpid(), name), fetch, offset, length)
        if window is not None:
            try:
                return memoryview(window.data.result())[offset - window.start :][:length]
            except TxstoreError:
                self.forget(name)
        return fetch(offset, length)

    def forget(self, name: Hashable) -> None:
        self._scans.discard((os.getpid(), name))

    def _window_for(self, key: Hashable, fetch: Fetch, offset: int, length: int) -> _Window | None:
        with self._lock:
            scan = self._scans.peek(key)
            # Reading a range again starts afresh, so that it notices a source that has changed since.
            if scan is None or offset in scan.offsets:
                scan = _Scan(offset)
            window = next((each for each in scan.windows if each.start <= offset <= each.stop - length), None)
            if window is None or not window.data.done():
                about_to_block()
            if window is None:
                if abs(offset - scan.last_offset) > self._reach * length:
                    scan.reads = 0
                if scan.reads >= _READS_BEFORE_WINDOW:
                    window = self._open_window(scan, fetch, offset, length)
                self._scans.put(key, scan, sum(each.stop - each.start for each in scan.windows) + 1000)
            scan.reads += 1
            scan.last_offset = offset
            if len(scan.offsets) < _OFFSETS_REMEMBERED:
                scan.offsets.add(offset)
            return window

    def _open_window(self, scan: _Scan, fetch: Fetch, offset: int, length: int) -> _Window:
        # Concurrent reads arrive a little out of order, so the window also reaches back.
        start = max(0, offset - min(self._reach * length, _LARGEST_WINDOW_BYTES // 8))
        stop = offset + min(8 * scan.reads * length, _LARGEST_WINDOW_BYTES)
        window = _Window(start, stop, Task(partial(fetch, start, stop - start)))
        scan.windows = [window, *scan.windows[: _WINDOWS_KEPT - 1]]
        return window
