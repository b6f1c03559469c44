"""The top of the command line: its list of commands, and how a failure is shown."""

from __future__ import annotations

import io
import sys
import warnings
from typing import Any

import click
from click.shell_completion import get_completion_class

import txstore
from txstore._cli import (
    changes,
    checks,
    coverage,
    folders,
    history,
    imports,
    merges,
    nodes,
    refs,
    server,
    sources,
    sync,
    transfer,
    upkeep,
)
from txstore._cli.options import command
from txstore._cli.terminal import complain, show_warning, showing_log, with_flags

_INTERRUPTED = 130
_SUMMARY_WIDTH = 63  # with the names, that fills a terminal of 80 columns


@command(example="txstore completion bash >> ~/.bashrc")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for completion in a shell.

    It completes commands, branches and tags.
    """
    if completer := get_completion_class(shell):
        click.echo(completer(main, {}, "txstore", "_TXSTORE_COMPLETE").source())


COMMANDS_BY_JOB: dict[str, list[click.Command]] = {
    "Bring data in": [transfer.init, imports.import_, imports.trim],
    "Look at data and history": [nodes.ls, history.log, history.show, changes.diff, history.reflog],
    "Branch, merge and undo": [refs.branch, refs.tag, merges.merge, merges.cherry_pick, merges.revert, merges.restore],
    "Edit with any tool, in a plain folder": [folders.checkout, folders.status, folders.commit],
    "Keep bad data out": [checks.protect, checks.unprotect, checks.check, coverage.coverage],
    "Publish and share": [sync.push, sync.pull, server.serve, transfer.export, transfer.clone],
    "Look after a repository": [sources.sources, upkeep.stats, upkeep.verify, upkeep.expire, upkeep.gc, upkeep.repack],
    "Set up a shell": [completion],
}


class _Top(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in COMMANDS_BY_JOB.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(_SUMMARY_WIDTH)) for each in commands]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *origin, **more: show_warning(with_flags(message))
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            complain("Interrupted. The repository is whole; `txstore reflog` shows what landed.")
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            complain(_message(error))
            ctx.exit(1)


def _message(error: Exception) -> str:
    if not isinstance(error, txstore.TxstoreError):
        return f"{type(error).__name__}: {error}\nTo see where this arose, run it again as `txstore --traceback ...`."
    return with_flags(error)


@click.group(
    "txstore",
    cls=_Top,
    commands=[each for commands in COMMANDS_BY_JOB.values() for each in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`txstore COMMAND --help` gives a command's options and an example.",
)
@click.version_option(txstore.__version__, message="%(prog)s %(version)s")
@click.option("--traceback", is_flag=True, envvar="TXSTORE_TRACEBACK", help="Show a traceback with an error.")
@click.option("-v", "--verbose", is_flag=True, help="Tell of retries, rebases and long waits.")
def main(traceback: bool, verbose: bool) -> None:
    """Version control for Zarr data.

    REPO is a folder or a URL. REV is a branch, a tag, or a snapshot's id or the start of one, optionally followed by
    ~N to go N commits back.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if verbose:
        click.get_current_context().with_resource(showing_log("txstore", verbose=True))
