"""The base of a merge, and what each of its two sides has changed since."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from txstore._commit.datasets import Side
from txstore._dataset.tree_dataset import TreeDataset
from txstore._draft.draft import Draft
from txstore._errors import Conflict
from txstore._format import documents
from txstore._format.keys import ALLOWS_GAPS, join
from txstore._format.records import Node
from txstore._format.rows import Rows
from txstore._model import anndata
from txstore._tree import index
from txstore._tree.compare import same_layout
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

Role = Literal["ours", "theirs"]
ROLES: tuple[Role, Role] = ("ours", "theirs")

_ROWS_KEPT = 64


class Obstacle(Exception):
    """Ends the work on one node or dimension, at a conflict that no choice of side would resolve."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(conflict)
        self.conflict = conflict


class MergeSide(Side):
    """One side. What it has stored again just as it was, as a tool does that saves an object whole, is no change."""

    def __init__(self, role: Role, base: TreeDataset, base_tree: StoredTree, tree: StoredTree | Draft) -> None:
        comparer = base.connection.comparer
        nodes, values = tree.differences() if isinstance(tree, Draft) else base_tree.differences_to(tree)
        self.role, self.tree, self._base = role, tree, base
        self._pairs = {path: (before, after) for path, before, after in nodes}
        self.keys = {key for key, old, new in values if not comparer.same_value(old, new)}
        self._few_rows: dict[str, list[Rows]] = {}
        written = {path for path in self._pairs if self._has_other_chunks(path)}
        changed = written | {path for path in self._pairs.keys() - written if self._has_other_documents(path)}

        def has_shaped(path: str) -> bool:
            return path in changed and base.node(path).shape != self.dataset.node(path).shape

        super().__init__(TreeDataset(base.connection, tree.nodes), changed, has_shaped, written.__contains__)

    def _has_other_chunks(self, path: str) -> bool:
        """Say whether a node's chunks differ from the base's. If just a few do, keep their rows for `rows_since`."""
        before, after = self._pairs[path]
        if before is None or after is None or not same_layout(before, after):
            return True
        batches = self.rows_since(before, path)
        first = next(batches, None)
        if first is not None and len(first) <= _ROWS_KEPT and self.role == "theirs" and next(batches, None) is None:
            self._few_rows[path] = [first.with_used_places()]
        return first is not None

    def _has_other_documents(self, path: str) -> bool:
        before, after = (node.documents if node else {} for node in self._pairs[path])
        return bool(documents.changed_facts(before, after))

    def rows_since(self, old: Node, path: str) -> Iterator[Rows]:
        """Yield this side's rows wherever they differ from those of another version of a node."""
        if path in self._few_rows and old == self._pairs[path][0]:
            return iter(self._few_rows[path])
        changed = self._base.connection.comparer.changed_rows(index.runs_of(old), index.runs_of(self.node(path)))
        return (rows for _, rows in changed)

    def has_overwritten(self, path: str) -> bool:
        """Say whether it has changed or deleted any chunk that the base has, and not just added some."""
        before, after = self._pairs[path]
        if before is None or after is None or not same_layout(before, after):
            return before is not None
        changed = self._base.connection.comparer.changed_rows(index.runs_of(before), index.runs_of(after))
        return any(old.present.any() for old, _ in changed)

    def node(self, path: str) -> Node | None:
        return self._pairs[path][1] if path in self._pairs else self.tree.nodes.get(path)

    @cached_property
    def departures(self) -> dict[str, str | None]:
        """Map each path whose node has left it to where that went, or to None if it was deleted or replaced."""
        pairs = self._pairs.items()
        changed = [(path, old, new) for path, (old, new) in pairs if not (old and new and old.id == new.id)]
        arrived = {new.id: path for path, _, new in changed if new}
        return {path: arrived.get(old.id) for path, old, _ in changed if old}

    @cached_property
    def moved(self) -> set[str]:
        """The paths that a node has moved from, or to."""
        return {path for move in self.departures.items() if move[1] is not None for path in move if path is not None}

    @cached_property
    def composites(self) -> set[str]:
        """The composites that it has changed, and also those that it has removed."""
        gone = (anndata.composite_of(path, self._base.node) for path in self.paths if path in self.departures)
        return super().composites | {path for path in gone if path is not None}


@dataclass(frozen=True)
class Sides:
    connection: Connection
    base_tree: StoredTree
    base: TreeDataset
    ours: MergeSide
    theirs: MergeSide
    is_replay: bool = False
    """Whether it is a cherry-pick or a revert, whose base may have cells that our side never had."""

    @classmethod
    def of(
        cls,
        connection: Connection,
        base: StoredTree,
        ours: StoredTree,
        theirs: StoredTree | Draft,
        *,
        is_replay: bool = False,
    ) -> Sides:
        """Compare both sides with the base. A draft must have been made on that."""
        dataset = TreeDataset(connection, base.nodes)
        both = MergeSide("ours", dataset, base, ours), MergeSide("theirs", dataset, base, theirs)
        return cls(connection, base, dataset, *both, is_replay)

    def __getitem__(self, role: Role) -> MergeSide:
        return self.ours if role == "ours" else self.theirs

    @property
    def both_ways(self) -> list[tuple[MergeSide, MergeSide]]:
        """Each side, with the other."""
        return [(self.ours, self.theirs), (self.theirs, self.ours)]

    def allow_gaps_in(self, path: str) -> bool:
        """Say whether either side has marked an array as one in which a step with no chunk is waiting for its data."""
        key = join(path, ALLOWS_GAPS)
        return any(self[role].tree.values.get(key) is not None for role in ROLES)

    def agree_on(self, path: str) -> bool:
        """Say whether a node reads the same on both sides, whenever each made its references."""
        return self.connection.comparer.whenever_referenced().same_state(self.ours.node(path), self.theirs.node(path))


def other_than(role: Role) -> Role:
    return "theirs" if role == "ours" else "ours"
