"""What Zarr and xarray can count on."""

import asyncio
import json
import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import GROUP, array, commit, contents, get, noise, put, stored

needs_current_zarr = pytest.mark.skipif(zarr.__version__.startswith("3.1."), reason="zarr 3.1 lacks this feature")
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def before_and_after_commit(session):
    yield session.store
    session.commit("Write")
    yield reopened(session.repository).readonly_session().store


def listing(iterator):
    async def gather():
        return sorted([name async for name in iterator])

    return asyncio.run(gather())


def test_siblings_that_sort_around_the_slash_are_neither_hidden_nor_children(repo):
    session, siblings = repo.writable_session(), ["p", "p-x", "p.", "p)", "p0"]
    for path in [*siblings, "p/q"]:
        zarr.create_group(session.store, path=path, attributes={"name": path})
    for store in before_and_after_commit(session):
        assert listing(store.list_dir("")) == sorted([*siblings, "zarr.json"])
        assert listing(store.list_dir("p")) == ["q", "zarr.json"]
        assert all(zarr.open_group(store, path=path, mode="r").attrs["name"] == path for path in siblings)


@pytest.mark.parametrize("size", [40, 4000])
@pytest.mark.parametrize("virtual", [False, True])
def test_ranges_are_clamped_to_the_value_wherever_it_is(tmp_path, size, virtual):
    value, source = noise(0, size), tmp_path / "source"
    source.write_bytes(b"before" + value + b"after")
    session = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path]).writable_session()
    put(session, {"a/zarr.json": array([3]), "a/c/0": noise(1, size), "a/c/1": value, "a/c/2": noise(2, size)})
    if virtual:
        session.set_virtual_ref("a/c/1", source, 6, size)
    session.commit("Write")
    expected = [
        (RangeByteRequest(3, 9), value[3:9]),
        (RangeByteRequest(30, size + 3), value[30:]),
        (RangeByteRequest(size + 1, size + 3), b""),
        (OffsetByteRequest(7), value[7:]),
        (SuffixByteRequest(5), value[-5:]),
        (SuffixByteRequest(size + 4), value),
        (SuffixByteRequest(0), b""),
    ]
    assert [(part, get(session, "a/c/1", part)) for part, _ in expected] == expected
    together = session.store.get_ranges_sync("a/c/1", [part for part, _ in expected], prototype=None)
    assert [found.to_bytes() for _, found in together] == [data for _, data in expected]


def test_the_last_element_of_a_shard_small_enough_to_be_inline_reads(repo):
    session, values = repo.writable_session(), np.random.default_rng(0).random(801)
    zarr.create_array(session.store, name="a", data=values, chunks=(100,), shards=(400,))
    assert (session.chunk_stats("a").inline, session.chunk_stats("a").native) == (1, 2)
    for store in before_and_after_commit(session):
        read = zarr.open_array(store, path="a", mode="r")
        assert (read[-1], read[450]) == (values[-1], values[450])


def test_part_of_an_absent_shard_reads_as_fill_and_part_of_a_lost_one_raises(repo):
    with repo.transaction("main", message="Write") as store:
        sharded = zarr.create_array(store, name="a", shape=(800,), dtype="f8", chunks=(100,), shards=(400,))
        sharded[:400] = np.random.default_rng(0).random(400)
    for name in files(folder_of(repo), "chunks"):
        (folder_of(repo) / name).unlink()
    read = zarr.open_array(reopened(repo).readonly_session().store, path="a", mode="r")
    assert read[500] == 0
    with pytest.raises(txstore.CorruptionError, match="chunks/"):
        read[5]


@pytest.mark.parametrize("shape", [(), (3,), (3, 2)])
@pytest.mark.parametrize(
    ("zarr_format", "name", "separator"),
    [(3, "default", "/"), (3, "default", "."), (3, "v2", "."), (3, "v2", "/"), (2, "v2", "."), (2, "v2", "/")],
)
def test_every_key_spelling_is_indexed_and_lists_as_in_plain_zarr(repo, zarr_format, name, separator, shape):
    session, plain = repo.writable_session(), {}
    values = np.arange(math.prod(shape)).reshape(shape) + 1
    encoding = {"name": name, "separator": separator}
    for store in (session.store, plain):
        options = {"chunks": (1,) * len(shape), "chunk_key_encoding": encoding, "zarr_format": zarr_format}
        zarr.create_array(store, name="g/a", data=values, **options)
    assert session.chunk_stats("g/a").inline == values.size
    for store in before_and_after_commit(session):
        assert contents(store.session) == {key: value.to_bytes() for key, value in plain.items()}
        assert_array_equal(zarr.open_array(store, path="g/a", mode="r")[...], values)


@pytest.mark.parametrize(
    "values",
    [
        np.array(["a", "", "ünï"], np.dtypes.StringDType()),
        np.array([b"ab", b"", b"c"], "S2"),
        np.array([b"\0\1", b"\2\3", b"\4\5"], "V2"),
        np.array([(1, 2.5), (3, 4.5), (5, 6.5)], [("n", "i2"), ("x", "f4")]),
        np.array(["2025-01-01", "NaT", "1900-01-01"], "M8[s]"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_data_types_round_trip(repo, values):
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", data=values, chunks=(2,))
    for store in before_and_after_commit(session):
        assert_array_equal(zarr.open_array(store, path="a", mode="r")[:], values)


def test_a_data_type_and_a_grid_that_nobody_knows_are_kept_verbatim(repo):
    unknown = {
        "data_type": {"name": "example.list", "configuration": {"of": "int8"}},
        "chunk_grid": {"name": "hexagons"},
    }
    values = {"a/zarr.json": b" " + array([4], **unknown) + b"\r\n", "a/c/9": noise(0)}
    commit(repo, values)
    assert stored(reopened(repo)) == values
    assert repo.stats().arrays["a"].native == 1


@needs_current_zarr
def test_a_rectilinear_grid_round_trips(repo):
    session = repo.writable_session()
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(session.store, name="a", shape=(6,), dtype="i4", chunks=[[1, 2, 3]])[:] = np.arange(1, 7)
        for store in before_and_after_commit(session):
            assert zarr.open_array(store, path="a", mode="r")[:].tolist() == [1, 2, 3, 4, 5, 6]


@needs_current_zarr
@pytest.mark.parametrize("shards", [None, (200,)])
def test_the_fused_pipeline_reads_and_writes(repo, shards):
    session, values = repo.writable_session(), np.random.default_rng(0).random(1000)
    with zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}):
        zarr.create_array(session.store, name="a", shape=(1200,), dtype="f8", chunks=(100,), shards=shards)[:1000] = (
            values
        )
        for store in before_and_after_commit(session):
            assert_array_equal(zarr.open_array(store, path="a", mode="r")[150:1050], [*values[150:], *[0] * 50])


def test_attributes_may_be_nan_or_infinite(repo):
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", data=np.ones(2), attributes={"low": math.nan, "high": math.inf})
    assert session.chunk_stats("a").inline == 1
    for store in before_and_after_commit(session):
        assert json.dumps(zarr.open_array(store, path="a", mode="r").attrs.asdict()) == '{"low": NaN, "high": Infinity}'


def test_overwriting_a_committed_array_leaves_none_of_its_chunks(repo):
    with repo.transaction("main", message="Old") as store:
        zarr.create_array(store, name="a", data=np.ones(4), chunks=(1,))
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", shape=(3,), chunks=(1,), dtype="i1", overwrite=True)[0] = 5
    for store in before_and_after_commit(session):
        assert zarr.open_array(store, path="a", mode="r")[:].tolist() == [5, 0, 0]


def test_a_group_created_and_deleted_twice_leaves_no_change(repo):
    commit(repo, {"zarr.json": GROUP})
    session = repo.writable_session()
    for _ in range(2):
        root = zarr.open_group(session.store)
        root.create_group("g")
        del root["g"]
    assert not session.has_uncommitted_changes


def test_xarray_works_with_default_arguments_and_no_warning(repo):
    dataset = xr.Dataset({"t": (("x", "y"), np.arange(6.0).reshape(2, 3))}, {"x": [10, 20]}, {"title": "Test"})
    with warnings.catch_warnings(action="error"):
        with repo.transaction("main", message="Write") as store:
            dataset.to_zarr(store)
        xr.testing.assert_identical(xr.open_zarr(repo.readonly_session().store), dataset)


def test_threads_write_through_one_session(repo):
    session = put(repo.writable_session(), {"a/zarr.json": array([2000])})
    shares = [{f"a/c/{number}": noise(number) for number in range(first, 2000, 4)} for first in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda share: put(session, share), shares))
    session.commit("Write")
    assert stored(reopened(repo)) == {"a/zarr.json": array([2000])} | shares[0] | shares[1] | shares[2] | shares[3]


def test_a_read_only_store_refuses_writes_as_zarr_expects(repo):
    with pytest.raises(ValueError, match="read-only"):
        put(repo.readonly_session(), {"key": b"value"})
    with pytest.raises(txstore.TxstoreError, match="writable_session"):
        repo.readonly_session().commit("Nothing", allow_empty=True)


def test_a_listing_is_whole_while_another_thread_creates_nodes(repo):
    listed = {f"z/{number}/zarr.json": GROUP for number in range(100)}
    session = put(repo.writable_session(), listed)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(put, session, {f"a{number}/zarr.json": GROUP for number in range(5000)})
        while not writing.done():
            assert sorted(session.list_keys("z/")) == sorted(listed)
    assert len(list(writing.result().nodes())) == 5100


def test_an_arrays_chunks_are_counted_without_those_of_an_array_with_a_longer_name(repo):
    group = zarr.group(repo.writable_session().store)
    for name, length in (("time", 4), ("time_bnds", 8)):
        group.create_array(name, data=np.arange(1, length + 1), chunks=(2,))
    assert (group["time"].nchunks_initialized, group["time_bnds"].nchunks_initialized) == (2, 4)
