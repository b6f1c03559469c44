"""The commands that keep bad data off a branch: protect, unprotect and check."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.options import PLACE, command, repository
from txstore._cli.terminal import joined, print_json, say, short_id, showing_progress, text, with_flags
from txstore._display import counted

if TYPE_CHECKING:
    from txstore import Repository


@command(example="txstore protect weather main --checks checks.toml")
@repository(sources=True)
@options.rev("branch")
@click.option("--checks", type=PLACE, metavar="FILE", help="A TOML file of checks, which replace any that it has.")
def protect(repo: Repository, branch: str, checks: str | None) -> None:
    """Protect a branch, with checks that its data must pass.

    It then cannot be reset, amended or deleted, and moves only to snapshots that pass.

    \b
    A file of checks names arrays and dimensions. Every key is optional.
      [arrays.air]        # it must exist, and keep its dimensions and units
      range = [180, 340]  # of decoded values
      max_missing = 0.1   # the share of missing cells in any one step of its first dimension
      [dimensions.time]
      step = "1d"         # no step may be skipped; a number if they are not times
      min_length = 30
      max_age = "2d"      # of the newest date; only `txstore check` looks at this
    """
    from txstore._api.info import checks_in_words

    with showing_progress("Protecting") as progress:
        repo.protect(branch, checks, progress=progress)
    say(text(branch, "green"), f"is protected, with {checks_in_words(repo.list_protected().get(branch, {}))}.")


@command(example="txstore unprotect weather main")
@repository()
@options.rev("branch")
def unprotect(repo: Repository, branch: str) -> None:
    """Lift a branch's protection, with its checks."""
    from txstore._api.door import protected

    was_protected = branch in protected(repo)
    repo.unprotect(branch)
    say(text(branch, "green"), "is no longer protected." if was_protected else "was not protected.")


@command(
    example="txstore check weather\n"
    "txstore check weather staging --changes-only\n"
    "txstore check weather v1 --checks checks.toml"
)
@repository(sources=True)
@options.rev(default="main")
@click.option("--checks", type=PLACE, metavar="FILE", help="Run the checks in this TOML file, and not a branch's.")
@click.option(
    "-b",
    "--branch",
    shell_complete=options.complete_refs,
    help="Run this branch's checks; by default REV's own if it has any, or else main's.",
)
@click.option("--changes-only", is_flag=True, help="Read only what differs from that branch, as a commit does.")
@options.as_json
def check(
    repo: Repository, rev: str, checks: str | None, branch: str | None, changes_only: bool, as_json: bool
) -> None:
    """Run checks on REV. Exits with 1 if any fails."""
    with showing_progress("Checking") as progress:
        report = repo.check(rev, checks, branch=branch, changes_only=changes_only, progress=progress)
    failures = [{**vars(failure), "message": with_flags(failure.message)} for failure in report.failures]
    if as_json:
        print_json({"ok": report.ok, **vars(report), "failures": failures})
    else:
        for failure in failures:
            say(failure["message"])
        verdict = text("no failures", "green") if report.ok else text(counted(len(failures), "failure"), "red")
        which = f"in {checks}" if report.branch is None else f"of {report.branch}"
        say(f"Ran the checks {which} on {rev} at", joined(short_id(report.snapshot_id), ":"), verdict)
    if not report.ok:
        raise click.exceptions.Exit(1)
