"""Which samples GDAL takes as missing, given an image's *nodata*: the number that marks them."""

from __future__ import annotations

import numpy as np

from txstore._model.values import Values

_BLOCK_NUMBERS = 1 << 16  # so that what is worked out on the way stays in the processor's cache


def is_nodata(numbers: Values, nodata: Values) -> Values:
    """GDAL compares floats in their own type, where a sum may overflow, and allows for the rounding of a float32."""
    is_equal: Values = numbers == nodata
    if numbers.dtype.kind != "f":
        return is_equal
    with np.errstate(all="ignore"):
        nodata = nodata.astype(numbers.dtype)
        is_near: Values = np.abs(numbers - nodata) < 2 * np.finfo(np.float32).eps * np.abs(numbers + nodata)
    return is_equal | is_near


def has_near_misses(numbers: Values, nodata: Values) -> bool:
    """Say whether any number counts as the nodata without being equal to it."""
    blocks = np.array_split(numbers.ravel(), numbers.size // _BLOCK_NUMBERS + 1)
    return any((is_nodata(block, nodata) & (block != nodata)).any() for block in blocks)
