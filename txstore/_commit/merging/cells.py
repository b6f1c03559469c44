"""Merges chunks cell by cell: reads them in all three versions, and encodes the result.

A cell takes the value of the side that changed it. It *collides* if both did, to different values. A cell that the base
lacks counts as changed by each side that has it. In an array that allows gaps, such a cell counts as missing instead.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from txstore._arrays.encoder import Encoder
from txstore._arrays.pieces import Outer
from txstore._arrays.planned import codec_of
from txstore._commit.merging.lineup import Which
from txstore._commit.merging.sides import Role
from txstore._commit.merging.twins import Twins
from txstore._dataset.boxes import Box, boxes_of, chunks_in, positions_with, slabs_of
from txstore._dataset.pairing import spread
from txstore._dataset.versions import is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.converter import Converter, Rounding
from txstore._model.differences import unequal
from txstore._model.route import selection
from txstore._model.untrusted import reading
from txstore._model.values import Values


@dataclass
class MergedBox:
    """What came of a box of chunks. Each mask has a flag for each chunk, in the box's own shape."""

    box: Box
    is_unlike_anchor: Mask
    """Whether it has a value that the anchor does not have there."""
    is_unlike_other: Mask
    has_collision: Mask
    encoder: Encoder | None
    cells_colliding: int = 0
    colliding_along: list[list[Ints]] = field(default_factory=list)
    """For each slab, the positions along each axis at which cells collide."""

    @property
    def chunks(self) -> Ints:
        return np.concatenate(list(chunks_in(self.box)), axis=1)


class Unmerged(NamedTuple):
    """Chunks that cannot be merged by cell, shaped (rank, chunks), and why."""

    chunks: Ints
    error: TxstoreError


class _Slab(NamedTuple):
    numbers: Values
    exists: Mask


class CellMerge:
    """Its calls change nothing, so threads can share it."""

    def __init__(self, twins: Twins, winner: Role | None) -> None:
        self._plan, self._to_result = twins.plan, twins.to_result
        self._versions, self._anchor = twins.versions, twins.anchor
        self._converted = twins.converted
        self._does_other_win = winner is not None and winner == twins.plan.other

    def merge(self, box: Box, *, encodes: bool) -> list[MergedBox | Unmerged]:
        """Merge a box of the result's chunks. If some cannot be read, the others are merged all the same."""
        try:
            with reading(f"the values of {self._anchor.path!r}"):
                return [self._merge(box, encodes)]
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            chunks = np.concatenate(list(chunks_in(box)), axis=1)
            if chunks.shape[1] == 1:
                return [Unmerged(chunks, error)]
        halves = (each for half in np.array_split(chunks, 2, axis=1) for each in boxes_of(half, 1))
        return [found for half in halves for found in self.merge(half, encodes=encodes)]

    def _merge(self, box: Box, encodes: bool) -> MergedBox:
        shape, chunk_shape = self._plan.versions.shape, self._anchor.chunk_shape
        encoder = Encoder(codec_of(self._anchor.array.zarr, chunk_shape)) if encodes else None
        counts = [len(chunks) for chunks in box]
        merged = MergedBox(box, np.zeros(counts, bool), np.zeros(counts, bool), np.zeros(counts, bool), encoder)
        cells = [spread(*axis) for axis in zip(box, chunk_shape, shape, strict=True)]
        for slab in slabs_of(cells, self._anchor.inner_shape):
            numbers = self._merge_slab(slab, merged)
            if encoder:
                encoder.add(Outer(selection(slab), shape), numbers)
        return merged

    def _merge_slab(self, slab: Box, merged: MergedBox) -> Values:
        """Return the merged numbers at some positions of the result, and note in `merged` how they came about."""
        anchor = self._read(self._plan.anchor, slab)
        if self._plan.other is None:
            return anchor.numbers
        other = self._read(self._plan.other, slab)
        differs = anchor.exists & other.exists & unequal(anchor.numbers, other.numbers)
        if self._plan.versions.own_lineup and self._plan.versions.holds_labels:  # paired labels differ by noise at most
            differs = np.zeros_like(differs)
        collides, is_changed_only_by_other = differs, np.zeros_like(differs)
        if differs.any() and ("base" in self._to_result or self._plan.versions.allows_gaps):
            base = self._read("base", slab)
            has_anchor_kept, has_other_kept = (base.exists & ~unequal(base.numbers, s.numbers) for s in (anchor, other))
            collides, is_changed_only_by_other = differs & ~has_anchor_kept & ~has_other_kept, differs & has_anchor_kept
        is_from_other = ~anchor.exists | is_changed_only_by_other | (collides & self._does_other_win)

        self._flag_chunks(merged.is_unlike_anchor, is_from_other, slab, merged.box)
        self._flag_chunks(merged.is_unlike_other, differs & ~is_from_other, slab, merged.box)
        if collides.any():
            self._flag_chunks(merged.has_collision, collides, slab, merged.box)
            merged.cells_colliding += int(collides.sum())
            merged.colliding_along.append([positions_with(collides, slab, axis) for axis in range(len(slab))])
        numbers = anchor.numbers.copy()
        numbers[is_from_other] = other.numbers[is_from_other]
        return numbers

    def _read(self, which: Which, slab: Box) -> _Slab:
        """Read a version's numbers at some positions of the result. They come in the anchor's encoding."""
        shape, allows_gaps = [len(along) for along in slab], self._plan.versions.allows_gaps
        if which not in self._versions:
            return _Slab(self._gaps(slab), np.ones(shape, bool))
        version = self._versions[which]
        block = version.read([axis.old_of(along) for axis, along in zip(self._to_result[which], slab, strict=True)])
        numbers = block.numbers
        if which in self._converted:
            numbers = np.zeros(len(numbers), self._anchor.info.dtype)
            if block.exists.any():
                # The base is only compared with, so it is rounded as the sides were. Their own values must be exact.
                rounding = Rounding.WHOLE if which == "base" else Rounding.NOISE
                convert = Converter(version.info, self._anchor.info, rounding)
                numbers[block.exists] = convert(block.numbers[block.exists])
        exists = block.exists
        if allows_gaps and not exists.all():
            numbers = numbers.copy()
            numbers[~exists] = self._gaps(slab).ravel()[~exists]
            exists = exists | (which == "base")
        return _Slab(numbers.reshape(shape), exists.reshape(shape))

    def _gaps(self, slab: Box) -> Values:
        """Return what some cells of the result hold if they are gaps."""
        if self._plan.valid_times is not None:
            return np.asarray(self._plan.valid_times[np.ix_(*slab)])
        return np.full([len(along) for along in slab], self._anchor.array.fill_value, self._anchor.info.dtype)

    def _flag_chunks(self, flags: Mask, cells: Mask, slab: Box, box: Box) -> None:
        """Set the flag of each chunk of a box that has one of some cells of a slab."""
        if not cells.any():
            return
        places = []
        for axis, (along, size) in enumerate(zip(slab, self._anchor.chunk_shape, strict=True)):
            first, stop = box[axis].searchsorted([along[0] // size, along[-1] // size + 1])
            places.append(np.arange(first, stop))
            if stop - first == 1:
                cells = cells.any(axis=axis, keepdims=True)
            elif size > 1:
                cells = np.logical_or.reduceat(cells, along.searchsorted(box[axis][first:stop] * size), axis)
        flags[np.ix_(*places)] |= cells
