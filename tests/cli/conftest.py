import json
import shlex

import pytest
from click.testing import CliRunner

from txstore._cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`run(line)` runs a command in the folder that holds `repo`, and returns what it printed, parsed if JSON."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, **options):
        result = CliRunner().invoke(main, shlex.split(line), prog_name="txstore", catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        if "--json" in line:
            return json.loads(result.stdout, parse_constant=pytest.fail)
        assert status or not result.stderr
        return result.output

    return run
