"""An xarray Dataset or DataTree as a Part."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, join
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import PACKING, inherited_units
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.metadata import Metadata
from txstore._model.part import EncodingWish, Part, Variable, is_dask_array
from txstore._model.times import calendar_name, same_calendar
from txstore._upstream import encode_dataset_coordinates
from txstore._xarray.arguments import Groups
from txstore._xarray.documents import describe_virtual, json_attributes
from txstore._xarray.encodings import describe_array, describe_wider, times_read_back
from txstore._xarray.manifests import is_manifest_array, literal_url, manifest_refs

if TYPE_CHECKING:
    from txstore._api.repository import Repository


class DatasetPart(Part):
    """Its virtual variables come as chunks, and all others as decoded values."""

    def __init__(
        self, repository: Repository, groups: Groups, zarr_format: int, write_empty_chunks: bool | None
    ) -> None:
        super().__init__(root=next(iter(groups)))
        self._repository, self._zarr_format, self._write_empty_chunks = repository, zarr_format, write_empty_chunks
        self.manifests: dict[str, Any] = {}
        for path, (dataset, encoding) in groups.items():
            self._gather(path, dataset, encoding)

    def chunks(self, paths: Collection[str]) -> Iterator[tuple[str, ChunkRefs]]:
        for path in paths:
            rank = len(self.variables[path].info.shape)
            yield from ((path, refs) for refs in manifest_refs(path, self.manifests[path], rank))

    def fetch(self, path: str, refs: ChunkRefs) -> list[ChunkRefs]:
        return [refs if refs.data is not None else refs.with_urls(partial(literal_url, repository=self._repository))]

    def _gather(self, group: str, dataset: xr.Dataset, encoding: Mapping[str, Any]) -> None:
        dataset = dataset.copy()
        declared = str(dataset.attrs.pop("coordinates", ""))
        variables, attributes = encode_dataset_coordinates(dataset)
        if coordinates := f"{declared} {attributes.pop('coordinates', '')}".strip():
            attributes["coordinates"] = coordinates
        self.groups[group] = Metadata.of_group(self._zarr_format, json_attributes(group, attributes))
        if unknown := sorted(encoding.keys() - variables.keys()):
            raise TxstoreError(
                f"The encoding names {unknown}, but the data for {group or '/'!r} has no such variables."
            )
        for name in variables:
            if not isinstance(name, str) or name in {"", ".", "..", *DOCUMENT_NAMES} or {"/", "\\"} & set(name):
                raise TxstoreError(f"{name!r} cannot be the name of a Zarr array. Rename the variable.")

        # Bounds keep the units that their times were read with, whatever encoding the times are given now.
        inherited = inherited_units({join(group, name): each.encoding | each.attrs for name, each in variables.items()})
        for name, variable in variables.items():
            path = join(group, name)
            if not isinstance(variable, xr.IndexVariable):
                variable = variable.copy(deep=False, data=variable.data)  # reads a lazy variable, once
            units = inherited.get(path, {}) if variable.dtype.kind in "iuf" else {}
            if is_manifest_array(variable.data):
                self.manifests[path] = variable.data.manifest
                offered = self._as_chunks(path, variable, units, name in encoding)
            else:
                offered = self._as_values(path, variable, units, encoding.get(name))
            is_auxiliary = name in dataset.coords and name not in dataset.dims
            self.add(replace(offered, role="coordinate") if is_auxiliary else offered)

    def _as_chunks(self, path: str, variable: xr.Variable, units: Mapping[str, Any], has_encoding: bool) -> Variable:
        if has_encoding:
            raise TxstoreError(
                f"Cannot apply an encoding to {path!r}: its chunks stay as its files have them. "
                "Leave it out of `encoding`."
            )
        if self._zarr_format != 3:
            raise TxstoreError(f"Cannot write the virtual variable {path!r} among Zarr v2 data. Load it first.")
        document = describe_virtual(path, variable)
        document["attributes"] = json_attributes(path, units) | document["attributes"]
        return Variable(ArrayInfo.of(path, Metadata("array", 3, document, document["attributes"])))

    def _as_values(self, path: str, variable: xr.Variable, units: Mapping[str, Any], encoding: Any) -> Variable:
        packing = {name: variable.encoding[name] for name in PACKING if name in variable.encoding}
        if encoding is not None and not isinstance(encoding, Mapping):
            raise TxstoreError(
                f"The encoding of {path!r} is {encoding!r}. Give a mapping, such as {{'dtype': 'float32'}}."
            )
        was_float = (
            np.dtype(variable.encoding.get("dtype") or "i8").kind == "f" if variable.dtype.kind in "mMO" else False
        )
        if encoding is not None:
            variable.encoding = dict(encoding)
        variable.attrs = {**units, **variable.attrs}
        keep_empty = variable.encoding.get("write_empty_chunks")
        if None not in (keep_empty, self._write_empty_chunks) and keep_empty != self._write_empty_chunks:
            raise TxstoreError(f"write_empty_chunks differs from that in the encoding of {path!r}. Give it only once.")

        data = variable.data if is_dask_array(variable.data) else variable.values
        attributes = variable.attrs
        if (
            data.dtype.kind == "M"
            and encoding
            and not same_calendar(calendar_name(str(encoding.get("calendar", "standard"))), "standard")
        ):
            attributes = attributes | {"units": "microseconds since 1970-01-01", "calendar": encoding["calendar"]}
            data = _counted_by_name(path, data, attributes)
        info = ArrayInfo(path, tuple(map(str, variable.dims)), data.shape, data.dtype, attributes, was_float=was_float)
        if is_dask_array(data) and data.dtype.kind in "SU":
            data = data.astype(object)  # Dask may be wrong about the width, and would cut text as it joins blocks
        wish = EncodingWish(
            partial(describe_array, path, variable, self._zarr_format, is_order=encoding is not None),
            partial(describe_wider, path, variable, self._zarr_format),
            order=None if encoding is None else frozenset(encoding),
            ordered_masks=_ordered_masks(info, encoding or {}),
            packing=packing,
            keep_empty=bool(keep_empty or self._write_empty_chunks),
            reads_back=times_read_back if data.dtype.kind in "MO" else None,
        )
        return Variable(info, data, wish=wish)


def _ordered_masks(values: ArrayInfo, encoding: Mapping[str, Any]) -> tuple[Any, ...]:
    try:
        return replace(values, dtype=np.dtype(encoding.get("dtype") or values.dtype), attributes=encoding).masks
    except TypeError:  # creating the array will say what is wrong with the type
        return ()


def _counted_by_name(path: str, times: Any, units: Mapping[str, Any]) -> Any:
    """Count NumPy's times as the dates of the same names in another calendar, which is what ordering that means."""
    variable = xr.Variable([f"axis {axis}" for axis in range(times.ndim)], times, None, {**units, "dtype": "int64"})
    try:
        return xr.coders.CFDatetimeCoder().encode(variable).data
    except ValueError as error:
        raise TxstoreError(f"Cannot store {path!r} in the calendar {units['calendar']}: {error}") from None
