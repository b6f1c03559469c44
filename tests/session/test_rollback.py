"""When a write of many chunks fails, the others are still under way. After a rollback they must land nowhere."""

import asyncio
import contextlib
import contextvars
import functools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.threaded import ContextAwareThreadPoolExecutor
from zarr.core.sync import _get_loop

import txstore
from tests.support.keys import put
from tests.support.pipelines import zarrs_own_pipeline
from txstore._arrays.codecs import ChunkCodec

SHAPE, CHUNKS = (40, 2000), (1, 2000)
PIPELINES = [name for name in ("BatchedCodecPipeline", "FusedCodecPipeline") if hasattr(zarr.core.codec_pipeline, name)]


@pytest.fixture
def session(repo):
    session = repo.writable_session()
    txstore.to_store(xr.Dataset({"u": (("t", "x"), np.ones(SHAPE))}), session.store, encoding={"u": {"chunks": CHUNKS}})
    session.commit("Ones")
    return session


@pytest.fixture
def third_chunk_fails(monkeypatch):
    """Once, while the chunks after it dawdle. That takes a pipeline of zarr's, which sets them one by one."""
    real_set, real_set_sync, failures = txstore.Store.set, txstore.Store.set_sync, [txstore.StorageError("Full")]

    def delay(key):
        if key == "u/c/2/0" and failures:
            raise failures.pop()
        return 0.03 if key.startswith("u/c/") and int(key.split("/")[2]) > 2 else 0

    async def set(self, key, value):
        await asyncio.sleep(delay(key))
        await real_set(self, key, value)

    def set_sync(self, key, value):
        time.sleep(delay(key))
        real_set_sync(self, key, value)

    monkeypatch.setattr(txstore.Store, "set", set)
    monkeypatch.setattr(txstore.Store, "set_sync", set_sync)
    with zarrs_own_pipeline():
        yield


def wait_for_zarr():
    while asyncio.all_tasks(_get_loop()):
        time.sleep(0.01)
    time.sleep(0.1)


def in_a_block(session, write):
    with session.atomic():
        write()


def then_discarded(session, write):
    try:
        write()
    finally:
        session.discard_changes()


@pytest.mark.parametrize("thread", ["this", "another"])
@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("undone", [in_a_block, then_discarded])
def test_zarrs_other_chunks_land_nowhere_and_the_array_goes_on_working(
    session, third_chunk_fails, undone, pipeline, thread
):
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        array = zarr.open_array(session.store, path="u")

    def fail_and_go_on():
        with pytest.raises(txstore.StorageError):
            undone(session, lambda: array.set_basic_selection(..., 2))
        array[0] = 3

    with ThreadPoolExecutor(1) as pool:
        fail_and_go_on() if thread == "this" else pool.submit(fail_and_go_on).result()
    wait_for_zarr()
    assert array[:, 0].tolist() == [3] + [1] * 39


@pytest.mark.parametrize("threads", [ContextAwareThreadPoolExecutor, ThreadPoolExecutor])
@pytest.mark.parametrize("undone", [in_a_block, then_discarded])
def test_a_dask_task_that_outlives_the_rollback_lands_nowhere(session, undone, threads):
    began, rolled_back = threading.Event(), threading.Event()

    def compute(block, block_id):
        if block_id[0] == 0:
            began.wait(10)
            raise ZeroDivisionError
        began.set()
        rolled_back.wait(10)
        return block

    array = zarr.open_array(session.store, path="u")
    lazy = da.full((2, 2000), 2.0, chunks=CHUNKS).map_blocks(compute, meta=np.empty((0, 0)))
    with threads(2) as pool:
        with pytest.raises(ZeroDivisionError):
            undone(session, lambda: da.store(lazy, array, regions=(slice(0, 2),), lock=False, pool=pool))
        rolled_back.set()
    assert not session.has_uncommitted_changes


@pytest.mark.parametrize("discarding", [False, True])
async def test_tasks_on_the_callers_own_event_loop_land_nowhere(session, third_chunk_fails, discarding):
    array = await zarr.api.asynchronous.open_array(store=session.store, path="u")
    with pytest.raises(txstore.StorageError), contextlib.nullcontext() if discarding else session.atomic():
        await array.setitem(..., 2)
    if discarding:
        session.discard_changes()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert not session.has_uncommitted_changes


async def test_tasks_on_the_callers_loop_land_nowhere_when_a_thread_discards(session, third_chunk_fails):
    array = await zarr.api.asynchronous.open_array(store=session.store, path="u")
    with pytest.raises(txstore.StorageError):
        await array.setitem(..., 2)
    await asyncio.to_thread(session.discard_changes)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert not session.has_uncommitted_changes
    await (await zarr.api.asynchronous.open_array(store=session.store, path="u")).setitem(0, 3)
    assert session.has_uncommitted_changes


def in_another_thread(work, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


def then_discarded_by_another_thread(session, write):
    try:
        write()
    finally:
        in_another_thread(session.discard_changes)


def with_to_zarr(store, lazy):
    xr.Dataset({"u": (("t", "x"), lazy)}).to_zarr(store, region={"t": slice(0, 2)})


def with_to_store(store, lazy):
    txstore.to_store(xr.Dataset({"u": (("t", "x"), lazy)}), store, region={"t": slice(0, 2)})


@pytest.mark.parametrize("threads", [ContextAwareThreadPoolExecutor, ThreadPoolExecutor])
@pytest.mark.parametrize("undone", [in_a_block, then_discarded, then_discarded_by_another_thread])
@pytest.mark.parametrize("write", [with_to_zarr, with_to_store])
def test_a_dask_write_can_be_tried_again_and_its_old_tasks_do_not_overwrite_it(
    session, monkeypatch, write, undone, threads
):
    monkeypatch.setattr("txstore._xarray.dask_writes.batch_sizes", lambda data, *_: data.chunks)  # or one task does all
    began, retried = threading.Event(), threading.Event()

    def compute(block, block_id):
        if block_id[0] == 0:
            began.wait(10)
            raise ZeroDivisionError
        began.set()
        retried.wait(10)
        return block

    failing = da.full((2, 2000), 2.0, chunks=CHUNKS).map_blocks(compute, meta=np.empty((0, 0)))
    with threads(2) as pool, dask.config.set(pool=pool):
        with pytest.raises(ZeroDivisionError):
            undone(session, functools.partial(write, session.store, failing))
        write(session.store, da.full((2, 2000), 3.0, chunks=CHUNKS))
        retried.set()
    assert zarr.open_array(session.store, path="u")[:3, 0].tolist() == [3, 3, 1]


@pytest.mark.parametrize("undone", [in_a_block, then_discarded])
def test_a_dask_task_that_asks_for_the_store_after_the_rollback_lands_nowhere(session, undone):
    began, rolled_back, store = threading.Event(), threading.Event(), session.store

    def fail():
        began.wait(10)
        raise ZeroDivisionError

    def write_late():
        began.set()
        rolled_back.wait(10)
        zarr.open_array(session.store, path="u")[0] = 2

    with ContextAwareThreadPoolExecutor(2) as pool:
        with pytest.raises(ZeroDivisionError):
            undone(session, lambda: dask.compute(dask.delayed(fail)(), dask.delayed(write_late)(), pool=pool))
        rolled_back.set()
    assert not store.session.has_uncommitted_changes


def test_a_store_that_dask_has_had_serves_only_whoever_rolled_back(session):
    array = zarr.open_array(session.store, path="u")
    da.store(da.full(SHAPE, 2.0), array, lock=False)
    session.discard_changes()
    with pytest.raises(txstore.TxstoreError, match=r"Open the array again, from `session\.store`"):
        in_another_thread(array.__setitem__, 0, 3)
    da.store(da.full(CHUNKS, 4.0), array, regions=(slice(1, 2),), lock=False)
    in_another_thread(zarr.open_array(session.store, path="u").__setitem__, 2, 5)
    assert array[:4, 0].tolist() == [1, 4, 5, 1]


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_other_threads_go_on_with_their_arrays_whatever_else_dask_is_doing(session, pipeline):
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        array = zarr.open_array(session.store, path="u")
    array[:] = 2
    began, written = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(dask.delayed(lambda: (began.set(), written.wait(10)))().compute, scheduler="threads")
        began.wait(10)
        session.discard_changes()
        in_another_thread(array.__setitem__, slice(3), 3)
        written.set()
    assert array[:4, 0].tolist() == [3, 3, 3, 1]


@pytest.mark.parametrize("chunks", [1, 2])
def test_old_work_that_outlasts_the_wait_is_still_refused_and_a_new_store_is_not(session, monkeypatch, chunks):
    monkeypatch.setattr("txstore._session.drain._WAIT_SECONDS", 0)
    began, rolled_back, real_encode = threading.Event(), threading.Event(), ChunkCodec.encode

    def encode(self, values):
        if (values == 2).all():
            began.set()
            rolled_back.wait(10)
        return real_encode(self, values)

    monkeypatch.setattr(ChunkCodec, "encode", encode)
    array = zarr.open_array(session.store, path="u")
    with ThreadPoolExecutor(1) as pool:
        old = pool.submit(array.__setitem__, slice(chunks), 2)
        began.wait(10)
        session.discard_changes()
        in_another_thread(zarr.open_array(session.store, path="u").__setitem__, 1, 3)
        rolled_back.set()
        with pytest.raises(txstore.TxstoreError, match="rolled back"):
            old.result()
    assert array[:3, 0].tolist() == [1, 3, 1]


def test_an_import_that_fails_leaves_nothing(session):
    source = zarr.storage.MemoryStore()
    zarr.create_array(source, name="v", data=np.arange(10), chunks=(1,))

    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        txstore.import_zarr(source, session.store, progress=interrupt)
    assert not session.has_uncommitted_changes


def test_an_inner_block_that_fails_spares_the_outer_one_and_its_writers(session):
    array = zarr.open_array(session.store, path="u")
    with session.atomic():
        array[0] = 2
        with contextlib.suppress(ZeroDivisionError), session.atomic():
            array[1] = 3
            raise ZeroDivisionError
        array[2] = 4
    assert array[:4, 0].tolist() == [2, 1, 4, 1]


def test_a_discard_from_another_context_does_not_stop_new_work(session):
    array = zarr.open_array(session.store, path="u")
    contextvars.copy_context().run(session.discard_changes)
    array[0] = 2
    assert session.has_uncommitted_changes


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("undone", [in_a_block, then_discarded])
def test_an_array_whose_append_was_undone_does_not_append_after_a_gap(session, undone, staged):
    store = session.store
    array = zarr.open_array(store, path="u")

    def append_and_fail():
        if staged:
            pickle.dumps(store)
        array.append(np.full(CHUNKS, 2))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        undone(session, append_and_fail)
    with pytest.raises(txstore.ConflictError, match="undone"):
        array.append(np.full(CHUNKS, 2))
    assert zarr.open_array(store, path="u").append(np.full(CHUNKS, 2)) == (41, 2000)


def test_a_block_that_was_left_half_open_does_not_undo_later_work(session):
    block = session.atomic()
    block.__enter__()  # as when Ctrl-C comes between this and the block's first line
    put(session, {"later": b"work"})
    del block
    session.commit("Later")
    assert "later" in session.list_keys()
