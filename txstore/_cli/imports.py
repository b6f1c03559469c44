"""The commands that change a series: import and trim."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

import txstore
from txstore._cli import options
from txstore._cli.options import (
    PLACE,
    RepoArgument,
    command,
    commit_if_changed,
    create,
    name_of,
    repository,
    settings_option,
    source_options,
)
from txstore._cli.terminal import heading, print_json, say, say_outcome, showing_progress, table, text, with_flags
from txstore._display import counted, label_text
from txstore._errors import NotFoundError
from txstore._storage.local import absent_folders, file_path
from txstore._storage.system import sync_folder
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import ImportReport, Repository, Store

_ARRAYS_SHOWN = 30
_TOTALS = ("chunks_found", "chunks_expected", "labels_added", "labels_dropped")
_DRY_RUN = "This was a dry run, so nothing was committed."

_group = click.option("--group", default="", metavar="PATH", help="The group that holds the data.")
T = TypeVar("T")


@command(
    "import",
    example="txstore import era5 archive/*.nc --along time --create\n"
    "txstore import gefs runs/ --along reference_time,step,number --allow-gaps --keep 30d\n"
    "txstore import scenes s2/ --along time,y,x --label-pattern '{time:%Y%m%d}/*/{variable}.tif'\n"
    "txstore import weather refs.parq --allow s3://archive/ -m 'Import 2025'\n"
    "txstore import weather s3://bucket/icechunk-repo --history",
)
@repository(sources=True, opened=False)
@click.argument("source", type=PLACE, nargs=-1, required=True)
@options.message
@options.branch()
@create
@_group
@options.along("Join the data along these dimensions, by its coordinates.")
@click.option(
    "--existing",
    type=click.Choice(["error", "skip", "replace"]),
    default="error",
    help="With --along: what to do where a stored step has other data.",
)
@click.option("--allow-gaps", is_flag=True, help="With --along: let what has not come read as missing.")
@click.option("--keep", metavar="AGE", help="Of files, keep only this much of the first dimension, such as 30d.")
@click.option("--variable", "variables", metavar="NAME", multiple=True, help="Of files, take only these variables.")
@click.option("--label-pattern", metavar="PATTERN", help="Where a file's path has its date, member or variable.")
@click.option(
    "--copy",
    type=click.Choice(["needed", "never", "all"]),
    default="needed",
    help="Of files, copy only what cannot be referenced, or refuse to, or copy everything.",
)
@options.dry_run
@click.option("--append-dim", metavar="NAME", help="Add to the end of this dimension, whatever the coordinates.")
@click.option("--allow-duplicates", is_flag=True, help="Append even values that the coordinate already has.")
@click.option("--overwrite", is_flag=True, help="Replace whole arrays that are in the way.")
@click.option("--rewrite", nargs=2, multiple=True, metavar="OLD NEW", help="Replace a prefix of the references' URLs.")
@settings_option("--template", "templates", help="Set a template of a kerchunk reference set.")
@click.option("--virtual", is_flag=True, help="Refer to a Zarr store's chunks rather than copy them.")
@click.option("--zarr-format", type=click.Choice([2, 3]), help="With 2, keep v2 metadata, as is done for OME-Zarr.")
@click.option("--sparse", is_flag=True, help="Take a kerchunk Parquet set that lacks whole files.")
@click.option("--mask-fill-value/--no-mask-fill-value", default=None, help="Whether xarray masks v2 fill values.")
@click.option("--history", is_flag=True, help="Of an Icechunk repository, take every branch, tag and commit.")
@click.option("--rev", default="main", help="Of an Icechunk repository, take this branch, tag or snapshot.")
@source_options
@options.as_json
def import_(
    place: RepoArgument,
    source: tuple[str, ...],
    message: str | None,
    branch: str,
    create: bool,
    history: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Import data files, references or Zarr, and commit.

    SOURCE is netCDF, HDF5, TIFF or GRIB files, as names, folders or patterns. Or it is kerchunk references, a table of
    references, a Zarr store or an Icechunk repository, which is told from its content.

    Files that are named are allowed for this command. With --along or --history, run it again to add what is new.
    """
    from txstore._formats.recognition import recognise
    from txstore._ingest.report import opening_line

    if history:
        _import_history(place, source, settings["storage_options"], as_json)
        return
    along, is_dry = settings["along"], settings["dry_run"]
    settings |= {"rewrite": dict(settings["rewrite"]), "along": along or None}
    if message is None:
        message = f"Import {name_of(source[0])}" + (f" and {len(source) - 1:,} more" if len(source) > 1 else "")
    try:
        repo = None if create and not place.exists() else place.open()
    except NotFoundError as error:
        raise NotFoundError(
            f"There is no repository at {Url(place.url).without_secrets}. To make one, add --create."
        ) from error
    with showing_progress("Importing") as progress:
        importer = recognise(source, progress=progress, **settings)

        def work(repo: Repository) -> tuple[ImportReport, str | None]:
            return _commit(repo, branch, message, importer.run, again=bool(along))

        if repo is not None:
            report, snapshot_id = work(repo)
        elif is_dry:
            report, snapshot_id = work(place.in_memory())
        else:
            report, snapshot_id = in_new_repository(place, work, importer.rehearse)
    if report.opening_line:  # a new repository was built under another name
        report = replace(report, opening_line=opening_line(place.url, branch, settings["group"].strip("/"), report))
    if as_json:
        totals = {name: getattr(report, name) for name in _TOTALS}
        print_json({"snapshot_id": snapshot_id, **totals, **vars(report)})
        return
    _print_arrays(report)
    if report.opening_line:
        _print_files(report, is_dry)
    else:
        _print_chunks(report, repo or place.open())
    _print_steps(report, along, is_dry)
    if repo is not None and snapshot_id is not None and settings["existing"] == "replace":
        _print_replaced(repo.diff(f"{snapshot_id}~1", snapshot_id))
    for note in report.notes:
        say(text(with_flags(note), "yellow"))
    if is_dry:
        say(_DRY_RUN)
        return
    say_outcome(branch, snapshot_id)
    if report.opening_line:
        say("To open it:")
        say(report.opening_line)


def _import_history(
    place: RepoArgument, source: tuple[str, ...], source_options: dict[str, Any], as_json: bool
) -> None:
    from txstore._api.door import all_history

    context = click.get_current_context()
    suited = {
        "history",
        "create",
        "as_json",
        "storage_options",
        "options",
        "allow",
        "allow_options",
        "no_check_sources",
    }
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE
        if isinstance(option, click.Option) and is_given and option.name not in suited:
            raise click.UsageError(f"{option.opts[-1]} cannot be used with --history, which takes everything as it is.")
    if len(source) > 1:
        raise click.UsageError("--history takes one Icechunk repository.")
    with showing_progress("Importing") as progress:
        repo = txstore.import_icechunk(
            source[0], place.location, source_options=source_options, progress=progress, **place.settings
        )
    branches, tags, commits = repo.list_branches(), repo.list_tags(), sum(1 for _ in all_history(repo))
    if as_json:
        print_json({"branches": sorted(branches), "tags": sorted(tags), "commits": commits})
        return
    say(f"{place.location} now has {counted(commits, 'commit')}. Branches: {len(branches):,}. Tags: {len(tags):,}.")
    from txstore._formats.url_resolver import UrlResolver

    resolver = UrlResolver()
    for each in repo.list_sources():
        resolver.resolve(each.url)
    for prefix in resolver.prefixes:
        say(f"Readers must allow {prefix}")


def _commit(
    repo: Repository, branch: str, message: str, run: Callable[[Store], ImportReport], *, again: bool
) -> tuple[ImportReport, str | None]:
    """Run an import and commit it. Return its report, and the new snapshot's id or None if nothing changed.

    With `again`, it starts over if another job has added labels meanwhile.
    """
    if not again:
        session = repo.writable_session(branch)
        return run(session.store), commit_if_changed(session, message, message)
    attempts = []

    def attempt(store: Store) -> None:
        attempts.append((run(store), store.session.has_uncommitted_changes))

    tip = repo.run_transaction(branch, attempt, message=message)
    report, is_changed = attempts[-1]
    return report, tip if is_changed else None


def _print_arrays(report: ImportReport) -> None:
    # Where there is no room for all, as with GRIB's many groups, the coordinates give way.
    arrays = sorted(report.arrays, key=lambda array: len(report.arrays) > _ARRAYS_SHOWN and len(array.shape) < 3)
    incomplete_first = sorted(arrays, key=lambda array: array.chunks_found >= array.chunks_expected)
    rows: list[Any] = [heading("array", "shape", "chunks found", "expected")] if report.arrays else []
    for array in incomplete_first[:_ARRAYS_SHOWN]:
        found = text(f"{array.chunks_found:,}", "yellow" if array.chunks_found < array.chunks_expected else None)
        rows.append((f"/{array.path}", array.shape, found, f"{array.chunks_expected:,}"))
    table([row[:2] for row in rows] if report.opening_line else rows, right=[2, 3])
    if len(report.arrays) > _ARRAYS_SHOWN:
        say(f"and {len(report.arrays) - _ARRAYS_SHOWN:,} more")


def _print_files(report: ImportReport, is_dry: bool) -> None:
    unchanged = f", and passed over {report.files_unchanged:,} that had not changed" if report.files_unchanged else ""
    say(f"Scanned {counted(report.files_scanned, 'file')}{unchanged}.")
    if report.files_scanned and not report.bytes_copied:
        say(f"No data {'would be' if is_dry else 'was'} copied, apart from coordinates.")


def _print_steps(report: ImportReport, along: list[str], is_dry: bool) -> None:
    for steps in report.added:
        say("Would add" if is_dry else "Added", f"{steps}.")
    if report.labels_known and len(along) == 1:  # in a cube, nearly every file has a run, lead or member that is known
        were = "was" if report.labels_known == 1 else "were"
        say(f"{counted(report.labels_known, 'step')} along {along[0]} {were} stored already.")
    for steps in report.dropped:
        say("Would drop" if is_dry else "Dropped", f"{steps}, which is past the age of --keep.")


def _print_replaced(changes: txstore.Diff) -> None:
    """Say which stored steps an import has changed, by replacing their data or by filling their gaps."""
    from txstore._dataset.diff import leading_labels

    changed = {path: (name, found.changed) for path, (name, found) in leading_labels(changes).items()}
    replaced = [(path, name, steps) for path, (name, steps) in changed.items() if len(steps)]
    for path, dimension, steps in replaced[:_ARRAYS_SHOWN]:
        where = txstore.StepRange(dimension, len(steps), label_text(steps[0]), label_text(steps[-1]))
        say(f"Changed /{path} in {where}.")
    if len(replaced) > _ARRAYS_SHOWN:
        say(f"and {len(replaced) - _ARRAYS_SHOWN:,} more")


def _print_chunks(report: ImportReport, repo: Repository) -> None:
    arrays = counted(len(report.arrays), "array")
    say(f"Imported {arrays}, with {report.chunks_found:,} of {counted(report.chunks_expected, 'chunk')}.")
    if report.chunks_found < report.chunks_expected:
        say("Missing chunks read as the fill value. That is normal in a mask or other sparse data.")
        say(text("In anything else, SOURCE is incomplete.", "yellow"))
    for prefix in report.prefixes:
        say(f"Readers must allow {prefix}", "" if repo.allows(prefix) else "(not checked, as --allow did not cover it)")


@command(example="txstore trim era5 --dim time --before 2024-01-01\ntxstore trim gefs --dim step --after 6h --dry-run")
@repository(sources=True)
@click.option("--dim", required=True, metavar="DIM", help="A dimension with a sorted coordinate.")
@click.option("--before", metavar="VALUE", help="Drop the steps before this, or older than an age such as 30d.")
@click.option("--after", metavar="VALUE", help="Drop the steps after this date, duration or number.")
@_group
@options.message
@options.branch()
@options.dry_run
@options.as_json
def trim(
    repo: Repository, dim: str, message: str | None, branch: str, dry_run: bool, as_json: bool, **settings: Any
) -> None:
    """Drop steps at either end of a series, and commit.

    It cuts only at the edges of chunks, so it may keep a few more. Earlier snapshots still need the old files.
    """
    from txstore._api.door import require_passing
    from txstore._ingest.step_ranges import count_of
    from txstore._ingest.trim import trim_ends

    session = repo.writable_session(branch)
    with showing_progress("Trimming"):
        dropped = trim_ends(session.store, dim, **settings)
        if dry_run:
            require_passing(session)
        default = f"Trim {counted(count_of(dropped), 'step')} along {dim}"
        snapshot_id = None if dry_run else commit_if_changed(session, message, default)
    if as_json:
        print_json({"snapshot_id": snapshot_id, "labels_dropped": count_of(dropped), "dropped": dropped})
        return
    for steps in [*map(str, dropped)] or [f"no steps along {dim}"]:
        say("Would drop" if dry_run else "Dropped", f"{steps}.")
    if dry_run:
        say(_DRY_RUN)
    else:
        say_outcome(branch, snapshot_id)


def in_new_repository(place: RepoArgument, work: Callable[[Repository], T], rehearse: Callable[[Store], object]) -> T:
    """Create a repository and do a first import into it, so that a failure leaves no repository.

    Deleting it afterwards would not do, as another job may have found it and committed. So a new folder is built under
    another name and then renamed. Any other place cannot be renamed, so there the input is first tried out in memory,
    with `rehearse`.
    """
    url = Url(place.url)
    if not url.is_local or os.path.lexists(file_path(url.text)):
        rehearse(place.in_memory().writable_session().store)
        return work(place.open(create=True))

    path = os.path.normpath(file_path(url.text))
    above = os.path.dirname([path, *absent_folders(path)][-1])
    draft = os.path.join(above, f".txstore-{os.urandom(6).hex()}")
    try:
        result = work(replace(place, location=draft).open(create=True))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(OSError):
            os.rename(draft, path)
        if not os.path.exists(draft):
            sync_folder(os.path.dirname(path))
            return result
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return work(place.open(create=True))  # another job has created it meanwhile
