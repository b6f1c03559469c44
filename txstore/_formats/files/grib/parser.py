"""GRIB2 files, through gribberish.

It describes one message at a time here. Given a whole file, it drops messages that it cannot read or tell apart.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from gribberish import parse_grib_array, parse_grib_dataset_from_headers, parse_grib_message_metadata

from txstore._errors import Message, Option
from txstore._format.keys import join
from txstore._formats.files.variables import Chunking, FileVariable, in_the_file
from txstore._model.part import Part
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 16 << 10
_NOTE = Message(
    "Readers of referenced GRIB messages need the package gribberish. With ",
    Option("copy", "all"),
    ", any Zarr reader will do.",
)
_CODEC = {"name": "gribberish", "configuration": {"var": "values"}}  # any name but latitude or longitude
_TIME = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_LEVEL_UNITS = {"isobar": "Pa", "hag": "m"}
_PARAMETER_ATTRIBUTES = ("long_name", "unit")
_LASTING_ATTRIBUTES = ("fixed_surface_type", "statistical_process", "probability_type", "grid_mapping")
_FIRST_LOCAL_CODE = 192
_NOAA_CENTRES = (7, 8, 9, 59, 161)
_SCANNING_MODE_AT = {0: 71, 1: 71, 10: 59, 20: 64, 30: 64, 40: 71}  # in section 3, by the grid's template
_NOT_ROW_BY_ROW = 0b0011_0000


@dataclass(frozen=True)
class _GribMessage:
    offset: int
    length: int
    sections: dict[int, bytes]
    """Those before the bitmap and the data, by number."""


@dataclass(frozen=True)
class _Field:
    message: _GribMessage
    group: str
    name: str
    attributes: dict[str, Any]
    labels: dict[str, Any]
    """Its place on each dimension but those of the grid. Times are seconds."""
    level: str
    layer_end: float | None
    reference_time: int


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    part = Part(notes=[_NOTE])
    part.add_group("")
    groups: dict[str, list[_Field]] = {}
    unread: dict[str, None] = {}
    with file.open(_REMOTE_READ_BYTES) as opened:
        messages = list(_messages(opened, file.size))
    for message in messages:
        try:
            field = _field(message)
        except ValueError:
            grid, product = _number(message.sections[3][12:14]), _number(message.sections[4][7:9])
            unread[f"parameter {_parameter(message)} with grid template {grid} and product template {product}"] = None
        else:
            groups.setdefault(field.group, []).append(field)
    if not groups:
        raise ValueError(f"gribberish cannot read {next(iter(unread))}. Convert the file with grib_to_netcdf or cdo")
    part.notes += [f"GRIB messages are left out: gribberish cannot read {what}." for what in unread]
    decoded: set[bytes] = set()
    for group, fields in groups.items():
        part.add_group(group.partition("/")[0])
        part.add_group(group)
        part.add(*_variables(file, group, fields, decoded))
    yield part


def _messages(opened: IO[bytes], size: int) -> Iterator[_GribMessage]:
    offset = 0
    while offset < size:
        opened.seek(offset)
        start = opened.read(16)
        if padding := len(start) - len(start.lstrip(b"\0\r\n")):
            offset += padding
            continue
        if start.startswith(b"GRIB") and start[7:8] == b"\x01":
            raise ValueError("it has messages in GRIB1. Convert it with `grib_set -s edition=2`")
        end = offset + _number(start[8:])
        if len(start) < 16 or not start.startswith(b"GRIB") or end > size:
            raise ValueError(f"it is truncated or damaged: there is no whole message at byte {offset:,} of {size:,}")
        sections, at, last = {0: start}, offset + 16, 0
        while at < end - 4 and last < 7:
            head = opened.read(5)
            length, last = max(_number(head[:4]), 5), _number(head[4:])
            if 0 < last < 6 and at + length < end:
                sections[last] = head + opened.read(length - 5)
            at = opened.seek(min(at + length, end))
        ending = opened.read(5)
        if at < end - 4 and ending[4:] in (b"\x02", b"\x03", b"\x04"):
            raise ValueError("it has several fields in one message. Give each its own with `grib_copy`")
        if at != end - 4 or not ending.startswith(b"7777") or not sections.keys() >= {1, 3, 4, 5}:
            raise ValueError(f"it is truncated or damaged: the message at byte {offset:,} does not end where it says")
        yield _GribMessage(offset, end - offset, sections)
        offset = end


def _field(message: _GribMessage) -> _Field:
    sections, codes = message.sections, _parameter(message).split(".")
    group, node, header = _described(message, as_temperature=True)
    [variable] = node["data_vars"].values()
    attributes = {key: value for key in _LASTING_ATTRIBUTES if (value := variable["attrs"].get(key))}
    name = f"var{'_'.join(codes)}"
    # gribberish gives NOAA's meaning to any centre's local codes: ECMWF's precipitation would be freezing rain.
    if max(map(int, codes)) < _FIRST_LOCAL_CODE or _number(sections[1][5:7]) in _NOAA_CENTRES:
        with contextlib.suppress(ValueError):
            [(name, known)] = _described(message, as_temperature=False)[1]["data_vars"].items()
            attributes |= _cf({key: known["attrs"][key] for key in _PARAMETER_ATTRIBUTES})
    attributes["grib_parameter"] = ".".join(codes)

    labels = {axis: label for axis in variable["dims"][:-2] for label in node["coords"][axis]["values"]}
    labels["time"] = int(labels["time"].astype("M8[s]").astype(np.int64))
    metadata = _call(parse_grib_message_metadata, header, 0)
    level = variable["attrs"]["first_fixed_surface_type_coordinate"]
    if level in metadata.non_spatial_dims and metadata.level_value is not None:
        labels[level] = metadata.level_value
    reference_time = int(metadata.reference_date.timestamp())
    return _Field(message, group, name, attributes, labels, level, _layer_end(sections[4]), reference_time)


def _described(message: _GribMessage, as_temperature: bool) -> tuple[str, dict[str, Any], bytes]:
    """Return a message's group, what gribberish puts there, and its header.

    gribberish describes only the parameters that it knows, so any message can be passed off as a temperature.
    """
    sections = {number: bytearray(section) for number, section in message.sections.items()}
    if as_temperature:
        sections[0][6], sections[4][9:11] = 0, b"\0\0"
    # With no bitmap and no data, it is a whole message.
    body = b"".join(sections.values()) + b"\0\0\0\x06\x06\xff" + b"\0\0\0\x05\x07" + b"7777"
    header = body[:8] + len(body).to_bytes(8) + body[16:]
    options = {"perserve_dims": ["percentile", "threshold"], "encode_coords": True}
    group, node = "", _call(partial(parse_grib_dataset_from_headers, **options), [(0, len(header), header)])
    while not node["data_vars"]:
        [(name, node)] = node.get("groups", {}).items()
        group = join(group, name)
    return group, node, header


def _variables(file: File, group: str, fields: Sequence[_Field], decoded: set[bytes]) -> Iterator[FileVariable]:
    """Yield a group's variables, which share their dimensions. What one has no message for reads as NaN."""
    if len({field.message.sections[3] for field in fields}) > 1:
        raise ValueError(f"the messages of {group!r} are on several grids. Split the file with `grib_copy`")
    runs = dict(sorted(pairs := {(field.labels["time"], field.reference_time) for field in fields}))
    if len(runs) < len(pairs):
        raise ValueError(
            f"{group!r} has forecasts from several runs for one time. "
            "Split the file with `grib_copy`, and import each run into its own group"
        )

    def coordinate(name: str, dimensions: Sequence[str], values: Any, attributes: dict[str, Any]) -> FileVariable:
        return FileVariable.of_values(join(group, name), tuple(dimensions), np.asarray(values), attributes)

    yield coordinate("time", ["time"], list(runs), {"standard_name": "time", "axis": "T", **_TIME})
    reference = {"standard_name": "forecast_reference_time", **_TIME}
    yield coordinate("reference_time", ["time"], list(runs.values()), reference)

    _, node, header = _described(fields[0].message, as_temperature=True)
    [example] = node["data_vars"].values()
    grid = dict(zip(example["dims"][-2:], example["values"]["shape"][-2:], strict=True))
    shared = ["reference_time"]
    for name, found in node["coords"].items():
        if isinstance(found["values"], dict):  # those of a projected grid, which take long to work out
            shape, read = tuple(grid.values()), partial(_read_degrees, header, name, tuple(grid.values()))
            yield FileVariable.of(join(group, name), tuple(grid), shape, np.dtype("f8"), _cf(found["attrs"]), read)
        elif name in grid or not found["dims"]:
            yield coordinate(name, found["dims"], found["values"], _cf(found["attrs"]))
        else:
            continue
        shared += [] if name in grid else [name]

    named = _by_name(fields)
    dimensions = {name: _dimensions(own) for name, own in named.items()}
    found_labels: dict[str, set[Any]] = {}
    for name, own in named.items():
        for dimension in dimensions[name]:
            found_labels.setdefault(dimension, set()).update(field.labels[dimension] for field in own)
    axes = {dimension: sorted(labels) for dimension, labels in found_labels.items()}
    for dimension in axes.keys() - {"time"}:
        yield coordinate(dimension, [dimension], axes[dimension], _level_attributes(dimension))

    for name, own in named.items():
        # A lone level is named for its variable, as 2 m temperature and 10 m wind are in one group.
        level, scalars = own[0].level, {}
        if level in own[0].labels and level not in dimensions[name]:
            scalars[f"{name}_{level}"] = own[0].labels[level]
            if own[0].layer_end is not None:
                scalars[f"{name}_{level}_end"] = own[0].layer_end
        for scalar, value in scalars.items():
            yield coordinate(scalar, [], value, _level_attributes(level))
        path, own_axes = join(group, name), {dimension: axes[dimension] for dimension in dimensions[name]}
        cube = _Cube(file, path, own, own_axes, tuple(grid.values()), decoded)
        attributes = own[0].attributes | {"coordinates": " ".join([*shared, *scalars])}
        yield FileVariable.of(path, (*own_axes, *grid), cube.shape, np.dtype("f8"), attributes, cube.read, cube.locate)


def _by_name(fields: Sequence[_Field]) -> dict[str, list[_Field]]:
    """Sort fields into variables. Layers that start at one level are told apart by where they end."""
    ends: dict[tuple[str, Any], set[float | None]] = {}
    for field in fields:
        ends.setdefault((field.name, field.labels.get(field.level)), set()).add(field.layer_end)
    layered = {name for (name, _), found in ends.items() if len(found) > 1}
    named: dict[str, list[_Field]] = {}
    for field in fields:
        suffix = f"_to_{field.layer_end:g}" if field.name in layered and field.layer_end is not None else ""
        named.setdefault(field.name + suffix, []).append(field)
    return named


def _dimensions(fields: Sequence[_Field]) -> list[str]:
    first = fields[0]
    if any(field.labels.keys() != first.labels.keys() for field in fields):
        raise ValueError(f"the messages of {first.name!r} differ in their dimensions. Split the file with `grib_copy`")
    return [name for name in first.labels if name != first.level or len({each.labels[name] for each in fields}) > 1]


class _Cube:
    """A variable's messages. Faults are found only when it is used, so that the other variables can be imported."""

    def __init__(
        self,
        file: File,
        path: str,
        fields: Sequence[_Field],
        axes: dict[str, list[Any]],
        grid: tuple[int, ...],
        decoded: set[bytes],
    ) -> None:
        self._file, self._path, self._fields, self._axes, self._grid = file, path, fields, axes, grid
        self._decoded = decoded
        self.shape = (*map(len, axes.values()), *grid)

    def locate(self) -> Chunking:
        places = self._places()
        for message in places.values():
            # One trial of each packing, with bits and without, finds out now what readers could not decode.
            packing = message.sections[5]
            if (kind := packing[9:11] + bytes([any(packing[19:20])])) not in self._decoded:
                self._decode(message)
                self._decoded.add(kind)
        refs = in_the_file(
            np.array([(*at, 0, 0) for at in places], np.int64),
            np.array([message.offset for message in places.values()], np.int64),
            np.array([message.length for message in places.values()], np.int64),
        )
        return Chunking((1,) * len(self._axes) + self._grid, (), refs, math.nan, [_CODEC])

    def read(self, selection: tuple[slice, ...]) -> Any:
        spans = [range(length)[span] for length, span in zip(self.shape, selection, strict=True)]
        values, places = np.full([len(span) for span in spans], np.nan), self._places()
        for target, at in zip(np.ndindex(values.shape[:-2]), itertools.product(*spans[:-2]), strict=True):
            if at in places:
                values[target] = self._decode(places[at])[selection[-2:]]
        return values

    def _places(self) -> dict[tuple[int, ...], _GribMessage]:
        grid = self._fields[0].message.sections[3]
        if (at := _SCANNING_MODE_AT.get(_number(grid[12:14]))) and grid[at] & _NOT_ROW_BY_ROW:
            raise ValueError(
                f"the points of {self._path!r} run by column or in alternate directions, which gribberish would "
                "misplace. Convert the file with grib_to_netcdf or cdo"
            )
        numbers = {name: {label: at for at, label in enumerate(labels)} for name, labels in self._axes.items()}
        places: dict[tuple[int, ...], _GribMessage] = {}
        for field in self._fields:
            first = places.setdefault(tuple(numbers[name][field.labels[name]] for name in numbers), field.message)
            if first is not field.message and self._bytes(first) != self._bytes(field.message):
                raise ValueError(
                    f"{self._path!r} has two messages for one time and level, at bytes {first.offset:,} and "
                    f"{field.message.offset:,}. Keep one with `grib_copy`, or name only other variables"
                )
        return places

    def _bytes(self, message: _GribMessage) -> bytes:
        return self._file.read(message.offset, message.length)

    def _decode(self, message: _GribMessage) -> Any:
        try:
            return _call(parse_grib_array, self._bytes(message), 0).reshape(self._grid)
        except ValueError:
            raise ValueError(
                f"gribberish cannot decode {self._path!r}, which has packing template "
                f"{_number(message.sections[5][9:11])}. Repack it with `grib_set -r -s packingType=grid_simple`"
            ) from None


def _read_degrees(header: bytes, name: str, shape: tuple[int, ...], selection: tuple[slice, ...]) -> Any:
    return parse_grib_message_metadata(header, 0).latlng()[name == "longitude"].reshape(shape)[selection]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call gribberish, and turn its failures into ValueError.

    It raises TypeError for bad data. Its panics are no Exception, and their class cannot be imported.
    """
    try:
        return function(*arguments)
    except BaseException as error:
        if isinstance(error, TypeError) or type(error).__name__ == "PanicException":
            raise ValueError(str(error)) from error
        raise


def _layer_end(product: bytes) -> float | None:
    """Read the second fixed surface, which gribberish does not give. Templates up to 15 have it in one place."""
    if _number(product[7:9]) > 15 or product[28] == 255 or product[30:34] == b"\xff" * 4:
        return None
    return _signed(product[30:34]) / 10.0 ** (0 if product[29] == 255 else _signed(product[29:30]))


def _level_attributes(name: str) -> dict[str, Any]:
    return {"units": _LEVEL_UNITS[name]} if name in _LEVEL_UNITS else {}


def _cf(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"units" if name == "unit" else name: value for name, value in attributes.items() if value != ""}


def _parameter(message: _GribMessage) -> str:
    """Return its discipline, category and number."""
    return ".".join(map(str, message.sections[0][6:7] + message.sections[4][9:11]))


def _number(data: bytes) -> int:
    return int.from_bytes(data)


def _signed(data: bytes) -> int:
    """Read a number that has a sign bit, as GRIB's do, and is not in two's complement."""
    sign = 1 << (8 * len(data) - 1)
    return sign - _number(data) if _number(data) & sign else _number(data)
