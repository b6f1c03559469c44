"""Saving the same bytes again stores nothing."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore

SMALL, LARGE = (np.random.default_rng(0).integers(1, 256, shape, np.uint8) for shape in [(300, 1000), (3, 400_000)])


def places(repo):
    rows = repo.readonly_session().references("a").read_all().to_pylist()
    return [(row["path"], row["offset"]) for row in rows]


def with_zarr(store, values, folder):
    options = {"chunks": (1, values.shape[1]), "compressors": None, "overwrite": True}
    zarr.create_array(store, name="a", data=values, **options)


def with_a_copy(store, values, folder):
    with_zarr(pickle.loads(pickle.dumps(store)), values, folder)


def with_to_store(store, values, folder):
    encoding = {"a": {"chunks": (1, values.shape[1]), "compressors": None}}
    txstore.to_store(xr.Dataset({"a": (("y", "x"), values)}), store, mode="w", encoding=encoding)


def with_dask(store, values, folder):
    import dask.array

    with_to_store(store, dask.array.from_array(values, chunks=(100, -1)), folder)


def with_import(store, values, folder):
    with_zarr(folder / "saved.zarr", values, folder)
    txstore.import_zarr(folder / "saved.zarr", store, overwrite=True)


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("values", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("save", [with_zarr, with_a_copy, with_to_store, with_dask, with_import])
def test_only_the_chunk_that_differs_is_stored_and_the_rest_outlive_their_first_snapshot(repo, tmp_path, save, values):
    with repo.transaction(message="Save") as store:
        save(store, values, tmp_path)
    before, edited = places(repo), values.copy()
    edited[1, 5] ^= 1
    with repo.transaction(message="Save again") as store:
        save(store, edited, tmp_path)
    assert [number for number, place in enumerate(places(repo)) if place != before[number]] == [1]
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))
    np.testing.assert_array_equal(
        zarr.open_array(txstore.Repository.open(repo.url).readonly_session().store, path="a"), edited
    )


def test_a_kept_chunk_still_conflicts(repo):
    with repo.transaction(message="Save") as store:
        with_zarr(store, LARGE, None)
    same, other = repo.writable_session(), repo.writable_session()
    zarr.open_array(same.store, path="a")[0] = LARGE[0]
    zarr.open_array(other.store, path="a")[0] = 1
    other.commit("Other")
    with pytest.raises(txstore.ConflictError, match=r"\(0, 0\)"):
        same.commit("Same")
    repo.expire_snapshots(datetime.now(UTC))
    with pytest.raises(txstore.SessionExpiredError):
        same.commit("Same", on_conflict="ours")


def test_saving_again_mends_a_damaged_chunk_on_disk(repo):
    with repo.transaction(message="Save") as store:
        with_zarr(store, LARGE, None)
    path, offset = places(repo)[2]
    with open(path.removeprefix("file://"), "r+b") as pack:
        pack.seek(offset)
        pack.write(b"\0")
    with repo.transaction(message="Save again") as store:
        with_zarr(store, LARGE, None)
    np.testing.assert_array_equal(zarr.open_array(repo.readonly_session().store, path="a"), LARGE)


def test_in_a_bucket_only_a_large_commit_waits_for_the_index(proxied_s3, s3_proxy):
    repo = proxied_s3.create()
    with repo.transaction(message="Save") as store:
        with_to_store(store, SMALL, None)
    before = places(repo)
    with proxied_s3.open().transaction(message="Save again") as store:
        with_to_store(store, SMALL, None)
    assert places(repo) == before
    with s3_proxy.recording() as traffic, proxied_s3.open().transaction(message="One row") as store:
        zarr.open_array(store, path="a")[7] = 1
    assert not [each for each in traffic.requests if each.method == "GET" and "/manifests/" in each.path]
