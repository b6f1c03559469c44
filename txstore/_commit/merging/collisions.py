"""Adds up what collides in one array, and describes it as conflicts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from txstore._commit.merging.cells import MergedBox, Unmerged
from txstore._commit.merging.places import located
from txstore._commit.merging.twins import Twins
from txstore._commit.rules import ChunkList
from txstore._dataset.pairing import NONE, spread
from txstore._display import counted
from txstore._errors import Conflict
from txstore._format.rows import Ints


@dataclass
class _Finding:
    """Some chunks of the result, and along each axis that has labels, the positions at fault."""

    chunks: ChunkList = field(default_factory=ChunkList)
    positions: dict[int, Ints] = field(default_factory=dict)
    cause: str = ""


class Collisions:
    def __init__(self, twins: Twins) -> None:
        self._plan, self._to_result, self._anchor = twins.plan, twins.to_result, twins.anchor
        self.kind = "labels" if twins.plan.versions.holds_labels else "chunks"
        """The kind of conflict that a collision is. Choosing a label would put the loser's values under it."""
        self.is_complete = True
        """False if some contested chunks were not looked at, since the merge was sure to be refused."""
        self._cell_count = 0
        self._by_cell = _Finding()
        self._unmerged: dict[str, _Finding] = {}

    def add_cells(self, merged: MergedBox) -> None:
        self._cell_count += merged.cells_colliding
        self._by_cell.chunks.add(merged.chunks[:, merged.has_collision.ravel()])
        for positions in merged.colliding_along:
            self._add_positions(self._by_cell, dict(enumerate(positions)))

    def add_unmerged(self, kind: str, unmerged: Unmerged) -> None:
        finding = self._unmerged.setdefault(kind, _Finding(cause=str(unmerged.error).partition(". ")[0].rstrip(".")))
        finding.chunks.add(unmerged.chunks)
        if self._anchor.info.has_regular_chunks:
            axes = zip(unmerged.chunks, self._anchor.chunk_shape, self._plan.versions.shape, strict=True)
            labelled = {axis: each for axis, each in enumerate(axes) if self._plan.versions.labellings[axis]}
            self._add_positions(finding, {axis: spread(np.unique(c), *rest) for axis, (c, *rest) in labelled.items()})

    def conflicts(self) -> list[Conflict]:
        found = []
        if count := self._cell_count:
            cells = f"{'' if self.is_complete else 'at least '}{count:,} {'cell was' if count == 1 else 'cells were'}"
            conflict = self._conflict(self._by_cell, self.kind, f"{cells} changed on both sides")
            found.append(replace(conflict, cell_count=count))
        for kind, finding in self._unmerged.items():
            chunks = counted(finding.chunks.count, "chunk")
            reason = f"{chunks} must be merged cell by cell, but cannot be read ({finding.cause})"
            if kind == self.kind:
                reason = f"both sides wrote {chunks}, which cannot be compared cell by cell ({finding.cause})"
            found.append(self._conflict(finding, kind, reason))
        return found

    def _add_positions(self, finding: _Finding, positions: dict[int, Ints]) -> None:
        for axis, along in positions.items():
            if self._plan.versions.labellings[axis]:
                finding.positions[axis] = np.union1d(finding.positions.get(axis, along), along)

    def _conflict(self, finding: _Finding, kind: str, reason: str) -> Conflict:
        conflict = Conflict(self._anchor.path, kind, reason, (), tuple(finding.chunks.listed), finding.chunks.count)
        found = {}
        for axis, along in finding.positions.items():
            own = self._to_result[self._plan.anchor][axis].old_of(along)
            if (own != NONE).any():
                found[axis] = np.sort(own[own != NONE])
        return located(conflict, self._anchor, found)
