"""A Zarr v2 array's metadata in v3, so that its values read the same, and xarray masks the same ones."""

from __future__ import annotations

import base64
import contextlib
import struct
from typing import Any

import numpy as np

from txstore._model.codecs import named
from txstore._model.dtypes import DType, data_type, fill_value, mask_attribute, parse_dtype, parse_number
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE, Metadata
from txstore._model.v2_codecs import Recoder, translate_codecs

_NCZARR_FIELDS = ("_nczarr_array", "_nczarr_attr")


def convert_array(array: Metadata, mask_fill_value: bool | None) -> tuple[dict[str, Any], Recoder | None]:
    """Return the v3 document, and what must be done to each chunk, if anything.

    xarray masks with `fill_value` in v2, and with the attribute `_FillValue` in v3. `mask_fill_value` says whether
    the one becomes the other. None does that for the arrays that xarray can open: those with dimension names.
    """
    document, attributes = array.document, dict(array.attributes)
    dtype, chunk_shape = parse_dtype(document["dtype"]), array.chunk_shape or ()
    chain, order = array.codecs, document.get("order", "C")
    if order not in ("C", "F"):
        raise ValueError(f"the order {order!r} is neither 'C' nor 'F'")
    codecs, recoder = translate_codecs(chain, dtype, chunk_shape, order)
    fill = document.get("fill_value")
    if dtype.kind != "O":
        type_name = data_type(dtype)
    elif chain[0].name == "vlen-bytes":
        type_name, fill = "variable_length_bytes", _as_base64(fill)
    else:
        type_name = "string"
    converted = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": document["shape"],
        "data_type": type_name,
        "chunk_grid": named("regular", chunk_shape=list(chunk_shape)),
        "chunk_key_encoding": named("default", separator="/"),
        "fill_value": fill_value(fill, dtype),
        "codecs": codecs,
        "attributes": attributes,
    }
    names = attributes.get(DIMENSIONS_ATTRIBUTE, _nczarr_dimensions(array))
    if mask_fill_value or names is not None:
        mask = None if mask_fill_value is False else fill
        if dtype.kind in "biufc":
            _set_mask(attributes, mask, dtype)
        elif dtype.kind == "U" or type_name == "string":
            _set_text_mask(attributes, mask)
        else:  # xarray has no way to mask these in v3
            attributes.pop("_FillValue", None)
    # Names that do not fit would make a v3 array unreadable.
    if isinstance(names, list) and len(names) == len(chunk_shape) and all(isinstance(name, str) for name in names):
        converted["dimension_names"] = names
        # xarray hides these in v2, and would show them in v3.
        for name in [name for name in attributes if name == DIMENSIONS_ATTRIBUTE or name.lower() in _NCZARR_FIELDS]:
            del attributes[name]
    return converted, recoder


def _nczarr_dimensions(array: Metadata) -> list[str] | None:
    """NCZarr gives each dimension's full path. Its releases differ in where they put these, and under which name."""
    for name, field in (array.document | array.attributes).items():
        if name.lower() == "_nczarr_array" and isinstance(field, dict):
            paths = field.get("dimrefs", field.get("dimension_references"))
            if isinstance(paths, list):
                return [path.rpartition("/")[2] for path in paths]
    return None


def _set_mask(attributes: dict[str, Any], fill: Any, dtype: DType) -> None:
    declared = attributes.pop("_FillValue", None)
    mask = parse_number(fill, dtype)
    if mask is None:
        with contextlib.suppress(ValueError, TypeError, OverflowError, struct.error):  # it matches no value anyway
            mask = parse_number(declared, dtype)
    if mask is not None:
        attributes["_FillValue"] = mask_attribute(mask)


def _set_text_mask(attributes: dict[str, Any], fill: Any) -> None:
    """Mask text with `missing_value`, since a `_FillValue` that xarray cannot decode stops it opening the whole group.

    A blank mask is dropped. Most writers give one to all text, and blank text is not mistaken for data.
    """
    declared = attributes.pop("_FillValue", None)
    mask = declared if fill is None else fill
    if isinstance(mask, str) and mask.strip():
        others = attributes.get("missing_value")
        attributes["missing_value"] = mask if others in (None, mask) else [*np.ravel(others).tolist(), mask]


def _as_base64(fill: Any) -> str:
    return base64.b64encode(base64.b64decode(fill)).decode() if isinstance(fill, str) else ""
