"""A scanned file as the writer takes it: with the repository's paths, and Zarr's metadata for its chunks."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._formats.files.readings import padded_chunks, read_variable
from txstore._formats.files.variables import Chunking, FileVariable, Sliceable, Spans, variables_of
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._ingest.destination import Destination
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import inherited_units
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.dtypes import NoV3FormError
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE
from txstore._model.new_arrays import COPIED_CHUNK_BYTES, describe_chunks
from txstore._model.part import Part, Variable
from txstore._model.route import with_item
from txstore._model.untrusted import reading
from txstore._model.values import Values

_LARGEST_STATIC_COPY = 64 << 20
_LARGEST_UNCUT_BYTES = 32 << 20


@dataclass(eq=False, kw_only=True)
class FilePart(Part):
    url: str
    identity: str
    """Differs if the file, or what is asked of it, does."""
    along: str | None
    place: Place
    workers: Workers
    is_file: bool = True

    def offer(self, scan: Part, destination: Destination, stored: SessionDataset, label: Any, may_copy: bool) -> None:
        """Take on the groups and variables of the file's scan. `label` is for a file that has none of its own."""
        self.groups = {destination.path(path): group for path, group in scan.groups.items()}
        along, variables = self.along, variables_of(scan)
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
            like = stored.member(offered.info.path)
            offered = _in_the_order_of(like, offered) if along in info.dimensions else offered
            self.add(offered if is_copied else self._with_chunks(offered, like))

        if along is not None and variables and not any(variable.role == "labels" for variable in variables.values()):
            labels = np.array([label], object if hasattr(label, "year") else None)
            self.add(Variable(ArrayInfo(destination.path(along), (along,), (1,), labels.dtype, {}), labels))

    def fetch(self, path: str, refs: ChunkRefs) -> Iterator[ChunkRefs]:
        """Pad the chunks that end early, such as the last strip of a TIFF image. All others stay references."""
        variable = self.variables[path]
        assert isinstance(variable, FileVariable) and variable.chunking is not None
        if variable.chunking.short and (is_short := np.isin(refs.offsets, variable.chunking.short)).any():
            short, refs = refs.where(is_short), refs.where(~is_short)
            chunk_bytes = math.prod(variable.chunking.chunk_shape) * variable.file_dtype.itemsize
            with reading(f"the last strip of {self.name}"):
                padded = self.workers.run(
                    self.place, partial(padded_chunks, short, variable.chunking.codecs, chunk_bytes)
                )
            yield ChunkRefs.of_data(short.coords, padded)
        yield refs

    def _with_chunks(self, variable: FileVariable, stored: ArrayInfo | None) -> FileVariable:
        """Return a variable as chunks, if it has any that Zarr can read."""
        if variable.chunking is None:
            return variable
        chunking = _cut_into_steps(variable.info, variable.chunking, self.along, stored)
        try:
            info = describe_chunks(
                variable.info,
                variable.file_dtype,
                chunking.chunk_shape,
                chunking.fill,
                chunking.codecs,
                chunking.order,
            )
        except (NoV3FormError, ValueError) as error:
            return replace(
                variable, why_copied=str(error).partition(". ")[0].rstrip(".") if variable.role == "data" else None
            )
        return replace(variable, info=info, refs=replace(chunking.refs, urls=(self.url,)), chunking=chunking)

    def _read(self, scanned: FileVariable, spans: Spans) -> Values:
        """Go back to the file, and read some of a variable."""
        path, own_spans = scanned.info.path, spans[1:] if scanned.gains_step else spans
        read = scanned.read_from or partial(read_variable, path)
        with reading(f"{path!r} in {self.name}"):
            values = self.workers.run(self.place, partial(read, own_spans))
        return (values[None] if scanned.gains_step else values).astype(scanned.info.dtype, copy=False)


def _in_the_order_of(stored: ArrayInfo | None, variable: FileVariable) -> FileVariable:
    """Return a variable with its axes in the order of a stored array's, if it has the same ones in another."""
    info, chunking = variable.info, variable.chunking
    wanted = stored.dimensions if stored else info.dimensions
    if wanted == info.dimensions or not len({*wanted} & {*info.dimensions}) == len(wanted) == len(info.shape):
        return variable
    axes = [info.dimensions.index(name) for name in wanted]
    new_axes = tuple(wanted.index(name) for name in info.dimensions)
    shape = tuple(info.shape[axis] for axis in axes)
    if chunking is not None:
        chunking = replace(
            chunking,
            chunk_shape=tuple(chunking.chunk_shape[axis] for axis in axes),
            refs=chunking.refs.at(chunking.refs.coords[:, axes]),
            order=tuple(new_axes[axis] for axis in chunking.order or range(len(axes))),
        )
    values = Sliceable(shape, lambda spans: variable.read(tuple(spans[axis] for axis in new_axes)).transpose(axes))
    return replace(variable, info=replace(info, dimensions=wanted, shape=shape), values=values, chunking=chunking)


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
    order = chunking.order or range(len(chunk_shape))
    is_slowest = all(chunk_shape[before] == 1 for before in order[: order.index(axis)]) if chunk_shape else True
    is_cuttable = not (chunking.codecs or chunking.short) and is_slowest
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
