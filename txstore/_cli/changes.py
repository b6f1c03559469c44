"""The command diff, and how all commands show a Diff."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from txstore._cli import options
from txstore._cli.attributes import changed_parts
from txstore._cli.options import command, repository
from txstore._cli.terminal import joined, print_json, say, showing_progress, table, text
from txstore._display import label_text
from txstore._errors import (
    CorruptionError,
    NotFoundError,
    SessionExpiredError,
    StorageError,
    TxstoreError,
    VirtualAccessError,
    VirtualSourceError,
)
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore import Diff, Repository, ValueDiff

_COLOURS = {"added": "green", "removed": "red", "moved": "blue", "changed": "yellow", "rewrote": "yellow"}
_PARTS_SHOWN = 20


@command(example="txstore diff weather v1 main --chunks\ntxstore diff weather main reprocessed --values")
@repository(sources=True)
@options.rev("old")
@options.rev("new")
@click.option("--merge-base", is_flag=True, help="Show only what NEW has done since it left OLD.")
@click.option("--chunks", is_flag=True, help="List the coordinates of the chunks that differ.")
@click.option("--values", is_flag=True, help="Read the chunks that differ, and say how the values changed and where.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if they differ. With --values, encodings do not count.")
@options.as_json
def diff(
    repo: Repository, old: str, new: str, merge_base: bool, chunks: bool, values: bool, exit_code: bool, as_json: bool
) -> None:
    """Show what differs between two snapshots."""
    with showing_progress("Comparing") as progress:
        changes = repo.diff(old, new, merge_base=merge_base)
        coords = {path: changes.chunks(path).tolist() for path in changes.changed if chunks}
        figures = _compare_values(changes, progress) if values else {}
    if as_json:
        more = ({"chunks": coords} if chunks else {}) | ({"values": _jsonable(figures)} if values else {})
        print_json(describe(changes) | more)
    else:
        print_changes(changes)
        for path, found in coords.items():
            for chunk in found:
                say(text(f"{'chunk':8}", dim=True), f"/{path}", tuple(chunk))
        for path, each in figures.items():
            _print_values(path, each)
    if exit_code and (_differ_in_meaning(changes, figures) if values else changes):
        click.get_current_context().exit(1)


def print_changes(changes: Diff) -> None:
    for verb, what in changes.lines():
        say(text(f"{verb:8}", _COLOURS[verb]), what)
    for path in changes.changed:
        for name, (old, new) in changes.attributes(path).items():
            parts = list(changed_parts(name, old, new))
            for part in parts[:_PARTS_SHOWN]:
                say(text("attribute", dim=True), f"/{path} {part}")
            if len(parts) > _PARTS_SHOWN:
                say(text("attribute", dim=True), f"/{path} {name}: and {len(parts) - _PARTS_SHOWN:,} more parts")
    if not changes:
        say("No changes")


def describe(changes: Diff) -> dict[str, Any]:
    """Return a Diff as it is printed with --json."""
    from txstore._dataset.diff import leading_labels  # it loads NumPy, which help does without

    names = ("added", "removed", "moved", "changed", "keys_added", "keys_removed", "keys_changed")
    attributes = {path: found for path in changes.changed if (found := changes.attributes(path))}
    labels = {
        path: {"dimension": dimension} | {name: [*map(_plain, labels)] for name, labels in vars(found).items()}
        for path, (dimension, found) in leading_labels(changes).items()
    }
    extras = {name: found for name, found in (("labels", labels), ("attributes", attributes)) if found}
    return {name: getattr(changes, name) for name in names} | extras


def _compare_values(changes: Diff, progress: Progress) -> dict[str, ValueDiff | str]:
    """Return how each changed array's values differ, or why they cannot be compared.

    Arrays that came or went whole are not read.
    """
    figures: dict[str, ValueDiff | str] = {}
    for path in (path for path in changes.changed if path not in {*changes.added, *changes.removed}):
        try:
            figures[path] = changes.values(path, progress=progress)
        except NotFoundError:  # it is a group
            continue
        except (CorruptionError, SessionExpiredError, StorageError, VirtualAccessError, VirtualSourceError):
            raise
        except TxstoreError as error:
            figures[path] = str(error)
    return figures


def _print_values(path: str, figures: ValueDiff | str) -> None:
    say()
    if isinstance(figures, str) or not figures:
        say(joined(text(f"/{path}", bold=True), ":"), figures or "every value is the same")
    else:
        say(text(f"/{path}", bold=True))
        table((f"  {name}", value) for name, value in figures.lines())


def _plain(label: Any) -> Any:
    """Return a label as JSON can hold it: as a number or text."""
    label = label.item() if hasattr(label, "dtype") and label.dtype.kind not in "mM" else label
    return label if isinstance(label, int | float | str | None) else label_text(label)


def _jsonable(figures: dict[str, ValueDiff | str]) -> dict[str, Any]:
    return {
        path: {"error": each}
        if isinstance(each, str)
        else vars(each) | {"region": {name: [*map(_plain, ends)] for name, ends in each.region.items()}}
        for path, each in figures.items()
    }


def _differ_in_meaning(changes: Diff, figures: dict[str, ValueDiff | str]) -> bool:
    from txstore._model.cf import ENCODING_ATTRIBUTES  # it loads NumPy, which help does without

    nodes = changes.added or changes.removed or changes.moved
    keys = changes.keys_added or changes.keys_removed or changes.keys_changed
    attributes = any({*node.attributes} - {*ENCODING_ATTRIBUTES} for node in changes.changed.values())
    return bool(nodes or keys or attributes or any(figures.values()))
