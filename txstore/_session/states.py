"""The states of a session's writer. It is always in exactly one, and moves to the next by a single assignment.

| State   | Meaning                                              | Before anything but a read                    |
|---------|------------------------------------------------------|-----------------------------------------------|
| Open    | Changes go into the draft.                           |                                               |
| Staged  | Copies in other processes may be at work, so single  | Unless it sets or deletes keys, the stage is  |
|         | keys are read and written through a stage.           | closed and gathered into the draft: Open.     |
| Unknown | An entry was sent, and we did not learn of its fate. | The log is asked: Open, on the new snapshot   |
|         |                                                      | if it landed, and with the draft if not.      |

Pickling leads from Open to Staged. `commit` leads from Open to Unknown, and on to Open unless it is cut short.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from txstore._draft.draft import Draft
from txstore._format.entries import Ref
from txstore._format.records import Link
from txstore._log.log import Attempt
from txstore._session.staging import Stage
from txstore._session.stale import Hazard
from txstore._tree.tree import StoredTree


class Start(NamedTuple):
    """What a session's contents begin as: a snapshot, or what a session on that snapshot has published."""

    base: Ref
    published: str | None = None


class Origin(NamedTuple):
    """What another session must know, to take in the forks of one that has ended."""

    identity: bytes
    changes: Link | None = None
    """The page that lists the session's uncommitted changes. None if it had none, or too many to pass on."""
    oldest_birth: int | None = None
    borrowed: frozenset[Ref] = frozenset()


@dataclass(frozen=True)
class Open:
    """Changes go into the draft."""

    base: Ref
    draft: Draft
    closed_stage: Stage | None = None
    """The stage that was last gathered. Copies may go on reading it until the contents change."""


@dataclass(frozen=True)
class Staged:
    """Single keys are read and written through a stage, which copies in other processes share."""

    base: Ref
    draft: Draft
    stage: Stage


@dataclass(frozen=True)
class Unknown:
    """An entry was sent, and its fate is not known.

    This holds all that is needed to go on either way, so that nothing can fail once the entry has landed.
    """

    base: Ref
    draft: Draft
    closed_stage: Stage | None
    attempt: Attempt
    tree: StoredTree
    hazards: dict[str, Hazard]


WriterState = Open | Staged | Unknown
