"""Adding an input to existing arrays along one dimension.

Data goes in by reference, if it passes the checks in `metadata.placement`. Two kinds of array are first put in a
scratch session, to be read: those without the dimension, which must equal the stored ones, and coordinates that cannot
go in by reference, whose values are appended instead. Time coordinates are usually of that kind, because each file
has its own units or its own partly filled chunk.
"""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from txstore._errors import TxstoreError, VirtualAccessError
from txstore._format.keys import join
from txstore._format.metadata import Metadata
from txstore._interop.exchange.files import BATCH_BYTES
from txstore._interop.exchange.nodes import InputNode, InputNodes, arrays_of
from txstore._interop.exchange.sessions import set_documents, set_key
from txstore._interop.load.destination import Destination
from txstore._interop.load.writer import Landing
from txstore._interop.metadata.placement import (
    append_axis,
    check_compatible,
    check_same_meaning,
    dimension_names,
    plan_append,
)
from txstore._interop.metadata.times import convert_times, is_time
from txstore._interop.metadata.v2_arrays import v2_dimension_names
from txstore._interop.metadata.v2_types import named, parse_number
from txstore._interop.parsing import dump_json, reading

if TYPE_CHECKING:
    from txstore._api.session import Session

View = dict[str, Any]


class Append:
    """Making one checks the metadata and grows the arrays. Write the chunks to `landings`, then call `finish`."""

    def __init__(self, destination: Destination, nodes: InputNodes, dimension: str) -> None:
        self._destination, self._session, self._dimension = destination, destination.session, dimension
        self.landings: dict[str, Landing] = {}
        self._to_compare: list[str] = []
        self._by_value: list[str] = []
        incoming = {destination.path(node.path): node for node in arrays_of(nodes)}
        folders = {path.rpartition("/")[0] for path in incoming}
        self._stored = {
            info.path: Metadata(info.kind, info.zarr_format, info.metadata, info.attributes)
            for info in self._session.nodes(destination.group)
            if info.kind == "array" and info.path.rpartition("/")[0] in folders
        }
        self._old = _views(self._stored)
        self._new = _views({path: node.stored for path, node in incoming.items()})
        self._check_same_arrays()
        destination.create({node.path: node for path, node in incoming.items() if path not in self._stored})
        for path, node in incoming.items():
            if path in self._stored:
                self.landings[node.path] = self._plan(path, node)

    def finish(self, *, allow_duplicates: bool) -> None:
        """Do what needs the new values."""
        for path in self._to_compare:
            self._compare(path)
        for path in self._by_value:
            self._append_values(path)
        for path, view in self._new.items():
            if path.rpartition("/")[2] == self._dimension and self._has_dimension(view) and not allow_duplicates:
                self._check_labels_are_new(path)

    @cached_property
    def _scratch(self) -> Session:
        return self._session.fork()

    def _has_dimension(self, view: View) -> bool:
        return self._dimension in dimension_names(view)

    def _check_same_arrays(self) -> None:
        old, new = (
            {path for path, view in views.items() if self._has_dimension(view)} for views in (self._old, self._new)
        )
        if not new:
            raise TxstoreError(f"Cannot append along {self._dimension!r}: no array in the input has that dimension.")
        if absent := sorted(new - self._old.keys()):
            raise TxstoreError(
                f"Cannot append to {absent[0]!r}: there is no such array. Import the first set without append_dim."
            )
        if left_out := sorted(old - self._new.keys()):
            raise TxstoreError(
                f"Cannot append along {self._dimension!r}: the input has no {left_out[0]!r}, which would be left "
                "shorter than the other arrays. Add it to the input, or move it to another group."
            )

    def _plan(self, path: str, node: InputNode) -> Landing:
        old, new = self._old[path], self._new[path]
        if (stored_format := self._stored[path].zarr_format) != node.stored.zarr_format:
            raise TxstoreError(
                f"Cannot append to {path!r}: it is stored as Zarr v{stored_format}, and the new data is "
                f"v{node.stored.zarr_format}. Pass the same zarr_format as when it was imported."
            )
        if not self._has_dimension(old) and not self._has_dimension(new):
            check_same_meaning(path, old, new)
            self._to_compare.append(path)
            return self._in_scratch(path, node)
        try:
            placement = plan_append(path, old, new, self._dimension)
        except TxstoreError:
            if not self._is_coordinate(path):
                raise
            append_axis(path, old, new, self._dimension)
            both_times = is_time(old["attributes"].get("units")) and is_time(new["attributes"].get("units"))
            check_same_meaning(path, old, new, ignore=["units"] if both_times else [])
            self._by_value.append(path)
            return self._in_scratch(path, node)
        self._resize(path, placement.metadata["shape"])
        return Landing(self._session, path, placement.chunk_offset)

    def _is_coordinate(self, path: str) -> bool:
        view = self._new[path]
        return (
            path.rpartition("/")[2] == self._dimension or view["is_bounds"] or is_time(view["attributes"].get("units"))
        )

    def _in_scratch(self, path: str, node: InputNode) -> Landing:
        self._scratch.store.delete_dir_sync(path)
        set_documents(self._scratch, path, node.documents)
        return Landing(self._scratch, path)

    def _resize(self, path: str, shape: list[int]) -> None:
        stored = self._stored[path]
        name = ".zarray" if stored.zarr_format == 2 else "zarr.json"
        set_key(self._session, join(path, name), dump_json(stored.document | {"shape": shape}))

    def _open(self, session: Session, path: str) -> Any:
        with warnings.catch_warnings(action="ignore"):  # zarr's, about codecs and types outside its specification
            return zarr.open_array(session.store, path=path, mode="r+")

    def _compare(self, path: str) -> None:
        old, new = self._old[path], self._new[path]
        if old["shape"] == new["shape"] and dimension_names(old) == dimension_names(new):
            with reading(f"the array {path!r} in order to compare it with the stored one"):
                if self._same_chunks(path) or _same_values(
                    self._open(self._session, path), self._open(self._scratch, path)
                ):
                    return
        raise TxstoreError(
            f"Cannot append along {self._dimension!r}: {path!r} does not have that dimension, so it must be the same "
            "in the new data as in the stored data, and it is not. Import this input into a group of its own."
        )

    def _same_chunks(self, path: str) -> bool:
        """Whether the arrays are plainly equal, without reading any source file."""
        try:
            check_compatible(path, self._old[path], self._new[path])
        except TxstoreError:
            return False
        old, new = (
            session.references(path).read_all().drop_columns("key") for session in (self._session, self._scratch)
        )
        return bool(old.equals(new))

    def _append_values(self, path: str) -> None:
        old, new = self._old[path], self._new[path]
        axis = append_axis(path, old, new, self._dimension)
        length, shape = old["shape"][axis], list(old["shape"])
        shape[axis] += new["shape"][axis]
        self._resize(path, shape)
        with reading(f"the array {path!r} in order to append its values"):
            array, values = self._open(self._session, path), self._open(self._scratch, path)[...]
            array[(slice(None),) * axis + (slice(length, None),)] = _converted(path, values, old, new, array.dtype)

    def _check_labels_are_new(self, path: str) -> None:
        """Catch an input that is appended twice. A coordinate that repeats labels by nature is left alone."""
        try:
            with reading(f"the coordinate {path!r} in order to look for repeated labels"):
                labels = self._open(self._session, path)[...]
        except VirtualAccessError:  # references may be appended by somebody who cannot read them
            self._destination.notes.append(
                f"'/{path}' was not checked for repeated labels: its sources are not allowed."
            )
            return
        old, new = np.split(labels, self._old[path]["shape"][:1])
        if all(len(np.unique(part)) == len(part) for part in (old, new)) and (repeated := np.isin(new, old).sum()):
            raise TxstoreError(
                f"Cannot append to {path!r}: {repeated:,} of the {len(new):,} new labels are stored already. "
                "If that is meant, pass allow_duplicates=True."
            )


def _views(arrays: dict[str, Metadata]) -> dict[str, View]:
    views = {path: _view(array) for path, array in arrays.items()}
    for path, view in views.items():  # bounds take their units from their coordinate
        attributes = view["attributes"]
        name = attributes.get("bounds") or attributes.get("climatology")
        if isinstance(name, str) and (bounds := views.get(join(path.rpartition("/")[0], name))):
            inherited = {key: attributes[key] for key in ("units", "calendar") if key in attributes}
            bounds |= {"is_bounds": True, "attributes": inherited | bounds["attributes"]}
    return views


def _view(array: Metadata) -> View:
    """An array's metadata in the form of v3, enough for the checks. v2 codecs need no v3 form to be compared."""
    document = array.document
    if array.zarr_format == 2:
        codecs = [codec for codec in [*(document.get("filters") or []), document.get("compressor")] if codec]
        document = {
            "shape": document["shape"],
            "data_type": document["dtype"],
            "chunk_grid": named("regular", chunk_shape=array.chunk_shape),
            "codecs": [
                named("order", order=document.get("order", "C")),
                *(named(codec["id"], **codec) for codec in codecs),
            ],
            "fill_value": document.get("fill_value"),
            "dimension_names": v2_dimension_names(array),
        }
    # In v2 the fill value is also the mask.
    mask = (
        {"_FillValue": document["fill_value"]} if array.zarr_format == 2 and document["fill_value"] is not None else {}
    )
    return document | {"attributes": array.attributes | mask, "is_bounds": False}


def _same_values(old: Any, new: Any) -> bool:
    if not old.shape:
        return _equal(old[...], new[...])
    step = max(BATCH_BYTES * old.shape[0] // max(8 * old.size, 1), 1)
    return all(_equal(old[start : start + step], new[start : start + step]) for start in range(0, old.shape[0], step))


def _equal(old: Any, new: Any) -> bool:
    old, new = np.asarray(old), np.asarray(new)
    return bool(np.array_equal(old, new, equal_nan=old.dtype.kind in "fcmM" and new.dtype.kind in "fcmM"))


def _converted(path: str, values: Any, old: View, new: View, dtype: Any) -> Any:
    """The new values in the stored array's type and units."""
    units, new_units = old["attributes"].get("units"), new["attributes"].get("units")
    try:
        if units != new_units:
            if old["attributes"].keys() & {"scale_factor", "add_offset"} or _has_masked(values, new):
                raise ValueError("they are packed, or some are missing")
            return convert_times(values, new_units, units, old["attributes"].get("calendar", "standard"), dtype)
        with np.errstate(invalid="ignore"):
            if not _equal(converted := values.astype(dtype), values):
                raise ValueError(f"{dtype} cannot hold them exactly")
    except (ValueError, OverflowError) as error:
        raise TxstoreError(
            f"Cannot append to {path!r}: the new values, in the units {new_units!r}, cannot be stored in the units "
            f"{units!r}, because {error}. Store the coordinate in finer units or a wider type first."
        ) from None
    return converted


def _has_masked(values: Any, view: View) -> bool:
    markers = [view["attributes"].get(name) for name in ("_FillValue", "missing_value")]
    return any((values == parse_number(marker, values.dtype)).any() for marker in markers if marker is not None)
