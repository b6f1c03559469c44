"""Whether a snapshot would merge into a branch, and pass its checks. A comparison loads this last."""

from __future__ import annotations

from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TYPE_CHECKING

from txstore._api.histories import divergence
from txstore._api.info import checks_in_words
from txstore._errors import CheckError, CheckFailure, ConflictError, without_secrets
from txstore._format.documents import canonical
from txstore._serve.failures import PageError, log
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site

if TYPE_CHECKING:
    from txstore import Repository

_PATIENCE_SECONDS = 10
_MOST_LISTED = 100


@dataclass
class Verdict:
    """What a dry run of the merge found. After a conflict, the `failures` are those of the snapshot by itself."""

    conflicts: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def verdict(site: Site, query: Query) -> Screen:
    repository, branch, snapshot = site.repository, query.text("base"), site.live_snapshot(query.rev)
    if branch not in repository.list_branches():
        raise PageError(f"There is no branch “{branch}” to merge into.", HTTPStatus.NOT_FOUND)
    tip, checks = repository.lookup_branch(branch), repository.list_protected().get(branch)

    def rehearse() -> Verdict:
        if not site.rehearsing.acquire(timeout=_PATIENCE_SECONDS):
            raise PageError("Another merge is being tried. Ask again in a while.", HTTPStatus.SERVICE_UNAVAILABLE)
        try:
            return _dry_run(repository, snapshot.id, branch, has_checks=bool(checks))
        finally:
            site.rehearsing.release()

    ancestor_id = divergence(repository, tip, snapshot.id).ancestor_id
    values = {
        "branch": branch,
        "tip": tip,
        "is_merged": ancestor_id == snapshot.id,
        "is_fast_forward": ancestor_id == tip,
        "is_protected": checks is not None,
        "checks": checks and checks_in_words(checks),
        "verdict": site.remembered(("verdict", branch, tip, snapshot.id, canonical(checks)), rehearse, lambda _: 20),
        "most_listed": _MOST_LISTED,
    }
    return Screen("verdict.html", values)


def _dry_run(repository: Repository, snapshot_id: str, branch: str, *, has_checks: bool) -> Verdict:
    try:
        repository.merge_branch(snapshot_id, into=branch, dry_run=True)
    except CheckError as error:
        return Verdict(failures=[*map(_in_words, error.failures)])
    except ConflictError as error:
        conflicts = [without_secrets(str(each)) for each in error.conflicts] or [str(error)]
        failures = repository.check(snapshot_id, branch=branch, changes_only=True).failures if has_checks else []
        # A merge does not look at the age of the data.
        return Verdict(conflicts, [_in_words(failure) for failure in failures if failure.check != "max_age"])
    return Verdict()


def _in_words(failure: CheckFailure) -> str:
    """Return a failure's message. That of a read which failed goes only to the log, as any such cause does."""
    if failure.check != "readable":
        return failure.message
    log.error("A check failed: %s", failure.message)
    return f"{failure.path}: it cannot be checked, as some of it cannot be read. The server's log has the cause."
