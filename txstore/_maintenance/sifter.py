"""Makes one snapshot's tree anew in another repository, with nothing of any other snapshot in it.

Packs and pages are shared between snapshots, so whole copies of them would give away what has been deleted or replaced.
Pages are therefore written again, and a pack is *sifted*: all that the snapshot does not use is set to zero. Its copy
is named after what is left in it, so that a later run knows it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash
from msgspec.structs import replace

from txstore._draft.draft import Draft
from txstore._format import blocks, names
from txstore._format.blocks import BlockChecksums
from txstore._format.keys import join
from txstore._format.records import Inline, Native, Node, Source, Value, Virtual
from txstore._format.rows import NATIVE, Ints, Place, Rows
from txstore._model.consolidated import CONSOLIDATED, without_stale_summaries
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.compare import same_layout
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


class Sifter:
    """Works out what a tree uses of each object, and from that makes the objects' copies and the tree's."""

    def __init__(self, source: Connection, tree: StoredTree) -> None:
        self._source, self._tree = source, tree
        self._nodes, self._values = _without_stale_summaries(source, tree)
        self._chunks = _chunks_by_object(tree, self._values.values())
        self.new_names = {name: _name_of_copy(name, chunks) for name, chunks in self._chunks.items()}
        """For each object that holds native values of the tree, the name of its sifted copy."""

    def sift(self, name: str, data: Bytes) -> bytes:
        """Return an object's bytes with zeros in place of all but the tree's values and their trailers."""
        whole, kept = memoryview(data), bytearray(len(data))
        for offset, length, checksum in self._chunks[name].view(np.uint64).tolist():
            end = offset + length
            if length > blocks.ONE_BLOCK_BYTES:
                trailer = whole[end : end + blocks.trailer_bytes(length)]
                end += len(trailer) if BlockChecksums.from_trailer(trailer, length, checksum) else 0
            kept[offset:end] = whole[offset:end]
        return bytes(kept)

    def draft_on(self, target: Connection, tip: StoredTree) -> Draft:
        """Return a draft on the target's tip, with the changes that make it read as our tree does."""
        draft, relocations = Draft(tip, target.new_writer()), len(target.log.known_state.relocations)
        for path, _ in tip.nodes.items():
            if self._tree.nodes.get(path) is None:
                draft.replace_node(path, None)
        for path, node in self._nodes.items():
            if not self._is_there(target, tip.nodes.get(path), node, relocations):
                run = write_run(draft.writer, self._rows(node, relocations))
                draft.replace_node(path, replace(node, index=node.index and replace(node.index, runs=())), run)
        for key in sorted({key for tree in (tip, self._tree) for key, _ in tree.values.items()}):
            value = self._value(self._values.get(key), relocations)
            if not target.comparer.same_value(tip.values.get(key), value):
                draft.set_value(key, value)
        return draft

    def _is_there(self, target: Connection, old: Node | None, node: Node, relocations: int) -> bool:
        """Say whether the target's node `old` has the documents and the chunks of our node already."""
        if old is None or old.documents != node.documents or not same_layout(old, node):
            return False
        runs, count = index.runs_of(old), 0
        for rows in self._rows(node, relocations):
            if not target.comparer.same_rows(rows, index.take(target.reader, runs, rows.axes)).all():
                return False
            count += len(rows)
        return count == index.totals(target.reader, runs).chunks

    def _rows(self, node: Node, relocations: int) -> Iterator[Rows]:
        """Yield a node's chunks as the target will hold them. `relocations` is how many the target's log has."""
        for rows in index.scan(self._source.reader, index.runs_of(node)):
            used = rows.with_used_places()
            yield Rows(used.table, [self._place(place, relocations) for place in used.places])

    def _place(self, place: Place, relocations: int) -> Place:
        if isinstance(place, Source):
            return self._current(place, relocations)
        return self.new_names[place] if isinstance(place, str) else place

    def _value(self, value: Value | None, relocations: int) -> Value | None:
        if isinstance(value, Virtual):
            return replace(value, source=self._current(value.source, relocations))
        return replace(value, object=self.new_names[value.object]) if isinstance(value, Native) else value

    def _current(self, source: Source, relocations: int) -> Source:
        """Return a source with our relocations applied, and marked so that the target's earlier ones pass it by.

        Ours are not copied instead, because they name the sources of all snapshots.
        """
        return replace(self._source.relocations.current(source), relocations_seen=relocations)


def _without_stale_summaries(source: Connection, tree: StoredTree) -> tuple[dict[str, Node], dict[str, Value]]:
    """Return a tree's nodes and values, without consolidated metadata that still tells of earlier snapshots."""
    nodes, values = dict(tree.nodes.items()), dict(tree.values.items())
    documents = {join(path, name): data for path, node in nodes.items() for name, data in node.documents.items()}
    summaries = {
        key: value.data if isinstance(value, Inline) else bytes(source.reader.chunk(value, 0, value.length))
        for key, value in values.items()
        if key.rpartition("/")[2] == CONSOLIDATED and not isinstance(value, Virtual)
    }
    kept = without_stale_summaries(documents | summaries)
    for path, node in nodes.items():
        nodes[path] = replace(node, documents={name: kept[join(path, name)] for name in node.documents})
    return nodes, {key: value for key, value in values.items() if key in kept or key not in summaries}


def _chunks_by_object(tree: StoredTree, values: Iterable[Value]) -> dict[str, Ints]:
    """Return for each object the offset, length and checksum of the tree's values in it, a row to a value, in order."""
    found: dict[str, list[Ints]] = defaultdict(list)
    for rows in _all_rows(tree, values):
        native = rows[rows.kinds() == NATIVE]
        native = native[np.argsort(native.place, kind="stable")]
        table = np.stack([native.offset, native.length, native.checksum.view(np.int64)], axis=1)
        places, starts = np.unique(native.place, return_index=True)
        for place, part in zip(places.tolist(), np.split(table, starts)[1:], strict=True):
            found[str(native.places[place])].append(part)
    return {name: np.unique(np.concatenate(parts), axis=0) for name, parts in found.items()}


def _all_rows(tree: StoredTree, values: Iterable[Value]) -> Iterator[Rows]:
    for _, node in tree.nodes.items():
        if any(span.totals.native for run in index.runs_of(node) for span in run):
            yield from index.scan(tree.reader, index.runs_of(node))
    yield from (Rows.of_values({(): value}) for value in values if isinstance(value, Native))


def _name_of_copy(name: str, chunks: Ints) -> str:
    digest = xxhash.xxh3_128_digest(name.encode() + chunks.astype("<i8").tobytes())
    return names.pack("chunks", 0, digest[: names.TOKEN_BYTES])
