"""Forks: sessions that go to other processes, write packs there, and come back as runs.

A fork's changes travel as parcels. A parcel gets its id only as it leaves, so each unpickled copy of one fork makes its
own, and a parcel that arrives twice is known. A fork also says where its session's own uncommitted changes are stored,
so that another session can take it in.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from txstore._commit.datasets import DatasetRules, Side
from txstore._commit.reads import ReadSet
from txstore._commit.rules import Judge
from txstore._draft.changes import Changes, Parcel
from txstore._draft.draft import Draft
from txstore._draft.overlay import Overlay
from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format.records import Node
from txstore._log.state import require_born_since_floor, require_live
from txstore._session.readable import Readable
from txstore._session.states import Origin, Start, WriterState
from txstore._session.writer import Writer
from txstore._tree.connection import Connection

_ID_BYTES = 12


class Fork(Writer):
    """A writer that cannot commit. Programs save its pickles, so its name and its arguments must stay as they are."""

    def __init__(
        self,
        connection: Connection,
        start: Start,
        origin: Origin,
        point: bytes,
        parcels: Sequence[Parcel],
        reads: ReadSet | None,
    ) -> None:
        super().__init__(connection, start, None, reads)
        self.origin, self.point = origin, point
        self._inherited = tuple(parcels)
        self._pid = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Fork, (self.connection, self.start, self.origin, self.point, self.parcels(), self.reads)

    def parcels(self) -> tuple[Parcel, ...]:
        """Return all the fork's changes, after making their chunks and pages durable."""
        with self.lock:
            if self._state is None:
                return self._inherited
            draft = self.gathered().draft
            if draft.latest_changes:
                draft.at_once(lambda trial: self._close_part(trial, {trial.writer.runtime.random_bytes(_ID_BYTES)}))
            return draft.parcels

    def take_in(self, arrivals: Sequence[tuple[Fork, Sequence[Parcel]]]) -> None:
        """Merge related forks into one more parcel, so that a tree reduction does each piece of work once."""
        if any(fork.point != self.point for fork, _ in arrivals):
            raise TxstoreError("Only forks made from the same state of one session can merge each other.")

        def merge_all(draft: Draft) -> None:
            known = draft.merged_parcels
            for _, parcels in arrivals:
                seen = {parcel_id for parcel in parcels for parcel_id in parcel.ids}
                unseen = [parcel.changes for parcel in draft.parcels if not parcel.ids <= seen]
                _merge_parcels(self.connection, draft, parcels, [*unseen, *draft.journal.values()])
            if draft.merged_parcels != known:
                self._close_part(draft, set(draft.merged_parcels - known))

        with self.lock:
            self.parcels()
            self.edit(lambda draft: draft.at_once(merge_all))

    def _close_part(self, draft: Draft, ids: set[bytes]) -> None:
        changes = draft.journal[self.point].compacted(draft.writer)
        draft.writer.flush()
        draft.parcels += (Parcel(frozenset(ids), changes, draft.writer.oldest_birth),)
        draft.merged_parcels |= ids
        draft.journal = {self.point: Changes()}

    def _empty_draft(self, draft: Draft) -> Draft:
        empty = super()._empty_draft(draft)
        empty.journal = {self.point: Changes()}
        return empty

    def _first_state(self) -> WriterState:
        state = super()._first_state()
        _merge_parcels(self.connection, state.draft, self._inherited, [])
        state.draft.parcels, state.draft.journal = self._inherited, {self.point: Changes()}
        return state


def fork_of(writer: Writer) -> Fork:
    """Return a fork that begins with a writer's present contents."""
    reads = None if writer.reads is None else ReadSet()
    if isinstance(writer, Fork):
        return Fork(writer.connection, writer.start, writer.origin, writer.point, writer.parcels(), reads)
    with writer.lock:
        draft = writer.gathered().draft
        # Another session's point stands for that session's state, and ours may have more.
        if not draft.journal or draft.latest_changes or next(reversed(draft.journal)) in draft.unseen:
            draft.journal[draft.writer.runtime.random_bytes(_ID_BYTES)] = Changes()
        return Fork(writer.connection, *writer.publish(), next(reversed(draft.journal)), (), reads)


def merge_forks(writer: Writer, others: Sequence[Readable]) -> None:
    """Take in the changes of all the forks, or if any of them conflict, of none."""
    forks = [other for other in others if isinstance(other, Fork) and other is not writer]
    # A copy of the session itself has already written to its stage, so there is nothing to take from it.
    if any(not isinstance(other, Fork) and other.identity != writer.identity for other in others):
        raise TxstoreError(
            "Only forks can be merged. Send workers session.fork() itself, rather than its store, and return it."
        )
    arrivals = [(fork, fork.parcels()) for fork in forks]
    for arrival in forks:  # first, so that no interrupt leaves their writes in the session without their reads
        if writer.reads is not None and arrival.reads is not None:
            writer.reads.update(arrival.reads)
        if writer.reads is not None and arrival.origin.identity != writer.identity:
            writer.reads.subtrees.add("")  # we cannot know what that session read
    if not isinstance(writer, Fork) and any(arrival.origin.identity != writer.identity for arrival in forks):
        writer.connection.log.refresh()

    def merge_all(draft: Draft) -> None:
        for arrival, parcels in arrivals:
            is_foreign = arrival.origin.identity != writer.identity
            if arrival.point not in draft.journal:
                was_committed = all(parcel.ids <= writer.committed_parcels for parcel in parcels)
                if was_committed and (parcels or not is_foreign):
                    continue
                if not is_foreign:
                    raise TxstoreError(
                        "This fork was made before the last commit or discard. Merge forks into the session that made "
                        "them before it commits, or into a new session on their snapshot."
                    )
                _take_over(writer, draft, arrival)
            since = list(draft.journal.values())[list(draft.journal).index(arrival.point) :]
            if is_foreign:
                _require_not_collected(writer.connection, arrival, parcels)
                since.insert(0, draft.unseen[arrival.point])
            _merge_parcels(writer.connection, draft, parcels, since)

    if isinstance(writer, Fork):
        writer.take_in(arrivals)
    else:
        writer.edit_behind_handles(merge_all)


def _take_over(writer: Writer, draft: Draft, fork: Fork) -> None:
    """Make the changes that another session had when it made a fork, and note that point as if it were ours."""
    origin, base = fork.origin, fork.start.base
    if fork.connection.storage.url != writer.connection.storage.url:
        raise TxstoreError(
            "This fork is of another repository, or of this one under another URL. Open it as the fork did."
        )
    if base != writer.base:
        raise TxstoreError(
            f"This fork belongs to another session, which was on snapshot {base.id}, and this one is on "
            f"{writer.base.id}. Merge it into writable_session(branch, base=fork.snapshot_id)."
        )
    if fork.start.published is not None and origin.changes is None:
        raise TxstoreError("The fork's session had too many uncommitted changes to pass on. Commit before forking.")
    _require_not_collected(writer.connection, fork, ())
    unseen = draft.changes.copy()
    if origin.changes is not None and origin.oldest_birth is not None:
        inherited = Parcel(frozenset({fork.point}), Changes.load(draft.reader, origin.changes), origin.oldest_birth)
        _merge_parcels(writer.connection, draft, [inherited], [unseen])
    draft.unseen, draft.borrowed = draft.unseen | {fork.point: unseen}, draft.borrowed | origin.borrowed
    draft.journal[fork.point] = Changes()


def _require_not_collected(connection: Connection, fork: Fork, parcels: Sequence[Parcel]) -> None:
    """Raise if collection has overtaken a fork.

    The commit would refuse too, but merging reads the fork's pages before that, and those of an old one may be gone.
    """
    state = connection.log.known_state
    require_live(state, fork.start.base, *fork.origin.borrowed)
    for birth in [fork.origin.oldest_birth, *(parcel.oldest_birth for parcel in parcels)]:
        if birth is not None:
            require_born_since_floor(state, birth)


def _merge_parcels(connection: Connection, draft: Draft, parcels: Sequence[Parcel], since: Sequence[Changes]) -> None:
    """Make a fork's changes in a draft, which has had other changes `since` the two parted."""
    new = [parcel for parcel in parcels if not parcel.ids <= draft.merged_parcels]
    ours = [changes.write_set() for changes in since if changes and new]
    theirs = [parcel.changes.write_set() for parcel in new if ours]
    for write_set in theirs:
        judge = Judge(draft.reader, write_set)
        _refuse([conflict for other in ours for conflict in judge.conflicts(other)])

    before = {path: draft.nodes.get(path) for parcel in new if ours for path in parcel.changes.edits}
    for parcel in new:
        draft.writer.adopt(parcel.oldest_birth)
        draft.absorb(parcel.changes)
        draft.merged_parcels |= parcel.ids
    if not ours:
        return

    # Each side's nodes are those of the result, without what the other side did.
    our_nodes = _patched(draft.nodes, before)
    base = _patched(our_nodes, {path: edit.before for each in reversed(since) for path, edit in each.edits.items()})
    their_nodes = _patched(base, {path: edit.result for parcel in new for path, edit in parcel.changes.edits.items()})
    our_side = Side.of_writes(connection, our_nodes, [write for each in ours for write in each.nodes])
    their_side = Side.of_writes(connection, their_nodes, [write for each in theirs for write in each.nodes])
    _refuse(DatasetRules(connection, their_side).conflicts(base, our_side, draft.nodes))


def _patched(nodes: Overlay[Node], changed: dict[str, Node | None]) -> Overlay[Node]:
    patched = Overlay(nodes)
    for path in sorted(changed):
        patched.set(path, changed[path])
    return patched


def _refuse(conflicts: Sequence[Conflict]) -> None:
    if conflicts:
        raise ConflictError(
            "Cannot merge: a fork overlaps another fork, or what the session has written since it was made. "
            "Give each fork whole chunks of its own, and change coordinates and shapes before forking.",
            conflicts,
        )
