"""Our pipeline is the default for arrays in a txstore store, and for no others."""

import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from zarr.codecs import ZstdCodec
from zarr.core.codec_pipeline import BatchedCodecPipeline
from zarr.registry import register_codec

import txstore
from tests.support.keys import get, put
from tests.support.metered import metered
from tests.support.pipelines import zarrs_own_pipeline

ZARRS = "zarr.core.codec_pipeline.BatchedCodecPipeline"
VALUES = np.random.default_rng(0).random((24, 40))


def pipeline_of(array):
    return type(array.async_array.codec_pipeline)


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize(
    ("before", "after", "environment", "expected"),
    [
        (f"zarr.config.set(codec_pipeline__path={ZARRS!r})", "", {}, "BatchedCodecPipeline"),
        ("", f"zarr.config.set(codec_pipeline__path={ZARRS!r})", {}, "BatchedCodecPipeline"),
        ("", "", {"ZARR_CODEC_PIPELINE__PATH": ZARRS}, "BatchedCodecPipeline"),
        ("", "", {}, "Pipeline"),
        (f"with zarr.config.set(codec_pipeline__path={ZARRS!r}): pickle.loads(sent)", "", {}, "Pipeline"),
        ("zarr.config.set({'async.concurrency': 4})", "", {}, "Pipeline"),
    ],
)
def test_it_is_the_default_in_a_process_that_unpickles_a_store_unless_another_was_chosen(
    repo, before, after, environment, expected
):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=VALUES)
    program = f"""
import pickle, sys, zarr
sent = sys.stdin.buffer.read()
{before}
store = pickle.loads(sent)
{after}
print(type(zarr.open_array(store, path="a", mode="r").async_array.codec_pipeline).__name__)
"""
    sent = pickle.dumps(repo.readonly_session().store)
    printed = subprocess.check_output([sys.executable, "-c", program], input=sent, env=os.environ | environment)
    assert printed.decode().strip() == expected


@pytest.mark.parametrize("layout", [{}, {"shards": (12, 20)}, {"zarr_format": 2}], ids=str)
def test_another_store_gets_zarrs_own_pipeline_and_its_pickle_needs_no_txstore(repo, tmp_path, layout):
    ours = zarr.create_array(repo.writable_session().store, data=VALUES, chunks=(4, 5), **layout)
    theirs = zarr.create_array(tmp_path / "plain", data=VALUES, chunks=(4, 5), **layout)
    assert (pipeline_of(ours), pipeline_of(theirs)) == (txstore.Pipeline, BatchedCodecPipeline)
    assert b"txstore.Pipeline" not in (pickled := pickle.dumps(theirs)) and b"\x07txstore" not in pickled
    assert np.array_equal(theirs[3:20, 7], VALUES[3:20, 7])


def test_a_store_that_wraps_ours_still_sees_every_chunk(repo):
    seen = []

    class Watcher(zarr.storage.WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            seen.append(key)
            return await super().get(key, prototype, byte_range)

    store = repo.writable_session().store
    zarr.create_array(store, name="a", data=VALUES, chunks=(12, 40))
    assert np.array_equal(zarr.open_array(Watcher(store), path="a")[:], VALUES)
    assert {"a/c/0/0", "a/c/1/0"} <= set(seen)


def test_a_codec_that_the_user_has_put_in_the_place_of_a_usual_one_is_called(repo):
    calls = []

    class Counting(ZstdCodec):
        async def decode(self, chunks):
            calls.append(None)
            return await super().decode(chunks)

    register_codec("zstd", Counting)
    store = repo.writable_session().store
    zarr.create_array(store, name="a", data=VALUES)
    with zarr.config.set({"codecs.zstd": f"{Counting.__module__}.{Counting.__qualname__}"}):
        assert np.array_equal(zarr.open_array(store, path="a")[:], VALUES)
    assert calls


@pytest.mark.parametrize("chunks", [(4, 5), (8, 8), (24, 4), (3, 40)])
def test_a_shard_has_the_bytes_that_zarr_would_give_it(repo, chunks):
    session, layout = repo.writable_session(), {"chunks": chunks, "shards": (24, 40), "compressors": None}
    zarr.create_array(session.store, name="ours", data=VALUES, **layout)
    with zarrs_own_pipeline():
        zarr.create_array(session.store, name="theirs", data=VALUES, **layout)
    assert get(session, "ours/c/0/0") == get(session, "theirs/c/0/0")


def test_an_array_that_is_not_in_the_session_is_read_and_written_as_in_any_store(repo):
    metadata = zarr.create_array({}, shape=VALUES.shape, chunks=(2, 5), dtype="f8").metadata.to_dict()
    array = zarr.Array.from_dict(zarr.storage.StorePath(repo.writable_session().store, "nowhere"), metadata)
    assert not array[0, :3].any() and not array[:].any()
    array[:] = VALUES
    array[0, 0] = VALUES[0, 0]
    assert np.array_equal(array[:], VALUES)


def test_a_read_of_one_chunk_keeps_the_rules_of_larger_ones(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=VALUES, chunks=(1, 40), fill_value=-1)
    session = repo.writable_session(serializable=True)
    array = zarr.open_array(session.store, path="a")
    array[1] = -1
    put(session, {"a/c/2/0": b"not zstd"})

    assert array[0, 7] == VALUES[0, 7]
    assert np.array_equal(array.oindex[0, [9, 2]], VALUES[0, [9, 2]])
    assert np.array_equal(array.vindex[[0, 0], [9, 2]], VALUES[0, [9, 2]])
    assert (array[1] == -1).all()
    with pytest.raises(txstore.CorruptionError, match="A chunk of /a cannot be decoded"):
        array[2]

    with repo.transaction(message="Change what was read") as store:
        zarr.open_array(store, path="a")[0] = 0
    with pytest.raises(txstore.ConflictError):
        session.commit("Too late")


def test_a_shards_index_is_read_once(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=np.tile(VALUES, (10, 10)), chunks=(1, 400), shards=(240, 400))
    with metered(repo) as (counted, usage):
        for row in (200, 3, 77, 150):
            array = zarr.open_array(counted.readonly_session().store, path="a")
            assert np.array_equal(array[row], np.tile(VALUES[row % 24], 10))
    assert len(usage.reads_in("chunks")) == 1 + 4


def test_zarrs_warning_about_an_arrays_codecs_is_not_given_again_by_each_read(repo):
    with pytest.warns(UserWarning, match="partial reads"):
        layout = {"serializer": zarr.codecs.ShardingCodec(chunk_shape=(4, 5)), "compressors": ZstdCodec()}
        array = zarr.create_array(repo.writable_session().store, data=VALUES, chunks=(12, 20), **layout)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(array[:], VALUES)


def test_threads_that_write_the_same_chunks_again_look_at_them_together(proxied_s3, s3_proxy):
    values = np.random.default_rng(0).random((288, 500))
    with proxied_s3.create().transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=values, chunks=(1, 500))
    array = zarr.open_array(proxied_s3.open().writable_session().store, path="a")
    array[:32] = values[:32] + 1  # a small commit does not look
    s3_proxy.delay = 0.2
    rows = range(32, 288, 32)  # too far apart to be read ahead, in whatever order the threads come
    with s3_proxy.recording() as traffic, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: array.__setitem__(slice(row, row + 2), values[row : row + 2]), rows))
    assert len(traffic) >= 8 > traffic.round_trips
