"""Races txstore against Icechunk, TensorStore and plain Zarr, and writes the results into the docs."""

import argparse
import fnmatch
import importlib.util
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import servers
from tests.support.no_cloud import no_cloud
from tools.benchmark import tables
from tools.benchmark.chart import draw_chart
from tools.benchmark.results import Results
from tools.benchmark.rows import ICECHUNK, ROWS, SCENARIOS, SYSTEMS
from tools.benchmark.runner import ScenarioRun

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "docs" / "reference" / "benchmarks.json"


def parse_arguments():
    parser = argparse.ArgumentParser("tools/run.py benchmark", description=__doc__, epilog=f"Rows: {' '.join(ROWS)}")
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names or patterns such as 'small-*' (default: all but growth)")
    add("--growth", action="store_true", help="add the runs at ten times the size")
    add("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS, metavar="NAME", help=f"of {', '.join(SYSTEMS)}")
    add("--repeats", type=int, help="runs of each measurement (default: 5, 3 or 1, by how long it takes)")
    add("--scale", type=float, default=1.0, help="multiplies every size; below 1 for a smoke run")
    add("--results", type=Path, help="the JSON file to update; the docs change only at scale 1 and without this")
    add("--folder", type=Path, default=ROOT / "build", help="a folder on the disk to measure (default: build/)")
    add("--report", action="store_true", help="measure nothing; only write the tables and the chart again")
    arguments = parser.parse_args()
    if arguments.scale <= 0 or (arguments.repeats is not None and arguments.repeats < 1):
        parser.error("--scale and --repeats must be above zero")
    for pattern in arguments.rows:
        if not fnmatch.filter(ROWS, pattern):
            parser.error(f"no row matches {pattern!r}; --help lists them")
    return arguments


def plan(arguments):
    """Each scenario that has work to do, with its chosen rows and their chosen systems."""
    names = {name for pattern in arguments.rows for name in fnmatch.filter(ROWS, pattern)}
    for scenario in SCENARIOS:
        whole = arguments.growth if scenario.growth else not names
        chosen = [
            (row, systems)
            for row in scenario.rows
            if (whole or row.name in names)
            and (systems := [s for s in scenario.systems(row) if s in arguments.systems])
        ]
        if chosen:
            yield scenario, chosen


def find_minio():
    program = os.environ.get(servers.MINIO_VARIABLE) or shutil.which("minio")
    if not program:
        sys.exit(f"These rows need MinIO. Put it on PATH, or set {servers.MINIO_VARIABLE}.")
    return program


def measure(arguments, results):
    """Returns whether every measurement worked."""
    work, worked = list(plan(arguments)), True
    needs_icechunk = any(system in ICECHUNK for _, rows in work for _, systems in rows for system in systems)
    if needs_icechunk and not importlib.util.find_spec("icechunk"):
        sys.exit("Icechunk is not installed. It needs Python 3.12 or later; `--systems txstore` runs without it.")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(no_cloud())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.folder))).resolve()
        needs_s3 = any(scenario.storage == "s3" for scenario, _ in work)
        s3_server = stack.enter_context(servers.minio(find_minio(), folder / "minio")) if needs_s3 else None
        for scenario, rows in work:
            with ScenarioRun(scenario, arguments.scale, folder, s3_server, folder / "minio") as run:
                for row, systems in rows:
                    runs = run.measure(row, systems, arguments.repeats)
                    results.record(row.name, runs)
                    worked &= all(runs.values())
    return worked


def keep_bytecode():
    """Hundreds of processes start, and none should compile its imports again, whatever the environment says."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / "build" / "bytecode"))
    if sys.flags.dont_write_bytecode:
        # multiprocessing would hand the flag on to each of them.
        os.execv(sys.executable, [sys.executable, "-m", __package__, *sys.argv[1:]])


def main():
    arguments = parse_arguments()
    keep_bytecode()
    default = PUBLISHED if arguments.scale == 1 else ROOT / "build" / f"benchmark-{arguments.scale:g}.json"
    results = Results(arguments.results or default, arguments.scale)
    worked = arguments.report or measure(arguments, results)
    if not results.rows():
        sys.exit(f"Nothing has been measured into {results.path}.")
    report = tables.full_report(results)
    print(report)
    draw_chart(results, results.path.with_suffix(".png"))
    if results.path == PUBLISHED:
        tables.fill_in(PUBLISHED.with_suffix(".md"), report)
        tables.fill_in(ROOT / "README.md", tables.headline_table(results))
    sys.exit(0 if worked else 1)


if __name__ == "__main__":
    main()
