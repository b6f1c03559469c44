"""Appends and regions give the right data, or a refusal that names the variable and leaves the session as it was."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_equal, assert_identical

import txstore
from tests.support.archive import manifest_array, packed, raw_array, read, weather, with_bounds


@pytest.fixture(params=["virtual", "loaded", "dask"])
def form(request, archive):
    """Turns a dataset into one whose variables are of each kind."""
    return {"virtual": archive.virtual, "loaded": lambda data: data, "dask": lambda data: data.chunk(time=1)}[
        request.param
    ]


@pytest.fixture
def write(session):
    return lambda data, **options: txstore.to_store(data, session.store, **options)


def test_appends_follow_each_other_in_one_session(session, write, form):
    write(form(weather(0)))
    write(form(weather(4)), append_dim="time")
    write(form(weather(8, 3)), append_dim="time")
    assert_identical(read(session), weather(0, 11))


def test_references_after_a_partial_chunk_are_refused_and_values_are_not(session, write, archive, refused):
    write(archive.virtual(weather(0, 6), chunk=4))
    with refused("'air'.*partial chunk.*Load this variable"):
        write(archive.virtual(weather(6), chunk=4), append_dim="time")
    write(weather(6), append_dim="time")
    assert_identical(read(session), weather(0, 10))


@pytest.mark.parametrize(("start", "how"), [(4, {"append_dim": "time"}), (0, {"region": "auto"})])
@pytest.mark.parametrize("change", [{"scale_factor": 0.01}, {"add_offset": 260.0}, {"_FillValue": -1}])
def test_references_that_are_packed_differently_are_refused(write, archive, refused, start, how, change):
    write(archive.virtual(weather(), air=packed()))
    with refused(f"'air'.*{next(iter(change))}.*Load this variable"):
        write(archive.virtual(weather(start), air=packed(**change)), **how)


def test_a_differently_packed_file_is_appended_by_loading_it(session, write, archive):
    write(archive.virtual(weather(), air=packed(0.01)))
    write(xr.load_dataset(archive.save(weather(4), air=packed(0.1))), append_dim="time")
    assert_allclose(read(session), weather(0, 8), atol=1e-9, rtol=0)


def test_joining_differently_packed_files_is_caught_by_no_conflicts(archive):
    paths = [archive.save(weather(0), air=packed(0.1)), archive.save(weather(4), air=packed(0.01))]
    with pytest.raises(xr.MergeError, match="no_conflicts"):
        archive.open_all(paths, combine_attrs="no_conflicts")


@pytest.mark.parametrize("how", [{"loadable_variables": ["lat", "lon"]}, {"decode_times": False}, {}], ids=str)
def test_times_in_other_units_are_converted_whether_virtual_undecoded_or_decoded(session, write, archive, how):
    write(archive.virtual(weather(0), load=["lat", "lon"], time={"chunksizes": (2,)}))
    write(archive.open(archive.save(weather(4), time={"chunksizes": (2,)}), **how), append_dim="time")
    assert_identical(read(session), weather(0, 8))


def test_virtual_times_in_another_calendar_are_refused(write, archive, refused):
    def part(start, calendar):
        time = {"units": "days since 2020-01-01", "calendar": calendar, "chunksizes": (2,)}
        return archive.virtual(weather(start), load=["lat", "lon"], time=time)

    write(part(0, "standard"))
    with refused("'time'.*calendar"):
        write(part(4, "noleap"), append_dim="time")


def test_virtual_bounds_are_judged_by_the_units_of_their_times(session, write, archive):
    write(archive.virtual(with_bounds(weather(0))), encoding={"time": {"units": "hours since 1999-01-01"}})
    write(archive.virtual(with_bounds(weather(4))), append_dim="time")
    assert_equal(read(session), with_bounds(weather(0, 8)))


@pytest.mark.parametrize("mode", [None, "a-"])
def test_reversed_latitude_is_refused(write, form, refused, mode):
    write(form(weather(0)))
    with refused("'lat' differs.*sortby"):
        write(form(weather(4).isel(lat=[1, 0])), append_dim="time", mode=mode)


def test_virtual_coordinates_are_compared_by_their_values(session, write, archive, refused):
    write(archive.virtual(weather(0), load=["time"]))
    with refused("'lat' differs"):
        write(archive.virtual(weather(4).isel(lat=[1, 0]), load=["time"]), append_dim="time")
    write(archive.virtual(weather(4), load=["time"]), append_dim="time")
    assert_identical(read(session), weather(0, 8))


def test_virtual_coordinates_that_cannot_be_read_are_refused(tmp_path, archive):
    store = txstore.Repository.create(tmp_path / "blind").writable_session().store
    txstore.to_store(archive.virtual(weather(0), load=["time", "lon"]), store)
    with pytest.raises(txstore.VirtualAccessError, match="'lat'.*drop_vars"):
        txstore.to_store(archive.virtual(weather(4), load=["time", "lon"]), store, append_dim="time")


def test_mode_a_minus_leaves_other_variables_alone(session, write, refused):
    write(weather(0).assign(version=1))
    with refused("'version' differs.*drop_vars"):
        write(weather(4).assign(version=2), append_dim="time")
    write(weather(4).assign(version=2), append_dim="time", mode="a-")
    assert_identical(read(session), weather(0, 8).assign(version=1))


def test_other_dimension_names_are_refused(write, form, refused):
    write(form(weather(0)))
    with refused("'air'.*dimensions.*'y'.*not .*'lat'"):
        write(form(weather(4).rename(lat="y")), append_dim="time")


def test_other_lengths_are_refused(write, form, refused):
    write(form(weather(0).drop_vars("lon")))
    with refused("'air'"):
        write(form(weather(4).drop_vars("lon").isel(lon=[0, 1])), append_dim="time")


def test_another_chunk_shape_is_refused_before_time_grows(write, archive, refused):
    write(archive.virtual(weather(0), chunk=2))
    with refused("'air'.*chunk shape.*Load this variable"):
        write(archive.virtual(weather(4), chunk=4), append_dim="time")


def test_the_same_file_twice_is_refused_unless_asked_for(session, write, form, refused):
    write(form(weather(0)))
    with refused("'time'.*4 of the 4.*allow_duplicates"):
        write(form(weather(0)), append_dim="time")
    write(form(weather(0)), append_dim="time", allow_duplicates=True)
    assert_identical(read(session), xr.concat([weather(0)] * 2, "time"))


def test_an_append_must_bring_every_variable_and_no_new_one(write, refused):
    write(weather(0).assign(rain=weather(0).air))
    with refused("no 'rain'.*together"):
        write(weather(4), append_dim="time")
    with refused("'time' would have length.*'snow'"):
        write(weather(4).assign(rain=weather(4).air, snow=weather(4).air), append_dim="time")


def test_an_append_needs_something_to_append_to(write, refused):
    with refused("without append_dim", txstore.NotFoundError):
        write(weather(), append_dim="time")


def test_an_append_updates_attributes_and_keeps_coordinates(session, write):
    write(weather(0).assign_coords(level=("z", [1, 2])).assign_attrs(kept=1, latest="old"))
    write(weather(4).assign_attrs(latest="new"), append_dim="time")
    expected = weather(0, 8).assign_coords(level=("z", [1, 2])).assign_attrs(kept=1, latest="new")
    assert_identical(read(session), expected)


@pytest.mark.parametrize("region", ["auto", {"time": "auto"}, {"time": slice(2, 6)}, {"time": slice(-6, -2)}])
def test_a_region_changes_just_that_region(session, write, form, region):
    write(form(weather(0, 8)))
    write(form(weather(2, 4) + 100), region=region)
    assert_equal(read(session), xr.concat([weather(0, 2), weather(2, 4) + 100, weather(6, 2)], "time"))


@pytest.mark.parametrize("start", [0, 2])
def test_references_that_cover_part_of_a_chunk_are_refused_and_values_are_not(session, write, archive, refused, start):
    write(archive.virtual(weather(0, 8), chunk=4))
    part = weather(start, 2) + 100
    with refused("'air'.*chunk boundary.*Load this variable"):
        write(archive.virtual(part, chunk=4), region="auto")
    write(part, region="auto")
    assert_equal(read(session), part.combine_first(weather(0, 8)))


def test_a_region_may_end_in_the_last_partial_chunk(session, write, archive):
    write(archive.virtual(weather(0, 6), chunk=4))
    write(archive.virtual(weather(4, 2) + 100, chunk=4), region="auto")
    assert_equal(read(session), xr.concat([weather(0, 4), weather(4, 2) + 100], "time"))


def test_missing_chunks_in_a_region_delete_the_old_ones(session, write, archive):
    (archive.folder / "digits").write_bytes(bytes(range(9)))
    path = f"{archive.folder}/digits"
    write(xr.Dataset({"x": ("i", manifest_array(raw_array((3,), (1,)), [path] * 3, [1, 2, 3], [1] * 3))}))
    session.commit("Three chunks")
    sparse = manifest_array(raw_array((2,), (1,)), ["", path], [0, 8], [0, 1])
    write(xr.Dataset({"x": ("i", sparse)}), region={"i": slice(1, 3)})
    assert read(session).x.values.tolist() == [1, 0, 8]


@pytest.mark.parametrize(
    ("part", "region", "message"),
    [
        (weather(6, 4), "auto", "'time'.*2 of its steps are not stored"),
        (weather(0, 4).isel(time=[0, 2]), "auto", "'time'.*not neighbours"),
        (weather(0, 2).isel(lat=[1, 0]), "auto", "'lat'.*not neighbours"),
        (weather(0, 2).isel(lat=[1, 0]), {"time": slice(0, 2)}, "'lat' differs"),
        (weather(0, 2).drop_vars("time"), "auto", "'time'.*Give a slice"),
        (weather(0, 2), {"time": slice(0, 4)}, "'air'.*covers 4"),
        (weather(0, 2), {"time": slice(0, 4, 2)}, "'air'.*step"),
        (weather(0, 2).rename(air="rain"), "auto", "'rain' is not stored"),
    ],
)
def test_a_region_that_does_not_fit_is_refused(write, refused, part, region, message):
    write(weather(0, 8))
    with refused(message):
        write(part, region=region)


def test_a_region_of_one_dimension_goes_with_an_append_along_another(session, write):
    write(weather(0))
    write(weather(4).isel(lat=[1]), append_dim="time", region={"lat": "auto"})
    assert_equal(read(session), weather(0).combine_first(weather(4).isel(lat=[1])))


def test_a_child_finds_its_region_by_the_coordinates_of_its_parent(session, write):
    def tree(data):
        return xr.DataTree.from_dict({"/": data.drop_vars("air"), "child": data})

    write(tree(weather(0, 6)))
    write(tree(weather(2, 2) + 100), region="auto")
    stored = xr.open_datatree(session.store, engine="zarr")["child"].to_dataset()
    assert_equal(stored, (weather(2, 2) + 100).combine_first(weather(0, 6)))


def test_a_new_variable_cannot_relabel_the_stored_ones(session, write, refused):
    write(weather())
    with refused("'lat' differs.*put other coordinates on 'air'"):
        write(weather().rename(air="rain").isel(lat=[1, 0]), mode="a")
    write(xr.Dataset(coords={"lat": [11.0, 21.0]}), mode="a")
    assert read(session).lat.values.tolist() == [11, 21]


def test_times_between_the_stored_units_are_refused(write, refused):
    write(weather(0))
    with refused("'time'.*in days.*cannot hold the new time 2021-01-01 01:00"):
        write(weather(4).assign_coords(time=pd.date_range("2021", periods=4, freq="h")), append_dim="time")


def test_a_variable_is_widened_by_writing_it_again_with_an_encoding(write, session):
    write(xr.Dataset({"a": ("i", [1, 2]), "other": ("i", [3, 4])}), encoding={"a": {"dtype": "i1"}})
    write(xr.Dataset({"a": ("i", [1, 2000])}), mode="a", encoding={"a": {"dtype": "i4"}})
    assert_equal(read(session), xr.Dataset({"a": ("i", [1, 2000]), "other": ("i", [3, 4])}))


@pytest.mark.parametrize(
    ("first", "encoding", "second", "why"),
    [
        (
            pd.to_datetime(["2025-01-01"]),
            {"dtype": "f4", "units": "hours since 1900-01-01"},
            pd.to_datetime(["2025-01-01 00:10"]),
            "too coarse",
        ),
        ([1.0], {"dtype": "f4"}, [1e40], "outside its range"),
        (xr.date_range("2024-01-01", periods=1, calendar="noleap"), {}, pd.to_datetime(["2024-02-29"]), "calendar"),
    ],
)
def test_values_that_the_stored_type_or_calendar_would_change_are_refused(write, refused, first, encoding, second, why):
    write(xr.Dataset(coords={"t": first}), encoding={"t": encoding})
    with refused(f"'t'.*{why}"):
        write(xr.Dataset(coords={"t": second}), append_dim="t")


def test_undecoded_values_with_another_missing_value_stay_missing(write, session):
    write(xr.Dataset({"a": ("i", [1, -999], {"missing_value": -999})}))
    write(xr.Dataset({"a": ("i", [2, -9999], {"missing_value": -9999})}), append_dim="i")
    np.testing.assert_array_equal(read(session).a, [1, np.nan, 2, np.nan])


def test_a_dataset_that_was_read_from_zarr_v2_is_written(write, session, tmp_path):
    weather().to_zarr(tmp_path / "old.zarr", zarr_format=2)
    write(xr.open_zarr(tmp_path / "old.zarr"))
    assert_equal(read(session), weather())


def test_coordinates_that_a_group_inherits_are_checked_too(write, refused, session):
    root = xr.Dataset({"top": ("y", [7, 8])}, {"y": [1, 2]})
    child = xr.Dataset({"a": (("time", "y"), [[1, 2]])}, {"time": [0], "y": [1, 2]})
    write(xr.DataTree.from_dict({"/": root.drop_vars("top"), "g": child}))
    with refused("'g/a' takes its coordinates"):
        write(child.assign_coords(time=[1], y=[2, 1]), group="g", append_dim="time")
    with refused("put other coordinates on 'g/a'"):
        write(root.assign_coords(y=[2, 1]), mode="a")
    with refused("whole DataTree"):
        write(xr.Dataset(coords={"y": [3]}), append_dim="y")
    write(child.assign_coords(time=[1]), group="g", append_dim="time")
    assert read(session, group="g").a.sel(y=1).values.tolist() == [1, 1]


@pytest.mark.parametrize("how", [{"append_dim": "time"}, {"along": "time"}], ids=str)
def test_all_variables_that_do_not_fit_are_named_at_once(write, refused, how):
    write(weather(0).assign(rain=weather(0).air, wind=weather(0).air))
    air = weather(4).air
    with refused("for 2 reasons.*'air'.*'degC', not 'K'.*'wind'.*dimensions"):
        write(weather(4).assign(air=air.assign_attrs(units="degC"), rain=air, wind=air.isel(lon=0, drop=True)), **how)


@pytest.mark.parametrize("how", ["append_dim", "along"])
@pytest.mark.parametrize(("dimensions", "first", "other"), [("lat", [1, 2], [2, 1]), ((), 2, 10)])
def test_mode_a_minus_puts_no_data_under_other_coordinates(session, write, refused, how, dimensions, first, other):
    write(weather(0).assign_coords(height=(dimensions, first)))
    with refused("'height' differs"):
        write(weather(4).assign_coords(height=(dimensions, other)), mode="a-", **{how: "time"})
    write(weather(4).assign_coords(height=(dimensions, first)), mode="a-", **{how: "time"})
    assert_identical(read(session), weather(0, 8).assign_coords(height=(dimensions, first)))
