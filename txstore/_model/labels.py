"""Labels, which say what each position along a dimension stands for, and the one rule for when two are the same.

Coordinates may hold the same labels in other types and units. `comparable` turns them all into *keys* of one kind.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import why_not_convertible
from txstore._model.differences import SHARE_OF_A_STEP
from txstore._model.times import MICROSECOND, NOISE, TimeUnits, recount
from txstore._model.values import TEXT_KINDS, Decoded, Values, decode

Numbers = tuple[ArrayInfo, Values]
"""A coordinate, and the numbers that it holds."""


class IncomparableError(TxstoreError):
    """Some labels are of different kinds, such as times and text, or in units that cannot be converted."""


@dataclass(frozen=True)
class Labels:
    """One dimension's labels. Two are the same if their keys, from one call of `comparable`, are within tolerance."""

    keys: Values
    missing: Mask
    units: TimeUnits | None = None
    tolerance: float = 0

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_text(self) -> bool:
        return self.keys.dtype.kind in TEXT_KINDS

    @property
    def are_unique(self) -> bool:
        return len(np.unique(self.keys[~self.missing])) + bool(self.missing.any()) == len(self)

    @property
    def repeats(self) -> Mask:
        """Which labels are there more than once."""
        _, which, counts = np.unique(self.keys, return_inverse=True, return_counts=True)
        return np.asarray(counts[which] > 1)

    @property
    def direction(self) -> int:
        """1 if they ascend, -1 if they descend, and 0 if neither. Repeats count as neither."""
        if self.missing.any():
            return 0
        earlier, later = self.keys[:-1], self.keys[1:]
        return 1 if (earlier < later).all() else -1 if (earlier > later).all() else 0

    def select(self, chosen: Any) -> Labels:
        return replace(self, keys=self.keys[chosen], missing=self.missing[chosen])

    def joined(self, *others: Labels) -> Labels:
        parts = [self, *others]
        keys, missing = np.concatenate([part.keys for part in parts]), np.concatenate([part.missing for part in parts])
        return replace(self, keys=keys, missing=missing)

    def find(self, wanted: Labels) -> Ints:
        """Return the position here of each wanted label, or -1."""
        order = np.flatnonzero(~self.missing)
        order = order[np.argsort(self.keys[order], kind="stable")]
        found = np.full(len(wanted), -1)
        if len(order):
            lowest = wanted.keys - self.tolerance if self.tolerance else wanted.keys
            nearest = order[np.minimum(self.keys[order].searchsorted(lowest), len(order) - 1)]
            found = np.where(self.are_same(self.keys[nearest], wanted.keys), nearest, -1)
        return np.where(wanted.missing, self.missing.argmax() if self.missing.any() else -1, found)

    def union(self, other: Labels, *, descending: bool = False) -> tuple[Labels, Ints]:
        """Return the labels of both, each once and sorted, and the position there of each of these. None is missing."""
        fresh = other.select(self.find(other) < 0)
        fresh = fresh.select(np.argsort(fresh.keys, kind="stable"))
        is_first = np.r_[True, ~self.are_same(fresh.keys[1:], fresh.keys[:-1])][: len(fresh)]
        both = self.joined(fresh.select(is_first))
        order = np.argsort(both.keys, kind="stable")[:: -1 if descending else 1]
        return both.select(order), np.argsort(order)[: len(self)]

    def matches(self, other: Labels) -> Mask:
        """Say, position by position, whether as many other labels are the same as these."""
        return np.asarray(self.are_same(self.keys, other.keys) & (self.missing == other.missing))

    def are_same(self, keys: Values, others: Values) -> Mask:
        return np.asarray(np.abs(keys - others) <= self.tolerance if self.tolerance else keys == others)

    def show(self, position: int) -> str:
        key = self.keys[[position]].tolist()[0]
        return self.units.show(key) if self.units else repr(key)


def comparable(parts: Sequence[Numbers], *, rounded: bool = False) -> list[Labels]:
    """Return the labels in the numbers of some coordinates. The first sets the units of any that have none.

    With `rounded`, a label is the same as the one that the first coordinate's type would round it to.
    """
    first = parts[0][0]
    for info, _ in parts[1:]:
        if cause := why_not_convertible(info, first):
            raise IncomparableError(f"Cannot compare the values of {first.path!r}: {cause}. Convert them to match.")
    try:
        decoded = [decode(numbers, info) for info, numbers in parts]
        kinds = {(part.values.dtype.kind in TEXT_KINDS) for part in decoded if (~part.missing).any()}
        if len(kinds) > 1:
            raise ValueError("some are text and others are not")
        if decoded[0].units:
            return _times(decoded, [info.has_noise for info, _ in parts])
        if any(part.units and info.dtype.kind in "mMO" for part, (info, _) in zip(decoded, parts, strict=True)):
            raise ValueError("some are times and others are not")
        keys = _text(decoded) if kinds == {True} else _numbers(decoded, first, rounded)
    except ValueError as error:
        message = f"Cannot compare the values of {first.path!r}: {error}. Convert them to match."
        raise IncomparableError(message) from None
    return [Labels(key, part.missing) for key, part in zip(keys, decoded, strict=True)]


def rounding_of(lots: Sequence[Labels]) -> float:
    """Return how far apart two places on a map may be and still be one, by the finest step that some labels have."""
    steps = [np.abs(np.diff(each.keys)).min() for each in lots if each.keys.dtype.kind == "f" and len(each) > 1]
    return float(min(steps, default=0)) * SHARE_OF_A_STEP


def distinct(lots: Iterable[Labels]) -> list[Labels]:
    """Return the labels of several coordinates in ascending order, each once. There is a lot for each kind of label."""
    kinds: dict[tuple[object, TimeUnits | None], list[Values]] = {}
    for labels in lots:
        kinds.setdefault((labels.keys.dtype, labels.units), []).append(labels.keys)
    found = ((np.unique(np.concatenate(keys)), units) for (_, units), keys in kinds.items())
    return [Labels(keys, np.zeros(len(keys), bool), units) for keys, units in found if len(keys)]


def decode_labels(coordinate: ArrayInfo, numbers: Values) -> Values:
    """Return the labels in a coordinate's numbers, as xarray would give them. A missing one is NaN, NaT or None."""
    if numbers.dtype.kind in "mM":
        return numbers
    units = coordinate.time_units
    if units is None or (units.epoch is None and not coordinate.holds_durations):
        values, missing, _ = decode(numbers, coordinate)
        nothing: Any = np.nan if values.dtype.kind in "iuf" else None
        return np.where(missing, nothing, values) if missing.any() else values
    [labels] = comparable([(coordinate, numbers)])
    assert labels.units is not None
    return labels.units.moments(labels.keys, labels.missing)


def _times(parts: list[Decoded], are_floats: list[bool]) -> list[Labels]:
    """Count times in microseconds, which reach far enough for any model, or in nanoseconds if some need them."""
    first = parts[0].units
    assert first is not None
    if any(part.units and (part.units.epoch is None) != (first.epoch is None) for part in parts):
        raise ValueError("some are times and others durations")
    for step in (MICROSECOND, 1):
        units = replace(first, step=step, epoch=None if first.epoch is None else 0)
        counted = [recount(part.values[~part.missing], part.units or first, units) for part in parts]
        if all(is_float or not fraction.any() for is_float, (_, fraction) in zip(are_floats, counted, strict=True)):
            break
    present = [whole + np.rint(fraction).astype(np.int64) for whole, fraction in counted]

    tolerance = NOISE // step if any(are_floats) else 0
    for gaps in (np.abs(np.diff(keys)) for keys in present if tolerance and len(keys) > 1):
        tolerance = min(tolerance, int(gaps[gaps > 0].min(initial=4 * tolerance)) // 4)
    labels = [Labels(np.zeros(len(part.values), np.int64), part.missing, units, tolerance) for part in parts]
    for each, keys in zip(labels, present, strict=True):
        each.keys[~each.missing] = keys
    return labels


def _text(parts: list[Decoded]) -> list[Values]:
    def as_text(item: Any) -> str:
        return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)

    return [np.array([as_text(item) for item in part.values.tolist()], object) for part in parts]


def _numbers(parts: list[Decoded], first: ArrayInfo, rounded: bool) -> list[Values]:
    keys = [part.values for part in parts]
    if rounded and first.is_packed:
        scale, offset = first.packing
        keys = [np.rint((values.astype(np.float64) - offset) / scale) for values in keys]
    elif rounded and first.dtype.kind == "f":
        keys = [values.astype(first.dtype) if values.dtype.kind == "f" else values for values in keys]
    elif keys[0].dtype.kind == "f" and len(keys) > 1:
        known = np.sort(keys[0].astype(np.float64))
        keys[1:] = [_as_known(values, known) if values.dtype.kind == "f" else values for values in keys[1:]]
    # NumPy's common type for signed and unsigned numbers is a float, in which large neighbours are one number.
    for dtype in (np.result_type(*{values.dtype for values in keys}), np.int64, np.uint64):
        if all(_can_hold(dtype, values) for values in keys):
            return [values.astype(dtype) for values in keys]
    raise ValueError("no one type of number holds them all exactly")


def _can_hold(dtype: Any, values: Values) -> bool:
    if values.dtype == dtype:
        return True
    with np.errstate(invalid="ignore"):
        converted = values.astype(dtype)
        return bool(((converted == values) & (converted.astype(values.dtype) == values)).all())


def _as_known(values: Values, known: Values) -> Values:
    """Respell floats as the sorted `known` ones have them: the label 0.1 is the same in both types of float."""

    def is_known(labels: Values) -> Mask:
        return np.asarray(known.searchsorted(labels, "right") > known.searchsorted(labels))

    with np.errstate(over="ignore"):
        wide, narrow = values.astype(np.float64), values.astype(np.float32)
    as_printed = narrow.astype(str).astype(np.float64)
    twin = np.where(as_printed == wide, narrow, np.where(narrow == wide, as_printed, wide))
    return np.where(is_known(twin) & ~is_known(wide), twin, wide)
