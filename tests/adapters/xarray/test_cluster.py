"""Writing from other processes: a real Dask cluster on loopback, and a process pool."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from xarray.testing import assert_identical

import txstore
from tests.support.archive import read, weather
from tests.support.workers import die_once_while_writing, fail_on_block, fill_row
from txstore._xarray import batches

on_disk_and_s3 = pytest.mark.parametrize("location", ["local", "s3"], indirect=True)
both_writers = pytest.mark.parametrize("write", [txstore.to_store, xr.Dataset.to_zarr])


@contextmanager
def local_cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.limit": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=2, silence_logs=50, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cluster_client():
    with local_cluster() as client:
        yield client


@pytest.fixture
def client(cluster_client):
    with dask.config.set(scheduler=cluster_client):
        yield cluster_client


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CHUNKS", 4)


def noise(rows, columns=200, seed=0):
    """Rows that do not compress, and are too long to be kept inline."""
    return xr.Dataset({"x": (("i", "j"), np.random.default_rng(seed).random((rows, columns)))})


def committed(location):
    repo = location.open()
    assert repo.verify().ok
    return read(repo.readonly_session())


@pytest.mark.slow(keep_one_in=2)
@on_disk_and_s3
def test_to_store_packs_on_the_workers_and_makes_one_commit(client, location, small_batches, monkeypatch):
    repo, data = location.create(), noise(80, 2000)
    session = repo.writable_session()
    returned = []
    merge = txstore.Session.merge
    monkeypatch.setattr(txstore.Session, "merge", lambda self, *forks: returned.extend(forks) or merge(self, *forks))

    txstore.to_store(data.chunk(i=1), session.store)
    assert len(returned) <= 2
    assert len(pickle.dumps(returned)) < data.nbytes / 50
    session.commit("From the cluster")

    assert_identical(committed(location), data)
    assert len(list(repo.ancestry(branch="main"))) == 2
    assert len([name for name in location.sizes() if name.startswith("chunks/")]) == 80 // 4


@pytest.mark.slow
@on_disk_and_s3
@both_writers
def test_writes_and_appends_along_two_axes_see_each_other(client, location, write, small_batches):
    data = noise(8, 11)
    session = location.create().writable_session()
    write(data.isel(i=slice(5), j=slice(7)).chunk(i=2, j=3), session.store)
    write(data.isel(i=slice(5, 8), j=slice(7)).chunk(i=(1, 2), j=3), session.store, append_dim="i")
    write(data.isel(j=slice(7, 11)).chunk(i=2, j=(2, 2)), session.store, append_dim="j")
    data["x"][2:4] += 1
    write(data.isel(i=slice(2, 4)).chunk(j=3), session.store, region={"i": slice(2, 4)})
    assert_identical(read(session), data)
    session.commit("Four writes")
    assert_identical(committed(location), data)


@on_disk_and_s3
def test_plain_dask_to_zarr_is_committed(client, location):
    data = noise(6).x.data
    with location.create().transaction("main", message="Dask") as store:
        da.to_zarr(da.from_array(data, chunks=(2, 100)), store, component="new")
        existing = zarr.create_array(store, name="existing", data=data, chunks=(2, 100))
        da.to_zarr(da.zeros((2, 200), chunks=(2, 100)), existing, region=(slice(2, 4), slice(None)))
    group = zarr.open_group(location.open().readonly_session().store, mode="r")
    np.testing.assert_array_equal(group["new"], data)
    np.testing.assert_array_equal(group["existing"], data * np.array([1, 1, 0, 0, 1, 1])[:, None])


def test_the_two_writers_and_commits_alternate_in_one_session(client, session):
    weather(0, 3).chunk(time=2).to_zarr(session.store)
    txstore.to_store(weather(3, 2).chunk(time=1), session.store, append_dim="time")
    weather(5, 1).chunk().to_zarr(session.store, append_dim="time")
    session.commit("First")
    weather(6, 1).chunk().to_zarr(session.store, append_dim="time")
    txstore.to_store(weather(7, 2).chunk(), session.store, append_dim="time")
    session.commit("Second")
    assert_identical(read(session.repository.readonly_session()), weather(0, 9))


def test_blocks_that_cut_across_shards_lose_nothing(client, session, small_batches):
    data = noise(30, 20)
    encoding = {"x": {"chunks": (2, 2), "shards": (4, 6)}}
    txstore.to_store(data.isel(i=slice(13)).chunk(i=3, j=7), session.store, encoding=encoding)
    txstore.to_store(data.isel(i=slice(13, 30)).chunk(i=5, j=5), session.store, append_dim="i")
    assert_identical(read(session), data)


def test_a_failed_task_leaves_the_session_as_it_was(client, session, refused, small_batches):
    txstore.to_store(noise(12).chunk(i=1), session.store)
    failing = noise(12, seed=1).chunk(i=1)
    failing["x"].data = failing.x.data.map_blocks(fail_on_block, 11, meta=np.ones((0, 0)))
    with refused("a task failed", ZeroDivisionError):
        txstore.to_store(failing, session.store, mode="w")
    session.commit("Only the first")
    assert_identical(read(session.repository.readonly_session()), noise(12))


@pytest.mark.slow
def test_workers_read_references_and_write_what_they_compute(client, repo, archive):
    with repo.transaction("main", message="Archive") as store, dask.config.set(scheduler="sync"):
        txstore.to_store(archive.virtual(weather(0, 8)), store)
    source = xr.open_dataset(repo.url, engine="txstore", chunks={}, allow_virtual=[str(archive.folder)])
    with repo.transaction("main", message="Derive") as store:
        txstore.to_store(source.assign(peak=source.air.max()), store, group="derived")
    assert_identical(read(repo.readonly_session(), group="derived"), weather(0, 8).assign(peak=weather(0, 8).air.max()))


def test_a_group_can_be_rewritten_from_its_own_data(client, session):
    txstore.to_store(noise(4), session.store)
    txstore.to_store(xr.open_zarr(session.store), session.store, mode="w", encoding={"x": {"chunks": (1, 200)}})
    session.commit("Rechunk")
    assert_identical(read(session.repository.readonly_session()), noise(4))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("location", "write"), [("s3", txstore.to_store), ("local", xr.Dataset.to_zarr)], indirect=["location"]
)
def test_a_worker_killed_in_mid_write_loses_nothing(location, write, tmp_path, small_batches):
    data, marker = noise(40), tmp_path / "killed"
    # A client in Dask's config would be sent to the restarted worker, and cannot be pickled.
    with local_cluster() as client, client.as_current():
        client.run(die_once_while_writing, str(marker), 6)
        with location.create().transaction("main", message="Despite a death") as store:
            write(data.chunk(i=1), store)
    assert marker.exists()
    assert_identical(committed(location), data)


@pytest.mark.slow
@on_disk_and_s3
@both_writers
def test_dask_writes_through_a_process_pool(pool, location, write):
    with location.create().transaction("main", message="Pool") as store, dask.config.set(scheduler=pool):
        write(weather(0, 3).chunk(time=2), store)
        write(weather(3, 1).chunk(), store, append_dim="time")
    assert_identical(committed(location), weather(0, 4))


@pytest.mark.parametrize("forked", [True, False])
def test_a_process_pool_writes_through_forks_or_the_store(pool, session, forked):
    zarr.create_array(session.store, name="x", shape=(3, 2), chunks=(1, 2), dtype="i4")
    returned = list(pool.map(fill_row, [session.fork() if forked else session.store] * 3, range(3)))
    if forked:
        session.merge(*returned)
    session.commit("Rows")
    stored = zarr.open_array(session.repository.readonly_session().store, path="x", mode="r")
    assert stored[...].tolist() == [[1, 1], [2, 2], [3, 3]]


def test_two_workers_that_write_parts_of_one_chunk_conflict(client, session):
    zarr.create_array(session.store, name="x", shape=(2,), chunks=(2,), dtype="i4")
    forks = client.gather(client.map(fill_row, [session.fork()] * 2, range(2), pure=False))
    with pytest.raises(txstore.ConflictError):
        session.merge(*forks)


def test_two_forks_that_each_append_conflict(session):
    txstore.to_store(weather(0, 1), session.store)
    forks = [session.fork(), session.fork()]
    for day, fork in enumerate(forks, 1):
        txstore.to_store(weather(day, 1), fork.store, append_dim="time")
    with pytest.raises(txstore.ConflictError):
        session.merge(*forks)


@pytest.mark.slow
def test_a_repository_in_memory_is_refused_on_a_cluster(client):
    session = txstore.Repository.create("memory://").writable_session()
    with pytest.raises(txstore.TxstoreError, match="memory"):
        txstore.to_store(weather().chunk(), session.store)
    assert not session.has_uncommitted_changes
