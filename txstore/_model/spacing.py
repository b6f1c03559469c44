"""Whether a coordinate's labels are evenly spaced, and which ones it skips. They may ascend or descend."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from txstore._format.rows import Ints
from txstore._model.array_info import ArrayInfo
from txstore._model.differences import SHARE_OF_A_STEP
from txstore._model.labels import decode_labels
from txstore._model.moments import age_of, as_labels, moments
from txstore._model.times import MICROSECOND, age_text
from txstore._model.values import Values, decode

_MONTHS = re.compile(r"([0-9]{1,5})(mo|y)")
_SHORTEST_MONTH = 28 * 86_400 * 10**6


class Step(NamedTuple):
    """The distance from one label to the next. `text` is how it was written."""

    size: float
    unit: Literal["number", "microsecond", "month"]
    text: str

    @classmethod
    def of(cls, step: str | float) -> Step | None:
        """Read a number, or a time such as "6h", "1mo" or "1y". Return None for other text, and for no time at all."""
        if not isinstance(step, str):
            return cls(step, "number", str(step))
        if months := _MONTHS.fullmatch(step):
            found = cls(int(months[1]) * (12 if months[2] == "y" else 1), "month", step)
        else:
            found = cls(age_of(step) or 0, "microsecond", step)
        return found if found.size else None

    def why_unsuited(self, coordinate: ArrayInfo) -> str | None:
        """Say why a coordinate's labels cannot be measured in this step, or return None if they can."""
        are_times = coordinate.holds_dates or coordinate.holds_durations
        if self.unit == "number" and are_times:
            return 'its values are times, so its step must be a time too, such as "6h"'
        if self.unit == "month" and not coordinate.holds_dates:
            return f"its values are not dates, so its step cannot be {self.text}"
        if coordinate.dtype.kind not in "iufmM":
            return "its values are neither numbers nor times, so they have no step"
        if self.unit == "microsecond" and coordinate.time_units is None:
            return "its values are not times, so its step must be a number"
        return None


class Skip(NamedTuple):
    """Labels that are left out between two neighbours: how many, and the first and the last of them."""

    labels: int
    first: Any
    last: Any


class Spacing:
    """Some labels of a coordinate, held against a step that suits it. None may be missing.

    A *break* is a label that is not one step from the label before it.
    """

    def __init__(self, coordinate: ArrayInfo, numbers: Values, step: Step) -> None:
        self.step = step
        self._keys, self._label_of = _keys_of(coordinate, numbers, step)
        distances = _distances_between(self._keys)
        self._direction = -1 if (distances < 0).sum() > (distances > 0).sum() else 1
        self._distances = distances * self._direction
        self._tolerances = _tolerances(coordinate, numbers, step)[1:]

    @classmethod
    def usual(cls, coordinate: ArrayInfo, numbers: Values) -> Spacing | None:
        """Hold three or more sorted labels against the step that most of them have. Return None if there is none."""
        tried = [cls(coordinate, numbers, step) for step in _median_steps(coordinate, numbers) if step.size]
        best = min(tried, key=lambda spacing: len(spacing.breaks()), default=None)
        return best if best and 2 * len(best.breaks()) < len(numbers) else None

    def breaks(self) -> Ints:
        """Return the positions of the breaks."""
        is_in_step = np.abs(self._distances - self.step.size) <= self._tolerances
        return np.flatnonzero(np.r_[False, ~is_in_step])

    def skip_before(self, position: int, *, roughly: bool = False) -> Skip | None:
        """Return the labels that are left out before a break, or None if none is.

        The break must be a whole number of steps further, unless it is enough for that to be `roughly` so.
        """
        distance, size = self._distances[position - 1].item(), self.step.size
        steps = round(distance / size) if math.isfinite(distance) else 0
        if steps < 2 or not (roughly or abs(distance - steps * size) <= self._tolerances[position - 1]):
            return None
        if self._keys.dtype.kind == "f":  # the step may be a rounded one, and the neighbours know better
            size = distance / steps
        before, step = self._keys[position - 1].item(), size * self._direction
        return Skip(steps - 1, self._label_of(before + step), self._label_of(before + (steps - 1) * step))


class Month(NamedTuple):
    """A month as a label."""

    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year:04}-{self.month:02}"


def _distances_between(keys: Values) -> Values:
    """Return how far each key is from the last, in a type that is wide and has a sign."""
    return np.diff(keys.astype(np.float64 if keys.dtype.kind == "f" else np.int64))


def _median_steps(coordinate: ArrayInfo, numbers: Values) -> Iterator[Step]:
    """Yield the median distance between some labels, in each unit that suits them."""

    def median(keys: Values) -> Any:
        distances = np.sort(np.abs(_distances_between(keys)))
        return distances[(len(distances) - 1) // 2].item()

    if not (coordinate.holds_dates or coordinate.holds_durations):
        size = median(decode(numbers, coordinate).values)
        size = float(f"{size:.4g}") if isinstance(size, float) else size
        yield Step(size, "number", f"{size:g}")
        return
    size = median(moments(coordinate, numbers))
    size = round(size, -6) if coordinate.has_noise and size > 10**7 else size
    yield Step(size, "microsecond", age_text(datetime.timedelta(microseconds=size)))
    if coordinate.holds_dates and size >= _SHORTEST_MONTH:
        months = median(_months(decode_labels(coordinate, numbers)))
        yield Step(months, "month", f"{months}mo" if months % 12 else f"{months // 12}y")


def _keys_of(coordinate: ArrayInfo, numbers: Values, step: Step) -> tuple[Values, Callable[[Any], Any]]:
    """Count labels in the unit of a step. Return the counts, and what makes a label of a count."""
    if step.unit == "number":
        return decode(numbers, coordinate).values, lambda key: key
    if step.unit == "month":
        return _months(decode_labels(coordinate, numbers)), lambda key: Month(key // 12, key % 12 + 1)

    def label_of(moment: int) -> Any:
        if not coordinate.holds_dates:
            return datetime.timedelta(microseconds=moment)
        return decode_labels(*as_labels(coordinate, np.array([moment], np.int64)))[0]

    return moments(coordinate, numbers), label_of


def _months(dates: Values) -> Ints:
    """Count the months from the start of year zero to each of some dates."""
    if dates.dtype.kind == "M":
        return dates.astype("M8[M]").astype(np.int64) + 1970 * 12
    return np.array([date.year * 12 + date.month - 1 for date in dates.tolist()], np.int64)


def _tolerances(coordinate: ArrayInfo, numbers: Values, step: Step) -> Values:
    """Return how far each label may be from its place. Only those that have passed through floats may be off at all."""
    if step.unit == "month" or not coordinate.has_noise:
        return np.zeros(len(numbers))
    rounding = 2.0 * np.spacing(np.abs(numbers)) if numbers.dtype.kind == "f" else np.zeros(len(numbers))
    units = coordinate.time_units
    scale = units.step / MICROSECOND if units and step.unit == "microsecond" else 1
    return np.clip(rounding.astype(np.float64) * scale, step.size * SHARE_OF_A_STEP, step.size / 4)
