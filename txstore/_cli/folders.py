"""The commands for tools that only take a folder: checkout, status and commit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from txstore._cli import options
from txstore._cli.changes import describe, print_changes
from txstore._cli.options import PLACE, command, create, name_of, repository, source_options
from txstore._cli.terminal import print_json, say, say_outcome, short_id, show_warning, showing_progress
from txstore._display import counted, size
from txstore._errors import ConflictError, NotFoundError, SessionExpiredError

if TYPE_CHECKING:
    from txstore import Repository, Session
    from txstore._formats.zarr.checkout import Checkout

_NODES_NAMED = 20


@command(example="txstore checkout weather work.zarr\ntxstore commit weather work.zarr -m 'Mask the coast'")
@repository(sources=True)
@click.argument("directory", metavar="DIR", type=PLACE)
@click.option("--rev", "-b", "--branch", default="main", shell_complete=options.complete_refs, help="What to take.")
@click.option("--group", default="", help="Check out only this group or array.")
def checkout(repo: Repository, directory: str, rev: str, group: str) -> None:
    """Write plain Zarr that remembers its base, so that `commit` takes only the edits."""
    from txstore._formats.zarr.checkout import Checkout

    session, name = repo.readonly_session(rev=rev), rev.partition("~")[0]
    with showing_progress() as progress:
        Checkout.make(session, directory, name if name in repo.list_branches() else None, group, progress)
    say(f"Checked out {rev} at", short_id(session.snapshot_id), f"to {directory}")


@command(example="txstore status weather work.zarr")
@repository(sources=True)
@click.argument("directory", metavar="DIR", type=PLACE)
@options.as_json
def status(repo: Repository, directory: str, as_json: bool) -> None:
    """Show the edits in a checkout, which `commit` would take."""
    from txstore._formats.zarr.checkout import Checkout

    found = Checkout.at(directory)
    if found is None:
        raise NotFoundError(f"{directory} is not a checkout, so it has no base. Make one with `txstore checkout`.")
    session = _session_on_base(repo, found.origin.branch or "main", found)
    with showing_progress() as progress:
        found.apply_edits(session, progress)
    if as_json:
        print_json(describe(session.status()))
    else:
        print_changes(session.status())


@command(example="txstore commit weather output.zarr -m 'Rerun with new forcing'")
@repository(sources=True)
@click.argument("zarr_dir", type=PLACE)
@options.message
@click.option("-b", "--branch", shell_complete=options.complete_refs, help="By default the checkout's, or else main.")
@create
@click.option("--plain", is_flag=True, help="Treat a checkout as a plain folder.")
@click.option("--replace", is_flag=True, help="Commit a plain folder even if that undoes what came from elsewhere.")
@options.on_conflict
@source_options
@options.as_json
def commit(
    repo: Repository,
    zarr_dir: str,
    message: str | None,
    branch: str | None,
    plain: bool,
    replace: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Commit the edits in a checkout, or make a branch equal to any other Zarr store.

    The second is refused if it would undo a commit that did not come from that store.
    """
    from txstore._formats.zarr.checkout import Checkout
    from txstore._formats.zarr.mirror import folder_mark, mirror_zarr, refuse_undoing_others

    found = None if plain else Checkout.at(zarr_dir)
    branch = branch or (found and found.origin.branch) or "main"
    session = _session_on_base(repo, branch, found) if found else repo.writable_session(branch)
    message = f"Commit {name_of(zarr_dir)}" if message is None else message
    with showing_progress() as progress:
        if found:
            report, files = found.apply_edits(session, progress)
        else:
            report = mirror_zarr(
                zarr_dir, session.store, progress=progress, storage_options=settings["storage_options"]
            )
    if not (found or replace):
        refuse_undoing_others(session, zarr_dir)
    removed, snapshot_id, brought_in = session.status().removed, None, 0
    if session.has_uncommitted_changes:
        before = found.tags(session) if found else {}
        metadata = None if found else folder_mark(zarr_dir, session.snapshot_id)
        try:
            snapshot_id = session.commit(message, metadata, on_conflict=settings["on_conflict"])
        except ConflictError:
            if found:
                show_warning("The folder is as it was. To redo your edits on the new tip, make a new checkout.")
            raise
        if found:
            was_rebased = repo.lookup_snapshot(snapshot_id).parent_ids != (found.origin.base,)
            brought_in = found.follow(session, files, before if was_rebased else None)
    if as_json:
        print_json({"snapshot_id": snapshot_id, **vars(report), **({"nodes_removed": removed} if removed else {})})
        return
    written = f"{counted(report.keys_written, 'key')} ({size(report.bytes_written)})"
    say(f"Wrote {written}, deleted {report.keys_deleted:,}, and left {report.keys_unchanged:,} unchanged.")
    if removed:
        more = f" and {len(removed) - _NODES_NAMED:,} more" if len(removed) > _NODES_NAMED else ""
        say(f"Removed what the folder lacks: {', '.join(f'/{path}' for path in removed[:_NODES_NAMED])}{more}")
    if brought_in:
        say(f"Brought others' commits into the folder, which changed {counted(brought_in, 'file')}.")
    say_outcome(branch, snapshot_id)


def _session_on_base(repo: Repository, branch: str, found: Checkout) -> Session:
    repo.lookup_branch(branch)
    try:
        return repo.writable_session(branch, base=found.origin.base)
    except (NotFoundError, SessionExpiredError) as error:
        cause = "has expired" if isinstance(error, SessionExpiredError) else "is not in this repository"
        raise type(error)(
            f"{found.folder} is a checkout of snapshot {found.origin.base}, which {cause}. Make a new checkout, and "
            "copy your edits into it. Or pass --plain --replace, which makes the whole branch equal to the folder and "
            "drops all else."
        ) from None
