"""Visits everything that some snapshots need, without going through the pages that they share again for each.

A row that a newer run hides in every snapshot is not needed: runs are only ever merged, never taken off a stack, so
nothing can bring it back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import xxhash

from txstore._format import names
from txstore._format.entries import Ref, Relocate, State
from txstore._format.envelope import Kind
from txstore._format.records import Link, Listed, Node, Pointer, Run, Source, Span, TablePage, Value, Virtual, WriteSet
from txstore._format.rows import VIRTUAL, Mask, Rows
from txstore._log.history import History
from txstore._log.state import committed_ref, is_live
from txstore._tree.connection import Connection
from txstore._tree.runs import children_of, find
from txstore._tree.table import Table
from txstore._tree.tree import StoredTree

_UNSORTED_DIGESTS = 100_000


def live_snapshots(history: History, state: State) -> list[Ref]:
    """Return the snapshots that have not expired, oldest first.

    That is the best order for a walk, since most pages are then met before anything hides their rows.
    """
    refs = map(committed_ref, history.backwards(state.position))
    return [ref for ref in refs if ref and is_live(state, ref.position)][::-1]


class DigestSet:
    """A set that keeps only a 16-byte digest of each member, whatever its size, and so cannot list them."""

    def __init__(self) -> None:
        self._sorted = np.empty(0, "S16")
        self._recent: set[bytes] = set()

    def __contains__(self, member: object) -> bool:
        return self._has(self._digest(member))

    def add(self, member: object) -> bool:
        """Add a member, and return whether it is new."""
        digest = self._digest(member)
        if self._has(digest):
            return False
        self._recent.add(digest)
        if len(self._recent) >= _UNSORTED_DIGESTS:
            self._sorted = np.sort(np.concatenate([self._sorted, np.array(list(self._recent), "S16")]), kind="stable")
            self._recent.clear()
        return True

    def _has(self, digest: bytes) -> bool:
        if digest in self._recent or not len(self._sorted):
            return digest in self._recent
        at = self._sorted.searchsorted(digest)
        return bool(at < len(self._sorted) and self._sorted[at] == digest)

    @staticmethod
    def _digest(member: object) -> bytes:
        return xxhash.xxh3_128_digest(msgspec.msgpack.encode(member)).rstrip(b"\0")  # as NumPy would


class Walk:
    """A walk over snapshots, which remembers what it has been through. Any failure to read raises.

    Subclasses override the `on_` methods to say what to do with what is found. Those may be given the same thing more
    than once. `cares_for` and `outstanding` let a subclass narrow the walk.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._reader = connection.reader
        self._finished = DigestSet()

    def on_object(self, name: str) -> None:
        """Called with the name of an object that holds a snapshot or pages."""

    def on_value(self, value: Value) -> None:
        """Called with a value from the table of values, which is one that is not an indexed chunk."""

    def on_rows(self, rows: Rows) -> None:
        """Called with a batch of chunks that some snapshot can read. It has no places but those that they use."""

    def cares_for(self, span: Span) -> bool:
        """Say whether the rows below a span need looking at. Its pages are reported to `on_object` either way."""
        return True

    def outstanding(self, rows: Rows) -> Mask:
        """Say which of some rows `on_rows` still needs to be given."""
        return rows.present

    def snapshots(self, refs: Iterable[Ref]) -> Iterator[Ref]:
        """Visit snapshots, yielding each as it is done."""
        refs = list(refs)
        for ref, _ in zip(refs, self.connection.storage.map(self._reader.snapshot, refs), strict=True):
            self.snapshot(ref)
            yield ref

    def snapshot(self, ref: Ref) -> None:
        """Visit a snapshot's own object, its tree, and the pages of its write set."""
        self.on_object(names.snapshot(ref.id, ref.birth))
        self.tree(self.connection.tree(ref))
        link = self._reader.snapshot(ref).write_set
        self._link(link)
        write_set: WriteSet = self._reader.record(link, Kind.WRITE_SET, WriteSet)
        for write in write_set.nodes:
            self._pages(write.chunks)

    def tree(self, tree: StoredTree) -> None:
        for node in self._table(tree.nodes, tree.nodes.root):
            self.node(node)
        for value in self._table(tree.values, tree.values.root):
            self.on_value(value)

    def relocation(self, relocation: Relocate) -> None:
        """Visit the pages of a relocation's table."""
        self._link(relocation.stamps)
        table = self.connection.relocations.restamps(relocation)
        for _ in self._table(table, table.root):
            pass

    def node(self, node: Node) -> None:
        runs = node.index.runs if node.index else ()
        for depth, run in enumerate(runs):
            self._pages(run)
            for span in run:
                self._rows(span, runs[:depth])

    def _table(self, table: Table[Any], page: TablePage[Any]) -> Iterator[Any]:
        """Yield the values below a page, and report its lower pages. A page that was met before is skipped."""
        yield from page.values
        for at, pointer in enumerate(page.children):
            if self._finished.add(("table", pointer)):
                self._link(pointer)
                yield from self._table(table, table.child(page, at))

    def _pages(self, spans: Run) -> None:
        """Report the objects that hold a run's pages. Directories are read, and rows are not."""
        for span in spans:
            if isinstance(span.link, Pointer) and not span.height:
                self._link(span.link)
            elif span.height and self._finished.add(("directory", span.link)):
                self._link(span.link)
                self._pages(children_of(self._reader, span))

    def _rows(self, span: Span, newer: Sequence[Run]) -> bool:
        """Give `on_rows` the outstanding rows of a span that the `newer` runs do not hide.

        Return whether nothing in the span is outstanding now, so that no other stack needs it looked at.
        """
        if not self.cares_for(span) or span.link in self._finished:
            return True
        over = [[each for each in run if each.first <= span.last and span.first <= each.last] for run in newer]
        if not self._finished.add((span.link, [each.link for run in over for each in run])):
            return False
        if span.height:
            finished = all([self._rows(child, newer) for child in children_of(self._reader, span)])  # noqa: C419
        else:
            rows = self._reader.rows(span)
            rows = rows[self.outstanding(rows)]
            visible = np.ones(len(rows), bool)
            for numbers, _ in (found for run in newer for found in find(self._reader, run, rows.axes)):
                visible[numbers] = False
            self.on_rows(rows[visible].with_used_places())
            finished = bool(visible.all()) or not self.outstanding(rows[~visible]).any()
        if finished:
            self._finished.add(span.link)
        return finished

    def _link(self, link: Link | Listed) -> None:
        if isinstance(link, Pointer):
            self.on_object(link.object)


class SourceWalk(Walk):
    """A walk that tells `on_source` of each source that some snapshot can read from, as it is after relocations."""

    def on_source(self, source: Source) -> None:
        """Called with a source, perhaps more than once."""

    def cares_for(self, span: Span) -> bool:
        return span.totals.virtual > 0

    def outstanding(self, rows: Rows) -> Mask:
        return np.equal(rows.kinds(), VIRTUAL)

    def on_rows(self, rows: Rows) -> None:
        for place in rows.places:
            if isinstance(place, Source):
                self.on_source(self.connection.relocations.current(place))

    def on_value(self, value: Value) -> None:
        if isinstance(value, Virtual):
            self.on_source(self.connection.relocations.current(value.source))


def visit_sources(connection: Connection, refs: Iterable[Ref], visit: Callable[[Source], object]) -> None:
    """Call `visit` with each source that some snapshots can read from, perhaps more than once."""

    class Visitor(SourceWalk):
        def on_source(self, source: Source) -> None:
            visit(source)

    list(Visitor(connection).snapshots(refs))
