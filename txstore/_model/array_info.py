"""An array as the planner sees it, whether it is stored, comes as chunks or comes as values."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from txstore._format.keys import Coords, join
from txstore._model.dtypes import DType, parse_dtype, parse_number
from txstore._model.metadata import MEANING_ATTRIBUTES, Metadata, declared_dimensions
from txstore._model.times import TimeUnits, calendar_name, is_time, parse_units

PACKING = ("scale_factor", "add_offset")
MASKS = ("_FillValue", "missing_value")
_NEUTRAL = {"scale_factor": 1, "add_offset": 0, "calendar": "standard", "_FillValue": (), "missing_value": ()}


@dataclass(frozen=True, eq=False)
class ArrayInfo:
    """`metadata` says how its chunks are encoded. Values that are not yet in chunks have none."""

    path: str
    dimensions: tuple[str | None, ...]
    shape: Coords
    dtype: DType
    attributes: Mapping[str, Any]
    metadata: Metadata | None = None
    was_float: bool = False
    """Whether it holds times that were decoded from floats, and so may have their noise."""

    @classmethod
    def of(cls, path: str, array: Metadata, inherited: Mapping[str, Any] | None = None) -> ArrayInfo:
        shape, dtype = array.shape or (), _numpy_type(array)
        names = declared_dimensions(array.document, array.attributes)
        dimensions = tuple(name if name and isinstance(name, str) else None for name in names)
        attributes = {**(inherited or {}), **array.attributes}
        if array.zarr_format == 2 and array.document.get("fill_value") is not None and dtype.kind in "iuf":
            attributes["_FillValue"] = array.document["fill_value"]  # in v2, the fill value is also the mask
        return cls(
            path, dimensions if len(names) == len(shape) else (None,) * len(shape), shape, dtype, attributes, array
        )

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_coordinate(self) -> bool:
        return self.dimensions == (self.name,)

    @property
    def bounds(self) -> str | None:
        """The path of the array that holds the edges of this one's cells."""
        name = _bounds_name(self.attributes)
        return name and join(self.path.rpartition("/")[0], name)

    @property
    def chunk_shape(self) -> Coords | None:
        return self.metadata.chunk_shape if self.metadata else None

    def length(self, dimension: str) -> int:
        return self.shape[self.dimensions.index(dimension)]

    @cached_property
    def meaning(self) -> dict[str, Any]:
        """The attributes that change what its numbers mean, each in one spelling, without those that change nothing."""
        if self.dtype.kind in "mM":
            return {}
        given = {name: self.attributes[name] for name in MEANING_ATTRIBUTES if self.attributes.get(name) is not None}
        spelled = {name: _spelled(name, value, self.dtype) for name, value in given.items()}
        return {name: value for name, value in spelled.items() if value != _NEUTRAL.get(name)}

    @property
    def is_packed(self) -> bool:
        return any(name in self.meaning for name in PACKING)

    @property
    def masks(self) -> tuple[Any, ...]:
        """The stored numbers that mark missing values. The first is the one to write."""
        return tuple(mask for name in MASKS for mask in self.meaning.get(name, ()))

    @property
    def meant_dtype(self) -> DType:
        """netCDF3 keeps unsigned numbers in signed types."""
        kind = self.meaning.get("_Unsigned")
        return np.dtype(f"{kind}{self.dtype.itemsize}") if kind else self.dtype

    @property
    def calendar(self) -> str:
        return str(self.meaning.get("calendar", "standard"))

    @property
    def has_noise(self) -> bool:
        return self.was_float or self.dtype.kind == "f" or self.is_packed

    @cached_property
    def time_units(self) -> TimeUnits | None:
        if self.dtype.kind in "mM":
            return TimeUnits.of_numpy(self.dtype)
        units = self.meaning.get("units")
        return parse_units(units, self.calendar) if isinstance(units, str) and self.dtype.kind in "iuf" else None


def describe_arrays(arrays: Mapping[str, Metadata]) -> dict[str, ArrayInfo]:
    inherited = inherited_units({path: array.attributes for path, array in arrays.items()})
    return {path: ArrayInfo.of(path, array, inherited.get(path)) for path, array in arrays.items()}


def inherited_units(arrays: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """In CF, time bounds take their units from the array that names them. Takes and gives attributes, by path."""
    return {
        join(path.rpartition("/")[0], name): {key: owner[key] for key in ("units", "calendar") if key in owner}
        for path, owner in arrays.items()
        if (name := _bounds_name(owner)) and is_time(owner.get("units"))
    }


def _bounds_name(attributes: Mapping[str, Any]) -> str | None:
    names = (attributes.get(key) for key in ("bounds", "climatology"))
    return next((name for name in names if name and isinstance(name, str)), None)


def _numpy_type(array: Metadata) -> DType:
    """A type that zarr does not know counts as raw bytes. Its chunks can still be placed."""
    from zarr.core.dtype import get_data_type_from_json

    with contextlib.suppress(Exception):
        if array.zarr_format == 2:
            return parse_dtype(array.document["dtype"]).newbyteorder("=")
        dtype: DType = get_data_type_from_json(array.document["data_type"], zarr_format=3).to_native_dtype()
        return dtype
    return np.dtype("V")


def _spelled(name: str, value: Any, dtype: DType) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if name in MASKS:
        return _masks(items, dtype)
    value = items[0] if len(items) == 1 else tuple(items)
    if name == "_Unsigned":
        kind = {"true": "u", "false": "i"}.get(str(value).lower())
        return kind if dtype.kind in "iu" and kind != dtype.kind else None
    return calendar_name(str(value)) if name == "calendar" else value


def _masks(items: list[Any], dtype: DType) -> tuple[Any, ...]:
    """Those that can match a value, as the type holds them. NaN is missing anyway."""
    if dtype.kind not in "iuf":
        return tuple(item for item in items if isinstance(item, str | bytes))
    masks = []
    for item in items:
        with contextlib.suppress(ValueError, TypeError, OverflowError, struct.error):
            masks.append(parse_number(item, dtype))
    return tuple(mask for mask in masks if isinstance(mask, int | float) and not math.isnan(mask))
