"""The last step of every kind of commit: storing a snapshot, and making the action that describes it for the log."""

from __future__ import annotations

import getpass
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from txstore._errors import TxstoreError
from txstore._format import envelope, names
from txstore._format.entries import Action, Commit, Operation, Ref, State
from txstore._format.envelope import Kind
from txstore._format.records import Roots, Snapshot, WriteSet
from txstore._objects.writer import ObjectWriter

_LARGEST_DESCRIPTION_BYTES = 1 << 20

Proposer = Callable[[State], Action | None]
"""What `Log.append` calls: it makes an action for a state, or None if there is nothing to do."""


class Description(NamedTuple):
    """What a commit says about itself. The fields are the last four of `Commit`, in the same order."""

    operation: Operation
    message: str
    author: str
    metadata: bytes

    @classmethod
    def of(
        cls, operation: Operation, message: str, metadata: Mapping[str, Any] | None = None, author: str | None = None
    ) -> Description:
        """Check what a user gave, encode the metadata as JSON, and fill in the default author."""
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
    """Return TXSTORE_AUTHOR, or else the user's login name, or else an empty string."""
    try:
        return os.environ.get("TXSTORE_AUTHOR") or getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return ""


def _plain(value: Any) -> Any:
    """Turn a NumPy scalar or array into what JSON can hold."""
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
    tip: Ref | None,
    parents: Sequence[Ref],
    borrowed: Sequence[Ref] = (),
) -> Commit:
    """Make a snapshot and all that it needs durable, and return the action that would put it on the branch."""
    snapshot_id, birth = writer.runtime.random_bytes(names.TOKEN_BYTES).hex(), writer.new_birth()
    snapshot = Snapshot(snapshot_id, roots, writer.link(envelope.encode(Kind.WRITE_SET, write_set)))
    data = envelope.encode(Kind.SNAPSHOT, snapshot)
    name = names.snapshot(snapshot_id, birth)
    writer.upload(name, data)
    writer.flush()
    writer.reader.remember(name, snapshot, data)
    used = tuple(dict.fromkeys([tip, *borrowed] if tip else borrowed))
    return Commit(snapshot_id, birth, branch, tip, tuple(parents), used, writer.oldest_birth, *description)


def once_per_tip(find_tip: Callable[[State], Ref], propose: Callable[[State, Ref], Action | None]) -> Proposer:
    """Return a proposer that calls `propose` again only if the branch has moved.

    So losing a slot to a commit on another branch is cheap: the same action is offered again.
    """
    latest: dict[Ref, Action | None] = {}

    def proposer(state: State) -> Action | None:
        tip = find_tip(state)
        if tip not in latest:
            latest.clear()
            latest[tip] = propose(state, tip)
        return latest[tip]

    return proposer
