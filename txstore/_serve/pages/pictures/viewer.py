"""The part of a screen that shows values: figures, the controls that choose them, and notes on what they leave out."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

import numpy as np

from txstore._serve.failures import PageError, explained
from txstore._serve.pages.pictures import readouts
from txstore._serve.pages.pictures.bounded_array import BOUND, BoundedArray
from txstore._serve.pages.pictures.colours import Ids, Scale
from txstore._serve.pages.pictures.controls import Controls
from txstore._serve.pages.pictures.dimensions import Dimension, dimensions_of
from txstore._serve.pages.pictures.figures import MOST_IDS_LISTED, Figure, Quantity, draw
from txstore._serve.pages.pictures.frames import Frame
from txstore._serve.pages.pictures.planes import Floats, Plane
from txstore._serve.pages.pictures.slices import SLICE_NAMES, Choice, Slice, range_text
from txstore._serve.pages.pictures.tables import Table
from txstore._serve.pages.query import Query, link

_NAME_OF_IDS = re.compile(r"(?<![a-z])(labels?|masks?|seg|segmentations?|instances?|class(es)?|ids?)(?![a-z])", re.I)
_LEAST_VISIBLE_SHARE = 1 / 50
"""Two numbers that are closer than this share of a scale look alike on it."""


@dataclass(frozen=True)
class Subject:
    """An array of one snapshot, as a viewer shows it."""

    snapshot_id: str
    array: BoundedArray
    dimensions: Sequence[Dimension]

    def of(self, other: BoundedArray) -> Subject:
        """Return another array of the same snapshot."""
        return Subject(self.snapshot_id, other, dimensions_of(other))


@dataclass
class Viewer:
    """It is filled in step by step, so that the controls are still there when one slice cannot be read."""

    query: Query
    controls: Controls | None = None
    drawn: tuple[BoundedArray, Slice] | None = None
    """The array whose values a single figure shows, which may be another level of a pyramid, and the slice of it."""
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scalar: str | None = None
    table: Table | None = None
    problems: list[PageError] = field(default_factory=list)
    status: HTTPStatus = HTTPStatus.OK

    @property
    def settled_query(self) -> Query:
        """The query with every position filled in, once a slice has been chosen."""
        return self.controls.query if self.controls else self.query

    @property
    def start_again(self) -> str:
        """A link to the same array, with nothing chosen."""
        return self.query.without(SLICE_NAMES).changed(low=None, high=None, change=None, side=None)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problem = explained(error, f"a picture of /{self.query.path}")
            self.problems.append(problem)
            self.status = problem.status

    def control(self, subject: Subject, choice: Choice, cut: Slice) -> Controls:
        """Set up the controls for what is drawn of a choice, and say what that leaves out."""
        self.controls = Controls(self.query, subject.dimensions, choice, cut)
        self.notes += choice.notes
        if part := part_in_words(subject.dimensions, cut):
            self.notes.append(f"This shows only {part}." + (f" {BOUND}." if cut != choice.cut else ""))
        return self.controls

    def quantity(self, array: BoundedArray, planes: Sequence[Plane], *, in_colour: bool = False) -> Quantity:
        """Describe what some planes show. Its scale covers them all, unless the query gives `low` or `high`."""
        are_bytes = in_colour and array.info.dtype == np.uint8 and not array.info.is_packed
        scale = Scale(0, 255) if are_bytes else Scale.over(*planes)
        low, high = self.query.number("low"), self.query.number("high")
        if low is not None and high is not None and low >= high:
            raise PageError("The low end of the scale must be below the high end.", HTTPStatus.BAD_REQUEST)
        if low is not None:
            scale = Scale(low, max(scale.high, low))
        if high is not None:
            scale = Scale(min(scale.low, high), high)
        asked = self.query.text("colours") or ("scale" if (low, high) != (None, None) else "")
        are_ids = not in_colour and (asked == "ids" or (not asked and _looks_like_ids(array, planes)))
        if not are_ids:
            return Quantity(scale, array.units, array.dates)
        self._note("Each number is drawn as an id, in a colour of its own. “Axes and scale” can put them on a scale.")
        return Quantity(scale, array.units, ids=Ids(_distinct(planes), _names_of_ids(array)))

    def figure(self, title: str, subject: Subject, cut: Slice, planes: Sequence[Plane], quantity: Quantity) -> Figure:
        """Draw the planes of a slice, and note what is odd about them."""
        frame = Frame(subject.array, subject.dimensions, cut)
        figure = draw(title, frame, planes, quantity)
        values: dict[str, object] = {
            "rev": subject.snapshot_id,
            "path": subject.array.info.path,
            "x": cut.x,
            "y": cut.y,
        }
        values["colours"] = "scale" if cut.colours is None else "rgb"
        values |= {f"i{axis}": part.start for axis, part in enumerate(cut.parts) if axis not in cut.shown}
        window = {f"r{axis}": range_text(cut.parts[axis]) for axis in cut.shown}
        figure.probe |= {"ask": link("value", **values), "browse": link("browse", **values | window | {"colours": ""})}
        if frame.is_stretched:
            self._note("It is stretched, as it is too long and thin to be seen in its true proportions.")
        if cut.colours is not None:
            name = subject.dimensions[cut.colours].name
            self._note(
                f"The first three steps of {name} are drawn as red, green and blue. “Axes and scale” shows each alone."
            )
        if planes[0].is_thinned and not cut.is_line:
            shows = (
                "their middle" if len(planes) > 1 else "the highest" if quantity.ids is not None else "the most unusual"
            )
            self._note(f"A pixel stands for several values, and shows {shows}. Zoom in to see each.")
        for each in subject.dimensions:
            if each.trouble:
                self._note(f"Positions stand in for the values of {each.name}. {each.trouble}")
        self._mark_the_choice(figure, frame, subject)
        return figure

    def tell_of_failures(self, subject: Subject, planes: Sequence[Plane]) -> None:
        """Say which chunks could not be read. If that is all of the first figure, the reply's status says so too."""
        problems = readouts.failures_in(subject.array, subject.dimensions, planes)
        self.problems += [each for each in problems if each.words not in {known.words for known in self.problems}]
        if problems and not self.figures and all(plane.unread == plane.cells for plane in planes):
            self.status = problems[0].status

    def _mark_the_choice(self, figure: Figure, frame: Frame, subject: Subject) -> None:
        controls = self.controls
        if controls is None or controls.dimensions is not subject.dimensions:
            return
        for number, side in enumerate((frame.down, frame.across)):
            if side and (position := controls.choice.positions.get(side.dimension.axis, -1)) in side.part:
                figure.chosen[number] = side.place_of(position)
        figure.probe["chosen"] = figure.chosen

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def part_in_words(dimensions: Sequence[Dimension], cut: Slice) -> str:
    """Say how much of its shown axes a slice has, or nothing if that is all."""
    parts = [(dimensions[axis], cut.parts[axis]) for axis in cut.shown]
    return " and ".join(
        f"{each.place(part[0], part[-1])} ({len(part):,} of {each.length:,})"
        for each, part in parts
        if len(part) < each.length
    )


def _looks_like_ids(array: BoundedArray, planes: Sequence[Plane]) -> bool:
    """Say whether an array's integers stand for things: by its metadata, by its name, or as a scale would hide some."""
    info = array.info
    if info.dtype.kind not in "iu" or info.is_packed or info.time_units or planes[0].cut.is_line:
        return False
    if (array.pyramid and array.pyramid.holds_ids) or "flag_values" in info.attributes:
        return True
    if array.units not in ("", "1"):
        return False
    if _NAME_OF_IDS.search(info.path):
        return True
    found, pixels = _distinct(planes), planes[-1].highest
    is_noisy = np.count_nonzero(planes[-1].lowest < pixels) > pixels.size / 2  # within the pixels of a thinned one
    if len(found) < 3 or is_noisy:
        return False
    least_visible = np.ptp(found) * _LEAST_VISIBLE_SHARE
    if len(found) <= MOST_IDS_LISTED:
        return bool(np.diff(found).min() < least_visible)
    # An image with one hot pixel is hidden by a scale too, but it is not made of even patches.
    is_thing = pixels[:, 1:] > found[0]
    is_patchy = np.count_nonzero(is_thing & (pixels[:, 1:] == pixels[:, :-1])) > np.count_nonzero(is_thing) / 2
    return bool(is_patchy and np.median(found) - found[0] < least_visible)


def _distinct(planes: Sequence[Plane]) -> Floats:
    return np.unique(np.concatenate([plane.distinct for plane in planes]))


def _names_of_ids(array: BoundedArray) -> dict[float, str]:
    numbers, meanings = (array.info.attributes.get(name) for name in ("flag_values", "flag_meanings"))
    pairs = zip(numbers, str(meanings or "").split(), strict=False) if isinstance(numbers, list) else ()
    return {number: meaning for number, meaning in pairs if isinstance(number, int)}
