"""Scanned files as an `Incoming`, one segment to a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from txstore._api.door import SessionDataset
from txstore._errors import TxstoreError
from txstore._formats.files import variables as arrays
from txstore._formats.files.contents import Layout
from txstore._formats.files.scan import Job, Scan, Scanned
from txstore._formats.keyed.nodes import InputNode
from txstore._ingest.destination import Destination
from txstore._ingest.incoming import (
    Batch,
    Encoded,
    Incoming,
    IncomingArray,
    IncomingChunks,
    IncomingValues,
    References,
)
from txstore._model.array_info import ArrayInfo
from txstore._model.arrow import strings, to_arrow
from txstore._model.cf import MEANING_ATTRIBUTES, PACKING, inherited_units
from txstore._model.encoding import encoding_of
from txstore._model.metadata import Metadata
from txstore._model.route import Route, with_item
from txstore._model.untrusted import dump_json, reading
from txstore._model.values import decode
from txstore._storage.input_files import File, shown

if TYPE_CHECKING:
    from txstore._api.session import Session

_LARGEST_STATIC_COPY = 64 << 20
_SECOND = 10**9


@dataclass
class ScannedFile:
    url: str
    identity: str
    """Differs if the file, or what is asked of it, does."""
    job: Job
    scan: Scan
    label: Any = None
    was_taken: bool = False
    """Whether an earlier import took its data, and it has not changed since."""
    arrays: dict[str, IncomingArray] = field(default_factory=dict)
    """By path in the repository, as are the next two."""
    variables: dict[str, Scanned] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)


def describe_file(file: ScannedFile, destination: Destination, stored: SessionDataset, may_copy: bool) -> None:
    """Work out the file's incoming arrays."""
    along, variables = file.job.along, file.scan.variables
    inherited = inherited_units({path: arrays.attributes_of(each.attributes) for path, each in variables.items()})
    for inner, variable in variables.items():
        path = destination.path(inner)
        file.variables[path] = variable
        values, layout = arrays.describe_values(path, variable, inherited.get(inner, {})), variable.layout
        # So that no one file must outlive the others, what they all share is not left in it.
        is_shared = along is not None and along not in variable.dimensions
        if is_shared and may_copy and np.prod(variable.shape) * variable.dtype.itemsize <= _LARGEST_STATIC_COPY:
            layout = None
        if isinstance(layout, Layout):
            like = stored.member(path)
            chunk = (
                like.grid.chunk_shape[like.dimensions.index(along)]
                if like and like.grid.chunk_shape and along in like.dimensions
                else None
            )
            file.layouts[path] = layout = arrays.cut_into_steps(variable, layout, along, chunk)
            if isinstance(chunks := arrays.describe_chunks(values, variable.dtype, layout), ArrayInfo):
                file.arrays[path] = IncomingChunks(chunks)
                continue
            layout = chunks
        data = arrays.FileValues(file.job, variable) if variable.values is None else variable.values
        file.arrays[path] = IncomingValues(
            values, data, is_exact=True, why_copied=layout if variable.role == "data" else None
        )

    if along is not None and variables and not any(variable.role == "labels" for variable in variables.values()):
        label = np.array([file.label], object if hasattr(file.label, "year") else None)
        info = ArrayInfo(destination.path(along), (along,), (1,), label.dtype, {})
        file.arrays[info.path] = IncomingValues(info, label)


class Files(Incoming):
    def __init__(
        self, files: Sequence[ScannedFile], destination: Destination, along: str | None, copies_all: bool
    ) -> None:
        self._files, self._destination, self._along, self._copies_all = files, destination, along, copies_all
        self._group_attributes: dict[str, dict[str, Any]] = {}
        self._parts: dict[str, list[IncomingArray]] = {}
        self._file_of: dict[IncomingArray, ScannedFile] = {}
        self.segments = []
        for file in files:
            self._group_attributes = file.scan.groups | self._group_attributes
            # What all files share has been checked, so it comes only once.
            segment = {
                path: array
                for path, array in file.arrays.items()
                if along in array.info.dimensions or path not in self._parts
            }
            self.segments.append(segment)
            for path, array in segment.items():
                self._parts.setdefault(path, []).append(array)
                self._file_of[array] = file
        self.groups = sorted(map(destination.path, self._group_attributes))
        self.decoded = {path for path, parts in self._parts.items() if _are_packed_differently(parts)}
        """The arrays that are to hold decoded values."""
        self.padded_bytes: Counter[str] = Counter()

    def is_packed_otherwise(self, stored: ArrayInfo) -> bool:
        parts = self._parts.get(stored.path, [])
        return stored.is_packed and any(_packing(part.info) != _packing(stored) for part in parts)

    def has_had_its_turn(self, segment: int) -> bool:
        return self._files[segment].was_taken

    def name_of(self, segment: int) -> str:
        return shown(self._files[segment].url)

    def create(self, session: Session, paths: Collection[str]) -> None:
        destination = self._destination.in_session(session)
        documents: dict[str, dict[str, Any]] = {}
        for path, attributes in self._group_attributes.items():
            stored = destination.existing(destination.path(path))  # a series keeps its first attributes
            if stored.kind != "group" or (paths and not stored.attributes):
                documents[path] = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        for path in paths:
            metadata = self._stored_form(path).metadata
            assert metadata is not None
            documents[path.removeprefix(destination.group).lstrip("/")] = metadata.document
        nodes = (
            InputNode(path, Metadata(document["node_type"], 3, document), {"zarr.json": dump_json(document)})
            for path, document in documents.items()
        )
        destination.create({node.path: node for node in nodes})

    def batches(self, wanted: Mapping[IncomingChunks, Route]) -> Iterator[tuple[IncomingChunks, Batch]]:
        for array, route in wanted.items():
            file, path = self._file_of[array], array.info.path
            layout = file.layouts[path]
            kept, coords = route.follow(layout.coords)
            rows = np.flatnonzero(kept)
            if len(layout.short) and (is_short := np.isin(rows, layout.short)).any():
                yield array, Encoded(coords[is_short], self._padded(file, path, rows[is_short]))
                rows, coords = rows[~is_short], coords[~is_short]
            if len(rows):
                urls = pa.DictionaryArray.from_arrays(to_arrow(np.zeros(len(rows), np.int64)), strings([file.url]))
                yield array, References(coords, urls, layout.offsets[rows], layout.lengths[rows])

    def _padded(self, file: ScannedFile, path: str, rows: Any) -> list[bytes]:
        layout, opened = file.layouts[path], File(file.job.storage, file.job.name)
        with reading(f"the last strip of {opened}"):
            chunks = (opened.read(int(layout.offsets[row]), int(layout.lengths[row])) for row in rows)
            return [arrays.padded_chunk(chunk, layout, file.variables[path].dtype) for chunk in chunks]

    def _stored_form(self, path: str) -> ArrayInfo:
        """That of the files which have most of the data, if any can be referenced."""
        parts, weights = self._parts[path], Counter[str]()
        examples: dict[str, ArrayInfo] = {}
        for part in parts:
            if isinstance(part, IncomingChunks):
                weights[form := repr(encoding_of(part.info))] += int(np.prod(part.info.shape))
                examples.setdefault(form, part.info)
        best = examples[weights.most_common(1)[0][0]] if weights else None
        if best is not None and not (self._copies_all or path in self.decoded):
            return best
        info = best or parts[0].info
        chunk_shape = info.grid.chunk_shape
        if chunk_shape is None and self._along in info.dimensions and len(info.shape) > 1:
            chunk_shape = with_item(info.shape, info.dimensions.index(self._along), 1)
        if isinstance(first := parts[0], IncomingValues) and info.dtype.kind in "MmOU":
            info = _for_given_labels(first)
        return arrays.describe_copy(as_decoded(info) if path in self.decoded else info, chunk_shape)


def as_decoded(info: ArrayInfo) -> ArrayInfo:
    """An array of floats that hold its values as they read."""
    encoding = {*MEANING_ATTRIBUTES, "valid_range", "valid_min", "valid_max"} - {"units", "calendar"}
    attributes = {name: value for name, value in info.attributes.items() if name not in encoding}
    # A float cannot hold an hour as a part of a day. Hours that xarray reads as plain numbers must stay so.
    units = info.time_units
    if units and units.step > _SECOND and (units.epoch is not None or "timedelta" in str(attributes.get("dtype"))):
        attributes["units"] = " ".join(["seconds", *str(info.meaning["units"]).split()[1:]])
    dtype = np.dtype("T" if info.dtype.kind == "T" else "f8")
    return replace(info, dtype=dtype, attributes=attributes, metadata=None)


def _packing(info: ArrayInfo) -> tuple[Any, ...]:
    return tuple(info.meaning.get(name) for name in PACKING)


def _are_packed_differently(parts: Sequence[IncomingArray]) -> bool:
    return len({_packing(part.info) for part in parts}) > 1


def _for_given_labels(labels: IncomingValues) -> ArrayInfo:
    """The writer makes the units finer if it must."""
    info = labels.info
    try:
        given = decode(labels.data, info)
    except ValueError as error:
        raise TxstoreError(f"Cannot use the labels for {info.path!r}: {error}.") from None
    if given.units is None:
        return replace(info, dtype=np.dtype("T") if given.values.dtype.kind in "OU" else given.values.dtype)
    attributes = {"units": "seconds since 1970-01-01", "calendar": given.units.calendar}
    if given.units.epoch is None:
        attributes = {"units": "seconds", "dtype": "timedelta64[ns]"}
    return replace(info, dtype=np.dtype("i8"), attributes=attributes)
