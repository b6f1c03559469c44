"""How an array is cut into the chunks that a store holds. In a sharded array, those are the shards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints

_ENDLESS = 2**63 - 1

Runs = tuple[tuple[int, int], ...]
"""The chunks along one axis, as runs of equal ones: (length, count)."""


@dataclass(frozen=True)
class Grid:
    """The edges of the chunks along each axis. A regular grid has one endless run of chunks on each."""

    shape: Coords
    runs: tuple[Runs, ...]
    chunk_shape: Coords | None = None
    """The shape that every chunk has, if the grid is regular."""

    @classmethod
    def regular(cls, shape: Coords, chunk_shape: Coords) -> Grid:
        lengths = tuple(max(length, 1) for length in chunk_shape)  # an empty array may declare empty chunks
        return cls(shape, tuple(((length, _ENDLESS),) for length in lengths), lengths)

    @classmethod
    def unknown(cls, shape: Coords) -> Grid:
        """Return a stand-in for a grid that nothing is known of. It is one chunk, and does not count as regular."""
        return cls(shape, cls.regular(shape, shape).runs)

    @classmethod
    def parse(cls, shape: Coords, name: str, settings: Mapping[str, Any]) -> Grid | None:
        """Read a Zarr v3 `chunk_grid`. Return None if it is malformed, or neither regular nor rectilinear."""
        if name == "regular":
            lengths = whole_numbers(settings.get("chunk_shape"))
            return cls.regular(shape, lengths) if lengths is not None and len(lengths) == len(shape) else None
        axes = settings.get("chunk_shapes")
        if name != "rectilinear" or not isinstance(axes, list) or len(axes) != len(shape):
            return None
        runs = tuple(map(_parse_runs, axes))
        return cls(shape, runs) if all(runs) else None

    @cached_property
    def counts(self) -> Coords:
        """The number of chunks along each axis."""
        return tuple(self.chunk_at(axis, length - 1) + 1 if length else 0 for axis, length in enumerate(self.shape))

    @property
    def largest_chunk(self) -> Coords:
        return tuple(max(length for length, _ in runs) for runs in self.runs)

    def chunk_at(self, axis: int, position: int) -> int:
        """Return the chunk along an axis that holds a position."""
        if self.chunk_shape is not None:
            return position // self.chunk_shape[axis]
        return int(self.chunks_at(axis, np.array(position)))

    def chunks_at(self, axis: int, positions: Ints) -> Ints:
        """Return the chunk that holds each position. Whatever lies past a grid's last edge is in one more chunk."""
        if self.chunk_shape is not None:
            return positions // self.chunk_shape[axis]
        starts, lengths, firsts = self._tables[axis]
        run = starts.searchsorted(positions, "right") - 1
        return np.asarray(firsts[run] + (positions - starts[run]) // lengths[run])

    def chunks_over(self, axis: int, part: range) -> range:
        """Return the chunks along an axis that hold some consecutive positions, of which there is at least one."""
        return range(self.chunk_at(axis, part[0]), self.chunk_at(axis, part[-1]) + 1)

    def starts(self, axis: int, chunks: Ints) -> Ints:
        """Return the position at which each of some chunks begins."""
        if self.chunk_shape is not None:
            return chunks * self.chunk_shape[axis]
        starts, lengths, firsts = self._tables[axis]
        run = firsts.searchsorted(chunks, "right") - 1
        return np.asarray(starts[run] + (chunks - firsts[run]) * lengths[run])

    def stops(self, axis: int, chunks: Ints) -> Ints:
        """Return the position after the last that each of some chunks holds, as far as the array reaches."""
        return np.minimum(self.starts(axis, chunks + 1), self.shape[axis])

    def span(self, axis: int, chunk: int) -> range:
        """Return the positions that a chunk holds, as far as the array reaches."""
        start, stop = self.starts(axis, np.array([chunk, chunk + 1])).tolist()
        return range(start, min(stop, self.shape[axis]))

    def agrees_with(self, other: Grid) -> bool:
        """Say whether, on each axis, one grid is the other with more chunks at the end."""
        if len(self.runs) != len(other.runs):
            return False
        for pair in zip(self.runs, other.runs, strict=True):
            short, long = sorted(pair, key=len)
            last = len(short) - 1
            if short[:last] != long[:last] or short[last][0] != long[last][0]:
                return False
            if len(short) < len(long) and short[last][1] > long[last][1]:
                return False
        return True

    @cached_property
    def _tables(self) -> list[Ints]:
        """For each axis, three rows with a column for each run: where it starts, its chunk length, its first chunk."""
        tables = []
        for runs in self.runs:
            columns, start, first = [], 0, 0
            for length, count in [*runs, (_ENDLESS, 1)]:
                if start < _ENDLESS:
                    columns.append((start, min(length, _ENDLESS - start), first))
                start, first = start + length * count, first + count
            tables.append(np.array(columns, np.int64).T)
        return tables


def whole_numbers(value: Any, least: int = 0) -> Coords | None:
    """Return a JSON list of lengths as a tuple, or None if it is anything else."""
    is_valid = isinstance(value, list) and all(type(item) is int and least <= item < 2**63 for item in value)
    return tuple(value) if is_valid else None


def _parse_runs(axis: Any) -> Runs:
    """Read one axis of a rectilinear grid: a length, or a list of lengths and [length, count]. Empty if malformed."""
    if not isinstance(axis, list):
        return ((axis, _ENDLESS),) if whole_numbers([axis], 1) else ()
    runs: list[tuple[int, int]] = []
    for item in axis:
        pair = whole_numbers(item if isinstance(item, list) else [item, 1], 1)
        if pair is None or len(pair) != 2:
            return ()
        length, count = pair
        if runs and runs[-1][0] == length:
            count += runs.pop()[1]
        runs.append((length, count))
    return tuple(runs)
