"""Keeps out the writes that were under way when a session was rolled back.

When one chunk of a Zarr or Dask write fails, or Ctrl-C comes, the caller gets the error while the other chunks are
still being written, through the very store that the caller will go on to use. Two things tell those from new writes:

- Zarr's and Dask's tasks inherit the context variables of their caller. So each thread or task that uses a session
  carries a numbered *mark*. A rollback bans the caller's marks so far, and gives it a new one.
- A write with no mark, or another caller's, is refused for as long as Zarr is still at the work that it had in hand.
"""

from __future__ import annotations

import contextvars
import itertools
import sys
import threading
import time
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

from txstore._errors import TxstoreError

_BANS_KEPT = 256
_LONGEST_WAIT_SECONDS = 10


class Mark(NamedTuple):
    owner: tuple[int, int]
    """A thread, and the asyncio task in it."""
    number: int


_mark: contextvars.ContextVar[Mark | None] = contextvars.ContextVar("txstore_mark", default=None)
_numbers = itertools.count(1)


def new_mark() -> Mark:
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    mark = Mark((threading.get_ident(), id(task)), next(_numbers))
    _mark.set(mark)
    return mark


def ensure_marked() -> None:
    if _mark.get() is None:
        new_mark()


class Fence:
    """`check` and `raise_against` need the session's lock, so that no write is between its check and its change."""

    def __init__(self) -> None:
        self._bans: deque[tuple[Mark, Mark]] = deque(maxlen=_BANS_KEPT)
        self._raised_at = 0
        self._owners_seen: set[tuple[int, int] | None] = set()
        self._unfinished: list[Any] = []
        self._is_waiting = False

    def check(self) -> None:
        mark = _mark.get()
        if len(self._owners_seen) < 2:
            self._owners_seen.add(mark and mark.owner)
        if self._raised_at and (mark is None or mark.number < self._raised_at) and self._keeps_out(mark):
            raise TxstoreError(
                "This write belongs to work that began before the session's changes were rolled back or discarded, "
                "so it was not made. Start that work again."
            )

    def raise_against(self, first: Mark | None) -> None:
        """Ban the caller's marks from `first` on, or with None all of them."""
        current = new_mark()
        self._bans.append((first or Mark(current.owner, 0), current))
        self._raised_at = current.number
        self._unfinished = _zarr_tasks()

    def wait_for_strangers(self) -> None:
        """Let writes that bear no mark of the caller run into the fence, so that new ones need not be refused."""
        mark = _mark.get()
        if self._owners_seen <= {mark and mark.owner}:
            return
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        try:
            self._is_waiting = True
            while (self._has_unfinished() or _zarr_threads_are_busy()) and time.monotonic() < deadline:
                time.sleep(0.005)
        finally:
            self._is_waiting = False

    def _keeps_out(self, mark: Mark | None) -> bool:
        if mark and any(
            mark.owner == first.owner and first.number <= mark.number < end.number for first, end in self._bans
        ):
            return True
        return self._is_waiting or self._has_unfinished()

    def _has_unfinished(self) -> bool:
        self._unfinished = [task for task in self._unfinished if not task.done()]
        return bool(self._unfinished)


def _zarr_tasks() -> list[Any]:
    """What Zarr's synchronous calls have left running on its event loop."""
    loop = getattr(sys.modules.get("zarr.core.sync"), "loop", [None])[0]
    tasks = () if loop is None else sys.modules["asyncio"].all_tasks(loop)
    return [task for task in tasks if _module_of(getattr(task.get_coro(), "cr_frame", None)).startswith("zarr.")]


def _zarr_threads_are_busy() -> bool:
    """Zarr's fused pipeline writes from threads that inherit no context, and that outlive a task which has failed."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if _module_of(frame) == "zarr.core.codec_pipeline":
                return True
            frame = frame.f_back
    return False


def _module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__"))
