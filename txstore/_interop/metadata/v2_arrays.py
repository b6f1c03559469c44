"""A Zarr v2 array's metadata in v3, so that its values read the same, and xarray masks the same ones."""

from __future__ import annotations

import base64
import contextlib
import struct
from typing import Any

from txstore._format.metadata import DIMENSIONS_ATTRIBUTE, Metadata
from txstore._interop.metadata.v2_codecs import Recoder, codec_chain, translate_codecs
from txstore._interop.metadata.v2_types import (
    DType,
    data_type,
    fill_value,
    mask_attribute,
    named,
    parse_dtype,
    parse_number,
)


def convert_array(array: Metadata, mask_fill_value: bool | None) -> tuple[dict[str, Any], Recoder | None]:
    """The v3 document, and what must be done to each chunk, if anything.

    xarray masks with `fill_value` in v2, and with the attribute `_FillValue` in v3. `mask_fill_value` says whether
    the one becomes the other. None does that for the arrays that xarray can open: those with dimension names.
    """
    document, attributes = array.document, dict(array.attributes)
    dtype, chunk_shape = parse_dtype(document["dtype"]), array.chunk_shape or ()
    chain, order = codec_chain(document), document.get("order", "C")
    if order not in ("C", "F"):
        raise ValueError(f"the order {order!r} is neither 'C' nor 'F'")
    codecs, recoder = translate_codecs(chain, dtype, chunk_shape, order)
    fill = document.get("fill_value")
    if dtype.kind != "O":
        type_name = data_type(dtype)
    elif chain[0]["id"] == "vlen-bytes":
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
    if mask_fill_value or DIMENSIONS_ATTRIBUTE in attributes:
        _set_mask(attributes, None if mask_fill_value is False else fill, dtype)
    if (names := v2_dimension_names(array)) is not None:
        converted["dimension_names"] = names
        del attributes[DIMENSIONS_ATTRIBUTE]
    return converted, recoder


def v2_dimension_names(array: Metadata) -> list[str] | None:
    """The names of the axes, unless they are absent or do not fit, which would make a v3 array unreadable."""
    names = array.attributes.get(DIMENSIONS_ATTRIBUTE)
    fits = isinstance(names, list) and len(names) == len(array.shape or ()) and all(isinstance(n, str) for n in names)
    return names if fits else None


def _set_mask(attributes: dict[str, Any], fill: Any, dtype: DType) -> None:
    # A `_FillValue` that xarray cannot decode stops it opening the whole group, so only numbers get one.
    declared = attributes.pop("_FillValue", None)
    if dtype.kind not in "biufc":
        return
    mask = parse_number(fill, dtype)
    if mask is None:
        with contextlib.suppress(ValueError, TypeError, OverflowError, struct.error):  # it matches no value anyway
            mask = parse_number(declared, dtype)
    if mask is not None:
        attributes["_FillValue"] = mask_attribute(mask)


def _as_base64(fill: Any) -> str:
    return base64.b64encode(base64.b64decode(fill)).decode() if isinstance(fill, str) else ""
