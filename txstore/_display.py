"""How sizes and labels are written for people, and how the public objects show themselves in notebooks."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

_ROWS_SHOWN = 100
_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def size(count: int) -> str:
    """Write a number of bytes in decimal units, such as "1.5 MB"."""
    power = min(len(str(count)) - 1, 3 * len(_UNITS) - 1) // 3
    return f"{count / 1000**power:,.{1 if power else 0}f} {_UNITS[power]}"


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
    return re.sub(r"(?<=\d)[T ]00:00:00$", "", re.sub(r"(?<=:\d\d)\.0+$", "", str(label))).replace("T", " ")
