"""Tells from an array's values whether its steps have changed places along a dimension that has no labels.

They have if the fingerprints of those that changed are found again at other positions. As little is read as can be.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from txstore._commit.fingerprints import (
    Fingerprints,
    are_permuted,
    fingerprints_of,
    have_lone_ones_moved,
    have_mostly_moved,
    mixed,
)
from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.comparison import Comparison, TooMuchError
from txstore._dataset.pairing import NONE, spread
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._tree import index

_CHUNKS_TRIED = _WITNESSES_TRIED = 4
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

        That is so if chunks were only added, or if few references were replaced. A reordering leaves none in place.
        """
        axes = self._comparison.axes
        if not self._overwritten.shape[1]:
            return _NOWHERE
        others = (each for each in range(len(axes)) if each != axis)
        is_a_part = any(2 * len(self._differing[each]) <= len(axes[each].shared_stretches) for each in others)
        if is_a_part and _has_references(self._comparison.old):
            return _NOWHERE
        chunks, shared = self._differing[axis], min(axes[axis].old_length, axes[axis].new_length)
        self._require_few_enough(min(len(chunks) * axes[axis].new_chunk, shared))
        return spread(chunks, axes[axis].new_chunk, shared)

    def moved_along(self, axis: int, rewritten: Ints) -> Ints:
        """Return those of the rewritten positions that have changed, if that was by a reordering, and otherwise none.

        A reordering shows in every line of cells along the axis. So the lines around one changed cell are tried first.
        """
        if self._changed_cell is None:
            return _NOWHERE
        across = self._shared_across([axis])
        pairs = zip(self._changed_cell, self._comparison.new.inner_shape, across, strict=True)
        near = [cells[cells // size == at // size] for at, size, cells in pairs]
        old, new = self._fingerprints_in(near, axis, rewritten)
        if not (are_permuted(old, new) or have_lone_ones_moved(old, new)):
            return _NOWHERE
        if [*map(len, near)] != [*map(len, across)]:
            old, new = self._fingerprints_in(across, axis, rewritten)
        have_moved = are_permuted if are_permuted(old, new) else have_lone_ones_moved
        if not have_moved(old, new):
            return _NOWHERE
        # Steps cannot have moved if another array, which tells them apart, was left as it was.
        for witness in self._left_alone(axis, rewritten):
            old, new = (mixed(each) + np.pad(witness, (0, len(each) - len(witness))) for each in (old, new))
            if not have_moved(old, new):
                return _NOWHERE
        return rewritten[old != new[: len(old)]]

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
    def _changed_cell(self) -> list[int] | None:
        comparison = self._comparison
        for chunk in self._overwritten.T:
            for slab in slabs_of(comparison.shared_cells(list(chunk[:, None])), comparison.new.inner_shape):
                if (differs := comparison.differing_in(slab)).any():
                    place = np.unravel_index(differs.argmax(), differs.shape)
                    return [int(along[at]) for along, at in zip(slab, place, strict=True)]
        return None

    @cached_property
    def _overwritten(self) -> Ints:
        """A few of the chunks that differ, spread over them, but none where the old version is known to have had none.

        An append or an insert rewrites chunks without changing a cell, so the first one may not show anything.
        """
        comparison = self._comparison
        found = [np.empty((len(comparison.axes), 0), np.int64)]
        for suspects in comparison.shared_suspects():
            if comparison.is_in_place and suspects.size:
                suspects = suspects[:, comparison.old.array.chunks.locate(suspects).present]
            found.append(_a_few_of(suspects))
        return _a_few_of(np.concatenate(found, axis=1))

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

    def _fingerprints_in(self, box: Box, axis: int, positions: Ints) -> tuple[Fingerprints, Fingerprints]:
        """Return both versions' fingerprints within a box of new cells, at some positions and then at any new steps."""
        old, new = self._comparison.old, self._comparison.new
        self._require_few_enough(new.shape[axis] - old.shape[axis])
        old_cells, new_cells = self._paired_with(box), list(box)
        old_cells[axis] = positions
        new_cells[axis] = np.concatenate([positions, np.arange(old.shape[axis], new.shape[axis])])
        return fingerprints_of(old, old_cells, [axis])[axis], fingerprints_of(new, new_cells, [axis])[axis]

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


def _a_few_of(chunks: Ints) -> Ints:
    count = chunks.shape[1]
    return chunks[:, np.linspace(0, count - 1, min(count, _CHUNKS_TRIED), dtype=np.int64)]


def _has_references(version: Version) -> bool:
    return any(span.totals.virtual for run in index.runs_of(version.node) for span in run)
