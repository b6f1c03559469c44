"""Whether a coordinate's labels are evenly spaced, and which ones it skips. They may ascend or descend."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from txstore._format.rows import Ints
from txstore._model.array_info import ArrayInfo
from txstore._model.differences import SHARE_OF_A_STEP
from txstore._model.labels import comparable, decode_labels
from txstore._model.moments import age_of, as_labels, moments_of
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
            return 'its labels are times, so its step must be a time too, such as "6h"'
        if self.unit == "month" and not coordinate.holds_dates:
            return f"its labels are not dates, so its step cannot be {self.text}"
        if coordinate.dtype.kind not in "iufmM":
            return "its labels are neither numbers nor times, so they have no step"
        if self.unit == "microsecond" and coordinate.time_units is None:
            return "its labels are not times, so its step must be a number"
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
        distances = np.diff(self._keys.astype(np.float64 if self._keys.dtype.kind == "f" else np.int64))
        self._direction = -1 if (distances < 0).sum() > (distances > 0).sum() else 1
        self._distances = distances * self._direction
        self._tolerances = _tolerances(coordinate, numbers, step)[1:]

    @classmethod
    def usual(cls, coordinate: ArrayInfo, numbers: Values) -> Spacing | None:
        """Hold some dates against the step that most of them have. Return None unless all others just skip some."""
        [labels] = comparable([(coordinate, numbers)])
        if not coordinate.holds_dates or len(labels) < 3 or not labels.direction:
            return None
        shortest = int(np.abs(np.diff(moments_of(labels))).min())
        texts = [age_text(datetime.timedelta(seconds=round(shortest / 10**6)))]
        texts += ["1mo", "1y"] if shortest >= _SHORTEST_MONTH else []
        for step in filter(None, map(Step.of, texts)):
            spacing = cls(coordinate, numbers, step)
            breaks = spacing.breaks()
            if 2 * len(breaks) < len(labels) and spacing._skipped(breaks).all():
                return spacing
        return None

    def breaks(self) -> Ints:
        """Return the positions of the breaks."""
        is_in_step = np.abs(self._distances - self.step.size) <= self._tolerances
        return np.flatnonzero(np.r_[False, ~is_in_step])

    def skip_before(self, position: int) -> Skip | None:
        """Return the labels that are left out before a break. None if it is not a whole number of steps further."""
        count = int(self._skipped(np.array([position]))[0])
        if not count:
            return None
        before, after = self._keys[position - 1 : position + 1].tolist()
        step = self.step.size * self._direction
        return Skip(count, self._label_of(before + step), self._label_of(after - step))

    def _skipped(self, breaks: Ints) -> Ints:
        """Count the labels that are left out before each of some breaks."""
        distances, size = self._distances[breaks - 1], self.step.size
        with np.errstate(invalid="ignore"):
            steps = np.rint(distances / size).astype(np.int64)
            is_whole = np.abs(distances - steps * size) <= self._tolerances[breaks - 1]
        return np.asarray(np.where(is_whole & (steps > 1), steps - 1, 0))


class Month(NamedTuple):
    """A month as a label."""

    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year:04}-{self.month:02}"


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

    [labels] = comparable([(coordinate, numbers)])
    return moments_of(labels), label_of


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
