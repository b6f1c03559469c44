"""How small things are written on the page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from txstore._model.values import TEXT_KINDS

TIMES = "\N{MULTIPLICATION SIGN}"

_SHORT_ID = 10
_LONGEST_SUBJECT = 200
_LONGEST_VALUE = 2000


def short(snapshot_id: str) -> str:
    return snapshot_id[:_SHORT_ID]


def subject(message: str) -> str:
    return clipped(message.partition("\n")[0], _LONGEST_SUBJECT) or "(no message)"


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
