"""The values that an array's stored numbers stand for, by the CF conventions."""

from __future__ import annotations

import datetime
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from txstore._format.rows import Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.times import NOT_A_TIME, TimeUnits, count_dates

Values = NDArray[Any]

TEXT_KINDS = "SUTO"


class Decoded(NamedTuple):
    """Values, and which of them are missing. Those hold zero or empty text. Times stay numbers, in `units`."""

    values: Values
    missing: Mask
    units: TimeUnits | None

    def select(self, chosen: Any) -> Decoded:
        return Decoded(self.values[chosen], self.missing[chosen], self.units)


def decode(numbers: Values, array: ArrayInfo) -> Decoded:
    """Unpack and mask an array's numbers. This is the one place that decides which values are missing.

    Raises ValueError for objects that are neither text, numbers nor dates of one calendar.
    """
    if numbers.dtype.kind == "O" or hasattr(numbers.dtype, "na_object"):
        return _decode_objects(numbers.astype(object, copy=False))
    if numbers.dtype.kind in "mM":
        if np.datetime_data(numbers.dtype)[0] in ("Y", "M"):
            numbers = numbers.astype(f"{numbers.dtype.kind}8[D]")
        missing = np.isnat(numbers)
        return Decoded(np.where(missing, 0, numbers.astype(np.int64)), missing, TimeUnits.of_numpy(numbers.dtype))
    if numbers.dtype.kind not in "biuf":
        return Decoded(numbers, np.zeros(numbers.shape, bool), None)

    missing = np.isnan(numbers) if numbers.dtype.kind == "f" else np.zeros(numbers.shape, bool)
    for mask in array.masks:
        missing |= numbers == mask
    if array.time_units and numbers.dtype.kind == "i" and numbers.dtype.itemsize == 8:
        missing |= numbers == NOT_A_TIME
    values = numbers.astype(array.meant_dtype) if "_Unsigned" in array.meaning else numbers
    if array.is_packed:
        scale, offset = array.packing
        values = values.astype(np.float64) * scale + offset
        if not (math.isfinite(scale) and math.isfinite(offset)):  # as when they were worked out from data with a NaN
            missing |= np.isnan(values)
    values = np.where(missing, np.zeros((), values.dtype), values) if missing.any() else values
    return Decoded(values, missing, array.time_units)


def _decode_objects(objects: Values) -> Decoded:
    items = objects.ravel().tolist()
    if set(map(type, items)) == {str}:
        return Decoded(objects, np.zeros(objects.shape, bool), None)
    missing = np.array([_is_missing(item) for item in items], bool).reshape(objects.shape)
    present = objects[~missing]
    if not present.size:
        return Decoded(np.zeros(objects.shape), missing, None)
    first, units = present[0], None
    if isinstance(first, str | bytes):
        return Decoded(np.where(missing, type(first)(), objects), missing, None)
    if isinstance(first, datetime.datetime) or hasattr(first, "calendar"):
        numbers, units = count_dates(present)
    else:
        numbers = np.array(present.tolist())
    values = np.zeros(objects.shape, numbers.dtype)
    values[~missing] = numbers
    return Decoded(values, missing, units)


def _is_missing(item: Any) -> bool:
    is_nan = isinstance(item, float | np.floating) and item != item
    return item is None or is_nan or type(item).__name__ in ("NAType", "NaTType")
