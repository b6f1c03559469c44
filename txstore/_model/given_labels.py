"""Labels as people give them: in an argument, on the command line, or typed into the web page."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Numbers
from txstore._model.moments import age_of, as_label
from txstore._model.times import parse_units


def given_label(coordinate: ArrayInfo, label: Any) -> Numbers:
    """Return a label as a coordinate that has only that, and can be compared with the given coordinate.

    Text may stand for a date, a duration or a number. Raises a TxstoreError if it is not of the coordinate's kind.
    """
    attributes: dict[str, Any] = {}
    units = coordinate.time_units
    if units and not coordinate.holds_dates and (age := age_of(label)) is not None:
        return as_label(coordinate, age)
    if units and units.epoch is not None:
        # By its name, so that a date of Python's serves in a model's calendar too.
        attributes = {"units": f"seconds since {label}", "calendar": units.calendar}
        if isinstance(label, int | float | np.number) or parse_units(attributes["units"], units.calendar) is None:
            raise TxstoreError(
                f"{label!r} is not a time in the {units.calendar} calendar. Write it as 2025-01-31T12:00."
            )
        label = 0
    elif isinstance(label, datetime.timedelta):
        label = np.timedelta64(label)
    elif coordinate.holds_durations and not isinstance(label, np.timedelta64) and label not in (0, "0"):
        raise TxstoreError(
            f"The values of {coordinate.path!r} are durations, and {label!r} is not one. Write 12h or 90m."
        )
    elif isinstance(label, str) and coordinate.dtype.kind in "iuf":
        try:
            label = int(label) if label.lstrip("+-").isdecimal() else float(label)
        except ValueError:
            raise TxstoreError(f"The values of {coordinate.path!r} are numbers, and {label!r} is not one.") from None
    numbers = np.array([label])
    return ArrayInfo(coordinate.path, coordinate.dimensions, (1,), numbers.dtype, attributes), numbers
