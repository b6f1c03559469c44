"""The clock, randomness and threads, behind one object so that a simulation can replace them.

The engine is synchronous. The async store first runs an operation under `without_blocking`, which succeeds when all
that it needs is in memory, and otherwise runs it again in a thread.
"""

from __future__ import annotations

import contextlib
import os
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[str, int, int | None], None]
"""Called with the name of a stage, the units done, and the units in all if that is known."""

PARALLEL_REQUESTS = 32

_PATIENCE_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 1


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The Progress of callers who asked for none."""


@cache
def thread_pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2 * PARALLEL_REQUESTS, thread_name_prefix=f"txstore-{purpose}")


class Task(Generic[T]):
    """Work that may be under way in the background.

    Whoever asks for the result of a task that has not begun runs it, so tasks can wait on tasks without deadlock.
    """

    _value: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._error: BaseException | None = None
        self._running = threading.Lock()

    def run(self) -> None:
        """Do the work, or wait for whoever is doing it."""
        with self._running:
            if self._work is not None:
                try:
                    self._value = self._work()
                except BaseException as error:
                    self._error = error
                self._work = None

    def done(self) -> bool:
        return self._work is None

    def result(self) -> T:
        if self._work is not None:
            about_to_block()
            self.run()
        if self._error is not None:
            raise self._error
        return self._value


class Runtime:
    def now_ns(self) -> int:
        return time.time_ns()

    def elapsed_seconds(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    def start(self, work: Callable[[], T]) -> Task[T]:
        task = Task(work)
        with contextlib.suppress(RuntimeError):  # Python is exiting, so it will run when it is waited for
            thread_pool("io").submit(task.run)
        return task

    def map(self, work: Callable[[T], R], items: Iterable[T], ahead: int = PARALLEL_REQUESTS) -> Iterator[R]:
        """Like the built-in, with up to `ahead` calls under way at once."""
        waiting: deque[Task[R]] = deque()
        for item in items:
            waiting.append(self.start(partial(work, item)))
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class Backoff:
    """Jittered, growing pauses between attempts, within a time limit."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._attempt_began = runtime.elapsed_seconds()
        self._deadline = self._attempt_began + _PATIENCE_SECONDS
        self._attempts = 0

    def pause(self) -> bool:
        """Wait before the next attempt. False means that time is up."""
        now = self._runtime.elapsed_seconds()
        if now > self._deadline:
            return False
        # The failed attempt sets the scale: microseconds on a local disk, tenths of a second across an ocean.
        self._attempts += 1
        attempt_seconds = max(now - self._attempt_began, 0.001)
        ceiling = min(
            attempt_seconds * 2 ** min(self._attempts + 1, 6), max(_LONGEST_PAUSE_SECONDS, 2 * attempt_seconds)
        )
        self._runtime.sleep(random.Random(self._runtime.random_bytes(8)).uniform(0, ceiling))
        self._attempt_began = self._runtime.elapsed_seconds()
        return True


class WouldBlock(BaseException):
    """Raised in place of waiting, under `without_blocking`. Not an Exception, so that no handler takes it for one."""


class _Thread(threading.local):
    may_block = True


_thread = _Thread()


def about_to_block() -> None:
    """Call before any I/O or wait, and before changing anything that a second run would change again."""
    if not _thread.may_block:
        raise WouldBlock


def without_blocking(work: Callable[..., T], *arguments: object) -> T:
    _thread.may_block = False
    try:
        return work(*arguments)
    finally:
        _thread.may_block = True


class Lock:
    """A re-entrant lock that honours `without_blocking`, and is free in a forked child."""

    def __init__(self, *, held_during_io: bool = False) -> None:
        self._lock = threading.RLock()
        self._held_during_io = held_during_io
        _locks.add(self)

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            if self._held_during_io:
                about_to_block()
            self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _reset_after_fork() -> None:
    thread_pool.cache_clear()
    for lock in _locks:
        lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
