"""Forks: sessions that go to other processes, write packs there, and come back as runs.

A fork's changes travel as parts. A part gets its id only as it leaves, so each unpickled copy of one fork makes its
own, and a part that arrives twice is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from txstore._commit.datasets import DatasetRules, Side
from txstore._commit.reads import ReadSet
from txstore._commit.rules import Judge
from txstore._draft.changes import Changes, Part
from txstore._draft.draft import Draft
from txstore._draft.overlay import Overlay
from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format.records import Node
from txstore._session.readable import Readable
from txstore._session.states import Start, State
from txstore._session.writer import Writer
from txstore._tree.connection import Connection

_ID_BYTES = 12


class Fork(Writer):
    def __init__(
        self, connection: Connection, start: Start, point: bytes, parts: Sequence[Part], reads: ReadSet | None
    ) -> None:
        super().__init__(connection, start, None, reads)
        self.point = point
        self._inherited = tuple(parts)
        self._pid = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Fork, (self.connection, self.start, self.point, self.parts(), self.reads)

    def parts(self) -> tuple[Part, ...]:
        """All its changes, with their chunks and pages durable."""
        with self.lock:
            if self._state is None:
                return self._inherited
            draft = self.gathered().draft
            if draft.latest_changes:
                draft.at_once(lambda trial: self._close_part(trial, {trial.writer.runtime.random_bytes(_ID_BYTES)}))
            return draft.parts

    def take_in(self, arrivals: Sequence[tuple[Fork, Sequence[Part]]]) -> None:
        """Merge related forks into one more part, so that a tree reduction does each piece of work once."""
        if any(fork.point != self.point for fork, _ in arrivals):
            raise TxstoreError("Only forks made from the same state of one session can merge each other.")

        def merge_all(draft: Draft) -> None:
            known = draft.merged_parts
            for _, parts in arrivals:
                seen = {part_id for part in parts for part_id in part.ids}
                unseen = [part.changes for part in draft.parts if not part.ids <= seen]
                _merge_parts(self.connection, draft, parts, [*unseen, *draft.journal.values()])
            if draft.merged_parts != known:
                self._close_part(draft, set(draft.merged_parts - known))

        with self.lock:
            self.parts()
            self.edit(lambda draft: draft.at_once(merge_all))

    def _close_part(self, draft: Draft, ids: set[bytes]) -> None:
        changes = draft.journal[self.point].compacted(draft.writer)
        draft.writer.flush()
        draft.parts += (Part(frozenset(ids), changes, draft.writer.oldest_birth),)
        draft.merged_parts |= ids
        draft.journal = {self.point: Changes()}

    def _empty_draft(self, draft: Draft) -> Draft:
        empty = super()._empty_draft(draft)
        empty.journal = {self.point: Changes()}
        return empty

    def _first_state(self) -> State:
        state = super()._first_state()
        _merge_parts(self.connection, state.draft, self._inherited, [])
        state.draft.parts, state.draft.journal = self._inherited, {self.point: Changes()}
        return state


def fork(writer: Writer) -> Fork:
    reads = None if writer.reads is None else ReadSet()
    if isinstance(writer, Fork):
        return Fork(writer.connection, writer.start, writer.point, writer.parts(), reads)
    with writer.lock:
        draft = writer.gathered().draft
        if not draft.journal or draft.latest_changes:
            draft.journal[draft.writer.runtime.random_bytes(_ID_BYTES)] = Changes()
        return Fork(writer.connection, writer.publish(), next(reversed(draft.journal)), (), reads)


def merge(writer: Writer, others: Sequence[Readable]) -> None:
    forks = [other for other in others if isinstance(other, Fork) and other is not writer]
    # A copy of the session itself has already written to its stage, so there is nothing to take from it.
    if any(not isinstance(other, Fork) and other.identity != writer.identity for other in others):
        raise TxstoreError(
            "Only forks can be merged. Send workers session.fork() itself, rather than its store, and return it."
        )
    arrivals = [(fork, fork.parts()) for fork in forks]
    for arrival in forks:  # first, so that no interrupt leaves their writes in the session without their reads
        if writer.reads is not None and arrival.reads is not None:
            writer.reads.update(arrival.reads)

    def merge_all(draft: Draft) -> None:
        for arrival, parts in arrivals:
            if arrival.point in draft.journal:
                since = list(draft.journal.values())[list(draft.journal).index(arrival.point) :]
                _merge_parts(writer.connection, draft, parts, since)
            elif not all(part.ids <= writer.committed_parts for part in parts):
                raise TxstoreError(
                    "This fork belongs to another session, or was made before the last commit or discard. Merge forks "
                    "into the session that made them, before it commits."
                )

    if isinstance(writer, Fork):
        writer.take_in(arrivals)
    else:
        writer.edit(lambda draft: draft.at_once(merge_all))


def _merge_parts(connection: Connection, draft: Draft, parts: Sequence[Part], since: Sequence[Changes]) -> None:
    """Make a fork's changes in a draft, which has had other changes `since` the two parted."""
    new = [part for part in parts if not part.ids <= draft.merged_parts]
    ours = [changes.write_set() for changes in since if changes and new]
    theirs = [part.changes.write_set() for part in new if ours]
    for write_set in theirs:
        judge = Judge(draft.reader, write_set)
        _refuse([conflict for other in ours for conflict in judge.conflicts(other)])

    before = {path: draft.nodes.get(path) for part in new if ours for path in part.changes.edits}
    for part in new:
        draft.writer.adopt(part.oldest_birth)
        draft.absorb(part.changes)
        draft.merged_parts |= part.ids
    if not ours:
        return

    # Each side's nodes are those of the result, without what the other side did.
    our_nodes = _patched(draft.nodes, before)
    base = _patched(our_nodes, {path: edit.before for each in reversed(since) for path, edit in each.edits.items()})
    their_nodes = _patched(base, {path: edit.result for part in new for path, edit in part.changes.edits.items()})
    rules = DatasetRules(connection, Side(their_nodes, [write for each in theirs for write in each.nodes]))
    _refuse(rules.conflicts(base, Side(our_nodes, [write for each in ours for write in each.nodes]), draft.nodes))


def _patched(nodes: Overlay[Node], changed: dict[str, Node | None]) -> Overlay[Node]:
    patched = Overlay(nodes)
    for path in sorted(changed):
        patched.set(path, changed[path])
    return patched


def _refuse(conflicts: Sequence[Conflict]) -> None:
    if conflicts:
        raise ConflictError(
            "Cannot merge: a fork overlaps another fork, or what the session has written since it was made. "
            "Give each fork whole chunks of its own, and change labels and shapes before forking.",
            conflicts,
        )
