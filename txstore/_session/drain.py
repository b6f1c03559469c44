"""Finds out when Zarr has ended the work that it has in hand.

Zarr's synchronous calls work in two places: as tasks on an event loop of its own, and with the fused pipeline in a pool
of threads. We cannot tell which of that work is for our session, so we wait for all of it.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import weakref
from typing import Any

from txstore._runtime import logger
from txstore._upstream import fused_pipeline_pool, zarr_loop

_WAIT_SECONDS = 3
_POOL_SECONDS = 60
"""The longest that we keep the pool's idle threads from other work, while one of its threads is busy."""
_TASK_DEPTH = 4
"""A task that fails leaves behind the tasks that it has started. Zarr nests them less deeply than this."""

_waiters: weakref.WeakSet[Any] = weakref.WeakSet()
"""Our own tasks on Zarr's loop, which must not wait for each other."""


class Drain:
    """Watches, in the background, the work that Zarr has in hand when this is made."""

    def __init__(self) -> None:
        self._outcome: concurrent.futures.Future[bool] | None = None
        if (loop := zarr_loop()) and loop.is_running():
            # The loop takes requests in order, so whatever was handed to it earlier is a task by the time this runs.
            self._outcome = asyncio.run_coroutine_threadsafe(_outlast_zarrs_work(), loop)

    def has_ended(self) -> bool:
        return self._outcome is None or (self._outcome.done() and self._outcome.result())

    def wait(self) -> None:
        """Wait a few seconds at most. On Zarr's own loop, where waiting would hold the work up, return at once."""
        if self._outcome is None or _running_loop() is zarr_loop():
            return
        if concurrent.futures.wait([self._outcome], _WAIT_SECONDS).not_done:
            logger.info("Zarr is still busy. Until it is done, other threads cannot write through older stores.")


def is_on_the_programs_loop() -> bool:
    """Return whether the caller is a task on an event loop other than Zarr's, which no Drain watches."""
    return _running_loop() not in (None, zarr_loop())


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def _outlast_zarrs_work() -> bool:
    """Return True once the work has ended, or False if we had to give up."""
    _waiters.add(asyncio.current_task())
    for _ in range(_TASK_DEPTH):
        if tasks := asyncio.all_tasks().difference(_waiters):
            await asyncio.wait(tasks)
    return await _outlast_the_pool()


async def _outlast_the_pool() -> bool:
    """Wait until zarr's pool has ended its earlier work, and say whether it has.

    The pool takes work in order, so that is so once all its threads are at a barrier.
    """
    pool, size = fused_pipeline_pool()
    if pool is None:
        return True
    barrier = threading.Barrier(size, timeout=_POOL_SECONDS)
    arrivals = [asyncio.wrap_future(pool.submit(barrier.wait)) for _ in range(size)]
    await asyncio.gather(*arrivals, return_exceptions=True)
    return not barrier.broken
