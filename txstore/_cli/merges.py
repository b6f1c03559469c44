"""The commands that make a commit out of others: merge, cherry-pick, revert and restore."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import click

from txstore._cli import options
from txstore._cli.changes import describe, print_changes
from txstore._cli.options import command, repository
from txstore._cli.terminal import joined, print_json, say, say_committed, showing_progress, text
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore import Diff, Repository


class _Act(Protocol):
    """Does a command's work, and returns the branch's tip afterwards."""

    def __call__(self, *, progress: Progress) -> str: ...


@command(example="txstore merge weather reprocess -b main\ntxstore merge weather reprocess --dry-run")
@repository(sources=True)
@options.rev("source")
@options.branch("The branch to merge into.")
@options.message
@options.on_conflict()
@click.option("--squash", is_flag=True, help="Land it as one plain commit, without the source's history.")
@click.option("--no-ff", is_flag=True, help="Make a merge commit even where the branch could fast-forward.")
@click.option("--ff-only", is_flag=True, help="Refuse unless the branch can fast-forward.")
@options.dry_run
@options.as_json
def merge(
    repo: Repository, source: str, branch: str, no_ff: bool, ff_only: bool, as_json: bool, **settings: Any
) -> None:
    """Merge another branch, or any REV, into a branch."""
    if ff_only and (no_ff or settings["squash"]):
        raise click.UsageError("--ff-only makes no commit, so it cannot be used with --no-ff or --squash.")
    settings["fast_forward"] = "only" if ff_only else not no_ff
    act = partial(repo.merge_branch, source, into=branch, **settings)
    if settings["dry_run"]:
        _rehearse(branch, act, lambda: repo.diff(branch, source, merge_base=True), as_json)
    else:
        _advance(repo, branch, act, as_json)


@command("cherry-pick", example="txstore cherry-pick weather reprocess~2 -b main")
@repository(sources=True)
@options.rev()
@options.branch()
@options.message
@options.on_conflict()
@options.dry_run
@options.as_json
def cherry_pick(repo: Repository, rev: str, branch: str, as_json: bool, **settings: Any) -> None:
    """Make one commit's change on a branch."""
    act = partial(repo.cherry_pick, rev, onto=branch, **settings)
    if settings["dry_run"]:
        _rehearse(branch, act, lambda: repo.diff(_parent_of(repo, rev), rev), as_json)
    else:
        _advance(repo, branch, act, as_json)


@command(example="txstore revert weather main~1")
@repository(sources=True)
@options.rev()
@options.branch()
@options.message
@options.on_conflict()
@options.dry_run
@options.as_json
def revert(repo: Repository, rev: str, branch: str, as_json: bool, **settings: Any) -> None:
    """Undo one commit's change with a new commit."""
    act = partial(repo.revert, rev, branch=branch, **settings)
    if settings["dry_run"]:
        _rehearse(branch, act, lambda: repo.diff(rev, _parent_of(repo, rev)), as_json)
    else:
        _advance(repo, branch, act, as_json)


@command(example="txstore restore weather main~3 forecasts/air")
@repository(sources=True)
@options.rev()
@click.argument("path")
@options.branch()
@options.message
@options.as_json
def restore(repo: Repository, rev: str, path: str, branch: str, message: str | None, as_json: bool) -> None:
    """Make an array or group as it was at REV, with a new commit."""

    def act(*, progress: Progress) -> str:
        session, earlier = repo.writable_session(branch), repo.lookup_snapshot(rev).id
        session.restore(path, earlier)
        if session.has_uncommitted_changes:
            session.commit(f"Restore /{path.strip('/')} from {earlier}" if message is None else message)
        return session.snapshot_id

    _advance(repo, branch, act, as_json)


def _advance(repo: Repository, branch: str, act: _Act, as_json: bool) -> None:
    previous = repo.lookup_branch(branch)
    with showing_progress(f"Working on {branch}") as progress:
        tip = act(progress=progress)
    if as_json:
        print_json({"branch": branch, "previous_id": previous, "snapshot_id": tip})
    elif tip == previous:
        say(text(branch, "green"), "already has these changes.")
    else:
        print_changes(repo.diff(previous, tip))
        say_committed(branch, tip)


def _rehearse(branch: str, act: _Act, incoming: Callable[[], Diff], as_json: bool) -> None:
    """Make a dry run, and show the changes that it would bring in."""
    with showing_progress(f"Working on {branch}") as progress:
        tip, changes = act(progress=progress), incoming()
    if as_json:
        print_json({"branch": branch, "previous_id": tip, "snapshot_id": tip, "changes": describe(changes)})
    elif not changes:
        say(text(branch, "green"), "already has these changes.")
    else:
        print_changes(changes)
        say("This would land on", joined(text(branch, "green"), "."), "It was a dry run, so nothing has changed.")


def _parent_of(repo: Repository, rev: str) -> str:
    return repo.lookup_snapshot(rev).parent_ids[0]
