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
from txstore._model.converter import mean_the_same
from txstore._tree import index


class Twins:
    """Chunks are given by their coordinates in the result, shaped (rank, chunks)."""

    def __init__(self, plan: ArrayPlan) -> None:
        self.plan = plan
        self.connection = plan.versions.sides.connection
        self.anchor = plan.versions.by_role[plan.anchor]
        self.versions = {which: each for which, each in plan.versions.by_role.items() if self._is_comparable(which)}
        self.to_result = {which: plan.versions.to_result(which, self.anchor.chunk_shape) for which in self.versions}
        self.placeable = set(filter(self._is_placeable, self.versions))
        """The versions that are encoded as the result is."""
        self.counts = replace(self.anchor.info.grid, shape=plan.versions.shape).counts
        """The number of the result's chunks along each axis."""

    def exist(self, role: Role, chunks: Ints) -> Mask:
        """Say which chunks have a twin on a side. One of only fill values counts, though it is not stored."""
        if role not in self.placeable:
            return np.zeros(chunks.shape[1], bool)
        return np.asarray((self.coordinates(role, chunks) != NONE).all(axis=0))

    def coordinates(self, role: Role, chunks: Ints) -> Ints:
        if self.anchor.info.has_regular_chunks:
            return twins_of(self.to_result[role], chunks)
        grid, lengths = self.anchor.info.grid, zip(self.versions[role].shape, self.plan.versions.shape, strict=True)
        edge = [grid.chunk_at(axis, own) if own < wanted else None for axis, (own, wanted) in enumerate(lengths)]
        return np.where(from_the_edge(chunks, edge), NONE, chunks)

    def rows(self, role: Role, chunks: Ints) -> Rows:
        """Return rows that put a side's twins in the result. Each of the chunks must have one."""
        found = self.own_rows(role, self.coordinates(role, chunks))
        rows = Rows(found.table.copy(), found.places)
        rows.axes[...] = chunks
        return rows

    def own_rows(self, which: Which, coordinates: Ints) -> Rows:
        """Return a version's rows at some distinct coordinates of its own."""
        return index.take_in_any_order(self.connection.reader, index.runs_of(self.versions[which].node), coordinates)

    def _is_comparable(self, which: Which) -> bool:
        """Say whether a version's numbers can be compared. The base's cannot once both sides have a new type."""
        is_same_type = self.plan.versions.by_role[which].info.dtype == self.anchor.info.dtype
        return which != "base" or self.plan.is_by_value or is_same_type

    def _is_placeable(self, which: Which) -> bool:
        version = self.versions[which]
        is_in_same_units = not self.plan.is_by_value or mean_the_same(version.info, self.anchor.info)
        return is_in_same_units and is_stored_alike(version.node, self.anchor.node)
