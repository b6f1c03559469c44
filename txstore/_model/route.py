"""Which elements of one array go where in another, and which whole chunks that moves.

A route gives each axis a map of positions. An axis on which that is a plain shift has ranges, and any other is
*listed*. A *step* is one combination of positions on the listed axes, with all that lies along the others: one day of a
series, or one day and member of a cube. The writer decides step by step what is new, equal or to be copied, so its
masks have one axis for each listed one. A route with no listed axis is one step, and its masks have the shape (1,).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.grid import Grid

T = TypeVar("T")
Positions = range | Ints
Selection = tuple[slice | Ints, ...]
"""Some positions on each axis. It selects every combination of them."""
StepIndex = tuple[Any, ...]
"""A NumPy index into a mask of steps."""

_CHUNKS_AT_ONCE = 1 << 18
_SLAB_BYTES = 64 << 20


@dataclass(frozen=True)
class Route:
    """On each axis, the elements at `taken` go to `put`, which ascends."""

    taken: tuple[Positions, ...]
    put: tuple[Positions, ...]

    @classmethod
    def whole(cls, shape: Coords) -> Route:
        """Return the route that leaves every element of an array where it is."""
        return cls.to(list(map(range, shape)))

    @classmethod
    def to(cls, places: Sequence[Positions]) -> Route:
        """Return the route that takes a whole array, given where each position on each axis is to go.

        A position whose place is negative is left behind.
        """
        taken = tuple(
            range(len(each)) if isinstance(each, range) else each.argsort()[np.count_nonzero(each < 0) :]
            for each in places
        )
        pairs = zip(places, taken, strict=True)
        return cls(taken, tuple(each if isinstance(each, range) else each[order] for each, order in pairs))

    @cached_property
    def shape(self) -> Coords:
        return tuple(map(len, self.put))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def part(self, spans: Sequence[Any]) -> Route:
        """Return a box of it, given a slice for each axis. A listed axis may be given a list instead."""
        taken, put = (
            tuple(positions[span] for positions, span in zip(side, spans, strict=True))
            for side in (self.taken, self.put)
        )
        return Route(taken, put)

    def before(self, move: Route) -> Route:
        """Return the same route into an array as it was before a move. It must lead only to what that keeps."""
        put = [
            old[own.start - new[0] : own.stop - new[0]]
            if isinstance(own, range)
            else _pick(old, np.searchsorted(new, own))
            for own, old, new in zip(self.put, move.taken, move.put, strict=True)
        ]
        return Route(self.taken, tuple(put))

    # Steps

    @cached_property
    def listed(self) -> tuple[int, ...]:
        return tuple(axis for axis, put in enumerate(self.put) if not isinstance(put, range))

    def steps_in(self, shape: Coords) -> Coords:
        """Return the shape of a mask with a flag for each step of an array."""
        return tuple(shape[axis] for axis in self.listed) or (1,)

    def each_step(self, value: bool) -> Mask:
        return np.full(self.steps_in(self.shape), value)

    @property
    def places(self) -> StepIndex:
        """Where its steps are among those of the array that it leads to."""
        return _crossed([np.asarray(self.put[axis]) for axis in self.listed])

    def steps_of(self, spans: Sequence[slice]) -> StepIndex:
        """Return where the steps of a part are among its own."""
        return tuple(spans[axis] for axis in self.listed) or (slice(None),)

    def boxes(self, chosen: Mask) -> Iterator[tuple[Route, StepIndex]]:
        """Yield routes that between them take each chosen step once, each with where its steps are among these.

        With one listed axis, one route is enough.
        """
        if chosen.all():
            yield from [(self, (...,))] if chosen.size else []
            return
        for box in _boxes(chosen) if chosen.any() else ():
            by_axis = dict(zip(self.listed, box, strict=True))
            yield self.part([by_axis.get(axis, slice(None)) for axis in range(len(self.put))]), _crossed(box)

    def block_of(self, block: T, steps: StepIndex) -> T:
        """Cut one of those boxes out of a block that has the whole route's elements."""
        if steps[0] is ...:
            return block
        by_axis = dict(zip(self.listed, (index.ravel() for index in steps), strict=True))
        return take(block, tuple(by_axis.get(axis, slice(None)) for axis in range(len(self.put))))

    def any_in_step(self, flags: Mask) -> Mask:
        """Reduce a flag for each element to one for each step."""
        return np.atleast_1d(flags.any(axis=tuple(axis for axis in range(flags.ndim) if axis not in self.listed)))

    def first_of(self, chosen: Mask) -> Coords:
        """Return the position that the first chosen step is taken from, on each listed axis."""
        step = np.argwhere(chosen)[0].tolist()
        return tuple(int(self.taken[axis][at]) for axis, at in zip(self.listed, step, strict=False))

    # Chunks

    def cuts(self, axis: int, grid: Grid) -> Ints:
        """Return, along an axis, its start, each place at which it passes into another chunk, and its end."""
        put = self.put[axis]
        if isinstance(put, range):
            entered = np.arange(grid.chunk_at(axis, put.start) + 1, grid.chunk_at(axis, put.stop - 1) + 1)
            inner = grid.starts(axis, entered) - put.start
        else:
            inner = np.flatnonzero(np.diff(grid.chunks_at(axis, put))) + 1
        return np.concatenate([[0], inner, [len(put)]])

    def slabs(self, array: ArrayInfo) -> Iterator[tuple[slice, ...]]:
        """Cut it into parts of bounded size that share no chunk of the array, since converting values makes copies."""
        grid = array.grid if array.metadata else Grid.regular(array.shape, (1,) * len(array.shape))
        most, size, spans = _SLAB_BYTES // max(array.dtype.itemsize, 4), self.size, []
        for axis, length in enumerate(self.shape):
            if size <= most:
                spans.append([slice(0, length)])
                continue
            chunk = grid.largest_chunk[axis]
            chunks_each = max(most * length // size // chunk, 1)
            edges = [*self.cuts(axis, grid)[:-1:chunks_each].tolist(), length]
            spans.append([slice(*pair) for pair in itertools.pairwise(edges)])
            size = size // length * min(chunks_each * chunk, length)
        return itertools.product(*spans) if self.size else iter(())

    def whole_chunks(self, chunk_shape: Coords, shape: Coords) -> Mask:
        """Say which steps are in chunks that go whole, and as they are, into an array of this shape."""
        whole = self.each_step(True)
        for axis, (taken, put, chunk, length) in enumerate(zip(self.taken, self.put, chunk_shape, shape, strict=True)):
            if isinstance(put, range):
                whole &= not (taken[0] % chunk or put.start % chunk or (put.stop % chunk and put.stop != length))
            elif chunk > 1:
                others = [at for at, other in enumerate(self.listed) if other != axis]
                whole &= np.expand_dims(_are_in_whole_chunks(np.asarray(taken), put, chunk, length), others)
        return whole

    def cut_at_ragged_ends(self, chunk_shape: Coords, shape: Coords) -> list[Route]:
        """Cut it so that what covers only part of a chunk, at either end of a range, does not spoil the whole ones."""
        spans = []
        for put, chunk, length in zip(self.put, chunk_shape, shape, strict=True):
            edges = {0, len(put)}
            if isinstance(put, range):
                first, last = -put.start % chunk, len(put) - (put.stop % chunk if put.stop != length else 0)
                edges |= {first, last} if first < last else set()
            spans.append([slice(*pair) for pair in itertools.pairwise(sorted(edges))])
        return (
            [self.part(each) for each in itertools.product(*spans)] if max(map(len, spans), default=0) > 1 else [self]
        )

    def sharing_chunks(self, chosen: Mask, chunk_shape: Coords) -> Mask:
        """Say which steps go into the same chunks as some chosen ones."""
        for at, axis in enumerate(self.listed):
            _, firsts, counts = np.unique(
                np.asarray(self.put[axis]) // chunk_shape[axis], return_index=True, return_counts=True
            )
            chosen = np.repeat(np.logical_or.reduceat(chosen, firsts, at), counts, at)
        return chosen

    def in_chunks(self, chunk_shape: Coords) -> Route:
        """Return the same route from grid to grid. It must be one of whole chunks."""
        taken: list[Positions] = []
        put: list[Positions] = []
        for source, target, chunk in zip(self.taken, self.put, chunk_shape, strict=True):
            if chunk == 1:
                taken.append(source)
                put.append(target)
            elif isinstance(source, range) and isinstance(target, range):
                taken.append(range(source.start // chunk, -(-source.stop // chunk)))
                put.append(range(target.start // chunk, -(-target.stop // chunk)))
            else:
                firsts = np.asarray(target) % chunk == 0
                taken.append(np.asarray(source)[firsts] // chunk)
                put.append(np.asarray(target)[firsts] // chunk)
        return Route(tuple(taken), tuple(put))

    def chunk_of_each_step(self, chunk_shape: Coords) -> StepIndex:
        """Return, for a route of whole chunks, the step of `in_chunks` that each of its own is in."""
        return _crossed([np.cumsum(np.asarray(self.put[axis]) % chunk_shape[axis] == 0) - 1 for axis in self.listed])

    def displaced(self, old: Grid, exposed: Collection[int] = ()) -> Iterator[tuple[Route, Route]]:
        """Say what must be done where an array is rearranged in place, and this route takes the elements that it keeps.

        On each axis, the chunks before the first element that moves or goes are left alone. Each pair has a box of the
        other chunks, which are to be emptied, and the part of the route that starts in them. On the `exposed` axes, a
        last chunk that reaches past the array's end counts among those, since what it holds there may be anything.
        """
        chunks, rest = Route.whole(old.counts), self
        for axis, length in enumerate(old.shape):
            is_exposed = axis in exposed and old.chunk_at(axis, length) < old.counts[axis]
            if (still := self._still(axis)) < length or is_exposed:
                first = old.chunk_at(axis, still)
                start = old.span(axis, first).start
                yield chunks._along(axis, slice(first, None)), rest._along(axis, slice(start, None))
                chunks, rest = chunks._along(axis, slice(first)), rest._along(axis, slice(start))

    def _still(self, axis: int) -> int:
        """Count the elements at the start of an axis that are all kept, and stay where they are."""
        taken, put = self.taken[axis], self.put[axis]
        if isinstance(taken, range) and isinstance(put, range):
            return len(put) if taken.start == put.start == 0 else 0
        moves = (np.asarray(taken) != np.arange(len(put))) | (np.asarray(put) != np.arange(len(put)))
        return int(moves.argmax()) if moves.any() else len(put)

    def _along(self, axis: int, span: slice) -> Route:
        return self.part(with_item((slice(None),) * len(self.put), axis, span))

    # Single elements, which in a route from grid to grid are chunks

    def within(self, shape: Coords) -> Route:
        """Return the part that goes to places inside a shape."""
        counts = [
            len(range(put.start, min(put.stop, length))) if isinstance(put, range) else int(put.searchsorted(length))
            for put, length in zip(self.put, shape, strict=True)
        ]
        return self.part([slice(0, count) for count in counts])

    def points(self) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Yield each element's place before and after, a bounded number at a time.

        Those two are shaped (rank, elements). With them comes each one's step, shaped (axes of a mask, elements).
        """
        for start in range(0, self.size, _CHUNKS_AT_ONCE):
            numbers = np.arange(start, min(start + _CHUNKS_AT_ONCE, self.size))
            along = np.unravel_index(numbers, self.shape) if self.shape else ()
            taken, put = (
                np.array(list(map(_pick, side, along)), np.int64).reshape(len(along), len(numbers))
                for side in (self.taken, self.put)
            )
            yield taken, put, np.array([along[axis] for axis in self.listed] or [np.zeros_like(numbers)])

    def follow(self, coords: Ints) -> tuple[Mask, Ints]:
        """Say which of some elements it takes, and where it puts those. They are given as (elements, rank)."""
        kept, moved = np.ones(len(coords), bool), coords
        for axis, (taken, put) in enumerate(zip(self.taken, self.put, strict=True)):
            column = coords[:, axis]
            if isinstance(taken, range) and isinstance(put, range):
                if len(column) and (taken.start or column.max() >= taken.stop):
                    kept &= (column >= taken.start) & (column < taken.stop)
                if put.start == taken.start:
                    continue
                places = column + (put.start - taken.start)
            elif len(taken) == 1:
                kept &= column == taken[0]
                places = np.full(len(column), put[0])
            else:
                order = np.argsort(taken)
                found = order[np.minimum(np.searchsorted(taken, column, sorter=order), len(order) - 1)]
                kept &= np.asarray(taken)[found] == column
                places = np.asarray(put)[found]
            moved = moved.copy() if moved is coords else moved
            moved[:, axis] = places
        return kept, moved if kept.all() else moved[kept]


def box_around(routes: Sequence[Route]) -> list[Ints]:
    """Return, on each axis, the positions that any of some routes leads to."""
    box = []
    for puts in zip(*(route.put for route in routes), strict=True):
        lists = [put for put in puts if not isinstance(put, range)]
        ranges = [np.arange(put.start, put.stop) for put in {put for put in puts if isinstance(put, range)}]
        box.append(np.unique(np.concatenate([*lists, *ranges])))
    return box


def within_box(box: Sequence[Ints], route: Route) -> StepIndex:
    """Return where a route leads to, in an array that has just the positions of such a box."""
    return np.ix_(*map(np.searchsorted, box, route.put))


def selection(positions: Sequence[Positions]) -> Selection:
    """Turn positions into a selection, with slices wherever they serve."""
    return tuple(map(as_slice, positions))


def take(values: T, chosen: Selection) -> T:
    """Index an array with a selection. Given several lists at once, NumPy would pair them and Dask would refuse."""
    later = [axis for axis, each in enumerate(chosen) if not isinstance(each, slice)][1:]
    first = [slice(None) if axis in later else each for axis, each in enumerate(chosen)]
    taken = values[(*first, ...)]  # type: ignore[index]
    for axis in later:
        taken = taken[(*[slice(None)] * axis, chosen[axis])]
    return taken  # type: ignore[no-any-return]


def with_item(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])


def as_slice(positions: Positions) -> slice | Ints:
    if isinstance(positions, range):
        return slice(positions.start, positions.stop)
    is_a_run = len(positions) and (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_a_run else positions


def _crossed(lists: Sequence[Ints]) -> StepIndex:
    """Return the index of every combination of some positions. With no axis, that is the one step there is."""
    if len(lists) < 2:
        return tuple(lists) or (np.zeros(1, np.int64),)
    return np.ix_(*lists)


def _boxes(chosen: Mask) -> Iterator[list[Ints]]:
    """Cover the true flags with boxes, each a list of positions on every axis. Rows that are alike share theirs."""
    if chosen.ndim == 1:
        yield from [[np.flatnonzero(chosen)]] if chosen.any() else []
        return
    patterns, which = np.unique(chosen, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        for box in _boxes(pattern):
            yield [np.flatnonzero(which.ravel() == number), *box]


def _are_in_whole_chunks(taken: Ints, put: Ints, chunk: int, length: int) -> Mask:
    """Say, along one axis, which positions are in a chunk that is filled, in order, from just one other."""
    slots, first, slot_of, counts = np.unique(put // chunk, return_index=True, return_inverse=True, return_counts=True)
    shift = taken - put
    is_spoiled = counts != np.minimum(chunk, length - slots * chunk)
    is_spoiled[slot_of[(shift % chunk != 0) | (shift != shift[first][slot_of])]] = True
    return np.asarray(~is_spoiled[slot_of])


def _pick(positions: Positions, at: Any) -> Ints:
    return np.asarray(at + positions.start if isinstance(positions, range) else positions[at])
