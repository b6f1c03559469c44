"""The command that says which steps have no data: coverage."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.options import command, repository
from txstore._cli.terminal import print_json, say, showing_progress, table, text

if TYPE_CHECKING:
    from txstore import Repository


@command(example="txstore coverage gefs --along reference_time,step,number")
@repository(sources=True)
@options.rev(default="main")
@options.along("The dimensions to go by; by default each variable's first.")
@click.option("--group", default="", metavar="PATH", help="Only the variables in and below this group.")
@options.as_json
def coverage(repo: Repository, rev: str, along: list[str], group: str, as_json: bool) -> None:
    """List the steps that are missing.

    Those are the ones that have no chunks, or that the coordinate skips. It also says how old the newest is. It reads
    coordinates, and no data.
    """
    from txstore._api.door import SessionDataset
    from txstore._dataset.coverage_report import report_coverage
    from txstore._dataset.coverage_words import in_words

    session = repo.readonly_session(rev=rev)
    with showing_progress("Reading the index"):
        report = report_coverage(SessionDataset(session), group, along, time.time_ns())
    if as_json:
        print_json({"snapshot_id": session.snapshot_id, **vars(report)})
        return
    if not report.arrays:
        say(f"There are no data variables in {rev}" + (f", at /{group.strip('/')}." if group else "."))
        return
    for path, headline, lines in in_words(report):
        say(text(f"/{path}", bold=True), headline)
        table((f"  {name}", value) for name, value in lines)
    say(text("This goes by chunks. A check of max_missing finds missing values within them.", dim=True))
