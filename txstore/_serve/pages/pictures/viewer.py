"""The part of a screen that shows values: figures, the controls that choose them, and notes on what they leave out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

import numpy as np

from txstore._display import counted, size
from txstore._serve.failures import PageError, explained
from txstore._serve.pages.pictures.bounded_array import BOUND, BoundedArray, Floats
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.dimensions import Dimension, dimensions_of, text_at
from txstore._serve.pages.pictures.figures import Figure, Frame, Quantity
from txstore._serve.pages.pictures.slices import Slice, choose_slice
from txstore._serve.pages.query import Query

_MOST_OPTIONS = 400


@dataclass(frozen=True)
class Control:
    """For one dimension. `previous` and `next` lead to the neighbouring position, or window."""

    dimension: Dimension
    part: range
    is_shown: bool
    previous: str | None
    next: str | None
    label: str = ""
    options: Sequence[str] = ()


@dataclass
class Viewer:
    """It is filled in step by step, so that the controls are still there when one slice cannot be read."""

    query: Query
    cut: Slice | None = None
    controls: list[Control] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scalar: str | None = None
    problem: PageError | None = None

    @property
    def status(self) -> HTTPStatus:
        return self.problem.status if self.problem else HTTPStatus.OK

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem = explained(error, f"a picture of /{self.query.path}")

    def frame(self, array: BoundedArray, dimensions: Sequence[Dimension], cut: Slice) -> Frame:
        """Set up the controls and notes for a slice."""
        self.cut = cut
        self.controls = [self._control(each, cut, cut.state(array.info.shape)) for each in dimensions]
        frame = Frame(dimensions, cut)
        self.notes += _notes(array, dimensions, cut)
        return frame

    def quantity(self, array: BoundedArray, *planes: Floats) -> Quantity:
        """Describe what some planes show. Its scale covers them all, unless the query gives `low` or `high`."""
        scale, low, high = Scale.over(*planes), self.query.number("low"), self.query.number("high")
        scale = Scale(scale.low if low is None else low, scale.high if high is None else high)
        if (low, high) != (None, None) and scale.low >= scale.high:
            raise PageError("The low end of the scale must be below the high end.", HTTPStatus.BAD_REQUEST)
        return Quantity(scale, array.units, array.info.time_units)

    def _control(self, dimension: Dimension, cut: Slice, state: dict[str, object]) -> Control:
        axis, length, part = dimension.axis, dimension.length, cut.parts[dimension.axis]
        is_shown, span = axis in cut.shown, part.stop - part.start

        def moved_to(start: int) -> str:
            value = {f"r{axis}": f"{start}:{start + span}"} if is_shown else {f"i{axis}": start}
            return self.query.changed(**state | value)

        previous = moved_to(max(part.start - span, 0)) if part.start else None
        following = moved_to(min(part.stop, length - span)) if part.stop < length else None
        if is_shown:
            return Control(dimension, part, True, previous, following)
        is_short = length <= _MOST_OPTIONS and dimension.coordinate is not None
        options = dimension.texts(np.arange(length)) if is_short else []
        label = options[part.start] if options else dimension.texts(np.array([part.start]))[0]
        return Control(dimension, part, False, previous, following, label, options)


def view_array(array: BoundedArray, query: Query) -> Viewer:
    viewer = Viewer(query)
    with viewer.catching():
        if not array.info.shape:
            viewer.scalar = scalar_text(array)
            return viewer
        array.require_numbers()
        dimensions = dimensions_of(array)
        cut = choose_slice(query, dimensions, [array])
        frame = viewer.frame(array, dimensions, cut)
        plane = cut.plane(array.numbers(cut.selection))
        viewer.figures.append(frame.draw("", plane, viewer.quantity(array, plane)))
    return viewer


def scalar_text(array: BoundedArray) -> str:
    return f"{text_at(array.read([]), 0)} {'' if array.info.time_units else array.units}".strip()


def _notes(array: BoundedArray, dimensions: Sequence[Dimension], cut: Slice) -> Iterator[str]:
    shown = [(dimensions[axis].name, cut.parts[axis]) for axis in cut.shown]
    if cut.is_window:
        window = " and ".join(f"{name} {part.start}:{part.stop}" for name, part in shown)
        chunks, count = array.cost(cut.selection)
        yield f"This is a window, {window}, of {size(count)} in {counted(chunks, 'chunk')}. {BOUND}."
    if steps := [f"1 in {part.step:,} along {name}" for name, part in shown if part.step > 1]:
        yield f"Subsampled: {' and '.join(steps)}. Zoom in to see every value."
    for each in dimensions:
        if each.trouble:
            yield f"Positions stand in for the labels of {each.name}. {each.trouble}"
