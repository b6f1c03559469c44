"""A scanned file as the writer takes it: with the repository's paths, and Zarr's metadata for its chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._formats.files.readings import padded_chunks
from txstore._formats.files.sidecars import is_named_as_tiff
from txstore._formats.files.variables import Chunking, FileVariable, Sliceable, Spans, read_variable, variables_of
from txstore._formats.files.worker import Place
from txstore._formats.files.workers import Workers
from txstore._ingest.destination import Destination
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import inherited_units
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.dtypes import NoV3FormError
from txstore._model.new_arrays import COPIED_CHUNK_BYTES, describe_chunks
from txstore._model.part import Part
from txstore._model.route import with_item
from txstore._model.untrusted import reading
from txstore._model.values import Values

Dimensions = tuple[str | None, ...]

_LARGEST_STATIC_COPY = 64 << 20
_LARGEST_UNCUT_BYTES = 32 << 20


@dataclass(eq=False, kw_only=True)
class FilePart(Part):
    url: str
    identity: str
    """Differs if the file, or what is asked of it, does."""
    versions: list[str]
    """Each stands for its place, size, and time or ETag. The first has its present place."""
    sidecars: str
    """Differs if any file that describes it does. It is empty if none is known."""
    place: Place
    workers: Workers
    is_file: bool = True
    is_remembered: bool = True

    @property
    def needs_watching(self) -> bool:
        """Whether it is an image that has sidecars, or whose name would not have later imports look for any."""
        return bool(self.sidecars or (self.reading and not is_named_as_tiff(self.url)))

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

    def read(self, scanned: FileVariable, spans: Spans) -> Values:
        """Go back to the file, and read some of a variable."""
        path, gained = scanned.info.path, scanned.gained_axes
        read = scanned.read_from or partial(read_variable, path)
        with reading(f"{path!r} in {self.name}"):
            values = self.workers.run(self.place, partial(read, spans[gained:]))
        return values[(None,) * gained].astype(scanned.info.dtype, copy=False)


class Offers:
    """Fills FileParts from their scans. What files have in common is worked out once, and they share it."""

    def __init__(self, destination: Destination, along: Sequence[str], *, may_copy: bool) -> None:
        self._destination, self._along, self._may_copy = destination, along, may_copy
        self._stored = SessionDataset(destination.session)
        self._orders: dict[str, Dimensions] = {}
        self._by_value: dict[object, FileVariable] = {}
        self._infos: dict[object, ArrayInfo] = {}
        self._described: dict[object, ArrayInfo | str] = {}

    def fill(self, file: FilePart, scan: Part) -> None:
        file.groups = {self._destination.path(path): group for path, group in scan.groups.items()}
        file.notes, file.joins, variables = scan.notes, scan.joins, variables_of(scan)
        file.outdates = tuple(map(self._destination.path, scan.outdates))
        along = (*self._along, *scan.joins)
        across = {
            each.info.name for each in variables.values() if each.info.is_coordinate and each.info.horizontal_axis
        }
        steps = [name for name in along if name not in across or len(along) == 1]
        inherited = inherited_units({path: variable.info.attributes for path, variable in variables.items()})
        for path, variable in variables.items():
            units = inherited.get(path, {})
            is_by_value = variable.values is not None and variable.chunking is None and variable.role != "data"
            key = (variable, repr(units))
            if not is_by_value or (offered := self._by_value.get(key)) is None:
                offered = self._offered(file, variable, units, along, steps)
            if is_by_value:
                self._by_value[key] = offered
            file.add(offered)

    def _offered(
        self,
        file: FilePart,
        variable: FileVariable,
        units: Mapping[str, Any],
        along: Sequence[str],
        steps: Sequence[str],
    ) -> FileVariable:
        own = variable.info
        if (info := self._infos.get(key := (own, repr(units)))) is None:
            attributes = {**units, **own.attributes} if units else own.attributes
            info = self._infos[key] = replace(own, path=self._destination.path(own.path), attributes=attributes)
        # So that no one file must outlive the others, what they all share is not left in it.
        is_shared = bool(along) and not info.axes_of(along)
        is_copied = is_shared and self._may_copy and math.prod(info.shape) * info.dtype.itemsize <= _LARGEST_STATIC_COPY
        offered = replace(
            variable,
            info=info,
            values=Sliceable(info.shape, partial(file.read, variable)) if variable.values is None else variable.values,
            why_copied=variable.why_copied if variable.role == "data" and not is_copied else None,
        )
        stored = self._stored.member(info.path)
        if info.axes_of(along):
            offered = _in_order(offered, self._orders.setdefault(info.path, (stored or info).dimensions))
        if is_copied or offered.chunking is None:
            return offered
        return self._with_chunks(offered, _cut(offered.info, offered.chunking, steps, stored), file.url)

    def _with_chunks(self, variable: FileVariable, chunking: Chunking, url: str) -> FileVariable:
        """Return a variable as chunks, if Zarr can read them."""
        encoding = (variable.file_dtype, chunking.chunk_shape, chunking.fill, chunking.codecs, chunking.order)
        if (info := self._described.get(key := (variable.info, repr(encoding)))) is None:
            try:
                info = describe_chunks(variable.info, *encoding)
            except (NoV3FormError, ValueError) as error:
                info = str(error).partition(". ")[0].rstrip(".")
            self._described[key] = info
        if isinstance(info, str):
            return replace(variable, why_copied=info if variable.role == "data" else None)
        return replace(variable, info=info, refs=replace(chunking.refs, urls=(url,)), chunking=chunking)


def _in_order(variable: FileVariable, wanted: Dimensions) -> FileVariable:
    """Return a variable with its axes in some order, if it has the same ones in another."""
    info, chunking = variable.info, variable.chunking
    if wanted == info.dimensions or not len({*wanted} & {*info.dimensions}) == len(wanted) == len(info.shape):
        return variable
    axes = [info.dimensions.index(name) for name in wanted]
    new_axes = tuple(wanted.index(name) for name in info.dimensions)
    shape = tuple(info.shape[axis] for axis in axes)
    if chunking is not None:
        chunk_shape = tuple(chunking.chunk_shape[axis] for axis in axes)
        order = tuple(new_axes[axis] for axis in chunking.order or range(len(axes)))
        chunking = replace(
            chunking, chunk_shape=chunk_shape, refs=chunking.refs.at(chunking.refs.coords[:, axes]), order=order
        )
    values = Sliceable(shape, lambda spans: variable.read(tuple(spans[axis] for axis in new_axes)).transpose(axes))
    return replace(variable, info=replace(info, dimensions=wanted, shape=shape), values=values, chunking=chunking)


def _cut(info: ArrayInfo, chunking: Chunking, steps: Sequence[str], stored: ArrayInfo | None) -> Chunking:
    """Cut uncompressed chunks along their first axes, so that files of any length line up and no chunk is huge."""
    order = chunking.order or tuple(range(len(info.shape)))
    longer = [axis for axis in order if chunking.chunk_shape[axis] > 1]
    axes = [axis for axis in order if info.dimensions[axis] in steps]
    is_huge = math.prod(chunking.chunk_shape) * info.dtype.itemsize > _LARGEST_UNCUT_BYTES
    for axis in () if chunking.codecs or chunking.short else axes or (longer[:1] if is_huge else ()):
        if any(chunking.chunk_shape[before] > 1 for before in order[: order.index(axis)]):
            break
        old, name = chunking.chunk_shape[axis], info.dimensions[axis]
        if not axes:
            most = max(COPIED_CHUNK_BYTES * old // (math.prod(chunking.chunk_shape) * info.dtype.itemsize), 1)
            new = max(size for size in range(1, min(most, old) + 1) if not old % size)
        elif stored and stored.grid.chunk_shape and name in stored.dimensions:
            stored_chunk = stored.grid.chunk_shape[stored.dimensions.index(name)]
            new = 1 if old % stored_chunk else stored_chunk
        else:
            new = 1
        chunking = chunking if new == old else _cut_along(info, chunking, axis, new)
    # Where an axis stands on which chunks have length one makes no difference to their bytes.
    longer = [axis for axis in order if chunking.chunk_shape[axis] > 1]
    return replace(chunking, order=None) if chunking.order and longer == sorted(longer) and axes else chunking


def _cut_along(info: ArrayInfo, chunking: Chunking, axis: int, length: int) -> Chunking:
    refs, old = chunking.refs, chunking.chunk_shape[axis]
    pieces, piece_bytes = old // length, math.prod(chunking.chunk_shape) * info.dtype.itemsize * length // max(old, 1)
    piece = np.tile(np.arange(pieces), len(refs))
    coords = np.repeat(refs.coords, pieces, axis=0)
    coords[:, axis] = coords[:, axis] * pieces + piece
    offsets = np.repeat(refs.offsets, pieces) + piece * piece_bytes
    refs = ChunkRefs.in_file("", coords, offsets, np.full(len(offsets), piece_bytes))
    refs = refs.where(coords[:, axis] * length < info.shape[axis])
    return replace(chunking, chunk_shape=with_item(chunking.chunk_shape, axis, length), refs=refs)
