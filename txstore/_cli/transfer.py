"""The commands that make a repository or a copy: init, export and clone."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

import txstore
from txstore._cli import options
from txstore._cli.options import PLACE, command, repository
from txstore._cli.terminal import print_json, say, showing_progress
from txstore._display import counted, size

if TYPE_CHECKING:
    from datetime import datetime

    from txstore import Repository


@command(example="txstore init weather\ntxstore init s3://bucket/weather -o region=us-west-2")
@click.argument("repo", type=PLACE)
@options.storage_options
def init(repo: str, **given: dict[str, Any]) -> None:
    """Create a repository in a new or empty place."""
    txstore.Repository.create(repo, storage_options=options.with_environment(given["options"]))
    say(f"Created a repository at {repo}")


@command(example="txstore export weather copy.zarr --rev v1 --allow s3://archive/\ntxstore export weather refs.json")
@repository(sources=True)
@click.argument("dest", type=PLACE)
@click.option("--rev", "-b", "--branch", default="main", shell_complete=options.complete_refs, help="What to export.")
@click.option("--as-of", type=options.moment, metavar="TIME", help="As it was at a time, or that long ago.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["zarr", "kerchunk-json", "kerchunk-parquet", "manifest", "icechunk"]),
    help="By default kerchunk-json for .json, kerchunk-parquet for .parq, manifest for .parquet, and otherwise zarr.",
)
@click.option("--embed", is_flag=True, help="Put native chunks in the references, rather than point into REPO.")
@click.option("--keep-virtual", is_flag=True, help="For Icechunk, where --embed copies virtual chunks too: do not.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
@click.option("--update", is_flag=True, help="Write only what differs from an earlier export of plain Zarr.")
@click.option("--group", default="", help="Export only this group or array.")
@click.option(
    "--view",
    type=click.Choice(["stored", "v2", "plain"]),
    default="stored",
    help="Zarr as it is stored, as v2 (for GDAL and netCDF-C), or with plain codecs (for any client).",
)
@click.option("--consolidated", is_flag=True, help="Add consolidated metadata, for a web server that cannot list.")
@options.destination_options
def export(
    repo: Repository, dest: str, rev: str, as_of: datetime | None, kind: str | None, embed: bool, **settings: Any
) -> None:
    """Write a snapshot as plain Zarr, or in another format.

    DEST is a folder, a URL or a .zip for plain Zarr, .json or .parq for kerchunk references, or .parquet for a table of
    references. For Icechunk, give --format.
    """
    suffixes = {"json": "kerchunk-json", "parq": "kerchunk-parquet", "parquet": "manifest"}
    suffix = os.path.splitext(dest.rstrip("/"))[1][1:].lower()
    if kind is None and suffix in ("nc", "nc4", "h5", "gz", "zst", "tar"):
        raise click.UsageError(
            f"txstore does not write .{suffix} files. For netCDF, open the repository in xarray and call to_netcdf. "
            "Otherwise choose another name, or give --format."
        )
    kind = kind or suffixes.get(suffix, "zarr")
    for name, default in {"update": False, "group": "", "view": "stored", "consolidated": False}.items():
        if kind != "zarr" and settings.pop(name) != default:
            raise click.UsageError(f"--{name} is only for an export of plain Zarr, and this one is {kind}.")
    if settings.pop(unsuited := "overwrite" if kind == "icechunk" else "keep_virtual"):
        raise click.UsageError(f"--{unsuited.replace('_', '-')} does not apply to an export as {kind}.")
    session, prefixes = repo.readonly_session(rev=rev, as_of=as_of), []
    with showing_progress("Exporting") as progress:
        settings["progress"] = progress
        if kind == "zarr":
            txstore.export_zarr(session.store, dest, **settings)
        elif kind == "icechunk":
            prefixes = txstore.export_icechunk(session.store, dest, embed=embed, **settings)
        elif kind == "manifest":
            txstore.export_manifest(session.store, dest, embed=embed, **settings)
        else:
            txstore.export_kerchunk(session.store, dest, format=kind.removeprefix("kerchunk-"), embed=embed, **settings)
    say(f"Exported {rev} to {dest} as {kind}")
    if kind == "zarr" and settings["view"] == "stored" and any(map(_has_our_codec, session.nodes(settings["group"]))):
        say(
            "Its GRIB or TIFF chunks can be read only where txstore is installed. With --view plain, they need nothing."
        )
    for prefix in prefixes:
        say(f"Readers must authorize {prefix}")


def _has_our_codec(node: txstore.NodeInfo) -> bool:
    return "'txstore." in str(node.metadata.get("codecs"))


@command(example="txstore clone weather s3://backups/weather")
@repository()
@click.argument("dest", type=PLACE)
@click.option("--rev", shell_complete=options.complete_refs, help="Copy only this snapshot, as the clone's main.")
@options.dry_run
@options.destination_options
@options.as_json
def clone(repo: Repository, dest: str, as_json: bool, **settings: Any) -> None:
    """Copy the repository elsewhere. Run again, it copies only what is new."""
    with showing_progress("Cloning") as progress:
        report = repo.clone(dest, progress=progress, **settings)
    if as_json:
        print_json(report)
        return
    verb = "Would copy" if settings["dry_run"] else "Copied"
    say(f"{verb} {counted(report.objects_copied, 'object')} ({size(report.bytes_copied)}) to {dest}")
