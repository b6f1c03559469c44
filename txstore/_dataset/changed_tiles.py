"""Where two versions of an array differ, along several axes at once, as `Diff.labels` tells it along one.

The new version is cut into equal *tiles*. One that has a length of one on the axes of run and lead, and is endless on
the others, is a single map of a forecast.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from txstore._dataset.boxes import Box, slabs_of
from txstore._dataset.comparison import Budget, Comparison
from txstore._dataset.partial_reads import read_what_can_be
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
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
        affordable = min(suspects.shape[1], budget.chunks, budget.bytes // max(chunk_bytes, 1))
        budget.spend(affordable, chunk_bytes)
        boxes = map(comparison.shared_cells, comparison.boxes(suspects[:, :affordable]))
        slabs = [slab for cells in boxes for slab in slabs_of(cells, new.inner_shape)]
        for slab, result in read_what_can_be(comparison.differing_in, slabs, grid, runtime):
            if isinstance(result, TxstoreError):
                yield _corners(slab, tile), False
            else:
                yield _differing(result, slab, tile), True
        for box in comparison.boxes(suspects[:, affordable:]):
            yield _corners(comparison.shared_cells(box), tile), False


def _differing(differs: Mask, slab: Box, tile: Coords) -> Iterator[Coords]:
    """Yield the first cell that differs in each tile of a box of positions."""
    starts, by_tile = [*map(_tile_starts, slab, tile)], differs
    for axis in reversed(range(len(slab))):
        by_tile = np.logical_or.reduceat(by_tile, starts[axis], axis)
    edges = [np.append(each, len(along)) for each, along in zip(starts, slab, strict=True)]
    for number in np.flatnonzero(by_tile):
        spans = [
            slice(*each[at : at + 2]) for each, at in zip(edges, np.unravel_index(number, by_tile.shape), strict=True)
        ]
        within = differs[tuple(spans)]
        first = np.unravel_index(within.argmax(), within.shape)
        yield tuple(int(along[span][at]) for along, span, at in zip(slab, spans, first, strict=True))


def _corners(slab: Box, tile: Coords) -> Iterator[Coords]:
    """Yield the first cell of each tile that a box of positions touches."""
    firsts = [along[_tile_starts(along, length)].tolist() for along, length in zip(slab, tile, strict=True)]
    return itertools.product(*firsts)


def _tile_starts(positions: Ints, length: int) -> Ints:
    return np.flatnonzero(np.diff(positions // length, prepend=-1))
