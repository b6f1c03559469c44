"""Scans one file: what its variables are, where their chunks lie, and the few values that joining needs.

This runs in worker processes, which start quickly because it loads neither zarr nor Arrow.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import xxhash

from txstore._errors import Message, Option, TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, Coords, ancestors, is_within, join
from txstore._formats.files.contents import Layout, Variable
from txstore._formats.files.kinds import MissingParserError, parse
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.times import is_time
from txstore._storage.base import Storage
from txstore._storage.input_files import File

Role = Literal["labels", "coordinate", "data"]
"""Labels are the coordinate of the dimension that files are joined along, and its bounds."""

_SLAB_BYTES = 32 << 20
_LARGEST_SENT_BYTES = 1024


@dataclass(frozen=True)
class Job:
    storage: Storage
    name: str
    along: str | None
    variables: Collection[str] | None
    has_label: bool
    """Whether the caller has one for this file."""

    def run(self) -> Scan:
        return _scan(self)


@dataclass(frozen=True)
class Scanned:
    """A variable. `layout` is text if it cannot be referenced, and None if it is to be stored by value anyway."""

    path: str
    dimensions: tuple[str, ...]
    shape: Coords
    dtype: np.dtype[Any]
    attributes: str
    """As JSON, so that the many files with equal ones can share them."""
    role: Role
    layout: Layout | str | None = None
    values: Any = None
    digest: int | None = None
    """Of one that all files must agree on: its values and what they mean."""
    is_mapping: bool = False
    """Whether it is a grid mapping, whose attributes are the grid."""
    gains_step: bool = False
    """Whether its first axis, of length one, is not in the file."""


@dataclass
class Scan:
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    variables: dict[str, Scanned] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problem: str | None = None

    @classmethod
    def failed(cls, error: Exception) -> Scan:
        reason = Message(error if isinstance(error, TxstoreError | ValueError | OSError) else repr(error))
        return cls(problem=reason.as_clause() if len(reason) <= 400 else reason[:400].rstrip("."))


def _scan(job: Job) -> Scan:
    try:
        file = File(job.storage, job.name)
        with parse(file) as contents:
            variables = _chosen({variable.path: variable for variable in contents.variables}, job)
            groups = {above for path in variables for above in ancestors(path)} if job.variables else contents.groups
            result = Scan({path: contents.groups.get(path, {}) for path in groups}, notes=contents.notes)
            for path in [*result.groups, *variables]:
                if path and ({"", ".", "..", *DOCUMENT_NAMES} & set(path.split("/")) or "\\" in path):
                    raise ValueError(f"{path!r} cannot be a name in Zarr. Name only other variables")
            result.variables = {each.path: each for each in _Scanner(variables, job, file.size).scanned()}
            return result
    except MissingParserError:
        raise
    except Exception as error:  # parsers raise all manner of exceptions
        return Scan.failed(error)


def _chosen(variables: dict[str, Variable], job: Job) -> dict[str, Variable]:
    """Those that were asked for by name, path or group, with their coordinates."""
    if job.variables is None:
        return variables
    names = [name.strip("/") for name in job.variables]
    wanted = [path for path in variables if any(is_within(path, name) or path.endswith(f"/{name}") for name in names)]
    for path in wanted:
        helpers = [*_helpers(variables[path], variables), *_found([str(job.along)], path, variables)]
        wanted += [helper for helper in dict.fromkeys(helpers) if helper not in wanted]
    return {path: variable for path, variable in variables.items() if path in wanted}


def _helpers(variable: Variable, variables: Collection[str]) -> list[str]:
    """The paths of its coordinates, bounds and grid mapping."""
    names = list(variable.dimensions)
    for attribute in ("coordinates", "bounds", "climatology", "grid_mapping"):
        names += str(variable.attributes.get(attribute, "")).replace(":", " ").split()
    return _found(names, variable.path, variables)


def _found(names: Sequence[str], near: str, variables: Collection[str]) -> list[str]:
    nearest = (
        next((path for group in ancestors(near) if (path := join(group, name)) in variables), None) for name in names
    )
    return [path for path in nearest if path]


class _Scanner:
    def __init__(self, variables: dict[str, Variable], job: Job, file_bytes: int) -> None:
        self._variables, self._along, self._job, self._file_bytes = variables, job.along, job, file_bytes
        self._coordinates = {path for variable in variables.values() for path in _helpers(variable, variables)}
        self._mappings = {
            path
            for variable in variables.values()
            for path in _found(str(variable.attributes.get("grid_mapping", "")).split(), variable.path, variables)
        }
        own = [each for path, each in variables.items() if path.rpartition("/")[2] == job.along and len(each.shape) < 2]
        bounds = (
            _found([str(each.attributes.get(key))], each.path, variables)
            for each in own
            for key in ("bounds", "climatology")
        )
        self._labels = {each.path for each in own}.union(*bounds)
        self._lengths = {
            each.shape[each.dimensions.index(job.along)] for each in variables.values() if job.along in each.dimensions
        }

    def scanned(self) -> Iterator[Scanned]:
        along = self._along
        if self._labels and self._job.has_label:
            raise ValueError(
                f"it has a coordinate {along!r} of its own, so it cannot be given a label. Leave out labels, or join "
                "along a dimension of another name"
            )
        if along is not None and self._variables and not self._labels:
            if not self._job.has_label:
                names = sorted({name for variable in self._variables.values() for name in variable.dimensions})
                raise ValueError(
                    Message(
                        f"it has no coordinate {along!r} (its dimensions are {names}). "
                        "If its name has its label, give ",
                        Option("labels"),
                    )
                )
            if self._lengths - {1}:
                raise ValueError(
                    f"it has {max(self._lengths):,} steps of {along!r} and no labels, so one is not enough"
                )
        return map(self._scanned, self._variables.values())

    def _scanned(self, variable: Variable) -> Scanned:
        path, along = variable.path, self._along
        role: Role = "labels" if path in self._labels else "coordinate" if path in self._coordinates else "data"
        scanned = Scanned(
            path, variable.dimensions, variable.shape, variable.dtype, json.dumps(variable.attributes), role
        )
        is_small = math.prod(variable.shape) * variable.dtype.itemsize <= _LARGEST_SENT_BYTES
        has_own_units = len(variable.shape) < 2 and is_time(variable.attributes.get("units"))
        if role == "labels" or not variable.shape or (has_own_units and along is not None):
            scanned = replace(scanned, values=_native(variable.read(_everything(variable.shape))))
        elif role == "data" or along in variable.dimensions:
            scanned = replace(scanned, layout=self._layout(variable))

        if along is not None and along not in variable.dimensions:
            # In a file that is one step, so is all data. A scalar time, as of a forecast, holds for each step.
            is_of_step = not variable.shape and (has_own_units or _varies_by_step(variable))
            if not self._lengths and (role != "coordinate" or is_of_step):
                return _with_steps(scanned, along, 1)
            if is_of_step and len(self._lengths) == 1:
                return _with_steps(scanned, along, *self._lengths)
        if along in variable.dimensions or (along is None and role == "data"):
            return scanned
        if is_small and scanned.values is None:
            scanned = replace(scanned, values=_native(variable.read(_everything(variable.shape))))
        return replace(scanned, digest=self._digest(variable, scanned.values), is_mapping=path in self._mappings)

    def _layout(self, variable: Variable) -> Layout | str:
        layout = variable.layout()
        if isinstance(layout, Layout) and (end := (layout.offsets + layout.lengths).max(initial=0)) > self._file_bytes:
            raise ValueError(
                f"it is truncated: it has {self._file_bytes:,} bytes, and {variable.path!r} ends at byte {end:,}"
            )
        return layout

    def _digest(self, variable: Variable, values: Any) -> int:
        attributes = variable.attributes
        meaning = [attributes.get(name) for name in MEANING_ATTRIBUTES]
        digest = xxhash.xxh3_64(repr([variable.dimensions, variable.shape, variable.dtype.name, meaning]).encode())
        if variable.path in self._mappings:
            digest.update(json.dumps(attributes, sort_keys=True).encode())
        for block in [values] if values is not None else map(variable.read, slabs(variable.shape, variable.dtype)):
            block = _native(block)
            digest.update(repr(block.tolist()).encode() if block.dtype.kind in "TO" else block.tobytes())
        return int(digest.intdigest())


def _varies_by_step(scalar: Variable) -> bool:
    """ERA5's `expver` tells final data from preliminary."""
    is_duration = str(scalar.attributes.get("units")) in ("days", "hours", "minutes", "seconds")
    return is_duration or scalar.path.rpartition("/")[2] == "expver" or _is_lead_time(scalar)


def _is_lead_time(variable: Variable) -> bool:
    attributes = variable.attributes
    return attributes.get("standard_name") == "forecast_period" or "timedelta" in str(attributes.get("dtype"))


def slabs(shape: Coords, dtype: np.dtype[Any]) -> Iterator[tuple[slice, ...]]:
    """Parts along the first axis, of bounded size."""
    rows = max(_SLAB_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)
    for start in range(0, shape[0], rows) if shape else [0]:
        yield (slice(start, start + rows), *_everything(shape[1:]))[: len(shape)]


def _everything(shape: Coords) -> tuple[slice, ...]:
    return (slice(None),) * len(shape)


def _native(values: Any) -> Any:
    values = np.asarray(values)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _with_steps(scanned: Scanned, along: str, count: int) -> Scanned:
    shape, layout = (count, *scanned.shape), scanned.layout
    if isinstance(layout, Layout):
        coords = np.concatenate([np.zeros((len(layout.coords), 1), np.int64), layout.coords], axis=1)
        layout = replace(layout, chunk_shape=(1, *layout.chunk_shape), coords=coords)
    values = None if scanned.values is None else np.broadcast_to(scanned.values, shape)
    return replace(
        scanned, dimensions=(along, *scanned.dimensions), shape=shape, layout=layout, values=values, gains_step=True
    )
