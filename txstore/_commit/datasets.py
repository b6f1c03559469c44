"""Conflict rules about whole datasets, for changes that are each sound. `Dataset` says what labels what.

1. What a side wrote must not end up under other labels than that side saw.
2. The result must not give a dimension two lengths, unless one side does so alone.
3. In a merge, where both sides changed the same labels, they must agree on those and on all that they label.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from txstore._commit.labels import relabelling
from txstore._dataset.dataset import Labelling
from txstore._dataset.tree_dataset import Nodes, TreeDataset
from txstore._errors import Conflict
from txstore._format.records import Node, NodeWrite
from txstore._model.metadata import parse_metadata
from txstore._tree.connection import Connection
from txstore._tree.table import Table


@dataclass
class Side:
    """The nodes as one side left them, and what it did to them."""

    dataset: TreeDataset
    paths: set[str]
    """The nodes that it touched."""
    has_shaped: Callable[[str], bool]
    """Whether it created or resized a node."""
    has_written: Callable[[str], bool]
    """Whether it wrote chunks of a node."""

    @classmethod
    def of_writes(cls, connection: Connection, nodes: Nodes, writes: Sequence[NodeWrite]) -> Side:
        shaped = {write.path for write in writes if write.resized or write.effect != "edit"}
        written = {write.path for write in writes if write.chunks}
        return cls(
            TreeDataset(connection, nodes), {write.path for write in writes}, shaped.__contains__, written.__contains__
        )

    @classmethod
    def of_differences(cls, connection: Connection, base: Table[Node], nodes: Table[Node]) -> Side:
        """Take all that a side changed, even where the other has the same bytes, since those may have other labels."""
        pairs = {path: (before, after) for path, before, after in base.differences(nodes)}

        def has_shaped(path: str) -> bool:
            before, after = (parse_metadata(node.documents if node else {}).shape for node in pairs[path])
            return before != after

        def has_written(path: str) -> bool:
            before, after = pairs[path]
            return not (before and after and connection.comparer.same_chunks(before, after))

        return cls(TreeDataset(connection, nodes), set(pairs), has_shaped, has_written)

    @cached_property
    def labellings(self) -> set[Labelling]:
        """The sets of labels whose arrays it touched."""
        return {labelling for path in self.paths for labelling in self.dataset.labellings_in(path)}

    @cached_property
    def written(self) -> dict[Labelling, str]:
        """By each labelling, an array that it labels, which this side created, resized or wrote chunks of."""
        written: dict[Labelling, str] = {}
        for path in sorted(self.paths):
            new = [labelling for labelling in self.dataset.labellings_of(path) if labelling not in written]
            if new and (self.has_shaped(path) or self.has_written(path)):
                written |= dict.fromkeys(new, path)
        return written

    @cached_property
    def lengths(self) -> dict[str, set[int]]:
        """By each dimension's home, its lengths in the arrays that this side created or resized."""
        lengths = defaultdict(set)
        for path in sorted(filter(self.has_shaped, self.paths)):
            for axis in self.dataset.axes_of(path):
                lengths[self.dataset.home_of(axis)].add(axis.length)
        return lengths


class DatasetRules:
    """Judges other sides against ours. It looks into the other side only where ours gives it cause."""

    def __init__(self, connection: Connection, ours: Side) -> None:
        self._connection = connection
        self._ours = ours

    def conflicts(self, base: Nodes, theirs: Side, result: Nodes) -> list[Conflict]:
        """Judge by the first two rules."""
        if not theirs.paths:
            return []
        ours, before, after = self._ours, TreeDataset(self._connection, base), TreeDataset(self._connection, result)
        suspects = [(each, ours) for each in ours.written if {each.path, ours.dataset.array_of(each)} & theirs.paths]
        if ours.labellings:
            suspects += [(each, theirs) for each in theirs.written if each in ours.labellings]
        found = [self._mislabelled(labelling, side, before, after) for labelling, side in suspects]
        if ours.lengths:
            found += [self._two_lengths(home, theirs, after) for home in theirs.lengths if home in ours.lengths]
        return [conflict for conflict in found if conflict]

    def disagreements(self, base: Nodes, theirs: Side) -> list[Conflict]:
        """Judge by the third rule. Where both sides relabelled, positions in the base cannot tell who changed what."""
        shared = self._ours.labellings & theirs.labellings if self._ours.labellings else set()
        found = (
            self._disagreement(labelling, TreeDataset(self._connection, base), theirs.dataset)
            for labelling in sorted(shared)
        )
        return [conflict for conflict in found if conflict]

    def _mislabelled(self, labelling: Labelling, side: Side, base: TreeDataset, result: TreeDataset) -> Conflict | None:
        if self._made_the_same_change(labelling, base, side.dataset, result):
            return None
        change = relabelling(labelling, side.dataset, result, base)
        if change is None:
            return None
        reason = f"one side {change}, and the other wrote /{side.written[labelling]} by the old ones"
        return Conflict(labelling.path, "labels", reason)

    def _two_lengths(self, home: str, theirs: Side, result: TreeDataset) -> Conflict | None:
        if theirs.lengths[home] == self._ours.lengths[home]:
            return None
        lengths = result.lengths(home)
        if len(lengths) < 2 or any(len(side.dataset.lengths(home)) > 1 for side in (self._ours, theirs)):
            return None
        (short, one), *_, (long, other) = sorted(lengths.items())
        group, _, name = home.rpartition("/")
        reason = f"together, the two sides give {name!r} the length {short:,} in /{one} and {long:,} in /{other}"
        return Conflict(group, "shape", reason)

    def _disagreement(self, labelling: Labelling, base: TreeDataset, theirs: TreeDataset) -> Conflict | None:
        ours, connection = self._ours.dataset, self._connection
        if not all(relabelling(labelling, base, side, base) for side in (ours, theirs)):
            return None
        is_alike = self._made_the_same_change(labelling, base, ours, theirs)
        if not is_alike and relabelling(labelling, ours, theirs):
            return Conflict(labelling.path, "labels", "both sides changed these labels, in different ways")
        for path in ours.labelled_by(labelling):
            one, other = ours.nodes.get(path), theirs.nodes.get(path)
            if one and other and not connection.comparer.whenever_referenced().same_chunks(one, other):
                return Conflict(
                    labelling.path, "labels", f"both sides changed these labels, and they differ in /{path}"
                )
        return None

    def _made_the_same_change(
        self, labelling: Labelling, base: TreeDataset, one: TreeDataset, other: TreeDataset
    ) -> bool:
        """Say whether both changed some labels alike. It reads no chunk, so it serves for references not allowed."""
        old, *new = (version.labels_node(labelling) for version in (base, one, other))
        return old not in new and self._connection.comparer.whenever_referenced().same_state(*new)
