"""The clock, randomness and threads, behind one object so that a simulation can replace them.

The engine is synchronous. The async store first tries a read with `from_memory`, which gives up if it would have to
wait, and then runs it again in a thread. Only work that changes nothing is tried that way.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, Generic, TypeVar

from txstore._threads import Pool
from txstore._upstream import free_after_fork, zarr_loop

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[str, int, int | None], None]
"""Called with the name of a stage, the units done, and the units in all if that is known."""

logger = logging.getLogger("txstore")
"""Told of retries, rebases and long waits, at INFO. Never give it a URL or an error's text, which may hold secrets."""

PARALLEL_REQUESTS = 32
PLANNED_REQUESTS = 128
"""For reads that are all known beforehand."""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_COMPUTING_BYTES = 64 << 20
_PATIENCE_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 1
_DEAF_SECONDS = 0.2
"""A wait for a lock misses a Ctrl-C that comes just before it, and on Windows any. So the main thread's are short."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """Report nothing. This is the Progress of callers who asked for none."""


def threads_for(bytes_each: int) -> int:
    """Return how many tasks that compute, and that each need this much memory, are worth running at once."""
    return max(2, min(2 * CORES, _COMPUTING_BYTES // (bytes_each + 1)))


@cache
def thread_pool(purpose: str) -> Pool:
    return Pool(PLANNED_REQUESTS + PARALLEL_REQUESTS, f"txstore-{purpose}")


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def interruptibly(request: Callable[[], T]) -> T:
    """Make a call during which Python cannot see Ctrl-C. The main thread has another make it, and it may go on."""
    if not _is_main_thread():
        return request()
    task, done = Task(request), threading.Lock()
    done.acquire()

    def run() -> None:
        try:
            task.run()
        finally:
            done.release()

    try:
        thread_pool("main").submit(run)
    except RuntimeError:  # Python is exiting
        return request()
    while not done.acquire(timeout=_DEAF_SECONDS):
        pass
    return task.result()


class Task(Generic[T]):
    """Work that may be under way in the background.

    Whoever asks for the result of a task that has not begun runs it, so tasks can wait on tasks without deadlock.
    """

    _value: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._error: Exception | None = None
        self._locks: dict[int, threading.Lock] = {}
        self._ended = threading.Lock()
        self._ended.acquire()

    @property
    def _running(self) -> threading.Lock:
        """The lock of whoever is doing the work. A forked child has its own, as it lacks the parent's threads."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def run(self) -> None:
        """Do the work, or wait for whoever is doing it. After an interrupt, the work is still to do."""
        with self._running:
            if self._work is not None:
                try:
                    self._value = self._work()
                except Exception as error:
                    self._error = error
                self._work = None
                self._ended.release()

    def done(self) -> bool:
        return self._work is None

    def result(self) -> T:
        if self._work is not None:
            about_to_block()
            while self._work is not None and self._running.locked() and _is_main_thread():
                self._ended.acquire(timeout=_DEAF_SECONDS)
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

    def pause(self, why: str) -> bool:
        """Log why an attempt failed, and wait before the next. False means that time is up."""
        now = self._runtime.elapsed_seconds()
        if now > self._deadline:
            return False
        # The failed attempt sets the scale: microseconds on a local disk, tenths of a second across an ocean.
        self._attempts += 1
        attempt_seconds = max(now - self._attempt_began, 0.001)
        ceiling = min(
            attempt_seconds * 2 ** min(self._attempts + 1, 6), max(_LONGEST_PAUSE_SECONDS, 2 * attempt_seconds)
        )
        seconds = random.Random(self._runtime.random_bytes(8)).uniform(0, ceiling)
        logger.info("%s. Trying again in %.2f s (attempt %d).", why, seconds, self._attempts + 1)
        self._runtime.sleep(seconds)
        self._attempt_began = self._runtime.elapsed_seconds()
        return True


def in_context(work: Callable[..., T]) -> Callable[..., T]:
    """Wrap some work so that it has the caller's context variables in whichever thread it runs."""
    context = contextvars.copy_context()
    return lambda *arguments: context.copy().run(work, *arguments)


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Wait for blocking work without holding up the event loop."""
    import asyncio  # slow to import, and the command line does without it

    return await asyncio.get_running_loop().run_in_executor(thread_pool("store"), in_context(work), *arguments)


async def call_in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Do as `in_thread` does, for a whole call such as a commit, which runs to its end even if the wait is cancelled.

    These have their own threads, so that many of them waiting cannot hold up the store's reads and writes.
    """
    import asyncio

    running = asyncio.get_running_loop().run_in_executor(thread_pool("calls"), in_context(work), *arguments)
    running.add_done_callback(asyncio.Future.exception)  # or asyncio would print one that nobody waited for
    await asyncio.wait([running])  # unlike a plain await, this does not pass a cancellation on
    return running.result()


def finish(step: Callable[[], object]) -> None:
    """Take a short step that is safe to repeat, and see it through even if Ctrl-C comes in the middle."""
    try:
        step()
    except KeyboardInterrupt:
        step()
        raise


class WouldBlock(BaseException):
    """Raised in place of waiting, under `from_memory`. Not an Exception, so that no handler takes it for one."""


class _Thread(threading.local):
    may_block = True
    may_block_briefly = True


_thread = _Thread()


def about_to_block(*, briefly: bool = False) -> None:
    """Called before I/O, a wait or long work. Leaving it out only costs time, unless the wait is for an event loop.

    `briefly` means that it will probably be over sooner than a thread could be handed the work.
    """
    if not (_thread.may_block_briefly if briefly else _thread.may_block):
        raise WouldBlock


def from_memory(read: Callable[..., T], *arguments: object, briefly: bool = False) -> T:
    """Make a read that changes nothing. It raises WouldBlock if it needs more than is in memory.

    With `briefly`, it may also make small reads of a quick disk.
    """
    before = _thread.may_block, _thread.may_block_briefly
    try:
        _thread.may_block, _thread.may_block_briefly = False, briefly
        return read(*arguments)
    finally:
        _thread.may_block, _thread.may_block_briefly = before


async def read_soonest(read: Callable[..., T], *arguments: object) -> T:
    """Make a read that changes nothing: here if that is quicker than handing it to a thread, and otherwise in one.

    Only Zarr's event loop ever waits for a disk. The program's own may have other work that cannot wait.
    """
    import asyncio

    try:
        return from_memory(read, *arguments, briefly=asyncio.get_running_loop() is zarr_loop())
    except WouldBlock:
        pass
    return await in_thread(read, *arguments)


def new_lock() -> threading.RLock:
    """Return a re-entrant lock that is free in a forked child.

    It is not wrapped, because Ctrl-C can come between any Python `__enter__` and its `__exit__`, and leave it held.
    """
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def holding(lock: threading.RLock, wait: bool | None, work: Callable[..., T], *arguments: object) -> T:
    """Do work under a lock, or raise WouldBlock if it is taken and we may not wait. None leaves that to the thread."""
    try:
        if not lock.acquire(_thread.may_block if wait is None else wait):
            raise WouldBlock
        return work(*arguments)
    finally:
        try:  # noqa: SIM105 (contextlib.suppress could be interrupted before the release)
            lock.release()
        except RuntimeError:  # we never got it
            pass


_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def _reset_after_fork() -> None:
    thread_pool.cache_clear()
    for lock in _locks:
        free_after_fork(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
