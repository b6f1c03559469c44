"""Turns many small reads of neighbouring ranges into a few large ones. Isolated reads fetch only what they ask for."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from txstore._cache import Cache
from txstore._errors import TxstoreError
from txstore._runtime import Task, about_to_block, new_lock
from txstore._storage.base import Bytes

Name = TypeVar("Name", bound=Hashable)

_CACHE_BYTES = 64 << 20
_LARGEST_READ_BYTES = 512 << 10
_LARGEST_WINDOW_BYTES = 9 << 20  # a whole pack
_READS_BEFORE_WINDOW = 2
_READS_OF_A_LONG_SCAN = 200
_WINDOWS_KEPT = 3
_OFFSETS_REMEMBERED = 1000


class _Window(NamedTuple):
    start: int
    stop: int
    data: Task[Bytes]


@dataclass(slots=True)
class _Scan:
    name: Hashable
    last_offset: int
    reads: int = 0
    windows: list[_Window] = field(default_factory=list)
    offsets: set[int] = field(default_factory=set)

    def note(self, offset: int) -> None:
        self.reads += 1
        self.last_offset = offset
        if len(self.offsets) < _OFFSETS_REMEMBERED:
            self.offsets.add(offset)


class ReadAhead(Generic[Name]):
    def __init__(self, fetch: Callable[[Name, int, int], Bytes], reach: int, growth: int = 16) -> None:
        """Reads are neighbours when they lie within `reach` times their length of each other.

        A window holds `growth` times as much as the scan has read so far.
        """
        self._growth = growth
        self._fetch = fetch
        self._reach = reach
        self._scans: Cache[_Scan] = Cache(_CACHE_BYTES)
        self._latest = _Scan(None, 0)
        self._lock = new_lock()

    def read(self, name: Name, offset: int, length: int) -> Bytes:
        window = self._ready_window(name, offset, length) or self._window_for(name, offset, length)
        if window is not None:
            try:
                start = offset - window.start
                return memoryview(window.data.result())[start : start + length]
            except TxstoreError:
                self.forget(name)
        return self._fetch(name, offset, length)

    def forget(self, name: Name) -> None:
        self._latest = _Scan(None, 0)
        self._scans.discard((os.getpid(), name))

    def _ready_window(self, name: Name, offset: int, length: int) -> _Window | None:
        """The usual case in a scan, which needs no lock."""
        scan = self._latest
        if scan.name == name and scan.windows and offset not in scan.offsets:
            window = scan.windows[0]
            if window.start <= offset <= window.stop - length and window.data.done():
                scan.note(offset)
                return window
        return None

    def _window_for(self, name: Name, offset: int, length: int) -> _Window | None:
        if not 0 < length <= _LARGEST_READ_BYTES:
            return None
        key = (os.getpid(), name)
        with self._lock:
            scan = self._scans.peek(key)
            if scan is None:
                runs_on = self._latest.reads >= _READS_OF_A_LONG_SCAN and offset <= self._reach * length
                scan = _Scan(name, offset, self._latest.reads if runs_on else 0)
            elif offset in scan.offsets:  # starting afresh notices a source that has changed since
                scan = _Scan(name, offset)
            window = next((each for each in scan.windows if each.start <= offset <= each.stop - length), None)
            if window is None or not window.data.done():
                about_to_block()
            if window is None:
                if abs(offset - scan.last_offset) > self._reach * length:
                    scan.reads = 0
                if scan.reads >= _READS_BEFORE_WINDOW:
                    window = self._open_window(name, scan.reads, offset, length)
                    scan.windows = [window, *scan.windows[: _WINDOWS_KEPT - 1]]
                self._scans.put(key, scan, sum(each.stop - each.start for each in scan.windows) + 1000)
            scan.note(offset)
            self._latest = scan
            return window

    def _open_window(self, name: Name, reads: int, offset: int, length: int) -> _Window:
        # Concurrent reads arrive a little out of order, so the window also reaches back.
        start = max(0, offset - min(self._reach * length, _LARGEST_WINDOW_BYTES // 8))
        stop = offset + min(self._growth * reads * length, _LARGEST_WINDOW_BYTES)
        return _Window(start, stop, Task(partial(self._fetch, name, start, stop - start)))
