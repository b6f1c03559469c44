"""Creates the arrays of new variables exactly as xarray's `to_zarr` does, and leaves their data to the caller."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import xarray as xr
import zarr
from xarray.backends import ZarrStore

from txstore._errors import TxstoreError
from txstore._format.keys import join
from txstore._interop.xarray.blocks import Target, ValueWrite, is_dask_array
from txstore._interop.xarray.documents import describe_stored, json_attributes
from txstore._interop.xarray.values import PACKING, Converter


def create_arrays(
    group: zarr.Group, variables: dict[str, xr.Variable], given_encodings: Collection[str]
) -> list[ValueWrite]:
    """xarray refuses an unknown encoding key only for the variables in `given_encodings`."""
    backend = ZarrStore(group, mode="a", safe_chunks=False, use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)
    writes = []
    for name, variable in variables.items():
        path = join(group.path, name)
        json_attributes(path, variable.attrs)
        variable = _with_regular_chunks(variable)
        if group.metadata.zarr_format == 3 and name not in given_encodings:
            variable = _without_v2_codecs(variable)
        created = _Created()
        try:
            encoded = backend.encode_variable(variable, name)  # type: ignore[no-untyped-call]
            backend.set_variables({name: encoded}, given_encodings, created)
        except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
            raise TxstoreError(f"Cannot create {path!r}: {error}") from error
        array, data, convert = created.array, created.data, None
        if _may_not_fit(variable, array):
            data, may_round = variable.data, name in given_encodings or any(key in variable.encoding for key in PACKING)
            convert = Converter(path, array.dtype, describe_stored(array)["attributes"], may_round=may_round)
        keep_empty = bool(variable.encoding.get("write_empty_chunks"))
        writes.append(ValueWrite(Target(path, array.shape, (0,) * array.ndim, convert, keep_empty), data))
    return writes


def _may_not_fit(variable: xr.Variable, array: zarr.Array[Any]) -> bool:
    """The encoding may be that of the first of several files, and xarray would wrap the values that overflow it."""
    if array.dtype.kind not in "iu" or any(key in variable.attrs for key in PACKING):
        return False
    if variable.dtype.kind in "mM":
        return is_dask_array(variable.data)
    return variable.dtype.kind in "iuf" and variable.dtype != array.dtype


def _without_v2_codecs(variable: xr.Variable) -> xr.Variable:
    """A variable that was read from Zarr v2 remembers codecs which v3 does not take."""
    chains = [variable.encoding.get(key) for key in ("compressors", "filters")]
    if any(hasattr(codec, "codec_id") for chain in chains if isinstance(chain, tuple | list) for codec in chain):
        variable = variable.copy(deep=False)
        for key in ("compressor", "compressors", "filters", "serializer"):
            variable.encoding.pop(key, None)
    return variable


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


class _Created:
    """Stands in for xarray's ArrayWriter, to be handed the new array and its encoded data."""

    def add(self, source: Any, target: zarr.Array[Any], region: Any = None) -> None:
        self.data, self.array = source, target
