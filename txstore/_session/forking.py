"""Forks: sessions that go to other processes, write packs there, and come back as runs.

A fork's changes travel as parts. A part gets its id only as it leaves, so each unpickled copy of one fork makes its
own, and a part that arrives twice is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from txstore._commit.reads import ReadSet
from txstore._commit.rules import Judge
from txstore._draft.changes import Changes, Part
from txstore._draft.draft import Draft
from txstore._draft.workspace import Workspace
from txstore._errors import ConflictError, TxstoreError
from txstore._session.transaction import Start, Transaction
from txstore._tree.connection import Connection

_ID_BYTES = 12


class Fork(Transaction):
    def __init__(
        self, connection: Connection, start: Start, point: bytes, parts: Sequence[Part], reads: ReadSet | None
    ) -> None:
        super().__init__(connection, start, None, reads=reads)
        self.point = point
        self._inherited = list(parts)
        self._pid = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Fork, (self.connection, self.start, self.point, self.parts(), self.reads)

    def parts(self) -> list[Part]:
        """All its changes, with their chunks and pages durable."""
        with self.lock:
            if self._workspace is None:
                return self._inherited
            draft = self.gathered()
            if draft.journal[-1]:
                part_id = draft.writer.runtime.random_bytes(_ID_BYTES)
                draft.parts = [*draft.parts, _close(draft, {part_id})]
            return draft.parts

    def take_in(self, arrivals: Sequence[tuple[Fork, Sequence[Part]]]) -> None:
        """Merge related forks into one more part, so that a tree reduction does each piece of work once."""
        if any(fork.point != self.point for fork, _ in arrivals):
            raise TxstoreError("Only forks made from the same state of one session can merge each other.")
        with self.lock:
            own = self.parts()
            with self.trial() as workspace:
                draft = workspace.draft
                known = set(draft.merged_parts)
                for _, parts in arrivals:
                    seen = {part_id for part in parts for part_id in part.ids}
                    _merge_parts(
                        draft, parts, [*(part.changes for part in own if not part.ids <= seen), *draft.journal]
                    )
                if draft.merged_parts != known:
                    draft.parts = [*own, _close(draft, draft.merged_parts - known)]

    def discard(self) -> None:
        start = self.start
        super().discard()
        self.start, self._inherited = start, []

    def _new_workspace(self) -> Workspace:
        workspace = super()._new_workspace()
        draft = workspace.draft
        _merge_parts(draft, self._inherited, [])
        draft.parts, draft.journal = self._inherited, [Changes()]
        return workspace


def _close(draft: Draft, ids: set[bytes]) -> Part:
    part = Part(frozenset(ids), draft.journal[-1].compacted(draft.writer), draft.writer.oldest_birth)
    draft.writer.flush()
    draft.merged_parts |= ids
    draft.journal = [Changes()]
    return part


def fork(transaction: Transaction) -> Fork:
    reads = None if transaction.reads is None else ReadSet()
    if isinstance(transaction, Fork):
        return Fork(transaction.connection, transaction.start, transaction.point, transaction.parts(), reads)
    with transaction.lock:
        draft = transaction.gathered()
        if not draft.journal or draft.journal[-1]:
            point = draft.writer.runtime.random_bytes(_ID_BYTES)
            draft.fork_points[point] = len(draft.journal)
            draft.journal.append(Changes())
        return Fork(transaction.connection, transaction.publish(), next(reversed(draft.fork_points)), [], reads)


def merge(transaction: Transaction, others: Sequence[Transaction]) -> None:
    forks = [other for other in others if isinstance(other, Fork) and other is not transaction]
    # A copy of the session itself has already written to its stage, so there is nothing to take from it.
    if any(not isinstance(other, Fork) and other.identity != transaction.identity for other in others):
        raise TxstoreError(
            "Only forks can be merged. Send workers session.fork() itself, rather than its store, and return it."
        )
    arrivals = [(fork, fork.parts()) for fork in forks]
    if isinstance(transaction, Fork):
        transaction.take_in(arrivals)
    else:
        with transaction.trial() as workspace:
            for arrival, parts in arrivals:
                _merge_into_origin(transaction, workspace.draft, arrival, parts)
    for arrival in forks:
        if transaction.reads is not None and arrival.reads is not None:
            transaction.reads.update(arrival.reads)


def _merge_into_origin(transaction: Transaction, draft: Draft, arrival: Fork, parts: Sequence[Part]) -> None:
    if arrival.point in draft.fork_points:
        _merge_parts(draft, parts, draft.journal[draft.fork_points[arrival.point] :])
    elif not all(part.ids <= transaction.committed_parts for part in parts):
        raise TxstoreError(
            "This fork belongs to another session, or was made before the last commit or discard. Merge forks into "
            "the session that made them, before it commits."
        )


def _merge_parts(draft: Draft, parts: Sequence[Part], since: Sequence[Changes]) -> None:
    new = [part for part in parts if not part.ids <= draft.merged_parts]
    write_sets = [changes.write_set() for changes in since if changes and new]
    judges = [Judge(draft.reader, part.changes.write_set()) for part in new if write_sets]
    if conflicts := [conflict for judge in judges for theirs in write_sets for conflict in judge.conflicts(theirs)]:
        raise ConflictError(
            "Cannot merge: a fork overlaps another fork, or what the session has written since it was made. "
            "Give each fork whole chunks of its own.",
            conflicts,
        )
    for part in new:
        draft.absorb(part.changes)
        draft.writer.adopt(part.oldest_birth)
        draft.merged_parts |= part.ids
