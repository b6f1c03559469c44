"""Finds where a side has reordered or filtered a dimension that has no labels, while the other side used it.

Only the values can show that, so they are read only where there is cause: the side has shortened the dimension, or has
shifted the array or saved it anew. Each step along the dimension gets a *fingerprint*, a sum of hashes of its values.
The side has rearranged the steps if most of those that changed are found again at other positions.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from txstore._commit.labels import count_moves
from txstore._commit.merging.sides import MergeSide, Sides
from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.comparison import Comparison
from txstore._dataset.pairing import NONE
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import Conflict, TxstoreError
from txstore._model import limits
from txstore._model.values import Values

Fingerprints = NDArray[np.uint64]


def rearrangements(sides: Sides, suspects: dict[str, dict[int, str]], side: MergeSide) -> Iterator[Conflict]:
    """Yield a conflict for each array that a side has rearranged.

    `suspects` has, for each array to look at, its axes in question, each with an array of the other side along it.
    """
    for path, rivals in suspects.items():
        old, new = Version.of(sides.base, path), Version.of(side.dataset, path)
        assert old is not None and new is not None
        try:
            axes, verb = _rearranged_axes(Comparison.by_label(old, new), [*rivals]), "has"
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            axes, verb = [*rivals], "may have"
        for axis in axes[:1]:
            change = f"one side {verb} reordered or filtered it along {new.dimension(axis)!r}, which has no coordinate"
            yield Conflict(path, "labels", f"{change}, and the other wrote /{rivals[axis]}")


def _rearranged_axes(comparison: Comparison, axes: list[int]) -> list[int]:
    if not any(suspects.shape[1] for suspects in comparison.shared_suspects()):
        return []
    if max(*comparison.old.shape, *comparison.new.shape) > limits.LABELS:
        return axes
    old_cells: Box = []
    new_cells: Box = []
    for axis, pairing in enumerate(comparison.axes):
        paired = pairing.old_of(np.arange(pairing.new_length))
        # Along the axes in question, steps may have moved to or from beyond the other version's end.
        old_cells.append(np.arange(pairing.old_length) if axis in axes else np.sort(paired[paired != NONE]))
        new_cells.append(np.arange(pairing.new_length) if axis in axes else np.flatnonzero(paired != NONE))
    old, new = _fingerprints(comparison.old, old_cells, axes), _fingerprints(comparison.new, new_cells, axes)
    return [axis for axis in axes if _have_moved(old[axis], new[axis])]


def _fingerprints(version: Version, cells: Box, axes: list[int]) -> dict[int, Fingerprints]:
    sums = {axis: np.zeros(len(cells[axis]), np.uint64) for axis in axes}
    for slab in slabs_of(cells, version.inner_shape):
        hashes = _hashes(version.read(slab).numbers).reshape([len(along) for along in slab])
        for axis in axes:
            sums[axis][slab[axis]] += hashes.sum(axis=tuple(other for other in range(len(slab)) if other != axis))
    return sums


def _hashes(numbers: Values) -> Fingerprints:
    if numbers.dtype.kind not in "biufmM" or numbers.dtype.itemsize > 8:
        return np.fromiter((xxhash.xxh3_64_intdigest(ascii(item).encode()) for item in numbers.tolist()), np.uint64)
    bits = numbers.view(f"u{numbers.dtype.itemsize}").astype(np.uint64)
    for _ in range(2):  # mixed, so that other values with the same sum get another fingerprint
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def _have_moved(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether most changed steps are found elsewhere. One alone counts only if the length has changed too."""
    changed, moved = count_moves(old, new)
    return 2 * moved > changed and (moved > 1 or len(new) != len(old))
