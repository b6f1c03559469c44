"""Copying the few live chunks out of mostly dead packs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from txstore._commit.commit import Description, once_per_tip, store_snapshot
from txstore._draft.draft import Draft
from txstore._format.entries import Commit, Ref, State
from txstore._format.records import Native, Run, Value, WriteSet
from txstore._format.rows import NATIVE, Rows
from txstore._log import revisions
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Progress
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.connection import Connection
from txstore._tree.tree import Tree

_LEAST_DEAD_BYTES = 4096


@dataclass(frozen=True)
class RepackReport:
    """`bytes_freed` returns once older snapshots expire. `snapshot_id` is None if nothing was committed."""

    snapshot_id: str | None
    packs: int
    bytes_copied: int
    bytes_freed: int


class Pack(NamedTuple):
    size: int
    live: int


def sparse_packs(connection: Connection, tree: Tree) -> dict[str, Pack]:
    """The packs of which a tree uses less than half."""
    live: Counter[str] = Counter()
    for rows in (rows for _, node in tree.nodes.items() for rows in _native_rows(tree, index.runs_of(node))):
        live.update(
            dict(zip(map(str, rows.places), np.bincount(rows.place, rows.length).astype(int).tolist(), strict=True))
        )
    for _, value in tree.values.items():
        if isinstance(value, Native):
            live[value.object] += value.length
    packs = {name: Pack(size, live[name]) for name, size in connection.storage.list("chunks") if name in live}
    return {name: pack for name, pack in packs.items() if pack.size - pack.live > max(pack.live, _LEAST_DEAD_BYTES)}


def repack(
    connection: Connection, branch: str, description: Description, progress: Progress, *, dry_run: bool
) -> RepackReport:
    start = connection.choose(lambda state: revisions.branch_tip(state, branch))
    packs = sparse_packs(connection, connection.tree(start))
    copied = sum(pack.live for pack in packs.values())
    mover = _Mover(connection, connection.new_writer(), packs, lambda done: progress("Copying chunks", done, copied))
    commits: list[Commit | None] = [None]

    # On a new tip it looks again for whatever still points into those packs, and so never conflicts with a writer.
    def propose(state: State, tip: Ref) -> Commit | None:
        draft = mover.repacked(tip)
        commits[0] = None
        if draft.changes:
            roots = draft.build()
            commits[0] = store_snapshot(
                draft.writer, roots, WriteSet(), description, branch=branch, tip=tip, parents=[tip]
            )
        return commits[0]

    if packs and not dry_run:
        connection.log.append(once_per_tip(lambda state: revisions.branch_tip(state, branch), propose))
    freed = sum(pack.size - pack.live for pack in packs.values())
    return RepackReport(commits[0].id if commits[0] else None, len(packs), copied, freed)


class _Mover:
    def __init__(
        self, connection: Connection, writer: ObjectWriter, packs: Mapping[str, Pack], report: Callable[[int], None]
    ) -> None:
        self._connection = connection
        self._writer = writer
        self._packs = packs
        self._report = report
        self._copies: dict[Native, Value] = {}
        self._copied_bytes = 0

    def repacked(self, tip: Ref) -> Draft:
        tree = self._connection.tree(tip)
        draft = Draft(tree, self._writer)
        for path, node in tree.nodes.items():
            if run := write_run(self._writer, self._moved_rows(tree, index.runs_of(node))):
                draft.edit_node(path, written=run)
        for key, value in tree.values.items():
            if isinstance(value, Native) and value.object in self._packs:
                draft.set_value(key, self._copy(value))
        return draft

    def _moved_rows(self, tree: Tree, runs: tuple[Run, ...]) -> Iterator[Rows]:
        for rows in _native_rows(tree, runs):
            moving = np.flatnonzero(rows.per_place(lambda name: name in self._packs)).tolist()
            values = ((rows.coords(row), rows.value(row)) for row in moving)
            if moved := {coords: self._copy(value) for coords, value in values if isinstance(value, Native)}:
                yield Rows.of_values(moved)

    def _copy(self, value: Native) -> Value:
        if value not in self._copies:
            self._copies[value] = self._writer.add_value(self._connection.values.read(value))
            self._copied_bytes += value.length
            self._report(self._copied_bytes)
        return self._copies[value]


def _native_rows(tree: Tree, runs: tuple[Run, ...]) -> Iterator[Rows]:
    if any(span.totals.native for run in runs for span in run):
        yield from (rows[rows.kinds() == NATIVE].with_used_places() for rows in index.scan(tree.reader, runs))
