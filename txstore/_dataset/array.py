"""The arrays that a session has, and those that come as chunks, read and written as the numbers that they store."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from txstore._api.door import delete_folder, get_documents, list_folder, own_store, scratch_copy, set_documents, set_key
from txstore._arrays.pieces import Outer
from txstore._arrays.planned import PlannedArray
from txstore._format.keys import DOCUMENT_NAMES, Coords, ancestors, join
from txstore._ingest.incoming import Incoming, IncomingArray, IncomingChunks, IncomingValues
from txstore._ingest.placement import place
from txstore._model.array_info import ArrayInfo, describe_arrays
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.route import Route, Selection
from txstore._model.untrusted import dump_json, reading
from txstore._model.values import Array
from txstore._quiet import without_zarrs_warnings

if TYPE_CHECKING:
    from txstore._api.session import Session


class StoredArray:
    def __init__(self, session: Session, info: ArrayInfo, *, keep_empty: bool = False) -> None:
        assert info.metadata is not None
        self.session, self.info, self.metadata = session, info, info.metadata
        self._keep_empty = keep_empty

    @cached_property
    def zarr(self) -> zarr.Array[Any]:
        zarr_format: Any = self.metadata.zarr_format
        mode: Any = "r" if self.session.read_only else "r+"
        with reading(f"the metadata of the array {self.info.path!r}"), without_zarrs_warnings():
            array = zarr.open_array(own_store(self.session), path=self.info.path, zarr_format=zarr_format, mode=mode)
            return array.with_config({"write_empty_chunks": True}) if self._keep_empty else array

    @cached_property
    def chunks(self) -> Any:
        """Its chunks, to move and compare without decoding them."""
        assert self.metadata.layout is not None
        return own_store(self.session)._chunks(self.info.path, self.metadata.layout)

    @property
    def has_regular_chunks(self) -> bool:
        return self.metadata.layout is not None and self.info.chunk_shape is not None

    @cached_property
    def _planned(self) -> PlannedArray | None:
        return PlannedArray.of(self.zarr)

    def read(self, selection: Selection | None = None) -> Array:
        selection = (slice(None),) * len(self.info.shape) if selection is None else selection
        with reading(f"the values of the array {self.info.path!r}"):
            if self._planned is None:
                return np.asarray(self.zarr.oindex[selection or ...])
            return self._planned.read(Outer(selection, self.info.shape)).astype(self.info.dtype, copy=False)

    def write(self, selection: Selection, numbers: Array) -> None:
        if self._planned is None:
            self.zarr.oindex[selection or ...] = numbers
        else:
            self._planned.write(Outer(selection, self.info.shape), numbers)

    def add_attributes(self, attributes: Mapping[str, Any]) -> None:
        merged, is_v2 = {**self.metadata.attributes, **attributes}, self.metadata.zarr_format == 2
        name, document = (
            (".zattrs", merged) if is_v2 else ("zarr.json", self.metadata.document | {"attributes": merged})
        )
        set_key(self.session, join(self.info.path, name), dump_json(document))

    def resize(self, shape: Coords) -> None:
        """It drops no chunk. Describe the array again afterwards."""
        if self.info.chunk_shape is None:  # the grid may have to grow too
            self.zarr.resize(shape)
        else:
            name = ".zarray" if self.metadata.zarr_format == 2 else "zarr.json"
            set_key(self.session, join(self.info.path, name), dump_json(self.metadata.document | {"shape": shape}))


class StoredNodes:
    """What a session had when it was first asked, a group at a time."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._members: dict[str, dict[str, Metadata]] = {}
        self._arrays: dict[str, dict[str, ArrayInfo]] = {}

    def node(self, path: str) -> Metadata:
        return parse_metadata(get_documents(self.session, path))

    def arrays_in(self, group: str) -> dict[str, ArrayInfo]:
        """An array that is asked for as a group is its own one member."""
        if group not in self._arrays:
            members = self._members_of(group).items()
            self._arrays[group] = describe_arrays({path: node for path, node in members if node.kind == "array"})
        return self._arrays[group]

    def groups_in(self, group: str) -> list[str]:
        return [path for path, node in self._members_of(group).items() if node.kind == "group"]

    def array(self, path: str) -> ArrayInfo | None:
        return self.arrays_in(path.rpartition("/")[0]).get(path)

    def coordinate_above(self, group: str, dimension: str) -> ArrayInfo | None:
        """The coordinate that a group inherits, if it has none of its own."""
        paths = (join(above, dimension) for above in ancestors(group))
        found = (self.array(path) for path in paths if self.node(path).kind == "array")
        return next((array for array in found if array and array.is_coordinate), None)

    def relatives(self, group: str) -> Iterator[ArrayInfo]:
        """The arrays in the groups above and below one."""
        groups = [*self.groups_in(group)]
        for below in groups:
            groups += self.groups_in(below)
        for other in [*ancestors(group), *groups]:
            yield from self.arrays_in(other).values()

    def heirs(self, coordinate: ArrayInfo) -> Iterator[ArrayInfo]:
        """The arrays in the groups below a coordinate's own that take their labels from it."""
        groups = self.groups_in(coordinate.path.rpartition("/")[0])
        for group in groups:
            arrays = self.arrays_in(group)
            if join(group, coordinate.name) not in arrays:
                groups += self.groups_in(group)
                for array in arrays.values():
                    if (coordinate.name, coordinate.shape[0]) in zip(array.dimensions, array.shape, strict=True):
                        yield array

    def _members_of(self, group: str) -> dict[str, Metadata]:
        if group not in self._members:
            if (own := self.node(group)).kind == "array":
                self._members[group] = {group: own}
            else:
                names = [name for name in list_folder(self.session, group) if name not in DOCUMENT_NAMES]
                self._members[group] = {join(group, name): self.node(join(group, name)) for name in names}
        return self._members[group]


class IncomingReader:
    """Reads incoming arrays. Chunks go into a scratch session first, so that the allow-list and credentials apply."""

    def __init__(self, session: Session, incoming: Incoming) -> None:
        self._session, self._incoming = session, incoming
        self._paths: dict[IncomingChunks, str] = {}

    @cached_property
    def _scratch(self) -> Session:
        scratch = scratch_copy(self._session)
        if parse_metadata(get_documents(scratch, "")).kind == "array":
            delete_folder(scratch, "")
        return scratch

    def prepare(self, arrays: Collection[IncomingArray]) -> None:
        """Some inputs must be gone through whole for each request, so ask for many arrays at once."""
        routes = {}
        for array in arrays:
            if isinstance(array, IncomingChunks) and array not in self._paths:
                # The name is its own, to stand in errors.
                self._paths[array] = join(f"(incoming {len(self._paths)})", array.info.path)
                set_documents(self._scratch, self._paths[array], array.metadata_documents())
                routes[array] = Route.whole(array.info.metadata.grid_shape or ())  # type: ignore[union-attr]
        if routes:
            place(self._scratch, self._incoming.batches(routes), self._paths.__getitem__)

    def staged(self, array: IncomingChunks) -> StoredArray:
        self.prepare([array])
        assert array.info.metadata is not None
        return StoredArray(self._scratch, ArrayInfo.of(self._paths[array], array.info.metadata))

    def read(self, array: IncomingArray) -> Array:
        return np.asarray(array.data) if isinstance(array, IncomingValues) else self.staged(array).read()
