"""Threads that cannot keep a program from ending. Python joins those of its own pools, even in a stalled request."""

from __future__ import annotations

import atexit
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_AT_EXIT = 3


class Pool(Executor):
    """At exit, work that is under way gets a moment to finish. None that matters is left to that."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._waiting: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._threads: list[threading.Thread] = []
        atexit.register(self._linger)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        if len(self._threads) <= len(self._unfinished) and len(self._threads) < self._size:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._unfinished.add(future)
        self._waiting.put((future, lambda: fn(*args, **kwargs)))
        return future

    def _serve(self) -> None:
        while True:
            self._run(*self._waiting.get())

    def _run(self, future: Future[Any], work: Callable[[], Any]) -> None:
        if not future.set_running_or_notify_cancel():
            self._unfinished.discard(future)
            return
        try:
            result = work()
        except BaseException as error:
            self._unfinished.discard(future)
            future.set_exception(error)
        else:
            self._unfinished.discard(future)
            future.set_result(result)

    def _linger(self) -> None:
        deadline = time.monotonic() + _SECONDS_AT_EXIT
        while self._unfinished and any(each.is_alive() for each in self._threads) and time.monotonic() < deadline:
            time.sleep(0.002)
