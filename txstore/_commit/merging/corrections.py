"""Finds the stored values that both sides have corrected, in arrays that allow gaps. To fill a gap is no correction.

A merge takes two equal corrections for one. A commit must not: if two sessions each add one to a value, it has to grow
by two.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from txstore._commit.merging.sides import ROLES, Sides
from txstore._commit.rules import WRITTEN_BY_BOTH, about_chunks
from txstore._dataset.boxes import Box, chunks_in, slabs_of
from txstore._dataset.comparison import Comparison, twins_of
from txstore._dataset.pairing import NONE
from txstore._dataset.versions import Version, is_unreadable
from txstore._errors import Conflict, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.differences import differing
from txstore._model.untrusted import reading


def corrected_by_both(sides: Sides) -> Iterator[Conflict]:
    """Yield a conflict for each array with such values. It names the chunks as their side has them."""
    for path in sorted(sides.ours.paths & sides.theirs.paths):
        if not (sides.allow_gaps_in(path) and all(sides[role].has_written(path) for role in ROLES)):
            continue
        base, ours, theirs = (Version.of(each, path) for each in (sides.base, sides.ours.dataset, sides.theirs.dataset))
        if base and ours and theirs and base.info.dimensions == ours.info.dimensions == theirs.info.dimensions:
            chunks = _Corrections(base, ours, theirs).chunks()
            if conflict := about_chunks(path, "chunks", WRITTEN_BY_BOTH, chunks):
                yield conflict


class _Corrections:
    def __init__(self, base: Version, ours: Version, theirs: Version) -> None:
        self._base, self._ours, self._theirs = base, ours, theirs
        self._base_to_theirs = Comparison.by_label(base, theirs)
        self._ours_to_base = Comparison.by_label(ours, base)

    def chunks(self) -> Iterator[Ints]:
        for suspects in self._base_to_theirs.shared_suspects():
            for box in self._base_to_theirs.boxes(suspects[:, ~self._are_ruled_out(suspects)]):
                if self._has_any(box):
                    yield from chunks_in(box)

    def _are_ruled_out(self, chunks: Ints) -> Mask:
        """Say for which of their chunks the rows show that the base has none, or that we have left it alone."""
        if not self._base_to_theirs.is_alike:
            return np.zeros(chunks.shape[1], bool)
        twins = twins_of(self._base_to_theirs.axes, chunks)
        is_ruled_out = np.asarray((twins != NONE).all(axis=0))
        twins = twins[:, is_ruled_out]
        were_gaps = ~self._base.array.chunks.locate(twins).present
        is_ruled_out[is_ruled_out] = were_gaps | self._ours_to_base.are_unchanged(twins)
        return is_ruled_out

    def _has_any(self, box: Box) -> bool:
        """Say whether both have corrected a value in a box of their chunks. One that cannot be read counts as such."""
        slabs = slabs_of(self._base_to_theirs.shared_cells(box), self._theirs.inner_shape)
        try:
            with reading(f"the values of {self._theirs.path!r}"):
                return any(map(self._is_any_corrected, slabs))
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            return True

    def _is_any_corrected(self, slab: Box) -> bool:
        in_base = [axis.old_of(along) for axis, along in zip(self._base_to_theirs.axes, slab, strict=True)]
        old = self._base.read(in_base).decoded()
        by_them = ~old.missing & differing(old, self._theirs.read(slab).decoded(), within_noise=True)
        if not by_them.any():
            return False
        in_ours = [axis.old_of(along) for axis, along in zip(self._ours_to_base.axes, in_base, strict=True)]
        ours = self._ours.read(in_ours)
        return bool((by_them & ours.exists & differing(old, ours.decoded(), within_noise=True)).any())
