"""init, import, commit, export and clone."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

import txstore
from txstore._cli import options
from txstore._cli.merging import say_committed
from txstore._cli.options import command, repository, settings_option
from txstore._cli.terminal import counted, heading, print_json, say, showing_progress, table, text
from txstore._display import size
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from datetime import datetime

    from txstore import ImportReport, Repository, Session

_ARRAYS_SHOWN = 30
_PLACE = click.Path(readable=False)

_create = click.option("--create", is_flag=True, help="Create the repository if there is none.")
_source_options = settings_option("--source-option", "storage_options", help="A storage option for the source.")
_destination_options = settings_option("--dest-option", "storage_options", help="A storage option for DEST.")


@command(example="txstore init weather\ntxstore init s3://bucket/weather -o region=us-west-2")
@click.argument("repo", type=_PLACE)
@options.storage_options
def init(repo: str, **given: dict[str, Any]) -> None:
    """Create a repository in a new or empty place."""
    txstore.Repository.create(repo, storage_options=options.with_environment(given["options"]))
    say(f"Created a repository at {repo}")


@command("import", example="txstore import weather refs.parq --create --allow s3://archive/ -m 'Import 2025'")
@repository(sources=True)
@click.argument("source", type=_PLACE)
@options.message
@options.branch()
@_create
@click.option("--group", default="", metavar="PATH", help="Put the data in this group.")
@click.option("--along", metavar="DIM", help="Put the data where its labels belong on this dimension.")
@click.option(
    "--existing",
    type=click.Choice(["error", "skip", "replace"]),
    default="error",
    help="With --along: what to do where a stored label has other data.",
)
@click.option("--append-dim", metavar="NAME", help="Add to the end of this dimension, whatever the labels.")
@click.option("--allow-duplicates", is_flag=True, help="Append labels that the coordinate already has.")
@click.option("--overwrite", is_flag=True, help="Replace arrays that are in the way.")
@click.option("--rewrite", nargs=2, multiple=True, metavar="OLD NEW", help="Replace a prefix of the references' URLs.")
@settings_option("--template", "templates", help="Set a template of a kerchunk reference set.")
@click.option("--virtual", is_flag=True, help="Refer to a Zarr store's chunks rather than copy them.")
@click.option("--zarr-format", type=click.Choice([2, 3]), default=3, help="With 2, keep v2 metadata as it is.")
@click.option("--mask-fill-value/--no-mask-fill-value", default=None, help="Whether xarray masks v2 fill values.")
@_source_options
@options.as_json
def import_(repo: Repository, source: str, message: str | None, branch: str, as_json: bool, **settings: Any) -> None:
    """Import kerchunk references, a table of references or a Zarr store, and commit.

    The kind of SOURCE is told from its content. Sources under an allowed prefix are checked and stamped, so that a
    later change to one is noticed.
    """
    from txstore._interop.formats.recognise import import_any

    session = repo.writable_session(branch)
    settings["rewrite"] = dict(settings["rewrite"])
    with showing_progress() as progress:
        report = import_any(source, session.store, progress=progress, **settings)
        snapshot_id = commit_if_changed(session, message, f"Import {_name_of(source)}")
    if as_json:
        totals = {"chunks_found": report.chunks_found, "chunks_expected": report.chunks_expected}
        print_json({"snapshot_id": snapshot_id, **totals, **vars(report)})
        return
    _print_report(repo, report)
    say_outcome(branch, snapshot_id)


def _print_report(repo: Repository, report: ImportReport) -> None:
    incomplete_first = sorted(report.arrays, key=lambda array: array.chunks_found >= array.chunks_expected)
    rows: list[Any] = [heading("array", "shape", "chunks found", "expected")] if report.arrays else []
    for array in incomplete_first[:_ARRAYS_SHOWN]:
        found = text(f"{array.chunks_found:,}", "yellow" if array.chunks_found < array.chunks_expected else None)
        rows.append((f"/{array.path}", array.shape, found, f"{array.chunks_expected:,}"))
    table(rows, right=[2, 3])
    if len(report.arrays) > _ARRAYS_SHOWN:
        say(f"and {len(report.arrays) - _ARRAYS_SHOWN:,} more")
    arrays = counted(len(report.arrays), "array")
    say(f"Imported {arrays}, with {report.chunks_found:,} of {counted(report.chunks_expected, 'chunk')}.")
    if report.labels_added or report.labels_known:
        say(f"Added {counted(report.labels_added, 'label')}; {report.labels_known:,} were stored already.")
    if report.chunks_found < report.chunks_expected:
        say(text("Missing chunks read as the fill value. Unless the data is sparse, SOURCE is incomplete.", "yellow"))
    for prefix in report.prefixes:
        say(f"Readers must allow {prefix}", "" if repo.allows(prefix) else "(not checked, as --allow did not cover it)")
    for note in report.notes:
        say(text(note, "yellow"))


@command(example="txstore commit weather output.zarr -m 'Rerun with new forcing'")
@repository(sources=True)
@click.argument("zarr_dir", type=_PLACE)
@options.message
@options.branch()
@_create
@_source_options
@options.as_json
def commit(repo: Repository, zarr_dir: str, message: str | None, branch: str, as_json: bool, **settings: Any) -> None:
    """Make a branch equal to a plain Zarr store, storing only what changed."""
    from txstore._interop.formats.zarr.mirror import mirror_zarr

    session = repo.writable_session(branch)
    with showing_progress() as progress:
        report = mirror_zarr(zarr_dir, session.store, progress=progress, **settings)
        snapshot_id = commit_if_changed(session, message, f"Commit {_name_of(zarr_dir)}")
    if as_json:
        print_json({"snapshot_id": snapshot_id, **vars(report)})
        return
    written = f"{counted(report.keys_written, 'key')} ({size(report.bytes_written)})"
    say(f"Wrote {written}, deleted {report.keys_deleted:,}, and left {report.keys_unchanged:,} unchanged.")
    say_outcome(branch, snapshot_id)


def commit_if_changed(session: Session, message: str | None, default: str) -> str | None:
    return session.commit(default if message is None else message) if session.has_uncommitted_changes else None


def say_outcome(branch: str, snapshot_id: str | None) -> None:
    if snapshot_id is None:
        say("Nothing changed, so nothing was committed.")
    else:
        say_committed(branch, snapshot_id)


def _name_of(source: str) -> str:
    """Without its folder, and without a URL's query or user, either of which may be a secret."""
    url = Url(normalize_url(source) if Url(source).scheme else source)
    return url.without_query.rstrip("/").rpartition("/")[2].rpartition("@")[2]


@command(example="txstore export weather copy.zarr --rev v1 --allow s3://archive/\ntxstore export weather refs.json")
@repository(sources=True)
@click.argument("dest", type=_PLACE)
@click.option("--rev", "-b", "--branch", default="main", shell_complete=options.complete_refs, help="What to export.")
@click.option("--as-of", type=options.moment, metavar="TIME", help="As it was at a time, or that long ago.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["zarr", "kerchunk-json", "kerchunk-parquet", "manifest"]),
    help="By default kerchunk-json for .json, kerchunk-parquet for .parq, manifest for .parquet, and otherwise zarr.",
)
@click.option("--embed", is_flag=True, help="Put native chunks in the references, rather than point into REPO.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
@_destination_options
def export(
    repo: Repository, dest: str, rev: str, as_of: datetime | None, kind: str | None, embed: bool, **settings: Any
) -> None:
    """Write a snapshot as plain Zarr (a folder, URL or .zip), as kerchunk references or as a table."""
    suffixes = {"json": "kerchunk-json", "parq": "kerchunk-parquet", "parquet": "manifest"}
    suffix = os.path.splitext(dest.rstrip("/"))[1][1:].lower()
    if kind is None and suffix in ("nc", "nc4", "h5", "gz", "zst", "tar"):
        raise click.UsageError(f"txstore does not write .{suffix} files. Choose another name, or give --format.")
    kind = kind or suffixes.get(suffix, "zarr")
    session = repo.readonly_session(rev=rev, as_of=as_of)
    with showing_progress() as progress:
        settings["progress"] = progress
        if kind == "zarr":
            txstore.export_zarr(session.store, dest, **settings)
        elif kind == "manifest":
            txstore.export_manifest(session.store, dest, embed=embed, **settings)
        else:
            txstore.export_kerchunk(session.store, dest, format=kind.removeprefix("kerchunk-"), embed=embed, **settings)
    say(f"Exported {rev} to {dest} as {kind}")


@command(example="txstore clone weather s3://backups/weather")
@repository()
@click.argument("dest", type=_PLACE)
@click.option("--rev", shell_complete=options.complete_refs, help="Copy only this snapshot, as the clone's main.")
@options.dry_run
@_destination_options
@options.as_json
def clone(repo: Repository, dest: str, as_json: bool, **settings: Any) -> None:
    """Copy the repository elsewhere. Run again, it copies only what is new."""
    with showing_progress() as progress:
        report = repo.clone(dest, progress=progress, **settings)
    if as_json:
        print_json(report)
        return
    verb = "Would copy" if settings["dry_run"] else "Copied"
    say(f"{verb} {counted(report.objects_copied, 'object')} ({size(report.bytes_copied)}) to {dest}")
