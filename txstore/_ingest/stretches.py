"""Lets the planner keep a flag for each step of an array, even where the steps are the pixels of a mosaic.

A *wide* axis is one on which each Part, and what is stored, has a range of neighbouring labels. It is cut into
*stretches* at the ends of those ranges, and a stretch gets one flag. On any other axis with labels, each label does.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
from txstore._model.route import Route, StepIndex
from txstore._model.values import Values


class Stretches:
    """`edges` has, for each wide axis, where its stretches begin and where the last one ends."""

    def __init__(self, shape: Coords, listed: Sequence[int], edges: Mapping[int, Ints]) -> None:
        self.axes = tuple(sorted([*listed, *edges]))
        self._edges = edges
        self.shape = tuple(len(edges[axis]) - 1 if axis in edges else shape[axis] for axis in self.axes) or (1,)
        """The shape of a mask. With no axis, an array is one step."""

    def index(self, route: Route) -> StepIndex:
        """Return where a route leads to, in a mask."""
        if not self._edges:
            return route.places
        return np.ix_(*(self._along(route, axis) for axis in self.axes))

    def shape_of(self, route: Route) -> Coords:
        """Return the shape of what `index` takes from a mask."""
        return tuple(len(self._along(route, axis)) for axis in self.axes) or (1,)

    def pieces(self, route: Route, *flags: Values) -> Iterator[tuple[Route, list[Values]]]:
        """Cut a route along the wide axes wherever its flags change. Yield each piece with those of its own steps."""
        if not self._edges:
            yield route, list(flags)
            return
        runs = [self._runs(route, at, flags) if axis in self._edges else [None] for at, axis in enumerate(self.axes)]
        for chosen in itertools.product(*runs):
            spans = {axis: run[1] for axis, run in zip(self.axes, chosen, strict=True) if run}
            first = tuple(run[0] if run else slice(None) for run in chosen)
            piece = route.part([spans.get(axis, slice(None)) for axis in range(len(route.put))])
            yield piece, [np.atleast_1d(each[first]) for each in flags]

    def positions(self, chosen: Mask) -> Ints:
        """Return where some stretches begin, shaped (axes, stretches)."""
        found = zip(self.axes, np.nonzero(chosen), strict=True)
        return np.array([self._edges[axis][at] if axis in self._edges else at for axis, at in found])

    def begin_among(self, route: Route, positions: Mapping[int, Ints]) -> Mask:
        """Say which of a route's stretches begin at one of some positions, on any of the axes that those are for."""
        found = np.zeros(self.shape_of(route), bool)
        for axis, own in zip(self.axes, np.ix_(*(self._along(route, axis) for axis in self.axes)), strict=True):
            found |= np.isin(self._edges[axis][own] if axis in self._edges else own, positions.get(axis, []))
        return found

    def steps(self, chosen: Mask) -> int:
        """Count the steps in some stretches."""
        found = zip(self.axes, np.nonzero(chosen), strict=False)
        lengths = [np.diff(self._edges[axis])[at] for axis, at in found if axis in self._edges]
        return int(np.sum(math.prod(lengths)) if lengths else chosen.sum())

    def _along(self, route: Route, axis: int) -> Ints:
        put = route.put[axis]
        return np.arange(*self._edges[axis].searchsorted([put.start, put.stop])) if isinstance(put, range) else put

    def _runs(self, route: Route, at: int, flags: Sequence[Values]) -> list[tuple[int, slice] | None]:
        """Return the runs of stretches with equal flags along one axis: each one's first, and its span of the route."""
        axis = self.axes[at]
        stretches, others = self._along(route, axis), tuple(each for each in range(len(self.axes)) if each != at)
        changes = np.any([np.diff(each, axis=at).any(axis=others) for each in flags], axis=0)
        firsts = [0, *(np.flatnonzero(changes) + 1).tolist()]
        starts = (self._edges[axis][stretches[firsts]] - route.put[axis][0]).tolist()
        spans = itertools.starmap(slice, itertools.pairwise([*starts, len(route.put[axis])]))
        return list(zip(firsts, spans, strict=True))
