"""How sizes, counts and labels are written for people."""

from __future__ import annotations

import array
import itertools
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

_RANGES_SHOWN = 4
_ITEMS_LISTED = 10
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60}
_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def size(count: int) -> str:
    """Write a number of bytes in decimal units, such as "1.5 MB"."""
    power = min(len(str(count)) - 1, 3 * len(_UNITS) - 1) // 3
    if round(count / 1000**power, 1) == 1000 and power + 1 < len(_UNITS):
        power += 1
    return f"{count / 1000**power:,.{1 if power else 0}f} {_UNITS[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(length: timedelta) -> str:
    """Write a length of time roughly, such as "2.5 days"."""
    seconds = length.total_seconds()
    unit = next((unit for unit, each in _SECONDS_IN.items() if seconds >= 2 * each), "seconds")
    return f"{seconds / _SECONDS_IN.get(unit, 1):,.1f}".removesuffix(".0") + f" {unit}"


def percent(share: float, unlike: float = 0) -> str:
    """Write a share as a percentage, with enough digits to tell it from none, from all, and from `unlike`."""
    others = {0, 1, unlike} - {share}
    digits = next((each for each in range(1, 15) if round(share, each + 2) not in others), 15)
    return f"{share * 100:.{digits}f}".rstrip("0").removesuffix(".") + "%"


def listed(items: Sequence[str], most: int = _ITEMS_LISTED) -> str:
    """Write some items as a sentence lists them: "a, b and c". Many are cut short."""
    *first, last = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return f"{', '.join(first)} and {last}" if first else last


def from_to(ends: Iterable[str]) -> str:
    """Write the two ends of a range as "a to b", or just one if they are the same."""
    return " to ".join(dict.fromkeys(ends))


def label_text(label: Any) -> str:
    """Write a label briefly. Times lose the zeros at their end, and floats the digits that are only noise."""
    kind = getattr(getattr(label, "dtype", None), "kind", "M")
    if kind != "M":  # one of NumPy's scalars
        label = (label.astype("m8[us]") if kind == "m" else label).item()
    if isinstance(label, float):
        return _float_text(label) if abs(label) < 1e7 else repr(label)
    if isinstance(label, str | bytes):
        return repr(label)
    text = re.sub(r"(?<=\d)T(?=\d)", " ", str(label))
    return re.sub(r"(?<=:\d\d)\.0+$", "", text).removesuffix(" 00:00:00")


def _float_text(number: float) -> str:
    """Write 12 digits or, if a float32 holds the number exactly, as few as give that float32 again."""

    def narrowed(wide: float) -> float:
        return float(array.array("f", [wide])[0])

    texts = (f"{number:.{digits}g}" for digits in (7, 8, 9))
    return next((text for text in texts if narrowed(float(text)) == number), f"{number:.12g}")


def label_ranges(labels: Any, positions: Any) -> str:
    """Write an array of labels, given their ascending positions. Neighbours make a range, and many are cut short."""
    starts = [0, *((positions[1:] != positions[:-1] + 1).nonzero()[0][:_RANGES_SHOWN] + 1).tolist(), len(labels)]
    ranges = [
        from_to([label_text(labels[start]), label_text(labels[stop - 1])])
        for start, stop in itertools.pairwise(starts[: _RANGES_SHOWN + 1])
    ]
    rest = len(labels) - starts[len(ranges)]
    return ", ".join(ranges) + (f" and {rest:,} more, up to {label_text(labels[-1])}" if rest else "")


def place_text(dimension: str, labels: Any, positions: Any) -> str:
    """Write where something is along a dimension. Dates speak for themselves, and other labels follow its name."""
    text = label_ranges(labels, positions)
    return text if _are_dates(labels) else f"{dimension} {text}"


def span_text(dimension: str, span: range, ends: Any) -> str:
    """Write some consecutive positions along a dimension, given the labels at both `ends`, or None if it has none."""
    if ends is None:
        return f"{dimension} index {from_to([str(span[0]), str(span[-1])])}"
    text = from_to(map(label_text, ends))
    return text if _are_dates(ends) else f"{dimension} {text}"


def _are_dates(labels: Any) -> bool:
    return labels.dtype.kind == "M" or hasattr(labels[0], "calendar")
