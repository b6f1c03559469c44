"""Leases, which hold back expiry and collection for long jobs.

A lease is an entry in the log, so every collector sees it. It *holds* the position at which it was taken: the floor
cannot rise above that while the lease lasts.
"""

from __future__ import annotations

from datetime import timedelta

from txstore._errors import TxstoreError
from txstore._format.entries import ReleaseLease, State, TakeLease
from txstore._log.log import Log
from txstore._log.times import duration_ns

_LONGEST = timedelta(days=3650)


class Lease:
    """Protects a long job from expiry and garbage collection. `Repository.lease` takes one.

    From when it is taken until it is released or runs out, it keeps all that is written, and every snapshot that a
    branch or tag points at during that time.
    """

    def __init__(self, log: Log, duration: timedelta) -> None:
        self._log = log
        self._duration = _checked(duration)
        self.id = log.storage.runtime.random_bytes(8).hex()
        state = log.append(lambda state: TakeLease(self.id, state.position, duration_ns(duration)))
        self._hold = state.leases[self.id].hold

    def renew(self, duration: timedelta | None = None) -> None:
        """Make the lease last from now for `duration`, or by default for as long as before.

        Raises SessionExpiredError if the lease has been released, or has run out and been dropped.
        """
        self._duration = self._duration if duration is None else _checked(duration)
        self._log.append(lambda _: TakeLease(self.id, self._hold, duration_ns(self._duration), renewal=True))

    def release(self) -> None:
        """End the lease, as leaving its `with` block does. It is safe to call again."""

        def propose(state: State) -> ReleaseLease | None:
            return ReleaseLease(self.id) if self.id in state.leases else None

        self._log.append(propose)

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<txstore.Lease {self.id} for {self._duration}>"


def _checked(duration: timedelta) -> timedelta:
    if not isinstance(duration, timedelta) or not timedelta(0) < duration <= _LONGEST:
        raise TxstoreError(f"A lease's duration must be a positive timedelta of at most ten years, not {duration!r}.")
    return duration
