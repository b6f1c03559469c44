"""Conflicts at the end of an array that one side has resized. Write sets do not show them, so these compare nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from txstore._commit.rules import PAST_THE_EDGE, about_chunks, from_the_edge
from txstore._dataset.tree_dataset import Nodes
from txstore._draft.changes import first_chunks_lost, is_same_lineage
from txstore._errors import Conflict
from txstore._format.records import Node
from txstore._format.rows import Ints
from txstore._model.metadata import Metadata, parse_metadata
from txstore._objects.reader import ObjectReader
from txstore._tree import index
from txstore._tree.compare import Comparer


def lost_appends(conflicts: Sequence[Conflict], base: Nodes, loser: Nodes, winner: Nodes) -> list[Conflict]:
    """Find where the side that gives way has appended into a chunk that it loses, and would keep only its shape."""
    found = []
    for conflict in (each for each in conflicts if each.kind == "chunks"):
        before, grown, kept = (_metadata(nodes.get(conflict.path)) for nodes in (base, loser, winner))
        edge = first_chunks_lost(grown, before)
        if not edge or grown.shape == kept.shape:
            continue
        are_all_listed = len(conflict.chunks) == conflict.chunk_count
        if not are_all_listed or from_the_edge(np.array(conflict.chunks).T, edge).any():
            reason = "one side appended into a chunk that the other changed, and only the appending side can be kept"
            found.append(Conflict(conflict.path, "shape", reason))
    return found


class Resizes:
    """In a merge, equal changes agree. These are the resizes that look equal, or harmless, and are not."""

    def __init__(self, reader: ObjectReader, comparer: Comparer) -> None:
        self._reader = reader
        self._comparer = comparer

    def conflicts(self, paths: Iterable[str], base: Nodes, ours: Nodes, theirs: Nodes) -> list[Conflict]:
        """Find the conflicts between resizes and writes, in the `paths` that both sides changed."""
        found = []
        for path in sorted(paths):
            before, one, other = (nodes.get(path) for nodes in (base, ours, theirs))
            if not (before and one and other and is_same_lineage(before, one) and is_same_lineage(before, other)):
                continue
            if _metadata(one).shape == _metadata(other).shape:
                reason = "both sides appended, and only one of them stored the chunks"
                found.append(about_chunks(path, "shape", reason, self._appended_by_one(before, one, other)))
            else:
                batches = (*self._cut_off(before, one, other), *self._cut_off(before, other, one))
                found.append(about_chunks(path, "shape", PAST_THE_EDGE, batches))
        return [conflict for conflict in found if conflict]

    def _appended_by_one(self, before: Node, one: Node, other: Node) -> Iterator[Ints]:
        """Yield the chunks that only one side stored where both have appended.

        Zarr stores no chunk of fill values, so the side that lacks a chunk has appended values there too.
        """
        edge = first_chunks_lost(_metadata(one), _metadata(before))
        for left, right in self._comparer.changed_rows(index.runs_of(one), index.runs_of(other)) if edge else ():
            old = index.take(self._reader, index.runs_of(before), left.axes)
            is_one_sided = self._comparer.same_rows(old, left) | self._comparer.same_rows(old, right)
            yield left.axes[:, is_one_sided & from_the_edge(left.axes, edge)]

    def _cut_off(self, before: Node, shrunk: Node, written: Node) -> Iterator[Ints]:
        """Masking a chunk deletes it, and so does cutting it off."""
        edge = first_chunks_lost(_metadata(before), _metadata(shrunk))
        if edge and _metadata(written).shape == _metadata(before).shape:
            for _, rows in self._comparer.changed_rows(index.runs_of(before), index.runs_of(written)):
                yield rows.axes[:, from_the_edge(rows.axes, edge)]


def _metadata(node: Node | None) -> Metadata:
    return parse_metadata(node.documents if node else {})
