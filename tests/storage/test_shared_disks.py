"""Repositories that a Unix group shares."""

import contextlib
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import txstore
from tests.support.keys import array, commit, noise, stored
from txstore._storage.local import LocalStorage

TEAM = 61000
MEMBER = """
import os, sys
from datetime import UTC, datetime, timedelta
import txstore
from tests.support.keys import commit, noise, put

def work(repo, user):
    for number in range(8):
        commit(repo, {f"{user}/{number}": noise((user, number), 100_000)})
    repo.create_branch(user, "main")
    commit(repo, {"dropped": noise(user, 100_000)}, branch=user)
    repo.delete_branch(user)

def collect(repo, user):
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))

root, scratch, team, user, job = sys.argv[1:]
rehearsal = txstore.Repository.create(scratch)  # loads the modules, which the member may not be able to read
work(rehearsal, user), collect(rehearsal, user)
os.setgroups([int(team)]), os.setgid(int(user)), os.setuid(int(user)), os.umask(0o077)
globals()[job](txstore.Repository.open(root), user)
"""


@contextlib.contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def folder_with(path, mode):
    path.mkdir()
    path.chmod(mode)
    return path


def modes(root):
    """Those of the folders, and those of the files."""
    paths = list(root.rglob("*"))
    return [{stat.S_IMODE(path.stat().st_mode) for path in paths if path.is_dir() == kind} for kind in (True, False)]


@pytest.mark.parametrize(
    ("root", "mask", "folders", "files"),
    [
        (0o2775, 0o022, 0o2775, 0o664),
        (0o2770, 0o077, 0o2770, 0o660),
        (0o770, 0o077, 0o770, 0o660),
        (0o2750, 0o007, 0o2750, 0o640),
        (0o700, 0o077, 0o700, 0o600),
        (0o755, 0o022, 0o755, 0o644),
    ],
    ids=oct,
)
def test_new_files_and_folders_follow_the_root(tmp_path, root, mask, folders, files):
    with umask(mask):
        commit(txstore.Repository.create(folder_with(tmp_path / "repo", root)), {"a": noise(0, 100_000)})
    assert modes(tmp_path / "repo") == [{folders}, {files}]
    assert stat.S_IMODE((tmp_path / "repo").stat().st_mode) == root


def test_an_export_keeps_the_umask(repo, tmp_path):
    commit(repo, {"zarr.json": array([1]), "c/0": b"x"})
    with umask(0o077):
        txstore.export_zarr(repo.readonly_session().store, folder_with(tmp_path / "out", 0o2770), update=True)
    assert not any(mode & 0o077 for found in modes(tmp_path / "out") for mode in found)


def test_a_folder_has_no_name_until_it_is_open_to_the_group(tmp_path, monkeypatch):
    storage, seen, fchmod = LocalStorage(str(folder_with(tmp_path / "repo", 0o2770)), confined=True), [], os.fchmod
    monkeypatch.setattr(os, "fchmod", lambda *given: (seen.append(list(storage.children())), fchmod(*given)))
    with umask(0o077):
        storage.put("a/b", b"")
    assert seen == [[], ["a"]]


def test_another_member_may_make_the_same_folder_first(tmp_path, monkeypatch):
    root, rename = folder_with(tmp_path / "repo", 0o2770), os.rename

    def second(source, target):
        (folder_with(root / "a", 0o2770) / "theirs").touch()
        rename(source, target)

    monkeypatch.setattr(os, "rename", second)
    LocalStorage(str(root), confined=True).put("a/ours", b"")
    assert sorted(path.name for path in root.rglob("*")) == ["a", "ours", "theirs"]


def test_a_write_to_an_unshared_repository_asks_nothing_about_permissions(tmp_path, monkeypatch):
    storage = LocalStorage(str(folder_with(tmp_path / "repo", 0o755)), confined=True)
    storage.put("a/first", b"")
    with monkeypatch.context() as patch:
        for call in ("stat", "lstat", "fstat", "fchmod", "fchown"):
            patch.delattr(os, call)
        storage.put("a/second", b"")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can become other users")
@pytest.mark.parametrize("mode", [0o2770, 0o770], ids=oct)
def test_two_users_commit_at_once_and_one_collects_after_the_other(tmp_path, mode):
    def start(user, job):
        command = [sys.executable, "-c", MEMBER, root, tmp_path / f"{user}-{job}", str(TEAM), str(user), job]
        return subprocess.Popen(command, cwd=Path(__file__).parents[2])

    def files_of(user):
        return {path for path in root.rglob("*") if path.is_file() and path.stat().st_uid == user}

    with tempfile.TemporaryDirectory() as folder:  # the folders above tmp_path are private
        root = Path(folder)
        os.chown(root, -1, TEAM)
        root.chmod(mode)
        txstore.Repository.create(root)
        assert [member.wait() for member in [start(61001, "work"), start(61002, "work")]] == [0, 0]
        before = files_of(61001)
        assert start(61002, "collect").wait() == 0
        assert before - files_of(61001)
        assert len(stored(txstore.Repository.open(root))) == 16
        assert {path.stat().st_gid for path in root.rglob("*")} == {TEAM}
