"""The commands that look after a repository: stats, verify, expire, gc and repack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.nodes import KINDS, chunk_cells
from txstore._cli.options import command, repository
from txstore._cli.terminal import heading, print_json, say, say_committed, showing_progress, table, text, with_flags
from txstore._display import counted, duration, size
from txstore._errors import RESTORE_ADVICE

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    from txstore import Repository

_NAMES_SHOWN = 5


@command(example="txstore stats weather")
@repository()
@options.rev(default="main")
@options.as_json
def stats(repo: Repository, rev: str, as_json: bool) -> None:
    """Count chunks, and the space that could be freed."""
    with showing_progress("Counting") as progress:
        found = repo.stats(rev, progress=progress)
    if as_json:
        print_json(found)
        return
    if found.arrays:
        rows = ((f"/{path}", *chunk_cells(vars(chunks))) for path, chunks in found.arrays.items())
        table([heading("array", *KINDS), *rows], right=[1, 2, 3])
        say()
    stored = f"in {counted(found.objects, 'object')}, for {counted(found.snapshots, 'live snapshot')}"
    totals = [
        ("Stored", size(found.stored_bytes), stored),
        ("Unused", size(found.reclaimable_bytes), "which `txstore gc` deletes after the grace period"),
        ("Dead in packs", size(found.repackable_bytes), "which `txstore repack` lets go of"),
    ]
    table(totals, right=[1])


@command(example="txstore verify weather --sources --allow s3://archive/")
@repository(sources=True)
@click.option("--sources", is_flag=True, help="Also check that every source is there and unchanged.")
@options.as_json
def verify(repo: Repository, sources: bool, as_json: bool) -> None:
    """Check the log and every checksum. Exits with 1 if anything is wrong."""
    with showing_progress("Verifying") as progress:
        report = repo.verify(sources=sources, progress=progress)
    if as_json:
        print_json({"ok": report.ok, **vars(report)})
    else:
        for problem in report.problems:
            say(text(problem.object, "red", bold=True))
            say(" ", with_flags(problem.message).removesuffix(RESTORE_ADVICE))
            _say_some("Arrays:", [f"/{path}" for path in problem.arrays])
            _say_some("Snapshots:", problem.snapshots)
        verdict = text("no problems", "green") if report.ok else text(counted(len(report.problems), "problem"), "red")
        say(f"Checked {counted(report.snapshots, 'snapshot')} and {counted(report.chunks, 'native chunk')}:", verdict)
    if not report.ok:
        raise click.exceptions.Exit(1)


def _say_some(title: str, names: Sequence[str]) -> None:
    if names:
        more = f"and {len(names) - _NAMES_SHOWN:,} more (--json lists all)" if len(names) > _NAMES_SHOWN else ""
        say(" ", title, ", ".join(names[:_NAMES_SHOWN]), more)


@command(example="txstore expire weather --older-than 90d --dry-run")
@repository()
@click.option("--older-than", type=options.moment, required=True, metavar="TIME", help="An age such as 30d, or a time.")
@options.dry_run
@options.as_json
def expire(repo: Repository, older_than: datetime, dry_run: bool, as_json: bool) -> None:
    """Give up old snapshots for good.

    It keeps the tips of branches, tagged snapshots, and those that a later merge will need. So tag any that must last,
    such as one that a model was trained on.
    """
    with showing_progress("Expiring"):
        expired = repo.expire_snapshots(older_than, dry_run=dry_run)
    if as_json:
        print_json({"snapshots_expired": expired})
        return
    advice = "`txstore gc` frees their space." if expired and not dry_run else ""
    say(f"{'Would expire' if dry_run else 'Expired'} {counted(len(expired), 'snapshot')}.", advice)


@command(example="txstore gc weather --dry-run")
@repository()
@click.option(
    "--grace",
    type=options.duration,
    default="7d",
    show_default=True,
    metavar="AGE",
    help="Spare what is younger. A session that has been writing for longer can no longer commit.",
)
@options.dry_run
@options.as_json
def gc(repo: Repository, grace: timedelta, dry_run: bool, as_json: bool) -> None:
    """Delete what no live snapshot needs. Safe beside writers.

    It also expires the snapshots that were abandoned, by a reset or by deleting a branch, longer ago than --grace.
    """
    with showing_progress("Collecting") as progress:
        report = repo.garbage_collect(grace=grace, dry_run=dry_run, progress=progress)
    if as_json:
        print_json(report)
        return
    deleted = f"{counted(report.objects_deleted, 'object')} ({size(report.bytes_deleted)})"
    expired = counted(len(report.snapshots_expired), "abandoned snapshot")
    say(f"Would delete {deleted} and expire {expired}." if dry_run else f"Deleted {deleted} and expired {expired}.")
    if grace and not report.objects_deleted:
        say(f"Whatever is under {duration(grace)} old is spared, for jobs that may still run. See `txstore stats`.")


@command(example="txstore repack weather -b main")
@repository()
@options.branch("The branch to repack.")
@options.message
@options.dry_run
@options.as_json
def repack(repo: Repository, branch: str, message: str | None, dry_run: bool, as_json: bool) -> None:
    """Gather scattered chunks, so that space can be freed.

    It copies the live chunks out of small or mostly dead objects, in a commit that changes no value.
    """
    with showing_progress("Repacking") as progress:
        report = repo.repack(branch, message=message, dry_run=dry_run, progress=progress)
    if as_json:
        print_json(report)
    elif not report.packs:
        say("Nothing is worth repacking.")
    else:
        verb = "Would copy" if dry_run else "Copied"
        freed = f", which frees {size(report.bytes_freed)}" if report.bytes_freed else ""
        say(
            f"{verb} {size(report.bytes_copied)} out of {counted(report.packs, 'object')}.",
            f"The originals go once older snapshots have expired and been collected{freed}.",
        )
        if report.snapshot_id:
            say_committed(branch, report.snapshot_id)
