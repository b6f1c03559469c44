"""A scanned variable as an incoming array."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numcodecs
import numpy as np

from txstore._format.keys import Coords
from txstore._formats.files.contents import Layout
from txstore._formats.files.kinds import parse
from txstore._formats.files.scan import Job, Scanned
from txstore._model.array_info import ArrayInfo
from txstore._model.codecs import named
from txstore._model.dtypes import NoV3FormError, mask_attribute
from txstore._model.metadata import Metadata
from txstore._model.route import with_item
from txstore._model.untrusted import reading
from txstore._model.v2_to_v3 import convert_array
from txstore._storage.input_files import File

_LARGEST_UNCUT_BYTES = 32 << 20
_COPIED_CHUNK_BYTES = 4 << 20
_ONLY_IN_FILES = ("_ARRAY_DIMENSIONS",)


@dataclass(frozen=True)
class FileValues:
    """A variable's numbers, read from its file when they are asked for."""

    job: Job
    variable: Scanned

    @property
    def shape(self) -> Coords:
        return self.variable.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self[(slice(None),) * self.ndim]

    def __getitem__(self, selection: tuple[Any, ...]) -> Any:
        selection = tuple(part for part in selection if part is not ...)
        spans = tuple(part if isinstance(part, slice) else slice(part.min(), part.max() + 1) for part in selection)
        file = File(self.job.storage, self.job.name)
        with reading(f"{self.variable.path!r} in {file}"), parse(file) as contents:
            [variable] = (each for each in contents.variables if each.path == self.variable.path)
            values = np.asarray(variable.read(spans[1:]))[None] if self.variable.gains_step else variable.read(spans)
        within = tuple(slice(None) if isinstance(part, slice) else part - part.min() for part in selection)
        return np.asarray(values)[(*within, ...)].astype(native(self.variable.dtype))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def cut_into_steps(variable: Scanned, layout: Layout, along: str | None, stored_chunk: int | None) -> Layout:
    """Uncompressed chunks can be cut anywhere on their first axis. Then files of any length line up."""
    chunk_shape = layout.chunk_shape
    axis = (
        variable.dimensions.index(along)
        if along in variable.dimensions
        else next((at for at, size in enumerate(chunk_shape) if size > 1), 0)
    )
    chunk_bytes = math.prod(chunk_shape) * variable.dtype.itemsize
    is_cuttable = not (layout.codecs or layout.v3_codecs or len(layout.short)) and math.prod(chunk_shape[:axis]) == 1
    if not is_cuttable or (along not in variable.dimensions and chunk_bytes <= _LARGEST_UNCUT_BYTES):
        return layout
    old = chunk_shape[axis]
    if along in variable.dimensions:
        new = stored_chunk if stored_chunk and not old % stored_chunk else 1
    else:
        most = max(_COPIED_CHUNK_BYTES * old // chunk_bytes, 1)
        new = max(size for size in range(1, min(most, old) + 1) if not old % size)
    parts, part_bytes = old // new, chunk_bytes * new // old
    number = np.tile(np.arange(parts), len(layout.coords))
    coords = np.repeat(layout.coords, parts, axis=0)
    coords[:, axis] = coords[:, axis] * parts + number
    kept = coords[:, axis] * new < variable.shape[axis]
    offsets = (np.repeat(layout.offsets, parts) + number * part_bytes)[kept]
    lengths = np.full(len(offsets), part_bytes)
    return replace(
        layout, chunk_shape=with_item(chunk_shape, axis, new), coords=coords[kept], offsets=offsets, lengths=lengths
    )


def padded_chunk(data: bytes, layout: Layout, dtype: np.dtype[Any]) -> bytes:
    codecs = [numcodecs.get_codec(codec) for codec in layout.codecs]
    for codec in reversed(codecs):
        data = bytes(codec.decode(data))
    data = data.ljust(math.prod(layout.chunk_shape) * dtype.itemsize, b"\0")
    for codec in codecs:
        data = bytes(codec.encode(data))
    return data


def describe_values(path: str, variable: Scanned, inherited: Mapping[str, Any]) -> ArrayInfo:
    attributes = {**inherited, **attributes_of(variable.attributes)}
    return ArrayInfo(path, variable.dimensions, variable.shape, native(variable.dtype), attributes)


def describe_chunks(values: ArrayInfo, dtype: np.dtype[Any], layout: Layout) -> ArrayInfo | str:
    """Or else why Zarr cannot read them."""
    form = _zarr_form(dtype.str, json.dumps([layout.codecs, layout.v3_codecs, layout.fill]), len(values.shape))
    return form if isinstance(form, str) else _described(values, form, layout.chunk_shape)


def describe_copy(values: ArrayInfo, chunk_shape: Coords | None) -> ArrayInfo:
    """An array for these values, with zarr's default codecs."""
    dtype, is_text = values.dtype, values.dtype.kind == "T"
    fill = values.masks[0] if values.masks and dtype.kind in "iuf" else math.nan if dtype.kind == "f" else None
    codecs = [*([{"id": "vlen-utf8"}] if is_text else []), {"id": "zstd", "level": 0}]
    form = _zarr_form("|O" if is_text else dtype.str, json.dumps([codecs, None, fill]), len(values.shape))
    assert not isinstance(form, str)
    chunks = [max(size, 1) for size in chunk_shape or values.shape]
    while (
        math.prod(chunks) * dtype.itemsize > _COPIED_CHUNK_BYTES * (1 if chunk_shape is None else 8) and max(chunks) > 1
    ):
        longest = chunks.index(max(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return _described(values, form, tuple(chunks))


@lru_cache(maxsize=1024)
def attributes_of(text: str) -> dict[str, Any]:
    return {name: value for name, value in json.loads(text).items() if name not in _ONLY_IN_FILES}


@lru_cache(maxsize=256)
def _zarr_form(dtype: str, encoding: str, rank: int) -> dict[str, Any] | str:
    """The fields of a v3 document that say how chunks are encoded."""
    codecs, v3_codecs, fill = json.loads(encoding)
    v2 = {"shape": [1] * rank, "chunks": [1] * rank, "dtype": dtype, "filters": codecs, "fill_value": fill}
    try:
        document, recoder = convert_array(Metadata("array", 2, v2), mask_fill_value=False)
    except (NoV3FormError, ValueError) as reason:
        return str(reason).partition(". ")[0]
    return recoder.reason if recoder else document | ({"codecs": v3_codecs} if v3_codecs else {})


def _described(values: ArrayInfo, form: Mapping[str, Any], chunk_shape: Coords) -> ArrayInfo:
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
