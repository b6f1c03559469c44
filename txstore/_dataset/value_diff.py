"""`Diff.values`: find the chunks that may differ, read them a box at a time on both sides, and add up the figures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from txstore._dataset.boxes import Box
from txstore._dataset.comparison import Budget, Comparison, TooMuchError
from txstore._dataset.diff import Diff, ValueDiff
from txstore._dataset.pairing import NONE, Cells, Pairing
from txstore._dataset.sparse import vacant_tally
from txstore._dataset.tally import Cell, Tally, compare
from txstore._dataset.versions import versions_in
from txstore._model.untrusted import reading
from txstore._runtime import PARALLEL_REQUESTS, Progress, no_progress, threads_for

_COMPARED_AT_ONCE = 1 << 18
_CELLS_IN_FLIGHT = 1 << 24
_CHUNKS_IN_A_BUDGET = 1 << 18
_BATCHES_IN_A_BUDGET = 4


def compare_values(diff: Diff, path: str, budget: Budget | None = None, progress: Progress = no_progress) -> ValueDiff:
    old, new = versions_in(diff, path)
    with reading(f"the values of {path!r}"):
        paired = Comparison.by_label(old, new)
        axes = [_unless_corrected(axis, is_labels=new.info.is_coordinate) for axis in paired.axes]
        comparison = Comparison(paired.old, new, axes)
        if budget is not None:
            changed = diff.changed.get(path)
            _require_within(budget, comparison, changed.chunks_changed if changed else 0)
        return _figures(comparison, progress)


def _unless_corrected(pairing: Pairing, *, is_labels: bool) -> Pairing:
    """Pair by position after all where the labels were corrected, and no cell has moved.

    That is so if every label is new. For the coordinate itself, it is so if the labels that stay keep their positions.
    """
    if pairing.is_in_place or pairing.old_length != pairing.new_length:
        return pairing
    positions = np.arange(pairing.new_length)
    old = pairing.old_of(positions)
    is_corrected = ((old == NONE) | ((old == positions) & is_labels)).all()
    by_position = Pairing(pairing.old_length, pairing.new_length, pairing.old_chunk, pairing.new_chunk)
    return by_position if is_corrected else pairing


def _require_within(budget: Budget, comparison: Comparison, chunks_changed: int) -> None:
    chunk_bytes = max(comparison.old.chunk_bytes, comparison.new.chunk_bytes)
    # After a rechunking, each new chunk draws on several old ones.
    spread = math.prod(-(-axis.new_chunk // axis.old_chunk) for axis in comparison.axes)
    if chunks_changed > _CHUNKS_IN_A_BUDGET:
        raise TooMuchError
    count = 0
    for batches, suspects in enumerate(comparison.suspects()):
        count += suspects.shape[1]
        is_long_search = batches > _BATCHES_IN_A_BUDGET and not comparison.is_as_it_was
        if count * spread > budget.chunks or count * chunk_bytes > budget.bytes or is_long_search:
            raise TooMuchError


def _figures(comparison: Comparison, progress: Progress) -> ValueDiff:
    old, new = comparison.old, comparison.new
    connection, figures = new.dataset.connection, Tally()
    useful = PARALLEL_REQUESTS if connection.storage.remote else threads_for(0)
    done = 0
    for suspects in comparison.suspects():
        boxes = list(comparison.boxes(suspects))
        largest = max((math.prod(map(len, box)) for box in boxes), default=1) * math.prod(new.chunk_shape)
        at_once = max(min(useful, _CELLS_IN_FLIGHT // largest), 1)
        tallies = connection.runtime.map(lambda box: _compare(comparison, box), boxes, at_once)
        for box, found in zip(boxes, tallies, strict=True):
            figures.add(found)
            done += math.prod(map(len, box))
            progress(f"Comparing the chunks of /{new.path}", done, None)
    if comparison.occupied is not None:
        figures.add(vacant_tally(old, new, comparison.axes, comparison.occupied))
    has_numbers = all(side.info.dtype.kind in "biufcmM" for side in (old, new))
    return ValueDiff(
        figures.changed,
        figures.largest if has_numbers else None,
        figures.total / max(figures.different, 1) if has_numbers else None,
        figures.became_missing,
        figures.became_present,
        {
            new.dimension(axis): (_label(comparison, axis, first), _label(comparison, axis, last))
            for axis, (first, last) in sorted(figures.ends.items())
        },
    )


def _compare(comparison: Comparison, stretches: Box) -> Tally:
    box: list[Cells] = [axis.cells(along) for axis, along in zip(comparison.axes, stretches, strict=True)]
    old, new = comparison.old.read([cells.old for cells in box]), comparison.new.read([cells.new for cells in box])
    figures = Tally()
    for start in range(0, len(new.numbers), _COMPARED_AT_ONCE):
        part = slice(start, start + _COMPARED_AT_ONCE)
        figures.add(compare(old.decoded(part), new.decoded(part), start, box))
    return figures


def _label(comparison: Comparison, axis: int, cell: Cell) -> Any:
    _, old, new = cell
    return comparison.old.label(axis, old) if new == NONE else comparison.new.label(axis, new)
