"""Merges by label: each rule on a small series, and what its conflicts say."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import merged, on_two_branches, refusal
from tests.support.series import by_label, create, write


def trim(**limit):
    return lambda store: txstore.trim(store, "t", **limit)


def writing(values):
    return lambda store: write(store, values)


def both(*edits):
    return lambda store: [edit(store) for edit in edits]


def opened(repo):
    return xr.open_dataset(repo, engine="txstore").load()


in_both_orders = pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
BASE = {2: 5, 3: 9, 4: 0}
BOTH_KEPT = {
    "a correction and an append": (writing({3: 1}), writing({5: 7}), {2: 5, 3: 1, 4: 0, 5: 7}),
    "a correction and an insert": (writing({3: 5}), writing({1: 5}), {1: 5, 2: 5, 3: 5, 4: 0}),
    "a correction and a trim": (writing({3: 0}), trim(before=3), {3: 0, 4: 0}),
    "a masked step and a trim": (writing({4: None}), trim(before=3), {3: 9, 4: None}),
    "two appends": (writing({6: 1}), writing({5: 2}), BASE | {5: 2, 6: 1}),
    "a backfill and an append": (writing({1: 1}), writing({5: 2}), {1: 1} | BASE | {5: 2}),
    "the same append": (writing({5: 1, 6: 2}), writing({5: 1}), BASE | {5: 1, 6: 2}),
    "the same trim, and a correction": (trim(before=3), both(trim(before=3), writing({3: 5})), {3: 5, 4: 0}),
    "trims at both ends": (trim(before=3), trim(after=3), {3: 9}),
    "trims that leave nothing": (trim(before=4), trim(after=2), {}),
}


@in_both_orders
@pytest.mark.parametrize("case", BOTH_KEPT)
def test_both_changes_are_kept(repo, case, order):
    *edits, expected = BOTH_KEPT[case]
    assert list(by_label(merged(create(repo, BASE), *edits[::order])).items()) == list(expected.items())


@pytest.mark.parametrize(("choice", "expected"), [("ours", {4: 0}), ("theirs", {3: 1, 4: 0})])
def test_a_label_that_one_side_corrects_and_the_other_removes_is_chosen_by_itself(repo, choice, expected):
    error = refusal(create(repo, BASE), trim(before=4), writing({3: 1}))
    assert "a at t 3: one side changed its values, and the other removed the step" in str(error)
    repo.merge_branch("side", into="main", on_conflict=choice)
    assert by_label(repo) == expected


@pytest.mark.parametrize(("choice", "value"), [("ours", None), ("theirs", 7)])
def test_a_label_that_both_add_must_have_equal_values_even_where_one_stores_no_chunk(repo, choice, value):
    assert "a at t 5: 2 cells" in str(refusal(create(repo, BASE), writing({5: None}), writing({5: 7, 6: 8})))
    repo.merge_branch("side", into="main", on_conflict=choice)
    assert by_label(repo) == BASE | {5: value, 6: 8}


@pytest.mark.parametrize("choice", ["ours", "theirs"])
def test_a_commit_conflicts_over_a_chunk_that_both_wrote_and_either_choice_keeps_what_does_not_collide(repo, choice):
    session = create(repo, {1: 11, 2: 22}, chunk=4).writable_session()
    write(session.store, {1: 10})
    with repo.transaction(message="Append") as store:
        write(store, {3: 33})
    with pytest.raises(txstore.ConflictError, match="(?s)'ours' or 'theirs'.*a at t 1 to 2: both sides wrote 1 chunk"):
        session.commit("Correct")
    session.commit("Correct", on_conflict=choice)
    assert by_label(repo) == by_label(session) == {1: 10, 2: 22, 3: 33}


def days(*dates, value=0.0, names=("air",)):
    time = pd.to_datetime([f"2025-03-{date}" for date in dates], format="mixed")
    values = np.full((len(dates), 30, 40), value)
    coords = {"time": time, "lat": np.arange(30.0), "lon": np.arange(40.0)}
    return xr.Dataset(dict.fromkeys(names, (("time", "lat", "lon"), values)), coords)


def storing(data, **options):
    return lambda store: txstore.to_store(data, store, **(options or {"along": "time"}))


def painting(selection, value):
    return lambda store: zarr.open_array(store, path="air").set_basic_selection(selection, value)


@pytest.fixture
def archive(repo):
    with repo.transaction(message="Create") as store:
        txstore.to_store(days(7, 8, 9), store, along="time", encoding={"air": {"chunks": (1, 30, 40)}})
    return repo


def test_a_conflict_names_the_variable_the_labels_and_the_cells(archive):
    ours, theirs = both(storing(days(6)), painting(np.s_[2, :12], 1)), painting(np.s_[1, 10:, :5], 2)
    [conflict] = refusal(archive, ours, theirs).conflicts
    assert str(conflict) == "/air at 2025-03-08: 10 cells were changed on both sides (lat 10 to 11; lon 0 to 4)"
    assert (conflict.kind, conflict.cell_count, conflict.labels["lat"].tolist()) == ("chunks", 10, [10, 11])
    np.testing.assert_array_equal(conflict.labels["time"], days(8).time)


@in_both_orders
def test_a_new_variable_must_have_the_labels_that_the_other_side_added(archive, order):
    edits = storing(days(7, 8, 9, names=["rain"]), mode="a"), storing(days(10, 11, value=1))
    error = refusal(archive, *edits[::order], on_conflict="ours")
    assert "/rain at 2025-03-10 to 2025-03-11" in str(error)
    assert "Add those steps" in str(error)
    with archive.transaction("main" if order == 1 else "side", message="As advised") as store:
        storing(days(10, 11, value=1, names=["air", "rain"]))(store)
    archive.merge_branch("side", into="main")
    assert opened(archive).rain[:, 0, 0].values.tolist() == [0, 0, 0, 1, 1]


@in_both_orders
def test_labels_that_one_side_has_stored_in_finer_units_are_paired_all_the_same(archive, order):
    edits = storing(days("8 06:00:01", value=1)), both(storing(days(10, value=2)), painting(2, 3))
    result = opened(merged(archive, *edits[::order]))
    np.testing.assert_array_equal(result.time, days(7, 8, "8 06:00:01", 9, 10).time)
    assert result.air[:, 0, 0].values.tolist() == [0, 0, 1, 3, 2]


@in_both_orders
def test_bounds_follow_their_labels_into_other_units(repo, order):
    def bounded(*dates):
        data = days(*dates)
        data.time.attrs["bounds"] = "edges"
        return data.assign_coords(edges=(("time", "end"), data.time.values[:, None] + np.array([0, 24], "m8[h]")))

    with repo.transaction(message="Create") as store:
        storing(bounded(7, 8))(store)
    result = opened(merged(repo, *(storing(bounded("8 00:00:01")), storing(bounded(9)))[::order]))
    np.testing.assert_array_equal(result.edges, bounded(7, 8, "8 00:00:01", 9).edges)


@in_both_orders
def test_new_bounds_do_not_inherit_units_that_the_other_side_has_changed(repo, order):
    def saving(units):
        return storing(days(7, 8), mode="w", encoding={"time": {"units": units}})

    def bounding(store):
        zarr.open_array(store, path="time").attrs["bounds"] = "edges"
        zarr.create_array(store, name="edges", data=np.array([[65, 66], [66, 67]]), dimension_names=["time", "end"])

    with repo.transaction(message="Create") as store:
        saving("days since 2025-01-01")(store)
    edits = bounding, saving("hours since 2020-01-01")
    assert "/edges: one side created these bounds" in str(refusal(repo, *edits[::order]))


def test_two_branches_can_each_begin_the_same_series(repo):
    result = opened(merged(repo, storing(days(9, value=9)), storing(days(7, 8, value=7))))
    xr.testing.assert_equal(result, xr.concat([days(7, 8, value=7), days(9, value=9)], "time"))


@in_both_orders
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_dataset_that_was_saved_whole_is_compared_by_what_it_holds(repo, order, zarr_format):
    def saving(data, chunks):
        options = {"mode": "w", "consolidated": False, "zarr_format": zarr_format}
        return lambda store: data.to_zarr(store, encoding={"air": {"chunks": chunks}}, **options)

    with repo.transaction(message="Create") as store:
        saving(days(7, 8), (1, 30, 40))(store)
    flipped, corrected = days(8, 9).sortby("lat", ascending=False), days(7, 8)
    corrected.air[1, 0, 0] = 5
    result = opened(merged(repo, *(saving(flipped, (2, 7, 7)), saving(corrected, (1, 30, 40)))[::order]))
    flipped.air[0, -1, 0] = 5
    xr.testing.assert_equal(result, flipped)


def test_two_corrections_of_one_label_are_not_both_kept(archive):
    def relabelling(value):
        return lambda store: zarr.open_array(store, path="lat").set_basic_selection(29, value)

    assert "in different ways" in str(refusal(archive, relabelling(29.25), relabelling(29.5)))


def stations(names, mode="a", **variables):
    coords = {} if names is None else {"station": np.array(names, object)}
    return storing(xr.Dataset({name: ("station", values) for name, values in variables.items()}, coords), mode=mode)


def adding_station(name, height):
    data = xr.Dataset({"height": ("station", [height])}, {"station": np.array([name], object)})
    return storing(data, append_dim="station")


@pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")
def test_additions_to_labels_that_are_not_sorted_go_at_the_end_with_ours_first(repo):
    with repo.transaction(message="Create") as store:
        stations(["m", "a", "x"], height=[1, 2, 3])(store)
    theirs = both(stations(["m", "a", "x"], height=[1, 9, 3]), adding_station("b", 5))
    result = opened(merged(repo, adding_station("z", 4), theirs))
    assert list(result.height.to_series().items()) == [("m", 1), ("a", 9), ("x", 3), ("z", 4), ("b", 5)]


@in_both_orders
@pytest.mark.parametrize("names", [["m", "a", "x", "b"], None], ids=["unsorted coordinate", "no coordinate"])
@pytest.mark.parametrize("kept", [[3, 1, 2, 0], [0, 2, 3]], ids=["reordered", "filtered"])
@pytest.mark.parametrize("variable", ["height", "rain"])
def test_reordering_or_filtering_without_sorted_labels_conflicts_with_any_use(repo, names, kept, variable, order):
    heights = np.array([10, 20, 30, 40])
    with repo.transaction(message="Create") as store:
        stations(names, height=heights)(store)
    rearranging = stations(names and [names[at] for at in kept], mode="w", height=heights[kept])
    error = refusal(repo, *(rearranging, stations(names, **{variable: [10, 21, 30, 40]}))[::order], on_conflict="ours")
    assert "reordered or filtered" in str(error)


def test_corrections_that_were_saved_whole_merge_without_labels(repo):
    with repo.transaction(message="Create") as store:
        stations(None, height=[10, 20, 30])(store)
    merged(repo, stations(None, mode="w", height=[11, 22, 30]), stations(None, mode="w", height=[10, 20, 33]))
    assert opened(repo).height.values.tolist() == [11, 22, 33]


def test_two_rows_that_were_appended_without_labels_do_not_merge_into_one(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=np.array([[1, 1]]), chunks=(1, 1))

    def append(row):
        return lambda store: zarr.open_array(store, path="a").append(np.array([row]))

    assert "2 cells were changed on both sides" in str(refusal(repo, append([5, 0]), append([0, 7])))
    repo.merge_branch("side", into="main", on_conflict="theirs")
    assert zarr.open_array(repo.readonly_session().store, path="a")[:].tolist() == [[1, 1], [0, 7]]


@pytest.mark.parametrize(("names", "conflicts"), [([30, 10, 20], True), ([10, 25, 30], False)])
def test_an_auxiliary_coordinate_may_be_corrected_beside_a_new_variable_but_not_sorted(repo, names, conflicts):
    def stations(names, **variables):
        data = xr.Dataset({name: ("station", values) for name, values in variables.items()}, {"id": ("station", names)})
        return lambda store: txstore.to_store(data, store, mode="a")

    with repo.transaction(message="Create") as store:
        stations([10, 20, 30], height=[10, 20, 30])(store)
    on_two_branches(
        repo, stations(names, height=names if conflicts else [10, 20, 30]), stations([10, 20, 30], rain=[1, 2, 3])
    )
    if conflicts:
        with pytest.raises(txstore.ConflictError, match="another order"):
            repo.merge_branch("side", into="main")
    else:
        repo.merge_branch("side", into="main")
        assert xr.open_dataset(repo, engine="txstore").rain.id.values.tolist() == names


def named(names, **variables):
    data = {name: ("station", values) for name, values in variables.items()}
    return xr.Dataset(data, {"id": ("station", names)})


def in_place(data):
    def edit(store):
        for name, variable in data.variables.items():
            array = zarr.open_array(store, path=name)
            array.resize(variable.shape)
            array[:] = variable.values

    return edit


@in_both_orders
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (named([1, 2, 9, 3], flag=[1, 0, 0, 0]), named([1, 2, 3], flag=[1, 0, 7])),
        (named([1, 3], flag=[1, 0]), named([1, 2, 3], flag=[1, 7, 0])),
        (named([3, 2, 1], flag=[0, 0, 1]), named([3, 2, 1], flag=[1, 0, 1])),
    ],
    ids=["an insert", "a filter", "the same flip on both sides"],
)
def test_no_correction_is_lost_or_misplaced_where_an_auxiliary_coordinate_has_moved(repo, ours, theirs, order):
    with repo.transaction(message="Create") as store:
        txstore.to_store(named([1, 2, 3], flag=[1, 0, 0]), store)
    assert "/id: one side put the values of this coordinate" in str(
        refusal(repo, *(in_place(ours), in_place(theirs))[::order])
    )


@in_both_orders
def test_sorting_by_a_new_coordinate_conflicts_with_a_variable_in_the_old_order(repo, order):
    with repo.transaction(message="Create") as store:
        stations(None, height=[1, 2, 3])(store)
    edits = stations(["a", "b", "c"], mode="w", height=[3, 2, 1]), stations(None, rain=[10, 20, 30])
    assert "reordered or filtered" in str(refusal(repo, *edits[::order]))


@in_both_orders
def test_correcting_all_labels_does_not_bring_back_those_that_were_trimmed(repo, order):
    def shifting(store):
        zarr.open_array(store, path="t")[:] = [12, 13, 14]

    assert "the other removed some" in str(refusal(create(repo, BASE), *(shifting, trim(before=4))[::order]))


@in_both_orders
def test_dates_merge_by_value_whichever_units_each_side_saved_them_in(repo, order):
    def saving(*dates, hours=0):
        data = days(*dates)
        issued = data.time.values + np.timedelta64(hours, "h") * (data.time.dt.day.values == 10)
        return data.assign(issued=("time", issued))

    with repo.transaction(message="Create") as store:
        saving(7, 8, 9).to_zarr(store, consolidated=False)
    versions = saving(8, 9), saving(7, 8, 9, 10, hours=6)
    edits = [partial(data.to_zarr, mode="w", consolidated=False) for data in versions]
    xr.testing.assert_equal(opened(merged(repo, *edits[::order])), saving(8, 9, 10, hours=6))


@in_both_orders
@pytest.mark.parametrize("correction", [5, 7])
def test_a_correction_survives_the_same_repacking_on_both_sides(repo, correction, order):
    def packing(values, scale):
        data = xr.Dataset({"a": ("t", np.array(values, float))}, {"t": [1, 2]})
        return storing(data, mode="w", encoding={"a": {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}})

    with repo.transaction(message="Create") as store:
        packing([10, 20], 1.0)(store)
    merged(repo, *(packing([10, 21], 0.5), packing([correction, 20], 0.5))[::order])
    assert opened(repo).a.values.tolist() == [correction, 21]
