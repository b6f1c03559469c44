"""Decides which branches and tags a transfer sets, and refuses it before anything is sent if it could not set them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from txstore._errors import ConflictError, SessionExpiredError, TxstoreError
from txstore._format.entries import Ref, State
from txstore._log import graph, revisions
from txstore._log.hidden_branches import visible_branches
from txstore._log.history import History
from txstore._log.state import is_live
from txstore._storage.urls import Url
from txstore._sync.inventory import Inventory
from txstore._tables import subject
from txstore._tree.connection import Connection


class End(NamedTuple):
    """The sender or the receiver, with the state from which an attempt at a transfer began."""

    connection: Connection
    state: State

    @property
    def history(self) -> History:
        return self.connection.history

    @property
    def name(self) -> str:
        return Url(self.connection.storage.url).without_secrets

    def is_live(self, ref: Ref) -> bool:
        return is_live(self.state, ref.position)


@dataclass
class Scope:
    """The branches and the new tags of a transfer, with the sender's refs."""

    branches: dict[str, Ref]
    tags: dict[str, Ref] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    twins: dict[str, Ref] = field(default_factory=dict)
    """For a commit that the receiver has repacked at a branch's tip, that tip. It reads the same."""

    @property
    def tips(self) -> list[Ref]:
        return [*self.branches.values(), *self.tags.values()]


def chosen_branches(state: State, branch: str | None) -> dict[str, Ref]:
    """Return the tip of one branch, or with None those of all."""
    return visible_branches(state) if branch is None else {branch: revisions.branch_tip(state, branch)}


def scope_of(sender: End, receiver: End, inventory: Inventory, branch: str | None, *, may_merge: bool) -> Scope:
    """Return what to set on the receiver, and settle its history in the inventory. The two must be related."""
    scope = Scope(chosen_branches(sender.state, branch))
    for name, tip in scope.branches.items():
        _require_name("branch", name, receiver)
        ours = receiver.state.branches.get(name)
        _check_branch(name, tip, receiver, inventory, may_merge=may_merge)
        if ours is not None:
            scope.twins |= dict.fromkeys((ref.id for ref in graph.before_repacks(receiver.history, ours)), ours)

    for name, target in _other_tags(sender, receiver, scope.branches.values() if branch is not None else None):
        if name in receiver.state.tags:
            raise tag_differs(name, target.id, receiver.state.tags[name], receiver)
        if name in receiver.state.deleted_tags:
            scope.notes.append(f"The tag {name!r} was left out, as {receiver.name} has deleted a tag of that name.")
        elif (found := inventory.find(target)) and not receiver.is_live(found):
            scope.notes.append(f"The tag {name!r} was left out, as its snapshot has expired in {receiver.name}.")
        else:
            _require_name("tag", name, receiver)
            scope.tags[name] = target
    return scope


def has_other_commits(name: str, tip: Ref, receiver: End) -> ConflictError:
    words = subject(receiver.history.commit(tip).message)[:80]
    return ConflictError(
        f"Cannot push {name!r}: in {receiver.name} that branch has other commits, up to {tip.id} ({words!r}). "
        "Pull them, and then push again."
    )


def tag_differs(name: str, snapshot_id: str, theirs: Ref, receiver: End) -> ConflictError:
    return ConflictError(
        f"Cannot transfer the tag {name!r}: it names {snapshot_id}, but in {receiver.name} it names {theirs.id}. "
        "Tags never move. On one side, give that snapshot a tag of another name, and delete this one."
    )


def _check_branch(name: str, tip: Ref, receiver: End, inventory: Inventory, *, may_merge: bool) -> None:
    """Refuse a branch that the receiver could not bring to the sender's tip."""
    ours, found = receiver.state.branches.get(name), inventory.find(tip)
    if ours and not may_merge and not graph.is_behind(receiver.history, ours, inventory.newest_shared(tip)):
        raise has_other_commits(name, ours, receiver)
    if found and not receiver.is_live(found) and not (ours and graph.is_ancestor(receiver.history, found, [ours])):
        raise SessionExpiredError(
            f"Cannot transfer the branch {name!r}: it is at {tip.id}, which has expired in {receiver.name}. "
            "It can be transferred once it has a commit of its own."
        )


def _other_tags(sender: End, receiver: End, tips: Collection[Ref] | None) -> Iterator[tuple[str, Ref]]:
    """Yield the sender's tags that the receiver does not have alike. With `tips`, only those in their history."""
    theirs = {name: target.id for name, target in receiver.state.tags.items()}
    others = {name: target for name, target in sender.state.tags.items() if theirs.get(name) != target.id}
    wanted = set(others.values())
    if wanted and tips is not None:
        oldest = min(target.position for target in wanted)
        walk = graph.ancestry_until(sender.history, tips, lambda ref: ref.position < oldest)
        wanted = {ref for ref, _ in walk if ref in wanted}
    return ((name, target) for name, target in sorted(others.items()) if target in wanted)


def _require_name(kind: str, name: str, receiver: End) -> None:
    if problem := revisions.name_problem(kind, name, receiver.state):
        raise TxstoreError(f"Cannot transfer the {kind} {name!r} to {receiver.name}. {problem} Rename one of them.")
