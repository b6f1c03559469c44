"""Cutting work on an array into *boxes* of bounded size. A box is every combination of some places on each axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
from txstore._model.route import Positions, Route

Box = list[Ints]

BOX_CELLS = 1 << 22


def chunks_in(box: Sequence[Positions]) -> Iterator[Ints]:
    """Yield the coordinates of all the chunks in a box, in order, in batches that are shaped (rank, chunks)."""
    return (taken for taken, _, _ in Route(tuple(box), tuple(box)).points())


def boxes_of(chunks: Ints, chunk_cells: int, weights: Sequence[float] | None = None) -> Iterator[Box]:
    """Cover some distinct chunks, and no others, with boxes. A box is over the size limit only if it is one chunk.

    Each cut goes across the axis that has the most chunks, counted with their `weights`.
    """
    count, along = chunks.shape[1], [np.unique(each) for each in chunks]
    if count == 1 or (count == math.prod(map(len, along)) and 0 < count * chunk_cells <= BOX_CELLS):
        yield along
    elif count:
        spans = [len(each) * weight for each, weight in zip(along, weights or [1] * len(along), strict=True)]
        cut = max(range(len(along)), key=lambda axis: (len(along[axis]) > 1, spans[axis]))
        is_lower = chunks[cut] < along[cut][len(along[cut]) // 2]
        yield from boxes_of(chunks[:, is_lower], chunk_cells, weights)
        yield from boxes_of(chunks[:, ~is_lower], chunk_cells, weights)


def slabs_of(positions: Box, unit: Coords) -> Iterator[Box]:
    """Cut a box of ascending positions down to the size limit, but never through a block of the shape `unit`.

    So a shard of any size can be worked through, a few of its inner chunks at a time.
    """
    if math.prod(map(len, positions)) <= BOX_CELLS:
        yield positions
        return
    blocks = [np.unique(along // size) for along, size in zip(positions, unit, strict=True)]
    cut = max(range(len(blocks)), key=lambda axis: len(blocks[axis]))
    if len(blocks[cut]) == 1:
        yield positions
        return
    middle = positions[cut].searchsorted(blocks[cut][len(blocks[cut]) // 2] * unit[cut])
    for half in np.split(positions[cut], [middle]):
        yield from slabs_of([*positions[:cut], half, *positions[cut + 1 :]], unit)


def positions_with(flags: Mask, box: Box, axis: int) -> Ints:
    """Return the positions along an axis of a box at which any cell is flagged. The flags have the box's shape."""
    return box[axis][flags.any(axis=tuple(other for other in range(len(box)) if other != axis))]
