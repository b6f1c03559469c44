"""Keeps out the writes that were under way when a session was rolled back.

When one chunk of a Zarr or Dask write fails, or Ctrl-C comes, the caller gets the error while the other chunks are
still being written, through the very store that the caller will go on to use.

Zarr's and Dask's tasks inherit the context variables of their caller. So each thread or task that uses a session
carries a numbered *mark*, and whoever rolls back gets a new one, which lets its new work in at once. Then:

- A write with a mark that was given within a failed block is refused for good.
- A write with an older mark, or none, is refused until Zarr and Dask have ended the tasks that they had in hand.

The body of an `async with` transaction may leave any tasks behind, so if it fails the fence is *shut* for good.
"""

from __future__ import annotations

import contextvars
import itertools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from txstore._errors import TxstoreError
from txstore._runtime import logger

_BANS_KEPT = 256
_LONGEST_WAIT_SECONDS = 10

HasEnded = Callable[[], bool]


class Mark(NamedTuple):
    owner: tuple[int, int]
    """A thread, and the asyncio task in it."""
    number: int


_mark: contextvars.ContextVar[Mark | None] = contextvars.ContextVar("txstore_mark", default=None)
_numbers = itertools.count(1)


def new_mark() -> Mark:
    task = sys.modules["asyncio"].current_task() if _running_loop() else None
    mark = Mark((threading.get_ident(), id(task)), next(_numbers))
    _mark.set(mark)
    return mark


def ensure_marked() -> None:
    if _mark.get() is None:
        new_mark()


class Fence:
    """`check` and `put_up` need the session's lock, so that no write is between its check and its change."""

    def __init__(self) -> None:
        self._bans: deque[tuple[Mark, Mark]] = deque(maxlen=_BANS_KEPT)
        self._put_up_at = 0
        self._unfinished: list[HasEnded] = []
        self._has_refused = False
        self._has_seen_unmarked = False
        self._is_waiting = False
        self._is_shut = False

    def shut(self) -> None:
        """Refuse every write from now on, whatever its mark."""
        self._is_shut = True

    def require_not_shut(self) -> None:
        if self._is_shut:
            raise TxstoreError("This store's transaction has failed or was cancelled. Begin a new transaction.")

    def check(self) -> None:
        self.require_not_shut()
        mark = _mark.get()
        self._has_seen_unmarked |= mark is None
        if not self._put_up_at or (mark and mark.number >= self._put_up_at):
            return
        if self._is_waiting or self._has_unfinished() or (mark and self._is_banned(mark)):
            if not self._has_refused:  # this ends a task early, and it may have started others since we looked
                self._has_refused = True
                self._unfinished += _zarr_tasks()
            raise TxstoreError(
                "This write belongs to work that began before the session's changes were rolled back or discarded, "
                "so it was not made. Start that work again."
            )

    def put_up(self, first: Mark | None) -> None:
        """`first` is the mark that a failed block began with."""
        current = new_mark()
        if first is not None:
            self._bans.append((first, current))
        self._put_up_at, self._has_refused = current.number, False
        _let_zarr_catch_up()
        self._unfinished = [*_zarr_tasks(), *_dask_tasks()]

    def wait_for_unmarked(self) -> None:
        """Zarr's fused pipeline writes from threads that inherit no context, and that outlive a task which has failed.

        Its new writes cannot be told from its old ones, so the old ones must have run into the fence first.
        """
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        try:
            self._is_waiting = self._has_seen_unmarked
            if self._is_waiting and _fused_pipeline_is_writing():
                logger.info("Waiting up to %d s for Zarr to end the writes that were undone.", _LONGEST_WAIT_SECONDS)
            while self._is_waiting and time.monotonic() < deadline:
                if not (_fused_pipeline_is_writing() or (self._has_refused and self._has_unfinished())):
                    return
                time.sleep(0.005)
        finally:
            self._is_waiting = False

    def _is_banned(self, mark: Mark) -> bool:
        return any(mark.owner == first.owner and first.number <= mark.number < end.number for first, end in self._bans)

    def _has_unfinished(self) -> bool:
        self._unfinished = [has_ended for has_ended in self._unfinished if not has_ended()]
        return bool(self._unfinished)


def _running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")  # slow to import, and without it there are no tasks
    return asyncio and asyncio._get_running_loop()


def _zarr_loop() -> Any:
    """Where Zarr's synchronous calls do their work."""
    return getattr(sys.modules.get("zarr.core.sync"), "loop", [None])[0]


def _let_zarr_catch_up() -> None:
    """Wait until what has been handed to Zarr's loop so far has become tasks, and those that were ending have ended."""
    loop = _zarr_loop()
    if loop and loop.is_running() and loop is not _running_loop():
        turned = threading.Event()
        loop.call_soon_threadsafe(loop.call_soon, loop.call_soon, turned.set)
        turned.wait(1)


def _zarr_tasks() -> list[HasEnded]:
    tasks = (
        task for loop in {_zarr_loop(), _running_loop()} if loop for task in sys.modules["asyncio"].all_tasks(loop)
    )
    return [task.done for task in tasks if _name_of(getattr(task.get_coro(), "cr_frame", None)).startswith("zarr.")]


def _dask_tasks() -> list[HasEnded]:
    def has_ended(task: FrameType) -> bool:
        return all(frame is not task for frame in _frames(sys._current_frames().values()))

    others = (top for thread, top in sys._current_frames().items() if thread != threading.get_ident())
    return [partial(has_ended, frame) for frame in _frames(others) if _name_of(frame) == "dask.local.execute_task"]


def _fused_pipeline_is_writing() -> bool:
    names = map(_name_of, _frames(sys._current_frames().values()))
    return any(name.startswith("zarr.core.codec_pipeline.") and "write" in name for name in names)


def _frames(tops: Iterable[FrameType]) -> Iterator[FrameType]:
    frame: FrameType | None
    for frame in tops:
        while frame is not None:
            yield frame
            frame = frame.f_back


def _name_of(frame: FrameType | None) -> str:
    return "" if frame is None else f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
