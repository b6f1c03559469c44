"""Where each version of an array has the chunks of the merged one.

A chunk's *twin* in a version has all its cells in the same places, and the same encoding, so it can be taken as it is.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from txstore._commit.merging.arrays import ArrayPlan, is_stored_alike
from txstore._commit.merging.lineup import Which
from txstore._commit.merging.sides import Role
from txstore._commit.rules import from_the_edge
from txstore._dataset.comparison import twins_of
from txstore._dataset.pairing import NONE
from txstore._format.rows import Ints, Mask, Rows
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import ENCODING_ATTRIBUTES
from txstore._tree import index


class Twins:
    """Chunks are given by their coordinates in the result, shaped (rank, chunks)."""

    def __init__(self, plan: ArrayPlan) -> None:
        self.plan = plan
        self.connection = plan.versions.sides.connection
        self.anchor = plan.versions.by_role[plan.anchor]
        self.versions = plan.versions.by_role
        self.converted = set(filter(self._needs_converting, self.versions))
        """The versions whose numbers must be converted to the anchor's encoding before they are compared."""
        self.to_result = {which: plan.versions.to_result(which, self.anchor.chunk_shape) for which in self.versions}
        self.placeable = set(filter(self._is_placeable, self.versions))
        """The versions that are encoded as the result is."""
        self.counts = replace(self.anchor.info.grid, shape=plan.versions.shape).counts
        """The number of the result's chunks along each axis."""

    def exist(self, role: Role, chunks: Ints) -> Mask:
        """Say which chunks have a twin on a side. One of only fill values counts, though it is not stored."""
        if role not in self.placeable:
            return np.zeros(chunks.shape[1], bool)
        own = self.coordinates(role, chunks)
        has_twin = np.asarray((own != NONE).all(axis=0))
        if role == "theirs" and self.plan.versions.sides.is_replay:
            has_twin[has_twin] = ~self._overhang(own[:, has_twin], chunks[:, has_twin])
        return has_twin

    def _overhang(self, own: Ints, chunks: Ints) -> Mask:
        """Say which of their chunks have cells past the result's end. Those would show once our array is resized."""
        theirs, found = self.versions["theirs"].info.grid, np.zeros(chunks.shape[1], bool)
        for axis, length in enumerate(self.plan.versions.shape):
            cells = theirs.stops(axis, own[axis]) - theirs.starts(axis, own[axis])
            found |= self.anchor.info.grid.starts(axis, chunks[axis]) + cells > length
        return found

    def coordinates(self, role: Role, chunks: Ints) -> Ints:
        if self.anchor.info.has_regular_chunks:
            return twins_of(self.to_result[role], chunks)
        grid, lengths = self.anchor.info.grid, zip(self.versions[role].shape, self.plan.versions.shape, strict=True)
        edge = [grid.chunk_at(axis, own) if own < wanted else None for axis, (own, wanted) in enumerate(lengths)]
        return np.where(from_the_edge(chunks, edge), NONE, chunks)

    def rows(self, role: Role, chunks: Ints) -> Rows:
        """Return rows that put a side's twins in the result. Each of the chunks must have one."""
        return self.own_rows(role, self.coordinates(role, chunks)).moved_to(chunks)

    def own_rows(self, which: Which, coordinates: Ints) -> Rows:
        """Return a version's rows at some distinct coordinates of its own."""
        return index.take_in_any_order(self.connection.reader, index.runs_of(self.versions[which].node), coordinates)

    def _needs_converting(self, which: Which) -> bool:
        """Say whether a version's numbers count otherwise. The base's do once both sides have stored them anew."""
        own = _counting(self.versions[which].info)
        if self.plan.versions.is_by_value:
            return own != _counting(self.anchor.info)
        return which == "base" and all(own != _counting(self.versions[role].info) for role in self.plan.versions.roles)

    def _is_placeable(self, which: Which) -> bool:
        return which not in self.converted and is_stored_alike(self.versions[which].node, self.anchor.node)


def _counting(array: ArrayInfo) -> tuple[object, ...]:
    """Return what decides the value that a number stands for. Units that are not those of time only name it."""
    return array.dtype, array.time_units, [array.meaning.get(name) for name in ENCODING_ATTRIBUTES]
