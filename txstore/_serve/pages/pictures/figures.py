"""A picture or a line with its caption and legend, ready for a template to lay out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from txstore._display import from_to
from txstore._model.times import TimeUnits
from txstore._serve.pages import wording
from txstore._serve.pages.pictures import colours
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.frames import Frame, Ruler, Side
from txstore._serve.pages.pictures.planes import Pixels, Plane
from txstore._serve.pages.pictures.ticks import scale_ticks, told_apart

WIDTH = 1000
MOST_IDS_LISTED = 12

_MOST_DOTS = 60
_FINE_PIXELS = 150
"""In a picture that has more along a side, one pixel is hard to see."""


@dataclass(frozen=True)
class Quantity:
    """What the numbers are, and how they are drawn."""

    scale: Scale
    units: str
    dates: TimeUnits | None = None
    ids: colours.Ids | None = None
    """Their colours, if each number stands for a thing and not for an amount."""
    is_difference: bool = False

    @property
    def ruler(self) -> Ruler:
        return Ruler(self.units, scale_ticks(self.scale, self.dates))

    @property
    def infinite(self) -> str:
        return "missing or infinite on one side" if self.is_difference else "infinite"

    def usual_in(self, plane: Plane) -> float:
        """Return the number from which a pixel that stands for several values shows the farthest."""
        return 0 if self.is_difference else self.scale.low if self.ids is not None else plane.usual


class Swatch(NamedTuple):
    colour: str
    text: str


@dataclass
class Figure:
    """It has either a `picture` or a `line`. Places count from 0 at the left and the top, to 1."""

    title: str
    caption: str
    across: Ruler
    down: Ruler
    height: float
    picture: str = ""
    is_fine: bool = False
    bar: str = ""
    bar_ruler: Ruler | None = None
    swatches: list[Swatch] = field(default_factory=list)
    has_missing: bool = False
    rings: list[tuple[float, float]] = field(default_factory=list)
    """The places of a lowest or highest value that only one small pixel has."""
    line: str = ""
    dots: str = ""
    bands: list[Swatch] = field(default_factory=list)
    """The stretches of a line that are infinite or unread, each as a colour and an SVG path."""
    chosen: list[float | None] = field(default_factory=lambda: [None, None])
    """The places down and across of the positions that are chosen."""
    readout: str = ""
    probe: dict[str, Any] = field(default_factory=dict)
    """What the script needs in order to ask for the value under the pointer."""


def draw(title: str, frame: Frame, planes: Sequence[Plane], quantity: Quantity) -> Figure:
    """Draw one plane, or three as red, green and blue."""
    plane = planes[0]
    down = frame.down.ruler if frame.down else quantity.ruler.turned() if plane.low else Ruler("", [])
    figure = Figure(title, _caption(planes, quantity), frame.across.ruler, down, WIDTH * frame.height)
    sides = [side for side in (frame.down, frame.across) if side]
    figure.probe = {"usual": quantity.usual_in(plane), "sides": [*map(_side_for_the_script, sides)]}
    if frame.down is None:
        _add_line(figure, plane, quantity.scale)
    else:
        _add_picture(figure, frame.across, frame.down, planes, quantity)
    if any(each.infinite for each in planes):
        figure.swatches.append(Swatch(colours.INFINITE_COLOUR, quantity.infinite))
    if any(each.unread for each in planes):
        figure.swatches.append(Swatch(colours.UNREAD_COLOUR, "cannot be read"))
    return figure


def _side_for_the_script(side: Side) -> dict[str, Any]:
    pixels = Pixels(side.part).count
    ends = {"start": side.part.start, "length": len(side.part)}
    return {"axis": side.dimension.axis, **ends, "pixels": pixels, "turned": side.is_turned}


def _caption(planes: Sequence[Plane], quantity: Quantity) -> str:
    """Give the range of all the values, and count those that are not within it."""
    cells = sum(plane.cells for plane in planes)
    counts = {
        "missing": 0 if quantity.is_difference else sum(plane.missing for plane in planes),
        quantity.infinite: sum(plane.infinite for plane in planes),
        "cannot be read": sum(plane.unread for plane in planes),
    }
    if counts["missing"] == cells:
        return "every value is missing"
    phrases = [f"{count:,} of {cells:,} {what}" for what, count in counts.items() if count]
    if values := [end.value for plane in planes for end in (plane.low, plane.high) if end]:
        ends = sorted({min(values), max(values)})
        is_only_value = len(ends) == 1 and not phrases
        phrases.insert(0, f"{'all ' * is_only_value}{from_to(_range_texts(ends, quantity))} {quantity.units}".strip())
    return "; ".join(phrases)


def _range_texts(ends: Sequence[Any], quantity: Quantity) -> list[str]:
    if quantity.dates:
        return [wording.date(end.item(), quantity.dates) for end in ends]
    if isinstance(ends[0], np.floating):
        whole_digits = len(f"{max(abs(float(end)) for end in ends):.0f}")
        return told_apart([*map(float, ends)], 7 if len(ends) == 1 or whole_digits in (5, 6, 7) else 5)
    return [*map(str, ends)]


def _add_picture(figure: Figure, across: Side, down: Side, planes: Sequence[Plane], quantity: Quantity) -> None:
    plane = planes[0]
    if len(planes) > 1:
        image = colours.picture_in_colour(planes, quantity.scale)
    elif quantity.ids is not None:
        image = quantity.ids.picture(plane)
        figure.swatches += _legend_of_ids(plane, quantity.ids)
    else:
        image = quantity.scale.picture(plane, figure.probe["usual"])
        figure.bar, figure.bar_ruler = colours.data_url(quantity.scale.bar()), plane.low and quantity.ruler
        figure.rings = _rings(plane, across, down)
    for side, flip in ((across, Image.Transpose.FLIP_LEFT_RIGHT), (down, Image.Transpose.FLIP_TOP_BOTTOM)):
        image = image.transpose(flip) if side.is_turned else image
    figure.picture, figure.is_fine = colours.data_url(image), max(image.size) > 2 * _FINE_PIXELS
    figure.has_missing = bool((np.isnan(plane.lowest) & ~plane.has_infinite & ~plane.has_unread).any())


def _legend_of_ids(plane: Plane, ids: colours.Ids) -> list[Swatch]:
    found = plane.distinct.tolist()
    listed = found if len(found) <= MOST_IDS_LISTED else []
    return [Swatch(ids.colour_of(each), f"{each:.0f} {ids.names.get(each, '')}".strip()) for each in listed]


def _rings(plane: Plane, across: Side, down: Side) -> list[tuple[float, float]]:
    rings = []
    for extreme, pixels in ((plane.low, plane.lowest), (plane.high, plane.highest)):
        if extreme and max(pixels.shape) > _FINE_PIXELS and len(found := np.argwhere(pixels == extreme.value)) == 1:
            row, column = ((found[0] + 0.5) / pixels.shape).tolist()
            rings.append((1 - column if across.is_turned else column, 1 - row if down.is_turned else row))
    return rings


def _add_line(figure: Figure, plane: Plane, scale: Scale) -> None:
    """Draw a line through each pixel's lowest and highest value, which breaks where there is none.

    Values that are few, or stand alone, also get dots.
    """
    lows, highs = ((1 - scale.fractions(each[0])) * figure.height for each in (plane.lowest, plane.highest))
    present, width = np.pad(~np.isnan(lows), 1), WIDTH / len(lows)
    line: list[str] = []
    dots: list[str] = []
    for at in np.flatnonzero(present[1:-1]).tolist():
        points = list(dict.fromkeys(f"{(at + 0.5) * width:.1f} {height:.1f}" for height in (lows[at], highs[at])))
        follows, leads = present[at], present[at + 2]
        line.append(("L" if follows else "M") + "L".join(points))
        if len(lows) <= _MOST_DOTS or not (follows or leads):
            dots += (f"M{point}h0" for point in points)
    figure.line, figure.dots = "".join(line), "".join(dots)
    for colour, flags in ((colours.INFINITE_COLOUR, plane.has_infinite), (colours.UNREAD_COLOUR, plane.has_unread)):
        path = "".join(
            f"M{at * width:.1f} 0h{width:.1f}V{figure.height:.0f}h-{width:.1f}z" for at in flags[0].nonzero()[0]
        )
        figure.bands += [Swatch(colour, path)] if path else []
