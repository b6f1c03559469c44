"""One version of an array, as a comparison reads it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from txstore._dataset.array import Array
from txstore._dataset.pairing import NONE
from txstore._dataset.tree_dataset import TreeDataset
from txstore._errors import NotFoundError, SessionExpiredError, StorageError, TxstoreError
from txstore._format.keys import Coords
from txstore._format.records import Node
from txstore._format.rows import Ints, Mask
from txstore._model import limits
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import IncomparableError, Numbers, decode_labels
from txstore._model.metadata import Metadata
from txstore._model.route import as_slice
from txstore._model.untrusted import reading
from txstore._model.values import Decoded, Values, decode
from txstore._objects.sources import SourceUnreachableError
from txstore._storage.base import MissingObjectError

if TYPE_CHECKING:
    from txstore._dataset.diff import Diff


class Block(NamedTuple):
    """Flat stored numbers, and which of those cells this version has at all."""

    numbers: Values
    exists: Mask
    info: ArrayInfo

    def decoded(self, part: slice = slice(None)) -> Decoded:
        found = decode(self.numbers[part], self.info)
        return found._replace(missing=found.missing | ~self.exists[part])


@dataclass(frozen=True)
class Version:
    """An array in one of two trees, with its axes arranged as the other has them."""

    dataset: TreeDataset
    array: Array
    order: tuple[int, ...]
    """Its own axes, in the order in which they are compared."""
    exists: bool = True

    @classmethod
    def of(cls, dataset: TreeDataset, path: str) -> Version | None:
        if dataset.node(path).kind != "array":
            return None
        array = dataset.array(path)
        return cls(dataset, array, tuple(range(len(array.info.shape))))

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
    def node(self) -> Node:
        node = self.dataset.nodes.get(self.path)
        assert node is not None
        return node

    @property
    def shape(self) -> Coords:
        return tuple(self.info.shape[axis] * self.exists for axis in self.order)

    @property
    def chunk_shape(self) -> Coords:
        """The shape of the boxes that it is read in: its chunks, or on an irregular grid the largest of them."""
        largest = self.info.grid.largest_chunk
        return tuple(largest[axis] for axis in self.order)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * self.info.dtype.itemsize

    @property
    def inner_shape(self) -> Coords:
        """The shape of the least that can be decoded: a shard's inner chunk, or else a chunk."""
        inner = self.metadata.inner_shape
        return tuple(inner[axis] for axis in self.order) if inner else self.chunk_shape

    @property
    def has_chunks_to_compare(self) -> bool:
        return self.exists and self.info.has_regular_chunks and self.order == tuple(sorted(self.order))

    def dimension(self, axis: int) -> str:
        """Name an axis by its dimension, or by the AnnData frame that labels it, or else by its number."""
        names = [self.array.axis_name(each) for each in self.order]
        name = names[axis]
        return name if name and names.count(name) == 1 else f"dim_{axis}"

    def coordinate(self, axis: int) -> Array | None:
        """Return the array that has an axis's labels, or None if there is none of the axis's length."""
        return self.array.labels_along(self.order[axis]) if self.exists else None

    def may_have_other_labels(self, other: Version, axis: int) -> bool:
        """Say, without reading them, whether both versions have labels along an axis, and those may differ."""
        ours, theirs = self.coordinate(axis), other.coordinate(axis)
        if ours is None or theirs is None:
            return False
        nodes = self.dataset.nodes.get(ours.info.path), other.dataset.nodes.get(theirs.info.path)
        return not self.dataset.connection.comparer.same_state(*nodes)

    @property
    def leading_axis(self) -> int | None:
        """The axis by whose labels people are told where something is: the first of dates, or else of any labels."""
        labelled = {axis: each.info for axis in range(len(self.shape)) if (each := self.coordinate(axis))}
        dated = [axis for axis, info in labelled.items() if info.time_units and info.time_units.epoch is not None]
        return next(iter(dated or labelled), None)

    def labels(self, axis: int, positions: Ints) -> Values:
        """Return the labels at some positions as xarray would give them or, with no coordinate, the positions."""
        coordinate = self.coordinate(axis)
        if coordinate is None:
            return positions
        with reading(f"the values of {coordinate.info.path!r}"):
            return decode_labels(coordinate.info, self.dataset.read_labels(coordinate, positions))

    def numbers_along(self, axis: int) -> Numbers:
        """Return the coordinate of an axis that has one, and all its numbers."""
        coordinate = self.coordinate(axis)
        assert coordinate is not None
        if coordinate.info.shape[0] > limits.LABELS:
            raise IncomparableError(
                f"Cannot compare /{self.path} step by step: /{coordinate.info.path} has over {limits.LABELS:,} values."
            )
        return coordinate.info, self.dataset.read_labels(coordinate)

    def label(self, axis: int, position: int) -> Any:
        """Return one label as a plain number or text, or as a time. A missing one is None."""
        labels = self.labels(axis, np.array([position]))
        if labels.dtype.kind in "mM":
            return labels[0]
        [label] = labels.tolist()
        return label if label == label else None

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


def versions_in(diff: Diff, path: str, datasets: Sequence[TreeDataset] = ()) -> tuple[Version, Version]:
    """Return the old and the new version of the array whose latest path this is. Raise if there is neither.

    Several calls can share their `datasets`, and with those the labels that have been read.
    """
    old_path = next((old for old, new in diff.moved.items() if new == path), path)
    before, after = datasets or diff._datasets()
    old, new = Version.of(before, old_path), Version.of(after, path)
    either = new or old
    if either is None:
        raise NotFoundError(f"There is no array at /{path} on either side. `changed` lists the nodes that differ.")
    return old or either.emptied(), new or either.emptied()


def is_unreadable(error: TxstoreError) -> bool:
    """Say whether a failed read is the fault of the chunk, its source or its codecs, so that a retry would not help."""
    return not isinstance(error, StorageError | SourceUnreachableError | MissingObjectError | SessionExpiredError)


def is_unavailable(error: BaseException | None) -> bool:
    """Say whether a read failed for its chunk or its source, even one out of reach, and not for our own storage."""
    return isinstance(error, SourceUnreachableError) or (isinstance(error, TxstoreError) and is_unreadable(error))
