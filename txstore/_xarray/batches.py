"""Cuts a Dask array into the batches that tasks write."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from txstore._model.grid import Grid
from txstore._model.route import Route

BATCH_BYTES = 16 << 20
BATCH_CHUNKS = 1024


def batch_sizes(data: Any, grid: Grid, route: Route) -> tuple[tuple[int, ...], ...]:
    """Return Dask's `chunks` for writing `data` into a grid by a route, whose elements it has in order.

    Each stored chunk falls in one batch, since two tasks that both rewrote it would lose each other's part.
    A batch is as near to one of Dask's blocks as that allows, but small blocks are joined so that they share a pack.
    """
    edges = [route.cuts(axis, grid) for axis in range(data.ndim)]
    counts = [len(axis) - 1 for axis in edges]
    chunk_bytes = max(data.nbytes // math.prod(counts), 1)
    spans = [max(round(count / blocks), 1) for count, blocks in zip(counts, data.numblocks, strict=True)]

    # Where the chunks run across the blocks, a batch could otherwise be the whole array.
    most = 2 * max(BATCH_BYTES, data.nbytes // data.npartitions) // chunk_bytes
    for axis in range(data.ndim):
        while spans[axis] > 1 and math.prod(spans) > most:
            spans[axis] = math.ceil(spans[axis] / 2)
    wanted = min(BATCH_BYTES // chunk_bytes, BATCH_CHUNKS)
    for axis in reversed(range(data.ndim)):
        spans[axis] = min(counts[axis], spans[axis] * max(wanted // math.prod(spans), 1))

    return tuple(tuple(np.diff([*axis[:-1:span], axis[-1]]).tolist()) for axis, span in zip(edges, spans, strict=True))
