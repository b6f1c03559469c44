"""Cutting a selection into one piece for each chunk that it touches."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask, sort_keys

Selector = tuple[Any, ...]
"""A NumPy index."""
Along = slice | Ints
"""What is selected along one axis: a slice with a positive step, or positions in any order."""

FEW_PIECES = 8
"""Up to this many are quicker to handle one by one than as columns."""
_PIECES_AT_ONCE = 1 << 15


class Pieces(NamedTuple):
    """Piece `n` is `chunk[inner[n]]` of the chunk at `axes[:, n]`, and `values[outer[n]]` of the selection."""

    axes: Ints
    inner: Sequence[Selector]
    outer: Sequence[Selector]
    complete: Mask
    """Whether it is all of the chunk that lies within the array."""
    dropped_axes: tuple[int, ...] = ()
    """Axes of length one that `chunk[inner[n]]` has and `values[outer[n]]` has not."""
    corners: Ints | None = None
    """Where each piece begins in the selection, if it is a whole chunk as it stands, and otherwise -1."""


class _Cut(NamedTuple):
    """The pieces along one axis."""

    chunks: Ints
    inner: list[Along]
    outer: list[Along]
    complete: Mask
    corners: Ints


class _Selectors(Sequence[Selector]):
    """Made when asked for, as whole chunks need none."""

    def __init__(self, choices: Sequence[Sequence[Along]], along: Ints) -> None:
        self._choices, self._along = choices, along.T
        # NumPy pairs up two or more arrays of positions, unless each has an axis of its own.
        self._needs_mesh = sum(not isinstance(each[0], slice) for each in choices) > 1

    def __len__(self) -> int:
        return len(self._along)

    def __getitem__(self, number: Any) -> Any:
        selector = tuple(map(operator.getitem, self._choices, self._along[number].tolist()))
        return _mesh(selector) if self._needs_mesh else selector


class Outer:
    """Every combination of what is selected along each axis."""

    def __init__(self, selection: Sequence[Along], shape: Coords) -> None:
        self._selection = [
            range(*along.indices(length)) if isinstance(along, slice) else _positions(along, length)
            for along, length in zip(selection, shape, strict=True)
        ]
        self._array_shape = shape
        self.shape = tuple(map(len, self._selection))

    def pieces(self, chunk_shape: Coords, at_once: int = _PIECES_AT_ONCE) -> Iterator[Pieces]:
        """Yield the pieces in the order of their chunks, a bounded number at a time."""
        if 0 in self.shape:
            return
        if (only := self._only_piece(chunk_shape)) is not None:
            yield only
            return
        cuts = [_cut(*axis) for axis in zip(self._selection, self._array_shape, chunk_shape, strict=True)]
        counts = [len(cut.chunks) for cut in cuts]
        total = math.prod(counts)
        for start in range(0, total, at_once):
            numbers = np.arange(start, min(start + at_once, total))
            # For each axis, which of its pieces each piece is made of.
            along = np.array(np.unravel_index(numbers, counts), np.int64) if cuts else np.empty((0, 1), np.int64)
            axes, corners, complete = np.empty_like(along), np.empty_like(along), np.ones(len(numbers), bool)
            for axis, cut in enumerate(cuts):
                axes[axis], corners[axis] = cut.chunks[along[axis]], cut.corners[along[axis]]
                complete &= cut.complete[along[axis]]
            inner, outer = _Selectors([c.inner for c in cuts], along), _Selectors([c.outer for c in cuts], along)
            yield Pieces(axes, inner, outer, complete, corners=corners)

    def _only_piece(self, chunk_shape: Coords) -> Pieces | None:
        """Return the selection as one piece if it is slices within one chunk, which needs no columns."""
        coords, inner, is_complete = [], [], True
        for selected, length, chunk in zip(self._selection, self._array_shape, chunk_shape, strict=True):
            if not isinstance(selected, range) or selected[0] // chunk != selected[-1] // chunk:
                return None
            at, low = divmod(selected[0], chunk)
            coords.append(at)
            inner.append(slice(low, selected[-1] % chunk + 1, selected.step))
            is_complete &= len(selected) == min(chunk, length - at * chunk)
        outer = tuple(slice(0, length) for length in self.shape)
        return Pieces(np.array(coords, np.int64).reshape(-1, 1), [tuple(inner)], [outer], np.array([is_complete]))


class Points:
    """Single elements, whose positions along each axis are given side by side. The values are in one flat row."""

    def __init__(self, positions: Sequence[NDArray[Any]], shape: Coords) -> None:
        self._positions = np.stack([_positions(*axis) for axis in zip(positions, shape, strict=True)])
        self.shape = (self._positions.shape[1],)

    def pieces(self, chunk_shape: Coords, at_once: int = _PIECES_AT_ONCE) -> Iterator[Pieces]:
        if 0 in self.shape:
            return
        chunks, within = np.divmod(self._positions, np.array(chunk_shape)[:, None])
        groups = _group(sort_keys(chunks)[0])
        while batch := list(itertools.islice(groups, at_once)):
            axes = chunks[:, [points[0] for points in batch]]
            inner, outer = [tuple(within[:, points]) for points in batch], [(points,) for points in batch]
            yield Pieces(axes, inner, outer, np.zeros(len(batch), bool))


Indexer = Outer | Points


def selection_of(selector: Selector, shape: Coords) -> Indexer:
    """Return what a piece's inner selector picks, as a selection in its own right. An integer keeps its axis."""
    if len(selector) > 1 and all(np.ndim(along) == 1 for along in selector):
        return Points(selector, shape)
    return Outer(
        [along if isinstance(along, slice) else np.ravel(along) for along in _without_integers(selector)], shape
    )


def _without_integers(selector: Selector) -> Iterator[Any]:
    return (slice(along, along + 1) if isinstance(along, int | np.integer) else along for along in selector)


def _positions(given: NDArray[Any], length: int) -> Ints:
    positions = np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64).ravel()
    if len(positions) and not -length <= positions.min() <= positions.max() < length:
        raise IndexError(f"index out of bounds for dimension with length {length}")
    return np.where(positions < 0, positions + length, positions)


def _cut(selected: range | Ints, length: int, chunk: int) -> _Cut:
    if not isinstance(selected, range):
        groups = list(_group(selected // chunk))
        chunks = selected[[group[0] for group in groups]] // chunk
        within: list[Along] = [selected[group] % chunk for group in groups]
        return _Cut(chunks, within, list(groups), np.zeros(len(groups), bool), np.full(len(groups), -1))

    start, step, count = selected.start, selected.step, len(selected)
    if step >= chunk:
        chunks = (start + step * np.arange(count)) // chunk
    else:
        chunks = np.arange(start // chunk, selected[-1] // chunk + 1)
    # How many selected elements come before each chunk, and so which lie in it.
    firsts = np.maximum(-((start - chunks * chunk) // step), 0)
    stops = np.append(firsts[1:], count)
    lows = start + firsts * step - chunks * chunk
    highs = lows + (stops - firsts - 1) * step + 1
    inner: list[Along] = [slice(low, high, step) for low, high in zip(lows.tolist(), highs.tolist(), strict=True)]
    outer: list[Along] = list(map(slice, firsts.tolist(), stops.tolist()))
    complete = stops - firsts == np.minimum(chunk, length - chunks * chunk)
    return _Cut(chunks, inner, outer, complete, np.where(stops - firsts == chunk, firsts, -1))


def _group(keys: NDArray[Any]) -> Iterator[Ints]:
    """Yield the positions of each distinct key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    bounds = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    return (order[start:stop] for start, stop in itertools.pairwise(bounds))


def _mesh(selector: Selector) -> Selector:
    return np.ix_(*(np.arange(s.start, s.stop, s.step) if isinstance(s, slice) else s for s in selector))
