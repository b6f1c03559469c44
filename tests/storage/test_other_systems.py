"""Windows, macOS and network mounts, imitated by replacing the calls in which they differ."""

import errno
import mmap
import ntpath
import os
import stat
import unicodedata
from types import SimpleNamespace

import pytest

import txstore
from tests.support.keys import GROUP, array, commit, stored
from txstore._formats.zarr.checkout import Checkout
from txstore._objects import allowlist
from txstore._runtime import no_progress
from txstore._storage import local, locations, system
from txstore._storage.local import LocalStorage


def failing(code):
    def call(*arguments):
        raise OSError(code, os.strerror(code))

    return call


def with_arrays(repo, *names):
    arrays = {key: value for name in names for key, value in [(f"{name}/zarr.json", array([1])), (f"{name}/c/0", b"x")]}
    commit(repo, {"zarr.json": GROUP, **arrays})
    return repo.readonly_session()


@pytest.fixture
def in_memory():
    return txstore.Repository.create("memory://")


@pytest.fixture
def windows_paths(monkeypatch):
    for module in (local, locations):
        monkeypatch.setattr(module, "os", SimpleNamespace(name="nt", sep="\\", path=ntpath, fspath=os.fspath))


@pytest.fixture
def folding_disk(monkeypatch):
    path = LocalStorage._path
    monkeypatch.setattr(
        LocalStorage, "_path", lambda self, name: path(self, unicodedata.normalize("NFD", name.lower()))
    )


def fail_to_sync_folders(monkeypatch, code):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (failing(code) if stat.S_ISDIR(os.fstat(fd).st_mode) else fsync)(fd))


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP])
def test_a_mount_that_cannot_sync_folders_holds_a_repository(tmp_path, monkeypatch, code):
    fail_to_sync_folders(monkeypatch, code)
    commit(txstore.Repository.create(tmp_path / "repo"), {"a": b"1"})
    assert stored(txstore.Repository.open(tmp_path / "repo")) == {"a": b"1"}


def test_a_folder_that_fails_to_sync_is_an_error(tmp_path, monkeypatch):
    fail_to_sync_folders(monkeypatch, errno.EIO)
    with pytest.raises(txstore.StorageError, match="Input/output"):
        LocalStorage(str(tmp_path)).put("a", b"")


def test_macos_flushes_the_drive_and_falls_back_only_where_it_cannot(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    for flush in (lambda descriptor: calls.append("full"), failing(errno.ENOTSUP)):
        monkeypatch.setattr(system, "_flush_drive", flush)
        system.sync_file(0)
    monkeypatch.setattr(system, "_flush_drive", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        system.sync_file(0)
    assert calls == ["full", "fsync"]


@pytest.mark.parametrize("respell", [str.upper, lambda path: "\\\\?\\" + path])
def test_another_spelling_of_a_folder_is_not_a_link(tmp_path, monkeypatch, respell):
    storage = LocalStorage(str(tmp_path), confined=True)
    monkeypatch.setattr(local, "real_path", respell)
    storage.put("a/b", b"")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(txstore.StorageError, match="symbolic link"):
        storage.put("link/c/d", b"")


def test_links_are_refused_without_o_nofollow(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_NO_FOLLOW", 0)
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "file")
    with pytest.raises(txstore.StorageError, match="symbolic link"):
        LocalStorage(str(tmp_path), confined=True).read("link")


@pytest.mark.parametrize(
    ("given", "url", "path"),
    [
        (r"C:\data\a", "file:///C:/data/a", "C:/data/a"),
        (r"\\?\C:\data\a", "file:///C:/data/a", "C:/data/a"),
        ("file://C:/data/a", "file:///C:/data/a", "C:/data/a"),
        (r"\\server\share\a", "file:////server/share/a", "//server/share/a"),
        (r"\\?\UNC\server\share\a", "file:////server/share/a", "//server/share/a"),
        ("file://server/share/a", "file:////server/share/a", "//server/share/a"),
    ],
)
def test_windows_paths_as_urls(windows_paths, given, url, path):
    assert locations.normalize_url(given) == url
    assert local.file_path(url) == path


def test_sources_on_a_share_are_allowed_and_other_shares_are_never_looked_at(windows_paths, monkeypatch):
    resolved = []
    monkeypatch.setattr(allowlist, "real_path", lambda path: resolved.append(path) or ntpath.normpath(path))
    allowed = allowlist.AllowList(r"\\server\share\data")
    disk, name = allowed.locate("file:////server/share/data/a.nc")
    assert disk.url_of(name) == "file:////server/share/data/a.nc"
    for url in (
        "file:////server/share/data/../a",
        "file:////other/share/a",
        r"file:///\other\b",
        "file:///??/UNC/other",
    ):
        with pytest.raises(txstore.VirtualAccessError):
            allowed.locate(url)
    assert not any("other" in path for path in resolved)


def test_windows_waits_for_a_reader_before_it_replaces_a_file(tmp_path, monkeypatch):
    attempts = [os.replace, failing(errno.EACCES), failing(errno.EACCES)]
    monkeypatch.setattr(system, "WINDOWS", True)
    monkeypatch.setattr(os, "replace", lambda *paths: attempts.pop()(*paths))
    LocalStorage(str(tmp_path)).put("a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of open files")
def test_a_one_file_export_is_closed_before_it_is_renamed(in_memory, tmp_path, monkeypatch):
    replace = os.replace

    def replace_if_closed(source, target):
        assert str(source) not in [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_if_closed)
    txstore.export_zarr(with_arrays(in_memory, "a").store, tmp_path / "out.zip")


def test_an_uploaded_file_is_unmapped(in_memory, s3, monkeypatch):
    maps, real = [], mmap.mmap
    monkeypatch.setattr(mmap, "mmap", lambda *given, **options: maps.append(real(*given, **options)) or maps[-1])
    txstore.export_zarr(with_arrays(in_memory, "a").store, f"{s3.url}/out.zip", storage_options=s3.options)
    assert [each.closed for each in maps] == [True]


@pytest.mark.parametrize("names", [("T", "t"), ("\u00e9", "e\u0301")])
@pytest.mark.parametrize("how", ["export", "update", "checkout"])
def test_names_that_the_disk_would_mix_are_refused(in_memory, tmp_path, folding_disk, names, how):
    session, out = with_arrays(in_memory, *names), tmp_path / "out"
    with pytest.raises(txstore.TxstoreError, match="takes them for one name"):
        if how == "checkout":
            Checkout.make(session, str(out), "main", "", no_progress)
        else:
            txstore.export_zarr(session.store, out, update=how == "update")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_refused_update_changes_nothing(in_memory, tmp_path, folding_disk):
    txstore.export_zarr(with_arrays(in_memory, "t").store, tmp_path / "out", update=True)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(txstore.TxstoreError, match="takes them for one name"):
        txstore.export_zarr(with_arrays(in_memory, "T").store, tmp_path / "out", update=True)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_disk_that_tells_case_apart_takes_both_names(in_memory, tmp_path):
    txstore.export_zarr(with_arrays(in_memory, "T", "t").store, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["T", "t", "zarr.json"]


@pytest.mark.parametrize("name", ["time:bounds", "aux", "NUL.txt", "1."])
def test_names_that_windows_forbids_are_refused(in_memory, tmp_path, monkeypatch, name):
    monkeypatch.setattr(system, "WINDOWS", True)
    with pytest.raises(txstore.TxstoreError, match="Windows does not allow"):
        txstore.export_zarr(with_arrays(in_memory, name).store, tmp_path / "out")
