"""The dimensions of a merge: which must be paired by label, and what conflicts there are about whole labels.

A dimension needs a lineup only if one side has changed its labels, and the other has used it. Otherwise its labels are
not even read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from txstore._commit.labels import relabelling
from txstore._commit.merging import cubes
from txstore._commit.merging.label_merge import line_up
from txstore._commit.merging.lineup import Lineup
from txstore._commit.merging.places import located
from txstore._commit.merging.sides import ROLES, MergeSide, Obstacle, Role, Sides
from txstore._commit.merging.versions import ArrayVersions
from txstore._dataset.dataset import Labelling
from txstore._dataset.tree_dataset import TreeDataset
from txstore._errors import Conflict
from txstore._format.rows import Ints
from txstore._model import anndata

Lineups = dict[Labelling, Lineup]


class _Removal(NamedTuple):
    """Labels that one side has removed, at which the other, the `changer`, has changed an array."""

    labelling: Labelling
    changer: Role
    positions: Ints
    """Where the changer has them."""
    conflict: Conflict


class Dimensions:
    def __init__(self, sides: Sides, contested: set[Labelling]) -> None:
        self._sides = sides
        self._lineups: Lineups = {}
        self.obstacles: dict[Labelling, Conflict] = {}
        """The dimensions that needed a lineup, and cannot have one."""
        self.arrays: set[str] = set()
        """The paths of the arrays, on either side, that lie along a dimension with a lineup."""
        waiting = sorted(each for each in contested if each.kind != "auxiliary")
        for labelling in waiting:  # it grows, since an array must be paired along all its axes or none
            for path in self._line_up(labelling):
                self.arrays.add(path)
                waiting += (each for each in self._labellings_of(path) if each not in waiting)
        self.conflicts = [self.obstacles[each] for each in sorted(contested) if each in self.obstacles]
        self.conflicts += self._reordered_auxiliaries(contested)

    def lineups(self, winner: Role | None) -> Lineups:
        """Return the lineups. A label that the winner changed stays, even though the other side removed it."""
        lineups = dict(self._lineups)
        for labelling, changer, positions, conflict in self._changed_and_removed:
            if changer == winner and conflict.kind == "removed":
                lineups[labelling] = lineups[labelling].keeping(changer, positions)
        return lineups

    def untrue_transforms(self, winner: Role | None, result: TreeDataset) -> Iterator[Conflict]:
        return cubes.untrue_transforms(self._sides, self.lineups(winner), result)

    @property
    def removals(self) -> list[Conflict]:
        """The conflicts between a change at a label and its removal."""
        return [removal.conflict for removal in self._changed_and_removed]

    def _line_up(self, labelling: Labelling) -> list[str]:
        """Try to make a lineup, and return the paths of the arrays that it is for."""
        try:
            lineup = line_up(self._sides, labelling)
        except Obstacle as obstacle:
            self.obstacles[labelling] = obstacle.conflict
            return []
        if lineup is None:
            return []
        self._lineups[labelling] = lineup
        datasets = [self._sides[role].dataset for role in ROLES]
        return sorted({path for each in datasets for path in [each.array_of(labelling), *each.labelled_by(labelling)]})

    def _labellings_of(self, path: str) -> set[Labelling]:
        found = {each for role in ROLES for each in self._sides[role].dataset.labellings_of(path)}
        return {each for each in found if each.kind != "auxiliary"}

    def _reordered_auxiliaries(self, contested: set[Labelling]) -> Iterator[Conflict]:
        """Yield a conflict where one side reordered an auxiliary coordinate, by which the other wrote.

        If both did so alike, the base no longer tells who changed what, so they must agree on every array they share.
        """
        sides = self._sides
        for labelling in sorted(each for each in contested if each.kind == "auxiliary"):
            for side, other in sides.both_ways:
                written = other.written.get(labelling)
                if sides.agree_on(labelling.path):
                    shared = (path for path in side.dataset.labelled_by(labelling) if other.node(path))
                    written = next((path for path in shared if not sides.agree_on(path)), None)
                if written and (change := relabelling(labelling, sides.base, side.dataset, sides.base)):
                    yield Conflict(labelling.path, "labels", f"one side {change}, and the other wrote /{written}")

    @cached_property
    def _changed_and_removed(self) -> list[_Removal]:
        found = []
        for path in sorted(self.arrays):
            with contextlib.suppress(Obstacle):  # it is met again, and reported, when the array itself is planned
                for side, other in self._sides.both_ways:
                    found += self._changed_in(path, side, other)
        return found

    def _changed_in(self, path: str, side: MergeSide, other: MergeSide) -> list[_Removal]:
        is_everywhere = all(each.node(path).kind == "array" for each in (self._sides.base, side.dataset, other.dataset))
        is_new_cube = (
            self._sides.allow_gaps_in(path)
            and side.dataset.node(path).kind == "array"
            and not self._sides.base.node(path).kind
        )
        if not (is_everywhere or is_new_cube) or anndata.composite_of(path, side.dataset.node) is not None:
            return []
        versions = ArrayVersions(self._sides, path, self._lineups, self.obstacles)
        if versions.is_unchanged_by(side.role) or versions.holds_labels:
            return []
        found = []
        for axis, (labelling, lineup) in enumerate(zip(versions.labellings, versions.lineups, strict=True)):
            if not (labelling and lineup and len(removed := lineup.removed_only_by(other.role))):
                continue
            comparison = versions.since_base(side.role)
            changed = cubes.filled_at(versions, side.role, axis, removed)
            changed = np.union1d(changed, comparison.changed_along(axis, removed).positions) if comparison else changed
            if len(changed):
                conflict = Conflict(path, "removed", "one side changed its values, and the other removed the step")
                if other.role in lineup.correctors:  # to keep the old label as well would have the step twice
                    conflict = Conflict(path, "labels", "one side changed its values, and the other its coordinate")
                conflict = located(conflict, versions.by_role[side.role], {axis: changed})
                found.append(_Removal(labelling, side.role, changed, conflict))
        return found
