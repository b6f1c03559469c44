"""Tells from an array's values whether its steps have changed places along a dimension that has no labels.

They have if the fingerprints of those that changed are found again at other positions. As little is read as can be.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from txstore._commit.fingerprints import (
    Fingerprints,
    are_distinct,
    are_permuted,
    fingerprints_of,
    have_lone_ones_moved,
    have_mostly_moved,
    mixed,
    seem_moved,
)
from txstore._dataset.boxes import Box
from txstore._dataset.comparison import Comparison, TooMuchError
from txstore._dataset.pairing import NONE, spread
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import VIRTUAL, Ints
from txstore._model import limits

_CHUNKS_TRIED = _WITNESSES_TRIED = 4
_PLACES_TRIED = 256
_NOWHERE: Ints = np.empty(0, np.int64)


class Reordering:
    """Two versions of an array. A method raises a TxstoreError if it needs values that cannot be read."""

    def __init__(self, old: Version, new: Version) -> None:
        self._comparison = Comparison.by_label(old, new)

    def rearranged_axes(self, axes: list[int]) -> list[int]:
        """Return those of some axes along which most changed steps are found elsewhere. It reads both versions whole.

        That is for an array that was shortened, shifted or saved anew.
        """
        comparison = self._comparison
        if not any(suspects.shape[1] for suspects in comparison.shared_suspects()):
            return []
        self._require_few_enough(max(*comparison.old.shape, *comparison.new.shape))
        new_cells = self._shared_across(axes)
        old_cells = self._paired_with(new_cells)
        for axis in axes:  # steps may have moved to or from beyond the other version's end
            old_cells[axis], new_cells[axis] = (
                np.arange(each.shape[axis]) for each in (comparison.old, comparison.new)
            )
        old, new = fingerprints_of(comparison.old, old_cells, axes), fingerprints_of(comparison.new, new_cells, axes)
        return [axis for axis in axes if have_mostly_moved(old[axis], new[axis])]

    def rewritten_along(self, axis: int) -> Ints:
        """Return the positions in the chunks that differ, or none if those show that no step has moved. None is read.

        That is so if chunks were only added, or if references were left in place, as a reordering rewrites them.
        """
        if not self._overwritten or any(self._has_kept_references(axis, each) for each in self._overwritten):
            return _NOWHERE
        pairing, chunks = self._comparison.axes[axis], self._differing[axis]
        shared = min(pairing.old_length, pairing.new_length)
        self._require_few_enough(min(len(chunks) * pairing.new_chunk, shared))
        return spread(chunks, pairing.new_chunk, shared)

    def moved_along(self, axis: int, rewritten: Ints) -> Ints:
        """Return those of the rewritten positions that have changed, if that was by a reordering, and otherwise none.

        A reordering shows in any lines of cells along the axis that tell the steps apart. So the lines in one chunk are
        tried first, then all that were rewritten, and the others only if steps still seem to have moved.
        """
        if not len(rewritten):
            return _NOWHERE
        across = self._shared_across([axis])
        in_a_chunk = self._comparison.shared_cells(list(self._overwritten[0][:, None]))
        near = [cells[:size] for cells, size in zip(in_a_chunk, self._comparison.new.inner_shape, strict=True)]
        old, new = self._fingerprints_in([near], axis, rewritten)
        is_all = all(len(near[each]) == len(across[each]) for each in range(len(across)) if each != axis)
        if not (is_all or seem_moved(old, new) or (are_distinct(old) and are_distinct(new))):
            old, new = self._fingerprints_in(self._rewritten_lines(axis), axis, rewritten)
        if not seem_moved(old, new):
            return _NOWHERE
        if not is_all:
            old, new = self._fingerprints_in([across], axis, rewritten)
        have_moved = are_permuted if are_permuted(old, new) else have_lone_ones_moved
        if not have_moved(old, new):
            return _NOWHERE
        # Steps cannot have moved if another array, which tells them apart, was left as it was.
        for witness in self._left_alone(axis, rewritten):
            old, new = (mixed(each) + np.pad(witness, (0, len(each) - len(witness))) for each in (old, new))
            if not have_moved(old, new):
                return _NOWHERE
        return rewritten[old != new[: len(old)]]

    def _has_kept_references(self, axis: int, overwritten: Ints) -> bool:
        """Say whether most chunks along another axis are as they were, with references among those beside one."""
        comparison = self._comparison
        for other, pairing in enumerate(comparison.axes):
            shared, differing = pairing.shared_stretches, self._differing[other]
            if other != axis and 2 * len(differing) <= len(shared):
                kept = np.setdiff1d([shared[at] for at in _spread_over(len(shared), _PLACES_TRIED)], differing)
                beside = np.repeat(overwritten[:, None], len(kept), axis=1)
                beside[other] = kept
                if (comparison.new.array.chunks.locate(beside).kinds() == VIRTUAL).any():
                    return True
        return False

    def _rewritten_lines(self, axis: int) -> Iterator[Box]:
        """Cover with boxes of new cells the lines along an axis that go through a chunk which differs."""
        comparison = self._comparison
        lines = np.empty((len(comparison.axes), 0), np.int64)
        for suspects in comparison.shared_suspects():
            lines = np.concatenate([lines, suspects], axis=1)
            lines[axis] = 0
            lines = np.unique(lines, axis=1)
        return map(comparison.shared_cells, comparison.boxes(lines))

    def _left_alone(self, axis: int, positions: Ints) -> Iterator[Fingerprints]:
        """Yield fingerprints of a few arrays in the same group and along the same dimension that have not changed."""
        old, new = self._comparison.old, self._comparison.new
        dimension = new.info.dimensions[axis], new.shape[axis]
        others = (each for each in new.dataset.arrays_in(new.info.group).values() if dimension in each.lengths)
        same_state = new.dataset.connection.comparer.same_state
        kept = (each for each in others if same_state(*(side.dataset.nodes.get(each.path) for side in (old, new))))
        for info in sorted(kept, key=lambda each: math.prod(each.shape))[:_WITNESSES_TRIED]:
            witness, own = Version.of(new.dataset, info.path), info.dimensions.index(dimension[0])
            assert witness is not None
            cells = [np.arange(min(sizes)) for sizes in zip(witness.shape, witness.inner_shape, strict=True)]
            try:
                yield fingerprints_of(witness, [*cells[:own], positions, *cells[own + 1 :]], [own])[own]
            except TxstoreError as error:
                if not is_unreadable(error):
                    raise

    @cached_property
    def _overwritten(self) -> list[Ints]:
        """A few of the chunks that differ, but none where the old version is known to have had none."""
        comparison = self._comparison
        for suspects in comparison.shared_suspects():
            if comparison.is_in_place and suspects.size:
                suspects = suspects[:, comparison.old.array.chunks.locate(suspects).present]
            if suspects.size:
                return [suspects[:, at] for at in _spread_over(suspects.shape[1], _CHUNKS_TRIED)]
        return []

    @cached_property
    def _differing(self) -> list[Ints]:
        """For each axis, where the chunks that differ lie on it."""
        found = [_NOWHERE] * len(self._comparison.axes)
        for suspects in self._comparison.shared_suspects():
            found = [*map(np.union1d, found, suspects)]
        return found

    def _shared_across(self, axes: list[int]) -> Box:
        """Return the new positions of the cells that both versions have. Along some axes, it gives none."""
        lengths = [0 if axis in axes else length for axis, length in enumerate(self._comparison.new.shape)]
        self._require_few_enough(max(lengths))
        pairs = zip(self._comparison.axes, lengths, strict=True)
        return [np.flatnonzero(pairing.old_of(np.arange(length)) != NONE) for pairing, length in pairs]

    def _paired_with(self, box: Box) -> Box:
        return [np.sort(pairing.old_of(along)) for pairing, along in zip(self._comparison.axes, box, strict=True)]

    def _fingerprints_in(self, boxes: Iterable[Box], axis: int, positions: Ints) -> tuple[Fingerprints, Fingerprints]:
        """Return both versions' fingerprints within boxes of new cells, at some positions and then at any new steps."""
        old, new = self._comparison.old, self._comparison.new
        self._require_few_enough(new.shape[axis] - old.shape[axis])
        with_new_steps = np.concatenate([positions, np.arange(old.shape[axis], new.shape[axis])])
        old_sums, new_sums = np.zeros(len(positions), np.uint64), np.zeros(len(with_new_steps), np.uint64)
        for box in boxes:
            old_cells, new_cells = self._paired_with(box), list(box)
            old_cells[axis], new_cells[axis] = positions, with_new_steps
            old_sums += fingerprints_of(old, old_cells, [axis])[axis]
            new_sums += fingerprints_of(new, new_cells, [axis])[axis]
        return old_sums, new_sums

    def _require_few_enough(self, steps: int) -> None:
        if steps > limits.LABELS:
            raise TooMuchError(f"/{self._comparison.new.path} has over {limits.LABELS:,} steps to compare.")


def was_reordered(path: str, dimension: str, before: TreeDataset, after: TreeDataset) -> bool:
    """Say whether an array that both datasets have was reordered along a dimension, or cannot be read to tell."""
    old, new = Version.of(before, path), Version.of(after, path)
    if old is None or new is None or old.info.dimensions != new.info.dimensions or dimension not in new.info.dimensions:
        return False
    axis = new.info.dimensions.index(dimension)
    try:
        reordering = Reordering(old, new)
        return len(reordering.moved_along(axis, reordering.rewritten_along(axis))) > 0
    except TxstoreError as error:
        if not is_unreadable(error):
            raise
        return not is_described_along(path, dimension, after)


def is_described_along(path: str, dimension: str, dataset: TreeDataset) -> bool:
    """Say whether an array has an auxiliary coordinate on a dimension, which a reordering would have moved too."""
    return any(dimension in dataset.node(each).dimension_names for each in dataset.auxiliaries_of(path))


def _spread_over(count: int, most: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, most), dtype=np.int64).tolist())
