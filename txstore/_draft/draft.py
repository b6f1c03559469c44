"""A draft: a stored tree, its *base*, with uncommitted changes on top.

Each method that changes a draft does so whole or not at all, even under Ctrl-C. `at_once` makes one such step of many.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from txstore._draft.changes import Changes, Edit, Parcel
from txstore._draft.overlay import Overlay
from txstore._errors import ConflictError
from txstore._format import documents
from txstore._format.entries import Ref
from txstore._format.keys import Coords, lists_known_files
from txstore._format.records import Node, Roots, Run, Value
from txstore._model.metadata import parse_metadata
from txstore._objects.writer import ObjectWriter
from txstore._runtime import finish
from txstore._tree import index
from txstore._tree.compaction import stack, with_directories, write_values
from txstore._tree.tree import ChunkHome, Differences, StoredTree, Tree

T = TypeVar("T")

_BUFFERED_CHUNKS = 50_000


class Draft(Tree):
    """A tree that can be changed. It reads as the result, and keeps in `changes` how that differs from the base.

    Chunks that are set one by one wait in a buffer, which only `find` and `get` look in. Call `spill` to empty it
    before listing chunks, or using an index or `changes`.
    """

    nodes: Overlay[Node]
    values: Overlay[Value]

    def __init__(self, base: StoredTree, writer: ObjectWriter) -> None:
        super().__init__(base.reader, Overlay(base.nodes), Overlay(base.values))
        self.base = base
        self.writer = writer
        self.changes = Changes()
        self.journal: dict[bytes, Changes] = {}
        """For each point at which forks were made, the changes from there to the next."""
        self.merged_parcels: frozenset[bytes] = frozenset()
        """The ids of the forks' parcels that the draft holds, so that one which arrives again is not merged twice."""
        self.parcels: tuple[Parcel, ...] = ()
        """In a fork, the changes that came before the journal."""
        self.unseen: dict[bytes, Changes] = {}
        """For each point of another session whose forks were merged, the changes that were here before that."""
        self.borrowed: frozenset[Ref] = frozenset()
        """The snapshots besides the base whose objects the draft uses."""
        self.dropped_records: dict[str, Value] = {}
        """What each key of a record of imported files last held, if it has been deleted. `resaves.py` needs that."""
        self._buffer: dict[str, dict[Coords, Value | None]] = {}
        self._buffered = 0

    @property
    def has_changes(self) -> bool:
        """Whether the draft has changes, leaving aside any chunks in the buffer.

        Deleting an absent key is no change, though it is recorded so that it can conflict.
        """
        values = self.changes.values.items()
        return bool(self.changes.edits) or any(value or self.base.values.get(key) for key, value in values)

    @property
    def latest_changes(self) -> Changes | None:
        """The changes since forks were last made, or None if no fork has been made."""
        return next(reversed(self.journal.values()), None)

    @property
    def is_buffer_full(self) -> bool:
        return self._buffered >= _BUFFERED_CHUNKS

    def differences(self) -> Differences:
        """Return how it differs from its base now, leaving aside any chunks in the buffer."""
        changes = self.changes.copy()  # other threads may be writing
        nodes = [(path, edit.before, edit.result) for path, edit in changes.edits.items()]
        return nodes, [(key, self.base.values.get(key), changes.values[key]) for key in sorted(changes.values)]

    def copy(self) -> Draft:
        """Spill the buffer, and return a draft that can be changed without changing this one. They share the writer."""
        self.spill()
        copy = Draft(self.base, self.writer)
        copy.nodes, copy.values, copy.changes = self.nodes.copy(), self.values.copy(), self.changes.copy()
        copy.journal = self.journal | {point: self.journal[point].copy() for point in list(self.journal)[-1:]}
        copy.merged_parcels, copy.parcels = self.merged_parcels, self.parcels
        copy.unseen, copy.borrowed, copy.dropped_records = self.unseen, self.borrowed, dict(self.dropped_records)
        return copy

    def at_once(self, change: Callable[[Draft], T]) -> T:
        """Make several changes to a copy, and become that copy if they all succeed."""
        trial = self.copy()
        result = change(trial)
        vars(self).update(vars(trial))
        return result

    def find(self, key: str) -> Value | ChunkHome | None:
        """Return a key's value, or None if it is absent. For a chunk that is not in the buffer, return its home.

        Looking the chunk up there may read pages, and is safe to do while others write to the draft.
        """
        home = self.chunk_home(key)
        if home is None:
            return super().get(key)
        return self._buffer[home.path].get(home.coords, home) if home.path in self._buffer else home

    def get(self, key: str) -> Value | None:
        found = self.find(key)
        return found.look_up(self.reader) if isinstance(found, ChunkHome) else found

    def set_chunks(self, path: str, values: dict[Coords, Value | None]) -> None:
        """Put chunks of an array in the buffer, where None deletes one. Call `make_room` first, to bound the buffer."""
        self._buffered += len(values)
        self._buffer.setdefault(path, {}).update(values)

    def set_value(self, key: str, value: Value | None) -> None:
        """Set a key in the table of values, or with None delete it. That table must be the key's home."""
        latest = self.latest_changes
        if value is None and lists_known_files(key) and (dropped := self.values.get(key)):
            self.dropped_records[key] = dropped

        def record() -> None:
            self.values.set(key, value)
            self.changes.values[key] = value
            if latest is not None:
                latest.values[key] = value

        finish(record)

    def replace_node(self, path: str, node: Node | None, written: Run = ()) -> None:
        """Put a node in place of whatever is at a path, with a run of chunks on top. None removes what is there."""
        self._record(path, Edit(self.nodes.get(path), node, True, (written,) if written else ()))

    def edit_node(self, path: str, new_documents: dict[str, bytes] | None = None, written: Run = ()) -> None:
        """Give an existing node new documents, a run of chunks, or both. Unlike a replacement, this can be rebased."""
        node = self._existing(path)
        after = node if new_documents is None else replace(node, documents=new_documents)
        self._record(path, Edit(node, after, False, (written,) if written else ()))

    def absorb(self, changes: Changes) -> None:
        """Make here the changes that were made to another tree. They must have passed the conflict rules.

        This takes many steps, so use `at_once` if the draft must survive a failure.
        """
        for path, edit in sorted(changes.edits.items()):
            node = self.nodes.get(path)
            if edit.whole and edit.before is None and node is not None:
                continue  # both sides created the same group
            if not edit.whole and edit.before and edit.after:
                node = self._existing(path)
                merged = documents.carry_over(edit.before.documents, edit.after.documents, node.documents)
                edit = replace(edit, after=replace(node, documents=merged))
            self._record(path, replace(edit, before=node))
        for key, value in sorted(changes.values.items()):
            self.set_value(key, value)

    def spill(self, path: str | None = None) -> None:
        """Write the buffered chunks of one array, or of all, as runs."""
        for each in list(self._buffer) if path is None else self._buffer.keys() & {path}:
            self.edit_node(each, written=write_values(self.writer, self._buffer[each]))
            spilled = self._buffer.pop(each)
            self._buffered -= len(spilled)
            if not all(spilled.values()):  # only a deletion can empty an index
                self.drop_unused_index(each)

    def make_room(self) -> None:
        """Spill the arrays that have the most chunks in the buffer, until it is no longer full."""
        while self.is_buffer_full:
            self._buffered = sum(map(len, self._buffer.values()))  # chunks that were set twice counted twice
            if self._buffered > _BUFFERED_CHUNKS // 2:
                self.spill(max(self._buffer, key=lambda path: len(self._buffer[path])))

    def drop_unused_index(self, path: str) -> None:
        """Drop a node's index if it has no chunks and no array's metadata, and the node too if it has no documents.

        An index outlives its array's metadata only for as long as it has chunks.
        """
        node = self.nodes.get(path)
        if node is None or node.index is None or index.has_chunks(self.reader, node.index.runs):
            return
        if parse_metadata(node.documents).layout is None:
            self.replace_node(path, replace(node, index=None) if node.documents else None)

    def build(self, *, quickly: bool = False) -> Roots:
        """Write the pages of a stored tree that reads as this one does, and return its roots.

        `quickly` leaves large merges of runs to a later commit.
        """
        self.spill()
        nodes = {path: self._stored(edit, quickly) for path, edit in self.changes.edits.items()}
        return Roots(
            self.base.nodes.updated(nodes, self.writer), self.base.values.updated(self.changes.values, self.writer)
        )

    def _existing(self, path: str) -> Node:
        node = self.nodes.get(path)
        if node is None:
            raise ConflictError(f"/{path} no longer exists.")
        return node

    def _stored(self, edit: Edit, quickly: bool) -> Node | None:
        """Return an edit's node as it will be stored, with the written runs stacked on its index."""
        if edit.after is None or edit.after.index is None:
            return edit.after
        runs = edit.after.index.runs
        for run in reversed(edit.written):
            runs = stack(self.writer, run, runs, keep_tombstones=False, quickly=quickly)
        runs = tuple(with_directories(self.writer, run) for run in runs)
        return replace(edit.after, index=replace(edit.after.index, runs=runs))

    def _record(self, path: str, edit: Edit) -> None:
        """Add an edit to the nodes, the changes and the journal, in one step."""
        # Everything that can fail comes first, so that a failure changes nothing.
        latest = self.latest_changes
        overall = self.changes.after(path, edit, self.writer)
        recent = edit if latest is None else latest.after(path, edit, self.writer)

        def record() -> None:
            self._busy_array = None
            self.nodes.set(path, overall.result)
            self.changes.put(path, overall)
            if latest is not None:
                latest.put(path, recent)

        finish(record)
