"""The plan of a merge: what becomes of each node and key. Making it writes nothing, and reads no contested chunk."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from txstore._commit.merging.metadata import changed_fields, changed_meaning, merge_attributes
from txstore._commit.merging.sides import ROLES, MergeSide, Obstacle, Role, Sides, other_than
from txstore._commit.rules import MEANING_CHANGED, REINTERPRETED, TAKEN_WHOLE, Judge
from txstore._draft.changes import Changes, Edit, is_same_lineage
from txstore._errors import Conflict
from txstore._format import documents, keys
from txstore._format.records import Node, WriteSet
from txstore._model import anndata
from txstore._model.attributes import AttributeMerge

if TYPE_CHECKING:
    from txstore._commit.merging.arrays import ArrayPlan
    from txstore._commit.merging.dimensions import Dimensions
    from txstore._commit.merging.versions import ArrayVersions


@dataclass
class NodePlan:
    carried: set[str] = field(default_factory=set)
    """The nodes to make as they have them."""
    groups: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """The merged documents of the nodes that have no index."""
    arrays: dict[str, ArrayPlan] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    """The other keys to make as they have them."""
    known_files: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)

    def outline(self, sides: Sides) -> dict[str, Node | None]:
        """Return the nodes that will differ from ours, with the right metadata but not the right chunks."""
        nodes = {path: sides.theirs.node(path) for path in self.carried}
        for path, array in self.arrays.items():
            nodes[path] = replace(array.versions.by_role[array.anchor].node, documents=array.documents)
        return nodes


def plan_nodes(sides: Sides, dimensions: Dimensions | None, winner: Role | None) -> NodePlan:
    return _NodePlanner(sides, dimensions, winner).plan()


class _NodePlanner:
    def __init__(self, sides: Sides, dimensions: Dimensions | None, winner: Role | None) -> None:
        self._sides, self._dimensions, self._winner = sides, dimensions, winner
        self._lineups = dimensions.lineups(winner) if dimensions else {}
        self._relabelled = dimensions.arrays if dimensions else set()
        self._plan = NodePlan()

    def plan(self) -> NodePlan:
        ours, theirs = self._sides.ours, self._sides.theirs
        if self._dimensions:
            self._plan.conflicts += [*self._dimensions.conflicts, *self._dimensions.removals]
        composites = self._contested_composites()
        within = {path for root in composites for path in self._paths_within(root)}
        for root in sorted(composites):
            self._plan_whole(root)
        shared = (ours.paths & theirs.paths) | self._relabelled
        self._plan.carried |= theirs.paths - shared - within
        for path in sorted(shared - within):
            try:
                self._plan_node(path)
            except Obstacle as obstacle:
                self._plan_obstructed(path, obstacle.conflict)
        self._plan_keys()
        both = within | (ours.paths & theirs.paths)
        judge = Judge(self._sides.connection.reader, self._write_set(ours, both))
        self._plan.conflicts += judge.conflicts(self._write_set(theirs, both))
        return self._plan

    # Nodes

    def _plan_node(self, path: str) -> None:
        sides = self._sides
        base, ours, theirs = sides.base.nodes.get(path), sides.ours.node(path), sides.theirs.node(path)
        is_on_both_sides = path in sides.ours.paths and path in sides.theirs.paths
        is_deleted = base is not None and (ours is None or theirs is None)
        kinds = {side.dataset.node(path).kind for side in (sides.ours, sides.theirs) if side.node(path)}
        if path in self._relabelled and not is_deleted and kinds == {"array"}:
            self._plan_relabelled(self._versions(path))
        elif not is_on_both_sides:
            self._plan.carried |= {path} & sides.theirs.paths
        elif sides.agree_on(path):
            return
        elif ours is None or theirs is None:
            raise Obstacle(Conflict(path, "node", "one side deleted or moved this node, and the other changed it"))
        elif len(kinds) > 1 or (ours.index is None) != (theirs.index is None):
            raise Obstacle(Conflict(path, "node", "one side has an array here, and the other something else"))
        elif ours.index and kinds == {"array"}:
            self._plan_array(self._versions(path))
        else:
            self._plan_documents(path, base, ours, theirs)

    def _plan_relabelled(self, versions: ArrayVersions) -> None:
        """Plan an array along a dimension with a lineup. One side's version will do if the other adds nothing to it."""
        for role in versions.roles:
            is_enough = versions.is_unchanged_by(other_than(role)) or (
                versions.has_labels_of(other_than(role)) and self._sides.agree_on(versions.path)
            )
            if is_enough and versions.has_labels_of(role):
                self._plan.carried |= {versions.path} if role == "theirs" else set()
                return
        self._plan_array(versions)

    def _plan_array(self, versions: ArrayVersions) -> None:
        from txstore._commit.merging.arrays import plan_array

        self._plan.arrays[versions.path] = array = plan_array(versions, self._winner)
        self._plan.conflicts += array.conflicts

    def _plan_documents(self, path: str, base: Node | None, ours: Node, theirs: Node) -> None:
        """Plan a group, or a node whose chunks we cannot tell from other keys."""
        is_group = self._sides.ours.dataset.node(path).kind == "group"
        if path in self._sides.ours.moved | self._sides.theirs.moved:
            raise Obstacle(Conflict(path, "node", "one side moved a node here, and the other changed what was here"))
        if changed_fields(ours, theirs) or not self._sides.connection.comparer.same_chunks(ours, theirs):
            raise Obstacle(Conflict(path, "meaning" if base else "node", REINTERPRETED))
        one, other = (changed_meaning(base, node) & changed_meaning(ours, theirs) for node in (ours, theirs))
        if (one and other and one != other) or ((one or other) and not is_group):
            raise Obstacle(Conflict(path, "meaning", MEANING_CHANGED, tuple(sorted(one | other))))
        merge = AttributeMerge(path, prefers_theirs=self._winner == "theirs")
        facts, conflicts = merge_attributes(merge, base, ours, theirs)
        self._plan.groups[path] = documents.with_facts(ours.documents, facts)
        self._plan.conflicts += conflicts

    def _plan_obstructed(self, path: str, conflict: Conflict) -> None:
        """Report a node that cannot be merged. An array of an AnnData stands by itself, so one can be chosen whole."""
        nodes = [self._sides[role].dataset.node(path) for role in ROLES]
        are_elements = all(node.kind == "array" and anndata.is_element(node) for node in nodes)
        if are_elements and conflict.kind in ("node", "meaning", "shape"):
            self._plan_whole(path)
        else:
            self._plan.conflicts.append(conflict)

    def _versions(self, path: str) -> ArrayVersions:
        from txstore._commit.merging.versions import ArrayVersions

        return ArrayVersions(self._sides, path, self._lineups, self._dimensions.obstacles if self._dimensions else {})

    # Composites

    def _contested_composites(self) -> set[str]:
        """Return the composites that both sides have changed, or that lie along a dimension with a lineup."""
        found = {
            root
            for side, other in self._sides.both_ways
            for root in side.composites
            if root in other.composites or root in other.paths
        }
        datasets = [self._sides[role].dataset for role in ROLES]
        roots = (anndata.composite_of(path, dataset.node) for path in self._relabelled for dataset in datasets)
        return found | {root for root in roots if root is not None}

    def _paths_within(self, root: str) -> set[str]:
        trees = self._sides.base_tree, self._sides.ours.tree, self._sides.theirs.tree
        return {path for tree in trees for path, _ in tree.subtree(root)}

    def _plan_whole(self, root: str) -> None:
        """Take a node and all below it from one side, which must have it by the labels of the result."""
        sides, paths = self._sides, self._paths_within(root)
        changers = [role for role in ROLES if paths & sides[role].paths] or [*ROLES]
        are_equal = all(map(sides.agree_on, paths))
        fitting = [role for role in (ROLES if are_equal else changers) if self._has_labels_of(role, paths)]
        chosen = fitting[:1]
        if len(changers) > 1 and not are_equal:
            chosen = [role for role in fitting if role == self._winner]
            is_deleted = any(sides[role].node(root) is None for role in ROLES)
            can_be_chosen = bool(chosen if self._winner else fitting) and not is_deleted
            self._plan.conflicts.append(Conflict(root, "composite" if can_be_chosen else "node", TAKEN_WHOLE))
        elif not chosen:
            reason = "it can only be taken whole, and the other side has changed its coordinates"
            self._plan.conflicts.append(Conflict(root, "labels", reason))
        if chosen == ["theirs"]:
            self._plan.carried |= {path for path in paths if not sides.agree_on(path)}

    def _has_labels_of(self, role: Role, paths: set[str]) -> bool:
        labellings = {each for path in paths for each in self._sides[role].dataset.labellings_of(path)}
        labellings |= {each for path in paths for each in self._sides[role].dataset.labellings_in(path)}
        return all(self._lineups[each].is_as_on(role) for each in labellings & self._lineups.keys())

    # Other keys

    def _plan_keys(self) -> None:
        ours, theirs = self._sides.ours, self._sides.theirs
        between_sides = self._sides.connection.comparer.whenever_referenced()
        for key in sorted(theirs.keys):
            if key not in ours.keys:
                self._plan.keys.append(key)
            elif between_sides.same_value(ours.tree.values.get(key), theirs.tree.values.get(key)):
                continue
            elif keys.lists_known_files(key):
                self._plan.known_files.append(key)
            else:
                self._plan.conflicts.append(Conflict(key, "key", "both sides wrote this key"))
                self._plan.keys += [key] if self._winner == "theirs" else []

    # What one side did above the other's changes

    def _write_set(self, side: MergeSide, settled: set[str]) -> WriteSet:
        """Sum up what only this side changed, so that `Judge` can find a node that was taken from under the other's.

        A group that was saved again has only been edited.
        """
        base, other = self._sides.base, self._sides[other_than(side.role)]
        own_keys = (key for key in side.keys - other.keys if not keys.lists_known_files(key))
        changes = Changes(values=dict.fromkeys(own_keys))
        for path in side.paths - settled:
            before, after = base.nodes.get(path), side.node(path)
            is_edit = is_same_lineage(before, after) or (
                base.node(path).kind == side.dataset.node(path).kind == "group" and path not in side.moved
            )
            changes.edits[path] = Edit(before, after, not is_edit)
        return changes.write_set()
