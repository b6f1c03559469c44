"""Scans one file: what its variables are, where their chunks lie, and the few values that joining needs.

A *scan* is a Part that no longer needs its file to be open, and so can be sent from the process that made it. Those
processes start quickly, because this loads neither zarr nor Arrow.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from txstore._errors import Message, Option
from txstore._format.keys import DOCUMENT_NAMES, ancestors, is_within, join
from txstore._formats.files.grib.inventory import Inventory, Wanted
from txstore._formats.files.kinds import OpenFile
from txstore._formats.files.variables import (
    Chunking,
    FileVariable,
    Sliceable,
    Spans,
    computed,
    read_variable,
    variables_of,
)
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import IncomparableError, comparable
from txstore._model.metadata import Metadata
from txstore._model.part import Part
from txstore._model.reshaping import Reshaped, reshape
from txstore._model.roles import found_near, helpers_of, labels_among, roles_of
from txstore._model.route import Route, with_item
from txstore._model.times import is_time
from txstore._model.values import Values

_LARGEST_SENT_BYTES = 1024

Variables = Mapping[str, FileVariable]


@dataclass(frozen=True)
class Job:
    """What an import wants of one file."""

    along: Sequence[str]
    variables: Collection[str] | None
    labels: Mapping[str, Any]
    """Those that the caller has for this file, by dimension."""
    name: str | None
    """The name that the caller has for its variable."""
    stored: Mapping[str, Collection[str | None]]
    """The dimensions of the arrays that are stored, by their paths below the import's group."""
    token: str
    """Stands for the import, so that a worker can use for one file what it has learnt from others."""

    def run(self, opened: OpenFile) -> Part:
        """Return the scan, in a worker. An inventory is returned as it is, to be laid out and then scanned."""
        wanted = Wanted(None if self.name else self.variables, self.token)
        part = opened.by_its_index(wanted) or opened.part
        if isinstance(part, Inventory):
            return replace(part, fields=[field for field in part.fields if wanted.may_include(field.product)])
        return self.scan(part, opened.file.size)

    def scan(self, part: Part, file_bytes: int) -> Part:
        """Raises ValueError for a fault of the file."""
        return _Scanner(part, self, file_bytes).scan()


class _Scanner:
    def __init__(self, opened: Part, job: Job, file_bytes: int) -> None:
        self._opened, self._job, self._file_bytes = opened, job, file_bytes
        self._along = tuple(dict.fromkeys([*job.along, *opened.joins]))
        self._notes = list(opened.notes)
        self._variables: Variables = _chosen(_with_name(_with_text_labels(variables_of(opened), job), job), job)
        self._variables = self._without_unwritten_steps(labels_among(_infos(self._variables), job.along))

    def scan(self) -> Part:
        groups, job = self._opened.groups, self._job
        if job.variables:
            above = {group for path in self._variables for group in ancestors(path)}
            groups = {path: groups.get(path) or Metadata.of_group(3, {}) for path in above}
        for path in [*groups, *self._variables]:
            if path and ({"", ".", "..", *DOCUMENT_NAMES} & set(path.split("/")) or "\\" in path):
                raise ValueError(f"{path!r} cannot be a name in Zarr. Name only other variables")
        for variable in self._variables.values():
            if variable.problem:
                raise ValueError(variable.problem)
        if not self._opened.variables and job.variables is None:
            raise ValueError(" ".join(["it has no array that can be imported.", *self._notes[:1]]))

        given = self._given_labels() if self._variables else {}
        arrays = _infos(variables := {**self._variables, **given})
        roles = roles_of(arrays, job.along)
        roles |= {info.path: "labels" for info in arrays.values() if info.is_coordinate and info.name in self._along}
        # A Part that names dimensions of its own has been laid out for those.
        dimensions = list(given) if self._opened.joins else job.along
        dates = [name for name, label in job.labels.items() if hasattr(label, "year")]
        changes = reshape(arrays, roles, dimensions, job.stored.get, spreads_scalars=True, dates=dates)
        scan = Part(groups=groups, notes=self._notes, joins=self._opened.joins, outdates=self._opened.outdates)
        scan.reading, scan.is_unplaced = self._opened.reading, self._opened.is_unplaced
        scan.has_sidecars = self._opened.has_sidecars
        scan.add(
            *(self._scanned(replace(each, role=roles[path]), changes.get(path)) for path, each in variables.items())
        )
        return scan

    def _without_unwritten_steps(self, labels: list[ArrayInfo]) -> Variables:
        """Leave out a file's last records if their labels are still netCDF's fill, as while it is being written."""
        variables = dict(self._variables)
        for info in labels:
            # In a short type, that number is as likely to be meant.
            if info.dtype.kind not in "iuf" or info.dtype.itemsize < 4 or "_FillValue" in info.attributes:
                continue
            numbers = np.asarray(variables[info.path].values)
            variables[info.path] = replace(variables[info.path], values=numbers)  # so that they are read only once
            is_written = np.ravel(numbers) != np.array(cf.netcdf_fill(info.dtype), info.dtype)
            count = int(is_written.sum())
            if count == len(is_written):
                continue
            if not count or not is_written[:count].all():
                raise ValueError(f"some values of {info.path!r} are netCDF's fill value, so they were never written")
            self._notes.append(
                f"The last steps of a file are left out: their values in '/{info.path}' are not written yet."
            )
            dimension, arrays = str(info.dimensions[0]), _infos(variables)
            for path, array in arrays.items():
                if dimension in array.dimensions and found_near([info.name], array, arrays) == [info.path]:
                    variables[path] = _shortened(variables[path], dimension, count)
        return variables

    def _given_labels(self) -> dict[str, FileVariable]:
        """Return the caller's labels as coordinates. Refuse a file that has no label on a dimension, or two."""
        given, arrays = dict[str, FileVariable](), _infos(self._variables)
        for name in self._job.along:
            own = labels_among(arrays, [name])
            if name not in self._job.labels:
                if not (own or self._opened.joins):
                    raise ValueError(_why_it_has_no_labels(name, arrays))
                continue
            label = as_coordinate(name, self._job.labels[name])
            if not all(_are_the_same(self._variables[info.path], label) for info in own):
                raise ValueError(
                    f"it has a coordinate {name!r} of its own, so it cannot be given another. Leave out the "
                    "argument labels, or join along a dimension of another name"
                )
            if (
                steps := max((info.length(name) for info in arrays.values() if name in info.dimensions), default=1)
            ) > 1:
                raise ValueError(f"it has {steps:,} steps of {name!r} and no coordinate, so one value is not enough")
            given |= {} if own else {name: label}
        return given

    def _scanned(self, variable: FileVariable, change: Reshaped | None) -> FileVariable:
        """Return a variable with its values if those are needed for joining, and otherwise with its chunks.

        One that files must agree on has neither, unless it is data or tiny. It has a digest instead.
        """
        own, along, role = variable.info, self._along, variable.role
        info = change.info if change else own
        has_own_units = len(own.shape) < 2 and is_time(own.attributes.get("units"))
        is_spread = math.prod(info.shape) != math.prod(own.shape)
        is_series = bool(info.axes_of(along if role == "data" else along[:1]))
        kept = variable.values if isinstance(variable.values, np.ndarray) else None
        scanned = replace(variable, values=kept, locate=computed)
        if role == "labels" or not own.shape or (has_own_units and along) or is_spread:
            scanned = replace(scanned, values=np.asarray(variable.values))
        elif role == "data" or is_series:
            found = self._locate(variable)
            scanned = replace(scanned, why_copied=found) if isinstance(found, str) else replace(scanned, chunking=found)
        scanned = scanned if change is None else _reshaped(scanned, change)

        if role != "data" and is_series and scanned.values is not None:
            return replace(scanned, digest=_digest(scanned, [scanned.values]))
        if is_series or (not along and role == "data") or variable.values is None:
            return scanned
        if scanned.values is None and math.prod(info.shape) * info.dtype.itemsize <= _LARGEST_SENT_BYTES:
            scanned = replace(scanned, values=np.asarray(variable.values).reshape(info.shape))
        blocks = map(variable.read, Route.whole(own.shape).slabs(own))
        return replace(scanned, digest=_digest(scanned, blocks if scanned.values is None else [scanned.values]))

    def _locate(self, variable: FileVariable) -> Chunking | str:
        found = variable.locate()
        if isinstance(found, Chunking):
            end = (found.refs.offsets + found.refs.lengths).max(initial=0)
            if end > self._file_bytes:
                path, size = variable.info.path, self._file_bytes
                raise ValueError(f"it is truncated: it has {size:,} bytes, and {path!r} ends at byte {end:,}")
        return found


def _infos(variables: Variables) -> dict[str, ArrayInfo]:
    return {path: variable.info for path, variable in variables.items()}


def _with_text_labels(variables: Variables, job: Job) -> Variables:
    """Join up the labels that are spelled out along one more dimension, as netCDF3 keeps text."""
    joined = dict(variables)
    for path, variable in variables.items():
        info = variable.info
        if info.name in job.along and info.dtype == "S1" and 0 < len(info.shape) < 3 and not info.is_coordinate:
            words = np.ascontiguousarray(variable.values).view(f"S{info.shape[-1]}").reshape(info.shape[:-1])
            text = np.asarray(np.strings.decode(words, info.attributes.get("_Encoding", "utf-8")))
            attributes = {
                name: value for name, value in info.attributes.items() if name not in ("_Encoding", *cf.MASKS)
            }
            joined[path] = FileVariable.of_values(path, tuple(map(str, info.dimensions[:-1])), text, attributes)
    return joined


def _with_name(variables: Variables, job: Job) -> Variables:
    """Give a file's one variable the name that the caller has for it, unless one has that name already."""
    if job.name is None or any(variable.info.name == job.name for variable in variables.values()):
        return variables
    data = [path for path, role in roles_of(_infos(variables), job.along).items() if role == "data"]
    if len(data) != 1:
        raise ValueError(f"its path names the variable {job.name!r}, which could be any of {len(data):,} others")
    old = variables[data[0]]
    info = replace(old.info, path=join(old.info.group, job.name))
    new = replace(old, info=info, read_from=old.read_from or partial(read_variable, old.info.path))
    return {each.info.path: each for each in (new if each is old else each for each in variables.values())}


def _chosen(variables: Variables, job: Job) -> Variables:
    """Return the variables that were asked for by name, path or group, with their coordinates."""
    if job.variables is None:
        return variables
    names, arrays = [name.strip("/") for name in job.variables], _infos(variables)
    wanted = [path for path in variables if any(is_within(path, name) or path.endswith(f"/{name}") for name in names)]
    for path in wanted:
        helpers = [*helpers_of(arrays[path], arrays), *found_near(job.along, arrays[path], arrays)]
        wanted += [helper for helper in dict.fromkeys(helpers) if helper not in wanted]
    return {path: variable for path, variable in variables.items() if path in wanted}


def _why_it_has_no_labels(name: str, arrays: Mapping[str, ArrayInfo]) -> Message:
    dimensions = sorted({name for info in arrays.values() for name, _ in info.lengths})
    problem = f"it has no coordinate {name!r} (its dimensions are {dimensions}). "
    if others := [info.name for info in arrays.values() if info.dimensions == (name,) and info.holds_dates]:
        return Message(problem, "To join by the times that it has, pass ", Option("along", others[0]))
    return Message(problem, "If its name has its date or number, give ", Option("labels"))


def as_coordinate(name: str, label: Any) -> FileVariable:
    label = np.timedelta64(label) if isinstance(label, datetime.timedelta) else label
    return FileVariable.of_values(name, (name,), np.array([label], object if hasattr(label, "year") else None))


def _are_the_same(own: FileVariable, given: FileVariable) -> bool:
    """Compare a file's label with the caller's. Dates go by their names, as a path says nothing of a calendar."""
    lots = [(own.info, np.ravel(own.values)), (given.info, given.values)]
    with contextlib.suppress(IncomparableError):
        one, other = (comparable([each])[0] for each in lots) if own.info.holds_dates else comparable(lots)
        return len(one) == 1 and one.show(0) == other.show(0)
    return False


def _digest(variable: FileVariable, blocks: Iterable[Values]) -> int:
    info = variable.info
    meaning = [info.attributes.get(name) for name in (*cf.MEANING_ATTRIBUTES, *cf.FLAGS)]
    digest = xxhash.xxh3_64(repr([info.dimensions, info.shape, info.dtype.name, meaning]).encode())
    if variable.role == "mapping":
        digest.update(json.dumps(info.attributes, sort_keys=True).encode())
    for block in blocks:
        digest.update(repr(block.tolist()).encode() if block.dtype.kind in "TO" else block.tobytes())
    return int(digest.intdigest())


def _shortened(variable: FileVariable, dimension: str, length: int) -> FileVariable:
    """Return a variable with only its first steps along a dimension."""
    axis = variable.info.dimensions.index(dimension)
    shape = with_item(variable.info.shape, axis, length)

    def read(spans: Spans) -> Values:
        return variable.read(tuple(slice(*span.indices(own)) for span, own in zip(spans, shape, strict=True)))

    def locate() -> Chunking | str:
        if isinstance(found := variable.locate(), str):
            return found
        return replace(found, refs=found.refs.where(found.refs.coords[:, axis] * found.chunk_shape[axis] < length))

    return replace(variable, info=replace(variable.info, shape=shape), values=Sliceable(shape, read), locate=locate)


def _reshaped(variable: FileVariable, change: Reshaped) -> FileVariable:
    """Give a variable the dimensions that files are joined along."""
    info, count = change.info, change.gained
    if (chunking := variable.chunking) is not None:
        order = chunking.order and (*range(count), *(axis + count for axis in chunking.order))
        chunk_shape = (*[1] * count, *chunking.chunk_shape)
        chunking = replace(chunking, chunk_shape=chunk_shape, refs=chunking.refs.with_leading_axes(count), order=order)
    values = None if variable.values is None else np.broadcast_to(variable.values, info.shape)
    covered = None if variable.covered is None else variable.covered[(None,) * count]
    return replace(variable, info=info, values=values, chunking=chunking, covered=covered, gained_axes=count)
