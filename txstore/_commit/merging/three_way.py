"""Has a merge planned, and carries the plan out.

What only they changed is *carried* over as it is, which reads no chunk and needs neither zarr nor any label. The
modules that pair labels and cells are loaded only for a merge that needs them.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from txstore._commit.datasets import DatasetRules
from txstore._commit.merging.known_files import merged_known_files
from txstore._commit.merging.nodes import NodePlan, plan_nodes
from txstore._commit.merging.rearrangement import rearranged
from txstore._commit.merging.sides import ROLES, MergeSide, Role, Sides
from txstore._commit.merging.verdict import Verdict
from txstore._commit.resolution import RESOLVED_BY_CHOICE
from txstore._dataset.dataset import Labelling
from txstore._dataset.tree_dataset import TreeDataset
from txstore._draft.changes import is_same_lineage
from txstore._draft.draft import Draft
from txstore._draft.overlay import Overlay
from txstore._errors import Conflict
from txstore._format import documents
from txstore._runtime import Progress, no_progress
from txstore._tree.compaction import write_run

if TYPE_CHECKING:
    from txstore._commit.merging.dimensions import Dimensions


class ThreeWay:
    def __init__(self, sides: Sides, progress: Progress = no_progress) -> None:
        self._sides, self._progress = sides, progress

    def merge(self, winner: Role | None, draft: Draft | None, *, is_refused: bool = False) -> Verdict:
        """Make their changes in a draft on our tree, which is of no use if the verdict is a refusal.

        Without a draft, only look for the conflicts. With `is_refused`, look no further than describing them takes.
        """
        plan, verdict = self._plan(winner), Verdict(winner, is_refused=is_refused)
        verdict.add(plan.conflicts)
        if winner is None or not verdict.is_refused:
            self._merge_arrays(plan, verdict, draft)
        if draft is not None and not verdict.is_refused:
            self._take_the_rest(plan, draft)
        if verdict.is_refused and winner is None and _can_be_resolved(verdict.conflicts):
            # A choice between whole labels or composites changes the rest of the plan, and may spoil it.
            is_plain = all(conflict.kind not in ("removed", "composite") for conflict in verdict.conflicts)
            verdict.choices = [role for role in ROLES if is_plain or _can_be_resolved(self._plan(role).conflicts)]
        return verdict

    def _plan(self, winner: Role | None) -> NodePlan:
        plan = plan_nodes(self._sides, self._dimensions, winner)
        plan.conflicts += self._lasting_conflicts
        if _can_be_resolved(plan.conflicts):  # otherwise the outline lacks nodes, and lengths would differ for that
            result = Overlay(self._sides.ours.tree.nodes)
            for path, node in sorted(plan.outline(self._sides).items()):
                result.set(path, node)
            rules, after = (
                DatasetRules(self._sides.connection, self._sides.theirs),
                TreeDataset(self._sides.connection, result),
            )
            plan.conflicts += rules.uneven(self._sides.ours, result)
            plan.conflicts += rules.misdescribed(self._sides.base, self._sides.ours, after)
            if self._dimensions is not None:
                plan.conflicts += self._dimensions.untrue_transforms(winner, after)
        return plan

    # Dimensions

    @cached_property
    def _dimensions(self) -> Dimensions | None:
        """The dimensions whose labels one side changed while the other used them, or None if there are none."""
        contested = {
            labelling
            for side, other in self._sides.both_ways
            for labelling in side.labellings
            if _has_used(other, labelling)
        }
        if not contested:
            return None
        from txstore._commit.merging.dimensions import Dimensions

        return Dimensions(self._sides, contested)

    @cached_property
    def _lasting_conflicts(self) -> list[Conflict]:
        """The conflicts that are the same whichever side wins, and that no single node shows."""
        return [*_diverging_moves(self._sides), *rearranged(self._sides)]

    # Carrying out

    def _merge_arrays(self, plan: NodePlan, verdict: Verdict, draft: Draft | None) -> None:
        if not plan.arrays:
            return
        from txstore._commit.merging.chunks import ChunkMerge

        for path, array in plan.arrays.items():
            target = None if verdict.is_refused else draft
            runs = ChunkMerge(array, verdict, target.writer if target else None, self._progress).runs()
            if target is not None and not verdict.is_refused:
                if array.anchor == "theirs":
                    target.replace_node(path, self._sides.theirs.node(path))
                target.edit_node(path, array.documents)
                for run in runs:
                    target.edit_node(path, written=run)

    def _take_the_rest(self, plan: NodePlan, draft: Draft) -> None:
        for path in sorted(plan.carried):
            self._carry(path, draft)
        for path, merged in plan.groups.items():
            draft.edit_node(path, merged)
        for key in plan.keys:
            draft.set_value(key, self._sides.theirs.tree.values.get(key))
        for key in plan.known_files:
            entries = merged_known_files(self._sides, key)
            draft.set_value(key, draft.writer.add_value(entries, is_shard=False) if entries else None)

    def _carry(self, path: str, draft: Draft) -> None:
        """Make a node as they have it. That is an edit where it can be, so that it conflicts with few open sessions."""
        sides = self._sides
        base, ours, theirs = sides.base.nodes.get(path), sides.ours.node(path), sides.theirs.node(path)
        is_edit = is_same_lineage(base, theirs) and (path not in sides.ours.paths or is_same_lineage(base, ours))
        if ours is None or theirs is None or not is_edit:
            draft.replace_node(path, theirs)
            return
        is_redescribed = bool(documents.changed_facts(ours.documents, theirs.documents))
        run = write_run(draft.writer, sides.theirs.rows_since(ours, path))
        draft.edit_node(path, theirs.documents if is_redescribed else None, run)


def _can_be_resolved(conflicts: list[Conflict]) -> bool:
    return all(conflict.kind in RESOLVED_BY_CHOICE for conflict in conflicts)


def _has_used(side: MergeSide, labelling: Labelling) -> bool:
    """Say whether a side has written by some labels, or has changed more of them than their description."""
    path = side.dataset.array_of(labelling)
    return labelling in side.written or side.has_written(path) or side.has_shaped(path)


def _diverging_moves(sides: Sides) -> list[Conflict]:
    """Find the nodes that left their path on both sides, but did not end up in the same place.

    Seen path by path, both sides removed such a node, which looks like agreement.
    """
    one, other = sides.ours.departures, sides.theirs.departures
    reason = "one side moved this node, and the other deleted it or moved it elsewhere"
    return [Conflict(path, "node", reason) for path in one if path in other and one[path] != other[path]]
