"""Writes runs, and merges them so that an index stays quick to search.

A commit puts a new run on the stack of each array that it writes, so its cost follows the change and not the array. But
a lookup may have to search every run. So runs of similar size are merged, and an index of n rows has O(log n) of them.

A tombstone hides the rows at its coordinates in older runs. It can be dropped only when no older run is left.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from txstore._format import envelope, page
from txstore._format.envelope import Kind
from txstore._format.keys import Coords
from txstore._format.records import Directory, Listed, Pointer, Run, Span, Totals, Value
from txstore._format.rows import Rows, newest_of
from txstore._objects.writer import ObjectWriter
from txstore._tree.runs import leaves, row_count, sweep

_LISTED_ROWS = 16
_LISTED_BYTES = 3072
_SIZE_RATIO = 2
_DEEPEST_STACK = 24
_BUFFERED_ROWS = 4 * page.PAGE_ROWS
_FULL_ENOUGH_ROWS = page.PAGE_ROWS // 4
_FULL_ENOUGH_BYTES = 32 << 10
_SPANS_IN_PLACE = 8
_SPANS_PER_DIRECTORY = 1024


def write_values(writer: ObjectWriter, values: Mapping[Coords, Value | None]) -> Run:
    """Write some values as a run, in which None is a tombstone. A few small ones are listed in place, with no page."""
    if 0 < len(values) <= _LISTED_ROWS:
        coords = tuple(sorted(values))
        listed = Listed(coords, tuple(map(values.__getitem__, coords)))
        if len(msgspec.msgpack.encode(listed)) <= _LISTED_BYTES:
            return (Span(coords[0], coords[-1], Totals.of(listed.values), 0, listed),)
    return write_run(writer, [Rows.of_values(values)]) if values else ()


def write_rows(writer: ObjectWriter, rows: Rows) -> Run:
    """Write sorted rows as a run. A few small ones are listed in place, as for `write_values`."""
    if len(rows) > _LISTED_ROWS:
        return write_run(writer, [rows])
    return write_values(writer, {rows.coords(row): rows.value(row) for row in range(len(rows))})


def write_run(writer: ObjectWriter, batches: Iterable[Rows]) -> Run:
    """Write batches of rows as one run, holding a bounded number in memory. With no rows, the run is empty.

    The rows must be in order of their coordinates, within each batch and from one batch to the next.
    """
    spans: list[Span] = []
    buffered: list[Rows] = []
    count = 0
    for rows in batches:
        if count >= _BUFFERED_ROWS and len(rows):
            spans += _write_pages(writer, Rows.join(buffered), alone=False)
            buffered, count = [], 0
        if len(rows):
            buffered.append(rows.with_used_places())
            count += len(rows)
    if buffered:
        spans += _write_pages(writer, Rows.join(buffered), alone=not spans)
    return tuple(spans)


def _write_pages(writer: ObjectWriter, rows: Rows, *, alone: bool) -> Iterator[Span]:
    """Write rows as pages, and yield their spans. If they are `alone` in their run, one small page is held in place."""
    for part in page.cut_into_pages(rows):
        whole = len(part) == len(rows)
        part = part if whole else part.with_used_places()
        data = page.encode(part)
        link = writer.link(data) if alone and whole else writer.add_page(data)
        yield Span(part.coords(0), part.coords(-1), part.totals(), 0, link)


def merge_runs(writer: ObjectWriter, runs: Sequence[Run], *, keep_tombstones: bool) -> Run:
    """Merge runs, given newest first, into one. Where several have a row at some coordinates, the newest wins."""
    if len(runs) == 1 and (keep_tombstones or not any(span.totals.tombstones for span in runs[0])):
        return runs[0]
    links = [span.link for run in reversed(runs) for span in run]
    listed = [link.as_dict() for link in links if isinstance(link, Listed)]
    if len(listed) < len(links):
        return _merge_pages(writer, runs, keep_tombstones)
    newest = {coords: value for values in listed for coords, value in values.items()}
    return write_values(writer, {coords: value for coords, value in newest.items() if value or keep_tombstones})


def _merge_pages(writer: ObjectWriter, runs: Sequence[Run], keep_tombstones: bool) -> Run:
    """Merge runs that have pages, writing as few anew as it can.

    A page that overlaps no other is reused, unless it has tombstones that must go. Small ones are the exception: they
    are joined with any neighbour that is not reused either.
    """
    reader = writer.reader

    def is_usable(span: Span) -> bool:
        return keep_tombstones or not span.totals.tombstones

    def is_reused(piece: Span | Rows) -> bool:
        if isinstance(piece, Rows) or not isinstance(piece.link, Pointer) or not is_usable(piece):
            return False
        return piece.totals.rows >= _FULL_ENOUGH_ROWS or piece.link.length >= _FULL_ENOUGH_BYTES

    def pieces() -> Iterator[Span | Rows]:
        for piece in sweep(reader, runs):
            yield from leaves(reader, [piece]) if isinstance(piece, Span) else [newest_of(piece)]

    def wanted_rows(piece: Span | Rows) -> Rows:
        rows = reader.rows(piece) if isinstance(piece, Span) else piece
        return rows if keep_tombstones else rows[rows.present]

    spans: list[Span] = []
    for reused, group in itertools.groupby(pieces(), is_reused):
        if reused:
            spans += (piece for piece in group if isinstance(piece, Span))
            continue
        first, *second = itertools.islice(group, 2)
        if not second and isinstance(first, Span) and is_usable(first):
            spans.append(first)  # small, but with no neighbour to join
        else:
            spans += write_run(writer, map(wanted_rows, itertools.chain([first], second, group)))  # noqa: B031
    return tuple(spans)


def stack(
    writer: ObjectWriter, run: Run, runs: Sequence[Run], *, keep_tombstones: bool, quickly: bool = False
) -> tuple[Run, ...]:
    """Put a run on a stack, merge what is due, and return the new stack, newest first.

    The merge goes from the top down to the deepest run that is not much bigger than all those above it. `quickly`
    leaves large merges to a later commit, unless the stack is very deep. Unless they are kept, tombstones go once they
    reach the bottom.
    """
    runs = [run, *runs] if run else runs
    sizes = [row_count(each) for each in runs]
    depth = 1
    for number, above in enumerate(itertools.accumulate(sizes[:-1]), start=1):
        affordable = not quickly or above + sizes[number] <= _FULL_ENOUGH_ROWS or len(runs) > _DEEPEST_STACK
        if sizes[number] <= _SIZE_RATIO * above and affordable:
            depth = number + 1
    merged = merge_runs(writer, runs[:depth], keep_tombstones=keep_tombstones or depth < len(runs))
    return (merged, *runs[depth:]) if merged else tuple(runs[depth:])


def with_directories(writer: ObjectWriter, run: Run) -> Run:
    """Return the same run as a few spans, short enough to keep in a node, by writing directories over a long one."""
    while len(run) > _SPANS_IN_PLACE:
        groups = (run[start : start + _SPANS_PER_DIRECTORY] for start in range(0, len(run), _SPANS_PER_DIRECTORY))
        run = tuple(
            Span(
                spans[0].first,
                spans[-1].last,
                sum((span.totals for span in spans), Totals()),
                spans[0].height + 1,
                writer.add_page(envelope.encode(Kind.DIRECTORY, Directory(spans))),
            )
            for spans in groups
        )
    return run
