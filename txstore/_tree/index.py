"""Answers questions about an array's chunks from its stack of runs.

The runs are given newest first. At any coordinates, the row in the newest run that has one wins, and if that row is a
tombstone there is no chunk.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from txstore._format.keys import Coords
from txstore._format.records import Listed, Node, Run, Span, Totals, Value
from txstore._format.rows import Ints, Rows, count_before, is_ascending, match, newest_of, sort_keys
from txstore._objects.reader import ObjectReader
from txstore._tree.runs import find, kind_of, leaf_over, leaves, span_over, sweep


def runs_of(node: Node | None) -> tuple[Run, ...]:
    """Return a node's runs, newest first. There are none if it has no index, or there is no node."""
    return node.index.runs if node and node.index else ()


def lookup(reader: ObjectReader, runs: Sequence[Run], coords: Coords) -> Value | None:
    """Return the value of the chunk at some coordinates, or None if there is no such chunk."""
    spans = [span for run in runs if (span := span_over(run, coords))]
    for number, span in enumerate(spans):
        if len(spans) > 1 and reader.is_slow_to_get(span.link, kind_of(span)):
            _fetch_together(reader, spans[number:], coords)
        leaf = leaf_over(reader, span, coords)
        if leaf and isinstance(leaf.link, Listed):
            if coords in leaf.link.coords:
                return leaf.link.values[leaf.link.coords.index(coords)]
        elif leaf:
            rows = reader.rows(leaf)
            row = count_before(rows.axes, coords)
            if rows.coords(row) == coords:
                return rows.value(row)
    return None


def _fetch_together(reader: ObjectReader, spans: Sequence[Span], coords: Coords) -> None:
    """Fetch in parallel the page of each span that may hold some coordinates, so that a lookup finds them cached."""

    def fetch(span: Span) -> None:
        if leaf := leaf_over(reader, span, coords):
            reader.rows(leaf)

    list(reader.storage.map(fetch, spans))


def take(reader: ObjectReader, runs: Sequence[Run], axes: Ints) -> Rows:
    """Return a row for each of some sorted and distinct coordinates, with a tombstone where there is no chunk."""
    parts = []
    for run in runs:
        absent = np.ones(axes.shape[1], bool)
        for numbers, rows in find(reader, run, axes):
            absent[numbers] = False
            parts.append(rows)
        axes = axes[:, absent]
    return newest_of([*parts, Rows.tombstones(axes)])


def rows_in(reader: ObjectReader, runs: Sequence[Run]) -> Iterator[Rows]:
    """Yield the newest row at every coordinate that has one, tombstones included, in order and in batches."""
    for piece in sweep(reader, runs):
        if isinstance(piece, Span):
            yield from (reader.rows(leaf) for leaf in leaves(reader, [piece]))
        else:
            yield newest_of(piece)


def scan(reader: ObjectReader, runs: Sequence[Run], leading: Coords = ()) -> Iterator[Rows]:
    """Yield the chunks whose coordinates begin with `leading`, in order. No batch is empty or has tombstones."""
    if leading:
        depth = len(leading)
        runs = [tuple(s for s in leaves(reader, run) if s.first[:depth] <= leading <= s.last[:depth]) for run in runs]
    for rows in rows_in(reader, runs):
        wanted = rows.present
        for axis, coordinate in enumerate(leading):
            wanted &= rows.axes[axis] == coordinate
        if wanted.any():
            yield rows if wanted.all() else rows[wanted]


def has_chunks(reader: ObjectReader, runs: Sequence[Run]) -> bool:
    """Say whether there is any chunk. Pages are read only if some run has tombstones."""
    if not any(span.totals.tombstones for run in runs for span in run):
        return bool(runs)
    return next(scan(reader, runs), None) is not None


def totals(reader: ObjectReader, runs: Sequence[Run]) -> Totals:
    """Count the newest rows and their bytes exactly. Only pages that overlap another run are read."""
    pieces = sweep(reader, runs)
    return sum((piece.totals if isinstance(piece, Span) else newest_of(piece).totals() for piece in pieces), Totals())


def overlap(reader: ObjectReader, left: Run, right: Run) -> Iterator[Ints]:
    """Yield, in batches, the coordinates at which both runs have a row. Neither run may be empty."""
    if left[-1].last < right[0].first or right[-1].last < left[0].first:
        return
    for piece in sweep(reader, [left, right]):
        if not isinstance(piece, Span) and len(piece) == 2:
            numbers, _ = match(piece[0].axes, piece[1].axes)
            if len(numbers):
                yield piece[0].axes[:, numbers]


def take_in_any_order(reader: ObjectReader, runs: Sequence[Run], axes: Ints) -> Rows:
    """Do as `take` does, for distinct coordinates that need not ascend."""
    if is_ascending(axes):
        return take(reader, runs, axes)
    order = np.argsort(sort_keys(axes)[0])
    return take(reader, runs, axes[:, order])[np.argsort(order)]
