"""Drawing a large slice of a pyramid's array from a coarser level."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.slices import MOST_PIXELS, Slice

_MOST_CELLS_OF_ITS_OWN = 1 << 24
_MOST_LEVELS = 32


def coarser_level(array: BoundedArray, cut: Slice) -> tuple[BoundedArray, Slice] | None:
    """Return the level to draw a slice from, and the same slice of that. None if the array itself will do, or must.

    It is the coarsest that fills the picture or, if none that can be afforded does, the finest of those.
    """
    is_small = math.prod(len(cut.parts[axis]) for axis in cut.shown) <= _MOST_CELLS_OF_ITS_OWN
    if array.pyramid is None or cut.is_line or (is_small and array.affords(cut.parts)):
        return None
    scaled = [(level, _scaled(cut, array, level)) for level in _coarser_levels(array, array.pyramid.levels, cut)]
    scaled.sort(key=lambda each: _longest_side(each[1]))
    filling = [each for each in scaled if _longest_side(each[1]) >= MOST_PIXELS][:1]
    too_coarse = [each for each in reversed(scaled) if _longest_side(each[1]) < MOST_PIXELS]
    if not filling and array.affords(cut.parts):
        return None
    return next(((level, part) for level, part in filling + too_coarse if level.affords(part.parts)), None)


def _coarser_levels(array: BoundedArray, paths: list[str], cut: Slice) -> list[BoundedArray]:
    levels, own = [], array.info.shape
    for path in paths[:_MOST_LEVELS]:
        shape = array.array.dataset.node(path).shape or ()
        if len(shape) != len(own) or shape == own or not all(0 < a <= b for a, b in zip(shape, own, strict=True)):
            continue
        if cut.colours is None or shape[cut.colours] == own[cut.colours]:
            with contextlib.suppress(PageError):
                level = array.beside(path)
                level.require_readable()
                if level.has_numbers:
                    levels.append(level)
    return levels


def _scaled(cut: Slice, array: BoundedArray, level: BoundedArray) -> Slice:
    parts = []
    for part, own, coarse in zip(cut.parts, array.info.shape, level.info.shape, strict=True):
        start = part.start * coarse // own
        parts.append(range(start, max(part.stop * coarse // own, start + 1)))
    return replace(cut, parts=tuple(parts))


def _longest_side(cut: Slice) -> int:
    return max(len(cut.parts[axis]) for axis in cut.shown)
