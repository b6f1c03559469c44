"""Installs the newest releases of zarr, xarray and obstore, and runs the tests on them. Any arguments go to pytest.

They are installed even if another package asks for older ones. If one of them has dropped this Python, pip says so
and the check fails: start it with a later one.
"""

import json
import sys

from scratch_environment import scratch_environment

WATCHED = ["zarr", "xarray", "obstore"]


def newest_releases(environment):
    """Pins the newest release of each. A plain upgrade would settle for the last one that supports this Python."""
    report = environment.python.with_name("newest.json")
    unhindered = ["--no-deps", "--ignore-installed", "--ignore-requires-python"]
    environment.install("--dry-run", "--report", report, *unhindered, *WATCHED)
    found = [each["metadata"] for each in json.loads(report.read_text(encoding="utf-8"))["install"]]
    return [f"{each['name']}=={each['version']}" for each in found]


def main(arguments):
    with scratch_environment() as environment:
        releases = newest_releases(environment)
        print("Testing on", ", ".join(releases), flush=True)
        environment.install("-e", ".[test]")
        environment.install(*releases)
        environment.test("-n", "auto", "--dist", "worksteal", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
