"""Times as counts of a unit, such as "hours since 2020-01-02". Units and calendars are cftime's."""

from __future__ import annotations

import datetime
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txstore._quiet import ignoring

MICROSECOND = 1000
NOISE = 50 * MICROSECOND
"""In nanoseconds, how far a time that is counted in floats may be from the one that it stands for."""
NOT_A_TIME = np.iinfo(np.int64).min

_UNIX_EPOCH = "1970-01-01"
_UNIX_MICROSECONDS = f"microseconds since {_UNIX_EPOCH}"
_GREGORIAN = {"standard", "proleptic_gregorian"}
_GREGORIAN_REFORM = -12_219_292_800 * 10**9  # 1582-10-15, before which those two name days differently
_AGE = re.compile(r"([0-9]{1,5})([smhdw])")
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SINCE = re.compile(r"\s*(?P<unit>\w+)\s+since\s+(?P<date>.+?)\s*", re.IGNORECASE)
# cftime skips what it does not know of an epoch, such as a bare hour, so it is given only the day.
_EPOCH = re.compile(
    r"""(?:(?P<year>-?\d+)[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))? | (?P<compact>\d{8}|\d{1,4}))
    (?:[T\s]+(?P<hour>\d\d?)(?::?(?P<minute>\d\d?)(?::?(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    \s*(?:Z|UTC|GMT|0?0(?::00)?|(?P<posix>UTC|GMT)?(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class TimeUnits:
    """Both numbers are in nanoseconds. The epoch counts from 1970 in the calendar, and a duration has none."""

    step: int
    epoch: int | None = None
    calendar: str = "standard"

    @classmethod
    def of_numpy(cls, dtype: np.dtype[Any]) -> TimeUnits | None:
        unit, count = np.datetime_data(dtype)
        if unit not in ("W", "D", "h", "m", "s", "ms", "us", "ns"):
            return None
        step = int(np.timedelta64(count, unit) // np.timedelta64(1, "ns"))  # type: ignore[call-overload]
        return cls(step, 0, "proleptic_gregorian") if dtype.kind == "M" else cls(step)

    def shares_calendar(self, other: TimeUnits) -> bool:
        return same_calendar(self.calendar, other.calendar)

    def show(self, count: Any) -> str:
        if self.epoch is None:
            return str(datetime.timedelta(microseconds=self._microseconds(count)))
        return str(self._date(count)).removesuffix(" 00:00:00")

    def moments(self, counts: NDArray[np.int64], missing: NDArray[np.bool_]) -> NDArray[Any]:
        """Return times as xarray would give them: NumPy's in the usual calendars, and otherwise cftime's.

        These units must count microseconds or nanoseconds, from 1970 if they have an epoch.
        """
        earliest, latest = (int(end) * self.step for end in (counts.min(initial=0), counts.max(initial=0)))
        if self.epoch is not None and (self.calendar not in _GREGORIAN or earliest < _GREGORIAN_REFORM):
            return np.where(missing, np.array(None), np.array([*map(self._date, counts.tolist())], object))
        kind = "m8" if self.epoch is None else "M8"
        times = np.where(missing, NOT_A_TIME, counts).view(f"{kind}[{'ns' if self.step == 1 else 'us'}]")
        return times.astype(f"{kind}[ns]") if max(-earliest, latest) < 2**63 else times

    def _microseconds(self, count: Any) -> int:
        return int(((self.epoch or 0) + round(count * self.step) + MICROSECOND // 2) // MICROSECOND)

    def _date(self, count: Any) -> Any:
        import cftime

        return cftime.num2date(self._microseconds(count), _UNIX_MICROSECONDS, self.calendar)


def parse_age(text: str) -> datetime.timedelta | None:
    """Read a duration such as "90s", "30m", "6h", "7d" or "2w". Return None if the text is not one."""
    match = _AGE.fullmatch(text)
    return match and datetime.timedelta(**{_AGE_UNITS[match[2]]: int(match[1])})


def age_text(age: datetime.timedelta) -> str:
    """Write a duration in the largest unit up to days that counts it exactly, such as "36h"."""
    for letter in "dhms":
        count, rest = divmod(age, datetime.timedelta(**{_AGE_UNITS[letter]: 1}))
        if not rest:
            return f"{count}{letter}"
    return str(age)


def is_time(units: Any) -> bool:
    return isinstance(units, str) and _SINCE.fullmatch(units) is not None


def same_calendar(one: str, other: str) -> bool:
    return one == other or {one, other} == _GREGORIAN


@lru_cache(maxsize=64)
def calendar_name(alias: str) -> str:
    import cftime

    try:
        return str(cftime.datetime(2000, 1, 1, calendar=alias.strip().lower()).calendar)
    except ValueError:
        return alias


@lru_cache(maxsize=1 << 14)
def parse_units(units: str, calendar: str) -> TimeUnits | None:
    """Parse the units of times or durations. Return None if they are of neither, or are not understood."""
    import cftime

    match = _SINCE.fullmatch(units)
    unit, date = (match["unit"], match["date"]) if match else (units.strip(), _UNIX_EPOCH)
    epoch = _EPOCH.fullmatch(date)
    if epoch is None or (not match and len(unit) < 4):  # alone, "S" may as well be siemens
        return None
    compact = epoch["compact"] or ""
    day = f"{epoch['year'] or compact[:4]}-{epoch['month'] or compact[4:6] or 1}-{epoch['day'] or compact[6:] or 1}"
    is_finer = unit.lower() in ("nanosecond", "nanoseconds")  # cftime stops at microseconds
    try:
        with ignoring(cftime.CFWarning):  # about years before 1
            dates = cftime.num2date([0, 1], f"{'microseconds' if is_finer else unit} since {day}", calendar)
            midnight, after_one = (int(count) * MICROSECOND for count in cftime.date2num(dates, _UNIX_MICROSECONDS))
    except (ValueError, TypeError, OverflowError):
        return None
    step = 1 if is_finer else after_one - midnight
    if not match:
        return TimeUnits(step)

    def seconds(**lengths: int) -> int:
        return sum(int(epoch[name] or 0) * length for name, length in lengths.items())

    is_west = (epoch["sign"] == "-") != bool(epoch["posix"])  # xarray, like POSIX, takes UTC+8 to be west
    zone = seconds(zone_hour=3600, zone_minute=60) * (-1 if is_west else 1)
    fraction = int((epoch["fraction"] or "")[:9].ljust(9, "0"))
    return TimeUnits(step, midnight + (seconds(hour=3600, minute=60, second=1) - zone) * 10**9 + fraction, calendar)


def count_dates(dates: NDArray[np.object_]) -> tuple[NDArray[np.int64], TimeUnits]:
    """Turn a row of at least one of cftime's or Python's dates into numbers."""
    import cftime

    calendars = {getattr(date, "calendar", "proleptic_gregorian") for date in dates.tolist()}
    if len(calendars) > 1:
        raise ValueError(f"the new times are in several calendars ({', '.join(sorted(calendars))})")
    [calendar] = calendars
    counts = np.asarray(cftime.date2num(dates, _UNIX_MICROSECONDS, calendar), np.int64)
    return counts, TimeUnits(MICROSECOND, 0, calendar)


def recount(counts: NDArray[Any], old: TimeUnits, new: TimeUnits) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Count times in other units, as a whole number and a fraction, since one float could not hold them exactly.

    Raises ValueError if they cannot be counted in those units.
    """
    if not old.shares_calendar(new):
        raise ValueError(f"its calendar is {new.calendar}, and that of the new times {old.calendar}")
    if not counts.size:
        return np.zeros(counts.shape, np.int64), np.zeros(counts.shape)
    if old.calendar != new.calendar and (old.epoch or 0) + counts.min().item() * old.step < _GREGORIAN_REFORM:
        raise ValueError(f"its calendar is {new.calendar}, which before 1582 differs from {old.calendar}")
    shift = (old.epoch or 0) - (new.epoch or 0)
    tick = math.gcd(old.step, new.step, shift)
    old_ticks, new_ticks, shift_ticks = old.step // tick, new.step // tick, shift // tick

    largest = max(abs(counts.min().item()), abs(counts.max().item()))
    if not largest < 2**63:
        raise ValueError("the new times are outside its range")
    is_float = counts.dtype.kind == "f"
    floor = np.floor(counts) if is_float else counts
    may_overflow = (int(largest) + 1) * old_ticks + abs(shift_ticks) >= 2**63
    ticks = floor.astype(np.int64).astype(object if may_overflow else np.int64) * old_ticks + shift_ticks
    fraction = (ticks % new_ticks).astype(np.float64) / new_ticks
    if is_float:
        fraction += (counts - floor).astype(np.float64) * old_ticks / new_ticks
    carried = np.floor(fraction) if is_float else np.zeros(())
    try:
        return (ticks // new_ticks + carried.astype(np.int64)).astype(np.int64), fraction - carried
    except OverflowError:
        raise ValueError("the new times are outside its range") from None
