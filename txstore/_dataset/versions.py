"""One version of an array, as a comparison reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from txstore._dataset.array import StoredArray, StoredNodes
from txstore._dataset.pairing import NONE
from txstore._format.keys import Coords, ancestors, join
from txstore._format.rows import Ints
from txstore._ingest.documents import refuse_pickle
from txstore._model.array_info import ArrayInfo
from txstore._model.metadata import Metadata
from txstore._model.values import Array, Decoded, Mask, decode

if TYPE_CHECKING:
    from txstore._api.session import Session


class Block(NamedTuple):
    """Flat stored numbers, and which of those cells this version has at all."""

    numbers: Array
    exists: Mask
    info: ArrayInfo

    def decoded(self, part: slice) -> Decoded:
        found = decode(self.numbers[part], self.info)
        return found._replace(missing=found.missing | ~self.exists[part])


@dataclass(frozen=True)
class Side:
    array: StoredArray
    order: tuple[int, ...]
    """Its own axes, in the order in which they are compared."""
    exists: bool = True

    @classmethod
    def of(cls, session: Session, path: str) -> Side | None:
        array = _array(session, path)
        return None if array is None else cls(array, tuple(range(len(array.info.shape))))

    def emptied(self) -> Side:
        """What stands for it where it was not yet there, or is there no more."""
        return replace(self, exists=False)

    def arranged_like(self, other: Side) -> Side:
        own, wanted = self.info.dimensions, other.info.dimensions
        is_transposed = None not in own and len(set(own)) == len(own) and set(own) == set(wanted)
        return replace(self, order=tuple(map(own.index, wanted))) if is_transposed else self

    @property
    def info(self) -> ArrayInfo:
        return self.array.info

    @property
    def metadata(self) -> Metadata:
        return self.array.metadata

    @property
    def path(self) -> str:
        return self.info.path

    @property
    def shape(self) -> Coords:
        return tuple(self.info.shape[axis] * self.exists for axis in self.order)

    @property
    def chunk_shape(self) -> Coords:
        """On an irregular grid, that of the first chunk."""
        edges = self.metadata.edges
        return tuple(edges[axis][0][0] if edges else max(self.info.shape[axis], 1) for axis in self.order)

    @property
    def has_chunks_to_compare(self) -> bool:
        return self.exists and self.array.has_regular_chunks and self.order == tuple(sorted(self.order))

    def dimension(self, axis: int) -> str:
        name = self.info.dimensions[self.order[axis]]
        return name if name and self.info.dimensions.count(name) == 1 else f"dim_{axis}"

    def coordinate(self, axis: int) -> StoredArray | None:
        name = self.info.dimensions[self.order[axis]]
        for group in ancestors(self.path) if name and self.exists else ():
            found = _array(self.array.session, join(group, str(name)))
            if found and found.info.is_coordinate:
                return found if found.info.shape == (self.shape[axis],) else None
        return None

    def label(self, axis: int, position: int) -> Any:
        """As xarray would give it. With no coordinate, the position."""
        coordinate = self.coordinate(axis)
        if coordinate is None:
            return position
        numbers = coordinate.read((slice(position, position + 1),))
        found = decode(numbers, coordinate.info)
        if numbers.dtype.kind in "mM":
            return numbers[0]
        if found.missing[0]:
            return None
        value = found.values.tolist()[0]
        return found.units.moment(value) if found.units and found.units.epoch is not None else value

    def read(self, positions: Sequence[Ints]) -> Block:
        """Every combination of some positions on each axis, which may be NONE."""
        shape, kept = tuple(map(len, positions)), [np.flatnonzero(each != NONE) for each in positions]
        if not self.exists or not all(map(len, kept)):
            return Block(np.zeros(shape, self.info.dtype).ravel(), np.zeros(shape, bool).ravel(), self.info)
        wanted = {axis: _as_slice(each[there]) for axis, each, there in zip(self.order, positions, kept, strict=True)}
        found = self.array.read(tuple(wanted[axis] for axis in sorted(wanted))).transpose(self.order)
        if found.shape == shape:
            return Block(found.ravel(), np.broadcast_to(True, found.size), self.info)
        numbers, exists = np.full(shape, found.flat[0], found.dtype), np.zeros(shape, bool)
        numbers[np.ix_(*kept)], exists[np.ix_(*kept)] = found, True
        return Block(numbers.ravel(), exists.ravel(), self.info)


def _array(session: Session, path: str) -> StoredArray | None:
    nodes = StoredNodes(session)
    metadata = nodes.node(path)
    if metadata.kind != "array":
        return None
    refuse_pickle(path, metadata)
    info = ArrayInfo.of(path, metadata)
    if len(info.shape) == 2 and "units" not in info.attributes and info.shape[1] == 2:  # bounds may inherit theirs
        info = nodes.array(path) or info
    is_plain_v2 = metadata.zarr_format == 2 and info.shape and not any(info.dimensions)
    if is_plain_v2 and metadata.document.get("fill_value") == 0:
        info = replace(info, attributes=metadata.attributes)  # in an image, zero is zarr's default and masks nothing
    return StoredArray(session, info)


def _as_slice(positions: Ints) -> slice | Ints:
    is_a_run = (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_a_run else positions
