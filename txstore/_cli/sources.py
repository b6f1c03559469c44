"""The commands under sources, for the files that virtual references point into."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.options import PLACE, as_epilog, command, commit_if_changed, repository
from txstore._cli.terminal import heading, print_json, say, say_outcome, showing_progress, table
from txstore._display import counted, size
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Repository


@command("list", example="txstore sources list weather")
@repository(sources=True)
@options.rev(default="main")
@options.as_json
def list_sources(repo: Repository, rev: str, as_json: bool) -> None:
    """List the files that a snapshot refers to, without touching them."""
    with showing_progress("Reading the index"):
        found = repo.list_sources(rev)
    if as_json:
        print_json(found)
    elif not found:
        say(f"There are no virtual references in {rev}.")
    else:
        answer = {True: "yes", False: "no"}
        rows = ((f"{s.references:,}", size(s.bytes), answer[s.stamped], answer[s.allowed], s.url) for s in found)
        table([heading("references", "size", "stamped", "allowed", "source"), *rows], right=[0, 1])


@command(example="txstore sources relocate weather /data/era5 s3://archive/era5 --allow s3://archive/")
@repository(sources=True)
@click.argument("old_prefix", type=PLACE)
@click.argument("new_prefix", type=PLACE)
@options.as_json
def relocate(repo: Repository, old_prefix: str, new_prefix: str, as_json: bool) -> None:
    """Follow files that have moved or been copied, in every snapshot.

    Files under an allowed prefix are stamped again. The rest keep their size, and must not change after this.
    """
    with showing_progress("Relocating") as progress:
        count = repo.relocate_sources(old_prefix, new_prefix, progress=progress)
    if as_json:
        print_json({"sources_relocated": count})
    else:
        say(f"Relocated {counted(count, 'source')} to {Url(new_prefix).without_secrets}")


@command(example="txstore sources materialize weather air --allow s3://archive/")
@repository(sources=True)
@click.argument("path", default="")
@options.message
@options.branch()
@options.as_json
def materialize(repo: Repository, path: str, message: str | None, branch: str, as_json: bool) -> None:
    """Copy the virtual chunks below PATH, or all of them, into the repository."""
    session = repo.writable_session(branch)
    with showing_progress("Materializing") as progress:
        count = session.materialize(path, progress=progress)
        snapshot_id = commit_if_changed(session, message, f"Materialize /{path.strip('/')}")
    if as_json:
        print_json({"snapshot_id": snapshot_id, "chunks_copied": count})
        return
    say(f"Copied {counted(count, 'chunk')} into the repository.")
    say_outcome(branch, snapshot_id)


sources = click.Group(
    "sources",
    [list_sources, relocate, materialize],
    help="List, relocate or copy in the files behind virtual references.",
    epilog=as_epilog("txstore sources list weather"),
)
