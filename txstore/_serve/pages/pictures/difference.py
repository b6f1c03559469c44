"""Before, after and difference figures, for a slice that a commit changed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from txstore._format.keys import Coords
from txstore._model.differences import unequal
from txstore._serve.failures import PageError, explained
from txstore._serve.pages.pictures.bounded_array import BoundedArray, Floats
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.dimensions import Dimension, dimensions_of
from txstore._serve.pages.pictures.figures import Frame, Quantity
from txstore._serve.pages.pictures.pair import ABSENT, Pair
from txstore._serve.pages.pictures.slices import Slice, choose_slice
from txstore._serve.pages.pictures.viewer import Viewer, scalar_text
from txstore._serve.pages.query import Query, link

ChunkCoords = NDArray[np.int64]

_ZOOM_MARGIN = 5


@dataclass
class DifferenceViewer(Viewer):
    """In a query, `chunk` says which of the changed chunks to start from."""

    verdict: str = ""
    zoom: str | None = None
    previous_change: str | None = None
    next_change: str | None = None


def compare(old: BoundedArray | None, new: BoundedArray, chunks: ChunkCoords, query: Query) -> DifferenceViewer:
    """Show how two versions of an array differ. `chunks` are the coordinates of those that changed."""
    view = DifferenceViewer(query)
    with view.catching():
        if not new.info.shape:
            was = f"{scalar_text(old)} → " if old and not old.info.shape else ""
            view.scalar = was + scalar_text(new)
            return view
        new.require_numbers()
        dimensions = dimensions_of(new)
        pair = _pair(view, old, new, dimensions)
        chunks = _within(chunks, new)
        focus = None if query.text("x") else _focus(pair, new, chunks, query)
        cut = choose_slice(query, dimensions, [pair.old, new] if pair else [new], focus)
        frame = view.frame(new, dimensions, cut)
        _link_to_other_changes(view, new, chunks, cut)

        after = cut.plane(new.numbers(cut.selection))
        view.figures = [frame.draw("After", after, view.quantity(new, after))]
        if pair:
            _add_before(view, pair, frame, cut, after)
    return view


def _pair(
    view: DifferenceViewer, old: BoundedArray | None, new: BoundedArray, dimensions: list[Dimension]
) -> Pair | None:
    if old is None:
        view.verdict = "This array is new, so there is nothing to compare it with."
    elif old.info.dimensions != new.info.dimensions:
        view.verdict = "The array had other dimensions before, so its values are not compared."
    else:
        try:
            old.require_numbers()
            return Pair(old, new, dimensions)
        except PageError as problem:
            view.verdict = f"There is no picture from before. {problem.words}"
    return None


def _within(chunks: ChunkCoords, array: BoundedArray) -> ChunkCoords:
    """Keep the chunks that are inside an array. A commit that shrinks it also changes some that are now outside."""
    if chunks.shape[1] != len(array.info.shape):
        return np.empty((0, len(array.info.shape)), np.int64)
    inside: ChunkCoords = chunks[(chunks < np.array(array.info.grid.counts)).all(axis=1)]
    return inside


def _focus(pair: Pair | None, new: BoundedArray, chunks: ChunkCoords, query: Query) -> Coords | None:
    if not len(chunks):
        return None
    first = query.whole("chunk", range(len(chunks)), 0)
    if pair:
        with contextlib.suppress(Exception):  # drawing will meet the same failure, and tell of it beside the controls
            if cell := pair.changed_cell(chunks[first:]):
                return cell
    return tuple(new.info.grid.span(axis, chunk).start for axis, chunk in enumerate(chunks[first].tolist()))


def _link_to_other_changes(view: DifferenceViewer, new: BoundedArray, chunks: ChunkCoords, cut: Slice) -> None:
    """Add links to the nearest changed chunks that the slice does not touch."""
    if not len(chunks):
        return
    grid = new.info.grid
    low, high = ([grid.chunk_at(axis, part[end]) for axis, part in enumerate(cut.parts)] for end in (0, -1))
    in_sight = ((chunks >= low) & (chunks <= high)).all(axis=1)
    here, others = in_sight.argmax(), np.flatnonzero(~in_sight)
    same = {name: view.query.text(name) for name in ("rev", "parent")}
    links = (
        link("change", **same, path=view.query.path, chunk=int(numbers[0])) if len(numbers) else None
        for numbers in (others[others < here][::-1], others[others >= here])
    )
    view.previous_change, view.next_change = links


def _add_before(view: DifferenceViewer, pair: Pair, frame: Frame, cut: Slice, after: Floats) -> None:
    try:
        earlier = pair.earlier(cut.selection)
    except Exception as error:
        view.verdict = f"Without labels, values are not compared. {explained(error, pair.new.info.path).words}"
        return
    unmatched = [axis for axis, along in enumerate(earlier) if (along == ABSENT).all()]
    if fixed := [view.controls[axis] for axis in unmatched if axis not in cut.shown]:
        view.verdict = f"This slice is new: there was no {fixed[0].dimension.name} {fixed[0].label} before."
        return
    if unmatched:
        view.verdict = f"These labels of {pair.new_dimensions[unmatched[0]].name} are new, so nothing is subtracted."
        _add_unmatched_before(view, pair, cut, [int(along[0]) for along in earlier], frame, after)
        return

    before = cut.plane(pair.old_numbers(earlier))
    for axis in cut.shown:
        if ((earlier[axis] != cut.selection[axis]) | (earlier[axis] == ABSENT)).any():
            name = pair.new_dimensions[axis].name
            view.notes.append(f"Before is drawn at the new labels of {name}, and is missing where there were none.")
    _draw_both(view, pair, (frame, before), (frame, after))
    if not _have_same_units(pair):
        view.verdict = "The units have changed, so nothing is subtracted."
        return
    with np.errstate(over="ignore"):
        gaps = np.clip(after - before, np.finfo(float).min, np.finfo(float).max)
    units = pair.new.units.partition(" since ")[0]
    view.figures.append(frame.draw("Difference", gaps, Quantity(Scale.around_zero(gaps), units)))
    _judge(view, cut, unequal(before, after))


def _add_unmatched_before(
    view: DifferenceViewer, pair: Pair, cut: Slice, firsts: Sequence[int], frame: Frame, after: Floats
) -> None:
    """Add the same window of the old array, with its own labels."""
    parts = tuple(
        range(part.start, min(part.stop, length), part.step) if axis in cut.shown else range(first, first + 1)
        for axis, (part, length, first) in enumerate(zip(cut.parts, pair.old.info.shape, firsts, strict=True))
    )
    if all(parts):
        old_cut = replace(cut, parts=parts)
        before = old_cut.plane(pair.old.numbers(old_cut.selection))
        _draw_both(view, pair, (Frame(pair.old_dimensions, old_cut), before), (frame, after))


def _draw_both(view: DifferenceViewer, pair: Pair, old: tuple[Frame, Floats], new: tuple[Frame, Floats]) -> None:
    (old_frame, before), (new_frame, after) = old, new
    shared = [before, after] if _have_same_units(pair) else []
    view.figures = [
        old_frame.draw("Before", before, view.quantity(pair.old, *shared or [before])),
        new_frame.draw("After", after, view.quantity(pair.new, *shared or [after])),
    ]


def _have_same_units(pair: Pair) -> bool:
    """Units that were only given or taken away leave the numbers comparable."""
    old, new = pair.old, pair.new
    return old.info.time_units == new.info.time_units and (old.units == new.units or not (old.units and new.units))


def _judge(view: DifferenceViewer, cut: Slice, differs: NDArray[np.bool_]) -> None:
    count = int(differs.sum())
    if not count:
        view.verdict = "None of the values shown differs."
        return
    view.verdict = f"{count:,} of the {differs.size:,} values shown differ{'s' * (count == 1)}."
    box = {}
    for axis, along in ((cut.y, differs.any(axis=1)), (cut.x, differs.any(axis=0))):
        first, last = np.flatnonzero(along)[[0, -1]].tolist()
        box[axis] = cut.parts[axis][max(first - _ZOOM_MARGIN, 0) : last + _ZOOM_MARGIN + 1]
    if any(2 * len(part) < len(cut.parts[axis]) for axis, part in box.items()):
        zoomed = replace(cut, parts=tuple(box.get(axis, part) for axis, part in enumerate(cut.parts)))
        view.zoom = view.query.changed(**zoomed.state(tuple(each.dimension.length for each in view.controls)))
