"""The CF conventions: the attributes that give stored numbers their meaning, and those that tie arrays together."""

from __future__ import annotations

import contextlib
import math
import posixpath
import re
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from txstore._format.keys import ancestors, join
from txstore._model.dtypes import DType, parse_number
from txstore._model.times import calendar_name, is_time

Attributes = Mapping[str, Any]

VALID_RANGE = ("valid_range", "valid_min", "valid_max")
PACKING = ("scale_factor", "add_offset")
MASKS = ("_FillValue", "missing_value")
FLAGS = ("flag_values", "flag_masks", "flag_meanings")
ENCODING_ATTRIBUTES = (*PACKING, *MASKS, "_Unsigned")
"""The attributes that decoding uses up."""
MEANING_ATTRIBUTES = (*ENCODING_ATTRIBUTES, "units", "calendar")
"""The attributes that change what an array's stored numbers mean."""
PACKING_TYPES, TEXT_MASK = "_packing_types", "_text_fill_value"
"""Where an import notes what a file's attributes say and Zarr's cannot: the types of the packing, by name, and the
`_FillValue` of text, with which some releases of xarray could not open a group. The engine restores both."""
PLACED_BY = "placed_by"
"""Where an import notes what puts a TIFF image on the Earth, so that one which lies nowhere joins none that does."""
GEO_TRANSFORM = "GeoTransform"

_HORIZONTAL = {"x": "X", "lon": "X", "longitude": "X", "y": "Y", "lat": "Y", "latitude": "Y"}
_EASTWARD = """lon longitude rlon nav_lon xlong tlong easting grid_longitude projection_x_coordinate
    degrees_east degree_east degrees_e degree_e"""
_NORTHWARD = """lat latitude rlat nav_lat xlat tlat northing grid_latitude projection_y_coordinate
    degrees_north degree_north degrees_n degree_n"""
_COMPASS = dict.fromkeys(_EASTWARD.split(), "X") | dict.fromkeys(_NORTHWARD.split(), "Y")
_PRESSURES = {"pa", "hpa", "mb", "mbar", "millibar", "millibars", "dbar", "bar"}
_NEUTRAL = {"scale_factor": 1, "add_offset": 0, "calendar": "standard", "_FillValue": (), "missing_value": ()}


# What numbers mean


def meaning_attributes(names: Iterable[str]) -> set[str]:
    return set(names).intersection(MEANING_ATTRIBUTES)


def meaning_of(attributes: Attributes, dtype: DType) -> dict[str, Any]:
    """Return the attributes that change what numbers mean, each in one spelling, without those that change nothing."""
    if dtype.kind in "mM":
        return {}
    given = {name: attributes[name] for name in MEANING_ATTRIBUTES if attributes.get(name) is not None}
    spelled = {name: _spelled(name, value, dtype) for name, value in given.items()}
    return {name: value for name, value in spelled.items() if value != _NEUTRAL.get(name)}


def is_v2_fill_a_mask(fill_value: Any, dimensions: Sequence[str | None]) -> bool:
    """Say whether a Zarr v2 fill value marks missing data, as xarray takes it to.

    The exception is zero in an array with no named axis, such as an image. That is zarr's default, and a real value.
    """
    is_image = bool(dimensions) and not any(dimensions)
    return fill_value is not None and not (is_image and fill_value == 0)


def netcdf_fill(dtype: DType) -> float:
    """Return the number that netCDF reads where nothing was written, in a variable with no `_FillValue`."""
    if dtype.kind == "f":
        return 9.969209968386869e36
    limits, is_wide = np.iinfo(dtype), dtype.itemsize == 8
    return int(limits.max - is_wide if dtype.kind == "u" else limits.min + 1 + is_wide)


def _spelled(name: str, value: Any, dtype: DType) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if name in MASKS:
        return _masks(items, dtype)
    value = items[0] if len(items) == 1 else tuple(items)
    if name == "_Unsigned":
        kind = {"true": "u", "false": "i"}.get(str(value).lower())
        return kind if dtype.kind in "iu" and kind != dtype.kind else None
    return calendar_name(str(value).strip() or "standard") if name == "calendar" else value


def _masks(items: list[Any], dtype: DType) -> tuple[Any, ...]:
    """Return the masks that can match a value, as the type holds them. NaN is left out, since it is missing anyway."""
    if dtype.kind not in "iuf":
        return tuple(item for item in items if isinstance(item, str | bytes))
    masks = []
    for item in items:
        with contextlib.suppress(ValueError, TypeError, OverflowError, struct.error):
            masks.append(parse_number(item, dtype))
    return tuple(mask for mask in masks if isinstance(mask, int | float) and not math.isnan(mask))


# Which arrays belong together


def is_coordinate(path: str, dimensions: Sequence[str | None]) -> bool:
    """Say whether an array is a *coordinate*: it has one dimension, and is named after it."""
    return tuple(dimensions) == (path.rpartition("/")[2],)


def nearest(name: str, near: str, accepts: Callable[[str], bool]) -> str | None:
    """Find what a name stands for to the array at `near`: the accepted path in its group, or else in one above.

    This is how an array finds the coordinate of a dimension, and whatever its attributes name. Those may also give a
    path, from the root or from the array's group.
    """
    if "/" in name:
        path = posixpath.normpath(posixpath.join("/", posixpath.dirname(near), name)).lstrip("/")
        return path if accepts(path) else None
    return next(filter(accepts, (join(group, name) for group in ancestors(near))), None)


def names_in(attributes: Attributes, attribute: str) -> list[str]:
    """Return the names of the arrays that an attribute such as `coordinates` or `grid_mapping` lists."""
    return str(attributes.get(attribute) or "").replace(": ", " ").split()


def has_valid_range_within(attributes: Attributes, outer: Attributes) -> bool:
    """Say whether no limit that both state is wider than the outer one, but for rounding. Text is no limit."""
    (low, high), (lowest, highest) = _valid_limits(attributes), _valid_limits(outer)
    pairs = [(lowest, low), (high, highest)]
    return not any(one > other and not np.isclose(one, other, rtol=1e-6, atol=0) for one, other in pairs)


def _valid_limits(attributes: Attributes) -> tuple[float, float]:
    """Return the least and the greatest valid number. One that is not stated is NaN."""
    stated = attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    try:
        low, high = np.array(stated, float).ravel()
    except (TypeError, ValueError):
        return np.nan, np.nan
    return low, high


def mappings_in(attributes: Attributes) -> list[str]:
    """Return the names of an array's grid mappings. In the long form, each has a colon and then its coordinates."""
    text = str(attributes.get("grid_mapping", ""))
    return re.findall(r"(\S+):", text) or text.split()


def horizontal_axis(name: str, attributes: Attributes) -> str | None:
    """Return "X" or "Y" for a coordinate that runs across a map, and None for any other."""
    axis = str(attributes.get("axis"))
    return axis if axis in ("X", "Y") else _HORIZONTAL.get(name.lower())


def compass_axis(name: str, attributes: Attributes) -> str | None:
    """Return "X" for values that grow towards the east and "Y" towards the north, by their name, or units, or None.

    Unlike `horizontal_axis`, it is not enough to be called x or y, as the axes of any image may be.
    """
    hints = (attributes.get("standard_name"), attributes.get("units"), name)
    return next(filter(None, (_COMPASS.get(str(hint).lower()) for hint in hints)), None)


def upwards(attributes: Attributes) -> int:
    """Return 1 for a vertical coordinate that grows upwards, -1 for one that grows downwards, and otherwise 0."""
    is_pressure = str(attributes.get("units")).lower() in _PRESSURES
    return {"up": 1, "down": -1}.get(str(attributes.get("positive")).lower(), -is_pressure)


def is_valid_time(name: str, attributes: Attributes) -> bool:
    """Say whether some dates are those that a forecast is for, by their name."""
    return name == "valid_time" or attributes.get("standard_name") == "time"


def bounds_of(path: str, attributes: Attributes) -> str | None:
    """Return the path of the array that holds the edges of this one's cells, if it names one."""
    for key in ("bounds", "climatology"):
        if (name := attributes.get(key)) and isinstance(name, str):
            return join(path.rpartition("/")[0], name)
    return None


def inherited_units(arrays: Mapping[str, Attributes]) -> dict[str, dict[str, Any]]:
    """Return, by path, the units and calendar that time bounds take from the array that names them."""
    return {
        bounds: {key: owner[key] for key in ("units", "calendar") if key in owner}
        for path, owner in arrays.items()
        if (bounds := bounds_of(path, owner)) and is_time(owner.get("units"))
    }
