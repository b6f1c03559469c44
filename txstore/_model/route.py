"""Which elements of one array go where in another, and which whole chunks that moves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo

T = TypeVar("T")
Positions = range | Ints
Selection = tuple[slice | Ints, ...]

_CHUNKS_AT_ONCE = 1 << 18
_SLAB_BYTES = 64 << 20


@dataclass(frozen=True)
class Route:
    """On each axis, the elements at `taken` go to `put`, which ascends.

    On one `axis` at most they are listed, and each is a *step*. On the others they are ranges. A route with no such
    axis counts as one step.
    """

    taken: tuple[Positions, ...]
    put: tuple[Positions, ...]
    axis: int | None = None

    @classmethod
    def whole(cls, shape: Coords, start: Coords | None = None) -> Route:
        corner = zip(start or [0] * len(shape), shape, strict=True)
        return cls(tuple(map(range, shape)), tuple(range(first, first + length) for first, length in corner))

    @classmethod
    def by_steps(cls, shape: Coords, axis: int, taken: Ints, put: Ints) -> Route:
        whole = cls.whole(shape)
        return cls(with_item(whole.taken, axis, taken), with_item(whole.put, axis, put), axis)

    @property
    def shape(self) -> Coords:
        return tuple(map(len, self.put))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def each_step(self, value: bool) -> Mask:
        return np.full(1 if self.axis is None else self.shape[self.axis], value)

    def steps(self, chosen: Mask) -> Route:
        """Only some of its steps, of which there is at least one."""
        if self.axis is None or chosen.all():
            return self
        taken, put = (np.asarray(each[self.axis])[chosen] for each in (self.taken, self.put))
        return Route(with_item(self.taken, self.axis, taken), with_item(self.put, self.axis, put), self.axis)

    def part(self, spans: Sequence[slice]) -> Route:
        taken, put = (
            tuple(axis[span] for axis, span in zip(each, spans, strict=True)) for each in (self.taken, self.put)
        )
        return replace(self, taken=taken, put=put)

    def step_span(self, spans: Sequence[slice]) -> slice:
        """The steps of a part."""
        return slice(None) if self.axis is None else spans[self.axis]

    def any_in_step(self, flags: Mask) -> Mask:
        """From a flag for each element to one for each step."""
        return np.atleast_1d(flags.any(axis=tuple(axis for axis in range(flags.ndim) if axis != self.axis)))

    def cuts(self, axis: int, chunk: int) -> Ints:
        """Along an axis: its start, each place at which it passes into another chunk, and its end."""
        put = self.put[axis]
        if isinstance(put, range):
            inner = np.arange(chunk - put.start % chunk, len(put), chunk)
        else:
            inner = np.flatnonzero(np.diff(put // chunk)) + 1
        return np.concatenate([[0], inner, [len(put)]])

    def slabs(self, array: ArrayInfo) -> Iterator[tuple[slice, ...]]:
        """Parts of bounded size that share no chunk of the array, since converting values makes copies."""
        chunk_shape, elements = (
            array.grid.chunk_shape or (1,) * len(array.shape),
            _SLAB_BYTES // max(array.dtype.itemsize, 4),
        )
        size, spans = self.size, []
        for axis, (length, chunk) in enumerate(zip(self.shape, chunk_shape, strict=True)):
            if size <= elements:
                spans.append([slice(0, length)])
                continue
            chunks_each = max(elements * length // size // chunk, 1)
            edges = [*self.cuts(axis, chunk)[:-1:chunks_each].tolist(), length]
            spans.append([slice(*pair) for pair in itertools.pairwise(edges)])
            size = size // length * min(chunks_each * chunk, length)
        return itertools.product(*spans) if self.size else iter(())

    def whole_chunks(self, chunk_shape: Coords, shape: Coords) -> Mask:
        """The steps that are in chunks which go whole, and as they are, into an array of this shape."""
        whole = self.each_step(True)
        for taken, put, chunk, length in zip(self.taken, self.put, chunk_shape, shape, strict=True):
            if isinstance(put, range):
                whole &= not (taken[0] % chunk or put.start % chunk or (put.stop % chunk and put.stop != length))
                continue
            slots, first, slot_of, counts = np.unique(
                put // chunk, return_index=True, return_inverse=True, return_counts=True
            )
            shift = np.asarray(taken) - put
            is_spoiled = counts != np.minimum(chunk, length - slots * chunk)
            is_spoiled[slot_of[(shift % chunk != 0) | (shift != shift[first][slot_of])]] = True
            whole &= ~is_spoiled[slot_of]
        return whole

    def sharing_chunks(self, chosen: Mask, chunk_shape: Coords) -> Mask:
        """The steps that go into the same chunks as some chosen ones."""
        if self.axis is None:
            return chosen
        slots = np.asarray(self.put[self.axis]) // chunk_shape[self.axis]
        return np.isin(slots, slots[chosen])

    def chunk_of_each_step(self, chunk_shape: Coords) -> Ints:
        """For a route of whole chunks, the step of `in_chunks` that each of its own is in."""
        if self.axis is None:
            return np.zeros(1, np.int64)
        return np.asarray(np.cumsum(np.asarray(self.put[self.axis]) % chunk_shape[self.axis] == 0) - 1)

    def in_chunks(self, chunk_shape: Coords) -> Route:
        """The same route from grid to grid. It must be one of whole chunks."""
        taken: list[Positions] = []
        put: list[Positions] = []
        for source, target, chunk in zip(self.taken, self.put, chunk_shape, strict=True):
            if isinstance(source, range) and isinstance(target, range):
                taken.append(range(source.start // chunk, -(-source.stop // chunk)))
                put.append(range(target.start // chunk, -(-target.stop // chunk)))
            else:
                firsts = np.asarray(target) % chunk == 0
                taken.append(np.asarray(source)[firsts] // chunk)
                put.append(np.asarray(target)[firsts] // chunk)
        return Route(tuple(taken), tuple(put), self.axis)

    def within(self, shape: Coords) -> Route:
        """The part that goes to places inside a shape."""
        counts = [
            len(range(put.start, min(put.stop, length))) if isinstance(put, range) else int(put.searchsorted(length))
            for put, length in zip(self.put, shape, strict=True)
        ]
        return self.part([slice(0, count) for count in counts])

    def points(self) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Each element's place before and after, shaped (rank, elements), and its step. A bounded number at a time."""
        for start in range(0, self.size, _CHUNKS_AT_ONCE):
            numbers = np.arange(start, min(start + _CHUNKS_AT_ONCE, self.size))
            along = np.unravel_index(numbers, self.shape) if self.shape else ()
            taken, put = (
                np.array([_pick(axis, at) for axis, at in zip(each, along, strict=True)], np.int64).reshape(
                    len(along), len(numbers)
                )
                for each in (self.taken, self.put)
            )
            yield taken, put, np.zeros_like(numbers) if self.axis is None else along[self.axis]

    def follow(self, coords: Ints) -> tuple[Mask, Ints]:
        """Which of some elements, given as (elements, rank), it takes, and where it puts those."""
        kept, moved = np.ones(len(coords), bool), coords
        for axis, (taken, put) in enumerate(zip(self.taken, self.put, strict=True)):
            column = coords[:, axis]
            if isinstance(taken, range) and isinstance(put, range):
                if len(column) and (taken.start or column.max() >= taken.stop):
                    kept &= (column >= taken.start) & (column < taken.stop)
                if put.start == taken.start:
                    continue
                places = column + (put.start - taken.start)
            else:
                order = np.argsort(taken)
                found = order[np.minimum(np.searchsorted(taken, column, sorter=order), len(order) - 1)]
                kept &= np.asarray(taken)[found] == column
                places = np.asarray(put)[found]
            moved = moved.copy() if moved is coords else moved
            moved[:, axis] = places
        return kept, moved if kept.all() else moved[kept]


def selection(positions: Sequence[Positions]) -> Selection:
    """For indexing, with slices wherever they serve."""
    return tuple(map(as_slice, positions))


def with_item(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])


def as_slice(positions: Positions) -> slice | Ints:
    if isinstance(positions, range):
        return slice(positions.start, positions.stop)
    is_a_run = len(positions) and (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_a_run else positions


def _pick(positions: Positions, at: Ints) -> Ints:
    return at + positions.start if isinstance(positions, range) else positions[at]
