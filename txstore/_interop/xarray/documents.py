"""Stored arrays and virtual variables, both described as Zarr v3 metadata documents so that they can be compared."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends.zarr import encode_zarr_attr_value
from zarr.buffer import default_buffer_prototype

from txstore._errors import TxstoreError
from txstore._format.metadata import MEANING_ATTRIBUTES, Metadata
from txstore._interop.metadata.v2_types import mask_attribute, parse_number

Document = dict[str, Any]


def describe_stored(array: zarr.Array[Any]) -> Document:
    """Of a Zarr v2 array this gives only what xarray sees: the shape, the dimensions and the attributes."""
    if array.metadata.zarr_format == 3:
        return _document(array.metadata)
    attributes = array.attrs.asdict()
    if array.fill_value is not None and array.dtype.kind in "iuf":
        attributes["_FillValue"] = array.fill_value
    dimensions = attributes.pop("_ARRAY_DIMENSIONS", None)
    return {"zarr_format": 2, "shape": list(array.shape), "dimension_names": dimensions, "attributes": attributes}


def describe_virtual(path: str, variable: xr.Variable) -> Document:
    """The variable, not its ManifestArray, has the dimensions and the attributes."""
    document = _document(variable.data.metadata)
    _check_grid(path, document, variable.data.manifest.shape_chunk_grid)
    attributes = {key: variable.encoding[key] for key in MEANING_ATTRIBUTES if variable.encoding.get(key) is not None}
    attributes = json_attributes(path, attributes | variable.attrs)
    fill = attributes.pop("_FillValue", _lost_mask(variable, document))
    if (mask := parse_mask(path, fill, variable.dtype)) is not None:
        attributes["_FillValue"] = mask_attribute(mask)
    return document | {
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "dimension_names": [str(dimension) for dimension in variable.dims],
        "attributes": attributes,
    }


def json_attributes(path: str, attributes: Mapping[Any, Any]) -> dict[str, Any]:
    encoded = {}
    for key, value in attributes.items():
        if key != "_FillValue":
            try:
                value = json.loads(json.dumps(encode_zarr_attr_value(value)))  # type: ignore[no-untyped-call]
            except (TypeError, ValueError):
                raise TxstoreError(
                    f"The attribute {key!r} of {path or '/'!r} is {value!r}, which JSON cannot hold. "
                    "Convert it to text or numbers, or drop it."
                ) from None
        encoded[key] = value
    return encoded


def parse_mask(path: str, fill: Any, dtype: np.dtype[Any]) -> complex | None:
    """The stored number that marks missing data. None if `fill` masks nothing, or would stop xarray from opening."""
    if dtype.kind not in "biufc":
        return None
    try:
        return parse_number(np.asarray(fill).tolist(), dtype)
    except (TypeError, ValueError) as error:
        raise TxstoreError(f"The _FillValue of {path!r} is {fill!r}. Set it to one {dtype} number.") from error


def with_inherited_units(document: Document, name: str, group: Mapping[str, Mapping[str, Any]]) -> Document:
    """In CF, time bounds take their units from the variable that names them. `group` has each variable's attributes.

    Bounds are often references while their times are loaded and encoded anew, so the units have to be spelled out.
    """
    for owner in group.values():
        if name in (owner.get("bounds"), owner.get("climatology")) and "since" in str(owner.get("units")):
            inherited = {key: owner[key] for key in ("units", "calendar") if key in owner}
            return document | {"attributes": inherited | document.get("attributes", {})}
    return document


def _document(metadata: Any) -> Document:
    return dict(json.loads(metadata.to_buffer_dict(default_buffer_prototype())["zarr.json"].to_bytes()))


def _check_grid(path: str, document: Document, manifest_grid: tuple[int, ...]) -> None:
    grid = Metadata("array", 3, document).grid_shape
    is_scalar = grid == () and manifest_grid == (1,)
    if grid != manifest_grid and not is_scalar and math.prod(document["shape"]):
        raise TxstoreError(
            f"The manifest of {path!r} has a grid of {manifest_grid} chunks, but the array's shape needs {grid}. "
            "That happens when files that end in a partial chunk are joined. Load this variable and write its values."
        )


def _lost_mask(variable: xr.Variable, document: Document) -> Any:
    """The `_FillValue` of a variable that came through kerchunk, which keeps it only as Zarr's fill value.

    Elsewhere a fill value masks nothing, so it is taken for a mask only where it can hardly be anything else: in
    netCDF3 data, which VirtualiZarr 2.5 reads through kerchunk, and in packed data.
    """
    fill, dtype = variable.data.metadata.fill_value, variable.dtype
    if dtype.kind not in "iuf" or fill == 0 or np.isnan(fill):
        return None
    if document["codecs"] == [{"name": "bytes", "configuration": {"endian": "big"}}]:
        return fill
    if dtype.kind in "iu" and "scale_factor" in variable.attrs:
        netcdf_default = np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min + 1
        return None if fill == netcdf_default else fill
    return None
