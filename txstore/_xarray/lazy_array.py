"""xarray's Zarr backend, with arrays that read each selection by plan."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends import BackendArray

from txstore._api.door import array_chunks
from txstore._arrays.pieces import Outer, Points
from txstore._arrays.planned import PlannedArray
from txstore._model.cf import PACKING_TYPES, PLACED_BY, TEXT_MASK
from txstore._model.nodata import has_near_misses, is_nodata
from txstore._model.values import Values
from txstore._runtime import in_thread
from txstore._upstream import (
    ExplicitIndexer,
    IndexingSupport,
    LazilyIndexedArray,
    VectorizedIndexer,
    ZarrStore,
    backend_array,
    explicit_indexing_adapter,
    wrapped_array,
)
from txstore._xarray.encodings import without_a_files_codecs


class PlannedStore(ZarrStore):
    __slots__ = ("mask_and_scale",)

    mask_and_scale: bool | Mapping[str, bool]
    """xarray's option, which the engine sets before it opens any variable."""

    def open_store_variable(self, name: str) -> xr.Variable:
        variable: xr.Variable = super().open_store_variable(name)  # type: ignore[no-untyped-call]
        lazy = _LazyArray(backend_array(variable), self._nodata(name, variable))
        encoding = without_a_files_codecs(variable).encoding
        return xr.Variable(variable.dims, LazilyIndexedArray(lazy), _as_in_its_file(variable), encoding)

    def _nodata(self, name: str, variable: xr.Variable) -> float | None:
        """Return the nodata of a TIFF image that is to be masked, if other floats can be near to it."""
        option, nodata = self.mask_and_scale, variable.attrs.get("_FillValue")
        is_masked = option.get(name, True) if isinstance(option, Mapping) else option
        if is_masked and PLACED_BY in variable.attrs and variable.dtype.kind == "f" and nodata:
            return float(nodata) if np.isfinite(nodata) else None
        return None


def _as_in_its_file(variable: xr.Variable) -> dict[str, Any]:
    """Return a variable's attributes with what an import has noted of them put back, so that it decodes as its file."""
    attributes = dict(variable.attrs)
    types = attributes.pop(PACKING_TYPES, None)
    for name, spelled in types.items() if isinstance(types, dict) else ():
        with contextlib.suppress(KeyError, OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
            number = np.array(attributes[name]).astype(spelled)[()]
            if number.item() == attributes[name]:  # or else it was changed afterwards
                attributes[name] = number
    if isinstance(mask := attributes.pop(TEXT_MASK, None), str):
        attributes.setdefault("_FillValue", np.bytes_(mask.encode()) if variable.dtype.kind == "S" else mask)
    return attributes


class _LazyArray(BackendArray):
    """`unplanned` is xarray's own wrapper of the array, which reads what cannot be planned.

    Numbers that GDAL would take for the `nodata` are given as exactly that, so that xarray masks them too.
    """

    def __init__(self, unplanned: Any, nodata: float | None) -> None:
        self._nodata = nodata
        self._array: zarr.Array[Any] = wrapped_array(unplanned)
        self._unplanned = unplanned
        self._plan: tuple[object, PlannedArray | None] | None = None
        self.shape = unplanned.shape
        self.dtype = unplanned.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyArray, (self._unplanned, self._nodata)

    @property
    def _planned(self) -> PlannedArray | None:
        """An array that has become stale is given another store, and the plan must follow it."""
        store = self._array.store
        if self._plan is None or self._plan[0] is not store:
            self._plan = store, PlannedArray.of(self._array, partial(array_chunks, store))
        return self._plan[1]

    def get_array(self) -> zarr.Array[Any]:
        return self._array

    def __getitem__(self, key: ExplicitIndexer) -> Any:
        planned = self._planned
        if planned is None:
            return self._with_exact_nodata(self._unplanned[key])
        read = _read_points if isinstance(key, VectorizedIndexer) else _read_outer
        # The adapter takes slices that run backwards off our hands.
        support = IndexingSupport.VECTORIZED
        values = explicit_indexing_adapter(key, self.shape, support, partial(read, planned, self.shape))
        return self._with_exact_nodata(values)

    async def async_getitem(self, key: ExplicitIndexer) -> Any:
        if self._planned is None:  # in a thread, it would wait for the store, which needs those same threads
            return self._with_exact_nodata(await self._unplanned.async_getitem(key))
        return await in_thread(self.__getitem__, key)

    def _with_exact_nodata(self, values: Any) -> Any:
        if self._nodata is None:
            return values
        numbers = np.asarray(values)
        nodata = np.array(self._nodata, numbers.dtype)
        return np.where(is_nodata(numbers, nodata), nodata, numbers) if has_near_misses(numbers, nodata) else numbers


def _read_outer(array: PlannedArray, shape: tuple[int, ...], key: tuple[Any, ...]) -> Values:
    values = array.read(Outer(list(map(_keeping_its_axis, key, shape)), shape))
    return values.squeeze(tuple(axis for axis, along in enumerate(key) if isinstance(along, int | np.integer)))


def _keeping_its_axis(along: Any, length: int) -> Any:
    if not isinstance(along, int | np.integer):
        return along
    position = range(length)[along]
    return slice(position, position + 1)


def _read_points(array: PlannedArray, shape: tuple[int, ...], key: tuple[Any, ...]) -> Values:
    """Read points as xarray means them: the axes of the index arrays come first, and then one for each slice."""
    sliced = [axis for axis, along in enumerate(key) if isinstance(along, slice)]
    positions = []
    for axis, along in enumerate(key):
        later_slices = sum(other > axis for other in sliced) if axis in sliced else len(sliced)
        selected = np.arange(*along.indices(shape[axis])) if axis in sliced else along
        positions.append(selected.reshape(selected.shape + (1,) * later_slices))
    result_shape = np.broadcast_shapes(*(each.shape for each in positions))

    # A lazy transpose comes this way too. Where no two axes are paired up, the points need not be listed.
    varying = [[axis - each.ndim for axis, length in enumerate(each.shape) if length != 1] for each in positions]
    all_varying = [axis for axes in varying for axis in axes]
    if max(map(len, varying)) > 1 or len(set(all_varying)) < len(all_varying):
        return array.read(Points(np.broadcast_arrays(*positions), shape)).reshape(result_shape)
    values = array.read(Outer([_as_slice_if_it_is_one(each.ravel()) for each in positions], shape))
    return values.transpose(np.argsort([axes[0] if axes else 0 for axes in varying]).tolist()).reshape(result_shape)


def _as_slice_if_it_is_one(positions: Values) -> Any:
    is_a_run = len(positions) > 1 and positions[0] >= 0 and (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_a_run else positions
