"""What the planned path must uphold, and how little it fetches."""

import asyncio
import pickle
import threading
import time

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.folders import folder_of, reopened
from tests.support.keys import get, put
from tests.support.loopback import LoopbackServer
from tests.support.metered import metered
from tests.support.pipelines import zarrs_own_pipeline
from txstore._arrays.planned import PlannedArray
from txstore._model import route as routes

VALUES = np.random.default_rng(0).random((64, 400))


def create(repo, values=VALUES, **layout):
    with repo.transaction(message="Create") as store:
        names = ["t", "y", "x"][-values.ndim :]
        layout = {"shape": values.shape, "dtype": values.dtype, "chunks": (1, 100)} | layout
        # One assignment packs the chunks in order. With `data`, zarr writes them one by one, in a race.
        zarr.create_array(store, name="a", dimension_names=names, **layout)[...] = values
    return repo


def by_engine(session):
    return xr.open_dataset(session, engine="txstore", cache=False).a


def by_pipeline(session):
    return zarr.open_array(session.store, path="a")


def by_zarr(session):
    with zarrs_own_pipeline():
        return zarr.open_array(session.store, path="a")


@pytest.fixture(params=[by_engine, by_pipeline])
def opener(request, monkeypatch):
    """Opens the array, and makes sure that no chunk is then read singly."""

    def open_array(session):
        array = request.param(session)
        monkeypatch.setattr(txstore.Store, "_get", None)
        return array

    return open_array


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("shards", [None, (8, 400)])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"short")])
def test_a_damaged_or_missing_pack_raises(repo, opener, damage, shards):
    create(repo, shards=shards, compressors=None)
    [pack] = (path for path in (folder_of(repo) / "chunks").rglob("*") if path.is_file())
    damage(pack)
    with pytest.raises(txstore.CorruptionError, match=pack.name):
        np.asarray(opener(reopened(repo).readonly_session())[:])


def refer(repo, url, rows=VALUES.shape[0]):
    """An array whose rows are at the start of the source that `url` names for each."""
    session = repo.writable_session()
    layout = {"shape": (rows, 400), "chunks": (1, 400), "dimension_names": ["y", "x"]}
    zarr.create_array(session.store, name="a", dtype="f8", compressors=None, **layout)
    urls = [url(row) for row in range(rows)]
    offsets = np.arange(rows) * 3200 * (len(set(urls)) == 1)
    session.set_virtual_refs(
        "a", coords=[(row, 0) for row in range(rows)], urls=urls, offsets=offsets, lengths=[3200] * rows
    )
    session.commit("Refer")


@pytest.mark.parametrize("fault", [None, "changed", "missing", "not allowed"])
def test_sources_are_checked(repo, opener, tmp_path, fault):
    source = tmp_path / "source"
    VALUES.tofile(source)
    refer(reopened(repo, allow_virtual=[tmp_path]), lambda row: str(source))
    array = opener(reopened(repo, allow_virtual=[] if fault == "not allowed" else [tmp_path]).readonly_session())
    if fault == "changed":
        np.append(VALUES + 1, 0).tofile(source)
    if fault == "missing":
        source.unlink()
    if fault is None:
        assert np.array_equal(array[:], VALUES)
    else:
        with pytest.raises(txstore.VirtualAccessError if fault == "not allowed" else txstore.VirtualSourceError):
            np.asarray(array[:])


@pytest.mark.parametrize(("row", "conflicts"), [(3, True), (9, False)])
def test_a_serializable_session_tracks_the_chunks_that_it_read(repo, opener, row, conflicts):
    session, other = create(repo).writable_session(serializable=True), repo.writable_session()
    by_zarr(other)[row] = 0
    np.asarray(opener(session)[2:5])
    other.commit("Meanwhile")
    if conflicts:
        with pytest.raises(txstore.ConflictError, match="a/c/3/0"):
            session.commit("Derive", allow_empty=True)
    else:
        session.commit("Derive", allow_empty=True)


def test_a_stale_array_is_refused(repo):
    session = create(repo).writable_session()
    arrays = by_engine(session), by_pipeline(session)
    with repo.transaction(message="Rescale") as store:
        zarr.open_array(store, path="a").attrs["scale_factor"] = 2
    session.commit("Rebased", allow_empty=True)
    reads = lambda: arrays[0].values, lambda: arrays[1][:], lambda: arrays[1][0, 0]
    for use in (*reads, lambda: arrays[1].set_basic_selection(0, 1)):
        with pytest.raises(txstore.ConflictError, match="Open it again"):
            use()


def test_copies_and_their_session_read_and_write_through_the_stage(repo):
    session, expected = create(repo).writable_session(), VALUES.copy()
    own = by_pipeline(session)
    copy = pickle.loads(pickle.dumps(own))
    copy[3:6, 50:250] = expected[3:6, 50:250] = 1
    own[5:8, 120:] = expected[5:8, 120:] = 0
    for array in (copy, own, pickle.loads(pickle.dumps(by_engine(session)))):
        assert np.array_equal(array[:], expected)


def test_a_read_only_store_refuses_planned_writes(repo):
    array = zarr.open_array(create(repo).writable_session().store, path="a", mode="r")
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 1


def test_the_engine_loads_backwards_asynchronously_and_in_dask_tasks(repo, monkeypatch):
    lazy = by_engine(create(repo).readonly_session())
    tasks = xr.open_dataset(repo, engine="txstore", chunks={"y": 16}).a
    monkeypatch.setattr(txstore.Store, "_get", None)
    assert np.array_equal(asyncio.run(lazy[::-3, [7, 2, 2]].load_async()), VALUES[::-3][:, [7, 2, 2]])
    assert np.array_equal(lazy.isel(y=xr.Variable(("p", "q"), [[1, 9], [4, 1]])), VALUES[np.array([[1, 9], [4, 1]])])
    assert np.array_equal(tasks, VALUES)


def test_dask_tells_a_session_from_itself_after_a_write(repo):
    session = create(repo).writable_session()
    before = xr.open_dataset(session, engine="txstore", chunks={}).a.data.name
    by_zarr(session)[0] = 0
    assert xr.open_dataset(session, engine="txstore", chunks={}).a.data.name != before


def test_neighbouring_chunks_come_in_one_request(repo, opener):
    with metered(create(repo)) as (counted, usage):
        assert np.array_equal(opener(counted.readonly_session())[:], VALUES)
    assert len(usage.reads_in("chunks")) == 1


def test_part_of_a_shard_costs_its_index_and_the_blocks_of_the_inner_chunks(repo, opener):
    with metered(create(repo, shards=(64, 400), compressors=None)) as (counted, usage):
        assert np.array_equal(opener(counted.readonly_session())[5, 150:250], VALUES[5, 150:250])
    index, *inner = usage.reads_in("chunks")
    assert index < 256 * 16 + 4 + 2 * 4096 and 0 < sum(inner) <= 3 * 4096


def crops(chance):
    return [(t, slice(y, y + 96), slice(x, x + 96)) for t, y, x in chance.integers(0, [16, 416, 416], (40, 3)).tolist()]


def stripes(chance):
    return [(t, slice(y, y + 32)) for t, y in (chance.integers(0, 16, (160, 2)) * [1, 32]).tolist()]


def shuffled(chance):
    corners = chance.permutation(list(np.ndindex(16, 16, 16)))[:400] * [1, 32, 32]
    return [(t, slice(y, y + 32), slice(x, x + 32)) for t, y, x in corners.tolist()]


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    values = np.random.default_rng(0).integers(1, 255, (16, 512, 512), "u1")
    return create(
        txstore.Repository.create(tmp_path_factory.mktemp("tiles")), values, chunks=(1, 32, 32), compressors=None
    )


@pytest.mark.slow
@pytest.mark.parametrize("choose", [crops, stripes, shuffled])
@pytest.mark.parametrize("way", [by_engine, by_pipeline, by_zarr])
def test_samples_fetch_little_more_than_they_need(tiles, way, choose):
    needed = 0
    with metered(tiles) as (counted, usage):
        array = way(counted.readonly_session())
        for selection in choose(np.random.default_rng(1)):
            np.asarray(array[selection])
            spans = [(*selection, slice(0, 512))[axis] for axis in (1, 2)]
            needed += 1024 * np.prod([(span.stop - 1) // 32 - span.start // 32 + 1 for span in spans])
    assert sum(usage.reads_in("chunks")) < 1.2 * needed


def test_a_scattered_selection_fetches_little_more_than_it_needs(repo, opener):
    rows = np.random.default_rng(0).choice(2000, 300, replace=False)
    with metered(create(repo, np.ones((2000, 100)), compressors=None)) as (counted, usage):
        np.asarray(opener(counted.readonly_session())[rows])
    assert 300 * 800 <= sum(usage.reads_in("chunks")) < 1.2 * 300 * 800


def test_a_lazy_transpose_reads_the_same_values(repo):
    values = VALUES.reshape(8, 8, 400)
    lazy = by_engine(create(repo, values, chunks=(3, 3, 100)).readonly_session())
    assert np.array_equal(lazy.transpose("x", "t", "y"), values.transpose(2, 0, 1))
    assert np.array_equal(
        lazy[[5, 1], 2:3, ::-7].transpose("y", "x", "t"), values[[5, 1], 2:3, ::-7].transpose(1, 2, 0)
    )


@pytest.mark.slow
def test_many_asynchronous_loads_of_what_cannot_be_planned_all_finish(repo, monkeypatch):
    monkeypatch.setattr(PlannedArray, "of", lambda array, chunks: None)
    lazy = by_engine(create(reopened(repo, cache_bytes=0)).readonly_session())

    async def load_all():
        return await asyncio.wait_for(asyncio.gather(*(lazy[row % 64].load_async() for row in range(400))), 60)

    assert np.array_equal(asyncio.run(load_all())[:64], VALUES)


def test_a_row_is_broadcast_into_a_shard_and_chunks_of_any_nan_are_left_out(repo):
    session = create(repo, np.zeros((4, 6)), chunks=(2, 3), shards=(4, 6), fill_value=np.nan).writable_session()
    by_pipeline(session)[:2, :3] = np.array([[1, 2, 3]])
    assert by_zarr(session)[:3, 2].tolist() == [3, 3, 0]
    by_pipeline(session)[:] = -np.full((4, 6), np.nan)
    assert session.chunk_stats("a").inline == 0


@pytest.mark.slow
@pytest.mark.parametrize(("concurrency", "most_reads"), [(1, 20), (10, 1000)])
def test_a_scan_of_single_chunks_is_still_read_ahead(tiles, concurrency, most_reads):
    """There are 4,096 chunks. A thread that stalls breaks a streak, so only a scan in order has an exact count."""
    with metered(tiles) as (counted, usage), zarr.config.set({"async.concurrency": concurrency}):
        by_zarr(counted.readonly_session())[:]
    assert len(usage.reads_in("chunks")) < most_reads


@pytest.mark.slow
@pytest.mark.parametrize(("cache_bytes", "pages_read_again"), [(None, False), (0, True)])
def test_cache_bytes_caps_what_is_kept(repo, cache_bytes, pages_read_again):
    with repo.transaction(message="Create") as store:
        txstore.to_store(xr.Dataset({"a": ("x", np.arange(1, 40_000))}), store, encoding={"a": {"chunks": (1,)}})
    with metered(repo, cache_bytes=cache_bytes) as (counted, usage):
        array = by_engine(counted.readonly_session())
        np.asarray(array)
        first = len(usage.reads_in("manifests"))
        assert np.array_equal(array, np.arange(1, 40_000))
    assert (len(usage.reads_in("manifests")) > first) == pages_read_again


@pytest.mark.parametrize("caps", [{"max_requests": 0}, {"max_requests": 1.5}, {"cache_bytes": "1 GB"}])
def test_a_cap_that_makes_no_sense_is_refused(repo, caps):
    with pytest.raises(txstore.TxstoreError, match=next(iter(caps))):
        reopened(repo, **caps)


class Crowded(LoopbackServer):
    """Serves one row of the values under any name, slowly, and turns away whoever finds it full."""

    def __init__(self, room=1000, status=503):
        super().__init__()
        self.room, self._status, self._lock = room, status, threading.Lock()
        self.inside = self.most_inside = self.turned_away = 0

    def answer(self, request):
        with self._lock:
            is_full = self.inside >= self.room
            self.turned_away += is_full
            self.inside += not is_full
            self.most_inside = max(self.most_inside, self.inside)
        if is_full:
            return request.reply(self._status)
        time.sleep(0.03)
        with self._lock:
            self.inside -= 1
        return request.reply_with_object(VALUES[0].tobytes(), {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"})


def read_from(server, repo, rows, **options):
    refer(repo, lambda row: f"{server.url}/{row}", rows)
    allowed = {server.url: {"retry_config": {"max_retries": 0}}}
    assert (xr.open_dataset(repo.url, engine="txstore", allow_virtual=allowed, **options).a == VALUES[0]).all()


def test_many_requests_are_in_flight_unless_they_are_capped(repo, tmp_path, serve):
    free, capped = serve(Crowded()), serve(Crowded())
    read_from(free, repo, 200)
    read_from(capped, txstore.Repository.create(tmp_path / "other"), 20, max_requests=3)
    assert (free.most_inside > 10, capped.most_inside <= 3) == (True, True)


@pytest.mark.parametrize("status", [429, 503])
def test_a_read_eases_off_when_the_server_is_overloaded(repo, serve, status):
    server = serve(Crowded(6, status))
    read_from(server, repo, 200)
    assert 0 < server.turned_away < 200


def test_a_server_that_stays_overloaded_is_an_error(repo, serve):
    with pytest.raises(txstore.VirtualSourceError, match="503"):
        read_from(serve(Crowded(0)), repo, 50)


def test_materializing_exporting_and_copying_fetch_in_batches(repo, tmp_path):
    with metered(create(repo)) as (counted, usage):
        store = counted.readonly_session().store
        txstore.export_zarr(store, tmp_path / "plain")
        txstore.export_manifest(store, tmp_path / "table.parquet", embed=True)
        copy = txstore.Repository.create("memory://").writable_session()
        txstore.import_zarr(store, copy.store)
    assert len(usage.reads_in("chunks")) == 3
    assert np.array_equal(by_zarr(copy)[:], VALUES)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:5], lambda data: b"", lambda data: data * 2]
)
def test_one_bad_frame_among_many_raises_and_shifts_no_other(repo, damage):
    session = create(repo).writable_session()
    put(session, {"a/c/9/1": damage(get(session, "a/c/9/1"))})
    with pytest.raises(txstore.CorruptionError, match="chunk of /a cannot be decoded"):
        by_engine(session).load()


def test_a_large_append_is_converted_in_slabs_and_is_still_all_or_nothing(repo, monkeypatch):
    monkeypatch.setattr(routes, "_SLAB_BYTES", 20_000)
    whole = np.floor(VALUES * 100)
    session = create(repo, whole[:5].astype("i2"), chunks=(3, 100)).writable_session()
    with pytest.raises(txstore.TxstoreError, match="would round"):
        txstore.to_store(xr.Dataset({"a": (("y", "x"), np.r_[whole, VALUES[:1]])}), session.store, append_dim="y")
    assert not session.has_uncommitted_changes
    txstore.to_store(xr.Dataset({"a": (("y", "x"), whole[5:])}), session.store, append_dim="y")
    assert np.array_equal(by_zarr(session)[:], whole)
