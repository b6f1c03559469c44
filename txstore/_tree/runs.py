"""Reads runs: finds coordinates in one, and walks several in step.

A run is a tree of spans. A *leaf* is a span of height 0, which holds rows, and any other leads to a directory of lower
spans. Each span gives its first and last coordinates, so a search reads only the pages on its way.
"""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.keys import Coords
from txstore._format.records import Directory, Listed, Run, Span
from txstore._format.rows import Ints, Rows, count_before, match
from txstore._objects.reader import ObjectReader

_LAST = attrgetter("last")


def row_count(run: Run) -> int:
    return sum(span.totals.rows for span in run)


def kind_of(span: Span) -> Kind:
    """Return the kind of page that a span links to."""
    return Kind.DIRECTORY if span.height else Kind.ROWS


def children_of(reader: ObjectReader, span: Span) -> Run:
    """Read the spans in the directory of a span that is not a leaf, and check that they fit its bounds and height."""
    assert not isinstance(span.link, Listed)
    children: Run = reader.record(span.link, Kind.DIRECTORY, Directory).spans
    if (children[0].first, children[-1].last) != (span.first, span.last) or children[0].height != span.height - 1:
        raise envelope.damaged(reader.describe(span.link), "a directory does not fit its pointer")
    return children


def leaves(reader: ObjectReader, spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the leaves at or below some spans, in order. Directories are read, and rows are not."""
    for span in spans:
        if span.height:
            yield from leaves(reader, children_of(reader, span))
        else:
            yield span


def span_over(run: Run, coords: Coords) -> Span | None:
    """Return the span of a run whose bounds include some coordinates, if any. It need not have a row there."""
    at = bisect.bisect_left(run, coords, key=_LAST)
    return run[at] if at < len(run) and run[at].first <= coords else None


def leaf_over(reader: ObjectReader, span: Span | None, coords: Coords) -> Span | None:
    """Go down from a span to the leaf whose bounds include some coordinates. Return None if there is none."""
    while span is not None and span.height:
        span = span_over(children_of(reader, span), coords)
    return span


def find(reader: ObjectReader, run: Run, axes: Ints) -> Iterator[tuple[Ints, Rows]]:
    """Look up sorted coordinates in a run. For each page, yield the numbers of those that it has, and their rows."""
    hits = list(_leaves_with(reader, run, axes, 0))
    for (_, start, stop), rows in zip(hits, reader.rows_of([leaf for leaf, _, _ in hits]), strict=True):
        numbers, found = match(axes[:, start:stop], rows.axes)
        yield numbers + start, rows[found]


def _leaves_with(reader: ObjectReader, run: Run, axes: Ints, skipped: int) -> Iterator[tuple[Span, int, int]]:
    """Yield each leaf whose bounds include some of the coordinates, with the start and stop of their numbers.

    `skipped` is the number of the first of `axes` among all the coordinates that `find` was given.
    """
    start = 0
    while start < axes.shape[1]:
        at = bisect.bisect_left(run, tuple(axes[:, start].tolist()), key=_LAST)
        if at == len(run):
            return
        span = run[at]
        start, stop = count_before(axes, span.first), count_before(axes, span.last, inclusive=True)
        if start < stop and span.height:
            yield from _leaves_with(reader, children_of(reader, span), axes[:, start:stop], skipped + start)
        elif start < stop:
            yield span, skipped + start, skipped + stop
        start = stop


def sweep(reader: ObjectReader, runs: Sequence[Run]) -> Iterator[Span | list[Rows]]:
    """Walk several runs together, in order of coordinates, reading only where they overlap.

    A span with no other run's rows within its bounds comes out unread. Everything else comes out as lists, each for one
    stretch of coordinates. A list holds the rows of each run that has some there, in the order of `runs`.
    """
    cursors = [_Cursor(run) for run in runs]
    while cursors := [cursor for cursor in cursors if cursor.rows is not None or cursor.spans]:
        lead = min(cursors, key=lambda cursor: (cursor.first, cursor.rows is not None))
        if lead.rows is None:
            if all(other is lead or lead.spans[0].last < other.first for other in cursors):
                yield lead.spans.popleft()
            else:
                lead.open(reader)
            continue
        through = min(cursor.rows.coords(-1) for cursor in cursors if cursor.rows is not None)
        unread = min((cursor.first for cursor in cursors if cursor.rows is None), default=None)
        bound = (through, True) if unread is None or through < unread else (unread, False)
        yield [rows for cursor in cursors if (rows := cursor.take(*bound))]


class _Cursor:
    """How far a sweep has got in one run: the `rows` left of the page that is open, and the `spans` after it."""

    def __init__(self, run: Run) -> None:
        self.spans = deque(run)
        self.rows: Rows | None = None

    @property
    def first(self) -> Coords:
        return self.spans[0].first if self.rows is None else self.rows.coords(0)

    def open(self, reader: ObjectReader) -> None:
        """Read the next span: a directory gives way to its children, and a leaf becomes the open page."""
        span = self.spans.popleft()
        if span.height:
            self.spans.extendleft(reversed(children_of(reader, span)))
        else:
            self.rows = reader.rows(span)

    def take(self, bound: Coords, inclusive: bool) -> Rows | None:
        """Remove and return the open page's rows up to a bound. Return None if no page is open."""
        if self.rows is None:
            return None
        count = count_before(self.rows.axes, bound, inclusive=inclusive)
        taken, self.rows = self.rows[:count], self.rows[count:] or None
        return taken
