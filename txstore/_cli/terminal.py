"""Printing. Whatever a repository holds is shown as text, so it cannot steer a terminal."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import math
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import click

from txstore._errors import Message, Option, Wording
from txstore._runtime import Progress, no_progress
from txstore._tables import aligned, in_local_time, printable, shortened

_IRREGULAR_FLAGS = {"labels": "--label-pattern", "templates": "--template", "variables": "--variable"}


class Text(str):
    """Text that is safe to print as it is. `width` leaves out its colour codes."""

    width: int


def text(value: object, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> Text:
    """Make a value safe to print, by escaping its control characters, and give it a style."""
    if isinstance(value, Text):
        return value
    plain = printable(str(value))
    styled = (colour or bold or dim) and plain and not os.environ.get("NO_COLOR")
    result = Text(click.style(plain, fg=colour, bold=bold or None, dim=dim or None) if styled else plain)
    result.width = len(plain)
    return result


def joined(*parts: object, separator: str = "") -> Text:
    texts = [text(part) for part in parts if part != ""]
    result = Text(separator.join(texts))
    result.width = sum(each.width for each in texts) + len(separator) * max(len(texts) - 1, 0)
    return result


def say(*parts: object) -> None:
    click.echo(joined(*parts, separator=" "))


def with_flags(message: str | BaseException) -> str:
    """Return the text of an error, warning or note of the library's, with the options that it names as flags."""
    return "".join(map(_on_the_command_line, Message(message).parts))


def _on_the_command_line(part: str | Option | Wording) -> str:
    if isinstance(part, Option):
        flag = _IRREGULAR_FLAGS.get(part.name, "--" + part.name.replace("_", "-"))
        return flag if part.value is None or part.value is True else f"{flag} {shlex.quote(str(part.value))}"
    return part.command_line if isinstance(part, Wording) else part


def complain(message: str) -> None:
    first, *rest = message.split("\n")
    click.echo("\n".join([joined(text("Error: ", "red", bold=True), first), *map(text, rest)]), err=True)


def show_warning(message: str) -> None:
    click.echo(joined(text("Warning: ", "yellow", bold=True), message), err=True)


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            complain(self.format(record))
        elif record.levelno >= logging.WARNING:
            show_warning(record.getMessage())
        else:
            click.echo(text(record.getMessage(), dim=True), err=True)


_LOG_LINES = _LogLines()


@contextlib.contextmanager
def showing_log(*names: str, verbose: bool = False) -> Iterator[None]:
    """Send some loggers' messages to standard error. If blocks are nested, each message still comes once."""
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, names):
            if _LOG_LINES not in logger.handlers:
                logger.addHandler(_LOG_LINES)
                undo.callback(logger.removeHandler, _LOG_LINES)
            if verbose:
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.INFO)
        yield


def table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Print rows in aligned columns. Those numbered in `right` are aligned on their right."""
    cells = [[text(cell) for cell in row] for row in rows]
    for line in aligned(cells, right, lambda cell: text(cell).width):
        click.echo(line)


def heading(*titles: str) -> list[Text]:
    return [text(title, dim=True) for title in titles]


def print_json(value: object) -> None:
    click.echo(json.dumps(_jsonable(value), indent=2))


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # strict JSON has no NaN, so it becomes "NaN", as Zarr's fill values do
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, datetime) else value


def short_id(snapshot_id: str | None) -> Text:
    return text(shortened(snapshot_id), "yellow")


def say_committed(branch: str, snapshot_id: str) -> None:
    say(text(branch, "green"), "is now at", short_id(snapshot_id))


def say_outcome(branch: str, snapshot_id: str | None) -> None:
    if snapshot_id is None:
        say("Nothing changed, so nothing was committed.")
    else:
        say_committed(branch, snapshot_id)


def local_time(moment: datetime) -> Text:
    return text(in_local_time(moment), dim=True)


@contextlib.contextmanager
def showing_progress(job: str) -> Iterator[Progress]:
    """Give a callback that draws bars on standard error until the block ends, if that is a terminal.

    The first bar names the job and has its time so far, so that work which cannot be counted shows life too.
    """
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}", markup=False),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        tasks = {job: bars.add_task(printable(job), total=None, count="")}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(printable(stage), total=total, count="")
            count = f"{done:,}" if total is None else f"{done:,} of {total:,}"
            bars.update(tasks[stage], completed=done, total=total, count=count)

        yield report
