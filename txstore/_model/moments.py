"""Times as *moments*: whole microseconds, since 1970 in their own calendar. Ages and rolling windows count in those."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Labels, Numbers, comparable, decode_labels
from txstore._model.times import MICROSECOND, parse_age, same_calendar
from txstore._model.values import Values

EARLIEST = -(2**62)
"""A moment before any label."""


def age_of(value: Any) -> int | None:
    """Return a duration in microseconds, given as a timedelta or as text such as "6h". None for anything else."""
    value = parse_age(value) if isinstance(value, str) else value
    if isinstance(value, np.timedelta64) and not np.isnat(value):
        value = value.astype("m8[us]").item()
    return (
        min(value // datetime.timedelta(microseconds=1), -EARLIEST) if isinstance(value, datetime.timedelta) else None
    )


def moments(coordinate: ArrayInfo, numbers: Values) -> Ints:
    """Return the moments of a coordinate's labels, leaving out missing ones. Refuse labels that are not times."""
    [labels] = comparable([(coordinate, numbers)])
    if labels.units is None and len(labels):
        raise TxstoreError(f"The values of {coordinate.path!r} are not times, so they have no age.")
    return moments_of(labels)[~labels.missing]


def moments_of(labels: Labels) -> Ints:
    step = labels.units.step if labels.units else MICROSECOND
    return np.asarray(labels.keys // (MICROSECOND // step), np.int64)


def has_real_dates(coordinate: ArrayInfo) -> bool:
    """Say whether a coordinate's labels are dates that a clock could show, and not those of a model's calendar."""
    return coordinate.holds_dates and same_calendar(coordinate.calendar, "standard")


def newest_label(coordinate: ArrayInfo, numbers: Values, now_ns: int) -> tuple[Any, datetime.timedelta | None] | None:
    """Return the latest of some dates, and its age if they are real ones. Return None if all are missing."""
    found = moments(coordinate, numbers)
    if not len(found):
        return None
    moment = int(found.max())
    [label] = decode_labels(*as_label(coordinate, moment))
    age = datetime.timedelta(microseconds=now_ns // MICROSECOND - moment)
    return label, age if has_real_dates(coordinate) else None


def as_label(coordinate: ArrayInfo, moment: int) -> Numbers:
    """Return a moment as a coordinate that has only that label, and can be compared with the given one."""
    return as_labels(coordinate, np.array([max(moment, EARLIEST)], np.int64))


def as_labels(coordinate: ArrayInfo, numbers: Ints) -> Numbers:
    units = coordinate.time_units
    attributes = {"units": "microseconds"}
    if units and units.epoch is not None:
        attributes = {"units": "microseconds since 1970-01-01", "calendar": units.calendar}
    return ArrayInfo(coordinate.path, coordinate.dimensions, numbers.shape, numbers.dtype, attributes), numbers
