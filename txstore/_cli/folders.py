"""The commands for tools that only take a folder: checkout, status, commit, and pull within a checkout."""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from txstore._cli import options
from txstore._cli.changes import describe, print_changes
from txstore._cli.options import PLACE, RepoArgument, command, create, name_of, repository, source_options
from txstore._cli.terminal import print_json, say, say_outcome, short_id, show_warning, showing_progress
from txstore._display import counted, size
from txstore._errors import ConflictError, NotFoundError, SessionExpiredError, TxstoreError

if TYPE_CHECKING:
    from txstore import Repository, Session
    from txstore._formats.zarr.checkout import Checkout

_UPDATING = "Updating the folder"
_NODES_NAMED = 20


@command(example="txstore checkout weather work.zarr\ntxstore commit weather work.zarr -m 'Mask the coast'")
@repository(sources=True)
@click.argument("directory", metavar="DIR", type=PLACE)
@click.option("--rev", "-b", "--branch", default="main", shell_complete=options.complete_refs, help="What to take.")
@click.option("--group", default="", help="Check out only this group or array.")
def checkout(repo: Repository, directory: str, rev: str, group: str) -> None:
    """Write a snapshot as a plain Zarr folder, to edit.

    The folder remembers its snapshot, so that `commit` takes only the edits.
    """
    from txstore._formats.zarr.checkout import Checkout

    is_rev_given = click.get_current_context().get_parameter_source("rev") is not ParameterSource.DEFAULT
    if not is_rev_given and directory != rev and directory in repo.list_branches() | repo.list_tags():
        raise click.UsageError(
            f"{directory!r} is a branch or tag, where the folder's name belongs. To check it out, add "
            f"--rev {shlex.quote(directory)}. To put main in a folder of that name, add --rev main."
        )
    session, name = repo.readonly_session(rev=rev), rev.partition("~")[0]
    with showing_progress("Writing the folder") as progress:
        Checkout.make(session, directory, name if name in repo.list_branches() else None, group, progress)
    say(f"Checked out {rev} at", short_id(session.snapshot_id), f"to {directory}")


@command(example="txstore status weather work.zarr\ncd work.zarr && txstore status")
@repository(sources=True, opened=False, required=False)
@click.argument("directory", metavar="[DIR]", type=PLACE, required=False)
@options.as_json
def status(place: RepoArgument, directory: str | None, as_json: bool) -> None:
    """Show the edits in a checkout, which `commit` would take. Inside one, leave out REPO and DIR."""
    from txstore._formats.zarr.checkout import Checkout

    place, found = (place, Checkout.at(directory)) if directory else _working_copy(place)
    if found is None:
        raise NotFoundError(f"{directory} is not a checkout, so it has no base. Make one with `txstore checkout`.")
    repo, branch = place.open(), found.origin.branch
    session = _session_on_base(repo, branch or "main", found)
    with showing_progress("Finding the edits") as progress:
        found.apply_edits(session, progress)
    if as_json:
        print_json(describe(session.status()))
        return
    print_changes(session.status())
    if branch and repo.lookup_branch(branch) != found.origin.base:
        way = "commit" if session.has_uncommitted_changes else "pull"
        say(f"The folder is behind {branch}. `txstore {way}` brings it up to date.")


@command(
    example="txstore commit weather output.zarr -m 'Rerun with new forcing'\ncd work.zarr && txstore commit -m Mask"
)
@repository(sources=True, opened=False, required=False)
@click.argument("zarr_dir", type=PLACE, required=False)
@options.message
@click.option("-b", "--branch", shell_complete=options.complete_refs, help="By default the checkout's, or else main.")
@create
@click.option("--plain", is_flag=True, help="Treat a checkout as a plain folder.")
@click.option("--replace", is_flag=True, help="Commit a plain folder even if that undoes what came from elsewhere.")
@options.on_conflict("the folder's", "the branch's")
@source_options
@options.as_json
def commit(
    place: RepoArgument,
    zarr_dir: str | None,
    message: str | None,
    branch: str | None,
    plain: bool,
    replace: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Commit the edits in a checkout, or any Zarr folder.

    Inside a checkout, leave out REPO and ZARR_DIR. Given any other Zarr store, it makes the branch equal to that. This
    is refused if it would undo a commit that did not come from that store.
    """
    from txstore._formats.zarr.checkout import Checkout
    from txstore._formats.zarr.mirror import folder_mark, mirror_zarr, refuse_undoing_others

    found: Checkout | None
    if zarr_dir is None:
        place, found = _working_copy(place)
        zarr_dir, found = str(found.folder), None if plain else found
    else:
        found = None if plain else Checkout.at(zarr_dir)
    repo = place.open(create=settings["create"])
    branch = branch or (found and found.origin.branch) or "main"
    session = _session_on_base(repo, branch, found) if found else repo.writable_session(branch)
    message = f"Commit {name_of(zarr_dir)}" if message is None else message
    with showing_progress("Finding the edits") as progress:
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
            with showing_progress("Committing"):
                snapshot_id = session.commit(message, metadata, on_conflict=settings["on_conflict"])
        except ConflictError:
            if found:
                show_warning("The folder is as it was. If --on-conflict is no help, redo the edits in a new checkout.")
            raise
        if found:
            was_rebased = repo.lookup_snapshot(snapshot_id).parent_ids != (found.origin.base,)
            if was_rebased:  # if the newer commits cannot be fetched, the edits must not be committed again
                found.begin_update(session, files)
            with showing_progress(_UPDATING):
                brought_in = found.follow(session, branch, files, before if was_rebased else None)
    elif found and branch == found.origin.branch:
        tip = repo.readonly_session(branch)
        with showing_progress(_UPDATING):
            brought_in = found.follow(tip, branch, files, found.tags(session))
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


def update_checkout(place: RepoArgument, branch: str | None, *, dry_run: bool, as_json: bool) -> None:
    """Bring an unedited checkout to the tip of its branch, or of another. This is `pull` with no SOURCE."""
    place, found = _working_copy(place)
    repo, branch = place.open(), branch or found.origin.branch
    if branch is None:
        raise click.UsageError(f"{found.folder} is a checkout of a tag or a snapshot. Name a branch with -b.")
    tip = repo.readonly_session(branch)
    origin, known, changed = found.origin, None, 0
    with contextlib.suppress(SessionExpiredError):
        known = repo.readonly_session(snapshot_id=origin.updating_to or origin.base)
    is_behind = bool(origin.updating_to) or (tip.snapshot_id, branch) != (origin.base, origin.branch)
    if is_behind:
        with showing_progress("Finding the edits") as progress:
            files = found.unedited_files(known, progress)
        before = {key: file.tag for key, file in files.items()}
        if known and not origin.updating_to:  # by the base's tags, references that have not changed are not fetched
            before = found.tags(known)
        with showing_progress(_UPDATING):
            changed = 0 if dry_run else found.follow(tip, branch, files, before)
    if as_json:
        print_json({"previous_id": found.origin.base, "snapshot_id": tip.snapshot_id, "files_changed": changed})
    elif not is_behind:
        say(f"The folder is up to date with {branch}.")
    elif dry_run:
        say(f"The folder would be brought to {branch} at", short_id(tip.snapshot_id))
    else:
        say(f"Changed {counted(changed, 'file')}. The folder is now {branch} at", short_id(tip.snapshot_id))


def _working_copy(place: RepoArgument) -> tuple[RepoArgument, Checkout]:
    """Return the checkout that a command means if it has fewer than two arguments, and its repository.

    That is the one argument, or with none the checkout around the current folder.
    """
    from txstore._formats.zarr.checkout import Checkout

    found = Checkout.around(Path(place.location or "."))
    if found is None:
        raise click.UsageError(
            f"{place.location or 'This folder'} is not in a checkout. Run this inside one, or give both arguments."
        )
    if found.origin.repository is None:
        raise TxstoreError(
            f"{found.folder} does not say which repository it is from. It will after `txstore commit REPO DIR`."
        )
    return RepoArgument(found.origin.repository, place.settings), found


def _session_on_base(repo: Repository, branch: str, found: Checkout) -> Session:
    try:
        repo.lookup_branch(branch)
    except NotFoundError as error:
        if branch != found.origin.branch:
            raise
        raise NotFoundError(
            f"{found.folder} is a checkout of the branch {branch!r}, which has been deleted. Commit to another with "
            f"-b, or make it again with `txstore branch create REPO {shlex.quote(branch)} {found.origin.base}`."
        ) from error
    if found.origin.updating_to:
        raise ConflictError(f"{found.folder} was being brought up to date, and is half way. Run `txstore pull` in it.")
    try:
        return repo.writable_session(branch, base=found.origin.base)
    except (NotFoundError, SessionExpiredError) as error:
        is_expired = isinstance(error, SessionExpiredError)
        cause = "has expired" if is_expired else "is not in this repository"
        if_unedited = "If it has no edits, run `txstore pull` in it. " if is_expired else ""
        raise type(error)(
            f"{found.folder} is a checkout of snapshot {found.origin.base}, which {cause}. {if_unedited}To keep its "
            "edits, make a new checkout, and copy them into it. Or pass --plain --replace, which makes the whole "
            "branch equal to the folder and drops all else."
        ) from None
