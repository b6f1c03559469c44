"""Two conflict rules about whole datasets, for changes that are each sound and that touch different arrays.

A *coordinate* is an array with one dimension that it is named after. Its values are the *labels* of that dimension,
for the arrays in its group, and in groups below that have no such coordinate of their own.

1. What a side wrote must not end up under other labels than that side saw.
2. The result must not give a dimension two lengths, unless one side does so alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from txstore._commit.labels import Labels
from txstore._errors import Conflict
from txstore._format import keys
from txstore._format.metadata import parse_metadata
from txstore._format.records import Node, NodeWrite
from txstore._tree.connection import Connection
from txstore._tree.table import SortedMapping

Nodes = SortedMapping[Node]


class _Axis(NamedTuple):
    """One named dimension of one array."""

    array: str
    name: str
    length: int

    def possible_coordinates(self) -> Iterator[str]:
        return (keys.join(group, self.name) for group in keys.ancestors(self.array))


class Side:
    """The nodes as one side left them, and what it did to them."""

    def __init__(self, nodes: Nodes, writes: Sequence[NodeWrite]) -> None:
        self.nodes = nodes
        self._writes = writes
        self._known_coordinates: dict[str, bool] = {}

    @cached_property
    def paths(self) -> set[str]:
        return {write.path for write in self._writes}

    @cached_property
    def coordinates(self) -> set[str]:
        """Those that it touched."""
        return {path for path in self.paths if _is_coordinate(path, self.nodes.get(path))}

    @cached_property
    def written(self) -> dict[str, str]:
        """By each coordinate, an array that it labels, which this side created or wrote chunks of."""
        paths = {write.path for write in self._writes if write.chunks or write.effect != "edit"}
        found = ((self._home_of(axis), axis.array) for axis in self._axes(paths))
        return {coordinate: array for coordinate, array in found if coordinate != array}

    @cached_property
    def lengths(self) -> dict[str, set[int]]:
        """By each dimension's home, its lengths in the arrays that this side created or resized."""
        lengths = defaultdict(set)
        for axis in self._axes({write.path for write in self._writes if write.resized or write.effect != "edit"}):
            lengths[self._home_of(axis)].add(axis.length)
        return lengths

    def _axes(self, paths: set[str]) -> Iterator[_Axis]:
        return (axis for path in sorted(paths) for axis in _axes_of(path, self.nodes.get(path)))

    def _home_of(self, axis: _Axis) -> str:
        return _home_of(self.nodes, axis, self._known_coordinates)


class DatasetRules:
    """Judges other sides against ours. It looks into the other side only where ours gives it cause."""

    def __init__(self, connection: Connection, ours: Side) -> None:
        self._connection = connection
        self._ours = ours

    def conflicts(self, base: Nodes, theirs: Side, result: Nodes) -> list[Conflict]:
        if not theirs.paths:
            return []
        ours = self._ours
        suspects = [(path, ours) for path in sorted(theirs.paths) if path in ours.written]
        if ours.coordinates:
            suspects += [(path, theirs) for path in theirs.written if path in ours.coordinates]
        found = [self._mislabelled(path, side, base, result) for path, side in suspects]
        if ours.lengths:
            found += [self._two_lengths(home, theirs, result) for home in theirs.lengths if home in ours.lengths]
        return [conflict for conflict in found if conflict]

    def _mislabelled(self, path: str, side: Side, base: Nodes, result: Nodes) -> Conflict | None:
        seen, final = side.nodes.get(path), result.get(path)
        if seen is None or final is None or not (_is_coordinate(path, seen) and _is_coordinate(path, final)):
            return None
        change = Labels(self._connection, seen, final).change(base.get(path))
        if change is None:
            return None
        return Conflict(path, "labels", f"one side {change}, and the other wrote /{side.written[path]} by the old ones")

    def _two_lengths(self, home: str, theirs: Side, result: Nodes) -> Conflict | None:
        if theirs.lengths[home] == self._ours.lengths[home]:
            return None
        lengths = _all_lengths(result, home)
        if len(lengths) < 2 or any(len(_all_lengths(side.nodes, home)) > 1 for side in (self._ours, theirs)):
            return None
        (short, one), *_, (long, other) = sorted(lengths.items())
        group, _, name = home.rpartition("/")
        reason = f"together, the two sides give {name!r} the length {short:,} in /{one} and {long:,} in /{other}"
        return Conflict(group, "shape", reason)


def misfits_of_restored(
    connection: Connection, then: Nodes, now: Nodes, top: str, replaced: Sequence[tuple[str, Node | None, Node | None]]
) -> list[str]:
    """In words, where nodes that were put back as they were `then` do not fit the rest of their dataset."""
    misfits: dict[str, str] = {}
    known: dict[str, bool] = {}
    for axis in (axis for path, _, node in replaced for axis in _axes_of(path, node)):
        home = _home_of(now, axis, known)
        labels, old_labels = now.get(home), then.get(home)
        if home in misfits or (keys.is_within(home, top) and home != top):
            continue
        is_labelled = labels is not None and _is_coordinate(home, labels) and home != top
        lengths = {_axes_of(home, labels)[0].length: home} if is_labelled else _all_lengths(now, home)
        if others := sorted(lengths.keys() - {axis.length}):
            other = f"/{lengths[others[0]]} has {others[0]:,}"
            misfits[home] = f"/{axis.array} now has length {axis.length:,} along {axis.name!r}, but {other}"
        elif is_labelled and labels and old_labels and _is_coordinate(home, old_labels):
            change = Labels(connection, old_labels, labels).change(None)
            if change is not None:
                misfits[home] = f"/{axis.array} was written by other labels: later commits to /{home} {change}"
    return list(misfits.values())


def _axes_of(path: str, node: Node | None) -> list[_Axis]:
    if node is None or not path:  # an array at the root is in no group
        return []
    return [_Axis(path, name, length) for name, length in parse_metadata(node.documents).dimensions]


def _is_coordinate(path: str, node: Node | None) -> bool:
    if not (node and node.index and node.index.layout.rank == 1):
        return False
    return [axis.name for axis in _axes_of(path, node)] == [path.rpartition("/")[2]]


def _home_of(nodes: Nodes, axis: _Axis, known: dict[str, bool]) -> str:
    """The path of the coordinate that labels an axis, or with none where it would be in the array's own group."""
    for path in axis.possible_coordinates():
        if path not in known:
            known[path] = _is_coordinate(path, nodes.get(path))
        if known[path]:
            return path
    return next(axis.possible_coordinates())


def _all_lengths(nodes: Nodes, home: str) -> dict[int, str]:
    """Each length that a dimension has, with an array that has it."""
    group, _, name = home.rpartition("/")
    known: dict[str, bool] = {}
    axes = (axis for path, node in nodes.items(keys.folder_prefix(group)) for axis in _axes_of(path, node))
    return {axis.length: axis.array for axis in axes if axis.name == name and _home_of(nodes, axis, known) == home}
