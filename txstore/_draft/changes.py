"""Uncommitted changes, and the write set that sums them up for the conflict rules.

Changes are kept as their net effect: one `Edit` for each path, and the last value for each other key. That is enough to
make them again on another tree, as a rebase or a merge does.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import force_setattr, replace

from txstore._errors import TxstoreError
from txstore._format import documents, envelope
from txstore._format.envelope import Kind
from txstore._format.records import Link, Node, NodeWrite, Record, Run, Value, WriteSet
from txstore._model.cf import meaning_attributes
from txstore._model.grid import Grid
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE, Metadata, parse_metadata
from txstore._objects.reader import ObjectReader
from txstore._objects.writer import ObjectWriter
from txstore._tree.compaction import merge_runs, stack, with_directories


class Edit(Record, frozen=True):
    """What was done at one path. `before` or `after` is None where there was, or is, no node.

    A `whole` edit puts `after` in place of whatever was there. Any other changes only the documents and writes
    chunks, so it can be carried over to a node that has moved on. `written` goes on top of the runs of `after`.
    """

    before: Node | None
    after: Node | None
    whole: bool
    written: tuple[Run, ...] = ()

    @property
    def result(self) -> Node | None:
        """The node that comes of the edit: `after`, with the written runs on top of its own."""
        if not (self.written and self.after and self.after.index):
            return self.after
        index = copy.copy(self.after.index)  # a new Index would check every span again, on each write
        force_setattr(index, "runs", self.written + index.runs)
        return replace(self.after, index=index)


@dataclass
class Changes:
    """What was done to a tree: the edits by path, and the keys set in the table of values, where None deletes."""

    edits: dict[str, Edit] = field(default_factory=dict)
    values: dict[str, Value | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.edits or self.values)

    def copy(self) -> Changes:
        return Changes(dict(self.edits), dict(self.values))

    def only(self, paths: Iterable[str], keys: Iterable[str]) -> Changes:
        """Return just the changes to some nodes, and to some keys of the table of values."""
        edits = {path: self.edits[path] for path in paths if path in self.edits}
        return Changes(edits, {key: self.values[key] for key in keys if key in self.values})

    def after(self, path: str, edit: Edit, writer: ObjectWriter) -> Edit:
        """Return the one edit that does all that was done at a path and then a further edit. `put` records it."""
        earlier = self.edits.get(path)
        if earlier is None:
            return edit
        if edit.whole or earlier.after is None or edit.after is None:
            return replace(edit, before=earlier.before)
        written = earlier.written
        for run in reversed(edit.written):
            written = stack(writer, run, written, keep_tombstones=True)
        return replace(earlier, after=replace(earlier.after, documents=edit.after.documents), written=written)

    def put(self, path: str, edit: Edit) -> None:
        """Make an edit the one for a path. If it amounts to nothing, the path is left with no edit."""
        if edit.before == edit.after and not edit.written and (edit.after is None or not edit.whole):
            self.edits.pop(path, None)
        else:
            self.edits[path] = edit

    def compacted(self, writer: ObjectWriter) -> Changes:
        """Return the same changes, with the runs written to each array merged into one."""
        edits = dict(self.edits)
        for path, edit in self.edits.items():
            if edit.written:
                run = with_directories(writer, merge_runs(writer, edit.written, keep_tombstones=True))
                edits[path] = replace(edit, written=(run,))
        return Changes(edits, dict(self.values))

    def store(self, writer: ObjectWriter) -> Link | None:
        """Store the changes as one page, and return the link for `load`. Return None if they do not fit in one."""
        try:
            page = envelope.encode(Kind.STAGED, self)
        except TxstoreError:
            return None
        return writer.link(page)

    @classmethod
    def load(cls, reader: ObjectReader, link: Link) -> Changes:
        changes: Changes = reader.record(link, Kind.STAGED, cls)
        return changes

    def write_set(self) -> WriteSet:
        nodes = (write for path in sorted(self.edits) for write in _describe(path, self.edits[path]))
        return WriteSet(tuple(nodes), tuple(sorted(self.values)))


class Parcel(NamedTuple):
    """Changes that a fork made, under ids by which they are known if they arrive again.

    `oldest_birth` is that of the objects that they use, for which whoever merges them must answer.
    """

    ids: frozenset[bytes]
    changes: Changes
    oldest_birth: int


def is_same_lineage(left: Node | None, right: Node | None) -> bool:
    """Say whether one node can have become the other by partial edits: it has the same id, layout and shift."""
    if left is None or right is None or left.id != right.id:
        return False
    if left.index is None or right.index is None:
        return left.index is right.index
    return (left.index.layout, left.index.shift) == (right.index.layout, right.index.shift)


def _describe(path: str, edit: Edit) -> Iterator[NodeWrite]:
    """Sum up an edit for the write set. A write holds one run, so an edit with several gives several writes."""
    before, after = edit.before, edit.after
    if after is None:
        yield NodeWrite(path, "remove")
    elif before is None:
        is_group = after.index is None and parse_metadata(after.documents).kind == "group"
        yield NodeWrite(path, "create", documents.digest(after.documents) if is_group else None)
    elif edit.whole:
        shifted = before.id == after.id and after.index is not None and not is_same_lineage(before, after)
        yield NodeWrite(path, "reinterpret" if shifted else "replace")
    else:
        is_same = before.documents == after.documents
        write = NodeWrite(path, "edit") if is_same else describe_documents(path, before, after)
        yield replace(write, chunks=edit.written[0]) if edit.written else write
        yield from (NodeWrite(path, "edit", chunks=run) for run in edit.written[1:])


def describe_documents(path: str, before: Node, after: Node) -> NodeWrite:
    """Sum up for the write set what a change of metadata alone does to a node.

    A change of attributes or of size is an "edit". One that may change what the chunks mean is a "reinterpret".
    """
    facts = documents.changed_facts(before.documents, after.documents)
    attributes = tuple(sorted({fact.name for fact in facts if fact.kind == "attribute"}))
    fields = {fact.name for fact in facts if fact.kind != "attribute"}
    if after.index and DIMENSIONS_ATTRIBUTE in attributes:  # a field in all but name
        return NodeWrite(path, "reinterpret", attributes=attributes)
    if not fields and (after.index or not meaning_attributes(attributes)):
        return NodeWrite(path, "edit", attributes=attributes)

    old, new = parse_metadata(before.documents), parse_metadata(after.documents)
    resized = bool(fields & {"shape", "chunk_grid"})
    keeps_its_edges = "chunk_grid" not in fields or bool(old.grid and new.grid and old.grid.agrees_with(new.grid))
    only_resized = fields <= {"shape", "chunk_grid"} and keeps_its_edges
    # With chunk keys that we cannot read, we cannot tell which chunks a change touches.
    has_unknown_chunks = after.index is None and (bool(fields) or new.kind == "array")
    if has_unknown_chunks or not only_resized:
        return NodeWrite(path, "reinterpret", attributes=attributes, resized=resized)
    return NodeWrite(path, "edit", attributes=attributes, resized=resized, cut=first_chunks_lost(old, new))


def first_chunks_lost(old: Metadata, new: Metadata) -> tuple[int | None, ...]:
    """Return for each axis the first chunk that lost elements, or None if that axis is no shorter now.

    The result is empty if no axis is shorter, or the shapes cannot be compared.
    """
    if not (old.shape and new.shape and len(old.shape) == len(new.shape)):
        return ()
    sizes = enumerate(zip(old.shape, new.shape, strict=True))
    grid = old.grid or Grid.unknown(old.shape)
    cut = tuple(grid.chunk_at(axis, now) if now < was else None for axis, (was, now) in sizes)
    return cut if any(first is not None for first in cut) else ()
