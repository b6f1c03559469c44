"""Tells from an array's values whether its steps have changed places along a dimension that has no labels.

Each step gets a *fingerprint*, a sum of hashes of its values. Steps have moved if those that changed are found again
at other positions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xxhash
from numpy.typing import NDArray

from txstore._commit.labels import count_moves, left_and_arrived
from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.comparison import Comparison, TooMuchError
from txstore._dataset.pairing import NONE, spread
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model import limits
from txstore._model.values import Values
from txstore._tree import index

Fingerprints = NDArray[np.uint64]

_CHUNKS_TRIED = _WITNESSES_TRIED = 4
_NOWHERE: Ints = np.empty(0, np.int64)


class Reordering:
    """Two versions of an array. A method raises a TxstoreError if it needs values that cannot be read."""

    def __init__(self, old: Version, new: Version) -> None:
        self._comparison = Comparison.by_label(old, new)

    def rearranged_axes(self, axes: list[int]) -> list[int]:
        """Return those of some axes along which most changed steps are found elsewhere. It reads both versions whole.

        That is for an array that was shortened, shifted or saved anew. One step alone counts if the length has changed.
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
        old, new = _fingerprints(comparison.old, old_cells, axes), _fingerprints(comparison.new, new_cells, axes)
        return [axis for axis in axes if _have_mostly_moved(old[axis], new[axis])]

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
        if not (_are_permuted(old, new) or _have_lone_ones_moved(old, new)):
            return _NOWHERE
        if [*map(len, near)] != [*map(len, across)]:
            old, new = self._fingerprints_in(across, axis, rewritten)
        have_moved = _are_permuted if _are_permuted(old, new) else _have_lone_ones_moved
        if not have_moved(old, new):
            return _NOWHERE
        # Steps cannot have moved if another array, which tells them apart, was left as it was.
        for witness in self._left_alone(axis, rewritten):
            old, new = (_mixed(each) + np.pad(witness, (0, len(each) - len(witness))) for each in (old, new))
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
                yield _fingerprints(witness, [*cells[:own], positions, *cells[own + 1 :]], [own])[own]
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
        return _fingerprints(old, old_cells, [axis])[axis], _fingerprints(new, new_cells, [axis])[axis]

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


def _fingerprints(version: Version, cells: Box, axes: list[int]) -> dict[int, Fingerprints]:
    sums = {axis: np.zeros(len(cells[axis]), np.uint64) for axis in axes}
    for slab in slabs_of(cells, version.inner_shape):
        hashes = _hashes(version.read(slab).numbers).reshape([len(along) for along in slab])
        for axis in axes:
            others = tuple(other for other in range(len(slab)) if other != axis)
            sums[axis][cells[axis].searchsorted(slab[axis])] += hashes.sum(axis=others)
    return sums


def _hashes(numbers: Values) -> Fingerprints:
    if numbers.dtype.kind not in "biufmM" or numbers.dtype.itemsize > 8:
        return np.fromiter((xxhash.xxh3_64_intdigest(ascii(item).encode()) for item in numbers.tolist()), np.uint64)
    return _mixed(numbers.view(f"u{numbers.dtype.itemsize}").astype(np.uint64))


def _mixed(bits: Fingerprints) -> Fingerprints:
    """Mix some numbers, so that other ones with the same sum get another fingerprint."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def _have_mostly_moved(old: Fingerprints, new: Fingerprints) -> bool:
    changed, moved = count_moves(old, new)
    return 2 * moved > changed and (moved > 1 or len(new) != len(old))


def _are_permuted(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether the steps that both have are the same ones in another order."""
    changed, left, arrived = left_and_arrived(old, new)
    return changed > 0 and np.array_equal(np.sort(left[:changed]), np.sort(arrived[:changed]))


def _have_lone_ones_moved(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether most changed steps are found elsewhere. Those that repeat do not count, as they may be by chance."""
    changed, left, arrived = left_and_arrived(old, new)
    # Sorting is many times quicker than NumPy's set routines.
    candidates = np.sort(np.concatenate([left[_are_lone(left, old)], arrived[_are_lone(arrived, new)]]))
    moved = int((candidates[1:] == candidates[:-1]).sum())
    return 2 * moved > changed and (moved > 1 or len(new) != len(old))


def _are_lone(some: Fingerprints, among: Fingerprints) -> Mask:
    """Say which of some fingerprints are found only once among others, which include them."""
    ordered = np.sort(among)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated.searchsorted(some) == repeated.searchsorted(some, "right")
