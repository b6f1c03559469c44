"""The viewer of a change to an array: its stops, and figures of before, after and their difference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

import numpy as np

from txstore._display import counted, listed
from txstore._model.differences import differing
from txstore._serve.pages.pictures import readouts
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.controls import Controls
from txstore._serve.pages.pictures.figures import Quantity
from txstore._serve.pages.pictures.pair import Pair
from txstore._serve.pages.pictures.planes import Plane, read_plane
from txstore._serve.pages.pictures.single import scalar_text, show_alone
from txstore._serve.pages.pictures.slices import SLICE_NAMES, choose, narrowed, range_text
from txstore._serve.pages.pictures.stops import Run, Stop, Stops
from txstore._serve.pages.pictures.viewer import Viewer

_ZOOM_MARGIN = 5
_RUNS_LISTED = 30
"""Of each kind."""


class Entry(NamedTuple):
    """A run of stops in the list."""

    text: str
    link: str
    is_current: bool


@dataclass
class DifferenceViewer(Viewer):
    """In a query, `change` is the number of a stop. With `side=before`, positions are those of the old version."""

    verdict: str = ""
    zoom: str | None = None
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    """By verb."""
    is_list_complete: bool = True
    stop: str = ""
    """Which stop this is, in words, if it is one."""
    previous_change: str | None = None
    next_change: str | None = None


def view_change(view: DifferenceViewer, pair: Pair, get_stops: Callable[[], Stops]) -> None:
    """Fill in a viewer. It opens on the first stop, unless the query asks for a slice."""
    with view.catching():
        if not pair.new.dimensions:
            view.scalar = f"{scalar_text(pair.old.array)} → {scalar_text(pair.new.array)}"
            return
        stops = get_stops()
        number = view.query.whole("change", range(1, len(stops.every) + 1), 1) - 1
        if stops.every and not view.query.has_any(SLICE_NAMES):
            view.query = view.query.with_values(**{"side": None} | stops.every[number].values)
        if pair.has_other_bands:
            view.query = view.query.with_values(colours="scale")
        with view.catching():  # so that a stop which cannot be shown can be passed
            _show(view, pair)
        if view.status != HTTPStatus.BAD_REQUEST:
            _add_stops(view, pair, stops, number)


def _show(view: DifferenceViewer, pair: Pair) -> None:
    if view.query.text("side") == "before" and not _move_to_the_new_version(view, pair):
        show_alone(view, pair.old, "Before")
        view.verdict = f"This is how it was before {_removed_in(view, pair)} was removed."
    elif not (pair.old.array.has_numbers and pair.new.array.has_numbers) or 0 in pair.new.array.info.shape:
        show_alone(view, pair.new, "After")
        _add_earlier_values(view, pair)
    else:
        _compare(view, pair)


def _removed_in(view: DifferenceViewer, pair: Pair) -> str:
    """Name those of the query's positions that only the old version has."""
    query = view.settled_query
    given = {each: query.whole(f"i{each.axis}", range(each.length), -1) for each in pair.old.dimensions}
    return listed([each.place(at) for each, at in given.items() if pair.was_removed(each.axis, at)] or ["a part of it"])


def _move_to_the_new_version(view: DifferenceViewer, pair: Pair) -> bool:
    """Make a query of the old version's positions into one of the new. Return False if what it shows was removed."""
    old = pair.old
    if not old.array.has_numbers or 0 in (*old.array.info.shape, *pair.new.array.info.shape):
        return False
    choice = choose(view.query, old.array, old.dimensions)
    if (positions := pair.later(choice.positions)) is None:
        return False
    axes = {"x": pair.old_axes.index(choice.cut.x), "y": pair.old_axes.index(choice.cut.y)}
    values = axes | {f"i{axis}": position for axis, position in positions.items()}
    view.query = view.query.without(SLICE_NAMES).with_values(side=None, **values)
    return True


def _add_earlier_values(view: DifferenceViewer, pair: Pair) -> None:
    if view.table is None:
        view.verdict = "It could not be drawn before."
        return
    old, new = pair.comparison.read_both(view.table.box)
    before, after = pair.old.array.decoded(old.numbers), pair.new.array.decoded(new.numbers)
    texts = readouts.value_texts(pair.old.array, before)
    view.table.before = [text if exists else "" for text, exists in zip(texts, old.exists.tolist(), strict=True)]
    view.table.differs = (differing(before, after) | ~old.exists).tolist()


def _compare(view: DifferenceViewer, pair: Pair) -> None:
    old, new = pair.old, pair.new
    choice = choose(view.query, new.array, new.dimensions)
    cut = narrowed(choice.cut, choice.focus, new.array, pair.affords)
    controls, earlier = view.control(new, choice, cut), pair.earlier(cut)
    in_colour = cut.colours is not None

    after = [read_plane(new.array, channel) for channel in cut.channels]
    before = [read_plane(old.array, channel) for channel in earlier.channels] if earlier else []
    view.tell_of_failures(new, after)
    is_one_scale = pair.have_same_units and old.array.info.time_units == new.array.info.time_units
    shared = [*before, *after] if is_one_scale else []
    view.figures.append(
        view.figure("After", new, cut, after, view.quantity(new.array, shared or after, in_colour=in_colour))
    )
    if earlier:
        view.tell_of_failures(old, before)
        quantity = view.quantity(old.array, shared or before, in_colour=in_colour)
        view.figures.insert(0, view.figure("Before", old, earlier, before, quantity))

    if earlier is None or not pair.shared_cells(cut):
        view.verdict = (
            "All of this was added." if earlier is None else "No step is as before, so nothing is subtracted."
        )
    elif not pair.have_same_units:
        view.verdict = "The units have changed, so nothing is subtracted."
    else:
        _add_difference(view, pair, controls, after)
    if choice.has_cell:
        view.figures[-1].readout = pair.readout(readouts.box_at(cut, choice.positions))


def _add_difference(view: DifferenceViewer, pair: Pair, controls: Controls, after: Sequence[Plane]) -> None:
    """Add the difference and a verdict. Of several colours, each in which values differ has a figure."""
    found = [pair.gaps(plane.cut, ~np.isnan(plane.lowest) | plane.has_infinite) for plane in after]
    drawn, cut = [gaps for gaps, count in found if count] or [found[0][0]], controls.cut
    for gaps in drawn:
        title = "Difference"
        if cut.colours is not None:
            title += f" in {pair.new.dimensions[cut.colours].place(gaps.cut.parts[cut.colours].start)}"
        quantity = Quantity(Scale.around_zero(gaps), pair.new.array.units_of_differences, is_difference=True)
        view.figures.append(view.figure(title, pair.new, gaps.cut, [gaps], quantity))
        view.figures[-1].probe["ask"] += f"&before={pair.old.snapshot_id}"

    changed, unread = sum(count for _, count in found), sum(plane.unread for plane, _ in found)
    compared, all_cells = pair.shared_cells(cut) - unread, sum(plane.cells for plane in after)
    which = "in this slice" if controls.is_whole else "in this part"
    which = which if compared == all_cells else "that could be read" if unread else "that both versions have here"
    if not compared:
        view.verdict = "Nothing could be compared."
    elif compared == 1:
        view.verdict = f"The one value {which} {'differs' if changed else 'is as it was'}."
    elif changed:
        view.verdict = f"{changed:,} of the {compared:,} values {which} differ{'s' * (changed == 1)}."
    else:
        view.verdict = f"None of the {compared:,} values {which} differs."
    view.zoom = _zoom_to_the_change(controls, drawn)


def _zoom_to_the_change(controls: Controls, drawn: Sequence[Plane]) -> str | None:
    """Return a link to the part of a picture in which values differ, unless that is most of it."""
    gaps = drawn[0]
    differs = np.any([(each.lowest < 0) | (each.highest > 0) | each.has_infinite for each in drawn], axis=0)
    sides = {gaps.cut.y: (gaps.rows, differs.any(axis=1))} | {gaps.cut.x: (gaps.columns, differs.any(axis=0))}
    parts = {}
    for axis, (pixels, flags) in sides.items() if differs.any() else ():
        first, last = np.flatnonzero(flags)[[0, -1]].tolist()
        start, stop = pixels.edges[[max(first - _ZOOM_MARGIN, 0), min(last + _ZOOM_MARGIN + 1, pixels.count)]].tolist()
        parts[axis] = range(start, stop)
    if all(2 * len(part) >= len(gaps.cut.parts[axis]) for axis, part in parts.items()):
        return None
    return controls.query.changed(**{f"r{axis}": range_text(part) for axis, part in parts.items()})


def _add_stops(view: DifferenceViewer, pair: Pair, stops: Stops, last_opened: int) -> None:
    """Add the list, and the links to the stops on either side."""
    every = stops.every
    query = view.settled_query
    nearest_first = itertools.chain([last_opened] if every else [], range(len(every)))
    current = next((number for number in nearest_first if _is_at(every[number], query.text)), None)

    def link_to(number: int) -> str | None:
        opening = view.query.without(SLICE_NAMES)
        return opening.changed(change=number + 1, side=None) if 0 <= number < len(every) else None

    if current is None:
        following = _first_stop_after(every, query.text)
        view.previous_change, view.next_change = link_to(following - 1), link_to(following)
    else:
        view.previous_change, view.next_change = link_to(current - 1), link_to(current + 1)
        stop = every[current]
        view.stop = f"{current + 1:,} of {len(every):,}: {stop.verb} {_place_of(pair, stop)}".strip()
    view.is_list_complete = stops.is_complete
    for verb, runs in itertools.groupby(stops.runs(), lambda run: run.first.verb):
        of_a_kind = list(runs)
        entries = [
            Entry(_run_in_words(pair, run), link_to(run.stops.start) or "", current in run.stops)
            for run in of_a_kind[:_RUNS_LISTED]
        ]
        if rest := of_a_kind[_RUNS_LISTED:]:
            more = range(rest[0].stops.start, rest[-1].stops.stop)
            entries.append(Entry(f"and {len(more):,} more", link_to(more.start) or "", current in more))
        view.entries[verb] = entries


def _is_at(stop: Stop, given: Callable[[str], str]) -> bool:
    is_on_its_side = stop.is_in_the_old_version == (given("side") == "before")
    return is_on_its_side and all(given(f"i{axis}") == str(position) for axis, position in stop.positions.items())


def _first_stop_after(every: Sequence[Stop], given: Callable[[str], str]) -> int:
    """Return the number of the stop that follows a slice which is none, going by those of the first kind."""
    for number, stop in enumerate(every):
        here = [int(given(f"i{axis}") or -1) for axis in stop.positions]
        if stop.verb != every[0].verb or [*stop.positions.values()] >= here:
            return number
    return len(every)


def _place_of(pair: Pair, stop: Stop) -> str:
    dimensions = (pair.old if stop.is_in_the_old_version else pair.new).dimensions
    return ", ".join(dimensions[axis].place(position, stop.until) for axis, position in stop.positions.items())


def _run_in_words(pair: Pair, run: Run) -> str:
    first, last, axis = run.first, run.last, run.first.axis
    if len(run.stops) == 1:
        return _place_of(pair, first) or "its values"
    if axis is None:
        return counted(len(run.stops), "part")
    dimensions = (pair.old if first.is_in_the_old_version else pair.new).dimensions
    return f"{dimensions[axis].place(first.positions[axis], last.until or last.positions[axis])} ({len(run.stops):,})"
