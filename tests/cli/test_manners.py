"""Help, errors, colour, progress and interruption."""

import contextlib
import os
import pty
import subprocess
import sys

import click
import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.keys import GROUP, commit, noise, stored
from txstore._cli import main
from txstore._storage.local import LocalStorage


def command_lines(group=main, prefix=""):
    for name, command in group.commands.items():
        yield prefix + name
        if isinstance(command, click.Group):
            yield from command_lines(command, f"{name} ")


@pytest.mark.parametrize("line", list(command_lines()))
def test_every_command_has_an_example_in_its_help(run, line):
    assert f"  txstore {line} " in run(f"{line} --help").partition("Example:")[2]


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "txstore", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cherry-pick" in result.stdout
    assert loaded & {"click", "numpy", "obstore", "pyarrow", "rich", "xarray", "dask", "zarr"} == {"click"}


def test_version(run):
    assert run("--version") == f"txstore {txstore.__version__}\n"


def test_an_error_is_one_plain_message_unless_a_traceback_is_asked_for(run, repo):
    assert run("log repo mian", 1) == "Error: There is no branch, tag or snapshot 'mian'. Did you mean 'main'?\n"
    with pytest.raises(txstore.NotFoundError):
        run("--traceback log repo mian")


@pytest.mark.parametrize(
    "line", ["lgo repo", "diff repo main", "gc repo --grace soon", "expire repo", "log repo -o region"]
)
def test_a_mistake_in_usage_exits_with_2(run, repo, line):
    assert "Usage:" in run(line, 2)


@pytest.mark.parametrize(
    "line", ["log repo", "show repo", "reflog repo", "branch list repo", "ls repo", "diff repo main~1 main"]
)
def test_messages_and_names_are_printed_as_text(run, repo, line):
    hostile = "[red]\x1b[2J\x9b\r\u202e"
    commit(repo, {f"{hostile}/zarr.json": GROUP}, message=hostile)
    assert r"[red]\x1b[2J\x9b\r\u202e" in run(line, color=True)


def test_colour_is_for_terminals_and_yields_to_no_color(run, repo):
    assert "\x1b[" in run("log repo", color=True, env={"NO_COLOR": None})
    assert "\x1b[" not in run("log repo", color=True, env={"NO_COLOR": "1"}) + run("log repo")


def on_a_terminal(*arguments):
    """Runs a command whose standard error is a terminal. Returns its output, and what the terminal showed."""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "txstore", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the terminal has closed
            while more := os.read(screen, 4096):
                shown += more
        output = process.stdout.read()
    os.close(screen)
    assert process.returncode == 0, shown
    return output.decode(), shown.decode()


def test_progress_goes_to_a_terminals_stderr_and_leaves_the_pipe_clean(repo):
    commit(repo, {"key": noise(0)})
    output, shown = on_a_terminal("verify", repo.url)
    assert output == "Checked 2 snapshots and 1 native chunk: no problems\n"
    assert "Checking snapshots" in shown


@pytest.mark.slow(keep_one_in=10)
@pytest.mark.parametrize(
    ("line", "stages"),
    [
        ("merge {} fix", ["Merging the chunks of /air", "Checking the values of /air"]),
        ("merge {} fix --dry-run", ["Merging the chunks of /air"]),
        ("cherry-pick {} fix", ["Merging the chunks of /air"]),
        ("diff {} main fix --values", ["Comparing the chunks of /air"]),
        ("trim {} --dim day --before 2", ["Trimming"]),
        ("coverage {}", ["Reading the index"]),
        ("expire {} --older-than 0", ["Expiring"]),
    ],
)
def test_work_that_may_be_long_shows_progress(repo, line, stages):
    with repo.transaction("main", message="Create") as store:
        data = xr.Dataset({"air": (("day", "station"), np.zeros((2, 2)))}, {"day": [1, 2]})
        txstore.to_store(data, store, encoding={"air": {"chunks": (1, 2)}})
    repo.create_branch("fix")
    repo.protect("main", {"arrays": {"air": {"range": [0, 9]}}})
    for station, branch in enumerate(["main", "fix"]):
        with repo.transaction(branch, message="Correct") as store:
            zarr.open_array(store, path="air")[0, station] = 1
    output, shown = on_a_terminal(*line.format(repo.url).split())
    assert output and "\x1b" not in output
    assert [stage for stage in stages if stage not in shown] == []


@pytest.mark.slow
def test_a_name_in_a_progress_bar_is_shown_as_text(repo):
    with repo.transaction("main", message="Create") as store:
        zarr.create_array(store, name="a\x1b[41m", data=np.ones(2))
    with repo.transaction("main", message="Change") as store:
        zarr.open_array(store, path="a\x1b[41m")[:] = 2
    _, shown = on_a_terminal("diff", repo.url, "main~1", "main", "--values")
    assert r"/a\x1b[41m" in shown and "\x1b[41m" not in shown


@pytest.mark.parametrize("step", ["put", "create"])
def test_ctrl_c_leaves_the_repository_whole(run, repo, monkeypatch, step):
    commit(repo, {"key": noise(0)})

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, step, interrupt)
        assert "Interrupted" in run("revert repo main", 130)
    assert (stored(repo), repo.verify().ok) == ({"key": noise(0)}, True)


def test_the_shell_completes_commands_and_refs(run, repo):
    def completions(line):
        words = {"_TXSTORE_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [each.partition(",")[2] for each in run("", env=words).split()]

    repo.create_tag("monday")
    assert completions("txstore cher") == ["cherry-pick"]
    assert completions("txstore log repo m") == completions("txstore merge repo main -b m") == ["main", "monday"]
    assert "_TXSTORE_COMPLETE=zsh_complete" in run("completion zsh")


def test_help_groups_the_commands_by_job_with_one_whole_line_for_each(run):
    jobs = run("--help", terminal_width=78).partition("Bring data in:\n")[2].rpartition("\n\n")[0]
    lines = [line for line in jobs.splitlines() if line.startswith(" ")]
    assert [line.split()[0] for line in lines] == list(main.commands)
    assert [line for line in lines if line.endswith("...")] == []
    assert "Publish and share:\n  push " in jobs
