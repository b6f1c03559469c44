"""Datasets as an `Incoming`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
import zarr

from txstore._api.door import delete_folder, own_store, set_documents
from txstore._errors import TxstoreError
from txstore._format.documents import canonical
from txstore._format.keys import DOCUMENT_NAMES, join
from txstore._ingest.blocks import BlockWriter, Misfits
from txstore._ingest.incoming import Batch, Incoming, IncomingArray, IncomingChunks, IncomingValues, is_dask_array
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import PACKING, inherited_units
from txstore._model.metadata import Metadata
from txstore._model.route import Route
from txstore._model.times import calendar_name, same_calendar
from txstore._upstream import encode_dataset_coordinates
from txstore._xarray.arguments import Groups
from txstore._xarray.documents import describe_virtual, json_attributes
from txstore._xarray.encodings import create_array, times_read_back, widened
from txstore._xarray.manifests import is_manifest_array
from txstore._xarray.references import manifest_batches

if TYPE_CHECKING:
    from txstore._api.session import Session


class Datasets(Incoming):
    can_widen = True

    def __init__(self, session: Session, groups: Groups, zarr_format: int, write_empty_chunks: bool | None) -> None:
        self._repository, self._zarr_format, self._write_empty_chunks = (
            session.repository,
            zarr_format,
            write_empty_chunks,
        )
        self._datasets = {path: dataset for path, (dataset, _) in groups.items()}
        self._attributes: dict[str, dict[str, Any]] = {}
        self.variables: dict[str, xr.Variable] = {}
        self.arrays: dict[str, IncomingArray] = {}
        for path, (dataset, encoding) in groups.items():
            self._gather(path, dataset, encoding)
        self.groups, self.segments = list(groups), [self.arrays]

    def create(self, session: Session, paths: Collection[str]) -> None:
        wanted = set(paths)
        for path in self.groups:
            group = zarr.open_group(own_store(session), path=path, mode="a", zarr_format=self._zarr_format)  # type: ignore[arg-type]
            stored = group.attrs.asdict()
            attributes = self._attributes[path] | self._coordinates_attribute(group, wanted)
            if canonical(stored | attributes) != canonical(stored):
                group.update_attributes(attributes)
        for path in paths:
            self._create(session, path)

    def widen(self, session: Session, path: str) -> None:
        self.variables[path] = widened(path, self.variables[path])
        self._create(session, path)

    def batches(self, wanted: Mapping[IncomingChunks, Route]) -> Iterator[tuple[IncomingChunks, Batch]]:
        for array, route in wanted.items():
            manifest = self.variables[array.info.path].data.manifest
            yield from ((array, batch) for batch in manifest_batches(array.info, manifest, route, self._repository))

    def compute(self, session: Session, writes: Sequence[tuple[BlockWriter, Any]]) -> Misfits:
        from txstore._xarray.dask_writes import write_dask_arrays

        return write_dask_arrays(session, writes)

    def _create(self, session: Session, path: str) -> None:
        array = self.arrays[path]
        delete_folder(session, path)
        if isinstance(array, IncomingChunks):
            set_documents(session, path, array.metadata_documents())
        else:
            create_array(session, path, self.variables[path], self._zarr_format, is_order=array.has_encoding)

    def _coordinates_attribute(self, group: zarr.Group, created: Collection[str]) -> dict[str, str]:
        """The names of the coordinates that no variable's own attributes name."""
        dataset = self._datasets[group.path]
        names = {*str(self._attributes[group.path].get("coordinates", "")).split()}
        names |= {*str(group.attrs.get("coordinates", "")).split()}
        new = {
            str(name) for name in dataset.coords if name not in dataset.dims and join(group.path, str(name)) in created
        }
        if new - names and next(group.array_keys(), None) is not None:  # stored variables cannot name what comes later
            names |= new
        return {"coordinates": " ".join(sorted(names))} if names else {}

    def _gather(self, group: str, dataset: xr.Dataset, encoding: Mapping[str, Any]) -> None:
        dataset = dataset.copy()
        declared = str(dataset.attrs.pop("coordinates", ""))
        variables, attributes = encode_dataset_coordinates(dataset)
        if coordinates := f"{declared} {attributes.pop('coordinates', '')}".strip():
            attributes["coordinates"] = coordinates
        self._attributes[group] = json_attributes(group, attributes)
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
            self.variables[path] = variable
            units = inherited.get(path, {}) if variable.dtype.kind in "iuf" else {}
            if is_manifest_array(variable.data):
                self.arrays[path] = self._as_chunks(path, variable, units, name in encoding)
            else:
                self.arrays[path] = self._as_values(path, variable, units, encoding.get(name))

    def _as_chunks(
        self, path: str, variable: xr.Variable, units: Mapping[str, Any], has_encoding: bool
    ) -> IncomingChunks:
        if has_encoding:
            raise TxstoreError(
                f"Cannot apply an encoding to {path!r}: its chunks stay as its files have them. "
                "Leave it out of `encoding`."
            )
        if self._zarr_format != 3:
            raise TxstoreError(f"Cannot write the virtual variable {path!r} among Zarr v2 data. Load it first.")
        document = describe_virtual(path, variable)
        document["attributes"] = json_attributes(path, units) | document["attributes"]
        info = ArrayInfo.of(path, Metadata("array", 3, document, document["attributes"]))
        return IncomingChunks(info)

    def _as_values(self, path: str, variable: xr.Variable, units: Mapping[str, Any], encoding: Any) -> IncomingValues:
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
        order, keep_empty = (
            None if encoding is None else frozenset(encoding),
            bool(keep_empty or self._write_empty_chunks),
        )
        reads_back = times_read_back if data.dtype.kind in "MO" else None
        masks = _ordered_masks(info, encoding or {})
        return IncomingValues(info, data, order, packing, keep_empty, reads_back, ordered_masks=masks)


def _ordered_masks(values: ArrayInfo, encoding: Mapping[str, Any]) -> tuple[Any, ...]:
    try:
        return replace(values, dtype=np.dtype(encoding.get("dtype") or values.dtype), attributes=encoding).masks
    except TypeError:  # creating the array will say what is wrong with the type
        return ()


def _counted_by_name(path: str, times: Any, units: Mapping[str, Any]) -> Any:
    """NumPy's times as the dates of the same names in another calendar, which is what ordering that calendar means."""
    variable = xr.Variable([f"axis {axis}" for axis in range(times.ndim)], times, None, {**units, "dtype": "int64"})
    try:
        return xr.coders.CFDatetimeCoder().encode(variable).data
    except ValueError as error:
        raise TxstoreError(f"Cannot store {path!r} in the calendar {units['calendar']}: {error}") from None
