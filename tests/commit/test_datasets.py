"""Changes that are each sound, and that together would mislabel a dataset or keep it from opening."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import merged, rebased

LATITUDES = [10.0, 20.0, 30.0]


def days(*numbers, offset=0):
    air = np.add.outer(1000.0 * np.array(numbers), LATITUDES) + offset
    time = pd.Timestamp("2025-01-01") + pd.to_timedelta(numbers, "D")
    return xr.Dataset({"air": (("time", "lat"), air)}, {"time": time, "lat": LATITUDES})


def opened(store, **options):
    return xr.open_zarr(store, consolidated=False, chunks=None, **options).load()


def append(store):
    days(3).to_zarr(store, append_dim="time", consolidated=False)


def append_with_to_store(store):
    txstore.to_store(days(3), store, append_dim="time")


def backfill(store):
    txstore.to_store(days(1, offset=0.5), store, region="auto")


def flip(store):
    txstore.to_store(opened(store).sortby("lat", ascending=False).drop_vars("time").drop_encoding(), store, mode="a")


def relabel(name, position, value):
    return lambda store: zarr.open_array(store, path=name).set_basic_selection(position, value)


def relabel_and_append(store):
    relabel("time", 1, 77)(store)
    append(store)


def move_the_epoch(store):
    zarr.open_array(store, path="time").attrs["units"] = "days since 1999-01-01"


def describe_latitude(store):
    zarr.open_array(store, path="lat").attrs.update(units="degrees_north", long_name="Latitude")


def store_latitude_otherwise(store):
    zarr.create_array(store, name="lat", data=np.array(LATITUDES), chunks=(1,), dimension_names=["lat"], overwrite=True)


def add(name, **sizes):
    shape, dimensions = tuple(sizes.values()), list(sizes)
    return lambda store: zarr.create_array(store, name=name, shape=shape, dtype="f4", dimension_names=dimensions)


def by_rebase(repo, one, other):
    rebased(repo, other, one)


def by_merge(repo, one, other):
    merged(repo, other, one)


def by_forks(repo, one, other):
    session = repo.writable_session()
    forks = session.fork(), session.fork()
    one(forks[0].store)
    other(forks[1].store)
    session.merge(*forks)
    session.commit("Both")


def by_forks_in_a_tree(repo, one, other):
    session = repo.writable_session()
    first, second = session.fork(), session.fork()
    one(first.store)
    other(second.store)
    first.merge(second)
    session.merge(first)
    session.commit("Both")


@pytest.fixture(params=[by_rebase, by_merge, by_forks, by_forks_in_a_tree])
def combine(request):
    """Makes two changes side by side, both ways round, and yields the results. Time ends in a partly filled chunk."""

    def combine(one, other, start=lambda store: None):
        for pair in ((one, other), (other, one)):
            repo = txstore.Repository.create("memory://")
            with repo.transaction(message="Create") as store:
                txstore.to_store(days(0, 1, 2), store, encoding={"air": {"chunks": (1, 3)}, "time": {"chunks": (10,)}})
                start(store)
            try:
                request.param(repo, *pair)
            except txstore.ConflictError as error:
                yield {(conflict.path, conflict.kind) for conflict in error.conflicts}
            else:
                yield repo.readonly_session().store

    return combine


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("combine", [by_rebase, by_forks, by_forks_in_a_tree], indirect=True)
@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (flip, append_with_to_store, ("lat", "labels")),
        (flip, add("new", lat=3), ("lat", "labels")),
        (relabel("lat", 0, 15), backfill, ("lat", "labels")),
        (relabel("lat", 0, 15), add("child/new", lat=3), ("lat", "labels")),
        (relabel("time", 0, -1), backfill, ("time", "labels")),
        (relabel_and_append, backfill, ("time", "labels")),
        (move_the_epoch, backfill, ("time", "labels")),
        (append, add("new", time=3), ("", "shape")),
        (append, add("child/new", time=3), ("", "shape")),
        (add("one", level=2), add("other", level=3), ("", "shape")),
    ],
)
def test_what_would_spoil_the_dataset_by_position_conflicts(combine, one, other, expected):
    # A rebase goes on to say what would still be in the way of a merge by label.
    by_label = {("air", "removed"), ("new", "gap"), ("child/new", "gap")}
    assert [conflicts - by_label for conflicts in combine(one, other)] == [{expected}, {expected}]


@pytest.mark.parametrize("combine", [by_merge], indirect=True)
@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (relabel("lat", 0, 15), backfill, ("air", "removed")),
        (relabel("lat", slice(2), [11, 21]), backfill, ("air", "labels")),
        (relabel("lat", 0, 15), add("child/new", lat=3), ("child/new", "gap")),
        (relabel_and_append, backfill, ("time", "labels")),
        (move_the_epoch, backfill, ("time", "labels")),
        (move_the_epoch, append, ("time", "labels")),
        (append, add("child/new", time=3), ("child/new", "gap")),
        (add("one", level=2), add("other", level=3), ("", "shape")),
    ],
)
def test_what_would_spoil_the_dataset_by_label_conflicts_in_a_merge(combine, one, other, expected):
    assert list(combine(one, other)) == [{expected}, {expected}]


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("daily", [append, append_with_to_store, describe_latitude, store_latitude_otherwise])
def test_a_backfill_lands_beside_what_keeps_its_labels(combine, daily):
    for store in combine(daily, backfill):
        assert opened(store).air.sel(lat=10).values.tolist()[:3] == [10, 1010.5, 2010]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (relabel("lat", 0, 15), add("new", time=3)),
        (append, add("new", lat=3)),
        (add("one", level=2), add("other", level=2)),
        (add("one", level=2), add("child/other", level=3)),
        (lambda store: (add("full", y=8)(store), add("half", y=4)(store)), add("quarter", y=2)),
    ],
)
def test_changes_to_other_dimensions_or_to_an_uneven_group_both_land(combine, one, other):
    assert [type(result) for result in combine(one, other)] == [txstore.Store] * 2


def test_writers_can_fill_in_a_coordinate_that_was_created_empty(combine):
    def start(store):
        for name in ("step", "result"):
            zarr.create_array(store, name=name, shape=(2,), chunks=(1,), dtype="i4", dimension_names=["step"])

    def fill(step):
        return lambda store: [relabel(name, step, step + 1)(store) for name in ("step", "result")]

    for store in combine(fill(0), fill(1), start):
        assert opened(store).result.sel(step=[1, 2]).values.tolist() == [1, 2]


@pytest.mark.parametrize("choice", ["ours", "theirs"])
def test_a_choice_of_side_leaves_values_under_their_own_labels(repo, choice):
    with repo.transaction(message="Create") as store:
        txstore.to_store(days(0, 1, 2), store, encoding={"air": {"chunks": (1, 3)}})
    session = repo.writable_session()
    append(session.store)
    with repo.transaction(message="Flip") as store:
        flip(store)
    with pytest.raises(txstore.ConflictError, match="on_conflict"):
        session.commit("Append")
    session.commit("Append", on_conflict=choice)
    xr.testing.assert_equal(opened(session.store), days(0, 1, 2, 3).sortby("lat", ascending=False))


def test_renaming_dimensions_in_zarr_v2_conflicts_with_a_chunk_as_in_v3(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", shape=(2, 2), dtype="i4", zarr_format=2)

    def rename(store):
        zarr.open_array(store, path="a").attrs["_ARRAY_DIMENSIONS"] = ["x", "y"]

    with pytest.raises(txstore.ConflictError, match="mean"):
        by_rebase(repo, rename, relabel("a", 0, 1))
