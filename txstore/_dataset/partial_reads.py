"""Reading as much of an array as can be read, so that a bad chunk or a missing source spoils only its own cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from txstore._dataset.boxes import Box
from txstore._dataset.versions import is_unavailable, is_unreadable
from txstore._errors import TxstoreError
from txstore._model.grid import Grid
from txstore._runtime import PARALLEL_REQUESTS, Runtime

T = TypeVar("T")

_CELLS_IN_FLIGHT = 1 << 24
_PATIENCE_SECONDS = 60
"""Once reads have waited so long in all for sources that are out of reach, the rest is given up."""


class GivenUpError(TxstoreError):
    """Stands for the result of a read that was not made."""


def read_what_can_be(
    read: Callable[[Box], T], slabs: Sequence[Box], grid: Grid, runtime: Runtime
) -> Iterator[tuple[Box, T | TxstoreError]]:
    """Call `read` on some boxes of ascending positions, a few at once. Yield each with its result, or with its error.

    A box that fails is read again chunk by chunk, and those are yielded instead. A failure of the repository's own
    storage is raised.
    """
    waits: list[float] = []

    def attempt(slab: Box) -> tuple[Box, T | TxstoreError]:
        if sum(waits) > _PATIENCE_SECONDS:
            return slab, GivenUpError("They were not tried, as other sources were out of reach for too long.")
        began = runtime.elapsed_seconds()
        try:
            return slab, read(slab)
        except TxstoreError as error:
            if not is_unavailable(error):
                raise
            if not is_unreadable(error):
                waits.append(runtime.elapsed_seconds() - began)
            return slab, error

    largest = max([math.prod(grid.largest_chunk), *(math.prod(map(len, slab)) for slab in slabs)])
    for slab, result in runtime.map(attempt, slabs, _at_once(largest)):
        pieces = _by_chunk(slab, grid) if isinstance(result, TxstoreError) else []
        yield from (
            runtime.map(attempt, pieces, _at_once(math.prod(grid.largest_chunk)))
            if len(pieces) > 1
            else [(slab, result)]
        )


def _at_once(cells: int) -> int:
    return min(max(_CELLS_IN_FLIGHT // cells, 1), PARALLEL_REQUESTS)


def _by_chunk(slab: Box, grid: Grid) -> list[Box]:
    cuts = [np.flatnonzero(np.diff(grid.chunks_at(axis, along))) + 1 for axis, along in enumerate(slab)]
    return [*map(list, itertools.product(*map(np.split, slab, cuts)))]
