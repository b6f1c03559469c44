"""Joins blocks of values that come step by step, so that a chunk which many of them share is written once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from txstore._dataset.array import Array
from txstore._format.keys import Coords
from txstore._model.route import Route, box_around, selection, within_box
from txstore._model.values import Values

_GATHERED_BYTES = 32 << 20


class _Block(NamedTuple):
    route: Route
    numbers: Values


class Gatherer:
    """The blocks must not overlap. `flush` it at the end."""

    def __init__(self, stored: Array) -> None:
        self.stored = stored
        self.has_written = False
        self._waiting: list[_Block] = []
        self._bytes = 0

    def write(self, route: Route, numbers: Values) -> None:
        self.has_written = True
        if not route.listed or numbers.nbytes >= _GATHERED_BYTES:
            self.stored.write(selection(route.put), numbers)
            return
        self._waiting.append(_Block(route, numbers))
        self._bytes += numbers.nbytes
        if self._bytes >= _GATHERED_BYTES:
            self.flush()

    def read(self, route: Route) -> Values:
        self.flush()
        return self.stored.read(selection(route.put))

    def flush(self) -> None:
        blocks, self._waiting, self._bytes = self._waiting, [], 0
        if blocks and _fill_their_box(blocks):
            self._write_together(blocks)
            return
        # What lies between them is written again too, so that must be in a chunk which is written anyway.
        by_chunk: dict[Coords, list[_Block]] = {}
        for block in blocks:
            first, last = (self._chunk_at(block.route, end) for end in (0, -1))
            if first == last:
                by_chunk.setdefault(first, []).append(block)
            else:
                self._write_together([block])
        for sharing in by_chunk.values():
            self._write_together(sharing)

    def _chunk_at(self, route: Route, end: int) -> Coords:
        return tuple(self.stored.info.grid.chunk_at(axis, int(put[end])) for axis, put in enumerate(route.put))

    def _write_together(self, blocks: list[_Block]) -> None:
        box, numbers = box_around([block.route for block in blocks]), blocks[0].numbers
        if len(blocks) > 1:
            is_all_new = _fill_their_box(blocks)
            numbers = (
                np.empty([*map(len, box)], numbers.dtype) if is_all_new else self.stored.read(selection(box)).copy()
            )
            for block in blocks:
                numbers[within_box(box, block.route)] = block.numbers
        self.stored.write(selection(box), numbers)


def _fill_their_box(blocks: list[_Block]) -> bool:
    box = box_around([block.route for block in blocks])
    return math.prod(map(len, box)) == sum(block.numbers.size for block in blocks)
