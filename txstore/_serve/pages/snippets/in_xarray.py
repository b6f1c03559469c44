"""Snippets for xarray. It opens every array of a group, so one that it cannot open rules it out for them all."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from txstore._errors import TxstoreError
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import PACKING
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE
from txstore._model.moments import has_real_dates
from txstore._model.times import is_time
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.snippets.snippet import Selection, Served, Snippet, view_of

_MOST_DATES_TRIED = 20
_DOUBLE_IN_BASE64 = re.compile(r"[A-Za-z0-9+/]{11}=")


def of_group(served: Served, group: str, arrays: list[ArrayInfo]) -> Snippet | None:
    return _snippet(served, group, arrays, "ds") if arrays else None


def of_array(served: Served, selection: Selection) -> Snippet | None:
    info = selection.info
    chosen = [
        f"{name!r}: {at if isinstance(at, int) else f'slice({at.start}, {at.stop})'}"
        for name, at in zip(info.dimensions, selection.indexes, strict=True)
        if at != slice(None)
    ]
    shown = f"ds[{info.name!r}]" + (f".isel({{{', '.join(chosen)}}})" if chosen else "")
    return _snippet(served, info.group, [info], shown) if info.path else None


def _snippet(served: Served, group: str, arrays: Iterable[ArrayInfo], shown: str) -> Snippet | None:
    """Open a group as `ds`, with the coordinates that some of its arrays inherit, and print an expression."""
    inherited = served.inherited(group, arrays)
    calls = {each: _opening(served, each) for each in (group, *inherited)}
    if not all(calls.values()):
        return None
    lines = ["import xarray as xr", "", f"ds = {calls[group]}"]
    for above, names in inherited.items():
        coordinates = ", ".join(f"{name!r}: above[{name!r}]" for name in names)
        lines += [f"above = {calls[above]}", f"ds = ds.assign_coords({{{coordinates}}})"]
    return Snippet("xarray", "\n".join([*lines, f"shown = {shown}", "print(shown)"]))


def _opening(served: Served, group: str) -> str | None:
    """Return the call that opens a group, or None if it would fail."""
    arrays = served.arrays_in(group)
    if arrays is None or not all(map(_can_be_opened, arrays)):
        return None
    lengths = {each for info in arrays for each in info.lengths}
    if len(dict(lengths)) < len(lengths):  # a dimension has two
        return None
    options = ["chunks=None"]
    dates = [info for info in arrays if is_time(info.attributes.get("units"))]
    if not all(_has_plain_dates(served, info) for info in dates[:_MOST_DATES_TRIED]):
        options.append("decode_times=False")
    # xarray would mask whole numbers of hours as if they were durations, with the lowest integer.
    if any(info.masks and info.time_units and not (info.holds_dates or info.holds_durations) for info in arrays):
        options.append("decode_timedelta=False")
    return f"xr.open_zarr({served.url(view_of(arrays), group)!r}, {', '.join(options)})"


def _can_be_opened(info: ArrayInfo) -> bool:
    """Say whether xarray can open an array. It needs a name of its own for each axis, and well-formed attributes."""
    assert info.metadata is not None
    names, attributes = info.dimensions, info.metadata.attributes
    if info.metadata.zarr_format == 2 and DIMENSIONS_ATTRIBUTE not in attributes:
        return False
    if info.metadata.zarr_format == 3 and "_FillValue" in attributes:
        mask, kind = attributes["_FillValue"], info.dtype.kind
        if not (_DOUBLE_IN_BASE64.fullmatch(str(mask)) if kind == "f" else kind in "biu" and isinstance(mask, int)):
            return False
    has_text_for_a_number = info.dtype.kind in "iuf" and any(
        isinstance(attributes.get(name), str) for name in (*PACKING, "missing_value")
    )
    if has_text_for_a_number or not isinstance(attributes.get("coordinates", ""), str):
        return False
    return all(names) and len(set(names)) == len(names)


def _has_plain_dates(served: Served, info: ArrayInfo) -> bool:
    """Say whether the first and the last of some dates are in a calendar, which xarray tries as it opens them."""
    if info.time_units is None or 0 in info.shape:
        return info.time_units is not None
    if info.masks and not info.is_coordinate and not has_real_dates(info):  # a model's calendar has no missing date
        return False
    array = BoundedArray(served.dataset.open(info))
    try:
        values, missing, _ = array.decoded(array.stored([np.unique([0, length - 1]) for length in info.shape]))
        return all(info.time_units.show(count) for count in values[~missing].tolist())
    except (TxstoreError, PageError, ValueError, OverflowError):
        return False
