"""One array of a Dataset, read and written as the numbers that it stores."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from txstore._arrays.pieces import Outer
from txstore._arrays.planned import PlannedArray
from txstore._arrays.source import ChunkSource, ChunkTarget
from txstore._format.keys import DOCUMENT_NAMES, join
from txstore._format.rows import Ints
from txstore._model.array_info import ArrayInfo, refuse_pickle
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.route import Selection
from txstore._model.untrusted import reading
from txstore._model.values import Decoded, Values, decode
from txstore._quiet import without_zarrs_warnings

if TYPE_CHECKING:
    from txstore._dataset.dataset import Dataset


class Array:
    """It is read and written by plan where it can be, and otherwise by zarr. `keep_empty` stores chunks of fill too."""

    def __init__(self, dataset: Dataset, info: ArrayInfo, keep_empty: bool) -> None:
        assert info.metadata is not None
        self.dataset, self.info, self.metadata = dataset, info, info.metadata
        self._keep_empty = keep_empty

    @cached_property
    def zarr(self) -> zarr.Array[Any]:
        """The same array as zarr has it, made from the metadata that is at hand."""
        path, metadata = self.info.path, self.metadata
        refuse_pickle(path, metadata)
        document = metadata.document | {"attributes": metadata.attributes}
        with reading(f"the metadata of the array {path!r}"), without_zarrs_warnings():
            array = zarr.Array.from_dict(StorePath(self.dataset.zarr_store(), path), document)
            return array.with_config({"write_empty_chunks": True}) if self._keep_empty else array

    @cached_property
    def chunks(self) -> ChunkSource:
        """Its chunks, to move and compare without decoding them. Ask `info.has_regular_chunks` first."""
        assert self.metadata.layout is not None
        return self.dataset.chunks(self.info.path, self.metadata.layout)

    @property
    def chunks_to_change(self) -> ChunkTarget:
        """The same, of a session that can be written."""
        assert isinstance(self.chunks, ChunkTarget)
        return self.chunks

    @property
    def fill_value(self) -> Any:
        """The number that an absent chunk reads as. In Zarr v2, one that is not given is zero or empty."""
        metadata: Any = self.zarr.metadata
        return metadata.dtype.default_scalar() if metadata.fill_value is None else metadata.fill_value

    def coordinate(self, axis: int) -> Array | None:
        """Return the coordinate that labels an axis, or None if there is none of the axis's length."""
        return self.labels_along(axis) if self.info.dimensions[axis] else None

    def labels_along(self, axis: int) -> Array | None:
        """Do as `coordinate` does, but for an axis with no name return the index of an AnnData that labels it."""
        labelling = self.dataset.labelling_along(self.info.path, axis)
        path = labelling and self.dataset.array_of(labelling)
        has_its_length = path and self.dataset.node(path).shape == (self.info.shape[axis],)
        return self.dataset.array(path) if path and has_its_length else None

    def axis_name(self, axis: int) -> str | None:
        """Return an axis's dimension or else the name of the AnnData frame that labels it. None if it has neither."""
        labelling = self.dataset.labelling_along(self.info.path, axis)
        return self.info.dimensions[axis] or (labelling and labelling.path.rpartition("/")[2])

    def read(self, selection: Selection | None = None) -> Values:
        """Return the numbers at every combination of some positions on each axis, or by default all."""
        selection = (slice(None),) * len(self.info.shape) if selection is None else selection
        with reading(f"the values of the array {self.info.path!r}"):
            if self._planned is None:
                return np.asarray(self.zarr.oindex[selection or ...])
            return self._planned.read(Outer(selection, self.info.shape)).astype(self.info.dtype, copy=False)

    def decoded(self, selection: Selection | None = None) -> Decoded:
        """Return the values that those numbers stand for. A scalar comes as a row of one."""
        with np.errstate(all="ignore"):
            return decode(np.atleast_1d(self.read(selection)), self.info)

    def inner_chunks(self, shards: Ints) -> Ints:
        """Return the coordinates of the inner chunks that exist in some shards. Only their indexes are read."""
        with reading(f"the shards of the array {self.info.path!r}"):
            if self._planned is None:
                raise ValueError("only zarr can read them")
            return self._planned.inner_chunks(shards)

    def write(self, selection: Selection, numbers: Values) -> None:
        if self._planned is None:
            self.zarr.oindex[selection or ...] = numbers
        else:
            self._planned.write(Outer(selection, self.info.shape), numbers)

    @cached_property
    def _planned(self) -> PlannedArray | None:
        return PlannedArray.of(self.zarr, self.dataset.chunks)


def metadata_made_by(create: Callable[[MemoryStore], object], path: str = "") -> Metadata:
    """Let zarr or xarray create an array in an empty store in memory, and return the metadata that they give it."""
    keys: dict[str, Any] = {}
    create(MemoryStore(keys))
    return parse_metadata({name: keys[key].to_bytes() for name in DOCUMENT_NAMES if (key := join(path, name)) in keys})
