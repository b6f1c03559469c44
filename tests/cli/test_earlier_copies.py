"""Exports and checkouts that an earlier release made are still understood, and ours are laid out as those were.

`earlier_copies.zip` was written by that release, and is never written again. Its `repo` has the arrays `a` and `g/b`,
and the key `notes.txt`. Beside that is what the commands in `COPIES` made of it.
"""

import json
import os
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zarr

import txstore
from tests.support.import_sources import folder_contents

COPIES = {
    "stored": "export repo {} --update",
    "v2": "export repo {} --update --view v2",
    "work": "checkout repo {}",
}
LONG_AGO = 1_500_000_000


@pytest.fixture
def repo(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("earlier_copies.zip")) as archive:
        archive.extractall(tmp_path)
        for name in archive.namelist():  # so that no file is newer than its record
            os.utime(tmp_path / name, (LONG_AGO, LONG_AGO))
    return txstore.Repository.open(tmp_path / "repo")


def written_since(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in files if path.stat().st_mtime != LONG_AGO}


@pytest.mark.parametrize(("name", "record"), [("stored", ".exported"), ("v2", ".exported"), ("work", ".checkout")])
def test_records_are_written_as_they_were(repo, run, tmp_path, name, record):
    run(COPIES[name].format("new"))
    assert folder_contents(tmp_path / "new").keys() == folder_contents(tmp_path / name).keys()
    new, earlier = (pq.read_table(tmp_path / folder / "a" / record) for folder in ("new", name))
    assert new.equals(earlier)
    new, earlier = (table.schema.metadata for table in (new, earlier))
    if name == "work":  # a checkout now also names its repository
        new, earlier = (json.loads(metadata[b"checkout"]) for metadata in (new, earlier))
        earlier |= {"repository": repo.url, "updating_to": None}
    assert new == earlier


def test_an_earlier_checkout_learns_its_repository_from_a_commit(repo, run):
    assert "does not say which repository" in run("status work", status=1)
    run("commit repo work")
    run("status work")


@pytest.mark.parametrize(("name", "chunk"), [("stored", "a/c/1/0"), ("v2", "a/1.0")])
def test_an_earlier_export_is_updated_by_its_record(repo, run, tmp_path, name, chunk):
    run(COPIES[name].format(name))
    assert not written_since(tmp_path / name)
    with repo.transaction(message="Change") as store:
        zarr.open_array(store, path="a")[1] = 9
        store.delete_sync("notes.txt")
    run(COPIES[name].format(name))
    assert written_since(tmp_path / name) == {chunk, "a/.exported"}
    assert not (tmp_path / name / "notes.txt").exists()  # only the record says that it was ours


@pytest.mark.parametrize("lost", [None, "work/a/.checkout", ".work.checkout"])
def test_an_earlier_checkout_commits_only_its_edits(repo, run, tmp_path, lost):
    if lost:
        (tmp_path / lost).unlink()
    with repo.transaction(message="From a colleague") as store:
        zarr.open_array(store, path="a")[0] = 8
    zarr.open_array(tmp_path / "work/a")[1] = 9
    assert run("commit repo work --json")["keys_written"] == 1
    for place in (repo.readonly_session().store, tmp_path / "work"):
        assert zarr.open_array(place, path="a", mode="r")[:, 0].tolist() == [8, 9, 4, 6]
