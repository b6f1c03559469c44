"""How sizes, counts and labels are written for people, and how the public objects show themselves in notebooks."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

_ROWS_SHOWN = 100
_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def size(count: int) -> str:
    """Write a number of bytes in decimal units, such as "1.5 MB"."""
    power = min(len(str(count)) - 1, 3 * len(_UNITS) - 1) // 3
    if round(count / 1000**power, 1) == 1000 and power + 1 < len(_UNITS):
        power += 1
    return f"{count / 1000**power:,.{1 if power else 0}f} {_UNITS[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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


def label_text(label: object) -> str:
    """Write a label briefly. Times lose the zeros at their end, and floats the digits that a float32 would not have."""
    if isinstance(label, float):
        return f"{label:.7g}" if abs(label) < 1e7 else repr(label)
    if isinstance(label, str | bytes):
        return repr(label)
    text = re.sub(r"(?<=\d)T(?=\d)", " ", str(label))
    return re.sub(r"(?<=:\d\d)\.0+$", "", text).removesuffix(" 00:00:00")
