"""Makes the Zarr v3 metadata of arrays that come with none: a file's chunks as they are, or a copy of its values."""

from __future__ import annotations

import base64
import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from txstore._format.keys import Coords
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import TEXT_MASK
from txstore._model.codecs import FILE_CODECS, GRIB, SHARDING, Codec, named, v2_chain
from txstore._model.dtypes import DType, NoV3FormError, mask_attribute, parse_number
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE, Metadata
from txstore._model.v2_to_v3 import convert_array

COPIED_CHUNK_BYTES = 4 << 20
"""About how large chunks are made where nothing suggests a shape."""

Codecs = Sequence[Mapping[str, Any]]


def describe_chunks(
    values: ArrayInfo, dtype: DType, chunk_shape: Coords, fill: Any, codecs: Codecs, order: Coords | None = None
) -> ArrayInfo:
    """Describe chunks of a type and byte order, with codecs as Zarr v2 lists filters, and their axes in some order.

    Raises NoV3FormError if Zarr cannot read them as they are.
    """
    spelled = "|O" if dtype.kind == "T" else dtype.descr if dtype.names else dtype.str
    form = _encoding_fields(json.dumps([spelled, codecs, order, _v2_fill(fill)]), len(values.shape))
    attributes = _with_zarrs_mask(values)
    document = {
        **form,
        "shape": list(values.shape),
        "chunk_grid": named("regular", chunk_shape=list(chunk_shape)),
        "dimension_names": list(values.dimensions),
        "attributes": attributes,
    }
    return replace(values, attributes=attributes, metadata=Metadata("array", 3, document, attributes))


def describe_copy(values: ArrayInfo, chunk_shape: Coords | None) -> ArrayInfo:
    """Describe an array for some values, with zarr's default codecs. Chunks that would be huge are halved."""
    dtype = values.dtype
    fill = values.masks[0] if values.masks and dtype.kind in "iuf" else math.nan if dtype.kind == "f" else None
    codecs: Codecs = [*([{"id": "vlen-utf8"}] if dtype.kind == "T" else []), {"id": "zstd", "level": 0}]
    most_bytes = COPIED_CHUNK_BYTES if chunk_shape is None else 8 * COPIED_CHUNK_BYTES
    chunks = [max(size, 1) for size in chunk_shape or values.shape]
    while math.prod(chunks) * dtype.itemsize > most_bytes and max(chunks) > 1:
        longest = chunks.index(max(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return describe_chunks(values, dtype, tuple(chunks), fill, codecs)


def describe_reshaped(array: ArrayInfo) -> ArrayInfo:
    """Bring an array's metadata up to date, after it was given other dimensions, with any new ones in front."""
    old = array.metadata
    assert old is not None and old.chunk_shape is not None
    count = len(array.shape) - len(old.chunk_shape)
    chunk_shape, names = [*[1] * count, *old.chunk_shape], list(array.dimensions)
    attributes = old.attributes | {name: array.attributes[name] for name in array.attributes.keys() & {"coordinates"}}
    if old.zarr_format == 2 or DIMENSIONS_ATTRIBUTE in attributes:
        attributes[DIMENSIONS_ATTRIBUTE] = names
    fields: dict[str, Any] = {"chunks": chunk_shape}
    if old.zarr_format == 3:
        codecs = _with_leading_axes(old.codecs, count)
        fields = {"chunk_grid": named("regular", chunk_shape=chunk_shape), "dimension_names": names, "codecs": codecs}
    metadata = replace(old, document=old.document | fields).with_shape(array.shape).with_attributes(attributes)
    return ArrayInfo.of(array.path, metadata, array.inherited_units)


def _with_leading_axes(chain: Sequence[Codec], count: int) -> list[dict[str, Any]]:
    described = []
    for codec in chain:
        settings = dict(codec.settings)
        if codec.name == "transpose":
            settings["order"] = [*range(count), *(axis + count for axis in settings["order"])]
        elif codec.name == SHARDING:
            settings["chunk_shape"] = [*[1] * count, *settings["chunk_shape"]]
            settings["codecs"] = _with_leading_axes(codec.inner, count)
            settings["index_codecs"] = _with_leading_axes(codec.of_index, count)
        described.append(
            {"name": codec.spelled, "configuration": settings}
            if settings or "." in codec.spelled
            else {"name": codec.spelled}
        )
    return described


def _v2_fill(fill: Any) -> Any:
    if isinstance(fill, complex):
        return [fill.real, fill.imag]
    return base64.b64encode(fill).decode() if isinstance(fill, bytes) else fill


def _with_zarrs_mask(values: ArrayInfo) -> dict[str, Any]:
    """Return an array's attributes with its `_FillValue` in the one spelling that xarray takes, or else without."""
    attributes, kind = dict(values.attributes), values.dtype.kind
    declared = attributes.pop("_FillValue", None)
    if declared is None:
        return attributes
    if kind in "iuf" and (masks := values.meaning.get("_FillValue")):
        attributes["_FillValue"] = mask_attribute(masks[0])
    elif kind == "f":
        attributes["_FillValue"] = mask_attribute(math.nan)
    elif kind == "c":
        with contextlib.suppress(TypeError, ValueError):  # it then matches no value
            attributes["_FillValue"] = mask_attribute(complex(parse_number(declared, values.dtype) or 0))
    elif kind in "ST" and isinstance(declared, str):
        attributes[TEXT_MASK] = declared
    return attributes


@lru_cache(maxsize=256)
def _encoding_fields(encoding: str, rank: int) -> dict[str, Any]:
    """Return the fields of a v3 document that say how chunks are encoded. Most files of a series share them."""
    dtype, codecs, order, fill = json.loads(encoding)
    chain = v2_chain({"filters": codecs})
    filters = [codec.in_v2() for codec in chain if codec.name not in FILE_CODECS]
    v2 = {"shape": [1] * rank, "chunks": [1] * rank, "dtype": dtype, "filters": filters, "fill_value": fill}
    document, recoder = convert_array(Metadata("array", 2, v2), mask_fill_value=False)
    if recoder is not None:
        raise NoV3FormError(recoder.reason)
    # Our own codecs come before any other. GRIB's makes the bytes, and TIFF's take them.
    own = [named(codec.name, **codec.settings) for codec in chain if codec.name in FILE_CODECS]
    to_bytes, *others = document["codecs"]
    v3_codecs = own if any(codec.name == GRIB for codec in chain) else [to_bytes, *own, *others]
    is_in_order = order is None or order == sorted(order)
    return document | {"codecs": v3_codecs if is_in_order else [named("transpose", order=order), *v3_codecs]}
