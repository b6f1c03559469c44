"""The records of the log, and the marker that says that a place holds a repository.

An *entry* holds one *action*, such as a commit or the creation of a tag, and its number in the log is its *position*.
The *state* is what all the entries so far amount to. `_log/state.py` has each action's conditions and effect.

Two terms serve garbage collection. An object's *birth* is the position of the newest entry that its writer had seen.
The *floor* is the oldest birth that a new snapshot may still bring in, so an older object that nothing uses can safely
be deleted.
"""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal, get_args

import msgspec

from txstore._errors import CorruptionError, TxstoreError
from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.names import SnapshotId
from txstore._format.records import Checksum, Count, Pointer, Record

PROTECTED_BRANCHES = "protected-branches"
"""The feature that writers must know once a branch has been protected."""

_FORMAT_NAME = "txstore"


class Ref(Record, frozen=True):
    """Names a snapshot. Its id and birth give its object's name, and `position` is the entry that committed it."""

    id: SnapshotId
    birth: Count
    position: Count


Operation = Literal["init", "commit", "amend", "merge", "squash", "cherry-pick", "revert", "repack", "clone", "import"]


class TakenIn(Record, frozen=True):
    """The commits whose changes a commit holds though they are not its ancestors. A log need not have them."""

    whole: tuple[SnapshotId, ...]
    """Those that it holds with all their history, as a squash or an amend does."""
    picked: tuple[SnapshotId, ...]
    """Those of which it holds the change alone. A cherry-pick lists its source first."""


class Commit(Record, frozen=True, tag="commit", omit_defaults=True):
    """Adds a snapshot, and moves a branch to it from `previous`, which is None if the branch is new."""

    id: SnapshotId
    birth: Count
    branch: str
    previous: Ref | None
    parents: tuple[Ref, ...]
    borrowed: tuple[Ref, ...]
    """The other snapshots whose objects the new one may use. The log refuses the commit if any has expired."""
    oldest_birth: Count
    """No object that the snapshot brings in, rather than borrows, was born before this."""
    operation: str
    """What made the commit: an `Operation`, or a name that a later version has added."""
    message: str
    author: str
    metadata: bytes
    """The user's metadata, encoded as a JSON object."""
    taken_in: TakenIn | None = None
    """Only a commit that was pushed or pulled has this. Where it was made, `previous` and `borrowed` say the same."""

    @property
    def takes_in_others(self) -> bool:
        """Whether it holds the changes of commits that are not its ancestors."""
        return self.operation in ("amend", "squash", "cherry-pick")


class SetBranch(Record, frozen=True, tag="set-branch"):
    """Creates a branch (no `previous`), moves it, or deletes it (no `target`).

    `fast_forward` says that the branch loses none of its history, other than repacks at its tip.
    """

    name: str
    previous: Ref | None
    target: Ref | None
    fast_forward: bool = False


class CreateTag(Record, frozen=True, tag="create-tag"):
    """Creates a tag. Its name must never have been a tag's before, so that a tag cannot move."""

    name: str
    target: Ref


class DeleteTag(Record, frozen=True, tag="delete-tag"):
    """Deletes a tag, which must be at `previous`, and records its name so that it is not used again."""

    name: str
    previous: Ref


PositionRange = tuple[Count, Count]
"""The log positions from the first number up to, but not including, the second."""


class Collect(Record, frozen=True, tag="collect"):
    """Sets the floor, expires the snapshots at some positions, and drops leases that have run out.

    It deletes nothing itself. A collector appends it first, so that no later entry can use what is then deleted.
    """

    floor: Count
    expired: tuple[PositionRange, ...] = ()
    lapsed_leases: tuple[str, ...] = ()


class TakeLease(Record, frozen=True, tag="take-lease"):
    """Takes a lease, which keeps the floor at or below `hold`. Taking it again with the same id renews it."""

    id: str
    hold: Count
    duration_ns: Count
    renewal: bool = False


class ReleaseLease(Record, frozen=True, tag="release-lease"):
    """Ends a lease. If there is none with this id, the entry does nothing."""

    id: str


class Relocate(Record, frozen=True, tag="relocate"):
    """Says that the sources below one prefix of URLs are now below another.

    `stamps` points to the top page of a table from each new URL to its `Restamp`. `oldest_birth` is that of the table's
    pages.
    """

    old_prefix: str
    new_prefix: str
    stamps: Pointer
    oldest_birth: Count


class Protection(Record, frozen=True):
    """Sets a branch's protection or, if it `is_protected` no longer, lifts it."""

    branch: str
    is_protected: bool
    checks: bytes | None
    """The checks that the branch must pass from here on, encoded as a JSON object."""


class Require(Record, frozen=True, tag="require"):
    """Names features that all readers, or only writers, must know from here on.

    It carries any change of `protection` too. An action of its own would stop readers that do not know it.
    """

    of_readers: tuple[str, ...]
    of_writers: tuple[str, ...]
    protection: Protection | None = None


Action = Commit | SetBranch | CreateTag | DeleteTag | Collect | TakeLease | ReleaseLease | Relocate | Require


Position = Annotated[int, msgspec.Meta(ge=0, lt=10**10)]


class Entry(Record, frozen=True):
    """One step of the log: an action, with what ties it to its place.

    `transaction` is random, so that a writer who reads an entry back can tell its own from an equal one.
    `previous_checksum` is that of the entry before. `time_ns` is only what the writer's clock said.
    """

    position: Position
    transaction: bytes
    previous_checksum: Checksum
    time_ns: Count
    action: Action


class HeldLease(Record, frozen=True):
    """A lease as the state records it."""

    hold: Count
    duration_ns: Count
    renewed_at: Count
    """The position of the entry that last took or renewed it. Its duration counts from that entry's time."""


class State(Record, frozen=True):
    """What all the entries up to and including `position` amount to. `State()` is the state before entry 0."""

    position: int = -1
    checksum: Checksum = 0
    branches: dict[str, Ref] = {}  # noqa: RUF012 (msgspec copies these defaults)
    tags: dict[str, Ref] = {}  # noqa: RUF012
    deleted_tags: tuple[str, ...] = ()
    floor: Count = 0
    expired: tuple[PositionRange, ...] = ()
    leases: dict[str, HeldLease] = {}  # noqa: RUF012
    relocations: tuple[Relocate, ...] = ()
    reader_features: tuple[str, ...] = ()
    writer_features: tuple[str, ...] = ()
    protected: dict[str, Count | None] | None = None
    """Each protected branch, with the position of the entry that has its checks if it has any.

    It is None until a branch is first protected.
    """

    @property
    def as_stored(self) -> tuple[Any, ...]:
        """Its fields as a hint or a checkpoint has them. `protected` is left out until it is used."""
        fields = msgspec.structs.astuple(self)
        return fields[:-1] if self.protected is None else fields

    @property
    def is_whole(self) -> bool:
        """False for a copy that was stored by a client which does not know of protection, and so has dropped it."""
        return self.protected is not None or PROTECTED_BRANCHES not in self.writer_features


class Hint(Record, frozen=True):
    """Where the log ended when a writer last looked, which saves a reader the search. It may be stale.

    `state` is the state at that position, or None if it was too large to include.
    """

    position: Position
    state: State | None


class Segment(Record, frozen=True):
    """A copy of consecutive entries in one object. `repository` is the id of the repository whose log they are from."""

    repository: str
    entries: list[Entry]


def decode_entry(data: bytes | memoryview, where: str) -> Entry:
    """Decode a stored entry. An action that this version does not know asks for an upgrade, and is not damage."""
    try:
        entry: Entry = envelope.decode(Kind.ENTRY, Entry, data, where)
    except CorruptionError:
        fields = envelope.decode(Kind.ENTRY, tuple[Any, Any, Any, Any, list[Any]], data, where)
        tag = next(iter(fields[4]), None)
        if isinstance(tag, str) and tag not in (action.__struct_config__.tag for action in get_args(Action)):
            raise TxstoreError(f"{where} holds the unknown action {tag!r}. Upgrade txstore.") from None
        raise
    return entry


def encode_marker(repository_id: str) -> bytes:
    return json.dumps({"format": _FORMAT_NAME, "version": envelope.VERSION, "id": repository_id}).encode() + b"\n"


def decode_marker(data: bytes | memoryview, where: str) -> str:
    """Return the repository's id from its marker. Raise if that is damaged, or of another format version."""
    try:
        marker = msgspec.json.decode(data, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise envelope.damaged(where, "it is not a JSON object") from None
    if marker.get("format") != _FORMAT_NAME or "version" not in marker:
        raise envelope.damaged(where, "it does not name the txstore format and its version")
    if marker["version"] != envelope.VERSION:
        raise TxstoreError(
            f"{where} declares format version {marker['version']!r}, and this txstore reads version "
            f"{envelope.VERSION}. Upgrade txstore."
        )
    if not isinstance(marker.get("id"), str):
        raise envelope.damaged(where, "it has no repository id")
    return str(marker["id"])
