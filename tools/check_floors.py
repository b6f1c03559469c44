"""Installs exactly the lowest versions that pyproject.toml allows, with no extras, and runs the core tests on them.

Start it with the oldest supported Python. Any arguments go to pytest.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TEST_TOOLS = ("boto3", "hypothesis", "pytest")  # boto3 makes the bucket on MinIO
# These need no extras, and between them use every core dependency.
CORE_TESTS = [
    "tests/api/test_repository.py",
    "tests/cli/test_commands.py",
    "tests/commit/test_conflicts.py",
    "tests/commit/test_merging.py",
    "tests/format",
    "tests/log",
    "tests/maintenance/test_collection.py",
    "tests/objects",
    "tests/storage/test_floors.py",
    "tests/storage/test_reading.py",
    "tests/storage/test_writing.py",
]


def lowest(requirement):
    if not re.fullmatch(r"[\w-]+>=[\d.]+", requirement):
        raise SystemExit(f"Cannot tell the lowest version of {requirement!r}. Write it as name>=version.")
    return requirement.replace(">=", "==")


def check(environment, arguments):
    def run(*command):
        if status := subprocess.call([environment / "bin" / "python", "-m", *command], cwd=ROOT):
            sys.exit(status)

    floors = [lowest(requirement) for requirement in PROJECT["dependencies"]]
    tools = [each for each in PROJECT["optional-dependencies"]["test"] if each.startswith(TEST_TOOLS)]
    venv.create(environment, with_pip=True, symlinks=True)
    run("pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", "-e", ".", *floors, *tools)
    # Without MinIO the S3 tests would use moto, which is not installed here.
    selection = [] if os.environ.get("TXSTORE_TEST_MINIO") else ["-k", "not s3"]
    run("pytest", "-q", "-p", "no:cacheprovider", *CORE_TESTS, *selection, *arguments)
    print("The core tests pass on", ", ".join(floors))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), sys.argv[1:])
