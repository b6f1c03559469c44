"""Along a dimension with no coordinate, what one side wrote is never put beside steps that the other has moved."""

import contextlib

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import merged, rebased

NUMBERS = np.array([30.0, 10, 50, 20, 60, 40])
ORDERS = {"sorted": np.argsort(NUMBERS), "swapped": [1, 0, 2, 3, 4, 5], "rotated": [1, 2, 3, 4, 5, 0]}


def table(numbers, columns=()):
    values = np.multiply.outer(numbers, np.arange(1, 1 + np.prod(columns, dtype=int)).reshape(columns))
    return xr.Dataset({"v": (("row", "a", "b")[: values.ndim], values), "flag": ("row", np.ones(len(numbers)))})


def begin(repo, data, chunk=1):
    encoding = {name: {"chunks": (chunk,) * data[name].ndim} for name in data}
    with repo.transaction(message="Begin") as store:
        txstore.to_store(data, store, encoding=encoding)


def setting(path, values, at=slice(None)):
    return lambda store: zarr.open_array(store, path=path).__setitem__(at, values)


def add_variable(store):
    txstore.to_store(xr.Dataset({"w": ("row", NUMBERS)}), store, mode="a")


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("columns", "chunk"), [((), 1), ((), 6), ((3, 2), 2)])
@pytest.mark.parametrize("use", [add_variable, setting("flag", 7, 0)], ids=["creates", "writes"])
def test_a_reordering_in_place_conflicts(repo, meet, way, order, columns, chunk, use):
    begin(repo, table(NUMBERS, columns), chunk)
    with pytest.raises(txstore.ConflictError, match="has reordered or filtered it along 'row'"):
        meet(repo, *[setting("v", table(NUMBERS[ORDERS[order]], columns).v.values), use][::way])


@pytest.mark.parametrize("meet", [merged, rebased])
def test_a_window_that_is_rolled_in_place_conflicts(repo, meet):
    begin(repo, table(NUMBERS))
    with pytest.raises(txstore.ConflictError, match="has reordered"):
        meet(repo, setting("v", [*NUMBERS[1:], 99]), add_variable)


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize(
    ("before", "after"),
    [(NUMBERS, NUMBERS * 1.01), ([1, 2, 1, 1, 2, 1], [2, 1, 2, 1, 2, 1]), (NUMBERS, [10, 10, 50, 20, 60, 40])],
    ids=["recalibrated", "reclassified", "copied from a neighbour"],
)
def test_a_change_of_values_is_no_reordering(repo, meet, before, after):
    begin(repo, table(before))
    meet(repo, setting("v", after), add_variable)
    found = xr.open_dataset(repo, engine="txstore")
    assert (found.v.values.tolist(), found.w.values.tolist()) == (list(after), NUMBERS.tolist())


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize("chunk", [1, 6])
def test_steps_that_kept_their_places_are_left_to_the_other_side(repo, meet, chunk):
    begin(repo, table(NUMBERS), chunk)
    meet(repo, setting("v", NUMBERS[ORDERS["swapped"]]), setting("flag", 7, 5))
    found = xr.open_dataset(repo, engine="txstore")
    assert found.v[found.flag == 7].values.tolist() == [40]


@pytest.mark.parametrize("mode", ["w", "r+"])
def test_one_array_is_not_restored_beside_others_that_were_sorted(repo, mode):
    data = table(NUMBERS).assign(u=("row", NUMBERS))
    begin(repo, data)
    with repo.transaction(message="Sort") as store:
        txstore.to_store(data.sortby("v"), store, mode=mode)
    with pytest.raises(txstore.ConflictError, match="Cannot restore /v alone: 'row' has no coordinate"):
        repo.writable_session().restore("v", "main~1")


@pytest.mark.parametrize("changes", [[setting("v", NUMBERS[::-1])], [setting("v", NUMBERS * 1.01), setting("flag", 2)]])
def test_one_array_is_restored_if_the_others_keep_the_old_order(repo, changes):
    begin(repo, table(NUMBERS))
    with repo.transaction(message="Change") as store:
        for change in changes:
            change(store)
    session = repo.writable_session()
    session.restore("v", "main~1")
    assert zarr.open_array(session.store, path="v")[:].tolist() == NUMBERS.tolist()


@pytest.mark.parametrize("meet", [merged, rebased])
@pytest.mark.parametrize(
    ("before", "after"),
    [([0, 1, 0, 0, 1, 0], [1, 0, 0, 0, 1, 0]), (range(6), [2, 0, 4, 1, 5, 3]), (range(6), range(1, 7))],
    ids=["a flag moved", "ranked again", "renumbered"],
)
def test_an_array_that_was_left_alone_shows_that_no_step_has_moved(repo, meet, before, after):
    begin(repo, table(np.array(before)).assign(size=("row", NUMBERS)))
    meet(repo, setting("v", list(after)), setting("size", NUMBERS * 1.01))
    found = xr.open_dataset(repo, engine="txstore")
    assert (found.v.values.tolist(), found["size"].values.tolist()) == (list(after), (NUMBERS * 1.01).tolist())


def test_an_array_that_a_sort_leaves_as_it_is_shows_nothing(repo):
    begin(repo, table(NUMBERS).assign(group=("row", [1, 1, 1, 2, 2, 2])))
    with pytest.raises(txstore.ConflictError, match="has reordered"):
        merged(repo, setting("v", [10, 30, 50, 20, 40, 60]), add_variable)


@pytest.mark.parametrize("meet", [merged, rebased])
def test_small_changes_along_a_very_long_dimension_are_merged(repo, meet):
    with repo.transaction(message="Begin") as store:
        for name in "ab":
            zarr.create_array(store, name=name, shape=(10**9,), chunks=(9,), dtype="i4", dimension_names=["row"])[0] = 1
    meet(repo, setting("a", 2, 0), setting("b", 3, 0))
    group = zarr.open_group(repo.readonly_session().store, mode="r")
    assert (group["a"][0], group["b"][0]) == (2, 3)


def rain(repo, wet_day, **options):
    """Six stations, which only one day of forty tells apart."""
    values = np.zeros((40, 6))
    values[wet_day] = NUMBERS
    data = xr.Dataset({"v": (("time", "row"), values)}, {"time": np.arange(1, 41)})
    with repo.transaction(message="Begin") as store:
        txstore.to_store(data, store, encoding={"v": {"chunks": (2, 2)}}, **options)


@pytest.mark.parametrize("wet_day", [0, 7, 22, 39])
@pytest.mark.parametrize("order", ORDERS)
def test_a_reordering_is_found_among_chunks_that_an_insert_has_rewritten(repo, wet_day, order):
    def insert_and_reorder(store):
        txstore.to_store(xr.Dataset({"v": (("time", "row"), np.zeros((1, 6)))}, {"time": [0]}), store, along="time")
        array = zarr.open_array(store, path="v")
        array[:] = array[:][:, ORDERS[order]]

    rain(repo, wet_day)
    with pytest.raises(txstore.ConflictError, match="has reordered"):
        merged(repo, insert_and_reorder, add_variable)


def test_a_reordering_is_found_behind_a_correction_on_a_day_that_tells_nothing(repo):
    def correct_and_swap(store):
        array = zarr.open_array(store, path="v")
        array[:] = array[:][:, ORDERS["swapped"]]
        array[0, 5] = 1

    rain(repo, 22)
    with pytest.raises(txstore.ConflictError, match="has reordered"):
        merged(repo, correct_and_swap, add_variable)


def test_a_reordering_is_found_in_references_that_cover_few_steps(tmp_path):
    NUMBERS.tofile(tmp_path / "day.bin")
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path])
    with repo.transaction(message="Begin") as store:
        options = {"chunks": (1, 6), "compressors": None, "dimension_names": ["time", "row"]}
        zarr.create_array(store, name="v", shape=(40, 6), dtype="f8", **options)
        store.session.set_virtual_ref("v/c/3/0", str(tmp_path / "day.bin"), 0, NUMBERS.nbytes)
    with pytest.raises(txstore.ConflictError, match="has reordered"):
        merged(repo, setting("v", np.sort(NUMBERS), 3), add_variable)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_scattered_cells_of_a_sparse_array_are_compared_without_the_rest(repo, is_swapped):
    """Its empty rows look alike, so all that was rewritten is read."""
    rows, columns = np.random.default_rng(0).choice(10**6, (2, 200), replace=False)

    def scatter(values):
        return lambda store: zarr.open_array(store, path="v").vindex.__setitem__((rows, columns), values)

    def swap(store):
        array = zarr.open_array(store, path="v")
        array.vindex[rows[[0, 0, 1, 1]], columns[[0, 1, 0, 1]]] = [0, 2, 1, 0]

    with repo.transaction(message="Begin") as store:
        zarr.create_array(store, name="v", shape=(10**6,) * 2, chunks=(64, 64), dtype="i2", dimension_names=["y", "x"])
        scatter(np.arange(200) + 1)(store)
    with pytest.raises(txstore.ConflictError, match="has reordered") if is_swapped else contextlib.nullcontext():
        merged(repo, swap if is_swapped else scatter(np.arange(200) + 500), setting("v", 7, (rows[0], 5)))
        assert zarr.open_array(repo.readonly_session().store, path="v", mode="r")[
            rows[0], [5, columns[0]]
        ].tolist() == [7, 500]
