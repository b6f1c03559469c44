"""Runs Zarr's own tests of arrays and groups with txstore's pipeline on: on Zarr's stores, and on a txstore store.

Some of them look inside a MemoryStore, or need what is not installed. So a test that fails is run again with the
pipeline off, and counts only if it passes then. It downloads the source of the installed release of Zarr.

This file is also the pytest plugin that makes those arrangements, as TXSTORE_ZARR_SUITE tells it to.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
import zarr
from zarr.storage import MemoryStore

import txstore

TESTS = ["test_array.py", "test_group.py", "test_indexing.py", "test_resize.py", "test_v2.py", "test_codecs"]
# It patches a private class of Zarr's own pipeline, and expects to see the effect.
SKIPPED = "test_sharding_partial_shard_read__index_chunk_slice_fails"
MODE = os.environ.get("TXSTORE_ZARR_SUITE", "").split()


# The plugin


def new_store():
    return txstore.Repository.create("memory://").writable_session().store


def pytest_configure():
    def new(cls, store_dict=None, *, read_only=False, **options):
        is_for_a_test = cls is MemoryStore and store_dict is None and not options
        return new_store().with_read_only(read_only) if is_for_a_test else object.__new__(cls)

    if "ours" in MODE:
        MemoryStore.__new__ = new


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    """Zarr resets its configuration before each test."""
    result = yield
    if fixturedef.argname == "reset_config":
        path = "txstore.Pipeline" if "on" in MODE else "zarr.core.codec_pipeline.BatchedCodecPipeline"
        zarr.config.set({"codec_pipeline.path": path})
    return result


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if SKIPPED not in item.nodeid]
    if chosen := os.environ.get("TXSTORE_ZARR_TESTS"):
        names = set(Path(chosen).read_text().splitlines())
        items[:] = [item for item in items if item.nodeid in names]


def pytest_terminal_summary(terminalreporter):
    for outcome, kinds in {"passed": ["passed"], "failed": ["failed", "error"]}.items():
        names = [report.nodeid for kind in kinds for report in terminalreporter.stats.get(kind, [])]
        Path(f"{outcome}.txt").write_text("\n".join(names))


# The check


def download(folder):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*pip, "--no-binary", "zarr", "--dest", folder, f"zarr=={zarr.__version__}"], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return folder / f"zarr-{zarr.__version__}"


def run(source, mode, only=None):
    """Returns the names of the tests that passed, and of those that failed."""
    environment = os.environ | {"TXSTORE_ZARR_SUITE": mode, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    if only is not None:
        (source / "only.txt").write_text("\n".join(only))
        environment["TXSTORE_ZARR_TESTS"] = str(source / "only.txt")
    files = [f"tests/{name}" for name in TESTS if (source / "tests" / name).exists()]
    options = ["-p", Path(__file__).stem, "-o", "addopts=", "-n", "auto", "--maxprocesses", "8", "--tb=no", "-q"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files], cwd=source, env=environment, capture_output=True, text=True
    )
    if done.returncode > 1:
        sys.exit(f"Zarr's tests could not be run:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return [(source / f"{outcome}.txt").read_text().splitlines() for outcome in ("passed", "failed")]


def main():
    broken = []
    with tempfile.TemporaryDirectory() as folder:
        source = download(Path(folder))
        for stores in ("theirs", "ours"):
            passed, failed = run(source, f"{stores} on")
            ours_to_blame = run(source, f"{stores} off", failed)[0] if failed else []
            print(f"On {stores}: {len(passed)} pass, {len(failed) - len(ours_to_blame)} fail with either pipeline.")
            broken += [f"On {stores}, only with txstore's pipeline: {name}" for name in ours_to_blame]
            broken += [] if passed else [f"On {stores}, no test passed."]
    sys.exit("\n".join(broken) or 0)


if __name__ == "__main__":
    main()
