"""An encoding that the caller gives is an order. One that came with the data must not change a value."""

import dask.array as da
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from xarray.testing import assert_equal

import txstore
from tests.support.archive import packed, read, weather, with_bounds
from tests.support.import_sources import inline, scan, zarray

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::xarray.SerializationWarning")


def times(*texts):
    return np.array(texts, "M8[ns]")


def series(values, encoding=None, **attributes):
    return xr.Dataset({"v": xr.Variable("i", np.asarray(values), attributes, encoding)})


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("values", "encoding"),
    [
        ([1, 70_000], {"dtype": "i2"}),
        ([1, 1.5], {"dtype": "i2"}),
        ([1, np.nan], {"dtype": "i2"}),
        ([1, 0.0], {"dtype": "i2", "_FillValue": 0}),
        ([1, -999.0], {"missing_value": -999.0}),
        ([1, 0.1], {"dtype": "f4"}),
        ([1, 1e300], {"dtype": "f4"}),
        ([1, 2**24 + 1], {"dtype": "f4"}),
        ([250, 250.01], packed(0.1)),
        ([250, 9000.0], packed(0.1)),
        (["a", "bcd"], {"dtype": "U1"}),
        (times("2020-01-01", "2020-02-01T00:01"), {"dtype": "i2", "units": "minutes since 2020-01-01"}),
        (times("2020-01-01", "2020-01-01T01"), {"dtype": "i8", "units": "days since 2020-01-01"}),
        (times("2020-01-01", "2020-01-01T01"), {"dtype": "f8", "units": "days since 1850-01-01"}),
        (times("2020-01-01", "2025-01-01T00:00:01"), {"dtype": "f4", "units": "seconds since 2020-01-01"}),
        (times("2020-01-01", "NaT"), {"dtype": "i4", "units": "seconds since 2020-01-01"}),
        (np.array([1, 100_000], "m8[h]").astype("m8[ns]"), {"dtype": "i2", "units": "hours"}),
    ],
    ids=str,
)
def test_an_inherited_encoding_is_dropped_where_it_would_change_a_value(session, values, encoding, lazy):
    data = series(values, encoding | {"source": "first.nc"})
    txstore.to_store(data.chunk(i=1) if lazy else data, session.store)
    assert_equal(read(session), data)


def test_an_inherited_encoding_that_holds_is_kept(session, archive):
    loaded = xr.load_dataset(archive.save(weather(), air=packed(np.float32(0.1), add_offset=np.float32(250))))
    txstore.to_store(loaded, session.store)
    assert zarr.open_array(session.store, path="air").dtype == "int16"


def test_an_encoding_that_was_set_on_the_variable_is_dropped_with_a_warning_and_an_ordered_one_rounds(session):
    with pytest.warns(UserWarning, match="'v'.*`encoding` argument"):
        txstore.to_store(series([0.1], {"dtype": "f4"}), session.store)
    assert read(session).v.item() == 0.1
    txstore.to_store(series([0.1]), session.store, mode="w", encoding={"v": {"dtype": "f4"}})
    assert read(session).v.item() == float(np.float32(0.1))


def test_lazy_text_of_unknown_width_is_not_cut(session):
    text = da.from_array(np.array(["a", "b", "cde", "f"], object), chunks=2).astype("U")
    txstore.to_store(xr.Dataset({"v": ("i", text)}), session.store)
    assert read(session).v.values.tolist() == ["a", "b", "cde", "f"]


@pytest.mark.parametrize(("first", "second"), [(np.float32([1]), [1.1]), (np.float32([1]), [2**24 + 1]), ([1], [1.5])])
def test_appended_labels_are_never_rounded(session, refused, first, second):
    txstore.to_store(xr.Dataset(coords={"x": first}), session.store)
    with refused("'x'.*would round"):
        txstore.to_store(xr.Dataset(coords={"x": second}), session.store, append_dim="x")


@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
def test_decoded_values_are_packed_though_their_attributes_have_a_mask(session, attribute):
    txstore.to_store(series([10.0]), session.store, encoding={"v": {"dtype": "i2", "scale_factor": 0.1, attribute: -9}})
    txstore.to_store(series([20.0, -9], **{attribute: -9}), session.store, append_dim="i")
    np.testing.assert_allclose(read(session).v, [10, 20, np.nan])


def test_undecoded_values_in_another_packing_are_packed_again(session):
    txstore.to_store(series(np.int16([5]), scale_factor=0.5), session.store)
    txstore.to_store(series(np.int16([5]), scale_factor=2.0, add_offset=1.0), session.store, append_dim="i")
    assert read(session).v.values.tolist() == [2.5, 11]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("mask", "value"), [(-999.0, -999.0), (0.0, 0.0), (np.float32(0.1), 0.1)])
def test_a_value_that_would_be_stored_as_the_mask_is_refused(session, refused, lazy, mask, value):
    txstore.to_store(series(np.array([1, 2], type(mask))), session.store, encoding={"v": {"_FillValue": mask}})
    new = series([value]).chunk() if lazy else series([value])
    for options in ({"append_dim": "i"}, {"region": {"i": slice(1, 2)}}):
        with refused("'v'.*marks missing data"):
            txstore.to_store(new, session.store, **options)


def test_a_mask_that_is_ordered_in_the_same_call_masks_the_values_that_equal_it(session, refused):
    def put(label, value, mask):
        data = series([value]).assign_coords(i=[label])
        txstore.to_store(data, session.store, along="i", encoding={"v": {"_FillValue": mask}})

    for label, value in [(0, -999.0), (1, 5.0), (2, -999.0), (2, -999.0)]:
        put(label, value, -999.0)
    np.testing.assert_array_equal(read(session).v, [np.nan, 5, np.nan])
    with refused("marks missing data"):
        put(3, -999.0, -1.0)


def test_a_time_with_no_calendar_is_in_the_standard_one(session, refused):
    txstore.to_store(series([1.0], units="days since 1850-01-01"), session.store)
    with refused("calendar 360_day, not standard"):
        txstore.to_store(
            series([2.0], units="days since 1850-01-01", calendar="360_day"), session.store, append_dim="i"
        )


@pytest.mark.parametrize(
    ("units", "calendar", "expected"),
    [
        ("hr since 2000-01-01", "gregorian", 48),
        ("d since 2000-1-1 12", "standard", 1.5),
        ("days since 20000102", "proleptic_gregorian", 1),
        ("hours since 2000-01-02 06 UTC", "standard", 18),
        ("hours since 20000102T0600+02", "standard", 20),
        ("hours since 2000-01-02 00:00:00 0:00", "standard", 24),
        ("s since 2000-01", "standard", 172_800),
        ("nanoseconds since 2000-01-02 23:59:59.999999999", "standard", 1),
        ("months since 1999-12-03", "360_day", 1),
        ("common_years since 1999-01-03", "365_day", 1),
    ],
)
def test_times_are_counted_in_any_units_that_can_be_read(session, units, calendar, expected):
    txstore.to_store(series([0.0], units=units, calendar=calendar), session.store)
    txstore.to_store(series(xr.date_range("2000-01-03", periods=1, calendar=calendar)), session.store, append_dim="i")
    assert zarr.open_array(session.store, path="v")[:].tolist() == [0, expected]


def test_times_that_kerchunk_stored_as_datetime64_take_more(session):
    references = {
        "time/.zarray": zarray(shape=[1], chunks=[1], dtype="<M8[s]"),
        "time/.zattrs": {"_ARRAY_DIMENSIONS": ["time"]},
        "time/0": inline(np.array(["2020-01-02"], "M8[s]").view("i8")),
    }
    txstore.import_kerchunk(references, session.store)
    txstore.to_store(xr.Dataset(coords={"time": times("2020-01-03")}), session.store, append_dim="time")
    txstore.to_store(xr.Dataset(coords={"time": times("2020-01-01T00:00:00.5")}), session.store, along="time")
    np.testing.assert_array_equal(read(session).time, times("2020-01-01T00:00:00.5", "2020-01-02", "2020-01-03"))


def test_text_goes_into_netcdfs_characters(session, archive, refused):
    def named(start, name):
        return weather(start, 1).assign(name=("time", [name]), site=b"harbour")

    txstore.import_kerchunk(scan(archive.save(named(0, b"abc"), format="NETCDF3_CLASSIC")), session.store)
    txstore.to_store(named(1, b"d"), session.store, append_dim="time")
    assert read(session).name.values.tolist() == [b"abc", b"d"]
    with refused("'name'.*holds 3 characters"):
        txstore.to_store(named(2, b"long"), session.store, append_dim="time")


@pytest.mark.filterwarnings("ignore:Duplicate dimension")
def test_a_matrix_with_one_dimension_twice_is_appended_to(session):
    for number in (0, 1):
        data = xr.Dataset({"c": (("t", "x", "x"), np.arange(4.0).reshape(1, 2, 2) + number)}, {"t": [number]})
        txstore.to_store(data, session.store, along="t")
    assert zarr.open_array(session.store, path="c")[1].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("lat", [slice(None), slice(0, 2)])
def test_a_region_by_slices_keeps_data_under_its_labels(session, refused, lat):
    txstore.to_store(weather(), session.store)
    with refused("the data for 20.0 would be stored under 10.0"):
        txstore.to_store(weather(0, 1).isel(lat=[1, 0]), session.store, region={"time": slice(0, 1), "lat": lat})
    with refused("the data for 2020-01-01 would be stored under 2020-01-02.*drop_vars"):
        txstore.to_store(weather(0, 1), session.store, region={"time": slice(1, 2)})


@pytest.mark.parametrize("how", ["branches", "forks"])
def test_corrections_of_different_days_merge_beside_a_static_variable(repo, archive, how):
    def day(number, change=0):
        return (weather(number, 1) + change).assign(lat_bnds=(("lat", "side"), [[5.0, 15], [15, 25]]))

    with repo.transaction("main", message="Two days") as store:
        for number in (0, 1):
            txstore.to_store(archive.virtual(day(number), chunk=1), store, along="time")
    main = repo.writable_session()
    sides = [main.fork() if how == "forks" else repo.writable_session() for _ in range(2)]
    txstore.to_store(archive.virtual(day(0, 1), chunk=1), sides[0].store, region="auto")
    txstore.to_store(day(1, 1).chunk(), sides[1].store, region="auto")
    if how == "forks":
        main.merge(*sides)
    for side in [main] if how == "forks" else sides:
        side.commit("Correct")
    assert_equal(read(repo.readonly_session()).air, (weather(0, 2) + 1).air)


def test_virtual_bounds_that_were_joined_across_epochs_are_refused(session, archive, refused):
    paths = [archive.save(with_bounds(weather(start))) for start in (0, 4)]
    with refused("'time_bnds' joins files.*days since 2020-01-05.*loadable_variables"):
        txstore.to_store(archive.open_all(paths, data_vars="minimal"), session.store)
    loaded = archive.open_all(paths, data_vars="minimal", loadable_variables=["time", "lat", "lon", "time_bnds"])
    txstore.to_store(loaded, session.store)
    assert_equal(read(session), with_bounds(weather(0, 8)))


class Doubling(numcodecs.abc.Codec):
    """It can only decode, and takes whatever it is given."""

    codec_id = "doubling"

    def encode(self, buf):
        return buf

    def decode(self, buf, out=None):
        return np.frombuffer(buf, "<f8") * 2


class Headed(Doubling):
    codec_id = "headed"

    def decode(self, buf, out=None):
        return np.frombuffer(bytes(buf)[4:], "<f8")


def filtered(session, codec):
    numcodecs.register_codec(type(codec))
    group = zarr.create_group(session.store, zarr_format=2)
    attributes = {"_ARRAY_DIMENSIONS": ["i"]}
    group.create_array("v", shape=(2,), dtype="f8", filters=[codec], compressors=None, attributes=attributes)


@pytest.mark.parametrize(
    "codec", [Doubling(), Headed(), numcodecs.FixedScaleOffset(0, 100, "f8", "u1")], ids=lambda codec: codec.codec_id
)
def test_values_that_a_codec_would_not_give_back_are_refused(session, refused, codec):
    filtered(session, codec)
    with refused(f"'v'.*codec {codec.codec_id}"):
        txstore.to_store(series([1.0, 3.0]), session.store, mode="r+")


def test_a_codec_that_is_meant_to_round_does(session):
    filtered(session, numcodecs.Quantize(1, "f8"))
    txstore.to_store(series([1.01, 3.0]), session.store, mode="r+")
    assert read(session).v.values.tolist() == [1, 3]


def test_the_options_of_to_zarr(session, refused):
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords={"i": [1]}), "child": series([np.nan])})
    txstore.to_store(tree, session.store, zarr_format=2, write_empty_chunks=True, write_inherited_coords=True)
    assert {"child/v/0", "child/i/.zarray"} <= set(session.list_keys())
    with refused("Zarr v3 into '/', which is a Zarr v2 group"):
        txstore.to_store(series([1]), session.store, group="other", zarr_format=3)
    txstore.to_store(xr.Dataset({"total": pd.Timestamp(0)}), session.store, mode="w")
    txstore.to_store(xr.Dataset({"total": pd.Timestamp("2020")}), session.store, region={})
    assert read(session).total == np.datetime64("2020")


def test_bounds_keep_their_meaning_when_their_times_are_stored_anew(session, archive):
    txstore.import_kerchunk(scan(archive.save(with_bounds(weather()))), session.store)
    encoding = {"time": {"units": "hours since 1999-01-01"}}
    txstore.to_store(read(session)[["time"]], session.store, mode="a", encoding=encoding)
    assert_equal(read(session), with_bounds(weather()))


def test_an_ordered_calendar_takes_dates_by_their_names(session):
    txstore.to_store(series(times("2020-03-01")), session.store, encoding={"v": {"calendar": "noleap"}})
    assert repr(read(session).v.item()).startswith("cftime.DatetimeNoLeap(2020, 3, 1, 0, 0")
