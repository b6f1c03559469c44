"""Creates the array for a variable exactly as xarray's `to_zarr` does, and leaves its values to the writer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
import zarr

from txstore._api.door import own_store
from txstore._errors import TxstoreError
from txstore._ingest.applier import warn
from txstore._ingest.incoming import is_dask_array
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.times import is_time
from txstore._model.values import decode
from txstore._upstream import ZarrStore
from txstore._xarray.documents import json_attributes

if TYPE_CHECKING:
    from txstore._api.session import Session

_CODECS = ("compressor", "compressors", "filters", "serializer")
_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SIGNS_OF_A_FILE = ("source", "original_shape", "preferred_chunks")


def create_array(session: Session, path: str, variable: xr.Variable, zarr_format: Any, *, is_order: bool) -> None:
    """An encoding that `is_order` is followed or refused. Any other is a hint, and is dropped if xarray objects."""
    json_attributes(path, variable.attrs)
    variable = _with_regular_chunks(variable)
    if not is_order and zarr_format != _format_of_codecs(variable, zarr_format):
        variable = _without(variable, _CODECS)
    folder, _, name = path.rpartition("/")
    group = zarr.open_group(own_store(session), path=folder, mode="r+", zarr_format=zarr_format)
    # Listing the group again for each variable would make many of them quadratic.
    backend = _Backend(
        group, mode="a", safe_chunks=False, use_zarr_fill_value_as_mask=zarr_format == 2, cache_members=False
    )

    def create(variable: xr.Variable) -> None:
        with np.errstate(all="ignore"):
            encoded = backend.encode_variable(variable, name)  # type: ignore[no-untyped-call]
        backend.set_variables({name: encoded}, {name} if is_order else set(), _Unwritten())

    try:
        try:
            create(variable)
        except (TypeError, ValueError, OverflowError):
            if is_order or not variable.encoding.keys() & {"dtype", *MEANING_ATTRIBUTES}:
                raise
            create(widened(path, variable))
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise TxstoreError(f"Cannot create {path!r}: {error}") from error


def widened(path: str, variable: xr.Variable) -> xr.Variable:
    """Without the parts of its encoding that could change a value. It keeps its chunks and compressors."""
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
    if variable.dtype.kind in "mM":  # so fine that any later time fits too
        unit = _UNITS.get(np.datetime_data(variable.dtype)[0], "seconds")
        variable = _without(variable, ("calendar",))
        variable.encoding |= {"dtype": "int64", "units": unit + " since 1970-01-01" * (variable.dtype.kind == "M")}
    elif was_time:
        variable.encoding |= {"dtype": "int64", "units": "microseconds since 1970-01-01"}
    if is_dask_array(variable.data) and variable.dtype.kind in "SU":
        text = np.broadcast_to(np.array(b"" if variable.dtype.kind == "S" else "", object), variable.shape)
        variable = xr.Variable(variable.dims, text, variable.attrs, _with_regular_chunks(variable).encoding)
    return variable


def times_read_back(times: Any, numbers: Any, stored: ArrayInfo) -> bool:
    """Whether floats give the very same times again depends on how xarray does its arithmetic."""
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


def _format_of_codecs(variable: xr.Variable, default: int) -> int:
    """A variable that was read from one Zarr format remembers codecs which the other does not take."""
    chains = [variable.encoding.get(key) for key in _CODECS]
    codecs = [codec for chain in chains for codec in (chain if isinstance(chain, tuple | list) else [chain])]
    if any(hasattr(codec, "codec_id") for codec in codecs):
        return 2
    return 3 if any(hasattr(codec, "to_dict") for codec in codecs) else default


def _with_regular_chunks(variable: xr.Variable) -> xr.Variable:
    """xarray takes the chunk shape from Dask's blocks, and refuses them if they are uneven or empty."""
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
    """The caller has cleared the way."""

    __slots__ = ()

    def array_keys(self) -> tuple[str, ...]:
        return ()


class _Unwritten:
    """Stands in for xarray's ArrayWriter."""

    def add(self, source: Any, target: zarr.Array[Any], region: Any = None) -> None:
        pass
