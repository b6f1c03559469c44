"""Finds the snapshot that a user means by a branch, a tag, an id, a rev or a time.

A *rev* is a branch, a tag, or an id or unique prefix of one, tried in that order. Any number of `~N` may follow it,
each of which goes back N first parents. Nothing here refuses a snapshot that has expired.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from datetime import datetime

from txstore._errors import NotFoundError, TxstoreError
from txstore._format import names
from txstore._format.entries import Commit, Ref, SetBranch, State
from txstore._log import times
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.hidden_branches import is_hidden, is_stand_in, visible_branches
from txstore._log.history import History
from txstore._log.state import committed_ref, is_live

_NOT_A_BRANCH = " To read a tag or an earlier snapshot, name it as `rev`. To write, make a branch from it."
_LONGEST_NAME = 255
_STEPS_BACK = re.compile(r"(.+?)((?:~[0-9]{0,9})*)", re.DOTALL)
_ID_PREFIX = re.compile(r"[0-9a-f]{1,20}")
# A writer's clock may be a little ahead of the reader's, or the reader may have taken the time a moment ago.
_ABOUT_NOW_NS = 10**9


def check_name(kind: str, name: str, state: State) -> None:
    if problem := name_problem(kind, name, state):
        raise TxstoreError(f"{problem} Choose another.")


def name_problem(kind: str, name: str, state: State) -> str | None:
    """Say why a "branch" or a "tag" cannot have a name, as when one of the other kind has it. None if it can."""
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        return f"A {kind} name must be a string of 1 to {_LONGEST_NAME} characters, not {name!r}."
    if "~" in name or not name.isprintable() or name != name.strip():
        return f"The {kind} name {name!r} may not hold '~', control characters, or spaces at its ends."
    other, taken = ("tag", state.tags) if kind == "branch" else ("branch", state.branches)
    return f"There is a {other} {name!r}, so a {kind} of that name would be ambiguous." if name in taken else None


def branch_tip(state: State, name: str) -> Ref:
    if name not in state.branches or is_hidden(name):
        known = visible_branches(state)
        advice = _NOT_A_BRANCH if name in state.tags or "~" in str(name) else _suggestion(name, known)
        raise NotFoundError(f"There is no branch {name!r}.{advice}")
    return state.branches[name]


def tag_target(state: State, name: str) -> Ref:
    if name not in state.tags:
        raise NotFoundError(f"There is no tag {name!r}.{_suggestion(name, state.tags)}")
    return state.tags[name]


def choose(
    history: History, state: State, branch: str | None, tag: str | None, snapshot_id: str | None, rev: str | None
) -> tuple[Ref, str | None]:
    """Find the snapshot that is named in one of four ways, or with none of them the default branch's tip.

    Return it with the name of the branch, if it was named as a branch's tip, and otherwise with None.
    """
    if sum(name is not None for name in (branch, tag, snapshot_id, rev)) > 1:
        raise TxstoreError("Give only one of branch, tag, snapshot_id and rev.")
    if tag is not None:
        return tag_target(state, tag), None
    if snapshot_id is not None:
        return find_snapshot(history, state, snapshot_id), None
    if rev is not None:
        return resolve(history, state, rev), rev if rev in state.branches else None
    branch = DEFAULT_BRANCH if branch is None else branch
    return branch_tip(state, branch), branch


def resolve(history: History, state: State, rev: str) -> Ref:
    """Find the snapshot that a rev names, such as `main`, `v1~2` or the beginning of an id."""
    match = _STEPS_BACK.fullmatch(rev) if isinstance(rev, str) else None
    if match is None:
        raise NotFoundError(f"{rev!r} is not a branch, tag or snapshot id.")
    name = match[1]
    tip = None if is_hidden(name) else state.branches.get(name)
    ref = tip or state.tags.get(name) or find_snapshot(history, state, name)
    steps = sum(int(count or 1) for count in match[2].split("~")[1:])
    for taken in range(steps):
        parents = history.commit(ref).parents
        if not parents:
            raise NotFoundError(f"There is no snapshot {rev!r}: {name!r} has only {taken} before it.")
        ref = parents[0]
    return ref


def find_snapshot(history: History, state: State, prefix: str) -> Ref:
    """Find the one snapshot whose id begins with a prefix. A partial id takes a search of the whole log.

    If a commit has arrived more than once, the newest counts. A stand-in is not found until it has expired.
    """
    branches = visible_branches(state)
    for ref in (*branches.values(), *state.tags.values()):
        if ref.id == prefix:
            return ref
    found: list[Ref] = []
    if isinstance(prefix, str) and _ID_PREFIX.fullmatch(prefix):
        for entry in history.backwards(state.position):
            committed = committed_ref(entry)
            if committed is None or not committed.id.startswith(prefix) or (found and found[0].id == committed.id):
                continue
            if not (is_stand_in(entry) and is_live(state, entry.position)):
                found.append(committed)
                if len(found) == 2 or len(prefix) == 2 * names.TOKEN_BYTES:
                    break
    if len(found) > 1:
        raise TxstoreError(f"{prefix!r} is ambiguous: it begins {found[0].id} and {found[1].id}. Give more of the id.")
    if not found:
        advice = _suggestion(prefix, [*branches, *state.tags])
        raise NotFoundError(f"There is no branch, tag or snapshot {prefix!r}.{advice}")
    return found[0]


def as_of(history: History, state: State, ref: Ref, branch: str | None, moment: datetime, now: int) -> Ref:
    """Return the snapshot that a branch, which is at `ref` now, was at as of some moment.

    For a moment before the branch was made, imported or first pushed, the log has no moves to undo. Then the answer is
    the nearest first-parent ancestor that existed at that moment, as it is when there is no branch.
    """
    wanted = times.to_ns(moment)
    local, imported, arrived = times.own_times(history, state.position)
    claimed = list(local.values())
    estimates = times.likely_times(claimed, now)
    if abs(claimed[-1] - now) > _ABOUT_NOW_NS and estimates[-1] == now and wanted > now - _ABOUT_NOW_NS:
        wanted = now
    time_of = dict(zip(local, estimates, strict=True)) | imported | arrived
    for entry in history.backwards(state.position if branch else -1):
        action = entry.action
        if not isinstance(action, Commit | SetBranch):
            continue
        moved_branch = action.branch if isinstance(action, Commit) else action.name
        if moved_branch == branch:
            if entry.position in imported:
                break
            if time_of[entry.position] <= wanted:
                return ref
            if action.previous is None or (ref.position in arrived and not history.commit(action.previous).parents):
                break
            ref = action.previous
    while time_of[ref.position] > wanted:
        parents = history.commit(ref).parents
        if not parents:
            created = times.to_datetime(estimates[0]).isoformat()
            raise NotFoundError(
                f"There is no snapshot as of {moment.isoformat()}: the repository dates from {created}."
            )
        ref = parents[0]
    return ref


def _suggestion(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
