"""Runs the examples of the README and of each page in docs/, top to bottom, in an empty folder.

Python blocks share one namespace. Of console blocks, the `$ txstore` lines are run: each must succeed, unless the
output shown for it starts with "Error", and then it must fail. `<!-- not run -->` on the line before a block skips it.
"""

import os
import re
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
import zarr

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\s*)?^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```$", re.DOTALL | re.MULTILINE
)
COMMAND = re.compile(r"^\$ (?P<command>txstore\b(?:.*\\\n)*.*)\n(?P<fails>[Ee]rror\b)?", re.MULTILINE)


def examples(page):
    """The language and code of each block to run. Blank lines in front keep the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        (block["language"], "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"]))
        for block in BLOCK.finditer(text)
        if not block["skip"]
        and (block["language"] == "python" or (block["language"] == "console" and "$ txstore" in block["code"]))
    ]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in COMMAND.finditer(code):
            result = subprocess.run(line["command"], shell=True, capture_output=True, text=True, timeout=120)
            assert bool(result.returncode) == bool(line["fails"]), f"{line['command']}\n{result.stdout}{result.stderr}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    with zarr.config.set({"codec_pipeline.path": zarr.config.get("codec_pipeline.path")}):  # an example changes it
        yield


@pytest.mark.slow(keep_one_in=20)
@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page)],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_the_examples_run(page):
    run_examples(page)


@pytest.mark.parametrize(
    "broken", ["```python\nassert shared == 2\n```", "```console\n$ txstore log \\\n    nowhere\n```"]
)
def test_a_broken_example_is_noticed(tmp_path, broken):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nshared = 1\n```\n<!-- not run -->\n```python\n1 / 0\n```\n{broken}\n")
    with pytest.raises(AssertionError):
        run_examples(page)


@pytest.mark.slow
def test_the_demo_reads_both_versions_back_and_warns_of_nothing():
    result = subprocess.run([sys.executable, ROOT / "tools/demo.py"], capture_output=True, text=True, check=True)
    assert "27 chunks in the netCDF files, 1 in the repository" in result.stdout
    assert not result.stderr
