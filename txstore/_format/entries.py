"""The records of the log."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal, get_args

import msgspec

from txstore._errors import CorruptionError, TxstoreError
from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.names import SnapshotId
from txstore._format.records import Checksum, Count, Pointer, Record

_FORMAT_NAME = "txstore"


class Ref(Record, frozen=True):
    """A snapshot: its id and birth, which name its object, and the position of the entry that committed it."""

    id: SnapshotId
    birth: Count
    position: Count


Operation = Literal["init", "commit", "amend", "merge", "squash", "cherry-pick", "revert", "repack", "clone", "import"]


class Commit(Record, frozen=True, tag="commit"):
    """Adds a snapshot, and moves a branch to it from `previous`."""

    id: SnapshotId
    birth: Count
    branch: str
    previous: Ref | None
    parents: tuple[Ref, ...]
    borrowed: tuple[Ref, ...]
    """Other snapshots whose objects the new one may use."""
    oldest_birth: Count
    """Of the objects that it brings in."""
    operation: str
    """An Operation, or one that a later version has added."""
    message: str
    author: str
    metadata: bytes
    """A JSON object."""


class SetBranch(Record, frozen=True, tag="set-branch"):
    """Creates a branch (no `previous`), moves it, or deletes it (no `target`)."""

    name: str
    previous: Ref | None
    target: Ref | None
    fast_forward: bool = False


class CreateTag(Record, frozen=True, tag="create-tag"):
    name: str
    target: Ref


class DeleteTag(Record, frozen=True, tag="delete-tag"):
    name: str
    previous: Ref


PositionRange = tuple[Count, Count]
"""From the first position up to, but not including, the second."""


class Collect(Record, frozen=True, tag="collect"):
    floor: Count
    expired: tuple[PositionRange, ...] = ()
    lapsed_leases: tuple[str, ...] = ()


class TakeLease(Record, frozen=True, tag="take-lease"):
    """Keeps the floor at or below `hold`. Taken again with the same id, it is renewed."""

    id: str
    hold: Count
    duration_ns: Count
    renewal: bool = False


class ReleaseLease(Record, frozen=True, tag="release-lease"):
    id: str


class Relocate(Record, frozen=True, tag="relocate"):
    """Maps a prefix of sources' URLs. `stamps` is the top page of a table from new URL to Restamp."""

    old_prefix: str
    new_prefix: str
    stamps: Pointer
    oldest_birth: Count


class Require(Record, frozen=True, tag="require"):
    """Names features that all readers, or only writers, must know from here on."""

    of_readers: tuple[str, ...]
    of_writers: tuple[str, ...]


Action = Commit | SetBranch | CreateTag | DeleteTag | Collect | TakeLease | ReleaseLease | Relocate | Require


Position = Annotated[int, msgspec.Meta(ge=0, lt=10**10)]


class Entry(Record, frozen=True):
    position: Position
    transaction: bytes
    previous_checksum: Checksum
    time_ns: Count
    action: Action


class HeldLease(Record, frozen=True):
    hold: Count
    duration_ns: Count
    renewed_at: Count
    """A log position."""


class State(Record, frozen=True):
    """What all the entries up to and including `position` amount to."""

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


class Hint(Record, frozen=True):
    position: Position
    state: State | None


class Segment(Record, frozen=True):
    repository: str
    entries: list[Entry]


def decode_entry(data: bytes | memoryview, where: str) -> Entry:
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
    """The repository's id."""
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
