"""The marks along an axis or a colour bar."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from txstore._model.times import TimeUnits
from txstore._model.values import Decoded
from txstore._serve.pages.pictures.colours import Scale
from txstore._serve.pages.pictures.dimensions import text_at, time_text
from txstore._serve.pages.wording import clipped

_ABOUT = 5
_LONG_TEXT = 10
_LONGEST_TEXT = 18


class Tick(NamedTuple):
    at: float
    """From 0 to 1."""
    text: str


def scale_ticks(scale: Scale, times: TimeUnits | None) -> list[Tick]:
    values = sorted({scale.low, scale.high}) if times else _round_numbers(scale.low, scale.high)
    places = scale.fractions(np.array(values, np.float64)).tolist()
    texts = [time_text(value, times) for value in values] if times else told_apart(values)
    return list(map(Tick, places, texts))


def label_ticks(labels: Decoded) -> list[Tick]:
    """Cells are drawn equally wide, so round numbers can be marked only if the labels are evenly spaced."""
    count = len(labels.values)
    if _is_even(labels):
        first, last = float(labels.values[0]), float(labels.values[-1])
        values = _round_numbers(min(first, last), max(first, last))
        if labels.values.dtype.kind != "f":
            values = [value for value in values if value == int(value)]
        cells = [(value - first) / (last - first) * (count - 1) for value in values]
        return [Tick((cell + 0.5) / count, text) for cell, text in zip(cells, told_apart(values), strict=True)]
    wanted = 3 if len(text_at(labels, count - 1)) > _LONG_TEXT else _ABOUT
    picked = np.unique(np.rint(np.linspace(0, count - 1, wanted)).astype(int)).tolist()
    return [Tick((cell + 0.5) / count, clipped(text_at(labels, cell), _LONGEST_TEXT)) for cell in picked]


def _is_even(labels: Decoded) -> bool:
    if labels.units or labels.values.dtype.kind not in "iuf" or len(labels.values) <= _ABOUT or labels.missing.any():
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(labels.values.astype(np.float64))
        return bool(steps[0] and np.isfinite(steps.sum()) and np.allclose(steps, steps[0], rtol=0.05, atol=0))


def _round_numbers(low: float, high: float) -> list[float]:
    rough = high / (_ABOUT + 1) - low / (_ABOUT + 1)
    if rough < max(abs(low), abs(high), 1e-280) * 1e-14:
        return sorted({low, high})
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough or factor == 10)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def told_apart(values: list[float], least_digits: int = 7) -> list[str]:
    """Write numbers with just enough digits to tell them apart."""
    for digits in range(least_digits, 18):
        texts = [f"{value:.{digits}g}" for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts
