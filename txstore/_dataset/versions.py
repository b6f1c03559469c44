"""One version of an array, as a comparison reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from txstore._dataset.array import Array
from txstore._dataset.dataset import Dataset
from txstore._dataset.pairing import NONE
from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.metadata import Metadata
from txstore._model.route import as_slice
from txstore._model.values import Decoded, Values, decode


class Block(NamedTuple):
    """Flat stored numbers, and which of those cells this version has at all."""

    numbers: Values
    exists: Mask
    info: ArrayInfo

    def decoded(self, part: slice) -> Decoded:
        found = decode(self.numbers[part], self.info)
        return found._replace(missing=found.missing | ~self.exists[part])


@dataclass(frozen=True)
class Version:
    """An array in one of two trees, with its axes arranged as the other has them."""

    array: Array
    order: tuple[int, ...]
    """Its own axes, in the order in which they are compared."""
    exists: bool = True

    @classmethod
    def of(cls, dataset: Dataset, path: str) -> Version | None:
        if dataset.node(path).kind != "array":
            return None
        array = dataset.array(path)
        return cls(array, tuple(range(len(array.info.shape))))

    def emptied(self) -> Version:
        """Return what stands for it in a tree where it is not yet there, or is there no more."""
        return replace(self, exists=False)

    def arranged_like(self, other: Version) -> Version:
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
        """The shape of the boxes that it is read in: its chunks, or on an irregular grid the largest of them."""
        largest = self.info.grid.largest_chunk
        return tuple(largest[axis] for axis in self.order)

    @property
    def has_chunks_to_compare(self) -> bool:
        return self.exists and self.info.has_regular_chunks and self.order == tuple(sorted(self.order))

    def dimension(self, axis: int) -> str:
        name = self.info.dimensions[self.order[axis]]
        return name if name and self.info.dimensions.count(name) == 1 else f"dim_{axis}"

    def coordinate(self, axis: int) -> Array | None:
        return self.array.coordinate(self.order[axis]) if self.exists else None

    def label(self, axis: int, position: int) -> Any:
        """Return the label at a position as xarray would give it or, with no coordinate, the position."""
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
        """Read every combination of some positions on each axis. A position of NONE gives cells that do not exist."""
        shape, kept = tuple(map(len, positions)), [np.flatnonzero(each != NONE) for each in positions]
        if not self.exists or not all(map(len, kept)):
            return Block(np.zeros(shape, self.info.dtype).ravel(), np.zeros(shape, bool).ravel(), self.info)
        wanted = {axis: as_slice(each[there]) for axis, each, there in zip(self.order, positions, kept, strict=True)}
        found = self.array.read(tuple(wanted[axis] for axis in sorted(wanted))).transpose(self.order)
        if found.shape == shape:
            return Block(found.ravel(), np.broadcast_to(True, found.size), self.info)
        numbers, exists = np.full(shape, found.flat[0], found.dtype), np.zeros(shape, bool)
        numbers[np.ix_(*kept)], exists[np.ix_(*kept)] = found, True
        return Block(numbers.ravel(), exists.ravel(), self.info)
