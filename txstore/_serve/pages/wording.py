"""How small things are written on the page."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from txstore import _tables
from txstore._display import label_text
from txstore._model.times import TimeUnits, age_text
from txstore._model.values import TEXT_KINDS

TIMES = "\N{MULTIPLICATION SIGN}"

_LONGEST_SUBJECT = 1000
_LONGEST_LABEL = 200
_LONGEST_VALUE = 2000


def short(snapshot_id: str) -> str:
    return _tables.shortened(snapshot_id)


def subject(message: str, longest: int = _LONGEST_SUBJECT) -> str:
    """Return the first line of a commit's message. The commit's own screen has all of a longer one."""
    return clipped(_tables.subject(message), longest) or "(no message)"


def label(given: Any) -> str:
    """Write a label as a visitor would type it: text without quotes, and a duration such as "36h"."""
    if isinstance(given, str | bytes):
        return clipped(given.decode(errors="replace") if isinstance(given, bytes) else str(given), _LONGEST_LABEL)
    if given is None or given != given:
        return "missing"
    if isinstance(given, np.timedelta64) and isinstance(length := given.astype("m8[us]").item(), timedelta):
        hours, rest = divmod(length, timedelta(hours=1))
        return age_text(length) if rest else f"{hours}h"
    return label_text(given)


def date(count: float, units: TimeUnits) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        return units.show(count)
    return f"{count:g}"  # beyond any calendar


def in_natural_order(name: str) -> list[str | int]:
    """Return a key that sorts the numbers within names by their value, so that v10 comes after v9."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split("([0-9]{1,50})", name))]


def moment(time: datetime) -> str:
    """Write a time in UTC, since the server's time zone need not be the visitor's."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def lengths(shape: Sequence[int]) -> str:
    return f" {TIMES} ".join(f"{length:,}" for length in shape) or "scalar"


def type_name(dtype: np.dtype[Any]) -> str:
    return "text" if dtype.kind in TEXT_KINDS else dtype.name


def value(given: Any) -> str:
    """Write the value of an attribute, or any other piece of JSON, cut to a length that a page can show."""
    return clipped(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False), _LONGEST_VALUE)


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"
