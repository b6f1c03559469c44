"""Lays the fields of GRIB files out as variables, with one chunk for each field."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from txstore._errors import Message, Option, TxstoreError, Wording
from txstore._format.keys import Coords, join
from txstore._formats.files.grib.inventory import INSTANT, Field, Inventory
from txstore._formats.files.grib.naming import BY_RUN, Named, is_by_run, name_fields
from txstore._formats.files.kinds import OpenFile
from txstore._formats.files.variables import Chunking, FileVariable, Spans, in_the_file
from txstore._model.array_info import ArrayInfo
from txstore._model.codecs import GRIB
from txstore._model.part import Part
from txstore._model.values import Values

Stored = Mapping[str, ArrayInfo]
"""The arrays that earlier imports have left, by their paths below the import's group."""

_SINCE = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "time": {"standard_name": "time", **_SINCE},
    "reference_time": {"standard_name": "forecast_reference_time", **_SINCE},
    "step": {"standard_name": "forecast_period", "units": "seconds", "dtype": "timedelta64[ns]"},
    "number": {"standard_name": "realization"},
    "percentile": {"units": "%"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "x": {"standard_name": "projection_x_coordinate", "units": "m"},
    "y": {"standard_name": "projection_y_coordinate", "units": "m"},
}
_GRID_DIGEST = "grib_grid"


def lay_out(inventories: Sequence[Inventory], along: Sequence[str], stored: Stored) -> Iterator[Part]:
    """Yield each file as a Part. Files that are joined at all are joined on all dimensions but those of the grid."""
    named = name_fields([each.fields for each in inventories], along, stored)
    for inventory, fields in zip(inventories, named, strict=True):
        part = Part(notes=list(inventory.notes))
        part.add_group("")
        groups: dict[str, list[Named]] = defaultdict(list)
        for each in fields:
            groups[each.group].append(each)
        for path, members in groups.items():
            _Group(path, members, along, stored).add_to(part)
        yield part


def refuse_earlier_layout(stored: Stored) -> None:
    """Refuse to begin a new series beside one that has the names of an earlier release."""
    for path, array in stored.items():
        if path.count("/") == 2 and "grib_parameter" in array.attributes and "GRIB_paramId" not in array.attributes:
            raise TxstoreError(
                Message(
                    f"{path!r} was imported by an earlier release, which gave GRIB's variables other names. It still "
                    "reads, but cannot be added to. To upgrade, import all of the series' files again into a new "
                    "group, with ",
                    Option("group", "new"),
                    ".",
                )
            )


class _Group:
    """The variables of one group share their dimensions. Where one has no field, it reads as NaN."""

    def __init__(self, path: str, members: Sequence[Named], along: Sequence[str], stored: Stored) -> None:
        self._path, self._members, self._along, self._stored = path, members, along, stored
        self._fields = fields = [member.field for member in members]
        self._geometry, self._level_type = fields[0].geometry, fields[0].product.level_type
        self._has_levels = members[0].has_levels
        self._has_periods = fields[0].product.step_type != INSTANT
        runs = {(field.time, field.reference_time) for field in fields}
        self._runs = dict(sorted(runs))
        self._has_several_runs = len(self._runs) < len(runs)
        self._time_dimensions = BY_RUN if self._has_several_runs or is_by_run(along) else ("time",)

        labels: dict[str, set[Any]] = defaultdict(set)
        for field in fields:
            for dimension, label in self._labels(field).items():
                labels[dimension].add(label)
        self._axes = {dimension: sorted(own) for dimension, own in labels.items()}
        self._positions = {name: dict(zip(own, itertools.count())) for name, own in self._axes.items()}

    def add_to(self, part: Part) -> None:
        coordinates = [*self._axis_coordinates(), *self._time_coordinates(), *self._grid_coordinates()]
        names = [each.info.name for each in coordinates if not each.info.is_coordinate]
        names = [name for name in names if name != "time_bounds"]
        part.joins = tuple(dict.fromkeys([*part.joins, *self._axes])) if self._along else ()
        part.add_group(self._path.partition("/")[0])
        part.add_group(self._path, {"coordinates": "time_bounds"} if self._has_periods else {})
        part.add(*(each for each in coordinates if not self._is_stored_already(each)))

        variables: dict[str, list[Field]] = defaultdict(list)
        for member in self._members:
            variables[member.name].append(member.field)
        for name, fields in variables.items():
            part.add(self._variable(name, fields, names))
            if fields[0].repeat:
                part.notes.append(
                    f"'/{join(self._path, name)}' has the GRIB fields that say the same of themselves as earlier ones, "
                    "and have other values."
                )
            self._note_a_first_period(name, part)
        part.notes += [self._geometry.note] if self._geometry.note else []

    def _note_a_first_period(self, name: str, part: Part) -> None:
        """Take note if a row of periods begins now, and an earlier import has taken its first one for a total."""
        step_type = self._fields[0].product.step_type
        totals, path = (
            join(re.sub(rf"/{step_type}\d+[a-z]+", f"/{step_type}", self._path), name),
            join(self._path, name),
        )
        if path not in self._stored and totals in self._stored:
            part.outdates += (totals,)
            part.notes.append(
                f"'/{path}' is new. The first period of a run that was imported earlier is in '/{totals}', and the "
                "next import of its file adds it here too."
            )

    def _labels(self, field: Field) -> dict[str, Any]:
        """Return a field's label on each of its dimensions, but for those of its points."""
        times = {"time": field.time, "reference_time": field.reference_time, "step": field.time - field.reference_time}
        labels: dict[str, Any] = {name: times[name] for name in self._time_dimensions}
        labels |= zip(field.product.dimensions, field.labels, strict=True)
        return labels | ({self._level_type: field.level.value} if self._has_levels else {})

    def _place(self, field: Field) -> Coords:
        return tuple(self._positions[name][label] for name, label in self._labels(field).items())

    # Coordinates

    def _coordinate(self, name: str, dimensions: tuple[str, ...], values: Any, **more: Any) -> FileVariable:
        attributes = _ATTRIBUTES.get(name, {}) | more
        if name.removesuffix("_end") == self._level_type and (units := self._fields[0].product.level_units):
            attributes["units"] = units
        if name == "time" and self._has_periods:
            attributes["bounds"] = "time_bounds"
        return FileVariable.of_values(join(self._path, name), dimensions, np.asarray(values), attributes)

    def _axis_coordinates(self) -> Iterator[FileVariable]:
        for name, labels in self._axes.items():
            yield self._coordinate(name, (name,), labels)
        levels = sorted({field.level for field in self._fields}, key=lambda level: level.value)
        dimensions, shape = ((self._level_type,), (-1,)) if self._has_levels else ((), ())
        if not self._has_levels:
            yield self._coordinate(self._level_type, (), levels[0].value)
        if any(level.end is not None for level in levels):
            ends = np.array([level.end for level in levels], float).reshape(shape)
            yield self._coordinate(f"{self._level_type}_end", dimensions, ends)

    def _time_coordinates(self) -> Iterator[FileVariable]:
        dimensions = self._time_dimensions
        if dimensions == BY_RUN:
            times = np.add.outer(*(self._axes[name] for name in BY_RUN))
            yield self._coordinate("time", dimensions, times)
        else:
            times, runs = np.array(list(self._runs)), np.array(list(self._runs.values()))
            yield self._coordinate("reference_time", dimensions, runs)
            yield self._coordinate("step", dimensions, times - runs)
        if self._has_periods:
            starts = times.copy()
            for field in self._fields:
                starts[self._place(field)[: len(dimensions)]] = field.start
            yield self._coordinate("time_bounds", (*dimensions, "bounds"), np.stack([starts, times], axis=-1))

    def _grid_coordinates(self) -> Iterator[FileVariable]:
        geometry = self._geometry
        for name, labels in geometry.axes.items():
            yield self._coordinate(name, (name,), labels)
        for name in ("latitude", "longitude") if geometry.has_point_degrees else ():
            attributes = _ATTRIBUTES[name] | {_GRID_DIGEST: geometry.digest}
            info = ArrayInfo(join(self._path, name), geometry.dimensions, geometry.shape, np.dtype("f8"), attributes)
            digest = xxhash.xxh3_64_intdigest(f"{name} {geometry.digest}".encode())
            read = partial(_read_degrees, name, self._fields[0].offset, self._fields[0].length)
            yield FileVariable(info, digest=digest, file_dtype=info.dtype, read_from=read)
        yield self._coordinate("spatial_ref", (), 0, **geometry.mapping)

    def _is_stored_already(self, coordinate: FileVariable) -> bool:
        """Say whether a series has the degrees of this very grid, which saves reading them only to compare."""
        if not self._along or _GRID_DIGEST not in coordinate.info.attributes:
            return False
        stored = self._stored.get(coordinate.info.path)
        return stored is not None and stored.attributes.get(_GRID_DIGEST) == self._geometry.digest

    # Variables

    def _variable(self, name: str, fields: Sequence[Field], coordinates: Sequence[str]) -> FileVariable:
        path, geometry = join(self._path, name), self._geometry
        outer = tuple(self._labels(fields[0]))
        shape = (*(len(self._axes[dimension]) for dimension in outer), *geometry.shape)
        attributes = {
            **fields[0].product.attributes,
            "coordinates": " ".join(coordinates),
            "grid_mapping": "spatial_ref",
        }
        if coefficients := _coefficients(fields):
            attributes["GRIB_pv"] = list(coefficients.pop())
        info = ArrayInfo(path, (*outer, *geometry.dimensions), shape, np.dtype("f8"), attributes)
        ranges = {self._place(field): (field.offset, field.length) for field in fields}
        variable = FileVariable(info, file_dtype=info.dtype, read_from=partial(_read_fields, ranges, shape))
        if problem := self._problem(path, fields):
            return replace(variable, problem=problem)

        coords = np.array([(*place, *(0 for _ in geometry.shape)) for place in ranges], np.int64)
        refs = in_the_file(coords, *np.array(list(ranges.values()), np.int64).T)
        chunking = Chunking((*(1 for _ in outer), *geometry.shape), [{"id": GRIB}], refs, math.nan)
        covered = np.zeros(shape[: len(outer)], bool)
        covered[tuple(coords.T[: len(outer)])] = True
        return replace(variable, locate=partial(replace, chunking), covered=covered)

    def _problem(self, path: str, fields: Sequence[Field]) -> str | None:
        only_others = Message(", or name only other variables", Wording("", " with --variable"))
        if problem := next((field.problem for field in fields if field.problem), None):
            return Message(f"{path!r} {problem}", only_others)
        if len(_coefficients(fields)) > 1:
            return Message(f"{path!r} has hybrid levels of two models. Split the file with `grib_copy`", only_others)
        if self._along and fields[0].repeat:
            return Message(
                f"it has two messages for one place in {path.rpartition('_')[0]!r}, with other values, so it is not "
                "known which belongs to the series. Take one out with `grib_copy`",
                only_others,
            )
        if "time" in self._along and self._has_several_runs and not is_by_run(self._along):
            return Message(f"{path!r} has several runs for one time. Join with ", Option("along", "reference_time"))
        return None


def _coefficients(fields: Sequence[Field]) -> set[tuple[float, ...]]:
    """Return the different coefficients of some fields' hybrid levels. Some models give them only with the first."""
    return {found for field in fields if (found := field.product.attributes.get("GRIB_pv"))}


# These run in a worker. This process loads neither ecCodes nor PROJ.


def _read_degrees(name: str, offset: int, length: int, spans: Spans, opened: OpenFile) -> Values:
    from txstore._arrays.grib_values import opening
    from txstore._formats.files.grib.geometries import degrees_of

    opened.small_bytes = 0  # if it was scanned by its index, nothing else of it has been fetched
    with opening(opened.file.read(offset, length)) as field:
        return degrees_of(field)[name][spans]


def _read_fields(ranges: Mapping[Coords, tuple[int, int]], shape: Coords, spans: Spans, opened: OpenFile) -> Values:
    from txstore._arrays.grib_values import opening

    rank = len(next(iter(ranges)))
    wanted = [range(length)[span] for length, span in zip(shape, spans, strict=True)]
    values = np.full([len(each) for each in wanted], np.nan)
    for target, place in zip(np.ndindex(values.shape[:rank]), itertools.product(*wanted[:rank]), strict=True):
        if place in ranges:
            with opening(opened.file.read(*ranges[place])) as field:
                values[target] = field.values().reshape(shape[rank:])[spans[rank:]]
    return values
