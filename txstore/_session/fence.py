"""Keeps out the writes that were under way when a session was rolled back.

When one chunk of a Zarr or Dask write fails, or Ctrl-C comes, the caller gets the error while the other chunks are
still being written, through the very store that the caller will go on to use.

Zarr's and Dask's tasks inherit the context variables of their caller. So each thread or task that uses a session
carries a *mark*. Whoever rolls back retires the marks of the undone work, and gets a new one. The first of these rules
that fits a write decides:

1. A write with a retired mark is refused.
2. A write is let in if its mark, or its store, was given out after the rollback.
3. Any other write may be new work in another thread, or old work that carries no mark. It is refused until Zarr has
   ended the work that it had in hand, and the rollback waits a moment for that. We cannot learn when Dask or the
   program's own event loop has ended its work, so through a store that those have had, it is refused for good.

The body of an `async with` transaction may leave any tasks behind, so if it fails the fence is *shut* for good.
"""

from __future__ import annotations

import contextvars
import itertools
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from txstore._errors import TxstoreError

if TYPE_CHECKING:
    from txstore._session.drain import Drain

_ROLLBACKS_KEPT = 256

_clock = itertools.count(1)
"""Puts marks, stores and rollbacks in order."""


class _Owner:
    """Stands for one context, and not for the copies of it that its tasks inherit."""

    _probe: contextvars.ContextVar[None] = contextvars.ContextVar("txstore_probe")

    def __init__(self) -> None:
        self._token = self._probe.set(None)

    def is_current(self) -> bool:
        # Python does not say which context is running, but it lets only the one that made a token use it.
        try:
            self._probe.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = self._probe.set(None)
        return True


class Mark(NamedTuple):
    owner: _Owner
    given_at: int


_mark: contextvars.ContextVar[Mark | None] = contextvars.ContextVar("txstore_mark", default=None)


def new_mark() -> Mark:
    """Mark the work that this thread or task does, or starts, from now on."""
    last = _mark.get()
    mark = Mark(last.owner if last and last.owner.is_current() else _Owner(), next(_clock))
    _mark.set(mark)
    return mark


def ensure_marked() -> None:
    if _mark.get() is None:
        new_mark()


class Pass:
    """What a store shows to the fence: when it was given out, and whether work that we cannot wait for has had it."""

    def __init__(self) -> None:
        self.given_at = next(_clock)
        self._out_of_reach_since: int | None = None

    def note_given_to_dask(self) -> None:
        if self._out_of_reach_since is None:
            self._out_of_reach_since = next(_clock)

    def note_possible_stragglers(self) -> None:
        """Record that work which we cannot wait for may have had the store from the start."""
        self._out_of_reach_since = self.given_at

    def was_out_of_reach_at(self, time: int) -> bool:
        return self._out_of_reach_since is not None and self._out_of_reach_since < time


class _Retired(NamedTuple):
    """The marks that one owner was given in a span of time."""

    owner: _Owner
    times: range


class Fence:
    """Call `check` and `put_up` under the session's lock, so that no write is between its check and its change."""

    def __init__(self) -> None:
        self._retired: deque[_Retired] = deque(maxlen=_ROLLBACKS_KEPT)
        self._put_up_at = 0
        self._drain: Drain | None = None
        self._is_shut = False

    def shut(self) -> None:
        """Refuse every write from now on, whatever its mark."""
        self._is_shut = True

    def require_not_shut(self) -> None:
        if self._is_shut:
            raise TxstoreError("This store's transaction has failed or was cancelled. Begin a new transaction.")

    def check(self, store: Pass | None = None) -> None:
        """Raise if this write may belong to undone work. One that comes through no store is judged by its mark."""
        self.require_not_shut()
        mark = _mark.get()
        if not self._put_up_at or (mark and mark.given_at >= self._put_up_at):
            return
        if mark and any(mark.owner is owner and mark.given_at in times for owner, times in self._retired):
            raise TxstoreError(
                "This write belongs to work that began before the session's changes were rolled back or discarded, "
                "so it was not made. Start that work again."
            )
        if store is None or store.given_at > self._put_up_at:
            return
        if store.was_out_of_reach_at(self._put_up_at) or not (self._drain and self._drain.has_ended()):
            raise TxstoreError(
                "This write may belong to work that began before the session's changes were rolled back or discarded, "
                "so it was not made. Open the array again, from `session.store`, and start that work again."
            )

    def put_up(self, first: Mark | None) -> None:
        """Retire the marks of a failed block, which began with `first`. With None, retire all of the caller's."""
        from txstore._session.drain import Drain  # asyncio is slow to import, and most sessions never roll back

        current = new_mark()
        first = first or Mark(current.owner, 0)
        self._retired.append(_Retired(first.owner, range(first.given_at, current.given_at)))
        self._drain = Drain()
        self._put_up_at = current.given_at

    def wait(self) -> None:
        """Give Zarr a moment to end the old work, so that new work in other threads is not refused along with it."""
        if self._drain:
            self._drain.wait()
