"""Turns many small reads of neighbouring bytes into a few large ones.

Reads that go through an object more or less in order are a *scan*. Once one is noticed, a *window* of the bytes ahead
is fetched, and later reads are served from it. Only reads that come one at a time need this guess.

The guess goes wrong when a scan stops short, so windows are paid for from a *budget*: each read earns a little, and a
window costs what was never used of it.
"""

from __future__ import annotations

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
_READS_OF_A_LONG_SCAN = 200
_WINDOWS_KEPT = 3
_OFFSETS_REMEMBERED = 1000
_REACH = 16
"""Concurrent reads arrive out of order by up to this many times their length."""
_LEAST_DENSITY = 0.75
_WASTE_ALLOWED = 0.1
_LARGEST_BUDGET_BYTES = 16 << 20


class _Window(NamedTuple):
    """A range of an object that is read ahead. The first reader that needs its bytes fetches them."""

    start: int
    stop: int
    data: Task[Bytes]


@dataclass(slots=True)
class _Scan:
    """What is known of the reads of one object.

    A *streak* is the reads since the last one that was far from the others. `reads` and `bytes` count the present
    streak, which reaches from `low` to `high`.
    """

    name: Hashable
    low: int
    high: int
    reads: int = 0
    bytes: int = 0
    windows: list[_Window] = field(default_factory=list)
    offsets: set[int] = field(default_factory=set)

    def note(self, offset: int, length: int) -> None:
        """Add a read to the streak."""
        self.reads += 1
        self.bytes += length
        self.low, self.high = min(self.low, offset), max(self.high, offset + length)
        if len(self.offsets) < _OFFSETS_REMEMBERED:
            self.offsets.add(offset)

    def follow(self, offset: int, length: int) -> None:
        """Begin a new streak at a read, unless it is near the end of the present one."""
        if abs(offset - self.high) > _REACH * length:
            self.low, self.high, self.reads, self.bytes = offset, offset, 0, 0

    @property
    def is_dense(self) -> bool:
        """Whether the streak has read most of the bytes that it has passed, so that a window would waste little."""
        return self.bytes >= _LEAST_DENSITY * (self.high - self.low)


class ReadAhead(Generic[Name]):
    """Wraps a function that fetches a range of a named object, and reads ahead when its calls look like a scan."""

    def __init__(
        self,
        fetch: Callable[[Name, int, int], Bytes],
        *,
        least_reads: int = 8,
        growth: int = 8,
        may_change: bool = False,
        is_quick: Callable[[], bool] = lambda: False,
    ) -> None:
        """Watch for scans. A streak of `least_reads` is one, and its next window is `growth` times what it has read.

        If objects `may_change`, reading a place for the second time starts afresh, so that a change is noticed.
        `is_quick` says whether a small fetch would be brief.
        """
        self._is_quick = is_quick
        self._may_change = may_change
        self.cache: Cache[_Scan] = Cache(_CACHE_BYTES)
        self._fetch = fetch
        self._least_reads = least_reads
        self._growth = growth
        self._budget_bytes = 0.0
        self._latest = _Scan(None, 0, 0)
        self._lock = new_lock()

    def read(self, name: Name, offset: int, length: int) -> Bytes:
        """Return a range of an object, from a window if one covers it. If the window fails, fetch the range alone."""
        window = self._ready_window(name, offset, length) or self._window_for(name, offset, length)
        earned = length * (_WASTE_ALLOWED + (window is not None))
        self._budget_bytes = min(self._budget_bytes + earned, _LARGEST_BUDGET_BYTES)
        if window is not None:
            try:
                start = offset - window.start
                return memoryview(window.data.result())[start : start + length]
            except TxstoreError:
                self.forget(name)
        return self._fetch(name, offset, length)

    def forget(self, name: Name) -> None:
        """Drop what was read ahead of an object, so that the next read goes to the storage."""
        self._latest = _Scan(None, 0, 0)
        self.cache.discard(name)

    def _ready_window(self, name: Name, offset: int, length: int) -> _Window | None:
        """Return the newest window if it has arrived and covers a read. This is the usual case, and needs no lock."""
        scan = self._latest
        if scan.name == name and scan.windows and not self._is_repeat(scan, offset):
            window = scan.windows[0]
            if window.start <= offset <= window.stop - length and window.data.done():
                scan.note(offset, length)
                return window
        return None

    def _window_for(self, name: Name, offset: int, length: int) -> _Window | None:
        """Note a read, and return a window that covers it, opening one if that is due. None means to read it alone."""
        if not 0 < length <= _LARGEST_READ_BYTES:
            about_to_block()
            return None
        with self._lock:
            scan = self.cache.peek(name)
            if scan is None or self._is_repeat(scan, offset):
                scan = self._new_scan(name, offset, length)
                self._keep(scan)
            window = next((each for each in scan.windows if each.start <= offset <= each.stop - length), None)
            if window is None or not window.data.done():
                about_to_block(briefly=window is None and self._is_quick())
            if window is None:
                scan.follow(offset, length)
                if window := self._open_window(name, scan, offset, length):
                    scan.windows = [window, *scan.windows[: _WINDOWS_KEPT - 1]]
                    self._keep(scan)
            scan.note(offset, length)
            self._latest = scan
            return window

    def _keep(self, scan: _Scan) -> None:
        self.cache.put(scan.name, scan, sum(each.stop - each.start for each in scan.windows) + 1000)

    def _is_repeat(self, scan: _Scan, offset: int) -> bool:
        return self._may_change and offset in scan.offsets

    def _new_scan(self, name: Name, offset: int, length: int) -> _Scan:
        """Begin to watch an object. If a long scan runs on into its start from another object, the streak goes on."""
        latest = self._latest
        runs_on = latest.name != name and latest.reads >= _READS_OF_A_LONG_SCAN and offset <= _REACH * length
        return _Scan(name, 0, 0, latest.reads, latest.bytes) if runs_on else _Scan(name, offset, offset)

    def _open_window(self, name: Name, scan: _Scan, offset: int, length: int) -> _Window | None:
        """Return a new window for a read, or None if the streak or the budget does not justify one."""
        if scan.reads < self._least_reads or not scan.is_dense or offset + length <= scan.high:
            return None
        # In debt, a window is no larger than what its streak has earned.
        is_solvent = self._budget_bytes > -_REACH * length
        size = int(scan.bytes * (self._growth if is_solvent else _WASTE_ALLOWED))
        size = min(size, _LARGEST_WINDOW_BYTES, self.cache.capacity_bytes // _WINDOWS_KEPT)
        if size < 2 * length:
            return None
        start = min(offset, scan.high)
        return _Window(start, offset + size, Task(partial(self._fetch_window, name, start, offset + size - start)))

    def _fetch_window(self, name: Name, start: int, length: int) -> Bytes:
        data = self._fetch(name, start, length)
        self._budget_bytes = max(self._budget_bytes - len(data), -_LARGEST_BUDGET_BYTES)
        return data
