"""A relocation never lets a reference read another version of its file."""

import os
import shutil
import time

import pytest

import txstore
from tests.support.keys import stored


@pytest.fixture
def corrected(tmp_path):
    """A file whose first version is tagged and copied to `stale`, and whose second, of the same size, is on main."""
    (tmp_path / "runs").mkdir()
    repo, path = txstore.Repository.create(tmp_path / "own", allow_virtual=[tmp_path]), tmp_path / "runs/a.bin"
    for data, hours_ago in ((b"first", 3), (b"fixed", 1)):
        path.write_bytes(data)
        os.utime(path, (time.time() - hours_ago * 3600,) * 2)
        with repo.transaction(message="Refer") as store:
            store.session.set_virtual_ref("key", path, 0, 5)
        if data == b"first":
            repo.create_tag("paper")
            os.utime(shutil.copytree(path.parent, tmp_path / "stale") / "a.bin", (time.time() - 2 * 3600,) * 2)
    return repo


def readings(repo):
    def reading(rev):
        try:
            return stored(repo, rev)["key"]
        except txstore.VirtualSourceError:
            return None

    return [reading("paper"), reading("main")]


def test_a_file_with_two_versions_must_be_looked_at_in_its_new_place(corrected, tmp_path):
    (tmp_path / "runs").rename(tmp_path / "moved")
    with pytest.raises(txstore.VirtualAccessError, match="several versions of .*a.bin.*allow_virtual"):
        txstore.Repository.open(corrected.url).relocate_sources(tmp_path / "runs", tmp_path / "moved")
    corrected.relocate_sources(tmp_path / "runs", tmp_path / "moved")
    assert readings(corrected) == [None, b"fixed"]


def test_a_file_with_two_versions_keeps_them_apart_if_it_arrives_later(corrected, tmp_path):
    corrected.relocate_sources(tmp_path / "runs", tmp_path / "moved")
    (tmp_path / "runs").rename(tmp_path / "moved")
    assert readings(corrected) == [None, b"fixed"]


def test_a_copy_of_the_earlier_version_does_not_undo_a_correction(corrected, tmp_path):
    with pytest.raises(txstore.VirtualSourceError, match="stale/a.bin holds other bytes"):
        corrected.relocate_sources(tmp_path / "runs", tmp_path / "stale")
    assert readings(corrected) == [None, b"fixed"]
    shutil.rmtree(tmp_path / "runs")
    corrected.relocate_sources(tmp_path / "runs", tmp_path / "stale")
    assert readings(corrected) == [None, None]


@pytest.mark.parametrize("original_stays", [False, True])
def test_a_true_copy_stands_for_the_latest_version(corrected, tmp_path, original_stays):
    shutil.copytree(tmp_path / "runs", tmp_path / "copy", copy_function=shutil.copyfile)
    if not original_stays:
        shutil.rmtree(tmp_path / "runs")
    corrected.relocate_sources(tmp_path / "runs", tmp_path / "copy")
    assert readings(corrected) == [None, b"fixed"]
