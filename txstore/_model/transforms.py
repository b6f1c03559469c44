"""A grid mapping's *transform*: GDAL's six numbers, which say where the first pixel lies and how large pixels are."""

from __future__ import annotations

import contextlib

import numpy as np

from txstore._model.cf import GEO_TRANSFORM, Attributes
from txstore._model.differences import SHARE_OF_A_STEP
from txstore._model.values import Values

ORIGIN, SIZE = {"X": 0, "Y": 3}, {"X": 1, "Y": 5}
"""Where a transform has the edge of the first pixel, and the step to the next, on each axis."""
_ROTATION = (2, 4)


def transform_in(attributes: Attributes) -> list[float] | None:
    """Return a grid mapping's transform, or None if it has none, or one that is rotated."""
    with contextlib.suppress(ValueError):
        numbers = list(map(float, str(attributes.get(GEO_TRANSFORM, "")).split()))
        return numbers if len(numbers) == 6 and not any(numbers[at] for at in _ROTATION) else None
    return None


def fitted(transform: list[float], axis: str, centres: Values) -> list[float] | None:
    """Return a transform that is true of the centres of some pixels: the given one if it is. None if none can be."""
    old_origin, old_size = transform[ORIGIN[axis]], transform[SIZE[axis]]
    size = even_step(centres) if len(centres) > 1 else old_size
    if not size:
        return None
    tolerance = SHARE_OF_A_STEP * abs(size)
    size = old_size if abs(size - old_size) * len(centres) <= tolerance else size
    origin = float(f"{centres[0] - size / 2:.15g}") if len(centres) else old_origin
    origin = old_origin if abs(origin - old_origin) <= tolerance else origin
    return [{ORIGIN[axis]: origin, SIZE[axis]: size}.get(at, number) for at, number in enumerate(transform)]


def even_step(centres: Values) -> float:
    """Return the step between two or more labels, or 0 if they are not evenly spaced."""
    centres = centres.astype(np.float64)
    step = float(centres[-1] - centres[0]) / (len(centres) - 1)
    is_even = np.abs(centres - np.linspace(centres[0], centres[-1], len(centres))).max() <= SHARE_OF_A_STEP * abs(step)
    return step if is_even else 0
