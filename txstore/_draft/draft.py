"""A stored tree with uncommitted changes on top."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec.structs import replace

from txstore._draft.changes import Changes, Edit, Part
from txstore._errors import ConflictError
from txstore._format import documents
from txstore._format.records import Node, Roots, Run, Value
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Lock
from txstore._tree.compaction import stack, with_directories
from txstore._tree.table import Table
from txstore._tree.tree import StoredTree, Tree

V = TypeVar("V")


class _Overlay(Generic[V]):
    """A table with some keys set or removed. It may be changed while it is being iterated."""

    def __init__(self, table: Table[V]) -> None:
        self._table = table
        self._entries: dict[str, V | None] = {}
        self._sorted_keys: list[str] = []
        self._lock = Lock()

    def copy(self) -> _Overlay[V]:
        copy = _Overlay(self._table)
        copy._entries, copy._sorted_keys = dict(self._entries), list(self._sorted_keys)
        return copy

    def set(self, key: str, value: V | None) -> None:
        is_new = key not in self._entries
        self._entries[key] = value
        if is_new:
            with self._lock:
                bisect.insort(self._sorted_keys, key)

    def get(self, key: str) -> V | None:
        return self._entries[key] if key in self._entries else self._table.get(key)

    def items(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, V]]:
        last = None
        both = heapq.merge(self._table.items(prefix, start), self._own(prefix, start), key=lambda item: item[0])
        for key, stored in both:
            if key != last and (value := self._entries.get(key, stored)) is not None:
                yield key, value
            last = key

    def _own(self, prefix: str, start: str) -> Iterator[tuple[str, V | None]]:
        key = self._first_from(max(prefix, start))
        while key is not None and key.startswith(prefix):
            yield key, None
            key = self._first_from(f"{key}\0")

    def _first_from(self, start: str) -> str | None:
        with self._lock:
            at = bisect.bisect_left(self._sorted_keys, start)
            return self._sorted_keys[at] if at < len(self._sorted_keys) else None


class Draft(Tree):
    nodes: _Overlay[Node]
    values: _Overlay[Value]

    def __init__(self, base: StoredTree, writer: ObjectWriter) -> None:
        super().__init__(base.reader, _Overlay(base.nodes), _Overlay(base.values))
        self.base = base
        self.writer = writer
        self.changes = Changes()
        self.journal: list[Changes] = []
        """If not empty, its last item is given each change too, so that it tells what has happened since some point."""
        self.fork_points: dict[bytes, int] = {}
        """Where in the journal each fork began."""
        self.merged_parts: set[bytes] = set()
        self.parts: list[Part] = []
        """In a fork, the changes that came before the journal."""

    @property
    def has_changes(self) -> bool:
        """Deleting an absent key is no change, though it is recorded so that it can conflict."""
        values = self.changes.values.items()
        return bool(self.changes.edits) or any(value or self.base.values.get(key) for key, value in values)

    def copy(self) -> Draft:
        copy = Draft(self.base, self.writer)
        copy.nodes, copy.values, copy.changes = self.nodes.copy(), self.values.copy(), self.changes.copy()
        copy.journal = [*self.journal[:-1], *(last.copy() for last in self.journal[-1:])]
        copy.fork_points, copy.merged_parts = dict(self.fork_points), set(self.merged_parts)
        copy.parts = self.parts
        return copy

    def replace_node(self, path: str, node: Node | None, written: Run = ()) -> None:
        self._record(path, Edit(self.nodes.get(path), node, True, (written,) if written else ()))

    def edit_node(self, path: str, new_documents: dict[str, bytes] | None = None, written: Run = ()) -> None:
        node = self.nodes.get(path)
        if node is None:
            raise ConflictError(f"/{path} no longer exists.")
        after = node if new_documents is None else replace(node, documents=new_documents)
        self._record(path, Edit(node, after, False, (written,) if written else ()))

    def set_value(self, key: str, value: Value | None) -> None:
        self.values.set(key, value)
        self.changes.values[key] = value
        if self.journal:
            self.journal[-1].values[key] = value

    def absorb(self, changes: Changes) -> None:
        """Make here the changes that were made to another tree. The conflict rules must have passed them."""
        for path, edit in sorted(changes.edits.items()):
            node = self.nodes.get(path)
            if edit.whole and edit.before is None and node is not None:
                continue  # both sides created the same group
            if not edit.whole and edit.before and edit.after:
                if node is None:
                    raise ConflictError(f"/{path} no longer exists.")
                merged = documents.carry_over(edit.before.documents, edit.after.documents, node.documents)
                edit = replace(edit, after=replace(node, documents=merged))
            self._record(path, replace(edit, before=node))
        for key, value in sorted(changes.values.items()):
            self.set_value(key, value)

    def build(self, *, quickly: bool = False) -> Roots:
        """Write the pages of a stored tree that reads as this one does."""
        nodes = {path: self._stored(edit, quickly) for path, edit in self.changes.edits.items()}
        return Roots(
            self.base.nodes.updated(nodes, self.writer), self.base.values.updated(self.changes.values, self.writer)
        )

    def _stored(self, edit: Edit, quickly: bool) -> Node | None:
        if edit.after is None or edit.after.index is None:
            return edit.after
        runs = edit.after.index.runs
        for run in reversed(edit.written):
            runs = stack(self.writer, run, runs, keep_tombstones=False, quickly=quickly)
        runs = tuple(with_directories(self.writer, run) for run in runs)
        return replace(edit.after, index=replace(edit.after.index, runs=runs))

    def _record(self, path: str, edit: Edit) -> None:
        # Everything that can fail comes first, so that a failure changes nothing.
        overall = self.changes.after(path, edit, self.writer)
        if self.journal:
            self.journal[-1].put(path, self.journal[-1].after(path, edit, self.writer))
        self.changes.put(path, overall)
        self._busy_array = None
        self.nodes.set(path, overall.result)
