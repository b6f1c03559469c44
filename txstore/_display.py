"""How the public objects show themselves in notebooks."""

from __future__ import annotations

import html
from collections.abc import Iterable

_ROWS_SHOWN = 100


def html_table(title: str, rows: Iterable[tuple[str, object]]) -> str:
    rows = list(rows)
    if len(rows) > _ROWS_SHOWN:
        rows[_ROWS_SHOWN:] = [("...", f"and {len(rows) - _ROWS_SHOWN:,} more")]
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    body = "".join(
        f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(str(value)))}</tr>" for name, value in rows
    )
    return f"<div><strong>{html.escape(title)}</strong><table>{body}</table></div>"
