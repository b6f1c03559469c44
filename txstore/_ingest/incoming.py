"""Outside data, as the writer takes it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._format.documents import Documents
from txstore._format.rows import Ints
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.route import Route
from txstore._model.untrusted import dump_json
from txstore._model.values import TEXT_KINDS, decode

if TYPE_CHECKING:
    from txstore._api.session import Session
    from txstore._ingest.blocks import BlockWriter, Misfits


@dataclass(frozen=True, eq=False)
class IncomingValues:
    """An array that comes as a NumPy or a Dask array."""

    info: ArrayInfo
    data: Any
    order: frozenset[str] | None = None
    """The keys of the encoding that the caller gave for it, if any."""
    packing: Mapping[str, Any] | None = None
    """The scale_factor and add_offset that it was decoded with, if any."""
    keep_empty: bool = False
    reads_back: Callable[[Any, Any, ArrayInfo], bool] | None = None
    """For times: whether a block's numbers give exactly that block again, in the library that it came from."""
    is_exact: bool = False
    """Whether it is a file's own numbers, which must not be rounded."""
    why_copied: str | None = None
    """If it was meant to be referenced."""
    ordered_masks: tuple[Any, ...] = ()
    """The masks in the encoding that the caller gave for it."""

    @property
    def has_encoding(self) -> bool:
        return self.order is not None

    def rounding_in(self, stored: ArrayInfo) -> Rounding:
        """Rounding is the point of a packed array, but values that were packed otherwise must not lose by it."""
        if self.order and "dtype" in self.order:
            return Rounding.WHOLE
        packing = replace(self.info, attributes=self.packing or {}, dtype=stored.dtype).meaning
        is_packed_otherwise = stored.is_packed and any(stored.meaning.get(key) != packing[key] for key in packing)
        return Rounding.NOISE if is_packed_otherwise or self.info.is_packed or self.is_exact else Rounding.PRECISION

    def arranged_like(self, stored: ArrayInfo) -> IncomingValues:
        """With its axes in the stored order, and its text as characters where that is how it is stored."""
        info, data, wanted = self.info, self.data, stored.dimensions
        if stored.dtype == "S1" and info.dtype.kind in TEXT_KINDS and len(wanted) == len(info.shape) + 1:
            data = _characters(np.asarray(data), info, stored)
            info = replace(info, dimensions=(*info.dimensions, wanted[-1]), shape=data.shape, dtype=data.dtype)
        if (
            wanted != info.dimensions
            and len(set(wanted)) == len(wanted) == data.ndim
            and {*wanted} == {*info.dimensions}
        ):
            data = data.transpose([info.dimensions.index(name) for name in wanted])
            info = replace(info, dimensions=wanted, shape=data.shape)
        return self if info is self.info else replace(self, info=info, data=data)


@dataclass(frozen=True, eq=False)
class IncomingChunks:
    """An array that comes as encoded chunks, or as references to them. Its `Incoming` has those."""

    info: ArrayInfo
    documents: Documents | None = None
    """Verbatim, where the input has its own."""
    has_encoding = False
    order = None

    def metadata_documents(self) -> Documents:
        assert self.info.metadata is not None
        return self.documents or {"zarr.json": dump_json(self.info.metadata.document)}

    def rounding_in(self, stored: ArrayInfo) -> Rounding:
        return Rounding.NOISE

    def arranged_like(self, stored: ArrayInfo) -> IncomingChunks:
        return self


IncomingArray = IncomingValues | IncomingChunks
Segment = Mapping[str, IncomingArray]
"""Arrays that belong together, such as those of one file, by their paths in the repository."""


class References(NamedTuple):
    coords: Ints
    urls: pa.DictionaryArray
    offsets: Ints
    lengths: Ints


class Encoded(NamedTuple):
    coords: Ints
    values: Any


Batch = References | Encoded


class Incoming(ABC):
    """Only a write by label takes more than one segment."""

    groups: Sequence[str]
    """The paths of its groups, parents first. If it is one array and no more, then the path of that."""
    segments: Sequence[Segment]

    @abstractmethod
    def create(self, session: Session, paths: Collection[str]) -> None:
        """Write the metadata of its groups, and of some of its arrays in place of whatever is at their paths."""

    @abstractmethod
    def batches(self, wanted: Mapping[IncomingChunks, Route]) -> Iterator[tuple[IncomingChunks, Batch]]:
        """The chunks that each route takes from its array's grid, with the coordinates at which it puts them."""

    can_widen = False

    def widen(self, session: Session, path: str) -> None:
        """Create an array of values again, without the encoding that it came with."""
        raise NotImplementedError

    def compute(self, session: Session, writes: Sequence[tuple[BlockWriter, Any]]) -> Misfits:
        """Write Dask arrays."""
        raise NotImplementedError

    def has_had_its_turn(self, segment: int) -> bool:
        """Whether this very data was written before, so that whatever differs from it now is a later correction."""
        return False

    def name_of(self, segment: int) -> str:
        """For messages."""
        return "the new data"


def is_dask_array(data: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(data, dask_array.Array)


def _characters(text: Any, info: ArrayInfo, stored: ArrayInfo) -> Any:
    """netCDF keeps text in one more dimension, which xarray hides."""
    if text.dtype.kind == "O":
        decoded = decode(text, info)
        text = np.zeros(text.shape, "S1") if decoded.missing.all() else np.array(decoded.values.tolist())
    if text.dtype.kind != "S":
        text = np.asarray(np.strings.encode(text, stored.attributes.get("_Encoding", "utf-8")))
    width = stored.shape[-1]
    if (longest := int(np.strings.str_len(text).max(initial=0))) > width:
        raise TxstoreError(
            f"Cannot write to {stored.path!r}: it holds {width} characters, and the new text has {longest}. Shorten it."
        )
    return text.astype(f"S{width}").reshape(-1).view("S1").reshape(*text.shape, width)
