"""One array in two snapshots. Cells are paired by their labels, as a commit may have moved them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._model.differences import unequal
from txstore._model.labels import IncomparableError, comparable
from txstore._model.values import Values
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import MOST_BYTES, BoundedArray, Floats, positions_of
from txstore._serve.pages.pictures.dimensions import Dimension, dimensions_of

ABSENT = -1

_MOST_LABELS = 200_000
_MOST_CELLS_SEARCHED = 4_000_000
_MOST_CHUNKS_SEARCHED = 8


class Pair:
    """An old and a new array with the same dimensions, though perhaps not of the same lengths."""

    def __init__(self, old: BoundedArray, new: BoundedArray, new_dimensions: Sequence[Dimension]) -> None:
        self.old, self.new = old, new
        self.old_dimensions, self.new_dimensions = dimensions_of(old), new_dimensions
        self._old_labels: dict[int, Values] = {}

    def earlier(self, selection: Sequence[Ints]) -> list[Ints]:
        """Return, along each axis, where the labels at some new positions were before, or ABSENT."""
        return [self._earlier_along(axis, positions) for axis, positions in enumerate(selection)]

    def old_numbers(self, earlier: Sequence[Ints]) -> Floats:
        """Read the old values at those places, with NaN for the cells that were not there."""
        numbers = np.full([len(along) for along in earlier], np.nan)
        found = [along != ABSENT for along in earlier]
        if all(each.any() for each in found):
            numbers[np.ix_(*found)] = self.old.numbers([along[along != ABSENT] for along in earlier])
        return numbers

    def changed_cell(self, chunks: NDArray[np.int64]) -> Coords | None:
        """Search the first few of some chunks, since a chunk may hold many slices of which only one has changed."""
        spent = 0
        for chunk in chunks[:_MOST_CHUNKS_SEARCHED].tolist():
            selection = self._sample_of(chunk)
            differs = unequal(self.old_numbers(self.earlier(selection)), self.new.numbers(selection))
            if differs.any():
                cell = np.unravel_index(differs.argmax(), differs.shape)
                return tuple(int(along[at]) for along, at in zip(selection, cell, strict=True))
            spent += max(array.cost(selection)[1] for array in (self.old, self.new))
            if 2 * spent > MOST_BYTES:
                break
        return None

    def _sample_of(self, chunk: Sequence[int]) -> list[Ints]:
        """Select all of a chunk or, if it is large, an even sample of it."""
        parts = [self.new.info.grid.span(axis, number) for axis, number in enumerate(chunk)]
        while True:
            lengths = [len(part) for part in parts]
            if math.prod(lengths) <= _MOST_CELLS_SEARCHED and max(lengths) <= _MOST_LABELS:
                selection = [positions_of(part) for part in parts]
                if max(lengths) == 1 or (self.new.affords(selection) and self.old.affords(selection)):
                    return selection
            longest = lengths.index(max(lengths))
            parts[longest] = parts[longest][::2]

    def _earlier_along(self, axis: int, positions: Ints) -> Ints:
        old, new = self.old_dimensions[axis], self.new_dimensions[axis]
        in_place = np.where(positions < old.length, positions, ABSENT)
        if old.coordinate is None and new.coordinate is None:
            return in_place
        if old.coordinate is None or new.coordinate is None:
            return np.full(len(positions), ABSENT)
        try:
            return self._find(axis, old.coordinate, new.coordinate, positions, in_place)
        except IncomparableError:
            return np.full(len(positions), ABSENT)

    def _find(self, axis: int, old: BoundedArray, new: BoundedArray, positions: Ints, in_place: Ints) -> Ints:
        """Look for labels where they are now, and read all the old ones only if some have moved."""
        wanted, found = (new.info, new.stored([positions])), np.full(len(positions), ABSENT)
        is_kept = in_place != ABSENT
        were = old.stored([in_place[is_kept]])
        before, after = comparable([(old.info, were), wanted])
        is_kept[is_kept] = before.matches(after.select(is_kept))
        if not (is_kept | after.missing).all():
            before, after = comparable([(old.info, self._all_old_labels(axis, old)), wanted])
            found = before.find(after)
            found[np.isin(found, np.flatnonzero(before.repeats))] = ABSENT
        return np.where(after.missing, ABSENT, np.where(is_kept, positions, found))

    def _all_old_labels(self, axis: int, old: BoundedArray) -> Values:
        if axis not in self._old_labels:
            if old.info.shape[0] > _MOST_LABELS:
                raise PageError(f"The labels of {old.info.name} have changed, and are too many to search.")
            self._old_labels[axis] = old.stored([np.arange(old.info.shape[0])])
        return self._old_labels[axis]
