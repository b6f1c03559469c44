"""The demo, and what it says to try next."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import txstore
from tools.examples import run_page

DEMO = [sys.executable, Path(__file__).parents[2] / "tools/demo.py"]


@pytest.mark.slow
def test_the_demo_warns_of_nothing_and_leaves_a_repository_on_which_its_advice_works(tmp_path, monkeypatch):
    result = subprocess.run(DEMO, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "27 chunks in the netCDF files, 1 in the repository" in result.stdout
    assert not result.stderr

    advice = result.stdout.partition("To try next:")[2]
    monkeypatch.chdir(tmp_path / re.search(r"^ +cd (.*)", advice, re.MULTILINE)[1])
    commands = "".join(f"$ {line}\n" for line in re.findall(r"^ +(txstore .*)", advice, re.MULTILINE))
    run_page(f"```console\n{commands}```\n", "the demo's advice")
    repo = txstore.Repository.open("weather")
    merged = repo.lookup_branch("main")
    assert merged == repo.lookup_branch("corrected")

    again = subprocess.run(DEMO, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "cd demo-2" in again.stdout and repo.lookup_branch("main") == merged
