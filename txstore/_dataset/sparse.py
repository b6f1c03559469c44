"""Comparing two versions of an array in which few chunks exist, at a cost that follows those and not the grid.

A stretch is *occupied* if either version has a chunk in it. All the others are *vacant*, and hold only fill values. So
what has changed in them can be counted, and need not be read.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from txstore._dataset.boxes import Box, boxes_of
from txstore._dataset.pairing import NONE, Pairing
from txstore._dataset.tally import Tally, compare, ends_of
from txstore._dataset.versions import Block, Version
from txstore._format.rows import Ints, Mask, sort_keys
from txstore._model.values import Values

_SPARSE_SHARE = 4
"""Going through the chunks that exist pays if the box has this many times more."""
_MOST_OCCUPIED = 10_000_000


def occupied_stretches(old: Version, new: Version, axes: Sequence[Pairing], box_size: int) -> Ints | None:
    """Return the occupied stretches in order, shaped (rank, n), or None unless they are far fewer than a box has."""
    sides = [side for side in (old, new) if side.exists]
    if not axes or not all(side.has_chunks_to_compare for side in sides):
        return None
    spread = math.prod(-(-axis.old_chunk // axis.new_chunk) for axis in axes)
    expected = sum(side.array.chunks.count_at_most() * (spread if side is old else 1) for side in sides)
    if expected * _SPARSE_SHARE >= box_size or expected > _MOST_OCCUPIED:
        return None
    found = _existing(old)
    for number, axis in enumerate(axes):
        chunks, stretches = axis.stretches_over(found[number])
        found = found[:, chunks]
        found[number] = stretches
        found = _distinct(found)
    return _distinct(np.hstack([found, _existing(new)]))


def occupied_parts(version: Version, cells: Box) -> Iterator[Box]:
    """Cover with boxes the cells of a box that lie in chunks which exist. Unless those are few, it is left whole."""
    chunk_of = [along // size for along, size in zip(cells, version.chunk_shape, strict=True)]
    chunks = [own[np.diff(own, prepend=-1) > 0] for own in chunk_of]
    are_few = version.array.chunks.count_at_most() * _SPARSE_SHARE < math.prod(map(len, chunks))
    if not (are_few and version.has_chunks_to_compare):
        yield cells
        return
    existing = _existing(version)
    is_wanted = np.logical_and.reduce(list(map(np.isin, existing, chunks)))
    for box in boxes_of(existing[:, is_wanted], math.prod(version.chunk_shape)):
        yield [along[np.isin(own, wanted)] for along, own, wanted in zip(cells, chunk_of, box, strict=True)]


def vacant_number(version: Version) -> Values:
    """Return what a vacant cell holds, as a row of one."""
    numbers = np.empty(1, version.info.dtype)
    numbers[0] = version.array.fill_value
    return numbers


def _existing(side: Version) -> Ints:
    """Return the coordinates of a version's chunks, without any that lie beyond its shape."""
    none = np.empty((len(side.shape), 0), np.int64)
    found = np.hstack([none, *(side.array.chunks.existing() if side.exists else ())])
    return found[:, (found < np.array(side.info.grid.counts)[:, None]).all(axis=0)] if side.exists else none


def _distinct(coords: Ints) -> Ints:
    return coords[:, np.unique(sort_keys(coords)[0], return_index=True)[1]]


def have_one_fill(old: Version, new: Version) -> bool:
    """Say whether a vacant cell that both versions have is the same in each."""
    return not _one_vacant_cell(old, new, in_old=True, in_new=True).changed


def vacant_tally(old: Version, new: Version, axes: Sequence[Pairing], occupied: Ints) -> Tally:
    """Add up what has changed outside the occupied stretches."""
    # Throughout, there are three kinds of cell: in both versions, in only the new, and in only the old.
    one_of_each = [
        _one_vacant_cell(old, new, in_old=in_old, in_new=in_new)
        for in_old, in_new in ((True, True), (False, True), (True, False))
    ]
    totals = [axis.total_counts for axis in axes]
    counts = [axis.counts(along) for axis, along in zip(axes, occupied, strict=True)]
    figures = Tally()
    for one, total, in_occupied in zip(one_of_each, _by_kind(totals), _by_kind(counts), strict=True):
        figures.add(one.times(total - int(np.sum(in_occupied))))

    changes = [one.changed > 0 for one in one_of_each]
    for number, axis in enumerate(axes if figures.changed else ()):
        stretches, has_vacant = axis.landmarks(occupied[number]), []
        others = [each[:number] + each[number + 1 :] for each in (totals, counts)]
        for total, in_occupied in zip(_by_kind(others[0]), _by_kind(others[1]), strict=True):
            taken = np.zeros(len(stretches), np.int64)
            np.add.at(taken, stretches.searchsorted(occupied[number]), in_occupied)
            has_vacant.append(taken < total)
        figures.add(_ends_along(number, axis, stretches, has_vacant, changes))
    return figures


def _by_kind(counts: Sequence[tuple[Any, Any, Any]]) -> tuple[Any, Any, Any]:
    """Count a box's cells of each kind, given the same counts along each of its axes."""
    in_both = math.prod(shared for shared, _, _ in counts)
    in_new = math.prod(shared + only_new for shared, only_new, _ in counts)
    in_old = math.prod(shared + only_old for shared, _, only_old in counts)
    return in_both, in_new - in_both, in_old - in_both


def _ends_along(number: int, axis: Pairing, stretches: Ints, has_vacant: list[Mask], changes: list[bool]) -> Tally:
    """Find the first and last position along an axis at which a vacant cell has changed.

    For each kind of cell, `changes` says whether a vacant one counts as changed, and `has_vacant` says which stretches
    have any, going by the other axes alone.
    """
    in_both, only_new, only_old = has_vacant
    is_changed_by_kind = [
        (in_both & changes[0]) | (only_new & changes[1]) | (only_old & changes[2]),
        (in_both | only_new) & changes[1],
        (in_both | only_old) & changes[2],
    ]
    figures = Tally()
    for kind, (is_changed, count) in enumerate(zip(is_changed_by_kind, axis.counts(stretches), strict=True)):
        cells = axis.cells(axis.outermost(stretches[is_changed & (count > 0)]))
        hits = np.flatnonzero(np.select([cells.old == NONE, cells.new == NONE], [1, 2]) == kind)
        if len(hits):
            figures.add(Tally(ends={number: ends_of(cells, hits)}))
    return figures


def _one_vacant_cell(old: Version, new: Version, *, in_old: bool, in_new: bool) -> Tally:
    def cell(side: Version, exists: bool) -> Block:
        return Block(vacant_number(side), np.array([exists]), side.info)

    return compare(cell(old, in_old).decoded(), cell(new, in_new).decoded(), 0, [])
