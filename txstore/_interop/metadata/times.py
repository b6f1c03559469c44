"""Re-expressing CF times, such as "hours since 2020-01-02", in other units. Daily files often each have their own."""

from __future__ import annotations

import datetime
import re
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNITS = re.compile(
    r"\s*(?P<unit>[a-z]+?)s?\s+since\s+(?P<year>\d{1,4})-(?P<month>\d\d?)-(?P<day>\d\d?)"
    r"(?:[T\s]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r"\s*(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?\s*",
    re.IGNORECASE,
)
_SECONDS = {"day": 86400, "hour": 3600, "hr": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}
_PER_SECOND = {"millisecond": 10**3, "microsecond": 10**6, "nanosecond": 10**9}
_MONTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_LEAP_MONTHS = (31, 29, *_MONTHS[2:])
_FIXED_YEARS = {
    "noleap": _MONTHS,
    "365_day": _MONTHS,
    "all_leap": _LEAP_MONTHS,
    "366_day": _LEAP_MONTHS,
    "360_day": (30,) * 12,
}
_FIRST_GREGORIAN_DAY = (1582, 10, 15)
_TOLERANCE_SECONDS = Fraction(1, 100_000)


def is_time(units: Any) -> bool:
    return isinstance(units, str) and " since " in units


def convert_times(values: NDArray[Any], units: str, new_units: str, calendar: str, dtype: Any) -> NDArray[Any]:
    """The same instants in `new_units` and `dtype`. Raises ValueError if that type cannot hold them."""
    (step, epoch), (new_step, new_epoch) = _parse(units, calendar), _parse(new_units, calendar)
    exact = [(Fraction(value) * step + epoch - new_epoch) / new_step for value in values.ravel().tolist()]
    is_integer = np.dtype(dtype).kind in "iu"
    converted = np.array([round(value) if is_integer else float(value) for value in exact], dtype)
    tolerance = _TOLERANCE_SECONDS / new_step if "f" in (values.dtype.kind, converted.dtype.kind) else 0
    if any(abs(Fraction(held) - value) > tolerance for held, value in zip(converted.tolist(), exact, strict=True)):
        raise ValueError(f"{converted.dtype.name} cannot hold them exactly")
    return converted.reshape(values.shape)


def _parse(units: str, calendar: str) -> tuple[Fraction, Fraction]:
    """The length of one unit, and the reference time, in seconds."""
    match = _UNITS.fullmatch(units)
    unit = match["unit"].lower() if match else ""
    if match is None or unit not in _SECONDS | _PER_SECOND:
        raise ValueError(f"the units {units!r} are not understood")

    def seconds(**parts: int) -> Fraction:
        return sum((Fraction(match[name] or 0) * length for name, length in parts.items()), Fraction(0))

    day = _day_number(int(match["year"]), int(match["month"]), int(match["day"]), calendar.lower())
    zone = seconds(zone_hour=3600, zone_minute=60) * (-1 if match["sign"] == "-" else 1)
    step = Fraction(_SECONDS.get(unit, 1), _PER_SECOND.get(unit, 1))
    return step, day * 86400 + seconds(hour=3600, minute=60, second=1) - zone


def _day_number(year: int, month: int, day: int, calendar: str) -> int:
    if (months := _FIXED_YEARS.get(calendar)) is not None:
        return year * sum(months) + sum(months[: month - 1]) + day
    mixed = calendar in ("standard", "gregorian")
    if calendar == "proleptic_gregorian" or (mixed and (year, month, day) >= _FIRST_GREGORIAN_DAY):
        return datetime.date(year, month, day).toordinal()
    if mixed or calendar == "julian":
        months = _MONTHS if year % 4 else _LEAP_MONTHS
        return (year - 1) * 365 + (year - 1) // 4 + sum(months[: month - 1]) + day - 2
    raise ValueError(f"the calendar {calendar!r} is not understood")
