"""`Diff.labels`: which labels of a dimension came and went, and at which ones an array's values changed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from txstore._dataset.comparison import Budget, Comparison, TooMuchError
from txstore._dataset.diff import Diff, LabelDiff
from txstore._dataset.pairing import NONE
from txstore._dataset.versions import Version, versions_in
from txstore._errors import NotFoundError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.labels import IncomparableError, comparable
from txstore._model.route import Positions
from txstore._model.values import Values


class Steps(NamedTuple):
    """The positions along one axis that differ. Those that were removed are the old version's."""

    added: Ints
    removed: Ints
    changed: Ints
    is_certain: bool
    """False if some count as changed only because their chunks were rewritten."""


def compare_labels(diff: Diff, path: str, dimension: str) -> LabelDiff:
    comparison = Comparison.by_label(*versions_in(diff, path))
    new = comparison.new
    names = [new.dimension(axis) for axis in range(len(new.shape))]
    if dimension not in names:
        raise NotFoundError(f"The array /{path} has no dimension {dimension!r}. It has {names}.")
    axis = names.index(dimension)
    return in_order(labels_at(comparison, axis, compare_steps(comparison, axis)))


def labels_at(comparison: Comparison, axis: int, steps: Steps) -> LabelDiff:
    """Return the labels of some steps, in the order of their positions."""
    old, new = comparison.old, comparison.new
    # A version that is not there has no labels to give, not even their type.
    before, after = old if old.exists else new, new if new.exists else old
    added, changed = (after.labels(axis, positions) for positions in (steps.added, steps.changed))
    return LabelDiff(added, before.labels(axis, steps.removed), changed)


def in_order(found: LabelDiff) -> LabelDiff:
    return LabelDiff(_sorted(found.added), _sorted(found.removed), _sorted(found.changed))


def compare_steps(comparison: Comparison, axis: int, budget: Budget | None = None) -> Steps:
    """Find the positions that differ along an axis. Raise if its labels have moved, and cannot be paired."""
    pairing = comparison.axes[axis]
    if max(pairing.old_length, pairing.new_length) > limits.LABELS:
        raise TooMuchError(f"Cannot list what changed in /{comparison.new.path}: it has over {limits.LABELS:,} steps.")
    added, removed = (np.asarray(positions, np.int64) for positions in added_and_removed(comparison, axis))
    if _holds_the_labels(comparison.new, axis):
        return Steps(added, removed, np.empty(0, np.int64), True)
    return Steps(added, removed, *comparison.changed_along(axis, budget=budget))


def added_and_removed(comparison: Comparison, axis: int) -> tuple[Positions, Positions]:
    """Return the positions along an axis that only the new version has, and those that only the old one has.

    Raises IncomparableError if its labels have moved, and cannot be paired.
    """
    pairing = comparison.axes[axis]
    if pairing.is_in_place:
        _require_same_labels(comparison.old, comparison.new, axis)
        return range(pairing.old_length, pairing.new_length), range(pairing.new_length, pairing.old_length)
    paired = pairing.old_of(np.arange(pairing.new_length))
    return np.flatnonzero(paired == NONE), np.setdiff1d(np.arange(pairing.old_length), paired)


def _holds_the_labels(version: Version, axis: int) -> bool:
    coordinate = version.coordinate(axis)
    return coordinate is not None and coordinate.info.path == version.path


def _require_same_labels(old: Version, new: Version, axis: int) -> None:
    """Refuse an axis that is paired by position only because its labels could not be paired."""
    if not old.may_have_other_labels(new, axis):
        return
    shared = min(old.shape[axis], new.shape[axis])
    (old_info, old_numbers), (new_info, new_numbers) = old.numbers_along(axis), new.numbers_along(axis)
    if not (old_info.time_units or new_info.time_units) and old_info.packing == new_info.packing:
        old_info = new_info  # units that were only spelled anew change no label
    before, after = comparable([(old_info, old_numbers[:shared]), (new_info, new_numbers[:shared])])
    if not before.matches(after).all():
        raise IncomparableError(
            f"Cannot compare /{new.path} step by step: the values of {new.dimension(axis)!r} have changed, and some of "
            "them repeat or are in other units. Compare its values or its chunks instead."
        )


def _sorted(labels: Values) -> Values:
    if labels.dtype.kind != "O":
        return np.sort(labels)
    is_missing = np.equal(labels, np.array(None))
    return np.concatenate([np.sort(labels[~is_missing]), labels[is_missing]])
