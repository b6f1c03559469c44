"""A picture or a line with its axes, ready for a template to lay out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from txstore._model.times import TimeUnits
from txstore._serve.pages.pictures.bounded_array import Floats
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.dimensions import Dimension, time_text
from txstore._serve.pages.pictures.slices import Slice
from txstore._serve.pages.pictures.ticks import Tick, label_ticks, scale_ticks, told_apart

_WIDTH = 1000
_LINE_HEIGHT = 400
_FLATTEST, _TALLEST = 0.3, 1.0
_MOST_DOTS = 60


@dataclass(frozen=True)
class Ruler:
    title: str
    ticks: list[Tick]


@dataclass(frozen=True)
class Quantity:
    """What the numbers are, and how they are drawn."""

    scale: Scale
    units: str
    times: TimeUnits | None = None

    @property
    def axis(self) -> Ruler:
        return Ruler("" if self.times else self.units, scale_ticks(self.scale, self.times))


@dataclass(frozen=True)
class Figure:
    """It has either a `picture` and a colour bar, or a `line`. Ticks count from the left and from the top."""

    title: str
    summary: str
    across: Ruler
    down: Ruler
    height: int
    width: int = _WIDTH
    picture: str = ""
    bar: str = ""
    bar_axis: Ruler | None = None
    has_missing: bool = False
    line: str = ""
    dots: str = ""


class Frame:
    """The axes of a slice, which several figures can share."""

    def __init__(self, dimensions: Sequence[Dimension], cut: Slice) -> None:
        self._is_line = cut.is_line
        across, down = dimensions[cut.x], dimensions[cut.y]
        columns = across.labels(cut.selection[cut.x])
        rows = columns if cut.is_line else down.labels(cut.selection[cut.y])
        has_numbers = down.coordinate is not None and not down.trouble and rows.values.dtype.kind in "iuf"
        self._turns_north_up = down.is_northward and has_numbers and bool(rows.values[0] < rows.values[-1])
        self._across = Ruler(_title(across), label_ticks(columns))
        self._down = Ruler(_title(down), label_ticks(rows))
        tall, wide = (cut.parts[axis].stop - cut.parts[axis].start for axis in (cut.y, cut.x))
        self._height = round(_WIDTH * min(max(tall / wide, _FLATTEST), _TALLEST))

    def draw(self, title: str, plane: Floats, quantity: Quantity) -> Figure:
        summary = _summary(plane, quantity)
        if self._is_line:
            line, dots = _paths(quantity.scale.fractions(plane[0]))
            return Figure(title, summary, self._across, _turned(quantity.axis), _LINE_HEIGHT, line=line, dots=dots)
        return Figure(
            title,
            summary,
            self._across,
            _turned(self._down) if self._turns_north_up else self._down,
            self._height,
            picture=quantity.scale.picture(plane[::-1] if self._turns_north_up else plane),
            bar=quantity.scale.bar(),
            bar_axis=None if np.isnan(plane).all() else quantity.axis,
            has_missing=bool(np.isnan(plane).any()),
        )


def _title(dimension: Dimension) -> str:
    return f"{dimension.name} ({dimension.units})" if dimension.units else dimension.name


def _turned(axis: Ruler) -> Ruler:
    return Ruler(axis.title, [Tick(1 - tick.at, tick.text) for tick in axis.ticks])


def _summary(plane: Floats, quantity: Quantity) -> str:
    if np.isnan(plane).all():
        return "every value is missing"
    own, times = Scale.over(plane), quantity.times
    ends = sorted({own.low, own.high})
    texts = [time_text(end, times) for end in ends] if times else told_apart(ends, least_digits=5)
    return f"{'all ' * (len(ends) == 1)}{' to '.join(texts)} {'' if times else quantity.units}".strip()


def _paths(fractions: Floats) -> tuple[str, str]:
    """SVG for a line that breaks where values are missing, and for the dots that show where it has too few to see."""
    present = np.pad(~np.isnan(fractions), 1)
    line, dots = [], []
    for at in np.flatnonzero(present[1:-1]).tolist():
        point = f"{(at + 0.5) / len(fractions) * _WIDTH:.1f} {(1 - fractions[at]) * _LINE_HEIGHT:.1f}"
        follows, leads = present[at], present[at + 2]
        line.append(f"{'L' if follows else 'M'}{point}")
        if len(fractions) <= _MOST_DOTS or not (follows or leads):
            dots.append(f"M{point}h0")
    return "".join(line), "".join(dots)
