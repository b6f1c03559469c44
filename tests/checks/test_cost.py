"""What checks and coverage read. Chunks are counted as they are decoded."""

import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import txstore
from tests.support.folders import reopened
from tests.support.keys import commit, noise
from tests.support.metered import metered
from tests.support.weather import CHECKS, days, write
from txstore._arrays.codecs import ChunkCodec
from txstore._cli import main
from txstore._dataset.array import Array

DAYS = 100_000
OF_AIR, OF_TIME = (1, 5), (1,)


@pytest.fixture
def decoded(monkeypatch):
    """How many chunks of each shape have been decoded."""
    counts, decode = Counter(), ChunkCodec.decode

    def counted(codec, chunks):
        counts[tuple(codec.shape)] += len(chunks)
        return decode(codec, chunks)

    monkeypatch.setattr(ChunkCodec, "decode", counted)
    return counts


def cost_of(session, decoded):
    decoded.clear()
    session.commit("Change")
    return +decoded


def create(repo, count, value=None):
    """Even the labels have a chunk each, as they do when xarray has appended them one by one."""
    air = 200 + np.arange(count * 10).reshape(count, 10) / (count / 10) if value is None else value
    arrays = {"air": (air, OF_AIR, "K", np.nan), "time": (np.arange(count), OF_TIME, "days since 1750-01-01", -1)}
    with repo.transaction(message="Create") as store:
        for name, (values, chunks, units, fill) in arrays.items():
            options = {"shape": values.shape, "dtype": values.dtype, "chunks": chunks, "fill_value": fill}
            options |= {"attributes": {"units": units}, "dimension_names": ["time", "station"][: values.ndim]}
            zarr.create_array(store, name=name, **options)[:] = values
    return repo


def append(session):
    air, time = (zarr.open_array(session.store, path=name) for name in ("air", "time"))
    air.append(np.full((1, 10), 281.0))
    time.append(time[-1:] + 1)
    return session


@pytest.mark.parametrize("count", [1000, pytest.param(DAYS, marks=pytest.mark.slow)])
def test_an_append_decodes_that_days_chunks_and_the_two_labels_before_it(repo, decoded, count):
    create(repo, count).protect("main", CHECKS)
    assert cost_of(append(reopened(repo).writable_session()), decoded) == {OF_AIR: 2, OF_TIME: 3}

    repo.create_branch("side")
    append(repo.writable_session("side")).commit("Append")
    for act in (lambda: repo.check("side", changes_only=True), lambda: repo.merge_branch("side", into="main")):
        decoded.clear()
        assert act() and decoded == {OF_AIR: 2, OF_TIME: 3}


def test_chunks_that_only_moved_are_not_decoded(repo, decoded):
    write(repo, days(*range(0, 400, 2)))
    repo.protect("main", {"arrays": CHECKS["arrays"]})
    session = repo.writable_session()
    txstore.trim(session.store, "time", before="2025-03-20")
    assert OF_AIR not in cost_of(session, decoded)
    txstore.to_store(days(101, 203), session.store, along="time")
    assert cost_of(session, decoded)[OF_AIR] == 4
    session.shift_array("air", [-3, 0])  # with no change of labels
    zarr.open_array(session.store, path="air")[-3:] = 290
    assert cost_of(session, decoded)[OF_AIR] == 6
    zarr.open_array(session.store, path="time")[:] += 2  # and labels with no change of chunks
    assert OF_AIR not in cost_of(session, decoded)


def test_what_changes_no_checked_value_decodes_nothing(repo, decoded):
    create(repo, 50).protect("main", CHECKS)
    session = repo.writable_session()
    zarr.open_array(session.store, path="air").attrs["title"] = "Air"
    zarr.create_array(session.store, name="other", data=np.arange(3.0))
    assert not cost_of(session, decoded)


def test_the_rest_of_a_step_is_read_only_if_it_may_have_got_worse(repo, decoded):
    values = np.full((3, 1000), 280.0)
    values[:, ::20] = np.nan  # as under a mask of the land
    create(repo, 3, values).protect("main", {"arrays": CHECKS["arrays"]})
    session = repo.writable_session()
    for station, value, cost in [(6, 281, 1), (1, 281, 2), (2, np.nan, 2 + 200)]:
        zarr.open_array(session.store, path="air")[1, station] = value
        assert cost_of(session, decoded) == {OF_AIR: cost}


def test_a_commit_that_loses_its_slot_does_not_decode_its_chunks_again(repo, decoded, monkeypatch):
    create(repo, 50).protect("main", CHECKS)
    repo.create_branch("side")
    rivals = [append(reopened(repo).writable_session(branch)) for branch in ("main", "side")]
    session, storage = repo.writable_session(), repo._connection.storage
    zarr.open_array(session.store, path="air")[:40] = 285
    create_entry = storage.create
    monkeypatch.setattr(
        storage, "create", lambda *request: (rivals and rivals.pop().commit("Rival"), create_entry(*request))[1]
    )
    assert cost_of(session, decoded)[OF_AIR] == 80 + 2  # the two are the rival's own check


@pytest.mark.parametrize("protect", [lambda repo: repo.protect("main"), lambda repo: repo.protect("side", CHECKS)])
def test_a_commit_to_a_branch_with_no_checks_makes_no_more_requests(week, protect):
    def requests(key):
        with metered(week) as (fresh, usage):
            commit(fresh, {key: noise(key)})
        return [sorted(name.partition("/")[0] for name, _ in each) for each in (usage.reads, usage.writes)]

    week.create_branch("side")
    before = requests("one")
    protect(week)
    assert requests("two") == before


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs a zarr that has rectilinear grids")
def test_an_append_to_a_rectilinear_grid_reads_only_what_is_new(repo, monkeypatch):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        session = repo.writable_session()
        array = zarr.create_array(session.store, name="a", shape=(6, 3), dtype="f4", chunks=[[1, 2, 3], [2, 1]])
        array[:] = 5
        session.commit("Create")
        repo.protect("main", {"arrays": {"a": {"range": [1, 9], "max_missing": 0}}})
        array.append(np.array([[5, 5, 5], [5, 5, np.nan]]))
        shapes, read = [], Array.read
        monkeypatch.setattr(Array, "read", lambda *call: shapes.append((found := read(*call)).shape) or found)
        with pytest.raises(txstore.CheckError, match="a at dim_0 index 7: 33.3% missing"):
            session.commit("Append")
    assert shapes == [(2, 3)]


def test_a_sparse_array_costs_its_chunks_and_not_its_grid(repo, decoded):
    with repo.transaction(message="Create") as store:
        array = zarr.create_array(
            store, name="a", shape=(3, 10**7, 10**7), chunks=(1, 10, 10), dtype="f4", fill_value=np.nan
        )
        array[1, :10, :20] = 5
    decoded.clear()
    [failure] = repo.check(checks={"arrays": {"a": {"range": [0, 9], "max_missing": 0.5}}}).failures
    assert "index 0 to 2: 99.9999999998% to 100% missing" in failure.message and decoded == {(1, 10, 10): 2}


@pytest.mark.slow
def test_memory_does_not_grow_with_the_array(repo):
    session = repo.writable_session()
    array = zarr.create_array(session.store, name="a", shape=(200, 1000, 1000), chunks=(1, 1000, 1000), dtype="f4")
    array[0] = 5
    chunk = session.store.get_sync("a/c/0/0/0").to_bytes()
    session.set_chunks("a", coords=[[step, 0, 0] for step in range(200)], values=[chunk] * 200)
    session.commit("800 MB")
    tracemalloc.start()
    try:
        repo.protect("main", {"arrays": {"a": {"range": [1, 9], "max_missing": 0}}})
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("runs", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_coverage_decodes_only_coordinates(repo, decoded, runs):
    """The chunks are references to a file that is neither there nor allowed."""
    labels = {"run": xr.date_range("2020", periods=runs), "lead": np.arange(50), "member": np.arange(20)}
    with repo.transaction(message="Create") as store:
        txstore.to_store(xr.Dataset(coords=labels), store)
        options = {"chunks": (1, 1, 1, 9), "dtype": "f4", "dimension_names": [*labels, "x"], "fill_value": np.nan}
        zarr.create_array(store, name="a", shape=(runs, 50, 20, 9), **options)
        coords = np.indices((runs, 50, 20, 1)).reshape(4, -1).T[1:]
        lengths = np.full(len(coords), 9)
        store.session.set_virtual_refs(
            "a", coords=coords, urls="s3://nowhere/file", offsets=lengths.cumsum(), lengths=lengths
        )
    decoded.clear()
    assert txstore.coverage(repo.readonly_session().store, list(labels))["a"].sum() == runs * 1000 - 1
    assert not decoded
    result = CliRunner().invoke(main, ["coverage", repo.url, "--along", "run,lead,member"])
    assert "2020-01-01, lead 0, member 0" in result.output
    assert decoded == {(runs,): 1, (50,): 1, (20,): 1}
