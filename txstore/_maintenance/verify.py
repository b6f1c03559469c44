"""Checks the log and all that the live snapshots need, and finds what each fault affects.

Unlike other readers, it goes on after a fault. It *blames* the object or source, which records the snapshot and the
path that were being checked, so that the report says what cannot be read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from txstore._errors import Message, TxstoreError, VirtualSourceError
from txstore._format import envelope, names
from txstore._format.entries import Ref, State
from txstore._format.records import Inline, Native, Node, Run, Source, Span, TablePage, Value, Virtual
from txstore._format.rows import NATIVE, VIRTUAL, Rows
from txstore._maintenance.verify_log import check_log
from txstore._runtime import Progress
from txstore._tree.connection import Connection
from txstore._tree.runs import children_of, find
from txstore._tree.table import Table
from txstore._tree.walk import DigestSet

_READS_AT_ONCE = 8


@dataclass(frozen=True)
class Problem:
    """What is wrong with one object or source, and what it affects.

    `object` is the object's name or the source's URL. `arrays` holds the paths, and `snapshots` the ids of the live
    snapshots, that cannot be read whole because of it.
    """

    object: str
    message: str
    arrays: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()


@dataclass(frozen=True)
class VerifyReport:
    """What `Repository.verify` found wrong, and how many snapshots and chunks it checked."""

    problems: list[Problem]
    snapshots: int
    chunks: int

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems


def verify(connection: Connection, progress: Progress, *, sources: bool) -> VerifyReport:
    connection = connection.without_caches()
    state, live, faults = check_log(connection.log, progress)
    connection.log.state = state
    checker = _Checker(connection, sources)
    checker.relocations(state)
    for done, ref in enumerate(live, start=1):
        checker.snapshot(ref)
        progress("Checking snapshots", done, len(live))
    problems = [Problem(name, message) for name, message in faults.items()]
    for name, fault in checker.faults.items():
        problems.append(Problem(name, fault.message, tuple(sorted(fault.paths)), tuple(fault.snapshots)))
    return VerifyReport(problems, len(live), checker.chunks)


@dataclass
class _Fault:
    """A problem while it is being gathered. `snapshots` is a dict only to keep their order."""

    message: str
    paths: set[str]
    snapshots: dict[str, None]


class _Checker:
    """Checks snapshots one after another, and gathers their faults.

    Whatever is found sound is never read again. The rest is met, and blamed, again in each snapshot that has it. The
    methods that return a bool say whether all that they checked was sound.
    """

    def __init__(self, connection: Connection, sources: bool) -> None:
        self._connection = connection
        self._reader = connection.reader
        self._check_sources = sources
        self._sound = DigestSet()
        self._bad_rows: dict[Any, list[tuple[Rows, str, str]]] = {}
        self._snapshot: str | None = None
        self.faults: dict[str, _Fault] = {}
        self.chunks = 0

    def relocations(self, state: State) -> None:
        for relocation in state.relocations:
            with self._blaming(relocation.stamps.object, None):
                table = self._connection.relocations.restamps(relocation)
                self._table(table, table.root, lambda key, value: True)

    def snapshot(self, ref: Ref) -> None:
        self._snapshot = ref.id
        name = names.snapshot(ref.id, ref.birth)
        with self._blaming(name, None):
            tree = self._connection.tree(ref)
            self._table(tree.nodes, tree.nodes.root, self._node)
            self._table(tree.values, tree.values.root, self._value)
            link = self._reader.snapshot(ref).write_set
            with self._blaming(getattr(link, "object", name), None):
                for write in self._connection.write_set(ref).nodes:
                    self._spans(write.path, write.chunks, None)

    def _table(self, table: Table[Any], page: TablePage[Any], check: Callable[[str, Any], bool]) -> bool:
        sound = [check(key, value) for key, value in zip(page.keys, page.values, strict=False)]
        for at, pointer in enumerate(page.children):
            if pointer not in self._sound:
                with self._blaming(pointer.object, page.keys[at]):
                    if self._table(table, table.child(page, at), check):
                        self._sound.add(pointer)
            sound.append(pointer in self._sound)
        return all(sound)

    def _node(self, path: str, node: Node) -> bool:
        runs = node.index.runs if node.index else ()
        sound = [self._spans(path, run, runs[:depth]) for depth, run in enumerate(runs)]
        return all(sound)

    def _value(self, key: str, value: Value) -> bool:
        if not isinstance(value, Inline) and value not in self._sound:
            if fault := self._fault_in(value):
                self._blame(*fault, key)
                return False
            self._sound.add(value)
        return True

    def _spans(self, path: str, spans: Run, newer: Sequence[Run] | None) -> bool:
        """Check some spans' pages, and their chunks. A bad chunk that the `newer` runs hide is not blamed.

        If `newer` is None, only the pages are checked, as a write set needs no more.
        """
        sound = []
        for span in spans:
            key = (span.link, newer is None)
            if key not in self._sound:
                with self._blaming(getattr(span.link, "object", f"snapshot {self._snapshot}"), path):
                    if span.height:
                        whole = self._spans(path, children_of(self._reader, span), newer)
                    else:
                        whole = self._leaf(path, span, newer)
                    if whole:
                        self._sound.add(key)
            sound.append(key in self._sound)
        return all(sound)

    def _leaf(self, path: str, span: Span, newer: Sequence[Run] | None) -> bool:
        rows = self._reader.rows(span)
        if rows.totals() != span.totals:
            raise envelope.damaged(self._reader.describe(span.link), "a page's totals are not its pointer's")
        if newer is None:
            return True
        if span.link not in self._bad_rows:
            bad = list(self._faulty_rows(rows))
            if not bad:
                return True
            self._bad_rows[span.link] = bad
        for faulty, name, message in self._bad_rows[span.link]:
            hidden = {int(n) for run in newer for numbers, _ in find(self._reader, run, faulty.axes) for n in numbers}
            if len(hidden) < len(faulty):  # collection may have taken what only hidden rows point at
                self._blame(name, message, path)
        return False

    def _faulty_rows(self, rows: Rows) -> Iterator[tuple[Rows, str, str]]:
        """Read a page's chunks.

        For each object or source with a fault, yield its bad rows, its name and the message.
        """
        kinds = rows.kinds()
        # Rows are copied from page to page as runs merge, and their chunks need reading only once.
        values = [(row, rows.value(row)) for row in np.flatnonzero(kinds == NATIVE).tolist()]
        unread = sorted(
            (value.object, value.offset, row, value)
            for row, value in values
            if isinstance(value, Native) and value not in self._sound
        )
        faults: dict[str, tuple[str, list[int]]] = {}
        found = self._connection.storage.map(lambda item: self._fault_in(item[-1]), unread, _READS_AT_ONCE)
        for (*_, row, value), fault in zip(unread, found, strict=True):
            if fault:
                faults.setdefault(fault[0], (fault[1], []))[1].append(row)
            else:
                self._sound.add(value)
        yield from ((rows[np.sort(bad)], name, message) for name, (message, bad) in faults.items())
        if self._check_sources:
            yield from self._faulty_sources(rows[kinds == VIRTUAL].with_used_places())

    def _faulty_sources(self, rows: Rows) -> Iterator[tuple[Rows, str, str]]:
        """Check each source of some virtual rows once, against the furthest byte that any of them needs."""
        ends = np.zeros(len(rows.places), np.int64)
        np.maximum.at(ends, rows.place, rows.offset + np.maximum(rows.length, 1))
        extents = [
            Virtual(source, 0, end)
            for source, end in zip(rows.places, ends.tolist(), strict=True)
            if isinstance(source, Source)
        ]
        for number, fault in enumerate(self._connection.runtime.map(self._fault_in, extents)):
            if fault:
                yield rows[rows.place == number], *fault

    def _fault_in(self, value: Native | Virtual) -> tuple[str, str] | None:
        """Return the name of a value's object or source and what is wrong with it, or None if nothing is."""
        name = value.object if isinstance(value, Native) else value.source.url
        try:
            if isinstance(value, Native):
                self.chunks += 1
                self._reader.chunk(value, 0, value.length)
            elif self._check_sources:
                source = self._connection.relocations.current(value.source)
                name = source.url
                info = self._connection.sources.stat(name)
                self._connection.sources.require_unchanged(source, info)
                if value.offset + max(value.length, 1) > info.size:
                    raise VirtualSourceError(f"The source {name} has only {info.size} bytes, too few for its chunks.")
        except TxstoreError as error:
            return name, Message(error)
        return None

    @contextlib.contextmanager
    def _blaming(self, name: str, path: str | None) -> Iterator[None]:
        """Wrap a block so that an error in it is blamed on an object, and not raised."""
        try:
            yield
        except TxstoreError as error:
            self._blame(name, Message(error), path)

    def _blame(self, name: str, message: str, path: str | None) -> None:
        fault = self.faults.setdefault(name, _Fault(message, set(), {}))
        if path is not None:
            fault.paths.add(path)
        if self._snapshot is not None:
            fault.snapshots[self._snapshot] = None
