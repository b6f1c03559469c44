"""The commands that exchange commits with another repository: push and pull."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from txstore._cli import options
from txstore._cli.folders import update_checkout
from txstore._cli.options import PLACE, Callback, RepoArgument, command, repository
from txstore._cli.terminal import print_json, say, say_committed, short_id, showing_progress, text
from txstore._display import counted, size

if TYPE_CHECKING:
    from txstore import Repository, TransferReport


def _shared_options(callback: Callback) -> Callback:
    shared = [
        click.option("-b", "--branch", shell_complete=options.complete_refs, help="The branch; by default main."),
        click.option("--all", "everything", is_flag=True, help="All branches and all tags."),
        click.option(
            "--rewrite",
            nargs=2,
            multiple=True,
            metavar="OLD NEW",
            help="Point references below the sender's prefix OLD at the receiver's copies below NEW.",
        ),
        options.dry_run,
        options.as_json,
    ]
    for add in reversed(shared):
        callback = add(callback)
    return callback


@command(example="txstore push weather s3://public/weather --rewrite /scratch/runs/ s3://public/runs/")
@repository(sources=True)
@click.argument("dest", type=PLACE)
@_shared_options
@options.destination_options
def push(repo: Repository, dest: str, **settings: Any) -> None:
    """Send the commits that another repository lacks.

    The branch there then moves in one step. The repository is created if need be.
    """
    _transfer(partial(repo.push, dest), "send", **settings)


@command(example="txstore pull weather s3://public/weather\ncd work.zarr && txstore pull")
@repository(sources=True, opened=False, required=False)
@click.argument("source", type=PLACE, required=False)
@_shared_options
@options.on_conflict()
@options.source_options
def pull(place: RepoArgument, source: str | None, **settings: Any) -> None:
    """Bring in the commits of another repository, and merge. Inside a checkout, bring that up to date."""
    if source is not None:
        _transfer(partial(place.open().pull, source), "fetch", **settings)
    elif settings["everything"] or settings["rewrite"] or settings["storage_options"]:
        raise click.UsageError("--all, --rewrite and --source-option are for a pull from SOURCE, not for a checkout.")
    else:
        update_checkout(place, settings["branch"], dry_run=settings["dry_run"], as_json=settings["as_json"])


def _transfer(
    call: Callable[..., TransferReport],
    verb: str,
    *,
    branch: str | None,
    everything: bool,
    rewrite: tuple[tuple[str, str], ...],
    as_json: bool,
    **settings: Any,
) -> None:
    if everything and branch:
        raise click.UsageError("Give --all or --branch, and not both.")
    with showing_progress("Transferring") as progress:
        report = call(None if everything else branch or "main", rewrite=dict(rewrite), progress=progress, **settings)
    if as_json:
        print_json(report)
        return
    is_dry_run = settings["dry_run"]
    if report.snapshots or report.bytes_copied:
        done = f"Would {verb}" if is_dry_run else {"send": "Sent", "fetch": "Fetched"}[verb]
        say(f"{done} {counted(report.snapshots, 'commit')}, with {size(report.bytes_copied)} of chunks.")
    for name, tip in report.branches.items():
        if is_dry_run:
            say(text(name, "green"), "would be brought up to date.")
        else:
            say_committed(name, tip)
    if report.tags:
        say("New tags would be:" if is_dry_run else "New tags:", ", ".join(report.tags))
    if not (report.snapshots or report.branches or report.tags):
        say("Already up to date, at", short_id(report.snapshot_id))
    for note in report.notes:
        say(note)
