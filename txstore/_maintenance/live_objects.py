"""Finds the objects that a repository's live snapshots need, for collection, cloning and statistics."""

from __future__ import annotations

from collections.abc import Sequence

from txstore._format.entries import Ref, State
from txstore._format.records import Native, Span, Value
from txstore._format.rows import Mask, Rows
from txstore._runtime import Progress
from txstore._tree.connection import Connection
from txstore._tree.walk import DigestSet, Walk, live_snapshots


class Marks(Walk):
    """A walk that *marks* each object that it meets. Afterwards, `name in marks` says whether an object is needed."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._names = DigestSet()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def mark(self, state: State, progress: Progress, refs: Sequence[Ref] | None = None) -> None:
        """Mark what some snapshots need, by default all that are live in a state, and what its relocations need."""
        refs = live_snapshots(self.connection.history, state) if refs is None else refs
        for relocation in state.relocations:
            self.relocation(relocation)
        for done, _ in enumerate(self.snapshots(refs), start=1):
            progress("Reading snapshots", done, len(refs))

    def on_first_mark(self, name: str) -> None:
        """Called once for each object, when it is first marked. Subclasses can override it to act on the object."""

    def on_object(self, name: str) -> None:
        if self._names.add(name):
            self.on_first_mark(name)

    def on_value(self, value: Value) -> None:
        if isinstance(value, Native):
            self.on_object(value.object)

    def on_rows(self, rows: Rows) -> None:
        for place in rows.places:
            if isinstance(place, str):
                self.on_object(place)

    def cares_for(self, span: Span) -> bool:
        return span.totals.native > 0

    def outstanding(self, rows: Rows) -> Mask:
        return rows.per_place(lambda place: isinstance(place, str) and place not in self._names) > 0
