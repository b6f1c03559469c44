"""GRIB messages, as ecCodes writes and reads them."""

import eccodes
import numpy as np

GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 50,
    "latitudeOfLastGridPointInDegrees": 48,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 3,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}
MISSING = 9999


class Messages:
    """Call it with keys to make a message. Each has other random values, and with a bitmap the second is missing."""

    def __init__(self):
        self._random = np.random.default_rng(0)

    def __call__(self, sample="regular_ll_sfc_grib2", packing="grid_simple", bitmap=1, values=None, **keys):
        handle = eccodes.codes_grib_new_from_samples(sample)
        for key, value in (
            (GRID if "regular_ll" in sample else {}) | {"dataDate": 20240101, "dataTime": 0} | keys
        ).items():
            (eccodes.codes_set_array if isinstance(value, list) else eccodes.codes_set)(handle, key, value)
        if not sample.startswith("sh_"):
            is_listed = sample.startswith("reduced") or "numberOfDataPoints" in keys
            count = np.prod(
                [eccodes.codes_get(handle, key) for key in (["numberOfDataPoints"] if is_listed else ["Ni", "Nj"])]
            )
            if values is None:
                values = 270 + 30 * self._random.random(count)
                values[1] = MISSING if bitmap else values[1]
            eccodes.codes_set(handle, "bitsPerValue", 16)
            eccodes.codes_set(handle, "bitmapPresent", bitmap)
            eccodes.codes_set_values(handle, values)
            if packing != "grid_simple":
                eccodes.codes_set(handle, "packingType", packing)
        message = eccodes.codes_get_message(handle)
        eccodes.codes_release(handle)
        return message


def decoded(message, key="values"):
    """One of a message's arrays, in the order in which ecCodes gives it."""
    handle = eccodes.codes_new_from_message(message)
    values = eccodes.codes_get_array(handle, key)
    eccodes.codes_release(handle)
    return np.where(values == MISSING, np.nan, values)


def as_one_message(path, *messages):
    """Writes the fields of some messages as a single one, and returns its bytes."""
    several = eccodes.codes_grib_multi_new()
    for message in messages:
        eccodes.codes_grib_multi_append(eccodes.codes_new_from_message(message), 4, several)
    with open(path, "wb") as file:
        eccodes.codes_grib_multi_write(several, file)
    eccodes.codes_grib_multi_support_off()
    return path.read_bytes()
