"""Comparing two blocks of cells, and adding up what is found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from txstore._dataset.pairing import Cells
from txstore._format.rows import Ints
from txstore._model import differences
from txstore._model.values import Decoded

Cell = tuple[int, int, int]
"""Along one axis: its place in the order of the labels, and its old and new position."""


@dataclass
class Tally:
    different: int = 0
    """How many cells have a value on both sides, and not the same one."""
    became_missing: int = 0
    became_present: int = 0
    largest: float = 0.0
    total: float = 0.0
    ends: dict[int, tuple[Cell, Cell]] = field(default_factory=dict)
    """The first and last cell that changed, by axis."""

    @property
    def changed(self) -> int:
        return self.different + self.became_missing + self.became_present

    def times(self, count: int) -> Tally:
        """Return the figures of so many blocks like this one, without their ends."""
        if not count:
            return Tally()
        cells = count * self.different, count * self.became_missing, count * self.became_present
        return Tally(*cells, self.largest, count * self.total)

    def add(self, other: Tally) -> None:
        self.different += other.different
        self.became_missing += other.became_missing
        self.became_present += other.became_present
        self.largest, self.total = max(self.largest, other.largest), self.total + other.total
        for axis, (first, last) in other.ends.items():
            known = self.ends.get(axis, (first, last))
            self.ends[axis] = min(first, known[0]), max(last, known[1])


def compare(old: Decoded, new: Decoded, start: int, box: Sequence[Cells]) -> Tally:
    """Compare two flat rows of cells, which begin `start` cells into a box."""
    changed = differences.differing(old, new)
    different = changed & ~(old.missing | new.missing)
    has_distances = differences.are_numbers(old, new)
    distances = differences.distances(old.select(different), new.select(different)) if has_distances else np.zeros(0)
    figures = Tally(
        int(different.sum()),
        int((new.missing & ~old.missing).sum()),
        int((old.missing & ~new.missing).sum()),
        float(distances.max(initial=0)),
        float(distances.sum()),
    )
    flat, shape = start + np.flatnonzero(changed), [len(cells.order) for cells in box]
    for axis, cells in enumerate(box if len(flat) else ()):
        is_hit = np.zeros(shape[axis], bool)
        is_hit[flat // math.prod(shape[axis + 1 :]) % shape[axis]] = True
        figures.ends[axis] = ends_of(cells, np.flatnonzero(is_hit))
    return figures


def ends_of(cells: Cells, hits: Ints) -> tuple[Cell, Cell]:
    """Return the first and the last of some cells, which are given by their numbers."""
    order = cells.order[hits]
    return _cell(cells, int(hits[order.argmin()])), _cell(cells, int(hits[order.argmax()]))


def _cell(cells: Cells, at: int) -> Cell:
    return int(cells.order[at]), int(cells.old[at]), int(cells.new[at])
