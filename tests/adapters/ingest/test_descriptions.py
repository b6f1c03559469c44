"""No write puts data under a coordinate, a reference system or a meaning that is not its own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_equal

import txstore
from tests.support.archive import read

STATIONS = xr.Dataset({"a": (("time", "s"), [[1.0, 2, 3]] * 3)}, {"time": [0, 1, 2], "name": ("s", [7, 8, 9])})
REVERSED = STATIONS.sortby("name", ascending=False)
CURVED = xr.Dataset({"a": (("y", "x"), np.eye(2))}, {"lat": (("y", "x"), [[10.0, 11], [20, 21]])})


def tree(group, steps):
    return xr.DataTree.from_dict({"/": xr.Dataset(coords={"s": steps}), group: xr.Dataset({"v": ("s", steps)})})


BY_POSITION = {
    "a region that is found": (STATIONS, REVERSED.isel(time=[1]), {"region": "auto"}),
    "a region of slices": (STATIONS, STATIONS.isel(time=[1], s=[2]), {"region": {"time": slice(1, 2), "s": slice(1)}}),
    "another variable": (STATIONS, REVERSED.rename(a="b"), {"mode": "a"}),
    "with an encoding": (STATIONS, REVERSED.rename(a="b"), {"mode": "a", "encoding": {"name": {"dtype": "i2"}}}),
    "a scalar": (STATIONS.assign_coords(height=2), STATIONS.rename(a="b").assign_coords(height=10), {"mode": "a"}),
    "two dimensions": (CURVED, CURVED.isel(y=[1, 0]).rename(a="b"), {"mode": "a"}),
    "a sibling group": (tree("a", [7, 8]), tree("b", [8, 7]), {"mode": "a"}),
    "a stray index": (STATIONS, xr.Dataset({"b": ("s", [1, 2, 3])}, {"time": [2, 1, 0]}), {"mode": "a"}),
}


@pytest.mark.parametrize(("stored", "new", "options"), BY_POSITION.values(), ids=BY_POSITION)
def test_a_coordinate_is_not_replaced_beneath_data_that_stays(session, refused, stored, new, options):
    txstore.to_store(stored, session.store)
    with refused("differs from the stored variable.*other coordinates on"):
        txstore.to_store(new, session.store, **options)


def test_a_coordinate_is_replaced_with_all_its_data_or_alone(session):
    txstore.to_store(STATIONS, session.store)
    txstore.to_store(REVERSED, session.store, mode="a")
    assert_equal(read(session), REVERSED)
    txstore.to_store(REVERSED.isel(time=[1]) + 1, session.store, region="auto")
    txstore.to_store(STATIONS.drop_vars("a"), session.store, mode="a")
    assert (read(session).name.values.tolist(), read(session).a.values[1].tolist()) == ([7, 8, 9], [4, 3, 2])


def test_an_import_does_not_overwrite_a_curvilinear_grid_beneath_an_array(session, archive, refused):
    for name, data in (("a", CURVED), ("b", CURVED.isel(y=[1, 0])), ("c", CURVED)):
        data.rename(a=name).to_netcdf(archive.folder / f"{name}.nc")
    txstore.import_files(archive.folder / "a.nc", session.store)
    with refused("replaces the coordinates of 'a' but not that array"):
        txstore.import_files(archive.folder / "b.nc", session.store, overwrite=True)
    txstore.import_files(archive.folder / "c.nc", session.store, overwrite=True)


def day(number, values=(1, 2), mapping=None, **attributes):
    data = xr.Dataset({"a": (("time", "x"), [list(values)], attributes)}, {"time": [pd.Timestamp(2020, 1, number)]})
    return data.assign(crs=((), 0, {"crs_wkt": mapping})) if mapping else data


OTHER_THINGS = {
    "crs_wkt": [day(number, mapping=f"EPSG:3263{number}", grid_mapping="crs") for number in (1, 2)],
    "flag_meanings": [day(1, flag_meanings="land sea"), day(2, flag_meanings="sea land")],
    "cell_methods": [day(1, cell_methods="time: mean"), day(2, cell_methods="time: maximum")],
    "cell_methods is 'x: max": [day(1, cell_methods="x: mean time: max"), day(2, cell_methods="x: max time: mean")],
    "land sea ice": [day(1, flag_meanings="land sea"), day(2, flag_meanings="land sea ice")],
    "positive": [day(1, positive="up"), day(2, positive="down")],
    "true and false": [day(1, (True, False)), day(2, np.array([5, 0], "i1"))],
}


@pytest.mark.parametrize("how", ["along", "append_dim", "files"])
@pytest.mark.parametrize("what", OTHER_THINGS)
def test_a_step_that_means_something_else_is_refused(session, archive, refused, what, how):
    first, second = OTHER_THINGS[what]
    if how == "files":
        for number, data in enumerate([first, second, first.assign_coords(time=day(3).time)]):
            data.to_netcdf(archive.folder / f"{number}.nc")
        with refused(what):
            txstore.import_files(archive.folder, session.store, along="time")
        return
    txstore.to_store(first, session.store)
    with refused(what):
        txstore.to_store(second, session.store, **{how: "time"})


def test_other_spellings_of_one_meaning_are_joined(session):
    first = day(1, cell_methods="area: time: mean (interval: 1 h)", flag_values=[1, 2], positive="up")
    second = day(2, cell_methods="area: mean time: mean", flag_values=np.array([1.0, 2.0]), positive="UP")
    for data in (first, second):
        txstore.to_store(data, session.store, along="time")
    assert read(session).sizes["time"] == 2


FILES_THAT_DISAGREE = {
    "units": [day(1), day(2, units="K"), day(3, units="degC")],
    "coordinate 'longitude', and not 'lon'": [
        day(number).assign_coords({name: ("x", [number, 9])}) for number, name in ((1, "lon"), (2, "longitude"))
    ],
}


@pytest.mark.parametrize("what", FILES_THAT_DISAGREE)
def test_new_files_must_agree_with_each_other_too(session, archive, refused, what):
    for number, data in enumerate(FILES_THAT_DISAGREE[what]):
        data.to_netcdf(archive.folder / f"{number}.nc")
    txstore.import_files(archive.folder / "0.nc", session.store, along="time")
    with refused(what):
        txstore.import_files(archive.folder, session.store, along="time")


@pytest.mark.parametrize("how", ["along", "append_dim"])
@pytest.mark.parametrize("first", [pd.Timestamp(2020, 1, 1), pd.Timedelta(hours=6)])
def test_a_bare_number_is_not_taken_for_a_time_or_a_duration(session, refused, how, first):
    txstore.to_store(day(1).assign_coords(time=[first]), session.store)
    with refused("numbers with no units of time"):
        txstore.to_store(day(1).assign_coords(time=[2021]), session.store, **{how: "time"})


@pytest.mark.parametrize("values", [pd.date_range("2019-12-30", periods=2), [10.5, 50.5], ["alpha", "bravo"]])
def test_replacing_one_variable_leaves_the_others_their_own_coordinates(session, refused, values):
    old, new = (day(1).assign_coords(origin=("time", [value])) for value in values)
    txstore.to_store(old.assign(b=old.a), session.store, along="time")
    with refused("'b' would get a value of 'origin' that is not its own"):
        txstore.to_store(new + 1, session.store, along="time", existing="replace")
    txstore.to_store(old + 1, session.store, along="time", existing="replace")
    txstore.to_store(new.assign(b=new.a), session.store, along="time", existing="replace")
    assert_equal(read(session).b, new.a)


def test_a_sign_in_a_path_is_kept_unless_it_joins_words(session, archive):
    for name in ("z_-5", "z-7", "z_10"):
        day(1).to_netcdf(archive.folder / f"{name}.nc")
    txstore.import_files(archive.folder, session.store, along="z", label_pattern="{z:d}.nc")
    assert read(session).z.values.tolist() == [-5, 7, 10]


@pytest.mark.parametrize(("start", "options"), [(0, {}), (100, {"existing": "replace", "allow_gaps": True})])
def test_dask_keeps_every_piece_of_a_chunk_that_a_tile_meets_in_several(session, start, options):
    def tile(first, end):
        steps = np.arange(first, end, dtype=float)
        return xr.Dataset({"a": (("y", "x"), np.add.outer(steps * 1000, steps))}, {"y": steps, "x": steps})

    txstore.to_store(tile(0, 200), session.store, along=["y", "x"], encoding={"a": {"chunks": (256, 256)}}, **options)
    txstore.to_store(tile(start, 300).chunk(), session.store, along=["y", "x"], **options)
    assert_equal(read(session).isel(y=slice(start, None), x=slice(start, None)), tile(start, 300))


@pytest.mark.parametrize("names", [[7, 8, 9], [0.5, 1.5, 2.5]])
def test_a_template_is_filled_piece_by_piece_with_its_other_coordinates(session, names):
    whole = STATIONS.assign_coords(name=("s", names))
    whole.chunk(s=2).to_zarr(session.store, compute=False, consolidated=False)
    for time, station in np.ndindex(3, 3):
        region = {"time": slice(time, time + 1), "s": slice(station, station + 1)}
        txstore.to_store(whole.isel(region), session.store, region=region)
    assert_equal(read(session), whole)


def test_a_coordinate_that_is_only_rounded_otherwise_stays_and_a_scalar_describes_only_its_own(session):
    txstore.to_store(xr.Dataset({"mask": (("y", "x"), np.eye(2))}), session.store)
    txstore.to_store(CURVED.assign_coords(lat=CURVED.lat + 0.1, run=1), session.store, mode="a")
    txstore.to_store(CURVED.assign_coords(lat=(CURVED.lat + 0.1).astype("f4"), run=2), session.store, mode="a")
    assert (read(session).lat.values[0, 0], read(session).run.item()) == (10.1, 2)


@pytest.mark.parametrize("options", [{"along": "time"}, {"append_dim": "time"}])
def test_a_reference_system_is_known_by_its_code_in_either_wkt_also_with_mode_a_minus(session, refused, options):
    spellings = [
        'PROJCS["a",AUTHORITY["EPSG","32633"]]',
        'PROJCRS["b",ID["EPSG",32633]]',
        'PROJCRS["b",ID["EPSG",32634]]',
    ]
    first, same, other = (day(number, mapping=wkt, grid_mapping="crs") for number, wkt in enumerate(spellings, 1))
    txstore.to_store(first, session.store)
    txstore.to_store(same, session.store, **options)
    with refused("another crs_wkt"):
        txstore.to_store(other, session.store, mode="a-", **options)
