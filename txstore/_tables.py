"""Tables and trees for people to read, as text and as HTML. Users' text stays text in both."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

_SHORT_ID = 10
_CELL_STYLE = "text-align: left; white-space: pre; font-family: monospace"


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(snapshot_id: str | None) -> str:
    return (snapshot_id or "")[:_SHORT_ID]


def in_local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def subject(message: str) -> str:
    return message.partition("\n")[0]


def aligned(
    rows: Sequence[Sequence[str]], right: Sequence[int] = (), width: Callable[[str], int] = len
) -> Iterator[str]:
    """Yield a line for each row, in aligned columns. Those numbered in `right` are aligned on their right.

    A column that is empty in every row takes no room.
    """
    columns = range(max(map(len, rows), default=0))
    widths = [max(width(row[column]) for row in rows if column < len(row)) for column in columns]
    for row in rows:
        gaps = (" " * (room - width(cell)) for cell, room in zip(row, widths, strict=False))
        padded = (gap + row[at] if at in right else row[at] + gap for at, gap in enumerate(gaps) if widths[at])
        yield "  ".join(padded).rstrip()


def tree_lines(top: str, paths: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each path, and each folder on the way to one, as the lines to draw before it, its name and its path."""
    children: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        while path != top:
            children[path.rpartition("/")[0]].add(path)
            path = path.rpartition("/")[0]
    waiting = [("", "", top)]
    while waiting:
        lines, below, path = waiting.pop()
        yield lines, f"/{top}" if path == top else path.rpartition("/")[2], path
        for number, child in enumerate(sorted(children[path], reverse=True)):
            waiting.append((below + ("├── " if number else "└── "), below + ("│   " if number else "    "), child))


class Table(NamedTuple):
    """Some rows under a heading, which may be empty. `after` is a last line, such as how many were left out."""

    heading: str
    rows: Sequence[Sequence[str]]
    after: str = ""

    @classmethod
    def of_the_first(cls, most: int, heading: str, rows: Sequence[Sequence[str]]) -> Table:
        return cls(heading, rows[:most], f"and {len(rows) - most:,} more" if len(rows) > most else "")


def as_text(title: str, tables: Iterable[Table]) -> str:
    lines = [f"<{printable(title)}>"]
    for table in tables:
        body = [*aligned([[*map(printable, row)] for row in table.rows]), printable(table.after)]
        lines += [f"{table.heading}:"] if table.heading else []
        lines += (f"  {line}" for line in body if line)
    return "\n".join(lines)


def as_html(title: str, tables: Iterable[Table]) -> str:
    def cells(row: Sequence[str]) -> str:
        return "".join(f'<td style="{_CELL_STYLE}">{html.escape(printable(cell))}</td>' for cell in row)

    parts = [f"<strong>{html.escape(title)}</strong>"]
    for table in tables:
        parts += [f'<div style="margin-top: 0.7em">{table.heading}</div>'] if table.heading else []
        parts += ['<table style="margin: 0">', *(f"<tr>{cells(row)}</tr>" for row in table.rows), "</table>"]
        parts += [f"<div><em>{html.escape(table.after)}</em></div>"] if table.after else []
    return f"<div>{''.join(parts)}</div>"
