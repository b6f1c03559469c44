"""When entries were written, given that any writer's clock may be wrong. Order itself never depends on clocks.

Both estimates never decrease along the log. An entry whose own time is not believed takes that of the next one
whose time is, or else `now`: it cannot have been written any later.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from txstore._errors import TxstoreError
from txstore._format.entries import Commit, Entry
from txstore._log.history import History

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


def to_ns(moment: datetime) -> int:
    """The last nanosecond of a moment, so that an entry counts as written by its own `written_at`."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise TxstoreError(f"{moment!r} is not a timezone-aware datetime. Use, for example, datetime.now(UTC).")
    return duration_ns(moment - _EPOCH) + 999


def duration_ns(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1) * 1000


def claimed_times(history: History, last: int) -> list[int]:
    return [entry.time_ns for entry in history.backwards(last)][::-1]


def is_replayed(entry: Entry) -> bool:
    """Whether it is a commit of a history that was made elsewhere. Its time is its own, wherever it is in the log."""
    return isinstance(entry.action, Commit) and entry.action.operation == "import"


def own_times(history: History, last: int) -> tuple[dict[int, int], dict[int, int]]:
    """The claimed times, by position, of the entries that were made here, and of those that an import replayed.

    An import gives its other entries the time of one of its commits, which is what marks them.
    """
    claimed = [(entry.position, entry.time_ns, is_replayed(entry)) for entry in history.backwards(last)][::-1]
    imported = {time for _, time, is_commit in claimed if is_commit}
    replayed = {position: time for position, time, _ in claimed if time in imported and position}
    return {position: time for position, time, _ in claimed if position not in replayed}, replayed


def cautious_times(claimed: Sequence[int], now: int) -> list[int]:
    """For deciding what is old enough to remove: a wrong clock can make an entry look younger, and not older."""
    believed: list[int] = []
    for position, time in enumerate(claimed):
        if time <= now and (not believed or time >= claimed[believed[-1]]):
            believed.append(position)
    return _fill(claimed, believed, now)


def likely_times(claimed: Sequence[int], now: int) -> list[int]:
    """For reading as of a time: believe the largest set of entries whose times are in order."""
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
    return _fill(claimed, believed[::-1], now)


def _fill(claimed: Sequence[int], believed: Sequence[int], now: int) -> list[int]:
    times: list[int] = []
    for position in believed:
        times += [claimed[position]] * (position + 1 - len(times))
    return times + [now] * (len(claimed) - len(times))
