"""The advice in docs/reference/maintenance.md for a disk that is completely full."""

import errno
import math
import os
import shutil
from datetime import timedelta

import pytest

import txstore
from tests.support.folders import collect_everything, folder_of, reopened
from tests.support.keys import array, commit, noise, stored

BLOCK = 4096


def blocks_in(folder):
    return sum(math.ceil(path.stat().st_size / BLOCK) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def fill(repo, monkeypatch):
    """`fill(commits)` writes a history, and then makes writes fail that would have the repository take more blocks."""

    def fill(commits):
        for version in range(commits):
            commit(repo, {"a/zarr.json": array([1]), "a/c/0": noise(version, 10_000)})
        folder, write = folder_of(repo), os.write
        capacity = blocks_in(folder)

        def write_if_it_fits(descriptor, data):
            written = os.fstat(descriptor)
            is_ours = any(os.path.samestat(written, path.stat()) for path in folder.rglob("*.tmp"))
            if is_ours and blocks_in(folder) + math.ceil(len(data) / BLOCK) > capacity:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(descriptor, data)

        monkeypatch.setattr(os, "write", write_if_it_fits)
        with pytest.raises(txstore.StorageError, match="No space"):
            repo.garbage_collect(grace=timedelta(0))
        return folder, stored(repo)

    return fill


def test_deleting_the_hint_makes_room_for_one_collection(repo, fill):
    repo.create_branch("scrap")
    commit(repo, {"key": noise("scrap", 100_000)}, "scrap")
    repo.delete_branch("scrap")
    folder, expected = fill(3)
    (folder / "latest").unlink()
    assert reopened(repo).garbage_collect(grace=timedelta(0)).bytes_deleted > 100_000
    commit(repo, {"key": b"room again"})
    assert (stored(reopened(repo)), repo.verify().ok) == (expected | {"key": b"room again"}, True)


def test_moving_the_checkpoints_away_makes_room_to_expire_and_collect(repo, fill, tmp_path):
    folder, expected = fill(40)
    shutil.move(folder / "checkpoints", tmp_path / "aside")
    (folder / "latest").unlink()
    assert collect_everything(reopened(repo)).bytes_deleted > 390_000
    shutil.copytree(tmp_path / "aside", folder / "checkpoints", dirs_exist_ok=True)
    commit(repo, {"key": b"room again"})
    assert (stored(reopened(repo)), repo.verify().ok) == (expected | {"key": b"room again"}, True)


def test_a_repository_on_a_full_disk_can_be_cloned_and_collected_elsewhere(repo, fill, tmp_path):
    _, expected = fill(3)
    reopened(repo).clone(tmp_path / "elsewhere")
    copy = txstore.Repository.open(tmp_path / "elsewhere")
    assert collect_everything(copy).bytes_deleted > 20_000
    assert (stored(copy), copy.verify().ok) == (expected, True)
