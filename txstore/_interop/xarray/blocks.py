"""Writes values, in memory or as Dask arrays, into a part of a Zarr array."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
import zarr

from txstore._arrays.pieces import Outer
from txstore._arrays.planned import PlannedArray
from txstore._interop.metadata.placement import region_bounds
from txstore._interop.xarray.stored import Stored
from txstore._interop.xarray.values import Converter

if TYPE_CHECKING:
    from txstore._api.store import Store

_SLAB_BYTES = 64 << 20


def is_dask_array(data: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(data, dask_array.Array)


@dataclass(frozen=True)
class Target:
    """Where data goes. `shape` is that of the whole array afterwards. It holds no store, so it can travel."""

    path: str
    shape: tuple[int, ...]
    start: tuple[int, ...]
    convert: Converter | None = None
    write_empty_chunks: bool = False

    def open(self, store: Store) -> zarr.Array[Any]:
        array = zarr.open_array(store, path=self.path, mode="r+")
        return array.with_config({"write_empty_chunks": True}) if self.write_empty_chunks else array

    def write(self, array: zarr.Array[Any], block: Any, corner: Sequence[int]) -> None:
        """Write the block whose first element is at `corner` of the incoming data."""
        block = np.asarray(block)
        if self.convert is None or block.nbytes <= _SLAB_BYTES or not block.ndim:
            self._write_slab(array, block, corner)
            return
        # Converting makes copies, so take a few rows of chunks at a time.
        planned = PlannedArray.of(array)
        chunk = planned.chunk_shape[0] if planned else 1
        rows = max(_SLAB_BYTES * len(block) // block.nbytes // chunk, 1) * chunk
        for first in range(0, len(block), rows):
            self._write_slab(array, block[first : first + rows], [corner[0] + first, *corner[1:]])

    def _write_slab(self, array: zarr.Array[Any], block: Any, corner: Sequence[int]) -> None:
        values = block if self.convert is None else self.convert(block)
        axes = zip(self.start, corner, values.shape, strict=True)
        region = tuple(slice(start + at, start + at + length) for start, at, length in axes)
        if planned := PlannedArray.of(array):
            planned.write(Outer(region, array.shape), values)
        elif values.size:
            array[region or ...] = values


@dataclass(frozen=True)
class ValueWrite:
    target: Target
    data: Any

    @classmethod
    def into(
        cls, stored: Stored, variable: xr.Variable, region: Mapping[str, slice], sizes: Mapping[str, int]
    ) -> ValueWrite:
        """A write into a region of an existing array, which has `sizes` by then."""
        variable, path = stored.arranged(variable), stored.array.path
        start = tuple(
            region_bounds(path, dimension, region.get(dimension, slice(None)), length, variable.sizes[dimension])[0]
            for dimension, length in sizes.items()
        )
        shape, convert = tuple(sizes.values()), stored.converter(variable)
        return cls(
            Target(path, shape, start, convert), variable.data if is_dask_array(variable.data) else variable.values
        )
