"""Makes the Zarr v3 metadata of arrays that come with none: a file's chunks as they are, or a copy of its values."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from txstore._format.keys import Coords
from txstore._model.array_info import ArrayInfo
from txstore._model.codecs import named
from txstore._model.dtypes import DType, NoV3FormError, mask_attribute
from txstore._model.metadata import Metadata
from txstore._model.v2_to_v3 import convert_array

COPIED_CHUNK_BYTES = 4 << 20
"""About how large chunks are made where nothing suggests a shape."""

Codecs = Sequence[Mapping[str, Any]]


def describe_chunks(
    values: ArrayInfo, dtype: DType, chunk_shape: Coords, fill: Any, codecs: Codecs, v3_codecs: Codecs | None = None
) -> ArrayInfo:
    """Describe chunks of a type and byte order, with codecs as Zarr v2 lists filters, or else as v3 has them.

    Raises NoV3FormError if Zarr cannot read them as they are.
    """
    spelled = "|O" if dtype.kind == "T" else dtype.str
    form = _encoding_fields(spelled, json.dumps([codecs, v3_codecs, fill]), len(values.shape))
    attributes = dict(values.attributes)
    # xarray takes only its own spelling of a mask, and only for numbers.
    declared = attributes.pop("_FillValue", None)
    if values.dtype.kind in "iuf" and (masks := values.meaning.get("_FillValue")):
        attributes["_FillValue"] = mask_attribute(masks[0])
    elif values.dtype.kind == "f" and declared is not None:
        attributes["_FillValue"] = mask_attribute(math.nan)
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


@lru_cache(maxsize=256)
def _encoding_fields(dtype: str, encoding: str, rank: int) -> dict[str, Any]:
    """Return the fields of a v3 document that say how chunks are encoded. Most files of a series share them."""
    codecs, v3_codecs, fill = json.loads(encoding)
    v2 = {"shape": [1] * rank, "chunks": [1] * rank, "dtype": dtype, "filters": codecs, "fill_value": fill}
    document, recoder = convert_array(Metadata("array", 2, v2), mask_fill_value=False)
    if recoder is not None:
        raise NoV3FormError(recoder.reason)
    return document | ({"codecs": v3_codecs} if v3_codecs else {})
