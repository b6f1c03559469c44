"""The marks along an axis or a colour bar."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from txstore._model.times import TimeUnits
from txstore._model.values import Values
from txstore._serve.pages import wording
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.planes import Floats

_ABOUT = 5
_LONG_TEXT = 10
_LONGEST_TEXT = 19
_UNEVEN_SHARE = 0.002
"""How far from its true place a tick may be, against the length of its axis."""


class Tick(NamedTuple):
    at: float
    """From 0 to 1."""
    text: str


def scale_ticks(scale: Scale, times: TimeUnits | None) -> list[Tick]:
    values = sorted({scale.low, scale.high}) if times else _round_numbers(scale.low, scale.high)
    places = scale.fractions(np.array(values, np.float64)).tolist()
    texts = [wording.date(value, times) for value in values] if times else told_apart(values)
    return list(map(Tick, places, texts))


def label_ticks(places: Floats, labels: Values) -> list[Tick]:
    """Mark an axis, given some of its labels and their places, from one end to the other.

    Cells are drawn equally wide, so round numbers can be marked only if the labels are evenly spaced.
    """
    if _is_even(places, labels):
        first, last = float(labels[0]), float(labels[-1])
        values = _round_numbers(min(first, last), max(first, last))
        if labels.dtype.kind != "f":
            values = [value for value in values if value == int(value)]
        marked = [places[0] + (value - first) / (last - first) * (places[-1] - places[0]) for value in values]
        return list(map(Tick, marked, told_apart(values)))
    wanted = 3 if len(wording.label(labels[-1])) > _LONG_TEXT else _ABOUT
    picked = np.unique(np.rint(np.linspace(0, len(labels) - 1, wanted)).astype(int)).tolist()
    are_floats = labels.dtype.kind == "f" and len(np.unique(labels[picked])) == len(picked)
    texts = told_apart(labels[picked].tolist(), 7) if are_floats else map(wording.label, labels[picked])
    return [Tick(places[at], wording.clipped(text, _LONGEST_TEXT)) for at, text in zip(picked, texts, strict=True)]


def _is_even(places: Floats, labels: Values) -> bool:
    if labels.dtype.kind not in "iuf" or len(labels) <= _ABOUT:
        return False
    with np.errstate(all="ignore"):
        numbers = labels.astype(np.float64)
        even, span = np.interp(places, places[[0, -1]], numbers[[0, -1]]), abs(numbers[-1] - numbers[0])
        return bool(0 < span < np.inf and (np.abs(numbers - even) <= span * _UNEVEN_SHARE).all())


def _round_numbers(low: float, high: float) -> list[float]:
    rough = high / (_ABOUT + 1) - low / (_ABOUT + 1)
    if rough < max(abs(low), abs(high), 1e-280) * 1e-14:
        return sorted({low, high})
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough or factor == 10)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def told_apart(values: list[float], least_digits: int = 9) -> list[str]:
    """Write numbers with just enough digits to tell them apart."""
    for digits in range(least_digits, 18):
        texts = [f"{value:.{digits}g}" for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts
