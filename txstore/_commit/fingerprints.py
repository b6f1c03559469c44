"""A *fingerprint* is a sum of hashes of one step's values. It finds a step again where there are no labels."""

from __future__ import annotations

import math

import numpy as np
import xxhash
from numpy.typing import NDArray

from txstore._commit.labels import count_moves, left_and_arrived
from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.sparse import occupied_parts, vacant_number
from txstore._dataset.versions import Version
from txstore._format.rows import Mask
from txstore._model.values import Values

Fingerprints = NDArray[np.uint64]


def fingerprints_of(version: Version, cells: Box, axes: list[int]) -> dict[int, Fingerprints]:
    """Read a box of an array, and return the fingerprints of its steps along each of some axes."""
    # All cells are first counted as vacant, so that only those in chunks need be read.
    vacant, size = _hashes(vacant_number(version)), math.prod(map(len, cells))
    sums = {
        axis: vacant.repeat(len(cells[axis])) * np.uint64(size // max(len(cells[axis]), 1) % 2**64) for axis in axes
    }
    for slab in (slab for part in occupied_parts(version, cells) for slab in slabs_of(part, version.inner_shape)):
        hashes = (_hashes(version.read(slab).numbers) - vacant).reshape([len(along) for along in slab])
        for axis in axes:
            others = tuple(other for other in range(len(slab)) if other != axis)
            sums[axis][cells[axis].searchsorted(slab[axis])] += hashes.sum(axis=others)
    return sums


def _hashes(numbers: Values) -> Fingerprints:
    if numbers.dtype.kind not in "biufmM" or numbers.dtype.itemsize > 8:
        return np.fromiter((xxhash.xxh3_64_intdigest(ascii(item).encode()) for item in numbers.tolist()), np.uint64)
    return mixed(numbers.view(f"u{numbers.dtype.itemsize}").astype(np.uint64))


def mixed(bits: Fingerprints) -> Fingerprints:
    """Mix some numbers, so that other ones with the same sum get another fingerprint."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def have_mostly_moved(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether most changed steps are found elsewhere. One alone counts only if the length has changed too."""
    changed, moved = count_moves(old, new)
    return 2 * moved > changed and (moved > 1 or len(new) != len(old))


def are_permuted(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether the steps that both have are the same ones in another order."""
    changed, left, arrived = left_and_arrived(old, new)
    return changed > 0 and np.array_equal(np.sort(left[:changed]), np.sort(arrived[:changed]))


def have_lone_ones_moved(old: Fingerprints, new: Fingerprints) -> bool:
    """Say whether most changed steps are found elsewhere. Those that repeat do not count, as they may be by chance."""
    changed, left, arrived = left_and_arrived(old, new)
    # Sorting is many times quicker than NumPy's set routines.
    candidates = np.sort(np.concatenate([left[_are_lone(left, old)], arrived[_are_lone(arrived, new)]]))
    moved = int((candidates[1:] == candidates[:-1]).sum())
    return 2 * moved > changed and (moved > 1 or len(new) != len(old))


def seem_moved(old: Fingerprints, new: Fingerprints) -> bool:
    return are_permuted(old, new) or have_lone_ones_moved(old, new)


def are_distinct(fingerprints: Fingerprints) -> bool:
    return bool(np.diff(np.sort(fingerprints)).all())


def _are_lone(some: Fingerprints, among: Fingerprints) -> Mask:
    """Say which of some fingerprints are found only once among others, which include them."""
    ordered = np.sort(among)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated.searchsorted(some) == repeated.searchsorted(some, "right")
