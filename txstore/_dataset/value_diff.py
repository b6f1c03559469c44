"""`Diff.values`: find the chunks that may differ, read them a box at a time on both sides, and add up the figures."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from txstore._dataset.diff import Diff, ValueDiff
from txstore._dataset.pairing import NONE, Cells, LabelPairing, Pairing
from txstore._dataset.tally import Cell, Tally, compare
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version
from txstore._errors import NotFoundError, TxstoreError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.array_info import ArrayInfo
from txstore._model.encoding import encoding_of
from txstore._model.labels import IncomparableError, comparable
from txstore._model.times import is_time
from txstore._model.untrusted import reading
from txstore._runtime import PARALLEL_REQUESTS, threads_for

_BOX_CELLS = 1 << 22
_COMPARED_AT_ONCE = 1 << 18
_CELLS_IN_FLIGHT = 1 << 24
_CHUNKS_AT_ONCE = 1 << 18
_BATCHES_IN_A_BUDGET = 4


class TooMuchError(TxstoreError):
    """A comparison would read more than is allowed."""


class Budget(NamedTuple):
    """The most that a comparison may read of each side. The bytes are those of decoded chunks."""

    chunks: int
    bytes: int


def compare_values(diff: Diff, path: str, budget: Budget | None = None) -> ValueDiff:
    old_path = next((old for old, new in diff.moved.items() if new == path), path)
    before, after = (TreeDataset(diff._connection, tree.nodes) for tree in diff._trees)
    old, new = Version.of(before, old_path), Version.of(after, path)
    either = new or old
    if either is None:
        raise NotFoundError(f"There is no array at /{path} on either side. `changed` lists the nodes that differ.")
    with reading(f"the values of {path!r}"):
        return _Comparison(diff, old or either.emptied(), new or either.emptied()).run(budget)


class _Comparison:
    def __init__(self, diff: Diff, old: Version, new: Version) -> None:
        if len(old.shape) != len(new.shape):
            raise TxstoreError(f"Cannot compare /{new.path}: its shape went from {old.shape} to {new.shape}.")
        _refuse_incomparable_times(old.info, new.info)
        self._diff, self._old, self._new = diff, old.arranged_like(new), new
        self._axes = [self._axis(number) for number in range(len(new.shape))]
        self._chunk_cells = math.prod(new.chunk_shape)

    def run(self, budget: Budget | None) -> ValueDiff:
        if budget is not None:
            self._check(budget)
        connection, figures = self._diff._connection, Tally()
        for suspects in self._suspects():
            boxes = list(self._boxes(suspects))
            largest = max((math.prod(map(len, box)) for box in boxes), default=1) * self._chunk_cells
            useful = PARALLEL_REQUESTS if connection.storage.remote else threads_for(0)
            for found in connection.runtime.map(self._compare, boxes, max(min(useful, _CELLS_IN_FLIGHT // largest), 1)):
                figures.add(found)
        has_numbers = all(side.info.dtype.kind in "biufcmM" for side in (self._old, self._new))
        return ValueDiff(
            figures.different + figures.became_missing + figures.became_present,
            figures.largest if has_numbers else None,
            figures.total / max(figures.different, 1) if has_numbers else None,
            figures.became_missing,
            figures.became_present,
            {
                self._new.dimension(axis): (self._label(axis, first), self._label(axis, last))
                for axis, (first, last) in sorted(figures.ends.items())
            },
        )

    def _check(self, budget: Budget) -> None:
        sides = (self._old, self._new)
        chunk_bytes = max(math.prod(side.chunk_shape) * side.info.dtype.itemsize for side in sides)
        # After a rechunking, each new chunk draws on several old ones.
        spread = math.prod(-(-axis.new_chunk // axis.old_chunk) for axis in self._axes)
        changed = self._diff.changed.get(self._new.path)
        if changed and changed.chunks_changed > _CHUNKS_AT_ONCE:
            raise TooMuchError
        count = 0
        for batches, suspects in enumerate(self._suspects()):
            count += suspects.shape[1]
            if count * spread > budget.chunks or count * chunk_bytes > budget.bytes or batches > _BATCHES_IN_A_BUDGET:
                raise TooMuchError

    def _axis(self, number: int) -> Pairing:
        """Pair cells by label where labels have moved, as after an insert, a trim or a flip, or else by position."""
        old, new = self._old, self._new
        chunks = old.chunk_shape[number], new.chunk_shape[number]
        by_position = Pairing(old.shape[number], new.shape[number], *chunks)
        old_labels, new_labels = old.coordinate(number), new.coordinate(number)
        if old_labels is None or new_labels is None or new_labels.info.path not in self._diff.changed:
            return by_position
        if new.info.is_coordinate and by_position.is_unchanged:  # it is the labels themselves that were corrected
            return by_position
        try:
            before, after = comparable([(each.info, each.read()) for each in (old_labels, new_labels)])
        except IncomparableError:
            return by_position  # they have other units now
        found = before.find(after)
        is_in_place = (found == np.arange(len(found)))[: len(before)].all()
        is_relabelled = by_position.is_unchanged and (found == NONE).all()
        if is_in_place or is_relabelled or not (before.are_unique and after.are_unique):
            return by_position
        return LabelPairing(before, after, *chunks)

    def _suspects(self) -> Iterator[Ints]:
        """Yield the stretches, one for each axis, of the cells that may differ. Each batch is shaped (rank, n)."""
        old, new, axes = self._old, self._new, self._axes
        is_alike = old.has_chunks_to_compare and new.has_chunks_to_compare and _encoding(old) == _encoding(new)
        counts = [axis.stretches for axis in axes]
        is_same_grid = all(axis.is_unchanged for axis in axes) and old.metadata.layout == new.metadata.layout
        # If the old array has moved away, the diff pairs its chunks with those at its new path.
        if is_alike and is_same_grid and self._diff.moved.get(old.path, new.path) == new.path:
            if len(coords := self._diff.chunks(new.path)):
                yield coords[(coords < counts).all(axis=1)].T
            return
        if (total := math.prod(counts)) > limits.COMPARED_CHUNKS:
            raise TooMuchError(
                f"Cannot compare /{new.path}: its shape or encoding has changed, and its grid of {total:,} chunks is "
                f"over the limit of {limits.COMPARED_CHUNKS:,}. Open both versions, and compare a part."
            )
        for start in range(0, total, _CHUNKS_AT_ONCE):
            numbers = np.arange(start, min(start + _CHUNKS_AT_ONCE, total))
            stretches = np.array(np.unravel_index(numbers, counts), np.int64) if axes else np.empty((0, 1), np.int64)
            is_same = np.zeros(len(numbers), bool)
            if is_alike and axes:
                twins = np.array([axis.twins(along) for axis, along in zip(axes, stretches, strict=True)])
                if (paired := (twins != NONE).all(axis=0)).any():
                    _, identical = new.array.chunks.same_as(old.array.chunks, twins[:, paired], stretches[:, paired])
                    is_same[paired] = identical
            yield stretches[:, ~is_same]

    def _boxes(self, stretches: Ints) -> Iterator[list[Ints]]:
        """Yield the same cells as selections of bounded size that each take some stretches of every axis."""
        count, along = stretches.shape[1], [np.unique(each) for each in stretches]
        if count == 1 or (count == math.prod(map(len, along)) and 0 < count * self._chunk_cells <= _BOX_CELLS):
            yield along
        elif count:
            # Cut across the most old chunks, so that after a rechunking each is decoded as seldom as can be.
            spans = [len(each) * axis.new_chunk / axis.old_chunk for each, axis in zip(along, self._axes, strict=True)]
            cut = max(range(len(along)), key=lambda number: (len(along[number]) > 1, spans[number]))
            is_lower = stretches[cut] < along[cut][len(along[cut]) // 2]
            yield from self._boxes(stretches[:, is_lower])
            yield from self._boxes(stretches[:, ~is_lower])

    def _compare(self, stretches: Sequence[Ints]) -> Tally:
        box: list[Cells] = [axis.cells(along) for axis, along in zip(self._axes, stretches, strict=True)]
        old, new = self._old.read([cells.old for cells in box]), self._new.read([cells.new for cells in box])
        figures = Tally()
        for start in range(0, len(new.numbers), _COMPARED_AT_ONCE):
            part = slice(start, start + _COMPARED_AT_ONCE)
            figures.add(compare(old.decoded(part), new.decoded(part), start, box))
        return figures

    def _label(self, axis: int, cell: Cell) -> Any:
        _, old, new = cell
        return self._old.label(axis, old) if new == NONE else self._new.label(axis, new)


def _refuse_incomparable_times(old: ArrayInfo, new: ArrayInfo) -> None:
    """Refuse versions whose numbers stand for other times, where there is no telling by how much."""
    sides = (old, new)
    have_dates = [side.dtype.kind == "M" or is_time(side.meaning.get("units")) for side in sides]
    are_understood = [side.dtype.kind == "M" or side.time_units is not None for side in sides]
    if not any(have_dates) or all(have_dates + are_understood):
        return
    before, after = (
        f"{side.meaning['units']!r} in the {side.calendar} calendar" if has_dates and side.meaning else str(side.dtype)
        for side, has_dates in zip(sides, have_dates, strict=True)
    )
    if before != after:
        raise TxstoreError(
            f"Cannot compare /{new.path}: it went from {before} to {after}, and one cannot be converted to the other. "
            "Open both versions, and compare them as you read them."
        )


def _encoding(side: Version) -> dict[str, Any]:
    """Return what must be equal for equal chunks to hold equal values. Units count only if they are those of time."""
    return encoding_of(side.info) | ({} if side.info.time_units else {"units": None})
