"""Sets up a private environment in this checkout, and runs a job in it. Needs only Python 3.11 or later.

    python3 tools/run.py demo                        import netCDF files, branch, and read both versions
    python3 tools/run.py test [PYTEST ARGUMENTS]     run the quick tests, or with --slow all of them
    python3 tools/run.py coverage [PYTEST ARGUMENTS] run the tests, and report the lines that they never reach
    python3 tools/run.py lint                        check formatting, style, types and layers
    python3 tools/run.py manual [--serve]            build the manual as a site with search, and perhaps serve it
    python3 tools/run.py hooks                       have git run lint before each commit
    python3 tools/run.py benchmark [ARGUMENTS]       race Icechunk and TensorStore (see --help; needs Python 3.12)
    python3 tools/run.py setup                       only install what test, lint and manual need
"""  # fmt: skip

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / f".venv-{sysconfig.get_python_version()}"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# Each worker imports every test and starts its own servers, so their number has a cap.
PYTEST = "-m pytest -n auto --maxprocesses 8 --dist worksteal ..."

# For each job, the extras that it needs and its commands. The caller's arguments go where a command ends in "...".
JOBS = {
    "demo": (["standard"], ["python tools/demo.py ..."]),
    "test": (["test"], [f"python {PYTEST}"]),
    "coverage": (["test"], ["coverage erase", f"coverage run {PYTEST}", "coverage combine --quiet", "coverage report"]),
    "lint": (["test", "lint"], ["ruff check", "ruff format --check", "mypy", "lint-imports ..."]),
    "manual": (["manual"], ["python -m tools.manual ..."]),
    "hooks": (["test", "lint"], ["pre-commit install ..."]),
    "benchmark": (["benchmark"], ["python -m tools.benchmark ..."]),
    "setup": (["test", "lint", "manual"], []),
}


def run(program, *arguments):
    search_path = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", os.defpath)])
    status = subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env={**os.environ, "PATH": search_path})
    if status:
        sys.exit(status)


def install(extras):
    """Installs the extras, unless that has been done since pyproject.toml changed or the checkout moved."""
    fingerprint = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamps = [ENVIRONMENT / f"installed-{extra}-{fingerprint}" for extra in extras]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing txstore and its dependencies into {ENVIRONMENT.name}. This takes a minute or two.", flush=True)
    if not any(ENVIRONMENT.glob(f"installed-*-{fingerprint}")):
        venv.create(ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{','.join(extras)}]")
    for stamp in stamps:
        stamp.touch()


def main(job=None, *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is started by whichever Python the user has)
        sys.exit(f"txstore needs Python 3.11 or later, and this is {sysconfig.get_python_version()}.")
    if job not in JOBS:
        print(__doc__)
        sys.exit(0 if job in ("-h", "--help") else 2)
    extras, commands = JOBS[job]
    install(extras)
    for command in commands:
        run(*command.removesuffix("...").split(), *(arguments if command.endswith("...") else ()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
