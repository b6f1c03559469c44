"""Comparing two blocks of cells, and adding up what is found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from txstore._dataset.pairing import Cells
from txstore._model.times import NOISE, recount
from txstore._model.values import TEXT_KINDS, Array, Decoded, Mask

Cell = tuple[int, int, int]
"""Along one axis: its place in the order of the labels, and its old and new position."""


@dataclass
class Figures:
    different: int = 0
    """Cells that have a value on both sides."""
    became_missing: int = 0
    became_present: int = 0
    largest: float = 0.0
    total: float = 0.0
    ends: dict[int, tuple[Cell, Cell]] = field(default_factory=dict)
    """The first and last that changed, by axis."""

    def add(self, other: Figures) -> None:
        self.different += other.different
        self.became_missing += other.became_missing
        self.became_present += other.became_present
        self.largest, self.total = max(self.largest, other.largest), self.total + other.total
        for axis, (first, last) in other.ends.items():
            known = self.ends.get(axis, (first, last))
            self.ends[axis] = min(first, known[0]), max(last, known[1])


def compare(old: Decoded, new: Decoded, start: int, box: Sequence[Cells]) -> Figures:
    """Two flat rows, which begin `start` cells into a box."""
    both = ~(old.missing | new.missing)
    differs, distances = _differences(old._replace(values=old.values[both]), new._replace(values=new.values[both]))
    changed = old.missing != new.missing
    changed[both] = differs
    figures = Figures(
        int(differs.sum()),
        int((new.missing & ~old.missing).sum()),
        int((old.missing & ~new.missing).sum()),
        float(distances.max(initial=0)),
        float(distances.sum()),
    )
    flat, shape = start + np.flatnonzero(changed), [len(cells.order) for cells in box]
    for axis, cells in enumerate(box if len(flat) else ()):
        is_hit = np.zeros(shape[axis], bool)
        is_hit[flat // math.prod(shape[axis + 1 :]) % shape[axis]] = True
        hits = np.flatnonzero(is_hit)
        first, last = hits[cells.order[hits].argmin()], hits[cells.order[hits].argmax()]
        figures.ends[axis] = _cell(cells, first), _cell(cells, last)
    return figures


def _cell(cells: Cells, at: int) -> Cell:
    return int(cells.order[at]), int(cells.old[at]), int(cells.new[at])


def _differences(old: Decoded, new: Decoded) -> tuple[Mask, Array]:
    """Which values differ, and by how much those do."""
    before, after = old.values, new.values
    kinds = {before.dtype.kind, after.dtype.kind}
    if not kinds <= set("biufc"):
        if kinds <= set(TEXT_KINDS) or not kinds & {"V"}:
            before, after = before.astype(object), after.astype(object)
        return _unequal(before, after), np.zeros(0)
    with np.errstate(all="ignore"):
        if old.units and new.units and old.units != new.units and (new.units.epoch is not None or "f" not in kinds):
            whole, fraction = recount(before, old.units, new.units)
            distances = np.abs((whole - after) + fraction)
            differs = distances > (NOISE / new.units.step if "f" in kinds else 0)
            return differs, distances[differs]
        if old.units and new.units and old.units.step != new.units.step:
            before = before * (old.units.step / new.units.step)
        differs = _unequal(before, after)
        if _is_long(before) or _is_long(after):  # NumPy rounds them to compare them with floats
            differs |= _distances(before, after) > 0
        return differs, _distances(before[differs], after[differs])


def _is_long(values: Array) -> bool:
    """Floats cannot tell large neighbours of these integers apart."""
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _distances(before: Array, after: Array) -> Array:
    (before_high, before_low), (after_high, after_low) = _as_two_floats(before), _as_two_floats(after)
    return np.asarray(np.abs((before_high - after_high) + (before_low - after_low)))


def _as_two_floats(values: Array) -> tuple[Array, Array | float]:
    """Their sum is exactly the value."""
    if not _is_long(values):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64), 0.0
    low = np.fmod(values, 1 << 12)  # what is left has at most 52 bits
    return (values - low).astype(np.float64), low.astype(np.float64)


def _unequal(before: Array, after: Array) -> Mask:
    """NaN equals NaN, also in a field of a record."""
    if not before.dtype.names or before.dtype.names != after.dtype.names:
        return np.asarray((before != after) & ((before == before) | (after == after)))
    fields = [_unequal(before[name], after[name]) for name in before.dtype.names]
    return np.asarray(np.any([each.any(axis=tuple(range(before.ndim, each.ndim))) for each in fields], axis=0))
