"""txstore://@REV/path::REPO"""

import pickle

import dask.array
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.archive import weather


@pytest.fixture
def repo(repo):
    with repo.transaction(message="A tree") as store:
        tree = xr.DataTree.from_dict({"g": weather(), "g/h": weather() + 1})
        txstore.to_store(tree, store, encoding={"/g": {"air": {"chunks": (1, 2, 3), "shards": (2, 2, 3)}}})
    return repo


def edit(repo):
    with repo.transaction(message="Edit") as store:
        zarr.open_array(store, path="g/air")[...] = 1


@pytest.mark.parametrize("consolidated", [True, False])
def test_the_usual_openers(repo, tmp_path, consolidated):
    options = {"storage_options": {"txstore": {"consolidated": consolidated}}, "consolidated": consolidated}
    path = tmp_path / "repo"
    xr.testing.assert_identical(xr.open_zarr(f"txstore://@main/g::{path}", **options), weather())
    tree = xr.open_datatree(f"txstore://::{path}", engine="zarr", **options)
    np.testing.assert_array_equal(tree["g/h"].air, weather().air + 1)
    assert zarr.open(f"txstore://@main/g/air::{path}")[3, 1, 2] == weather().air[3, 1, 2]
    assert "air/c/1/0/0" in list(fsspec.get_mapper(f"txstore://g::{path}"))
    with fsspec.open(f"txstore://@main/g/zarr.json::{path}", "rt") as file:
        assert "Weather" in file.read()


def test_each_opening_is_pinned_to_its_snapshot(repo):
    url = f"txstore://@main/g/air::{repo.url}"
    old, lazy = zarr.open(url), dask.array.from_zarr(url)
    mapper = fsspec.get_mapper(url)
    edit(repo)
    assert (zarr.open(url)[...] == 1).all()
    copies = [pickle.loads(pickle.dumps(old)), zarr.open(mapper, mode="r")]
    for array in (old, *copies, zarr.open(url.replace("@main", "@main~1"))):
        np.testing.assert_array_equal(array[...], weather().air)
    np.testing.assert_array_equal(lazy - dask.array.from_zarr(url), weather().air - 1)
    with pytest.raises(txstore.TxstoreError, match="another snapshot"):
        mapper.fs.cat("txstore://@main~1/zarr.json")


def test_a_bucket_is_named_in_the_options(s3):
    repo = s3.create()
    repo.create_branch("team/fix")
    with repo.transaction("team/fix", message="Weather") as store:
        txstore.to_store(weather(), store)
    options = {"repo": s3.url, "storage_options": s3.options}
    xr.testing.assert_identical(xr.open_zarr("txstore://@team%2Ffix", storage_options=options), weather())


def test_a_missing_source_is_an_error_and_not_fill(repo, archive):
    session = repo.writable_session()
    session.set_virtual_ref("g/h/air/c/0/0/0", archive.save(weather()), 0, 10)
    session.commit("A reference")
    (archive.folder / "0.nc").unlink()
    url = f"txstore://g/h/air::{repo.url}"
    with pytest.raises(txstore.VirtualAccessError):
        zarr.open(url)[...]
    with pytest.raises(txstore.VirtualSourceError):
        zarr.open(url, storage_options={"txstore": {"allow_virtual": [archive.folder]}})[...]


def test_it_is_read_only_and_can_be_downloaded(repo, tmp_path):
    files = fsspec.filesystem("txstore", repo=repo.url)
    for write in (lambda: files.pipe("x", b""), lambda: files.rm("g", recursive=True), lambda: files.open("x", "wb")):
        with pytest.raises(txstore.TxstoreError, match="read-only"):
            write()
    with pytest.raises(txstore.TxstoreError, match="no option 'branch'"):
        fsspec.filesystem("txstore", repo=repo.url, branch="main")
    files.get("g", str(tmp_path / "copy"), recursive=True)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "copy"), weather())
