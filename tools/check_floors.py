"""Installs exactly the lowest versions that pyproject.toml allows, and runs tests on them.

The core dependencies come first, alone. The extras are then added, and pip raises a core dependency only if one of them
needs that. Start it with Python 3.12: some extras leave out 3.11, and the oldest releases have no wheels for 3.13.
Any arguments go to pytest.
"""

import os
import re
import sys
import tomllib

from scratch_environment import ROOT, scratch_environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
DEVELOPERS_EXTRAS = {"benchmark", "lint", "manual", "test"}

CORE_TOOLS = ("boto3", "hypothesis", "pytest")  # boto3 makes the bucket on MinIO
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

# These write or read the tests' files.
EXTRA_TOOLS = ("aiohttp", "cfgrib", "fastparquet", "h5netcdf", "kerchunk", "rioxarray", "scipy")
# Every extra that users install needs an entry here, with tests that use each of its packages.
EXTRA_TESTS = {
    "dask": ["tests/adapters/xarray/test_cluster.py", "tests/adapters/xarray/test_values.py"],
    "files": [f"tests/adapters/files/{name}" for name in ("series", "test_hdf5.py", "tiff")],
    "grib": ["tests/adapters/files/grib"],
    "icechunk": ["tests/adapters/icechunk/test_import_and_export.py"],
    "serve": [
        "tests/serve/test_keys.py",
        *(f"tests/serve/page/test_{name}.py" for name in ("screens", "pictures", "review")),
    ],
    "standard": ["tests/docs/test_demo.py"],
    "virtualizarr": ["tests/adapters/xarray/test_virtual.py"],
    "xarray": ["tests/adapters/xarray/test_engine.py"],
}
# These tests need later releases to set themselves up, though txstore does not.
LEFT_OUT = [
    "tests/adapters/files/tiff/test_pages.py::test_other_encodings_are_copied[values3-options3-packed]",
    "tests/adapters/xarray/test_values.py::test_no_thread_writes_after_a_failure",
]


def lowest(requirement):
    if not (parts := re.fullmatch(r"([\w\[\],-]+)>=([\d.]+(?:\.post\d+)?)(;.*)?", requirement)):
        raise SystemExit(f"Cannot tell the lowest version of {requirement!r}. Write it as name>=version.")
    name, version, condition = parts.groups("")
    return f"{name}=={version}{condition}"


def check(environment, requirements, tools, tests, arguments):
    floors = [lowest(each) for each in requirements if not each.startswith("txstore[")]
    environment.install("-e", ".", *floors, *(each for each in EXTRAS["test"] if each.startswith(tools)))
    # Without MinIO the S3 tests would use moto, which is not installed here.
    selection = [] if os.environ.get("TXSTORE_TEST_MINIO") else ["-k", "not s3 and not bucket"]
    environment.test("--slow", *tests, *(f"--deselect={test}" for test in LEFT_OUT), *selection, *arguments)
    print("The tests pass on", ", ".join(floor.partition(";")[0] for floor in floors), flush=True)


def main(arguments):
    if sys.version_info[:2] != (3, 12):
        raise SystemExit("Only Python 3.12 can install the lowest version of every extra. Start this with python3.12.")
    extras = sorted(EXTRAS.keys() - DEVELOPERS_EXTRAS)
    if untested := [extra for extra in extras if extra not in EXTRA_TESTS]:
        raise SystemExit(f"No tests are named for the extras {untested}. Add them to EXTRA_TESTS in {__file__}.")
    requirements = [requirement for extra in extras for requirement in EXTRAS[extra]]
    tests = [test for extra in extras for test in EXTRA_TESTS[extra]]
    with scratch_environment() as environment:
        check(environment, PROJECT["dependencies"], CORE_TOOLS, CORE_TESTS, arguments)
        check(environment, requirements, EXTRA_TOOLS, tests, arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
