"""The command that says which steps have no data: coverage."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.options import command, repository
from txstore._cli.terminal import print_json, say, table, text
from txstore._display import counted, duration, from_to, percent

if TYPE_CHECKING:
    from txstore import Repository
    from txstore._dataset.coverage_report import CoordinateCoverage, Newest, VariableCoverage

_LINES_SHOWN = 20


@command(example="txstore coverage gefs --along reference_time,step,number")
@repository(sources=True)
@options.rev(default="main")
@options.along("The dimensions to go by; by default each variable's first.")
@click.option("--group", default="", metavar="PATH", help="Only the variables in and below this group.")
@options.as_json
def coverage(repo: Repository, rev: str, along: list[str], group: str, as_json: bool) -> None:
    """List the steps that have no chunks, and how fresh the newest is. It reads labels, and no data."""
    from txstore._api.door import SessionDataset
    from txstore._dataset.coverage_report import report_coverage

    session = repo.readonly_session(rev=rev)
    report = report_coverage(SessionDataset(session), group, along, time.time_ns())
    if as_json:
        print_json({"snapshot_id": session.snapshot_id, **vars(report)})
        return
    if not report.arrays:
        say(f"There are no data variables in {rev}" + (f", at /{group.strip('/')}." if group else "."))
        return
    for path, found in report.arrays.items():
        chunks = f"{found.chunks_found:,} of {counted(found.chunks_expected, 'chunk')}"
        say(text(f"/{path}", bold=True), f"has {chunks}, along {', '.join(found.along)}")
        table((f"  {name}", value) for name, value in _lines_of(found))
    for path, labels in report.coordinates.items():
        count = sum(skip.steps for skip in labels.skipped)
        summary = f"skips {counted(count, 'step')} of {labels.step}" if count else "is not evenly spaced"
        say(text(f"/{path}", bold=True), summary)
        table((f"  {name}", value) for name, value in _skips_of(labels))
    say(text("This goes by chunks. To find missing values within them, run `txstore check`.", dim=True))


def _lines_of(found: VariableCoverage) -> Iterator[tuple[str, str]]:
    if found.newest:
        yield "newest", _date_and_age(found.newest)
    if found.newest != found.newest_complete:
        yield "newest complete", _date_and_age(found.newest_complete) if found.newest_complete else "none"
    gaps = [
        ("incomplete", f"{gap.place or 'every step'}: {percent(gap.share)} of the chunks")
        if gap.share
        else ("missing", gap.place or "every step")
        for gap in found.gaps
    ]
    yield from _cut_short(gaps, found.has_more_gaps)
    if gaps and not found.absent_is_missing:
        yield "note", "Its fill value is a number, and a chunk that holds only that is not stored. These may be data."
    for dimension, steps in found.steps_in_a_chunk.items():
        yield "note", f"{steps:,} steps of {dimension} share a chunk, and a gap within one does not show here."


def _skips_of(labels: CoordinateCoverage) -> Iterator[tuple[str, str]]:
    skips = [("missing", from_to([skip.first, skip.last])) for skip in labels.skipped]
    yield from _cut_short(skips, False)
    if labels.is_uneven:
        yield "note", "Where its labels have no usual step, there is no telling which are left out."


def _cut_short(lines: list[tuple[str, str]], has_more: bool) -> list[tuple[str, str]]:
    if len(lines) <= _LINES_SHOWN:
        return lines
    rest = f"{'over ' if has_more else ''}{len(lines) - _LINES_SHOWN:,} more"
    return [*lines[:_LINES_SHOWN], ("and", f"{rest}, which --json lists")]


def _date_and_age(newest: Newest) -> str:
    if newest.age is None:
        return newest.label
    return f"{newest.label}, {duration(abs(newest.age))} {'ahead' if newest.age < timedelta(0) else 'old'}"
