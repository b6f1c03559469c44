"""Creates, moves and deletes branches and tags. Each change is one entry in the log."""

from __future__ import annotations

from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format.entries import Action, CreateTag, DeleteTag, SetBranch, State
from txstore._log import revisions
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.log import Log


def create_branch(log: Log, name: str, rev: str) -> None:
    def propose(state: State) -> Action:
        revisions.check_name("branch", name, state)
        return SetBranch(name, None, revisions.resolve(log.history, state, rev))

    log.append(propose)


def reset_branch(log: Log, name: str, rev: str, expected_id: str | None) -> None:
    """Move a branch to a rev. With `expected_id`, refuse unless the id of the branch's tip begins with that."""
    target = revisions.resolve(log.history, log.refresh(), rev)  # once, or `main~1` could come to mean another

    def propose(state: State) -> Action | None:
        tip = revisions.branch_tip(state, name)
        if expected_id is not None and not (expected_id and tip.id.startswith(expected_id)):
            moved = Conflict("", "branch", f"{name!r} is at {tip.id}, not {expected_id}")
            raise ConflictError(f"Cannot reset {name!r}, which has moved. Look at its log, and try again.", [moved])
        return None if tip == target else SetBranch(name, tip, target)

    log.append(propose)


def delete_branch(log: Log, name: str) -> None:
    if name == DEFAULT_BRANCH:
        raise TxstoreError(f"The branch {name!r} cannot be deleted, as readers open it by default. Reset it instead.")
    log.append(lambda state: SetBranch(name, revisions.branch_tip(state, name), None))


def create_tag(log: Log, name: str, rev: str) -> None:
    def propose(state: State) -> Action:
        revisions.check_name("tag", name, state)
        return CreateTag(name, revisions.resolve(log.history, state, rev))

    log.append(propose)


def delete_tag(log: Log, name: str) -> None:
    log.append(lambda state: DeleteTag(name, revisions.tag_target(state, name)))
