"""Estimates when entries were written, given that any writer's clock may be wrong.

The order of entries never depends on clocks, but expiry and reading as of a time need times. An entry's *claimed* time
is what its writer's clock said. `cautious_times` and `likely_times` each choose which claims to believe.

Both estimates never decrease along the log. An entry whose own time is not believed takes that of the next one whose
time is, or else `now`: it cannot have been written any later.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from txstore._errors import TxstoreError
from txstore._format.entries import Commit
from txstore._log.hidden_branches import is_arrival
from txstore._log.history import History

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


def to_ns(moment: datetime) -> int:
    """Return the last nanosecond of a moment's microsecond, counted from 1970.

    A datetime has no nanoseconds, so only the last makes an entry count as written by its own `written_at`.
    """
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise TxstoreError(f"{moment!r} is not a timezone-aware datetime. Use, for example, datetime.now(UTC).")
    return duration_ns(moment - _EPOCH) + 999


def duration_ns(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1) * 1000


class OwnTimes(NamedTuple):
    """The times that entries claim, by position. Only those that were made here say when they were appended."""

    made_here: dict[int, int]
    imported: dict[int, int]
    """The entries of a history that was imported."""
    arrived: dict[int, int]
    """The commits that were pushed or pulled from another repository."""


def own_times(history: History, last: int) -> OwnTimes:
    """Return the claimed times of all entries up to a position, in order.

    An import gives its other entries the time of one of its commits, which is what marks them. Entry 0 always counts as
    made here.
    """
    claimed, arrived, of_imports = {}, {}, set()
    for entry in history.backwards(last):
        if is_arrival(entry):
            arrived[entry.position] = entry.time_ns
        else:
            claimed[entry.position] = entry.time_ns
            if isinstance(entry.action, Commit) and entry.action.operation == "import":
                of_imports.add(entry.time_ns)
    imported = {position: time for position, time in reversed(claimed.items()) if time in of_imports and position}
    made_here = {position: time for position, time in reversed(claimed.items()) if position not in imported}
    return OwnTimes(made_here, imported, arrived)


def cautious_times(claimed: Sequence[int | None], now: int) -> list[int]:
    """Estimate each entry's time, for deciding what is old enough to remove.

    A claim is believed unless it is in the future, or before an earlier claim that was believed. So a wrong clock can
    make an entry look younger, and not older. None stands for an entry that makes no claim.
    """
    believed: dict[int, int] = {}
    latest = 0
    for position, time in enumerate(claimed):
        if time is not None and latest <= time <= now:
            believed[position] = latest = time
    return _fill(believed, len(claimed), now)


def likely_times(claimed: Sequence[int], now: int) -> list[int]:
    """Estimate each entry's time, for reading as of a time.

    The largest set of claims that are in order is believed, leaving out those in the future or before entry 0's.
    """
    earliest = claimed[0] if claimed[0] <= now else 0
    ends: list[int] = []  # for each length, the position that ends the best ordered sequence so far
    before: dict[int, int | None] = {}
    for position, time in enumerate(claimed):
        if earliest <= time <= now:
            length = bisect.bisect_right(ends, time, key=claimed.__getitem__)
            before[position] = ends[length - 1] if length else None
            ends[length : length + 1] = [position]
    believed = []
    last = ends[-1] if ends else None
    while last is not None:
        believed.append(last)
        last = before[last]
    return _fill({position: claimed[position] for position in reversed(believed)}, len(claimed), now)


def _fill(believed: Mapping[int, int], count: int, now: int) -> list[int]:
    """Give each of `count` entries the first believed time at or after its position, or `now` if there is none."""
    times: list[int] = []
    for position, time in believed.items():
        times += [time] * (position + 1 - len(times))
    return times + [now] * (count - len(times))
