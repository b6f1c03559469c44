"""Turning changes into a snapshot on a branch, rebasing them if the branch has moved."""

from __future__ import annotations

import getpass
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from txstore._commit.reads import ReadSet
from txstore._commit.resolving import OnConflict, give_way, require_resolved
from txstore._commit.rules import Judge
from txstore._draft.changes import Changes
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Action, Commit, Operation, Ref, State
from txstore._format.envelope import Kind
from txstore._format.records import NodeWrite, Roots, Snapshot, WriteSet
from txstore._log import graph
from txstore._log.state import require_born_since_floor, require_live
from txstore._objects.writer import ObjectWriter
from txstore._tree.connection import Connection

_LARGEST_DESCRIPTION_BYTES = 1 << 20

Proposer = Callable[[State], Action | None]


class Description(NamedTuple):
    operation: Operation
    message: str
    author: str
    metadata: bytes

    @classmethod
    def of(
        cls, operation: Operation, message: str, metadata: Mapping[str, Any] | None = None, author: str | None = None
    ) -> Description:
        if not isinstance(message, str) or not isinstance(author, str | None):
            raise TxstoreError(f"A commit's message and author must be strings, not {message!r} and {author!r}.")
        try:
            encoded = json.dumps(dict(metadata or {}), default=_plain).encode()
        except (TypeError, ValueError) as error:
            raise TxstoreError(f"A commit's metadata must be a mapping that JSON can hold: {error}.") from None
        if len(message) + len(encoded) + len(author or "") > _LARGEST_DESCRIPTION_BYTES:
            raise TxstoreError("A commit's message and metadata are over 1 MiB. Keep large data in the store itself.")
        return cls(operation, message, author or default_author(), encoded)


def default_author() -> str:
    try:
        return os.environ.get("TXSTORE_AUTHOR") or getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return ""


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def store_snapshot(
    writer: ObjectWriter,
    roots: Roots,
    write_set: WriteSet,
    description: Description,
    *,
    branch: str,
    tip: Ref,
    parents: Sequence[Ref],
    borrowed: Sequence[Ref] = (),
) -> Commit:
    """Make a snapshot and all that it needs durable, and return the action that would put it on the branch."""
    snapshot_id, birth = writer.runtime.random_bytes(names.TOKEN_BYTES).hex(), writer.new_birth()
    snapshot = Snapshot(snapshot_id, roots, writer.link(envelope.encode(Kind.WRITE_SET, write_set)))
    data = envelope.encode(Kind.SNAPSHOT, snapshot)
    writer.upload(names.snapshot(snapshot_id, birth), data)
    writer.flush()
    writer.reader.remember(snapshot_id, snapshot, data)
    used = tuple(dict.fromkeys([tip, *borrowed]))
    return Commit(snapshot_id, birth, branch, tip, tuple(parents), used, writer.oldest_birth, *description)


def once_per_tip(find_tip: Callable[[State], Ref], propose: Callable[[State, Ref], Action | None]) -> Proposer:
    """A proposer that does its work again only if the branch moves, so losing a slot to another branch is cheap."""
    latest: dict[Ref, Action | None] = {}

    def proposer(state: State) -> Action | None:
        tip = find_tip(state)
        if tip not in latest:
            latest.clear()
            latest[tip] = propose(state, tip)
        return latest[tip]

    return proposer


def write_set_of(connection: Connection, ref: Ref) -> WriteSet:
    link = connection.reader.snapshot(ref).write_set
    write_set: WriteSet = connection.reader.record(link, Kind.WRITE_SET, WriteSet)
    return write_set


class Committer:
    """One commit of a session, over however many attempts it takes."""

    def __init__(
        self,
        connection: Connection,
        draft: Draft,
        base: Ref,
        branch: str,
        description: Description,
        on_conflict: OnConflict,
        reads: ReadSet | None,
    ) -> None:
        self._connection = connection
        self._writer = draft.writer
        self._base = base
        self._branch = branch
        self._description = description
        self._on_conflict = on_conflict
        self._reads = reads
        self._changes = draft.changes.compacted(draft.writer)
        self._write_set = self._changes.write_set()
        self._judged: dict[Ref, list[Conflict]] = {}
        self.rebased_over: list[NodeWrite] = []
        self.propose = once_per_tip(self._find_tip, self._propose_on)

    def _find_tip(self, state: State) -> Ref:
        require_born_since_floor(state, self._writer.oldest_birth)
        if self._branch not in state.branches:
            raise ConflictError(f"Cannot commit: the branch {self._branch!r} has been deleted. Create it again first.")
        require_live(state, self._base)
        return state.branches[self._branch]

    def _propose_on(self, state: State, tip: Ref) -> Commit:
        changes = self._changes if tip == self._base else self._rebased(state, tip)
        write_set = self._write_set if changes is self._changes else changes.write_set()
        parents: Sequence[Ref] = [tip]
        if self._description.operation == "amend":
            earlier = write_set_of(self._connection, tip)
            write_set = WriteSet(earlier.nodes + write_set.nodes, tuple(sorted({*earlier.keys, *write_set.keys})))
            parents = self._connection.history.commit(tip).parents
            if not parents:
                raise TxstoreError("The empty first snapshot cannot be amended. Commit instead.")
        draft = Draft(self._connection.tree(tip), self._writer)
        draft.absorb(changes)
        roots = draft.build(quickly=tip != self._base)
        return store_snapshot(
            self._writer,
            roots,
            write_set,
            self._description,
            branch=self._branch,
            tip=tip,
            parents=parents,
            borrowed=[self._base],
        )

    def _rebased(self, state: State, tip: Ref) -> Changes:
        connection = self._connection
        if self._description.operation == "amend":
            raise ConflictError(f"Cannot amend {self._base.id}: it is no longer the tip of {self._branch!r}.")
        line = graph.commits_since(connection.history, self._base, tip)
        if line is None:
            raise ConflictError(
                f"Cannot commit: {self._branch!r} was reset, amended or fast-forwarded, and no longer follows directly "
                f"from {self._base.id}, where this session began. Make the changes again in a new session."
            )
        require_live(state, *line)
        judge = Judge(connection.reader, self._write_set)
        new = [ref for ref in line if ref not in self._judged]
        for ref, theirs in zip(
            new, connection.storage.map(lambda ref: write_set_of(connection, ref), new), strict=True
        ):
            self._judged[ref] = judge.conflicts(theirs)
            self.rebased_over += theirs.nodes
        conflicts = [conflict for ref in line for conflict in self._judged[ref]]
        if self._reads is not None:
            conflicts += self._reads.conflicts(connection.comparer, connection.tree(self._base), connection.tree(tip))
        require_resolved(
            list(dict.fromkeys(conflicts)),
            self._on_conflict,
            f"Cannot commit: these changes conflict with newer commits on {self._branch!r}",
            "Make them again in a new session, or let run_transaction do that.",
        )
        changes = self._changes
        for ref in line:
            if self._judged[ref] and self._on_conflict == "theirs":
                changes = give_way(changes, write_set_of(connection, ref), self._writer)
        return changes
