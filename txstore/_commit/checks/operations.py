"""Sets and lifts a branch's protection, and checks a snapshot on request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from txstore._errors import CheckError, CheckFailure, Message, Option, TxstoreError, Wording
from txstore._format.entries import Action, Protection, Ref, State
from txstore._log import protection, revisions
from txstore._log.bootstrap import DEFAULT_BRANCH
from txstore._log.log import Log
from txstore._log.state import is_live, require_live
from txstore._model.checks import Checks
from txstore._runtime import Progress
from txstore._tree.connection import Connection

if TYPE_CHECKING:
    from txstore._commit.checks.checker import Checker


@dataclass(frozen=True)
class CheckReport:
    """What `Repository.check` found in a snapshot. It is false if anything failed.

    `branch` is the one whose checks were run, or None if they were given.
    """

    failures: list[CheckFailure]
    snapshot_id: str
    branch: str | None

    @property
    def ok(self) -> bool:
        """Whether there are no failures."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok


def protect(connection: Connection, branch: str, given: object, progress: Progress) -> None:
    """Protect a branch, if its tip passes the checks. With none given, it keeps any that it has."""
    checks = None if given is None else Checks.given(given)
    encoded = checks.encode() if checks else None
    reader = connection.without_caches()  # so that a source which has gone is noticed
    passed: list[Ref] = []

    def propose(state: State) -> Action | None:
        tip = revisions.branch_tip(state, branch)
        stored = protection.stored_checks(connection.history, state, branch)
        if protection.is_protected(state, branch) and (checks is None or encoded == stored):
            return None
        if checks and tip not in passed:  # if the branch has moved meanwhile, only what is new is read
            earlier = [ref for ref in passed if is_live(state, ref.position)]
            if failures := _checker(reader, checks, progress).failures(reader.tree(tip).nodes, passed=earlier):
                raise CheckError(f"Cannot protect {branch!r} with these checks, which it fails already:", failures)
            passed[:] = [tip]
        return protection.action_for(state, Protection(branch, True, encoded))

    connection.log.append(propose)


def unprotect(log: Log, branch: str) -> None:
    def propose(state: State) -> Action | None:
        revisions.branch_tip(state, branch)
        is_due = protection.is_protected(state, branch)
        return protection.action_for(state, Protection(branch, False, None)) if is_due else None

    log.append(propose)


def list_protected(log: Log) -> dict[str, dict[str, Any]]:
    state = log.refresh()
    return {name: _checks_of(log, state, name).as_mapping() for name in protection.protected_branches(state)}


def check(
    connection: Connection, rev: str, given: object, branch: str | None, progress: Progress, *, changes_only: bool
) -> CheckReport:
    """Run the checks that are given on a rev, or else those of a branch, which it is then compared with."""
    if given is not None and (branch is not None or changes_only):
        others = Message(Option("branch"), " or ", Option("changes_only"))
        raise TxstoreError(
            Message("Checks that are given belong to no branch, so they cannot be used with ", others, ".")
        )
    connection = connection.without_caches()
    state = connection.log.refresh()
    ref = revisions.resolve(connection.history, state, rev)
    require_live(state, ref)

    branch = _checked_branch(state, rev, branch) if given is None else None
    checks = Checks.given(given) if branch is None else _checks_of(connection.log, state, branch)
    if not checks:
        raise TxstoreError("There are no checks to run. Name an array or a dimension in them.")
    tip = None if branch is None else state.branches[branch]
    with connection.explaining(ref, tip or ref):
        failures = _checker(connection, checks, progress).failures(
            connection.tree(ref).nodes,
            like=tip,
            passed=[tip] if tip and changes_only else [],
            now_ns=connection.runtime.now_ns(),
        )
    return CheckReport(failures, ref.id, branch)


def _checked_branch(state: State, rev: str, named: str | None) -> str:
    """Return the branch whose checks apply to a rev: the one that is named, or else its own, or else `main`."""
    if named is not None:
        revisions.branch_tip(state, named)
    candidates = list(dict.fromkeys([rev.partition("~")[0], DEFAULT_BRANCH] if named is None else [named]))
    if found := next((name for name in candidates if protection.has_checks(state, name)), None):
        return found
    lacking = " or ".join(repr(name) for name in candidates if name in state.branches)
    other = next((name for name in protection.protected_branches(state) if protection.has_checks(state, name)), None)
    way_out = (
        Message("take another branch's with ", Option("branch", other))
        if other
        else Message("set them with ", Wording("protect", "`txstore protect`"))
    )
    raise TxstoreError(
        Message(f"There are no checks on {lacking}. Give some with ", Option("checks"), ", or ", way_out, ".")
    )


def _checks_of(log: Log, state: State, branch: str) -> Checks:
    stored = protection.stored_checks(log.history, state, branch)
    return Checks() if stored is None else Checks.decode(stored, branch)


def _checker(connection: Connection, checks: Checks, progress: Progress) -> Checker:
    from txstore._commit.checks.checker import Checker  # it needs zarr, which is slow to import

    return Checker(connection, checks, progress)
