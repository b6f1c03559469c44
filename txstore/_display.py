"""How sizes, counts and labels are written for people, and how the public objects show themselves in notebooks."""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

_ROWS_SHOWN = 100
_RANGES_SHOWN = 4
_ITEMS_LISTED = 10
_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def size(count: int) -> str:
    """Write a number of bytes in decimal units, such as "1.5 MB"."""
    power = min(len(str(count)) - 1, 3 * len(_UNITS) - 1) // 3
    if round(count / 1000**power, 1) == 1000 and power + 1 < len(_UNITS):
        power += 1
    return f"{count / 1000**power:,.{1 if power else 0}f} {_UNITS[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str], most: int = _ITEMS_LISTED) -> str:
    """Write some items as a sentence lists them: "a, b and c". Many are cut short."""
    *first, last = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return f"{', '.join(first)} and {last}" if first else last


def html_table(title: str, rows: Iterable[tuple[str, object]]) -> str:
    """Return the HTML of a titled table of names and values. A long one is cut short."""
    rows = list(rows)
    if len(rows) > _ROWS_SHOWN:
        rows[_ROWS_SHOWN:] = [("...", f"and {len(rows) - _ROWS_SHOWN:,} more")]
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    body = "".join(
        f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(str(value)))}</tr>" for name, value in rows
    )
    return f"<div><strong>{html.escape(title)}</strong><table>{body}</table></div>"


def label_text(label: Any) -> str:
    """Write a label briefly. Times lose the zeros at their end, and floats the digits that a float32 would not have."""
    kind = getattr(getattr(label, "dtype", None), "kind", "M")
    if kind != "M":  # one of NumPy's scalars
        label = (label.astype("m8[us]") if kind == "m" else label).item()
    if isinstance(label, float):
        return f"{label:.7g}" if abs(label) < 1e7 else repr(label)
    if isinstance(label, str | bytes):
        return repr(label)
    text = re.sub(r"(?<=\d)T(?=\d)", " ", str(label))
    return re.sub(r"(?<=:\d\d)\.0+$", "", text).removesuffix(" 00:00:00")


def label_ranges(labels: Any, positions: Any) -> str:
    """Write an array of labels, given their ascending positions. Neighbours make a range, and many are cut short."""
    starts = [0, *((positions[1:] != positions[:-1] + 1).nonzero()[0][:_RANGES_SHOWN] + 1).tolist(), len(labels)]
    ranges = [
        " to ".join(dict.fromkeys([label_text(labels[start]), label_text(labels[stop - 1])]))
        for start, stop in itertools.pairwise(starts[: _RANGES_SHOWN + 1])
    ]
    rest = len(labels) - starts[len(ranges)]
    return ", ".join(ranges) + (f" and {rest:,} more, up to {label_text(labels[-1])}" if rest else "")


def place_text(dimension: str, labels: Any, positions: Any) -> str:
    """Write where something is along a dimension. Dates speak for themselves, and other labels follow its name."""
    are_dates = labels.dtype.kind == "M" or hasattr(labels[0], "calendar")
    return label_ranges(labels, positions) if are_dates else f"{dimension} {label_ranges(labels, positions)}"
