"""What one side wrote never comes to be described by what the other side put around it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import merged, rebased


def saving(data, mode="a", **options):
    return lambda store: txstore.to_store(data, store, mode=mode, **options)


def setting(path):
    return lambda store: zarr.open_array(store, path=path).__setitem__(0, 1)


def days(steps, name="v"):
    return xr.Dataset({name: ("time", np.array(steps) * 10.0)}, {"time": steps})


def observations(times, name="v"):
    return xr.Dataset({name: ("obs", np.array(times) * 10.0)}, {"t": ("obs", times)})


def run(number, name="v"):
    return xr.Dataset({name: ("x", [number * 10.0] * 2)}, {"x": [0, 1], "run": number})


def forecast(start, name="v"):
    return xr.Dataset({name: ("step", [start, start + 1.0])}, {"step": [0, 1], "valid": ("step", [start, start + 1])})


def scene(time, code):
    values = (("time", "x"), [[float(code)]], {"grid_mapping": "crs"})
    return xr.Dataset({"v": values, "crs": ((), 0, {"crs_wkt": f"EPSG:{code}"})}, {"time": [time], "x": [5e5]})


def recode(store):
    array = zarr.open_array(store, path="v")
    array[:], array.attrs["flag_meanings"] = 3 - array[:], "sea land"


def add_bounds(store):
    zarr.create_array(store, name="edges", data=np.array([[0, 1], [1, 2]]), dimension_names=["obs", "side"])
    zarr.open_array(store, path="t").attrs["bounds"] = "edges"


def roll_by_shifting(store):
    store.session.shift_array("v", (-1,))
    zarr.open_array(store, path="v")[2] = 4


MASK = xr.Dataset({"v": ("station", [0, 0, 0])}, {"name": ("station", [3, 1, 2])})
STATIONS = MASK.assign(v=MASK.name.variable)
LATITUDES = (("y", "x"), [[10.0, 11], [20, 21]])
CURVED = xr.Dataset({"v": LATITUDES}, {"lat": LATITUDES})
CLASSES = xr.Dataset({"v": ("time", [1, 2], {"flag_meanings": "land sea"})}, {"time": [1, 2]})
DATED = xr.Dataset({"v": ("obs", [1.0, 2])}, {"t": ("obs", pd.date_range("2020-01-01", periods=2))})
BARE = xr.Dataset({"v": ("obs", [3.0, 1, 2])})
HOISTED = xr.DataTree.from_dict({"/": days([2, 3, 4], "u"), "c": days([2, 3, 4])})

CASES = {
    "another index": (saving(MASK), saving(MASK.set_index(station="name").sortby("station"), "w"), setting("v")),
    "a hoisted coordinate": (
        saving(days([1, 2, 3]), group="c"),
        saving(HOISTED, "w"),
        saving(days([1, 2, 3], "w"), group="c"),
    ),
    "a renamed dimension": (
        saving(days([1, 2])),
        saving(days([2, 3]).rename(time="t"), "w"),
        saving(days([1, 2], "w")),
    ),
    "an unnamed auxiliary": (
        saving(STATIONS),
        saving(STATIONS.sortby("name")),
        saving(STATIONS.drop_vars("name").rename(v="w")),
    ),
    "a flipped grid": (saving(CURVED), saving(CURVED.isel(y=[1, 0])), saving(CURVED.rename(v="w"))),
    "rolled repeats": (
        saving(observations([1, 1, 2])),
        saving(observations([2, 3, 3])),
        saving(observations([1, 1, 2], "w")),
    ),
    "other observations": (
        saving(observations([1, 2])),
        saving(observations([4, 5]), "w"),
        saving(observations([1, 2], "w")),
    ),
    "other valid times": (saving(forecast(100)), saving(forecast(200)), saving(forecast(100, "w"))),
    "the next run": (saving(run(1)), saving(run(2)), saving(run(1, "w"))),
    "the next run, unnamed": (saving(run(1)), saving(run(2, "u"), "w"), saving(run(1, "w").drop_vars("run"))),
    "other stations by another name": (
        saving(observations([1, 2])),
        saving(observations([4, 5]).rename(t="number"), "w"),
        saving(observations([1, 2], "w").drop_vars("t")),
    ),
    "another projection": (
        saving(scene(1, 32631)),
        saving(scene(1, 32632), "w"),
        saving(scene(2, 32631), along="time"),
    ),
    "other flags": (saving(CLASSES), recode, saving(CLASSES.assign_coords(time=[3, 4]), along="time")),
    "other units": (saving(DATED), saving(DATED, "w", encoding={"t": {"units": "hours since 2000-01-01"}}), add_bounds),
    "a shift": (saving(BARE, encoding={"v": {"chunks": (1,)}}), roll_by_shifting, saving(BARE.rename(v="w"))),
}


def begin(repo, edit):
    with repo.transaction(message="Begin") as store:
        edit(store)


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_a_write_conflicts_with_a_change_of_what_describes_it(repo, case, order, meet):
    first, *edits = CASES[case]
    begin(repo, first)
    with pytest.raises(txstore.ConflictError):
        meet(repo, *edits[::order])


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize("corrected", [CURVED.drop_vars("v").assign_coords(lat=CURVED.lat + 1), run(2).drop_vars("v")])
def test_a_coordinate_that_is_corrected_alone_holds_for_a_new_variable_too(repo, meet, corrected):
    data, name = (CURVED, "lat") if "lat" in corrected else (run(1), "run")
    begin(repo, saving(data))
    meet(repo, saving(corrected), saving(data.rename(v="w").drop_vars(name)))
    np.testing.assert_array_equal(xr.open_dataset(repo, engine="txstore").w[name], corrected[name])


def test_a_choice_does_not_give_one_sides_appended_row_the_others_variable(repo):
    def theirs(store):
        txstore.to_store(observations([5]), store, append_dim="obs")
        txstore.to_store(observations([1, 5], "w"), store, mode="a")

    begin(repo, saving(observations([1])))
    with pytest.raises(txstore.ConflictError, match="/t: .* wrote /w by its old values"):
        merged(repo, saving(observations([4]), append_dim="obs"), theirs, on_conflict="ours")


@pytest.mark.parametrize("case", ["a hoisted coordinate", "a flipped grid", "the next run", "another projection"])
def test_one_array_is_not_restored_under_other_descriptions(repo, case):
    for edit in CASES[case][:2]:
        begin(repo, edit)
    with pytest.raises(txstore.ConflictError, match="Cannot restore .*v alone"):
        repo.writable_session().restore("c/v" if "hoisted" in case else "v", "main~1")


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize("first", [np.nan, 5.0])
def test_a_coordinate_that_changes_with_its_data_leaves_other_steps_to_the_other_side(repo, meet, first):
    cells = (("y", "x"), np.full((2, 2), first))
    grid = xr.Dataset({"v": cells, "w": cells}, {"lat": cells})
    begin(repo, saving(grid, encoding={name: {"chunks": (1, 2)} for name in grid.variables}))

    def row(number, name):
        def write(store):
            for path in ("lat", name):
                zarr.open_array(store, path=path)[number] = 10 + number

        return write

    meet(repo, row(0, "v"), row(1, "w"))
    np.testing.assert_array_equal(xr.open_dataset(repo, engine="txstore").w, [[first] * 2, [11, 11]])


def test_a_coordinate_that_is_only_renamed_holds_for_a_new_variable(repo):
    begin(repo, saving(observations([1, 2])))
    renamed = (observations([1, 2]) + 1).rename(t="number")
    merged(repo, saving(renamed, "w"), saving(observations([1, 2], "w").drop_vars("t")))
    found = xr.open_dataset(repo, engine="txstore").w
    assert (found.values.tolist(), found.number.values.tolist()) == ([10, 20], [1, 2])


@pytest.mark.parametrize("meet", [merged, rebased])
def test_variables_that_each_have_a_scalar_of_their_own_are_written_side_by_side(repo, meet):
    begin(repo, saving(run(1)))
    meet(repo, saving(run(2)), saving(run(7, "w").rename(run="cycle")))
    found = xr.open_dataset(repo, engine="txstore")
    assert (found.v[0], found.run, found.w[0], found.cycle) == (20, 2, 70, 7)


@pytest.mark.parametrize("meet", [merged, rebased])
def test_a_scalar_does_not_hold_for_a_new_variable_on_other_dimensions(repo, meet):
    begin(repo, saving(run(1)))
    meet(repo, saving(run(2)), saving(xr.Dataset({"height": ("station", [5, 6])})))
    assert xr.open_dataset(repo, engine="txstore").height.values.tolist() == [5, 6]
