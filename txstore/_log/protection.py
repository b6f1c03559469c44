"""What the log knows of protected branches.

A *protected* branch only gains commits: it cannot be reset, amended or deleted. It may have *checks* too, and then it
moves only to snapshots that pass them. The log holds checks as bytes, and `_commit/checks` runs them.
"""

from __future__ import annotations

from typing import NamedTuple

from txstore._errors import CheckError, Message, Wording
from txstore._format import envelope, names
from txstore._format.entries import PROTECTED_BRANCHES, Action, Commit, Protection, Ref, Require, SetBranch, State
from txstore._log.history import History


class CheckedMove(NamedTuple):
    """A branch that has checks, and the snapshot to which an action would move it."""

    branch: str
    target: Ref


def protected_branches(state: State) -> list[str]:
    return sorted(state.protected or ())


def is_protected(state: State, branch: str) -> bool:
    return branch in (state.protected or ())


def checks_position(state: State, branch: str) -> int | None:
    """Return the position of the entry that set a branch's checks, or None if it has none."""
    return state.protected.get(branch) if state.protected else None


def has_checks(state: State, branch: str) -> bool:
    return checks_position(state, branch) is not None


def stored_checks(history: History, state: State, branch: str) -> bytes | None:
    """Return a branch's checks as they are stored, or None if it has none."""
    if (position := checks_position(state, branch)) is None:
        return None
    action = history.entry(position).action
    if not (isinstance(action, Require) and action.protection and action.protection.checks):
        raise envelope.damaged(names.entry(position), f"it does not hold the checks of {branch!r}")
    return action.protection.checks


def action_for(state: State, protection: Protection) -> Require:
    """Return the action that makes a change of protection. The first also shuts out writers that do not know of it."""
    features = () if PROTECTED_BRANCHES in state.writer_features else (PROTECTED_BRANCHES,)
    return Require((), features, protection)


def checked_move(state: State, action: Action) -> CheckedMove | None:
    """Return what must be checked before an action may follow a state, or None if nothing must."""
    if isinstance(action, Commit) and has_checks(state, action.branch):
        return CheckedMove(action.branch, Ref(action.id, action.birth, state.position + 1))
    if isinstance(action, SetBranch) and action.target and has_checks(state, action.name):
        return CheckedMove(action.name, action.target)
    return None


def require_history_kept(state: State, action: Commit | SetBranch) -> None:
    """Refuse an action that would take commits from a protected branch.

    A commit with no parents is let through. It is how a first push replaces the empty first snapshot with its own.
    """
    branch = action.branch if isinstance(action, Commit) else action.name
    if action.previous is None or not is_protected(state, branch):
        return
    if isinstance(action, Commit):
        if action.parents and action.parents[0] != action.previous:
            raise _refusal("amend", branch, "Make a new commit instead")
    elif action.target is None:
        raise _refusal("delete", branch, "Check the name")
    elif not action.fast_forward:
        raise _refusal("reset", branch, "Revert the commits that you want undone, merge those that you want added")


def _refusal(verb: str, branch: str, way_out: str) -> CheckError:
    unprotect = Wording("unprotect", "`txstore unprotect`")
    return CheckError(
        Message(
            f"Cannot {verb} {branch!r}, which is protected. {way_out}, or lift the protection with ", unprotect, "."
        )
    )
