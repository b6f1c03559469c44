"""An array as every layer sees it, whether it is stored, comes as chunks or comes as values."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._model import cf
from txstore._model.codecs import Codec, every_codec
from txstore._model.dtypes import DType, parse_dtype
from txstore._model.grid import Grid
from txstore._model.metadata import Metadata
from txstore._model.times import TimeUnits, parse_units
from txstore._model.untrusted import reading


@dataclass(frozen=True, eq=False)
class ArrayInfo:
    """An array's path, axes and type, what its numbers mean, and how they are encoded."""

    path: str
    dimensions: tuple[str | None, ...]
    shape: Coords
    dtype: DType
    attributes: Mapping[str, Any]
    """As they take effect: with the units that bounds inherit, and with a Zarr v2 mask as `_FillValue`."""
    metadata: Metadata | None = None
    """Its Zarr documents, which say how its chunks are encoded. Values that are not yet in chunks have none."""
    was_float: bool = False
    """Whether it holds times that were decoded from floats, and so may have their noise."""

    @classmethod
    def of(cls, path: str, array: Metadata, inherited: Mapping[str, Any] | None = None) -> ArrayInfo:
        dimensions, dtype = array.dimension_names, _numpy_type(array)
        attributes = {**(inherited or {}), **array.attributes}
        fill_value = array.document.get("fill_value")
        if array.zarr_format == 2 and dtype.kind in "iuf" and cf.is_v2_fill_a_mask(fill_value, dimensions):
            attributes["_FillValue"] = fill_value
        return cls(path, dimensions, array.shape or (), dtype, attributes, array)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def group(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_coordinate(self) -> bool:
        return cf.is_coordinate(self.path, self.dimensions)

    @property
    def bounds(self) -> str | None:
        return cf.bounds_of(self.path, self.attributes)

    @property
    def horizontal_axis(self) -> str | None:
        return cf.horizontal_axis(self.name, self.attributes)

    @property
    def axis_names(self) -> list[str]:
        """The name of each axis: its dimension or, if it has none, its number, as in "dim_0"."""
        return [name or f"dim_{axis}" for axis, name in enumerate(self.dimensions)]

    def axes_of(self, dimensions: Collection[str]) -> tuple[int, ...]:
        """Return the axes that have one of some names."""
        return tuple(axis for axis, name in enumerate(self.dimensions) if name in dimensions)

    @property
    def lengths(self) -> list[tuple[str, int]]:
        """The name and length of each axis that has a name."""
        return [(name, length) for name, length in zip(self.dimensions, self.shape, strict=True) if name]

    def length(self, dimension: str) -> int:
        return self.shape[self.dimensions.index(dimension)]

    # How it is encoded

    @property
    def grid(self) -> Grid:
        return (self.metadata and self.metadata.grid) or Grid.unknown(self.shape)

    @property
    def has_regular_chunks(self) -> bool:
        """Whether its chunks all have one shape and keys that we can spell, so that they can be moved and compared."""
        return self.metadata is not None and self.metadata.layout is not None and self.grid.chunk_shape is not None

    # What its numbers mean

    @cached_property
    def meaning(self) -> dict[str, Any]:
        return cf.meaning_of(self.attributes, self.dtype)

    @property
    def inherited_units(self) -> dict[str, Any]:
        """The units and calendar that take effect though its own metadata lacks them, as happens with time bounds."""
        own = self.metadata.attributes if self.metadata else self.attributes
        return {key: self.attributes[key] for key in ("units", "calendar") if key in self.attributes and key not in own}

    @property
    def is_packed(self) -> bool:
        return any(name in self.meaning for name in cf.PACKING)

    @property
    def packing(self) -> tuple[float, float]:
        """The scale and the offset that turn a stored number into a value."""
        try:
            return float(self.meaning.get("scale_factor", 1)), float(self.meaning.get("add_offset", 0))
        except (TypeError, ValueError):
            raise TxstoreError(f"The scale_factor and add_offset of {self.path!r} must each be one number.") from None

    @property
    def masks(self) -> tuple[Any, ...]:
        """The stored numbers that mark missing values. The first is the one to write."""
        return tuple(mask for name in cf.MASKS for mask in self.meaning.get(name, ()))

    @property
    def meant_dtype(self) -> DType:
        """The type that its numbers are meant to have. netCDF3 keeps unsigned numbers in signed types."""
        kind = self.meaning.get("_Unsigned")
        return np.dtype(f"{kind}{self.dtype.itemsize}") if kind else self.dtype

    @property
    def calendar(self) -> str:
        return str(self.meaning.get("calendar", "standard"))

    @property
    def has_noise(self) -> bool:
        """Whether its times have passed through floats, and so may be slightly off."""
        return self.was_float or self.dtype.kind == "f" or self.is_packed

    @property
    def holds_durations(self) -> bool:
        """Whether xarray reads it as durations. Units such as hours are not enough, as those stay plain numbers."""
        return self.dtype.kind == "m" or "timedelta" in str(self.attributes.get("dtype"))

    @property
    def holds_dates(self) -> bool:
        return self.time_units is not None and self.time_units.epoch is not None

    @cached_property
    def time_units(self) -> TimeUnits | None:
        """The units of its times or durations. None if it holds neither."""
        if self.dtype.kind in "mM":
            return TimeUnits.of_numpy(self.dtype)
        units = self.meaning.get("units")
        return parse_units(units, self.calendar) if isinstance(units, str) and self.dtype.kind in "iuf" else None


def describe_arrays(arrays: Mapping[str, Metadata]) -> dict[str, ArrayInfo]:
    """Describe arrays that stand together, so that bounds among them inherit their units."""
    inherited = cf.inherited_units({path: array.attributes for path, array in arrays.items()})
    return {path: ArrayInfo.of(path, array, inherited.get(path)) for path, array in arrays.items()}


def codecs_of(path: str, array: Metadata) -> list[Codec]:
    """Return all of an array's codecs, those inside shards too. Raises a TxstoreError if they are malformed."""
    with reading(f"the codecs of the array {path!r}"):
        return list(every_codec(array.codecs))


def refuse_pickle(path: str, array: Metadata) -> None:
    if any(codec.name == "pickle" for codec in codecs_of(path, array)):
        raise TxstoreError(
            f"The array {path!r} uses the pickle codec, and reading it could run any code, so it is never imported. "
            "If you trust it, load it with zarr and write it with another codec, such as vlen-utf8."
        )


def _numpy_type(array: Metadata) -> DType:
    """Return the type of an array's numbers. One that zarr does not know counts as raw bytes, which can be placed."""
    from zarr.dtype import data_type_registry

    with contextlib.suppress(Exception):
        if array.zarr_format == 2:
            return parse_dtype(array.document["dtype"]).newbyteorder("=")
        dtype: DType = data_type_registry.match_json(array.document["data_type"], zarr_format=3).to_native_dtype()
        return dtype
    return np.dtype("V")
