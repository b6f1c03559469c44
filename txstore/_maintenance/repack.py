"""Copies a branch's chunks into full packs, out of objects that are mostly dead, are small, or lack a trailer.

Collection deletes only whole objects, so one chunk that is still in use keeps all of its pack. The bytes of an object
that the branch's tip uses are *live*, and the rest are *dead*. A repack has three steps:

1. Choose the objects, and find the chunks that the branch uses in each.
2. Copy those chunks, with one read for each object.
3. Commit rows that point at the copies. If the branch has moved, only this step is done again.

Bytes pass through a bounded buffer. What stays in memory is five numbers for each chunk.
"""

from __future__ import annotations

import bisect
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txstore._commit.checks.guard import Guard
from txstore._commit.commit import Description, once_per_tip, store_snapshot
from txstore._draft.draft import Draft
from txstore._draft.reuse import has_shards
from txstore._format import blocks, envelope
from txstore._format.entries import Commit, Ref, State
from txstore._format.keys import Coords
from txstore._format.records import Inline, Native, Run, Value, WriteSet
from txstore._format.rows import NATIVE, Rows
from txstore._log import revisions
from txstore._runtime import PARALLEL_REQUESTS, Progress
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree, Tree

_LEAST_DEAD_BYTES = 4096
_SMALL_OBJECT_BYTES = 1 << 20
"""An object below this size is worth joining to others.

It must not exceed the size from which the writer stores a chunk alone, or such chunks would be copied on every run.
"""
_READING_BYTES = 64 << 20


@dataclass(frozen=True)
class RepackReport:
    """What `Repository.repack` did, or in a dry run would do.

    `packs` counts the objects that chunks were copied out of, and `bytes_freed` is the dead space in them. That space
    returns once older snapshots have expired and been collected. `snapshot_id` is the new snapshot, or None if nothing
    was committed.
    """

    snapshot_id: str | None
    packs: int
    bytes_copied: int
    bytes_freed: int


class Usage(NamedTuple):
    """The size of one object, and the chunks in it that a tree uses."""

    size: int
    chunks: NDArray[np.uint64]
    """The offset, length and checksum of each chunk, once each and in order."""

    @property
    def live(self) -> int:
        return int(self.chunks[:, 1].sum())

    @property
    def dead(self) -> int:
        return max(self.size - self.live, 0)


def worth_repacking(connection: Connection, tree: Tree) -> dict[str, Usage]:
    """Choose the objects to copy chunks out of, and return them in the order in which a tree uses them.

    They are those of which it uses less than half, the small ones, and large shards that have no trailer.
    """
    live = _live_bytes(tree)
    areas = sorted({name.partition("/")[0] for name in live})
    sizes = {name: size for area in areas for name, size in connection.storage.list(area) if name in live}
    sparse = {name for name, size in sizes.items() if size - live[name] > max(live[name], _LEAST_DEAD_BYTES)}
    small = {name for name, size in sizes.items() if size < _SMALL_OBJECT_BYTES}
    outdated = set(_without_trailer(tree, sizes))
    # One small object has nothing to join. Nor has the last pack of a repack, so a second run does nothing.
    if not sparse and not outdated and len(small) < 2:
        return {}

    chunks: dict[str, array[int]] = defaultdict(lambda: array("Q"))
    for value in _values_in(tree, sparse | small | outdated):
        chunks[value.object].extend((value.offset, value.length, value.checksum))
    # Several keys may share a chunk, as after an array is copied.
    return {name: Usage(sizes[name], np.unique(np.reshape(each, (-1, 3)), axis=0)) for name, each in chunks.items()}


def repack(
    connection: Connection, branch: str, description: Description, progress: Progress, *, dry_run: bool
) -> RepackReport:
    def find_tip(state: State) -> Ref:
        return revisions.branch_tip(state, branch)

    start = connection.choose(find_tip)
    chosen = worth_repacking(connection, connection.tree(start))
    mover: _Mover | None = None
    commit: Commit | None = None

    # On a new tip it looks again for whatever still points at the originals, and so never conflicts with a writer.
    def propose(state: State, tip: Ref) -> Commit | None:
        nonlocal chosen, mover, commit
        tree = connection.tree(tip)
        if mover is None:
            if tip != start:  # what only the old tip used may have been collected
                chosen = worth_repacking(connection, tree)
            mover = _Mover(connection, chosen).copy_chunks(progress)
        draft = mover.repacked(tree)
        commit = None
        if draft.changes:
            roots = draft.build()
            commit = store_snapshot(draft.writer, roots, WriteSet(), description, branch=branch, tip=tip, parents=[tip])
        return commit

    if chosen and not dry_run:
        connection.log.append(once_per_tip(find_tip, propose), guard=Guard(connection))
    copied = sum(usage.live for usage in chosen.values())
    freed = sum(usage.dead for usage in chosen.values())
    return RepackReport(commit.id if commit else None, len(chosen), copied, freed)


class _Mover:
    """Copies the live chunks of the chosen objects once, and can then point any tree at the copies."""

    def __init__(self, connection: Connection, chosen: Mapping[str, Usage]) -> None:
        self._connection = connection
        self._writer = connection.new_writer()
        self._chosen = chosen
        self._places: list[str | Inline] = []
        """Each new object's name, or a copy that was small enough to go inline."""
        self._copies: dict[str, NDArray[np.int64]] = {}
        """For each chunk of each chosen object, the number of its copy's place and the offset there."""

    def copy_chunks(self, progress: Progress) -> _Mover:
        names = list(self._chosen)
        largest = max((usage.size for usage in self._chosen.values()), default=0)
        at_once = min(1 + _READING_BYTES // (largest + 1), PARALLEL_REQUESTS)
        done, total = 0, sum(usage.live for usage in self._chosen.values())
        for name, chunks in zip(names, self._connection.storage.map(self._read, names, at_once), strict=True):
            self._copies[name] = np.array([self._write(data) for data in chunks], np.int64)
            done += self._chosen[name].live
            progress("Copying chunks", done, total)
        return self

    def repacked(self, tree: StoredTree) -> Draft:
        """Return a draft on a tree, in which every key whose chunk was copied points at the copy."""
        draft = Draft(tree, self._writer)
        for path, node in tree.nodes.items():
            if run := write_run(self._writer, self._moved_rows(tree, index.runs_of(node))):
                draft.edit_node(path, written=run)
        for key, value in tree.values.items():
            if isinstance(value, Native) and (copy := self._copy_of(value)):
                draft.set_value(key, copy)
        return draft

    def _read(self, name: str) -> list[Bytes]:
        """Read an object's live chunks with one request, and check them."""
        values = [Native(name, *chunk) for chunk in self._chosen[name].chunks.tolist()]
        start, stop = values[0].offset, max(value.offset + value.length for value in values)
        data = memoryview(self._connection.storage.read(name, start, stop - start))

        def cut_out(value: Native) -> Bytes:
            chunk = data[value.offset - start :][: value.length]
            is_sound = envelope.checksum(chunk) == value.checksum
            return chunk if is_sound else self._connection.values.read(value)  # which reports the damage

        return [cut_out(value) for value in values]

    def _write(self, data: Bytes) -> tuple[int, int]:
        """Store a copy of a chunk, and return the number of its place and its offset there."""
        copy = self._writer.add_value(data, is_shard=True)  # any of them may be one
        place, offset = (copy.object, copy.offset) if isinstance(copy, Native) else (copy, 0)
        if not self._places or self._places[-1] != place:
            self._places.append(place)
        return len(self._places) - 1, offset

    def _copy_of(self, value: Native) -> Value | None:
        """Return the copy of a chunk, or None if it was not copied.

        That happens to a chunk that was dead when the objects were chosen, and that a revert has since brought back.
        """
        if value.object not in self._copies:
            return None
        chunks = self._chosen[value.object].chunks
        at = bisect.bisect_left(chunks[:, 0].data, value.offset)
        if at == len(chunks) or chunks[at].tolist() != [value.offset, value.length, value.checksum]:
            return None
        number, offset = self._copies[value.object][at].tolist()
        place = self._places[number]
        return Native(place, offset, value.length, value.checksum) if isinstance(place, str) else place

    def _moved_rows(self, tree: Tree, runs: tuple[Run, ...]) -> Iterator[Rows]:
        for rows in _native_rows(tree, runs):
            copies = {coords: self._copy_of(value) for coords, value in _rows_in(rows, self._copies)}
            if moved := {coords: copy for coords, copy in copies.items() if copy}:
                yield Rows.of_values(moved)


def _live_bytes(tree: Tree) -> Counter[str]:
    """Count the bytes that a tree uses in each object.

    A chunk that several keys share counts for each of them, which keeps this to one number for each object.
    """
    live: Counter[str] = Counter()
    for _, node in tree.nodes.items():
        for rows in _native_rows(tree, index.runs_of(node)):
            bytes_per_place = np.bincount(rows.place, rows.length).astype(int).tolist()
            for name, size in zip(rows.places, bytes_per_place, strict=True):
                live[str(name)] += size
    for _, value in tree.values.items():
        if isinstance(value, Native):
            live[value.object] += value.length
    return live


def _without_trailer(tree: Tree, sizes: Mapping[str, int]) -> Iterator[str]:
    """Yield the objects that end with a large shard, which so has no trailer. Reading any part of it fetches it all."""
    for _, node in tree.nodes.items():
        for rows in _native_rows(tree, index.runs_of(node)) if has_shards(node) else ():
            for _, value in _rows_in(rows[rows.length > blocks.LARGE_BYTES], sizes):
                if value.offset + value.length == sizes[value.object]:
                    yield value.object


def _values_in(tree: Tree, objects: Container[str]) -> Iterator[Native]:
    """Yield each of a tree's native values that lies in one of some objects."""
    for _, node in tree.nodes.items():
        for rows in _native_rows(tree, index.runs_of(node)):
            yield from (value for _, value in _rows_in(rows, objects))
    yield from (value for _, value in tree.values.items() if isinstance(value, Native) and value.object in objects)


def _rows_in(rows: Rows, objects: Container[str]) -> Iterator[tuple[Coords, Native]]:
    for row in np.flatnonzero(rows.per_place(lambda name: name in objects)).tolist():
        if isinstance(value := rows.value(row), Native):
            yield rows.coords(row), value


def _native_rows(tree: Tree, runs: tuple[Run, ...]) -> Iterator[Rows]:
    """Yield an index's native chunks in batches. If it has none, no page is read."""
    if any(span.totals.native for run in runs for span in run):
        yield from (rows[rows.kinds() == NATIVE].with_used_places() for rows in index.scan(tree.reader, runs))
