"""An array's dimensions, and the labels along them."""

from __future__ import annotations

import contextlib

import numpy as np

from txstore._format.rows import Ints
from txstore._model.times import TimeUnits
from txstore._model.values import Decoded
from txstore._serve.failures import explained
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.wording import clipped

# What a dimension's name, or its coordinate's units, standard_name or axis, may be.
_NORTHWARD = {"lat", "latitude", "degrees_north", "degree_north", "grid_latitude", "projection_y_coordinate", "Y"}
_EASTWARD = {"lon", "longitude", "degrees_east", "degree_east", "grid_longitude", "projection_x_coordinate", "X"}
_LONGEST_LABEL = 60


class Dimension:
    def __init__(self, array: BoundedArray, axis: int) -> None:
        name = array.info.dimensions[axis]
        self.axis, self.length, self.name = axis, array.info.shape[axis], name or f"axis {axis}"
        # A coordinate that was drawn against itself would always be a straight line.
        self.coordinate = None if array.info.is_coordinate else array.coordinate(axis)
        self.trouble = ""
        """Why positions stand in for labels, if they do."""

    @property
    def is_northward(self) -> bool:
        return bool(self._hints & _NORTHWARD)

    @property
    def is_eastward(self) -> bool:
        return bool(self._hints & _EASTWARD)

    @property
    def units(self) -> str:
        """The units of its labels, unless those are times, which show their own."""
        is_plain = self.coordinate and not self.coordinate.info.time_units and not self.trouble
        return self.coordinate.units if self.coordinate and is_plain else ""

    def labels(self, positions: Ints) -> Decoded:
        """Return the labels at some positions. If they cannot be read, return the positions, and note why."""
        if self.coordinate and not self.trouble:
            try:
                return self.coordinate.read([positions])
            except Exception as error:
                self.trouble = explained(error, self.coordinate.info.path).words
        return Decoded(positions, np.zeros(len(positions), bool), None)

    def texts(self, positions: Ints) -> list[str]:
        labels = self.labels(positions)
        return [text_at(labels, at) for at in range(len(positions))]

    @property
    def _hints(self) -> set[str]:
        attributes = self.coordinate.info.attributes if self.coordinate else {}
        return {self.name.lower(), *(str(attributes.get(name)) for name in ("units", "standard_name", "axis"))}


def dimensions_of(array: BoundedArray) -> list[Dimension]:
    return [Dimension(array, axis) for axis in range(len(array.info.shape))]


def text_at(labels: Decoded, at: int) -> str:
    if labels.missing[at]:
        return "missing"
    value = labels.values[at]
    if labels.units:
        return time_text(value.item(), labels.units)
    if isinstance(value, np.floating):
        return f"{value:.7g}"
    return clipped(value.decode(errors="replace") if isinstance(value, bytes) else str(value), _LONGEST_LABEL)


def time_text(count: float, units: TimeUnits) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        text = units.show(count)
        return text.removesuffix(":00") if units.epoch is not None else text.removesuffix(", 0:00:00")
    return f"{count:g}"  # beyond any calendar
