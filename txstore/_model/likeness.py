"""Whether two arrays hold the same kind of thing, by the attributes that say so and that no conversion bridges.

An array has each attribute once, for all of its steps. So data that differs in one must not go into it.
"""

from __future__ import annotations

import json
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
_CODE_AT_THE_END = re.compile(r'(?:AUTHORITY|ID)\["(\w+)",\s*"?(\d+)"?\]\s*\]\s*$')
_DATE = re.compile(r"(19|20)\d\d([-_./:T ]?(\d+|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))*", re.IGNORECASE)
_ROUNDED_ATTRIBUTES = 1e-12


def why_another_thing(new: ArrayInfo, like: ArrayInfo) -> str | None:
    """Say in what an array's values stand for something else than another's, or return None."""
    for name in (name for name in OF_WHAT_IT_IS if name in new.attributes and name in like.attributes):
        ours, theirs = new.attributes[name], like.attributes[name]
        if not _agrees(name, ours, theirs):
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


def _agrees(name: str, new: Any, like: Any) -> bool:
    """Say whether an attribute of some new data says nothing else than an array's. It may list fewer flags."""
    if name in cf.FLAGS:
        ours, theirs = _flags_in(new), _flags_in(like)
        return ours == theirs[: len(ours)]
    if name == "cell_methods":
        own, others = _methods_in(str(new)), _methods_in(str(like))
        return all(own[dimension] == others[dimension] for dimension in own.keys() & others.keys())
    if name == "positive":
        return str(new).lower() == str(like).lower()
    return str(new).split() == str(like).split() or (name == "band_long_name" and _differ_only_in_dates(new, like))


def _flags_in(value: Any) -> list[str]:
    return [word.removesuffix(".0") for item in np.ravel(value).tolist() for word in str(item).split()]


def _methods_in(text: str) -> dict[str, list[str]]:
    """Return for each dimension the methods that `cell_methods` applies to it, without qualifiers and remarks."""
    methods: dict[str, list[str]] = {}
    for dimensions, method in re.findall(r"((?:\w+:\s*)+)(\w+)", re.sub(r"\(.*?\)", "", text)):
        for dimension in re.findall(r"\w+", dimensions):
            methods.setdefault(dimension, []).append(method)
    return methods


def _differ_only_in_dates(new: Any, like: Any) -> bool:
    """Say whether two lists of bands' names are the same but for the date in each."""
    ours, theirs = ([str(name) for name in np.ravel(each).tolist()] for each in (new, like))
    if set(ours) & set(theirs) or not all(_DATE.search(name) for name in (*ours, *theirs)):
        return False
    return [_DATE.sub("", name) for name in ours] == [_DATE.sub("", name) for name in theirs]


def _code_of(mapping: ArrayInfo) -> str | None:
    """Return the code with which a reference system's WKT ends, in either edition of that."""
    found = _CODE_AT_THE_END.search(str(mapping.attributes.get("crs_wkt") or mapping.attributes.get("spatial_ref")))
    return found and f"{found[1]}:{found[2]}"


def differing_in_mapping(one: ArrayInfo, other: ArrayInfo, joined: Collection[str] = ()) -> list[str]:
    """Name the attributes in which two grid mappings differ. On the `joined` axes, tiles may begin anywhere.

    Releases of GDAL differ in the WKT and the names of one code, so those count only where there is none.
    """
    ours, theirs = dict(one.attributes), dict(other.attributes)
    for attributes in (ours, theirs):
        if joined and (transform := transform_in(attributes)):
            free = [ORIGIN[axis] for axis in joined]
            attributes[cf.GEO_TRANSFORM] = [number for at, number in enumerate(transform) if at not in free]
    shared = ours.keys() & theirs.keys() - _NOT_PART_OF_A_GRID
    shared -= _SPELLINGS_OF_A_CRS if "crs" in shared else set()
    if (code := _code_of(one)) and code == _code_of(other):
        shared = {
            name for name in shared - _SPELLINGS_OF_A_CRS if name == "grid_mapping_name" or not name.endswith("_name")
        }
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
