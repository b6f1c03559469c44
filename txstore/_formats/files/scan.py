"""Scans one file: what its variables are, where their chunks lie, and the few values that joining needs.

A *scan* is a Part that no longer needs its file to be open, and so can be sent from the process that made it. Those
processes start quickly, because this loads neither zarr nor Arrow.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from txstore._errors import Message, Option
from txstore._format.keys import DOCUMENT_NAMES, ancestors, is_within
from txstore._formats.files.grib.inventory import Inventory
from txstore._formats.files.kinds import OpenFile
from txstore._formats.files.variables import Chunking, FileVariable, Sliceable, Spans, computed, variables_of
from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.metadata import Metadata
from txstore._model.part import Part, Role
from txstore._model.route import Route, with_item
from txstore._model.times import is_time
from txstore._model.values import Values

_LARGEST_SENT_BYTES = 1024
_NAMING_ATTRIBUTES = ("coordinates", "bounds", "climatology", "grid_mapping")

Variables = Mapping[str, FileVariable]


@dataclass(frozen=True)
class Job:
    """What an import wants of one file."""

    along: str | None
    variables: Collection[str] | None
    has_label: bool
    """Whether the caller has one for this file."""

    def run(self, opened: OpenFile) -> Part:
        """Return the scan, in a worker. An inventory is returned as it is, to be laid out and then scanned."""
        return opened.part if isinstance(opened.part, Inventory) else self.scan(opened.part, opened.file.size)

    def scan(self, part: Part, file_bytes: int) -> Part:
        """Raises ValueError for a fault of the file."""
        return _Scanner(part, self, file_bytes).scan()


class _Scanner:
    def __init__(self, opened: Part, job: Job, file_bytes: int) -> None:
        self._opened, self._job, self._along, self._file_bytes = opened, job, job.along, file_bytes
        self._variables = variables = _chosen(variables_of(opened), job)
        infos = [variable.info for variable in variables.values()]
        self._roles: dict[str, Role] = {path: "coordinate" for info in infos for path in _helpers(info, variables)}
        self._roles |= {path: "mapping" for info in infos for path in _found(_mappings(info), info, variables)}
        own = [info for info in infos if info.name == job.along and len(info.shape) < 2]
        for info in own:
            bounds = [name for key in ("bounds", "climatology") for name in cf.names_in(info.attributes, key)]
            self._roles |= dict.fromkeys([info.path, *_found(bounds, info, variables)], "labels")
        self._has_labels = bool(own)
        self._notes = list(opened.notes)
        self._variables = self._without_unwritten_steps(own)
        infos = [variable.info for variable in self._variables.values()]
        self._lengths = {info.length(job.along) for info in infos if job.along and job.along in info.dimensions}

    def scan(self) -> Part:
        groups = self._opened.groups
        if self._job.variables:
            above = {group for path in self._variables for group in ancestors(path)}
            groups = {path: groups.get(path) or Metadata.of_group(3, {}) for path in above}
        for path in [*groups, *self._variables]:
            if path and ({"", ".", "..", *DOCUMENT_NAMES} & set(path.split("/")) or "\\" in path):
                raise ValueError(f"{path!r} cannot be a name in Zarr. Name only other variables")
        for variable in self._variables.values():
            if variable.problem:
                raise ValueError(variable.problem)
        if not self._opened.variables:
            raise ValueError(" ".join(["it has no array that can be imported.", *self._notes[:1]]))
        self._require_labels()
        scan = Part(groups=groups, notes=self._notes)
        scan.add(*map(self._scanned, self._variables.values()))
        return scan

    def _without_unwritten_steps(self, labels: list[ArrayInfo]) -> Variables:
        """Leave out a file's last records if their labels are still netCDF's fill, as while it is being written."""
        variables = dict(self._variables)
        for info in labels:
            # In a short type, that number is as likely to be meant.
            if info.dtype.kind not in "iuf" or info.dtype.itemsize < 4 or "_FillValue" in info.attributes:
                continue
            is_written = np.ravel(variables[info.path].values) != np.array(cf.netcdf_fill(info.dtype), info.dtype)
            count = int(is_written.sum())
            if count == len(is_written):
                continue
            if not count or not is_written[:count].all():
                raise ValueError(f"some labels of {info.path!r} are netCDF's fill value, so they were never written")
            self._notes.append(
                f"The last steps of a file are left out: their labels in '/{info.path}' are not written yet."
            )
            for path, variable in self._variables.items():
                if info.name in variable.info.dimensions and _found([info.name], variable.info, variables) == [
                    info.path
                ]:
                    variables[path] = _shortened(variable, info.name, count)
        return variables

    def _require_labels(self) -> None:
        """Refuse a file unless its steps get their labels in just one way: from itself, or from the caller."""
        along = self._along
        if self._has_labels and self._job.has_label:
            raise ValueError(
                f"it has a coordinate {along!r} of its own, so it cannot be given a label. Leave out labels, or join "
                "along a dimension of another name"
            )
        if along is None or self._has_labels or not self._variables:
            return
        if not self._job.has_label:
            names = sorted({name for variable in self._variables.values() for name, _ in variable.info.lengths})
            raise ValueError(
                Message(
                    f"it has no coordinate {along!r} (its dimensions are {names}). If its name has its label, give ",
                    Option("labels"),
                )
            )
        if self._lengths - {1}:
            raise ValueError(f"it has {max(self._lengths):,} steps of {along!r} and no labels, so one is not enough")

    def _scanned(self, variable: FileVariable) -> FileVariable:
        """Return a variable with its values if those are needed for joining, and otherwise with its chunks.

        One that all files must agree on has neither, unless it is data or tiny. It has a digest instead.
        """
        info, along, role = variable.info, self._along, self._roles.get(variable.info.path, "data")
        has_own_units = len(info.shape) < 2 and is_time(info.attributes.get("units"))
        kept = variable.values if isinstance(variable.values, np.ndarray) else None
        scanned = replace(variable, values=kept, locate=computed, role=role)
        if role == "labels" or not info.shape or (has_own_units and along is not None):
            scanned = replace(scanned, values=np.asarray(variable.values))
        elif role == "data" or along in info.dimensions:
            found = self._locate(variable)
            scanned = replace(scanned, why_copied=found) if isinstance(found, str) else replace(scanned, chunking=found)

        if along is not None and along not in info.dimensions:
            # In a file that is one step, so is all data. A scalar time, as of a forecast, holds for each step.
            is_of_step = not info.shape and (has_own_units or _varies_by_step(info))
            if not self._lengths and (role in ("data", "labels") or is_of_step):
                return _with_steps(scanned, along, 1)
            if is_of_step and len(self._lengths) == 1:
                return _with_steps(scanned, along, *self._lengths)
        if along in info.dimensions or (along is None and role == "data") or variable.values is None:
            return scanned
        if scanned.values is None and math.prod(info.shape) * info.dtype.itemsize <= _LARGEST_SENT_BYTES:
            scanned = replace(scanned, values=np.asarray(variable.values))
        blocks = map(variable.read, Route.whole(info.shape).slabs(info))
        return replace(scanned, digest=_digest(scanned, blocks if scanned.values is None else [scanned.values]))

    def _locate(self, variable: FileVariable) -> Chunking | str:
        found = variable.locate()
        if isinstance(found, Chunking):
            end = (found.refs.offsets + found.refs.lengths).max(initial=0)
            if end > self._file_bytes:
                path, size = variable.info.path, self._file_bytes
                raise ValueError(f"it is truncated: it has {size:,} bytes, and {path!r} ends at byte {end:,}")
        return found


def _chosen(variables: Variables, job: Job) -> Variables:
    """Return the variables that were asked for by name, path or group, with their coordinates."""
    if job.variables is None:
        return variables
    names = [name.strip("/") for name in job.variables]
    wanted = [path for path in variables if any(is_within(path, name) or path.endswith(f"/{name}") for name in names)]
    for path in wanted:
        info = variables[path].info
        helpers = [*_helpers(info, variables), *_found([str(job.along)], info, variables)]
        wanted += [helper for helper in dict.fromkeys(helpers) if helper not in wanted]
    return {path: variable for path, variable in variables.items() if path in wanted}


def _helpers(info: ArrayInfo, variables: Variables) -> list[str]:
    """Return the paths of a variable's coordinates, bounds and grid mapping."""
    named = [name for attribute in _NAMING_ATTRIBUTES for name in cf.names_in(info.attributes, attribute)]
    return _found([*map(str, info.dimensions), *named], info, variables)


def _mappings(info: ArrayInfo) -> list[str]:
    """Return the names of a variable's grid mappings. In the long form, each has a colon and then its coordinates."""
    text = str(info.attributes.get("grid_mapping", ""))
    return re.findall(r"(\S+):", text) or text.split()


def _found(names: Iterable[str], near: ArrayInfo, variables: Variables) -> list[str]:
    return [path for name in names if (path := cf.nearest(name, near.path, variables.__contains__))]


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


def _varies_by_step(scalar: ArrayInfo) -> bool:
    """Say whether a scalar is a lead time, or ERA5's `expver`, which tells final data from preliminary."""
    attributes = scalar.attributes
    is_duration = str(attributes.get("units")) in ("days", "hours", "minutes", "seconds")
    is_lead_time = attributes.get("standard_name") == "forecast_period" or "timedelta" in str(attributes.get("dtype"))
    return is_duration or is_lead_time or scalar.name == "expver"


def _with_steps(variable: FileVariable, along: str, count: int) -> FileVariable:
    """Give a variable the dimension that files are joined along, in front of its own."""
    info = replace(variable.info, dimensions=(along, *variable.info.dimensions), shape=(count, *variable.info.shape))
    if (chunking := variable.chunking) is not None:
        refs = chunking.refs.at(np.insert(chunking.refs.coords, 0, 0, axis=1))
        order = chunking.order and (0, *(axis + 1 for axis in chunking.order))
        chunking = replace(chunking, chunk_shape=(1, *chunking.chunk_shape), refs=refs, order=order)
    values = None if variable.values is None else np.broadcast_to(variable.values, info.shape)
    return replace(variable, info=info, values=values, chunking=chunking, gains_step=True)
