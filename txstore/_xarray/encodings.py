"""Gets from xarray the very metadata that its `to_zarr` would give a variable, without letting it write any values."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr

from txstore._dataset.array import metadata_made_by
from txstore._errors import TxstoreError
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import MEANING_ATTRIBUTES, PLACED_BY
from txstore._model.codecs import FILE_CODECS, v3_chain
from txstore._model.metadata import Metadata
from txstore._model.part import is_dask_array
from txstore._model.times import is_time
from txstore._model.values import decode
from txstore._quiet import warn
from txstore._upstream import ZarrStore
from txstore._xarray.documents import json_attributes

_CODECS = ("compressor", "compressors", "filters", "serializer")
_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SIGNS_OF_A_FILE = ("source", "original_shape", "preferred_chunks")


def describe_array(path: str, variable: xr.Variable, zarr_format: int, *, is_order: bool) -> Metadata:
    """Return the metadata for a variable. An order is followed or refused, and a hint is dropped if xarray objects."""
    json_attributes(path, variable.attrs)
    variable = _with_regular_chunks(variable)
    if not is_order:
        has_other_format = zarr_format != _format_of_codecs(variable, zarr_format)
        variable = _without(variable, _CODECS) if has_other_format else without_a_files_codecs(variable)
    name = path.rpartition("/")[2]
    try:
        try:
            return metadata_made_by(partial(_create, name, variable, zarr_format, is_order), name)
        except (TypeError, ValueError, OverflowError):
            if is_order or not variable.encoding.keys() & {"dtype", *MEANING_ATTRIBUTES}:
                raise
            return metadata_made_by(partial(_create, name, _widened(path, variable), zarr_format, False), name)
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise TxstoreError(f"Cannot create {path!r}: {error}") from error


def describe_wider(path: str, variable: xr.Variable, zarr_format: int) -> Metadata:
    return describe_array(path, _widened(path, variable), zarr_format, is_order=False)


def _create(name: str, variable: xr.Variable, zarr_format: int, is_order: bool, store: Any) -> None:
    group = zarr.Group.from_store(store, zarr_format=zarr_format)  # type: ignore[arg-type]
    backend = _Backend(
        group, mode="a", safe_chunks=False, use_zarr_fill_value_as_mask=zarr_format == 2, cache_members=False
    )
    with np.errstate(all="ignore"):
        encoded = backend.encode_variable(variable, name)  # type: ignore[no-untyped-call]
    backend.set_variables({name: encoded}, {name} if is_order else set(), _Unwritten())


def _widened(path: str, variable: xr.Variable) -> xr.Variable:
    """Drop the parts of a variable's encoding that could change a value. It keeps its chunks and compressors."""
    dropped = (
        "dtype",
        "filters",
        "serializer",
        "fill_value",
        *(name for name in MEANING_ATTRIBUTES if name != "calendar"),
    )
    was_time = variable.dtype.kind == "O" and is_time(variable.encoding.get("units"))
    if variable.encoding.keys() & dropped and not variable.encoding.keys() & _SIGNS_OF_A_FILE:
        warn(
            f"The encoding of {path!r} would change some of its values, so it is stored without. "
            "To have them rounded, give that encoding in the `encoding` argument."
        )
    variable = _without(variable, dropped)
    if variable.dtype.kind in "mM":
        variable = in_finest_units(variable)
    elif was_time:
        variable.encoding |= {"dtype": "int64", "units": "microseconds since 1970-01-01"}
    if is_dask_array(variable.data) and variable.dtype.kind in "SU":
        text = np.broadcast_to(np.array(b"" if variable.dtype.kind == "S" else "", object), variable.shape)
        variable = xr.Variable(variable.dims, text, variable.attrs, _with_regular_chunks(variable).encoding)
    return variable


def in_finest_units(times: xr.Variable) -> xr.Variable:
    """Give NumPy's times an encoding that is so fine that any later time fits too."""
    unit = _UNITS.get(np.datetime_data(times.dtype)[0], "seconds")
    times = _without(times, MEANING_ATTRIBUTES)
    times.encoding |= {"dtype": "int64", "units": unit + " since 1970-01-01" * (times.dtype.kind == "M")}
    return times


def times_read_back(times: Any, numbers: Any, stored: ArrayInfo) -> bool:
    """Say whether floats give the very same times again. That depends on how xarray does its arithmetic."""
    if stored.time_units is None:
        return True
    counts = decode(np.atleast_1d(numbers).ravel(), stored)
    present, given = counts.values[~counts.missing], np.ravel(times)[~counts.missing]
    units = {"units": stored.meaning["units"], "calendar": stored.calendar}
    coder = xr.coders.CFDatetimeCoder(use_cftime=given.dtype.kind == "O")
    try:
        return not present.size or bool((coder.decode(xr.Variable("i", present, units)).values == given).all())
    except (ValueError, TypeError, OverflowError):
        return False


def _without(variable: xr.Variable, keys: tuple[str, ...]) -> xr.Variable:
    variable = variable.copy(deep=False)
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in keys}
    return variable


def _remembered_codecs(variable: xr.Variable) -> list[Any]:
    chains = [variable.encoding.get(key) for key in _CODECS]
    return [codec for chain in chains for codec in (chain if isinstance(chain, tuple | list) else [chain])]


def without_a_files_codecs(variable: xr.Variable) -> xr.Variable:
    """Have a variable forget the codecs of references into GRIB or TIFF.

    Few readers have those, and the transposition of interleaved bands fits no other number of dimensions.
    """
    described = [codec.to_dict() for codec in _remembered_codecs(variable) if hasattr(codec, "to_dict")]
    names = {codec.name for codec in v3_chain(described)}
    is_interleaved = "transpose" in names and PLACED_BY in variable.attrs
    return _without(variable, _CODECS) if is_interleaved or names.intersection(FILE_CODECS) else variable


def _format_of_codecs(variable: xr.Variable, default: int) -> int:
    """Return the Zarr format whose codecs a variable remembers. The other does not take them."""
    codecs = _remembered_codecs(variable)
    if any(hasattr(codec, "codec_id") for codec in codecs):
        return 2
    return 3 if any(hasattr(codec, "to_dict") for codec in codecs) else default


def _with_regular_chunks(variable: xr.Variable) -> xr.Variable:
    """Give a Dask variable a chunk shape. xarray would take its blocks, and refuse any that are uneven or empty."""
    if not is_dask_array(variable.data):
        return variable
    if not variable.size:
        return variable.compute()
    chunks = variable.encoding.get("chunks")
    if variable.ndim and (not chunks or (isinstance(chunks, tuple | list) and len(chunks) != variable.ndim)):
        variable = variable.copy(deep=False)
        variable.encoding["chunks"] = tuple(map(int, variable.data.chunksize))
    return variable


class _Backend(ZarrStore):
    """Reports no existing arrays, which saves xarray from listing a store that is known to be empty."""

    __slots__ = ()

    def array_keys(self) -> tuple[str, ...]:
        return ()


class _Unwritten:
    """Stands in for xarray's ArrayWriter."""

    def add(self, source: Any, target: zarr.Array[Any], region: Any = None) -> None:
        pass
