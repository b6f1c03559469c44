"""The *frame* of a picture: which way up it is, how wide against its height, and the marks along its sides."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.rows import Ints
from txstore._model import cf
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.dimensions import Dimension
from txstore._serve.pages.pictures.slices import Slice
from txstore._serve.pages.pictures.ticks import Tick, label_ticks

_LABELS_SAMPLED = 241
_LINE_HEIGHT = 0.3
_FLATTEST, _TALLEST = 0.3, 1.0
"""The heights, against its width, of a picture whose two axes have nothing in common."""
_MOST_ELONGATED = 12
_UNITS_OF_IMAGES = {"px", "pixel", "pixels", "mm", "um", "µm", "μm", "nm", "å", "micron", "micrometer", "nanometer"}


@dataclass(frozen=True)
class Ruler:
    """Its ticks count from the left, or from the top."""

    title: str
    ticks: list[Tick]

    def turned(self) -> Ruler:
        return Ruler(self.title, [Tick(1 - tick.at, tick.text) for tick in self.ticks])


class _Step(NamedTuple):
    """How much an axis's labels grow from one position to the next."""

    size: float
    units: str


class Side:
    """The positions along one side of a picture. If it `is_turned`, they run from the right or from the bottom."""

    def __init__(self, array: BoundedArray, dimension: Dimension, part: range) -> None:
        self.dimension, self.part, self.is_turned = dimension, part, False
        count = min(len(part), _LABELS_SAMPLED)
        self.sample = np.array([part[n * (len(part) - 1) // max(count - 1, 1)] for n in range(count)])
        # A coordinate that was drawn against itself would always be a straight line.
        is_itself = dimension.coordinate is not None and dimension.coordinate.info.path == array.info.path
        self._labels = self.sample if is_itself else dimension.labels(self.sample)
        self._title = f"position along {dimension.name}" if is_itself else dimension.title
        self.has_numbers = self._labels.dtype.kind in "iuf"

        self.step: _Step | None = None
        if dimension.coordinate and not dimension.trouble and self.has_numbers:
            units = "degrees" if dimension.units.lower().startswith("degree") else dimension.units
            self.step = _Step(_usual_step(self.sample, self._labels), units)
        elif array.pyramid and array.pyramid.pixel_sizes:
            self.step = _Step(*array.pyramid.pixel_sizes[dimension.axis])

    def place_of(self, position: int) -> float:
        """Return where the middle of a cell is drawn, from 0 to 1."""
        place = (position - self.part.start + 0.5) / len(self.part)
        return 1 - place if self.is_turned else place

    @property
    def ruler(self) -> Ruler:
        places = (self.sample - self.part.start + 0.5) / len(self.part)
        ruler = Ruler(self._title, label_ticks(places, self._labels))
        return ruler.turned() if self.is_turned else ruler


class Frame:
    """Maps have north up and east to the right, images their first row on top, and both their true proportions."""

    def __init__(self, array: BoundedArray, dimensions: Sequence[Dimension], cut: Slice) -> None:
        self.cut = cut
        self.across = Side(array, dimensions[cut.x], cut.parts[cut.x])
        self.down = None if cut.is_line else Side(array, dimensions[cut.y], cut.parts[cut.y])
        self.height, self.is_stretched = _LINE_HEIGHT, False
        """Against its width."""
        if self.down:
            self.across.is_turned = _growth(array, cut, self.across, "X") < 0
            self.down.is_turned = _growth(array, cut, self.down, "Y") > 0
            self.height, self.is_stretched = _height(self.across, self.down)


def _growth(array: BoundedArray, cut: Slice, side: Side, compass: str) -> float:
    """Return a number that is positive if a side's positions run east, or north or up, and negative if the other way.

    It is zero if the side does not lie on the Earth, or not in that direction.
    """
    dimension = side.dimension
    by_labels = side.step.size if side.step and dimension.coordinate else 0
    if dimension.upwards:
        return by_labels * dimension.upwards if compass == "Y" else 0
    if dimension.compass:
        return by_labels if dimension.compass == compass else 0
    if by_auxiliary := _growth_of_auxiliary(array, cut, side, compass):
        return by_auxiliary
    is_on_a_map = dimension.horizontal == compass and dimension.units.lower() not in _UNITS_OF_IMAGES
    return by_labels if is_on_a_map else 0


def _growth_of_auxiliary(array: BoundedArray, cut: Slice, side: Side, compass: str) -> float:
    """Go by the latitudes or longitudes of a curvilinear grid, along the middle of the whole grid.

    Those of a projection around a pole rise and fall again, and so say nothing.
    """
    own = array.info.dimensions
    shown = {own[axis] for axis in cut.shown}
    for other in array.auxiliaries:
        if cf.compass_axis(other.info.name, other.info.attributes) != compass or shown - {*other.info.dimensions}:
            continue
        along = np.unique(np.linspace(0, side.dimension.length - 1, _LABELS_SAMPLED).astype(np.int64))
        box = [
            along if axis == side.dimension.axis else np.array([array.info.shape[axis] // 2])
            for axis in map(own.index, other.info.dimensions)
        ]
        with contextlib.suppress(TxstoreError, PageError, ValueError):
            values, missing, _ = other.decoded(other.stored(box))
            signs = np.sign(np.diff(values[~missing].astype(np.float64)))
            return float(signs.mean()) if len(signs) and abs(signs.mean()) > 0.5 else 0
    return 0


def _usual_step(positions: Ints, labels: Ints) -> float:
    """Return the median step, which passes over the jump where longitudes go round."""
    with np.errstate(all="ignore"):
        steps = np.diff(labels.astype(np.float64)) / np.diff(positions)
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if len(steps) else 0


def _height(across: Side, down: Side) -> tuple[float, bool]:
    """Return a picture's height against its width, and whether a map or an image had to be stretched to be seen."""
    height = len(down.part) / len(across.part)
    are_horizontal = [side.dimension.horizontal is not None for side in (across, down)]
    if not (across.has_numbers and down.has_numbers):
        return min(max(height, _FLATTEST), _TALLEST), False
    if across.step and down.step and across.step.units == down.step.units and across.step.size and down.step.size:
        is_image = across.dimension.coordinate is None  # so its steps are the sizes of a pixel
        if all(are_horizontal) or across.step.units or is_image:
            height *= abs(down.step.size / across.step.size)
    elif any(are_horizontal) and not all(are_horizontal):
        return min(max(height, _FLATTEST), _TALLEST), False
    if 1 / _MOST_ELONGATED <= height <= _MOST_ELONGATED:
        return height, False
    return (_FLATTEST if height < 1 else _TALLEST), all(are_horizontal)
