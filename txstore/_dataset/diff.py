"""What differs between two states of a repository."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from txstore._aliases import DiffAliases
from txstore._dataset.tree_dataset import TreeDataset
from txstore._display import from_to, label_text
from txstore._format import documents
from txstore._format.entries import Ref
from txstore._format.keys import is_bookkeeping
from txstore._format.records import Node, Run
from txstore._model.cf import meaning_attributes
from txstore._model.metadata import parse_metadata
from txstore._model.untrusted import reading
from txstore._runtime import Progress, no_progress
from txstore._tables import Table, as_html, printable
from txstore._tree import index
from txstore._tree.connection import Connection
from txstore._tree.tree import Differences, Tree

if TYPE_CHECKING:
    from txstore._dataset.summary import Summary

_LINES_IN_A_NOTEBOOK = 100


@dataclass(frozen=True)
class NodeDiff:
    """The metadata fields and attributes of one node that differ, and how many of its chunks do, by position."""

    fields: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    chunks_added: int = 0
    chunks_removed: int = 0
    chunks_changed: int = 0

    def __str__(self) -> str:
        names = [
            f"{what} {', '.join(found)}"
            for what, found in (("fields", self.fields), ("attributes", self.attributes))
            if found
        ]
        counts = {"added": self.chunks_added, "removed": self.chunks_removed, "changed": self.chunks_changed}
        chunks = [f"{count:,} chunk{'s' * (count != 1)} {verb}" for verb, count in counts.items() if count]
        return "; ".join(names + chunks)


@dataclass(frozen=True)
class ValueDiff:
    """How an array's decoded values differ. A cell that a version lacks, or masks, is *missing* there.

    `cells_changed` includes those that `became_missing`, as trimmed ones do, or `became_present`, as appended ones do.
    The differences are absolute, and over the changed cells that have a value on both sides: zero if there are none,
    and None for text. It is false if every value is the same.

    `region` has, by dimension, the first and last coordinate value at which a cell changed, or the index where there is
    no coordinate.
    """

    cells_changed: int
    max_difference: float | None
    mean_difference: float | None
    became_missing: int
    became_present: int
    region: dict[str, tuple[Any, Any]]

    def __bool__(self) -> bool:
        return bool(self.cells_changed)

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield the name and value of each figure that has something to say, for people to read."""
        yield "cells changed", f"{self.cells_changed:,}"
        if self.max_difference is not None and self.cells_changed > self.became_missing + self.became_present:
            yield "largest difference", f"{self.max_difference:.6g}"
            yield "mean difference", f"{self.mean_difference:.6g}"
        counts = {"became missing": self.became_missing, "became present": self.became_present}
        yield from ((name, f"{count:,}") for name, count in counts.items() if count)
        for dimension, ends in self.region.items():
            yield f"along {dimension}", from_to(map(label_text, ends))


@dataclass(frozen=True, eq=False)
class LabelDiff:
    """The steps of one dimension that were `added` or `removed`, and those at which an array's values `changed`.

    Each is a sorted array of coordinate values as xarray decodes them, or of positions if there is no coordinate.
    """

    added: NDArray[Any]
    removed: NDArray[Any]
    changed: NDArray[Any]

    def __bool__(self) -> bool:
        return bool(len(self.added) or len(self.removed) or len(self.changed))


class Diff(DiffAliases):
    """A difference. It is false if there is none.

    `added`, `removed` and `moved` (old path to new) list nodes. `changed` tells what differs within each node, by its
    latest path, and counts the chunks of added and removed arrays too. `keys_added`, `keys_removed` and `keys_changed`
    list the keys that are neither metadata nor chunks.
    """

    def __init__(
        self,
        connection: Connection,
        differences: Differences,
        trees: tuple[Tree, Tree],
        explaining: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._trees = trees
        self._explaining = explaining
        self._connection = connection
        nodes, values = differences
        pairs = {path: (old, new) for path, old, new in nodes}
        self.moved = _find_moves(pairs)
        for old_path, new_path in self.moved.items():
            pairs[new_path] = pairs[old_path][0], pairs[new_path][1]
        for old_path in self.moved:
            pairs[old_path] = None, pairs[old_path][1]
        self.added = sorted(path for path, (old, new) in pairs.items() if new and not old)
        self.removed = sorted(path for path, (old, new) in pairs.items() if old and not new)
        self._pairs = pairs
        found = ((path, self._compare(*pairs[path])) for path in sorted(pairs))
        self.changed: dict[str, NodeDiff] = {path: change for path, change in found if change != NodeDiff()}
        keys = [(key, old, new) for key, old, new in values if not connection.comparer.same_value(old, new)]
        self.keys_added = [key for key, old, _ in keys if old is None]
        self.keys_removed = [key for key, _, new in keys if new is None]
        self.keys_changed = [key for key, old, new in keys if old is not None and new is not None]

    def chunks(self, path: str) -> NDArray[np.int64]:
        """Return the coordinates of an array's chunks that were added, removed or changed, shaped (n, ndim).

        They are those of the array at its latest path. For one that does not differ, n is 0.
        """
        return self._chunks_between(*self._pairs.get(path.strip("/"), (None, None)))

    def _chunks_between(self, old: Node | None, new: Node | None) -> NDArray[np.int64]:
        latest = next((node.index for node in (new, old) if node and node.index), None)
        old_runs = index.runs_of(old) if old and old.index and latest and old.index.layout == latest.layout else ()
        with self._explaining():
            changed = self._connection.comparer.changed_rows(old_runs, index.runs_of(new))
            batches = [rows.axes.T for _, rows in changed]
        return np.concatenate([np.empty((0, latest.layout.rank if latest else 0), np.int64), *batches])

    def values(self, path: str, *, progress: Progress | None = None) -> ValueDiff:
        """Compare an array's decoded values, also across a change of chunks, codecs or packing.

        Only chunks that differ are read. Where steps have moved, as after an insert, they are paired by coordinate.
        Raises NotFoundError if neither side has an array at the path.

            repo.diff("main", "reprocessed").values("air").max_difference
        """
        from txstore._dataset.value_diff import compare_values  # it needs zarr, which is slow to import

        with self._explaining():
            return compare_values(self, path.strip("/"), progress=progress or no_progress)

    def labels(self, path: str, dim: str) -> LabelDiff:
        """Return the steps of a dimension that were added or removed, and those at which an array's values changed.

        A step whose chunks only moved is in none of them, and those chunks are not read. A step has changed if a cell
        that both versions have differs, or if its chunks differ and cannot be read.

        Raises NotFoundError if there is no such array or dimension, and a TxstoreError if coordinate values that repeat
        have moved.

            days = repo.diff("yesterday", "main").labels("air", "time")
        """
        from txstore._dataset.label_diff import compare_labels  # it needs zarr, which is slow to import

        with self._explaining(), reading(f"the array {path!r}"):
            return compare_labels(self, path.strip("/"), dim)

    def attributes(self, path: str) -> dict[str, tuple[Any, Any]]:
        """Return the old and new value of each attribute of a node that differs. None stands for one that is absent."""
        path = path.strip("/")
        old, new = (parse_metadata(node.documents if node else {}) for node in self._pairs.get(path, (None, None)))
        names = self.changed.get(path, NodeDiff()).attributes
        return {name: (old.attributes.get(name), new.attributes.get(name)) for name in names}

    def __bool__(self) -> bool:
        keys = self.keys_added or self.keys_removed or self.keys_changed
        return bool(self.added or self.removed or self.moved or self.changed or keys)

    def __repr__(self) -> str:
        return "\n".join(f"{verb:8} {printable(text)}" for verb, text in self.lines()) or "No changes"

    def _repr_html_(self) -> str:
        title = "txstore.Diff" if self else "txstore.Diff: no changes"
        return as_html(title, [Table.of_the_first(_LINES_IN_A_NOTEBOOK, "", list(self.lines()))])

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield each difference for people to read, as a verb and what it is said of. Steps come first."""
        by_label = self._summary.lines if self._summary else []
        yield from by_label
        details = {path: self._detail(path) for path in self.changed}

        def detail(path: str) -> str:
            return f": {details[path]}" if details.get(path) else ""

        yield from (("added", f"/{path}{detail(path)}") for path in self.added)
        yield from (("removed", f"/{path}{detail(path)}") for path in self.removed)
        yield from (("moved", f"/{old} -> /{new}{detail(new)}") for old, new in self.moved.items())
        listed = {*self.added, *self.removed, *self.moved.values()}
        yield from (("changed", f"/{path}{detail(path)}") for path in details if details[path] and path not in listed)
        for verb, keys in (("added", self.keys_added), ("removed", self.keys_removed), ("changed", self.keys_changed)):
            yield from ((verb, f"key {key}") for key in keys if not (by_label and is_bookkeeping(key)))

    @cached_property
    def _summary(self) -> Summary | None:
        """What can be said by label, or None if no array that has labels differs."""
        _, after = self._datasets()
        paths = [path for path in self.changed if self._may_differ_by_label(path, after)]
        if not paths:
            return None
        from txstore._dataset.summary import summarize  # it needs zarr, which is slow to import

        with self._explaining():
            return summarize(self, paths)

    def _detail(self, path: str) -> str:
        """Say how a node differs. Where labels came, went or moved, its shape and counts of chunks would mislead."""
        change = self.changed[path]
        if self._summary and path in self._summary.resized:
            change = NodeDiff(tuple(name for name in change.fields if name != "shape"), change.attributes)
        return str(change)

    def _datasets(self) -> list[TreeDataset]:
        """Return both trees as datasets. They are new each time, so that a Diff does not keep what they have read."""
        return [TreeDataset(self._connection, tree.nodes) for tree in self._trees]

    def _may_differ_by_label(self, path: str, after: TreeDataset) -> bool:
        change = self.changed[path]
        has_other_labels = meaning_attributes(change.attributes) and after.is_coordinate(path)  # such as another epoch
        is_only_described = replace(change, attributes=()) == NodeDiff() and not has_other_labels
        if not all(self._pairs[path]) or is_only_described:
            return False
        return any(after.labelling_along(path, axis) for axis in range(len(after.node(path).shape or ())))

    def _compare(self, old: Node | None, new: Node | None) -> NodeDiff:
        facts = documents.changed_facts(old.documents, new.documents) if old and new else {}
        return NodeDiff(
            tuple(sorted({fact.name or fact.document for fact in facts if fact.kind != "attribute"})),
            tuple(sorted({fact.name for fact in facts if fact.kind == "attribute"})),
            *self._count_chunks(old, new),
        )

    def _count_chunks(self, old: Node | None, new: Node | None) -> tuple[int, int, int]:
        old_runs, new_runs = index.runs_of(old), index.runs_of(new)
        if not (
            old and old.index and new and new.index and old.index.layout == new.index.layout and old_runs and new_runs
        ):
            return self._total(new_runs), self._total(old_runs), 0
        added = removed = differing = 0
        for before, after in self._connection.comparer.changed_rows(old_runs, new_runs):
            added += int(np.count_nonzero(~before.present))
            removed += int(np.count_nonzero(~after.present))
            differing += len(after)
        return added, removed, differing - added - removed

    def _total(self, runs: tuple[Run, ...]) -> int:
        return index.totals(self._connection.reader, runs).chunks


def diff_snapshots(connection: Connection, old_ref: Ref, new_ref: Ref) -> Diff:
    explaining = partial(connection.explaining, old_ref, new_ref)
    with explaining():
        old, new = connection.tree(old_ref), connection.tree(new_ref)
        return Diff(connection, old.differences_to(new), (old, new), explaining)


def _find_moves(pairs: dict[str, tuple[Node | None, Node | None]]) -> dict[str, str]:
    """Nodes whose id has left one path, and is now at another that had no node."""
    left = {old.id: path for path, (old, new) in pairs.items() if old and (new is None or new.id != old.id)}
    arrived = [(path, new.id) for path, (old, new) in pairs.items() if new and not old]
    return dict(sorted((left.pop(node_id), path) for path, node_id in arrived if node_id in left))


def leading_labels(diff: Diff) -> dict[str, tuple[str, LabelDiff]]:
    """Return what a Diff's first lines say: for each array, its leading dimension and what differs along it."""
    return diff._summary.labels if diff._summary else {}


def node_in_words(diff: Diff, path: str) -> str:
    """Say all that differs in one node: first by label, and then in its metadata and its chunks."""
    by_label = diff._summary.phrases.get(path, []) if diff._summary else []
    return "; ".join(filter(None, [*by_label, diff._detail(path)])) if path in diff.changed else ""


def relabelled(diff: Diff) -> dict[str, str]:
    """Return the arrays that are as they were while their labels are not, each with the path of those labels.

    No list of a Diff has them, though their values now stand for other places or times.
    """
    _, after = diff._datasets()
    paths = sorted(diff._summary.resized | diff._summary.unpaired) if diff._summary else []
    labellings = (each for path in paths for each in after.labellings_in(path) if each.kind != "auxiliary")
    return {
        path: after.array_of(labelling)
        for labelling in labellings
        for path in after.labelled_by(labelling)
        if path not in diff.changed and path not in diff.added
    }
