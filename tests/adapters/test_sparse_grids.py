"""A few chunks in a huge grid cost what a few chunks cost."""

import contextlib

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore

WIDE = 10**9


def wide(repo, fill_value):
    with repo.transaction(message="Create") as store:
        txstore.to_store(xr.Dataset(coords={"t": [1, 2, 3]}), store)
        layout = {"shape": (3, WIDE), "chunks": (1, 1), "dtype": "f4", "dimension_names": ["t", "x"]}
        array = zarr.create_array(store, name="a", fill_value=fill_value, **layout)
        array[:, 5] = [1, 2, 3]
        array[2, WIDE - 1] = 4
    return repo


@pytest.mark.parametrize(("fill_value", "cells", "along_x"), [(np.nan, 1, (5, 5)), (0, WIDE, (0, WIDE - 1))])
def test_a_trim_and_its_diff(repo, fill_value, cells, along_x):
    with wide(repo, fill_value).transaction(message="Trim") as store:
        assert txstore.trim(store, "t", before=2) == 1
    session = repo.readonly_session()
    assert set(session.list_keys("a/c/")) == {"a/c/0/5", "a/c/1/5", f"a/c/1/{WIDE - 1}"}
    assert zarr.open_array(session.store, path="a")[:, 5].tolist() == [2, 3]
    diff = repo.diff("main~1", "main")
    assert diff.values("a") == txstore.ValueDiff(cells, 0, 0, cells, 0, {"t": (1, 1), "x": along_x})
    assert not len(diff.labels("a", "t").changed)
    assert repo.diff("main~2", "main").values("a").became_present == (3 if cells == 1 else 2 * WIDE)


MOVES = {
    "trim": lambda store: txstore.trim(store, "t", before=2),
    "insert": lambda store: txstore.to_store(
        xr.Dataset({"a": (("t", "x"), np.zeros((1, 50), "f4"))}, {"t": [0]}), store, along="t"
    ),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("through_forks", [False, True])
def test_a_write_to_an_absent_chunk_that_races_a_move_keeps_its_label_or_is_refused(repo, move, order, through_forks):
    with repo.transaction(message="Create") as store:
        txstore.to_store(xr.Dataset(coords={"t": [1, 2, 3]}), store)
        layout = {"shape": (3, 50), "chunks": (1, 1), "dtype": "f4", "dimension_names": ["t", "x"]}
        zarr.create_array(store, name="a", **layout)[:, 5] = [1, 2, 3]
    parent = repo.writable_session()
    moving, writing = (parent.fork() if through_forks else repo.writable_session() for _ in range(2))
    MOVES[move](moving.store)
    zarr.open_array(writing.store, path="a")[1, 7] = 9
    landed = []
    for session in (moving, writing)[::order]:
        with contextlib.suppress(txstore.ConflictError):
            parent.merge(session) if through_forks else session.commit("Race")
            landed.append(session)
    found = xr.open_dataset(parent if through_forks else repo, engine="txstore").a[:, 7].to_series()
    assert landed and found[found != 0].to_dict() == ({2: 9} if writing in landed else {})


def random_version(chance, like=None):
    """Labels along t, a length along x, chunks and a fill value. Each is mostly that of the version before."""
    labels = chance.choice(30, chance.integers(12, 25), replace=False)
    fresh = {
        "labels": np.sort(labels) if chance.random() < 0.8 else labels,
        "width": int(chance.integers(30, 60)),
        "chunks": tuple(chance.integers(1, 4, 2).tolist()),
        "fill": [0.0, 7.0, np.nan][chance.integers(3)],
    }
    return {name: like[name] if like and chance.random() < 0.5 else value for name, value in fresh.items()}


def commit_version(repo, version, cells):
    """Returns its values by label and position, with NaN for what it lacks."""
    labels, width = version["labels"], version["width"]
    with repo.transaction(message="Write") as store:
        txstore.to_store(xr.Dataset(coords={"t": labels}), store, mode="w")
        layout = {"chunks": version["chunks"], "fill_value": version["fill"], "dimension_names": ["t", "x"]}
        array = zarr.create_array(store, name="a", shape=(len(labels), width), dtype="f8", **layout)
        for label, along, value in cells:
            for row in np.flatnonzero(labels == label).tolist():
                array[row, along] = value
        dense = np.full((30, 60), np.nan)
        dense[labels, :width] = array[:]
    return dense


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.parametrize("seeds", [range(start, start + 25) for start in range(0, 200, 25)], ids=str)
def test_the_diff_of_sparse_versions_is_what_numpy_finds(seeds):
    for seed in seeds:
        chance, repo = np.random.default_rng(seed), txstore.Repository.create("memory://")
        before = random_version(chance)
        after = random_version(chance, before)
        dense = []
        for version in (before, after):
            cells = [(chance.integers(30), int(chance.integers(30)), chance.choice([1, 7, np.nan])) for _ in range(4)]
            # A whole row at one end that equals the other version's fill, so that the region must stop short of it.
            other = after if version is before else before
            edge = min(*before["labels"], *after["labels"])
            row = [(edge, slice(None), other["fill"] if edge in other["labels"] else np.nan)]
            dense.append(commit_version(repo, version, cells + row * (chance.random() < 0.3)))
        old, new = dense
        changed = (old != new) & ~(np.isnan(old) & np.isnan(new))
        distances = np.abs(old - new)[changed & ~np.isnan(old + new)]
        found = repo.diff("main~1", "main").values("a")
        assert (found.cells_changed, found.became_missing, found.became_present) == (
            changed.sum(),
            (np.isnan(new) & changed).sum(),
            (np.isnan(old) & changed).sum(),
        ), seed
        assert found.max_difference == distances.max(initial=0), seed
        assert found.mean_difference == pytest.approx(distances.mean() if len(distances) else 0), seed
        if changed.any():
            rows, columns = np.nonzero(changed)
            assert found.region["x"] == (columns.min(), columns.max()), seed
            if all((np.diff(each["labels"]) > 0).all() for each in (before, after)):
                assert found.region["t"] == (rows.min(), rows.max()), seed
