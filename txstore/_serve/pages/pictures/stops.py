"""What a reviewer steps through in one array. A *stop* is a step that changed, was added or was removed.

The steps are those of the axes that a picture does not show, and also of dates that it does. A slice that is too large
for one picture is cut into tiles, and has a stop for each that changed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from txstore._dataset.changed_tiles import ChangedTile, changed_tiles
from txstore._dataset.comparison import Budget
from txstore._format.keys import Coords
from txstore._model.route import Positions
from txstore._serve.pages.pictures.pair import Pair
from txstore._serve.pages.pictures.slices import Slice, colour_axis, narrowed, range_text, usual_axes

MOST_STOPS = 10_000
"""Of each kind, on each axis."""


class Stop(NamedTuple):
    verb: str
    """It is "changed", "added" or "removed", or "rewritten" for a step whose new chunks have not been read."""
    positions: dict[int, int]
    """By axis, where it is. For one that was removed, both are the old version's own."""
    axis: int | None
    """The one of those that it is listed by."""
    values: dict[str, object]
    """Those of a query that opens it."""
    until: int | None = None
    """For one that was added or removed, the last of the positions that it stands for."""

    @property
    def is_in_the_old_version(self) -> bool:
        return self.verb == "removed"


class Run(NamedTuple):
    """Some stops of one kind, which are at positions next to each other on their axis."""

    stops: range
    first: Stop
    last: Stop


@dataclass(frozen=True)
class Stops:
    """Those that changed come first, then those that were added, and then those that were removed."""

    every: list[Stop]
    is_complete: bool

    def runs(self) -> Iterator[Run]:
        starts = [0, *(n + 1 for n, pair in enumerate(itertools.pairwise(self.every)) if not _follows(*pair))]
        for start, stop in itertools.pairwise([*starts, len(self.every)] if self.every else []):
            yield Run(range(start, stop), self.every[start], self.every[stop - 1])


def find_stops(pair: Pair, budget: Budget) -> Stops:
    shown = _seen_at_once(pair)
    step_axes = _step_axes(pair, shown)
    tile = _tile(pair, shown, step_axes)
    tiles, is_complete = changed_tiles(pair.comparison, tile, budget, MOST_STOPS)
    listed_by = min(step_axes, key=lambda axis: pair.new.dimensions[axis].length == 1, default=None)
    read_first = sorted(tiles, key=lambda each: not each.is_read)
    stops = [_changed(pair, each, tile, shown, step_axes, listed_by) for each in read_first]

    for axis, (added, _) in enumerate(pair.unpaired):
        stops += _unpaired("added", axis, added, is_step=axis in step_axes)
    for axis, (_, removed) in enumerate(pair.unpaired):
        stops += _unpaired("removed", pair.old_axes[axis], removed, is_step=axis in step_axes)
    return Stops(stops, is_complete and all(len(each) <= MOST_STOPS for both in pair.unpaired for each in both))


def _step_axes(pair: Pair, shown: set[int]) -> list[int]:
    """Return the axes that are not shown, and the one that a Diff goes by, unless that is a side of a map."""
    steps = {each.axis for each in pair.new.dimensions} - shown
    if (leading := pair.comparison.new.leading_axis) is not None:
        dimension = pair.new.dimensions[leading]
        is_side_of_a_map = dimension.horizontal is not None and len(shown) > 1
        if not (is_side_of_a_map or dimension.may_be_colours):
            steps.add(leading)
    return sorted(steps)


def _unpaired(verb: str, axis: int, positions: Positions, *, is_step: bool) -> list[Stop]:
    """Return a stop for each position along an axis or, if a picture shows all of it at once, for each run of them."""
    listed = [*map(int, positions[:MOST_STOPS])]
    side: dict[str, object] = {"side": "before"} if verb == "removed" else {}
    runs = ([position] for position in listed) if is_step else _runs(listed)
    return [Stop(verb, {axis: run[0]}, axis, side | {f"i{axis}": run[0]}, run[-1]) for run in runs]


def _seen_at_once(pair: Pair) -> set[int]:
    """Return the axes that a picture shows whole by default. That of the colours counts only if it has no fourth."""
    array, dimensions = pair.new.array, pair.new.dimensions
    if not array.has_numbers:
        return set()
    x, y = usual_axes(dimensions)
    colours = colour_axis(array, dimensions, x, y, "")
    return {x, y} if colours is None or dimensions[colours].length > 3 or pair.has_other_bands else {x, y, colours}


def _tile(pair: Pair, shown: set[int], step_axes: Sequence[int]) -> Coords:
    """Return the shape of what one stop shows: a whole slice, or as much of it as a picture can surely afford."""
    array, shape = pair.new.array, pair.new.array.info.shape
    if not shown or 0 in shape:
        return (1,) * len(shape)
    whole = Slice(
        *usual_axes(pair.new.dimensions), tuple(range(n if axis in shown else 1) for axis, n in enumerate(shape))
    )
    window = narrowed(whole, (0,) * len(shape), array, lambda cut: array.would_afford_if_full(cut.parts))
    # A tile need not begin where a chunk does, and then it costs more.
    lengths = [
        len(part) if len(part) == n else max(len(part) // 2, 1) for part, n in zip(window.parts, shape, strict=True)
    ]
    return tuple(1 if axis in step_axes else length for axis, length in enumerate(lengths))


def _changed(
    pair: Pair, found: ChangedTile, tile: Coords, shown: set[int], step_axes: Sequence[int], listed_by: int | None
) -> Stop:
    """Return the stop for a tile. Unless it is all of a picture, a cell that differs is chosen, so that it is seen."""
    shape, drawn = pair.new.array.info.shape, shown and set(usual_axes(pair.new.dimensions))
    is_tiled = any(tile[axis] < shape[axis] for axis in shown.difference(step_axes))
    positions = {axis: at for axis, at in enumerate(found.cell) if axis in step_axes or (is_tiled and axis in drawn)}
    chosen = drawn if drawn.intersection(positions) else set()
    values: dict[str, object] = {f"i{axis}": found.cell[axis] for axis in {*positions, *chosen}}
    for axis in (each.axis for each in pair.new.dimensions if each.may_be_colours):
        values |= {"colours": "scale"} if axis in step_axes else {f"i{axis}": found.cell[axis]}
    for axis in shown.difference(step_axes):
        if tile[axis] < shape[axis]:
            start = found.cell[axis] // tile[axis] * tile[axis]
            values[f"r{axis}"] = range_text(range(start, start + tile[axis]))
    return Stop("changed" if found.is_read else "rewritten", positions, listed_by, values)


def _runs(positions: Sequence[int]) -> Iterator[list[int]]:
    for _, run in itertools.groupby(enumerate(positions), lambda each: each[1] - each[0]):
        yield [position for _, position in run]


def _follows(before: Stop, after: Stop) -> bool:
    if (before.verb, before.axis) != (after.verb, after.axis):
        return False
    return after.axis is None or after.positions[after.axis] - before.positions[after.axis] in (0, 1)
