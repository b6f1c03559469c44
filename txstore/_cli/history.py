"""The commands that show history: log, show and reflog."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from txstore._cli import options
from txstore._cli.changes import describe, print_changes
from txstore._cli.options import command, repository
from txstore._cli.terminal import Text, joined, local_time, print_json, say, short_id, table, text
from txstore._lanes import LaneRow, Lanes
from txstore._tables import subject

if TYPE_CHECKING:
    from txstore import Repository

_limit = click.option("-n", "--limit", type=click.IntRange(0), metavar="N", help="Show only the newest N.")


@command(example="txstore log weather --graph --all")
@repository()
@options.rev(default="main")
@click.option("--graph", is_flag=True, help="Draw branching and merging.")
@click.option("--all", "everything", is_flag=True, help="Show the history of every branch and tag.")
@click.option("--path", help="Show only the commits that changed something at or below this path.")
@_limit
@options.as_json
def log(
    repo: Repository, rev: str, graph: bool, everything: bool, path: str | None, limit: int | None, as_json: bool
) -> None:
    """List the commits that lead to REV, newest first."""
    from txstore._api.door import all_history

    if graph and path is not None:
        raise click.UsageError("--graph draws every commit, so it cannot be used with --path.")
    snapshots = itertools.islice(all_history(repo, path) if everything else repo.ancestry(rev=rev, path=path), limit)
    if as_json:
        print_json(list(snapshots))
        return
    labels, lines = _labels(repo), Graph()
    for snapshot in snapshots:
        before, start, after = lines.step(snapshot.id, snapshot.parent_ids) if graph else ("", "", "")
        if before:
            say(before)
        say(
            start,
            short_id(snapshot.id),
            local_time(snapshot.written_at),
            text(snapshot.author, "blue"),
            *labels[snapshot.id],
            text("(expired)", "red") if snapshot.expired else "",
            subject(snapshot.message),
        )
        if after:
            say(after)


def _labels(repo: Repository) -> dict[str, list[Text]]:
    from txstore._api.door import tips

    labels: dict[str, list[Text]] = defaultdict(list)
    branches, tags = tips(repo)
    for name, snapshot_id in sorted(branches.items()):
        labels[snapshot_id].append(text(f"({name})", "green", bold=True))
    for name, snapshot_id in sorted(tags.items()):
        labels[snapshot_id].append(text(f"(tag: {name})", "magenta"))
    return labels


@command(example="txstore show weather main~1")
@repository(sources=True)
@options.rev(default="main")
@options.as_json
def show(repo: Repository, rev: str, as_json: bool) -> None:
    """Show a commit, and what it changed."""
    snapshot = repo.lookup_snapshot(rev)
    parent = repo.lookup_snapshot(f"{snapshot.id}~1") if snapshot.parent_ids else None
    changes = repo.diff(parent.id, snapshot.id) if parent and not (parent.expired or snapshot.expired) else None
    if as_json:
        print_json({**vars(snapshot), "changes": None if changes is None else describe(changes)})
        return
    fields = {
        "Snapshot": joined(text(snapshot.id, "yellow"), *_labels(repo)[snapshot.id], separator=" "),
        "Parents": " ".join(snapshot.parent_ids),
        "Author": snapshot.author,
        "Date": f"{snapshot.written_at.astimezone():%Y-%m-%d %H:%M:%S %z}",
        "Metadata": json.dumps(snapshot.metadata, ensure_ascii=False) if snapshot.metadata else "",
    }
    table((f"{name}:", value) for name, value in fields.items() if value)
    say()
    for line in snapshot.message.splitlines():
        say("   " if line else "", line)
    if parent:
        say()
        if changes is None:
            say(f"The changes cannot be shown, as {'this snapshot' if snapshot.expired else 'its parent'} has expired.")
        else:
            print_changes(changes)


@command(example="txstore reflog weather -n 10\ntxstore branch reset weather main 3f9c2e71ab   # undo a mistake")
@repository()
@_limit
@options.as_json
def reflog(repo: Repository, limit: int | None, as_json: bool) -> None:
    """List all that was ever done to the repository.

    It shows where each branch and tag was before each operation, so a wrong reset or deletion can be undone.
    """
    entries = list(itertools.islice(repo.ops_log(), limit))
    if as_json:
        print_json(entries)
        return
    rows = (
        (
            entry.position,
            local_time(entry.written_at),
            entry.operation,
            text(entry.name or "", "green"),
            short_id(entry.previous_id),
            "->" if entry.previous_id or entry.snapshot_id else "",
            short_id(entry.snapshot_id),
            subject(entry.message),
        )
        for entry in entries
    )
    table(rows, right=[0])


class Graph:
    """Draws the lines beside `log --graph`. Give it the snapshots newest first."""

    def __init__(self) -> None:
        self._lanes = Lanes()

    def step(self, snapshot_id: str, parent_ids: Sequence[str]) -> tuple[str, str, str]:
        """Return the line before a snapshot, the start of its own line, and the line after it. Some may be empty."""
        step = self._lanes.step(snapshot_id, parent_ids)
        lanes = range(max([step.own, *step.passing]) + 1)
        line = " ".join("●" if lane == step.own else "│" if lane in step.passing else " " for lane in lanes)
        return _junction(step, step.ending, "┴", "╯"), line, _junction(step, step.starting, "┬", "╮")


def _junction(step: LaneRow, others: Sequence[int], tee: str, corner: str) -> str:
    if not others:
        return ""
    cells = []
    for lane in range(max([*others, *step.passing]) + 1):
        passes = lane in step.passing
        if step.own < lane < others[-1]:
            cells.append((tee if lane in others else "│" if passes else "─") + "─")
        else:
            cells.append("├─" if lane == step.own else f"{corner} " if lane in others else "│ " if passes else "  ")
    return "".join(cells).rstrip()
