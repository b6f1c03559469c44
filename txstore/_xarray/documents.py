"""The Zarr metadata of virtual variables, and attributes as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from zarr.buffer import default_buffer_prototype

from txstore._errors import TxstoreError
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.dtypes import mask_attribute, parse_number
from txstore._model.metadata import Metadata
from txstore._upstream import encode_zarr_attr_value
from txstore._xarray.manifests import is_empty

Document = dict[str, Any]


def describe_virtual(path: str, variable: xr.Variable) -> Document:
    """Return a virtual variable's document. The variable, not its ManifestArray, has the names and attributes."""
    document = _document(variable.data.metadata)
    if not is_empty(variable.data.manifest):  # for a variable that was never written, the parser makes up a grid
        _check_grid(path, document, variable.data.manifest.shape_chunk_grid)
    attributes = {key: variable.encoding[key] for key in MEANING_ATTRIBUTES if variable.encoding.get(key) is not None}
    attributes = json_attributes(path, attributes | variable.attrs)
    fill = attributes.pop("_FillValue", None)
    if (mask := _parse_mask(path, fill, variable.dtype)) is not None:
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


def _parse_mask(path: str, fill: Any, dtype: np.dtype[Any]) -> complex | None:
    """Return the stored number that marks missing data.

    None if `fill` masks nothing, or would stop xarray from opening.
    """
    if dtype.kind not in "biufc":
        return None
    try:
        return parse_number(np.asarray(fill).tolist(), dtype)
    except (TypeError, ValueError) as error:
        raise TxstoreError(f"The _FillValue of {path!r} is {fill!r}. Set it to one {dtype} number.") from error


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
