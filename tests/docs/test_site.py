"""The manual as a site: every page can be found, and the reference has every call and command."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.test_public_interface import public_callables
from tests.cli.test_manners import command_lines

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("index", ["README.md", "mkdocs.yml"])
def test_every_page_is_listed(index):
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages == set(re.findall(r"docs/[\w/-]+\.md", (ROOT / index).read_text(encoding="utf-8")))


@pytest.mark.slow
def test_the_site_builds_and_its_search_knows_every_call_and_command():
    pytest.importorskip("zensical")
    subprocess.run([sys.executable, "-m", "tools.manual"], cwd=ROOT, check=True, capture_output=True)
    entries = json.loads((ROOT / "build/manual/search.json").read_text(encoding="utf-8"))["items"]
    places = {entry["location"] for entry in entries}
    calls = [name for name, _ in public_callables() if not name.startswith(("Store.", "Pipeline."))]
    assert [name for name in calls if f"docs/reference/api/#txstore.{name}" not in places] == []
    anchors = (line.replace(" ", "-") for line in command_lines())
    assert [anchor for anchor in anchors if f"docs/reference/cli/#txstore-{anchor}" not in places] == []
