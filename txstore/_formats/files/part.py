"""A scanned file as the writer takes it: with the repository's paths, and Zarr's metadata for its chunks."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numcodecs
import numpy as np

from txstore._api.door import SessionDataset
from txstore._formats.files.kinds import parse
from txstore._formats.files.scan import Job
from txstore._formats.files.variables import Chunking, FileVariable, Sliceable, variables_of
from txstore._ingest.destination import Destination
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import inherited_units
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.dtypes import DType, NoV3FormError
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE
from txstore._model.new_arrays import COPIED_CHUNK_BYTES, describe_chunks
from txstore._model.part import Part, Variable
from txstore._model.route import with_item
from txstore._model.untrusted import reading
from txstore._model.values import Values
from txstore._storage.input_files import File

_LARGEST_STATIC_COPY = 64 << 20
_LARGEST_UNCUT_BYTES = 32 << 20


@dataclass(eq=False, kw_only=True)
class FilePart(Part):
    url: str
    identity: str
    """Differs if the file, or what is asked of it, does."""
    job: Job
    is_file: bool = True

    def offer(self, scan: Part, destination: Destination, stored: SessionDataset, label: Any, may_copy: bool) -> None:
        """Take on the groups and variables of the file's scan. `label` is for a file that has none of its own."""
        self.groups = {destination.path(path): group for path, group in scan.groups.items()}
        along, variables = self.job.along, variables_of(scan)
        inherited = inherited_units({path: variable.info.attributes for path, variable in variables.items()})
        for path, variable in variables.items():
            info = variable.info
            attributes = {**inherited[path], **info.attributes} if path in inherited else info.attributes
            # So that no one file must outlive the others, what they all share is not left in it.
            is_shared = along is not None and along not in info.dimensions
            is_copied = is_shared and may_copy and math.prod(info.shape) * info.dtype.itemsize <= _LARGEST_STATIC_COPY
            offered = replace(
                variable,
                info=replace(info, path=destination.path(path), attributes=attributes),
                values=Sliceable(info.shape, partial(self._read, variable))
                if variable.values is None
                else variable.values,
                why_copied=variable.why_copied if variable.role == "data" and not is_copied else None,
            )
            self.add(offered if is_copied else self._with_chunks(offered, stored.member(offered.info.path)))

        if along is not None and variables and not any(variable.role == "labels" for variable in variables.values()):
            labels = np.array([label], object if hasattr(label, "year") else None)
            self.add(Variable(ArrayInfo(destination.path(along), (along,), (1,), labels.dtype, {}), labels))

    def fetch(self, path: str, refs: ChunkRefs) -> Iterator[ChunkRefs]:
        """Pad the chunks that end early, such as the last strip of a TIFF image. All others stay references."""
        variable = self.variables[path]
        assert isinstance(variable, FileVariable) and variable.chunking is not None
        if variable.chunking.short and (is_short := np.isin(refs.offsets, variable.chunking.short)).any():
            short, refs, file = refs.where(is_short), refs.where(~is_short), File(self.job.storage, self.job.name)
            with reading(f"the last strip of {file}"):
                chunks = map(file.read, short.offsets.tolist(), short.lengths.tolist())
                padded = [_padded(chunk, variable.chunking, variable.file_dtype) for chunk in chunks]
            yield ChunkRefs.of_data(short.coords, padded)
        yield refs

    def _with_chunks(self, variable: FileVariable, stored: ArrayInfo | None) -> FileVariable:
        """Return a variable as chunks, if it has any that Zarr can read."""
        if variable.chunking is None:
            return variable
        chunking = _cut_into_steps(variable.info, variable.chunking, self.job.along, stored)
        try:
            info = describe_chunks(
                variable.info,
                variable.file_dtype,
                chunking.chunk_shape,
                chunking.fill,
                chunking.codecs,
                chunking.v3_codecs,
            )
        except (NoV3FormError, ValueError) as error:
            return replace(variable, why_copied=str(error).rstrip(".") if variable.role == "data" else None)
        return replace(variable, info=info, refs=replace(chunking.refs, urls=(self.url,)), chunking=chunking)

    def _read(self, scanned: FileVariable, spans: tuple[slice, ...]) -> Values:
        """Open the file again, and read some of a variable."""
        file, path = File(self.job.storage, self.job.name), scanned.info.path
        with reading(f"{path!r} in {file}"), parse(file) as opened:
            variable = opened.variables[path]
            values = variable.read(spans[1:])[None] if scanned.gains_step else variable.read(spans)
        return values.astype(scanned.info.dtype, copy=False)


def with_shared_attributes(variable: Variable) -> Variable:
    """Return a scanned variable whose attributes are held only once, however many files have equal ones."""
    return replace(variable, info=replace(variable.info, attributes=_attributes(json.dumps(variable.info.attributes))))


@lru_cache(maxsize=1024)
def _attributes(text: str) -> Mapping[str, Any]:
    return {name: value for name, value in json.loads(text).items() if name != DIMENSIONS_ATTRIBUTE}


def _cut_into_steps(info: ArrayInfo, chunking: Chunking, along: str | None, stored: ArrayInfo | None) -> Chunking:
    """Cut uncompressed chunks along their first axis, so that files of any length line up and no chunk is huge."""
    chunk_shape, refs, is_series = chunking.chunk_shape, chunking.refs, along in info.dimensions
    axis = (
        info.dimensions.index(along) if is_series else next((at for at, size in enumerate(chunk_shape) if size > 1), 0)
    )
    chunk_bytes = math.prod(chunk_shape) * info.dtype.itemsize
    is_cuttable = not (chunking.codecs or chunking.v3_codecs or chunking.short) and math.prod(chunk_shape[:axis]) == 1
    if not is_cuttable or (not is_series and chunk_bytes <= _LARGEST_UNCUT_BYTES):
        return chunking

    old = chunk_shape[axis]
    if not is_series:
        most = max(COPIED_CHUNK_BYTES * old // chunk_bytes, 1)
        new = max(size for size in range(1, min(most, old) + 1) if not old % size)
    elif stored and stored.grid.chunk_shape and along in stored.dimensions:
        stored_chunk = stored.grid.chunk_shape[stored.dimensions.index(along)]
        new = 1 if old % stored_chunk else stored_chunk
    else:
        new = 1
    if new == old:
        return chunking
    pieces, piece_bytes = old // new, chunk_bytes * new // max(old, 1)
    piece = np.tile(np.arange(pieces), len(refs))
    coords = np.repeat(refs.coords, pieces, axis=0)
    coords[:, axis] = coords[:, axis] * pieces + piece
    offsets = np.repeat(refs.offsets, pieces) + piece * piece_bytes
    refs = ChunkRefs.in_file("", coords, offsets, np.full(len(offsets), piece_bytes))
    refs = refs.where(coords[:, axis] * new < info.shape[axis])
    return replace(chunking, chunk_shape=with_item(chunk_shape, axis, new), refs=refs)


def _padded(data: bytes, chunking: Chunking, dtype: DType) -> bytes:
    codecs = [numcodecs.get_codec(codec) for codec in chunking.codecs]
    for codec in reversed(codecs):
        data = bytes(codec.decode(data))
    data = data.ljust(math.prod(chunking.chunk_shape) * dtype.itemsize, b"\0")
    for codec in codecs:
        data = bytes(codec.encode(data))
    return data
