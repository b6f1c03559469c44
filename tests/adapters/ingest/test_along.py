"""Writing by label."""

import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from xarray.testing import assert_equal, assert_identical

import txstore
from tests.support.archive import packed, read, weather, with_bounds
from tests.support.import_sources import scan
from tests.support.metered import metered


@pytest.fixture
def put(session):
    return lambda data, along="time", **options: txstore.to_store(data, session.store, along=along, **options)


def series(labels, values=None):
    labels = np.asarray(labels)
    return xr.Dataset({"v": ("x", np.arange(len(labels)) + 1.0 if values is None else values)}, {"x": labels})


def test_other_data_for_a_stored_label_is_an_already_exists_error(put, refused):
    put(weather(0))
    with refused("'air'.*2020-01-04.*existing='replace'.*existing='skip'", txstore.AlreadyExistsError):
        put(weather(0).where(lambda data: data.time < data.time[-1]))


def test_the_same_call_with_its_encoding_serves_every_day(session, put):
    for start in (4, 0, 4):
        put(weather(start), encoding={"air": packed()})
    assert zarr.open_array(session.store, path="air").dtype == "int16"
    xr.testing.assert_allclose(read(session), weather(0, 8))


def test_a_scalar_label_is_one_step(session, put):
    for day in (2, 0, 1):
        put(weather(day, 1).squeeze("time"))
    assert_identical(read(session), weather(0, 3))


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.int8([1, 3]), [2, 1000]),
        ([1, 3], [1.5, 2.5]),
        (np.float32([1, 3]), [1.0000001, 2]),
        (["a", "c"], ["b", "much longer"]),
        ([b"a", b"c"], [b"b", b"much longer"]),
        (pd.to_timedelta([1, 3], "D"), pd.to_timedelta([36, 37], "h")),
        (pd.to_datetime(["2020-01-01", "2020-01-03"]), pd.to_datetime(["2020-01-02 00:00:00.000000001"])),
        (
            xr.date_range("1000", periods=2, calendar="360_day"),
            xr.date_range("3000-02-30 06:00", periods=2, calendar="360_day"),
        ),
    ],
    ids=["int8", "int", "float32", "text", "bytes", "duration", "nanosecond", "360_day"],
)
def test_the_coordinate_is_widened_for_labels_that_it_cannot_hold(session, put, first, second, zarr_format):
    for labels in (first, second, first):
        put(series(labels), "x", zarr_format=zarr_format)
    assert_equal(read(session), xr.concat([series(first), series(second)], "x").sortby("x"))


def test_an_ordered_encoding_of_the_labels_is_not_widened(put, refused):
    encoding = {"x": {"dtype": "int8"}}
    put(series([1]), "x", encoding=encoding)
    with refused("'x'.*int8.*outside its range"):
        put(series([1000]), "x", encoding=encoding)


def test_a_label_is_the_same_in_float32_and_float64_unless_it_has_more_digits(session, put):
    put(series(np.float32([0.1, 2451545])), "x")
    put(series([0.1, 2451545.01], [1.0, 3.0]), "x")
    assert read(session).v.values.tolist() == [1, 2, 3]


def test_times_that_floats_blur_are_still_known_again(session, put, archive):
    hours = weather(0, 6).assign_coords(time=pd.date_range("2020-01-01 01:00", periods=6, freq="h"))
    for units in ("days since 1850-01-01", "days since 2020-01-01", "hours since 2020-01-01"):
        path = archive.save(hours, time={"units": units, "dtype": "f8"})
        txstore.import_kerchunk(scan(path), session.store, along="time")
        put(xr.load_dataset(path))
    assert read(session).sizes["time"] == 6


def test_a_tree_is_ordered_by_the_coordinate_that_it_inherits(session, put):
    def tree(data):
        return xr.DataTree.from_dict({"/": data.drop_vars("air"), "a/b": data, "c": data * 2})

    for start in (4, 0):
        put(tree(weather(start)))
    assert_identical(xr.open_datatree(session.store, engine="zarr").load(), tree(weather(0, 8)))


def test_one_variable_can_be_corrected_or_added_without_the_others(session, put):
    put(weather().assign(rain=weather().air))
    put(weather(1, 1) + 100, existing="replace")
    put(weather().rename(air="snow"))
    expected = (weather(1, 1) + 100).combine_first(weather()).assign(rain=weather().air, snow=weather().air)
    assert_equal(read(session), expected)


def test_a_sharded_array_takes_an_insert_on_its_last_axis(session, put):
    whole = weather(0, 12).transpose("lat", "lon", "time")
    encoding = {"air": {"chunks": (1, 3, 1), "shards": (2, 3, 4)}}
    put(whole.isel(time=[0, 1, 6, 7, 8, 9, 10, 11]), encoding=encoding)
    put(whole.isel(time=slice(2, 6)).chunk(time=1))
    assert_identical(read(session), whole)


def test_absent_chunks_stay_absent_as_they_move(session, put):
    put(series([2, 3, 4], [1.0, np.nan, 2.0]), "x", encoding={"v": {"chunks": (1,)}})
    put(series([0, 1], [np.nan, 5.0]), "x")
    np.testing.assert_array_equal(read(session).v, [np.nan, 5, 1, np.nan, 2])


def test_a_file_that_was_rewritten_in_place_is_replaced_on_request(session, put, archive):
    put(archive.virtual(weather(0).assign(height=("lat", [1.0, 2.0])), name="day.nc"))
    corrected = (weather(0) + 1).assign(height=("lat", [1.0, 2.0])).assign_attrs(history="corrected")
    virtual = archive.virtual(corrected, name="day.nc")
    with pytest.raises(txstore.VirtualSourceError, match="existing='replace'"):
        put(virtual)
    put(virtual, existing="replace")
    assert_equal(read(session), corrected)


def test_coordinates_and_bounds_are_stored_by_value_and_copies_are_reported(session, archive):
    txstore.import_kerchunk(scan(archive.save(with_bounds(weather(0, 3))), inline_threshold=0), session.store)
    later = scan(archive.save(with_bounds(weather(3, 2))), inline_threshold=0)
    report = txstore.import_kerchunk(later, session.store, along="time")
    assert [name for name in read(session).variables if session.chunk_stats(name).virtual] == ["air"]
    assert (report.labels_added, report.labels_known, report.bytes_copied) == (2, 0, 96)
    assert report.notes == ("96 B of '/air' is copied, since some of the new chunks do not line up with its own.",)


@pytest.mark.slow
def test_adding_a_file_reads_and_writes_as_much_however_many_there_are(tmp_path, archive):
    def cost_after(days):
        repo = txstore.Repository.create(tmp_path / f"{days} days", allow_virtual=[archive.folder])
        with repo.transaction("main", message="The archive") as store:
            txstore.to_store(archive.virtual(with_bounds(weather(0, days)), chunk=1), store, along="time")
        virtual = archive.virtual(with_bounds(weather(days, 1)), chunk=1)
        with metered(repo, allow_virtual=[archive.folder]) as (fresh, usage), fresh.transaction(message="One") as store:
            txstore.to_store(virtual, store, along="time")
        return len(usage.reads), usage.bytes_written

    (few_reads, few_bytes), (many_reads, many_bytes) = cost_after(1500), cost_after(1500 + 10 * 1024)
    assert many_reads <= few_reads + 2
    assert many_bytes < 1.5 * few_bytes


def test_jobs_that_race_all_land_under_run_transaction(repo):
    together = threading.Barrier(4)

    def job(start):
        together.wait()
        repo.run_transaction(
            "main", lambda store: txstore.to_store(weather(start, 2), store, along="time"), message="Add"
        )

    jobs = [threading.Thread(target=job, args=(start,)) for start in (6, 0, 4, 2)]
    [each.start() for each in jobs]
    [each.join() for each in jobs]
    assert_identical(read(repo.readonly_session()), weather(0, 8))


@pytest.mark.parametrize("insert_first", [True, False])
def test_a_commit_that_inserts_conflicts_with_a_correction_of_what_it_moves_until_it_may_merge(repo, insert_first):
    with repo.transaction("main", message="Start") as store:
        txstore.to_store(weather(2), store, along="time", encoding={"air": {"chunks": (1, 2, 3)}})
    insert, correction = repo.writable_session(), repo.writable_session()
    txstore.to_store(weather(0, 2), insert.store, along="time")
    txstore.to_store(weather(3, 1) + 1, correction.store, along="time", existing="replace")
    first, second = (insert, correction) if insert_first else (correction, insert)
    first.commit("First")
    with pytest.raises(txstore.ConflictError):
        second.commit("Second")
    second.commit("Second", on_conflict="ours")
    xr.testing.assert_equal(read(second), xr.concat([weather(0, 3), weather(3, 1) + 1, weather(4, 2)], "time"))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (weather(4), {"along": "date"}, "no such dimension"),
        (weather(4).drop_vars("time"), {}, "no coordinate"),
        (weather(4).isel(time=[0, 0]), {}, "repeat"),
        (weather(4, 2).assign_coords(time=pd.to_datetime(["2021", None])), {}, "are missing"),
        (weather(4).assign_coords(time=list("abcd")), {}, "text"),
        (weather(4, 1).assign_coords(time=[20200105]), {}, "no units of time"),
        (weather(4), {"existing": "overwrite"}, "'error', 'skip' or 'replace'"),
        (weather(4), {"along": None, "mode": "a", "existing": "skip"}, "needs along"),
        (weather(4), {"append_dim": "time"}, "Choose one"),
        (weather(4), {"region": "auto"}, "Choose one"),
        (weather(4), {"mode": "w"}, "mode='w' with along"),
    ],
)
def test_what_cannot_be_placed_is_refused(put, refused, data, options, message):
    put(weather())
    with refused(message):
        put(data, **options)


def test_stored_labels_must_be_sorted(session, put, refused):
    txstore.to_store(weather().isel(time=[0, 2, 1]), session.store)
    with refused("not sorted.*sortby"):
        put(weather(4))


def test_labels_that_come_as_both_types_of_float_are_not_doubled_by_widening(session, put):
    put(series(np.float32([0.1, 0.2])), "x")
    for labels in ([0.2, 0.3], [0.2, 0.3], np.float32([0.2, 0.3])):
        put(series(labels, [2.0, 3.0]), "x")
    assert read(session).v.values.tolist() == [1, 2, 3]


def test_hours_that_read_as_numbers_stay_numbers_when_they_are_widened(session, put):
    for labels in ([0, 6], [7.5]):
        data = series(labels)
        data.x.attrs["units"] = "hours"
        put(data, "x")
    assert read(session, decode_timedelta=None).x.values.tolist() == [0, 6, 7.5]


def test_an_ordered_type_rounds_alike_every_day_and_ordered_chunks_leave_the_labels_free(session, put):
    for labels in ([1], [1], [1.5]):
        put(series(labels, [2.6]), "x", encoding={"v": {"dtype": "i2", "_FillValue": -1}, "x": {"chunks": (7,)}})
    assert_equal(read(session), series([1, 1.5], [3.0, 3.0]))


@pytest.mark.parametrize("virtual", [False, True])
def test_a_step_with_a_scalar_label_brings_its_bounds_and_leaves_the_grid_alone(session, put, archive, virtual):
    whole = with_bounds(weather(0, 2)).assign(crs=0)
    whole.air.attrs["grid_mapping"] = "crs"
    for day in (1, 0):
        whole.isel(time=day).to_netcdf(path := archive.folder / f"{day}.nc")
        put(archive.open(path) if virtual else xr.load_dataset(path))
    assert_equal(read(session), whole)


@pytest.mark.parametrize("how", [{"along": "time"}, {"append_dim": "time"}], ids=str)
def test_hourly_files_that_count_in_float_days_follow_each_other(session, archive, how):
    hours = weather(0, 49).assign_coords(time=pd.date_range("2020-01-01", periods=49, freq="h"))
    days = [hours.isel(time=part) for part in (slice(0, 1), slice(1, 25), slice(25, 49))]
    for number, (day, epoch) in enumerate(zip(days, ["2020-01-01", "2020-01-01", "1850-01-01"], strict=True)):
        loaded = xr.load_dataset(archive.save(day, time={"units": f"days since {epoch}", "dtype": "f8"}))
        txstore.to_store(loaded, session.store, **(how if number or "along" in how else {}))
    txstore.to_store(hours, session.store, along="time")
    assert_equal(read(session).assign_coords(time=lambda data: data.time.dt.round("ms")), hours)


def test_growing_one_group_of_a_tree_warns_until_the_others_follow(session, put):
    tree = xr.DataTree.from_dict({"/": weather(), "child": weather()})
    txstore.to_store(tree, session.store, write_inherited_coords=True)
    with pytest.warns(UserWarning, match="'child/.*will not open as one DataTree"):
        put(weather(4))
    with warnings.catch_warnings(action="error"):
        put(weather(4), group="child")


@pytest.mark.parametrize(("stored", "new"), [("i8", "u8"), ("u8", "i8")])
def test_large_labels_of_either_sign_stay_apart(session, put, stored, new):
    put(series(np.array([2**60], stored), [1.0]), "x")
    put(series(np.array([2**60 + 1], new), [2.0]), "x", existing="replace")
    assert (read(session).x.values.tolist(), read(session).v.values.tolist()) == ([2**60, 2**60 + 1], [1, 2])


@pytest.mark.parametrize("stored", [np.array([-1], "i8"), np.array([0.5])])
def test_labels_that_no_one_type_can_hold_are_refused(put, refused, stored):
    put(series(stored), "x")
    with refused("no one type of number"):
        put(series(np.array([2**63 + 1], "u8")), "x")
