"""Conflict rules about whole datasets, for changes that are each sound. `Dataset` says what labels what.

1. What a side wrote must not end up under other labels than that side saw.
2. The result must not give a dimension two lengths, unless one side does so alone.
3. Nor must what a side wrote be described otherwise in any other way, for which `descriptions.py` has the rules.

Commits and forks are held to all. A merge pairs labels instead of applying the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from txstore._commit.descriptions import misdescribed
from txstore._commit.labels import relabelling
from txstore._dataset.dataset import Labelling
from txstore._dataset.tree_dataset import Nodes, TreeDataset
from txstore._errors import Conflict
from txstore._format.records import NodeWrite
from txstore._model import anndata
from txstore._tree.connection import Connection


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
    def users(self) -> dict[str, list[str]]:
        """By each dimension's home, the arrays along it that this side created, resized or wrote chunks of."""
        users = defaultdict(list)
        for path in sorted(path for path in self.paths if self.has_shaped(path) or self.has_written(path)):
            for axis in self.dataset.axes_of(path):
                users[self.dataset.home_of(axis)].append(path)
        return users

    @cached_property
    def composites(self) -> set[str]:
        """The groups that it touched, or touched a part of, whose arrays encode one thing together."""
        roots = (anndata.composite_of(path, self.dataset.node) for path in self.paths)
        return {root for root in roots if root is not None}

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
        if not theirs.paths:
            return []
        ours, before, after = self._ours, TreeDataset(self._connection, base), TreeDataset(self._connection, result)
        suspects = [(each, ours) for each in ours.written if {each.path, ours.dataset.array_of(each)} & theirs.paths]
        if ours.labellings:
            suspects += [(each, theirs) for each in theirs.written if each in ours.labellings]
        found = [self._mislabelled(labelling, side, before, after) for labelling, side in suspects]
        return [*filter(None, found), *self.misdescribed(before, theirs, after), *self.uneven(theirs, result)]

    def misdescribed(self, base: TreeDataset, theirs: Side, result: TreeDataset) -> list[Conflict]:
        """Judge by the third rule alone."""
        both_ways = [*misdescribed(base, self._ours, theirs, result), *misdescribed(base, theirs, self._ours, result)]
        return list(dict.fromkeys(both_ways))

    def uneven(self, theirs: Side, result: Nodes) -> list[Conflict]:
        """Judge by the second rule alone."""
        if not self._ours.lengths:
            return []
        after = TreeDataset(self._connection, result)
        found = (self._two_lengths(home, theirs, after) for home in theirs.lengths if home in self._ours.lengths)
        return [conflict for conflict in found if conflict]

    def _mislabelled(self, labelling: Labelling, side: Side, base: TreeDataset, result: TreeDataset) -> Conflict | None:
        if self._made_the_same_change(labelling, base, side.dataset, result):
            return None
        change = relabelling(labelling, side.dataset, result, base)
        if change is None:
            return None
        reason = f"one side {change}, and the other wrote /{side.written[labelling]} by its old values"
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

    def _made_the_same_change(
        self, labelling: Labelling, base: TreeDataset, one: TreeDataset, other: TreeDataset
    ) -> bool:
        """Say whether both changed some labels alike. It reads no chunk, so it serves for references not allowed."""
        old, *new = (version.labels_node(labelling) for version in (base, one, other))
        return old not in new and self._connection.comparer.whenever_referenced().same_state(*new)
