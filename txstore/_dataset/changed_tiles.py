"""Where two versions of an array differ, along several axes at once, as `Diff.labels` tells it along one.

The new version is cut into equal *tiles*. One that has a length of one on the axes of run and lead, and is endless on
the others, is a single map of a forecast.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.comparison import Budget, Comparison
from txstore._dataset.partial_reads import read_what_can_be
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._model.grid import Grid


class ChangedTile(NamedTuple):
    cell: Coords
    """The new position of a cell in it that differs. If it has not been read, that of one which may."""
    is_read: bool


def changed_tiles(comparison: Comparison, tile: Coords, budget: Budget, most: int) -> tuple[list[ChangedTile], bool]:
    """Return, in order, the tiles in which a cell of both versions differs, and whether those are all of them.

    A suspect that cannot be read, or is over the budget, counts as changed throughout. The search ends when it has
    found `most` tiles, or has passed over as many boxes of suspects.
    """
    found: dict[Coords, ChangedTile] = {}
    is_complete, passed_over = True, 0
    for cells, is_read in _findings(comparison, tile, budget):
        for cell in itertools.islice(cells, most + 1):
            key = tuple(position // length for position, length in zip(cell, tile, strict=True))
            if key not in found or (is_read and not found[key].is_read):
                found[key] = ChangedTile(cell, is_read)
        passed_over += not is_read
        if max(len(found), passed_over) > most:
            is_complete = False
            break
    return [found[key] for key in sorted(found)[:most]], is_complete


def _findings(comparison: Comparison, tile: Coords, budget: Budget) -> Iterator[tuple[Iterator[Coords], bool]]:
    """Go through the suspects. Yield a cell for each tile that differs or may, and whether the cells were read."""
    new = comparison.new
    grid, runtime = Grid.regular(new.shape, new.inner_shape), new.dataset.connection.runtime
    chunk_bytes = max(comparison.old.chunk_bytes, new.chunk_bytes)
    for suspects in comparison.shared_suspects():
        slabs: list[Box] = []
        for box in comparison.boxes(suspects):
            cells = comparison.shared_cells(box)
            if budget.spend(math.prod(map(len, box)), chunk_bytes):
                slabs += slabs_of(cells, new.inner_shape)
            else:
                yield _corners(cells, tile), False
        for slab, result in read_what_can_be(lambda each: _differing(comparison, each, tile), slabs, grid, runtime):
            if isinstance(result, TxstoreError):
                yield _corners(slab, tile), False
            else:
                yield map(tuple, map(np.ndarray.tolist, result)), True


def _differing(comparison: Comparison, slab: Box, tile: Coords) -> Ints:
    """Return the first cell that differs in each tile of a box of positions, shaped (n, rank)."""
    differs = comparison.differing_in(slab)
    if not differs.any():
        return np.empty((0, len(slab)), np.int64)
    firsts = np.where(differs, np.arange(differs.size).reshape(differs.shape), differs.size)
    for axis in reversed(range(len(slab))):
        firsts = np.minimum.reduceat(firsts, _tile_starts(slab[axis], tile[axis]), axis)
    at = np.unravel_index(firsts[firsts < differs.size], differs.shape)
    return np.stack([along[each] for along, each in zip(slab, at, strict=True)], axis=1)


def _corners(slab: Box, tile: Coords) -> Iterator[Coords]:
    """Yield the first cell of each tile that a box of positions touches."""
    firsts = [along[_tile_starts(along, length)].tolist() for along, length in zip(slab, tile, strict=True)]
    return itertools.product(*firsts)


def _tile_starts(positions: Ints, length: int) -> Ints:
    return np.flatnonzero(np.diff(positions // length, prepend=-1))
