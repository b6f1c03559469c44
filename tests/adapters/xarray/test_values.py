"""Values in memory and in Dask arrays: what is written is what reads back."""

import threading

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from xarray.testing import assert_allclose, assert_equal, assert_identical

import txstore
from tests.support.archive import packed, read, weather
from txstore._model.grid import Grid
from txstore._model.route import Route
from txstore._xarray import batches

TIMES = np.array(["2020-01-01", "NaT", "2020-01-03", "NaT"], "M8[ns]")
KINDS = {
    "big": (np.array([2**62 + 1, -1, 2**62 + 3, 0]), {}),
    "flag": (np.array([True, False, False, True]), {}),
    "complex": (np.array([1j, 2, 3j, np.nan]), {}),
    "fixed": (np.array(["ab", "c", "é", ""]), {}),
    "bytes": (np.array([b"ab", b"c", b"d", b""]), {}),
    "text": (np.array(["a", "b", "much longer", "é"], object), {}),
    "masked": (np.array([1.0, 2, np.nan, 4]), {"dtype": "int8", "_FillValue": -1}),
    "missing": (np.array([1.0, 2, np.nan, 4]), {"missing_value": -99.0, "_FillValue": None}),
    "unsigned": (np.array([1.0, 2, np.nan, 200]), {"dtype": "int8", "_Unsigned": "true", "_FillValue": -1}),
    "packed": (np.array([250.5, 251, np.nan, 249]), packed(0.5)),
    "time": (TIMES, {}),
    "masked_time": (TIMES, {"units": "hours since 2000-01-01", "dtype": "int32", "_FillValue": -1}),
    "float_time": (TIMES, {"units": "days since 2000-01-01 12:00", "dtype": "float64"}),
    "duration": (np.array([1, 2, "NaT", 4], "m8[h]").astype("m8[ns]"), {}),
    "noleap": (xr.date_range("2020-02-27", periods=4, calendar="noleap", use_cftime=True).values, {}),
}


def series(values, **attributes):
    return xr.Dataset({"x": ("i", np.asarray(values), attributes)})


def stored_files(repo_folder):
    return [path for path in (repo_folder / "chunks").rglob("*") if path.is_file()]


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_every_kind_of_value_is_stored_as_to_zarr_stores_it_and_can_be_appended(session):
    data = xr.Dataset({name: xr.Variable("i", values, None, encoding) for name, (values, encoding) in KINDS.items()})
    data = data.assign_coords(label=("i", [5, 6, 7, 8]), scalar=3)
    plain = {}
    data.isel(i=[0, 1]).to_zarr(plain, consolidated=False)
    txstore.to_store(data.isel(i=[0, 1]), session.store)
    assert set(session.list_keys()) == set(plain)
    for name, array in zarr.open_group(plain).arrays():
        assert repr(zarr.open_array(session.store, path=name).metadata.to_dict()) == repr(array.metadata.to_dict())

    txstore.to_store(data.isel(i=[2, 3]).drop_encoding(), session.store, append_dim="i")
    assert_identical(read(session), data)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("first", "encoding", "second", "message"),
    [
        (series([250.0]), packed(0.01), series([900.0]), "outside its range"),
        (series([250.0]), packed(0.5), series([250 - 9999 / 2]), "marks missing data"),
        (series([1]), {"dtype": "int8"}, series([300]), "outside its range"),
        (series([1]), {}, series([1.5]), "would round"),
        (series([1]), {}, series([np.nan]), "no _FillValue"),
        (series([1]), {}, series(["one"]), "new values are"),
        (series(["ab"]), {}, series(["abc"]), "cannot hold"),
        (series([1.0], units="K"), {}, series([1.0], units="degC"), "units 'degC', not 'K'"),
        (series([250.0]), packed(0.1), series(np.int16([5]), scale_factor=0.01), "scale_factor.*would round"),
    ],
)
def test_values_that_would_read_back_as_others_are_refused(session, refused, first, encoding, second, message, lazy):
    txstore.to_store(first, session.store, encoding={"x": encoding})
    with refused(f"'x'.*{message}"):
        txstore.to_store(second.chunk() if lazy else second, session.store, append_dim="i")


def test_a_packed_array_rounds_values_unless_they_were_packed_more_finely(session, refused):
    txstore.to_store(series([250.0]), session.store, encoding={"x": packed(0.1)})
    finer = series([250.13])
    finer.x.encoding = packed(0.01)
    with refused("'x'.*would round"):
        txstore.to_store(finer, session.store, append_dim="i")
    txstore.to_store(finer.drop_encoding(), session.store, append_dim="i")
    assert_allclose(read(session), series([250, 250.1]))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_new_array_refuses_values_that_overflow_its_packing(session, refused):
    with refused("'x'.*outside its range"):
        txstore.to_store(series([250.0, 900]), session.store, encoding={"x": packed(0.01)})


def test_undecoded_values_that_are_packed_alike_are_appended_as_they_are(session, archive):
    for start, how in ((0, {}), (4, {"append_dim": "time"})):
        raw = xr.load_dataset(archive.save(weather(start), air=packed()), mask_and_scale=False)
        txstore.to_store(raw, session.store, **how)
    assert_allclose(read(session), weather(0, 8))


def test_axes_in_another_order_are_transposed(session):
    txstore.to_store(weather(0), session.store)
    txstore.to_store(weather(4).transpose("lon", "time", "lat"), session.store, append_dim="time")
    assert_identical(read(session), weather(0, 8))


def test_zarr_v2_data_is_appended_to_in_its_own_format(session, archive, refused):
    weather(0).to_zarr(session.store, zarr_format=2, encoding={"air": packed()})
    later = weather(4).where(lambda data: data.lat > 10)
    txstore.to_store(later.chunk(), session.store, append_dim="time")
    txstore.to_store(weather(0), session.store, group="child")
    assert_allclose(read(session), xr.concat([weather(0), later], "time"))
    assert not [key for key in session.list_keys() if key.endswith("zarr.json")]
    with refused("'air' among Zarr v2"):
        txstore.to_store(archive.virtual(weather(8)), session.store, append_dim="time")


@pytest.mark.parametrize("name", [None, "air", "lat"])
def test_a_data_array_keeps_its_name(session, name):
    array = weather().air.rename(name)
    txstore.to_store(array, session.store)
    assert_identical(xr.open_dataarray(session.store, engine="zarr").load(), array)


def test_a_tree_is_written_with_its_encoding(session):
    tree = xr.DataTree.from_dict({"/": weather().drop_vars("air"), "a/b": weather().chunk(), "empty": None})
    txstore.to_store(tree, session.store, encoding={"/a/b": {"air": {"chunks": (1, 2, 3)}}})
    assert_identical(xr.open_datatree(session.store, engine="zarr").load(), tree.compute())
    assert zarr.open_array(session.store, path="a/b/air").chunks == (1, 2, 3)


def test_modes_create_replace_add_and_change(session, refused):
    txstore.to_store(weather(), session.store, group="/g/")
    txstore.to_store(weather(), session.store, group="g2")
    with refused("'g' exists already.*mode='w'", txstore.AlreadyExistsError):
        txstore.to_store(weather(), session.store, group="g")
    txstore.to_store(series([1, 2]), session.store, group="g", mode="w")
    txstore.to_store(series([3, 4]).rename(x="y").assign_coords(c=("i", [0, 1])), session.store, group="g", mode="a")
    txstore.to_store(series([5, 6]).assign_attrs(ignored=1), session.store, group="g", mode="r+")
    assert_identical(read(session, group="g"), series([5, 6]).assign(y=("i", [3, 4])).assign_coords(c=("i", [0, 1])))
    assert_identical(read(session, group="g2"), weather())


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_group_can_be_rewritten_from_its_own_data(session, chunks):
    txstore.to_store(weather(), session.store)
    lazy = xr.open_zarr(session.store, chunks=chunks)
    txstore.to_store(lazy, session.store, mode="w", encoding={"air": {"chunks": (1, 1, 3)}})
    assert_identical(read(session), weather())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(3), {}, "not a ndarray"),
        (weather(), {"mode": "x"}, "mode='x'"),
        (weather(), {"mode": "w", "append_dim": "time"}, "mode='w' with append_dim"),
        (weather(), {"append_dim": "date"}, "no dimension 'date'"),
        (weather(), {"region": {"date": slice(2)}}, "no dimension 'date'"),
        (weather(), {"region": {"time": slice("2020", "2021")}}, "slices of positions"),
        (weather(), {"region": {"time": "auto"}, "append_dim": "time"}, "Choose one"),
        (weather(), {"group": "a/../b"}, "from the root"),
        (weather(), {"group": "air/below"}, "'air' is an array"),
        (weather(), {"group": "absent", "mode": "r+"}, "no group 'absent'"),
        (weather(), {"mode": "r+", "encoding": {"air": {"chunks": 1}}}, "'air'.*has one already"),
        (weather(), {"mode": "w", "encoding": {"rain": {}}}, "'rain'"),
        (weather(), {"mode": "w", "encoding": {"air": {"zlib": True}}}, "'air'.*zlib"),
        (weather().rename(air="a/b"), {"mode": "w"}, "'a/b' cannot be the name"),
        (weather().assign_attrs(when=pd.Timestamp(0)), {"mode": "w"}, "attribute 'when'"),
        (weather().stack(point=["lat", "lon"]), {"mode": "w"}, "'point'.*reset_index"),
    ],
)
def test_bad_arguments_are_refused(session, refused, data, options, message):
    txstore.to_store(weather(), session.store)
    with refused(message):
        txstore.to_store(data, session.store, **options)


def test_only_a_writable_store_is_accepted(repo):
    with pytest.raises(txstore.TxstoreError, match="read-only"):
        txstore.to_store(weather(), repo.readonly_session().store)
    with pytest.raises(txstore.TxstoreError, match="session.store"):
        txstore.to_store(weather(), "folder")


def test_the_object_is_left_as_it_was(session):
    data = weather().chunk(time=3).assign_attrs(coordinates="lat")
    txstore.to_store(data, session.store, encoding={"air": packed()})
    assert data.air.encoding == {}
    assert_identical(data, weather().assign_attrs(coordinates="lat"))


def test_uneven_scalar_and_empty_dask_arrays_are_written(session):
    data = weather(0, 6).chunk(time=(1, 3, 2))
    data = data.assign(mean=data.air.mean(), empty=("nothing", da.zeros(0)))
    txstore.to_store(data, session.store)
    assert_equal(read(session), data.compute())


def test_work_that_variables_share_is_done_once(session):
    computed = []

    def count(block):
        computed.append(block)
        return block

    shared = da.ones(4, chunks=2).map_blocks(count, meta=np.ones(0))
    txstore.to_store(xr.Dataset({"a": ("i", shared + 1), "b": ("i", shared + 2)}), session.store)
    assert len(computed) == 2


def test_no_thread_writes_after_a_failure(session, refused, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CHUNKS", 1)
    failed, started = threading.Event(), threading.Event()

    def straggle_or_fail(block, block_id=None):
        if block_id == (0,):
            started.wait()
            raise ZeroDivisionError("a task failed")
        started.set()
        failed.wait()
        return block

    txstore.to_store(series([0.0, 0]), session.store, encoding={"x": {"chunks": (1,)}})
    data = xr.Dataset({"x": ("i", da.ones(2, chunks=1).map_blocks(straggle_or_fail, meta=np.ones(0)))})
    with refused("a task failed", ZeroDivisionError), dask.threaded.ContextAwareThreadPoolExecutor(2) as pool:
        try:
            with dask.config.set(pool=pool):
                txstore.to_store(data, session.store, mode="r+")
        finally:
            failed.set()


@pytest.mark.parametrize("write", [xr.Dataset.to_zarr, txstore.to_store])
def test_threads_write_packs_not_an_object_for_each_chunk(repo, tmp_path, write):
    data = xr.Dataset({"x": (("i", "j"), np.random.default_rng(0).random((100, 200)))})
    with repo.transaction("main", message="Threads") as store:
        write(data.chunk(i=1), store)
    assert_identical(read(repo.readonly_session()), data)
    assert repo.readonly_session().chunk_stats("x").native == 100
    assert len(stored_files(tmp_path / "repo")) == 1


@settings(max_examples=60)
@given(st.data())
def test_no_two_batches_share_a_stored_chunk(data):
    axis = st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(0, 20), st.integers(1, 40), st.integers(1, 12))
    chunks, per_shard, start, shape, blocks = zip(*data.draw(st.lists(axis, min_size=1, max_size=3)), strict=True)
    shards = tuple(np.multiply(chunks, per_shard).tolist())
    grid = Grid.regular((60,) * len(shape), shards)
    route = Route.to([range(first, first + length) for first, length in zip(start, shape, strict=True)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "BATCH_BYTES", data.draw(st.integers(1, 5000)))
        sizes = batches.batch_sizes(da.empty(shape, chunks=blocks), grid, route)
    for lengths, first, length, shard in zip(sizes, start, shape, shards, strict=True):
        assert sum(lengths) == length
        assert not ((first + np.cumsum(lengths)[:-1]) % shard).any()


def test_batches_stay_small_where_chunks_run_across_the_blocks():
    grid = Grid.regular((1000, 1000, 1000), (1000, 10, 10))
    sizes = batches.batch_sizes(da.empty(grid.shape, chunks=(1, 1000, 1000)), grid, Route.whole(grid.shape))
    assert 8 * np.prod([max(lengths) for lengths in sizes]) <= 2 * batches.BATCH_BYTES
