"""A *gap* is a step of an array for which no data has come: a lead of one run, say, or a pixel of a mosaic on one day.

It has no chunk, so it reads as the array's fill value, and that must be a number which marks missing data. Where steps
share a chunk, those whose values are all missing are the gaps.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from txstore._errors import Message, Option, TxstoreError
from txstore._format.rows import Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.dtypes import parse_number
from txstore._model.metadata import Metadata
from txstore._model.times import NOT_A_TIME, same_calendar
from txstore._model.values import TEXT_KINDS, Values, decode

_EMPTY_TEXT = ("", "AA==", 0, None)


def fill_is_missing(array: ArrayInfo) -> bool:
    """Say whether an absent chunk reads as missing values. Empty text counts as missing."""
    assert array.metadata is not None
    fill, kind = array.metadata.document.get("fill_value"), array.dtype.kind
    if kind in TEXT_KINDS:
        return fill in _EMPTY_TEXT
    if kind in "mM":
        return fill in ("NaT", NOT_A_TIME)
    number = _fill_number(array) if kind in "iufc" else None
    return number is not None and bool(are_missing(np.array([number], array.dtype), array).all())


def _fill_number(array: ArrayInfo) -> Any:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return array.metadata and parse_number(array.metadata.document.get("fill_value"), array.dtype)
    return None


def missing_fill(array: ArrayInfo) -> Any:
    """Return a fill value that reads as missing, as JSON spells it. None if every number stands for a value."""
    kind = array.dtype.kind
    if kind in "iuf" and array.masks and math.isfinite(array.masks[0]):
        return array.masks[0]
    if kind in "fc":
        return "NaN" if kind == "f" else ["NaN", "NaN"]
    if kind in TEXT_KINDS:
        return ""
    return NOT_A_TIME if kind in "mM" or (array.time_units and array.dtype == np.int64) else None


def can_be_missing(array: ArrayInfo) -> bool:
    """Say whether readers could tell an array's gaps. xarray has no missing date in a model's calendar."""
    return missing_fill(array) is not None and not (array.holds_dates and not same_calendar(array.calendar, "standard"))


def no_way_to_mark_gaps(array: ArrayInfo) -> TxstoreError:
    cause = f"it holds {array.dtype} and has no _FillValue, so they would read as data"
    way_out = "Give its source a _FillValue or a nodata, or store it as floats"
    if missing_fill(array) is not None:
        cause, way_out = (
            f"a date in the calendar {array.calendar} cannot be missing",
            "Store it as numbers with no epoch",
        )
    return TxstoreError(
        Message(
            f"Cannot leave gaps in {array.path!r}: {cause}. {way_out}. Or write it to a group of its own, without ",
            Option("allow_gaps"),
            ".",
        )
    )


def with_fill(array: ArrayInfo, fill: Any) -> ArrayInfo:
    assert array.metadata is not None
    old = array.metadata
    return replace(
        array, metadata=Metadata("array", old.zarr_format, old.document | {"fill_value": fill}, old.attributes)
    )


def steps_share_chunks(array: ArrayInfo, axes: Collection[int]) -> bool:
    """Say whether a chunk may hold both gaps and data, given the axes on which steps differ."""
    return not array.has_regular_chunks or math.prod(array.grid.largest_chunk[axis] for axis in axes) > 1


def may_hide_gaps(array: ArrayInfo, axes: Collection[int]) -> bool:
    """Say whether a chunk that exists may hold a gap: if steps share it, or if missing values are not left as fill."""
    assert array.metadata is not None
    is_mask_the_fill = not array.masks or array.dtype.kind not in "iuf" or _fill_number(array) == array.masks[0]
    return steps_share_chunks(array, axes) or not (fill_is_missing(array) and is_mask_the_fill)


def gaps_in(numbers: Values, array: ArrayInfo, axes: Collection[int]) -> Mask:
    """Say which steps of a block have only missing values. The result has length one on all but the steps' axes."""
    others = tuple(axis for axis in range(numbers.ndim) if axis not in axes)
    return np.asarray(are_missing(numbers, array).all(axis=others, keepdims=True))


def are_missing(numbers: Values, array: ArrayInfo) -> Mask:
    """Say which numbers read as a gap would: those that decode as missing, and empty text."""
    if numbers.dtype.kind == "c":
        return np.asarray(np.isnan(numbers))
    with np.errstate(all="ignore"):
        values, missing, _ = decode(numbers, array)
    if values.dtype.kind in TEXT_KINDS:
        return np.asarray(missing | ~values.astype(object).astype(bool))
    return missing
