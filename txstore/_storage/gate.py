"""Limits the requests under way at once: no more than the user allows, and fewer while a server is overloaded."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from txstore._runtime import interruptibly, logger, new_lock

T = TypeVar("T")

_GAIN_PER_SUCCESS = 0.05
_ATTEMPTS = 10
_SLOW_SECONDS = 5
_SECONDS_BETWEEN_NOTES = 10


class Gate:
    """Lets requests through up to a limit, which an overload cuts to half of those under way, and successes raise.

    `cap` is the user's own limit, which is never exceeded. With None there is no limit until the first overload.
    """

    def __init__(self, cap: int | None = None) -> None:
        self.cap = cap
        self._limit = float(cap or math.inf)
        self._lock = new_lock()
        self._quiet_until = -math.inf
        self._empty()

    def _empty(self) -> None:
        self._inside: set[object] = set()
        self._room = threading.Condition(self._lock)
        self._pid = os.getpid()

    def send(self, request: Callable[[], T], is_overload: Callable[[Exception], bool]) -> T:
        """Make a request when there is room for it.

        One that is refused for overload is made again, with half as many beside it. If it went alone, or has been
        refused too often, its error is raised.
        """
        attempt = 0
        while True:
            attempt, ticket = attempt + 1, object()
            try:
                with self._lock:
                    if self._pid != os.getpid():  # the requests that were under way at a fork never end here
                        self._empty()
                    self._room.wait_for(lambda: len(self._inside) + 1 <= self._limit)
                    self._inside.add(ticket)
                    crowd = len(self._inside)
                began = time.monotonic()
                result = interruptibly(request)
            except Exception as error:
                with self._lock:
                    crowd = max(crowd, len(self._inside))
                    if crowd == 1 or attempt == _ATTEMPTS or not is_overload(error):
                        raise
                    self._limit = max(1, min(self._limit, crowd / 2))
                self.note(f"The storage is overloaded. Trying again with {int(self._limit)} request(s) at once.")
            else:
                if (seconds := time.monotonic() - began) > _SLOW_SECONDS:
                    self.note(f"A request took {seconds:.0f} s. The storage is slow, or the request was retried.")
                self._limit = min(self._limit + _GAIN_PER_SUCCESS, self.cap or math.inf)
                return result
            finally:
                with self._lock:
                    self._inside.discard(ticket)
                    self._room.notify(2)

    def note(self, message: str) -> None:
        """Log a message, unless one was logged lately, since what befalls one request usually befalls thousands."""
        with self._lock:
            if time.monotonic() < self._quiet_until:
                return
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_NOTES
        logger.info(message)
