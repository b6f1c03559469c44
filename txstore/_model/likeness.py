"""Whether two arrays hold the same kind of thing, by the attributes that say so and that no conversion bridges.

An array has each attribute once, for all of its steps. So data that differs in one must not go into it.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Collection
from textwrap import shorten
from typing import Any

import numpy as np

from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.transforms import ORIGIN, transform_in

_OF_GRIB = ("GRIB_paramId", "GRIB_pv", "grib_parameter", "grib_product")
_OF_BANDS = ("band_units", "band_long_name")
OF_WHAT_IT_IS = (*cf.FLAGS, *_OF_GRIB, *_OF_BANDS, "grid_mapping", cf.PLACED_BY, "positive", "cell_methods")
"""The attributes in which arrays that both have them must agree."""
_NOT_PART_OF_A_GRID = {"_FillValue", "history", "comment", "long_name", "coordinates"}
_SPELLINGS_OF_A_CRS = {"crs_wkt", "spatial_ref"}
_ROUNDED_ATTRIBUTES = 1e-12


def why_another_thing(new: ArrayInfo, like: ArrayInfo) -> str | None:
    """Say in what an array's values stand for something else than another's, or return None."""
    for name in (name for name in OF_WHAT_IT_IS if name in new.attributes and name in like.attributes):
        ours, theirs = new.attributes[name], like.attributes[name]
        if not _agree(name, ours, theirs):
            return f"its {name} is {shorten(repr(ours), 200)}, not {shorten(repr(theirs), 200)}"
    if holds_booleans(like) and not holds_booleans(new):
        return "it holds numbers, not true and false"
    if is_mapping(like):
        # A transform may be out of date, and the coordinates say the same.
        names = [name for name in differing_in_mapping(new, like) if name != cf.GEO_TRANSFORM]
        return f"it has another {names[0]}, so it is another grid" if names else None
    return None


def is_mapping(array: ArrayInfo) -> bool:
    """Say whether an array is a grid mapping, whose attributes are a reference system."""
    return any(name in array.attributes for name in (*_SPELLINGS_OF_A_CRS, "grid_mapping_name"))


def holds_booleans(array: ArrayInfo) -> bool:
    """xarray stores them as bytes, with an attribute that says so."""
    return array.dtype.kind == "b" or array.attributes.get("dtype") == "bool"


def _agree(name: str, one: Any, other: Any) -> bool:
    """Compare two values of an attribute. One list of flags may go on beyond the other."""
    ours, theirs = _gist(name, one), _gist(name, other)
    return all(map(operator.eq, ours, theirs)) if name in cf.FLAGS else ours == theirs


def _gist(name: str, value: Any) -> Collection[str]:
    """Return an attribute without what may differ among arrays of one kind."""
    value = value.tolist() if hasattr(value, "tolist") else value
    text = str(list(value) if isinstance(value, tuple) else value)
    if name in cf.FLAGS:
        return [word.removesuffix(".0") for word in re.findall(r"[^][,'\s]+", text)]
    if name == "cell_methods":  # only the methods count, and not their dimensions or the remarks in brackets
        return set(re.sub(r"\(.*?\)|\S+:", " ", text).split())
    if name == "band_long_name" and re.search(r"\d{4}", text):  # bands that are named for their dates
        return re.sub(r"\d+", "", text)
    return text.lower() if name == "positive" else text.split()


def differing_in_mapping(one: ArrayInfo, other: ArrayInfo, joined: Collection[str] = ()) -> list[str]:
    """Name the attributes in which two grid mappings differ. On the `joined` axes, tiles may begin anywhere.

    Releases of GDAL differ in the WKT of one code, so that counts only where there is none.
    """
    ours, theirs = dict(one.attributes), dict(other.attributes)
    for attributes in (ours, theirs):
        if joined and (transform := transform_in(attributes)):
            free = [ORIGIN[axis] for axis in joined]
            attributes[cf.GEO_TRANSFORM] = [number for at, number in enumerate(transform) if at not in free]
    shared = ours.keys() & theirs.keys() - _NOT_PART_OF_A_GRID
    shared -= _SPELLINGS_OF_A_CRS if "crs" in shared else set()
    return sorted(name for name in shared if not _are_alike(ours[name], theirs[name]))


def _are_alike(one: Any, other: Any) -> bool:
    """Compare two attributes. Those that are numbers, or numbers with spaces between, may differ by rounding."""
    if json.dumps(one, default=str) == json.dumps(other, default=str):
        return True
    try:
        ours, theirs = (
            np.array(each.split() if isinstance(each, str) else each, float).ravel() for each in (one, other)
        )
    except (TypeError, ValueError):
        return False
    return ours.shape == theirs.shape and bool(np.allclose(ours, theirs, rtol=_ROUNDED_ATTRIBUTES, atol=0))
