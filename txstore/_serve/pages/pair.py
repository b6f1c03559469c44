"""One array in two snapshots. Cells are paired by their labels, as a commit may have moved them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from txstore._format.keys import Coords
from txstore._serve.pages.bounded_array import MOST_BYTES, BoundedArray, Floats, Positions, positions_of
from txstore._serve.pages.dimensions import Dimension, dimensions_of
from txstore._serve.pages.problems import Problem

ABSENT = -1

_MOST_LABELS = 200_000
_MOST_CELLS_SEARCHED = 4_000_000
_MOST_CHUNKS_SEARCHED = 8


class Pair:
    """Both have the same dimensions, though perhaps not of the same lengths."""

    def __init__(self, old: BoundedArray, new: BoundedArray, new_dimensions: Sequence[Dimension]) -> None:
        self.old, self.new = old, new
        self.old_dimensions, self.new_dimensions = dimensions_of(old), new_dimensions
        self._indexes: dict[int, dict[Hashable, int]] = {}

    def earlier(self, selection: Sequence[Positions]) -> list[Positions]:
        """Along each axis, where the labels at some new positions were before, or ABSENT."""
        return [self._earlier_along(axis, positions) for axis, positions in enumerate(selection)]

    def old_numbers(self, earlier: Sequence[Positions]) -> Floats:
        """NaN for the cells that were not there."""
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
            differs = differing(self.old_numbers(self.earlier(selection)), self.new.numbers(selection))
            if differs.any():
                cell = np.unravel_index(differs.argmax(), differs.shape)
                return tuple(int(along[at]) for along, at in zip(selection, cell, strict=True))
            spent += max(array.cost(selection)[1] for array in (self.old, self.new))
            if 2 * spent > MOST_BYTES:
                break
        return None

    def _sample_of(self, chunk: Sequence[int]) -> list[Positions]:
        """All of it, unless it is large."""
        sides = zip(chunk, self.new.info.chunk_shape or (), self.new.info.shape, strict=True)
        parts = [range(number * side, min((number + 1) * side, length)) for number, side, length in sides]
        while True:
            lengths = [len(part) for part in parts]
            if math.prod(lengths) <= _MOST_CELLS_SEARCHED and max(lengths) <= _MOST_LABELS:
                selection = [positions_of(part) for part in parts]
                if max(lengths) == 1 or (self.new.affords(selection) and self.old.affords(selection)):
                    return selection
            longest = lengths.index(max(lengths))
            parts[longest] = parts[longest][::2]

    def _earlier_along(self, axis: int, positions: Positions) -> Positions:
        old, new = self.old_dimensions[axis], self.new_dimensions[axis]
        in_place = np.where(positions < old.length, positions, ABSENT)
        if old.coordinate is None and new.coordinate is None:
            return in_place
        if old.coordinate is None or new.coordinate is None:
            return np.full(len(positions), ABSENT)
        kept = in_place[in_place != ABSENT]
        were = dict(zip(kept.tolist(), old.identities(kept), strict=True)) if len(kept) else {}
        return np.array(
            [
                ABSENT if label is None else at if were.get(at) == label else self._index(axis).get(label, ABSENT)
                for at, label in zip(positions.tolist(), new.identities(positions), strict=True)
            ],
            np.int64,
        )

    def _index(self, axis: int) -> dict[Hashable, int]:
        """The old position of each label that had only one."""
        if axis not in self._indexes:
            old = self.old_dimensions[axis]
            if old.length > _MOST_LABELS:
                raise Problem(f"The labels of {old.name} have changed, and are too many to search.")
            labels = old.identities(np.arange(old.length))
            counts = Counter(labels)
            self._indexes[axis] = {label: at for at, label in enumerate(labels) if counts[label] == 1}
        return self._indexes[axis]


def differing(old: Floats, new: Floats) -> NDArray[np.bool_]:
    return np.asarray((old != new) & ~(np.isnan(old) & np.isnan(new)))
