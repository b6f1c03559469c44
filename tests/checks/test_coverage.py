"""The share of chunks that exist, against a look at each key."""

import itertools

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.weather import days


@pytest.mark.parametrize("seed", range(8))
def test_shares_agree_with_the_keys_that_exist(repo, seed):
    random = np.random.default_rng(seed)
    shape, chunks, names = tuple(random.integers(1, 7, 3).tolist()), tuple(random.integers(1, 4, 3).tolist()), "abc"
    session = repo.writable_session()
    array = zarr.create_array(session.store, name="g/v", shape=shape, chunks=chunks, dtype="u1", dimension_names=names)
    array[:] = random.random(shape) < 0.3
    keys = set(session.list_keys())
    exists = np.reshape([f"g/v/c/{i}/{j}/{k}" in keys for i, j, k in np.ndindex(array.cdata_shape)], array.cdata_shape)
    for is_committed in (False, True):
        if is_committed:
            session.commit("Write")
        for axes in (each for count in (1, 2, 3) for each in itertools.permutations(range(3), count)):
            expected = np.moveaxis(exists, axes, range(len(axes))).mean(axis=tuple(range(len(axes), 3)))
            expected = expected[np.ix_(*(np.arange(shape[axis]) // chunks[axis] for axis in axes))]
            found = txstore.coverage(session.store, [names[axis] for axis in axes])
            assert list(found) == ["g/v"] and np.array_equal(found["g/v"], expected)


def test_it_takes_the_variables_that_have_all_the_dimensions(repo):
    data = days(0, 1).assign(height=("station", np.ones(10)), crs=0)
    with repo.transaction(message="Write") as store:
        txstore.to_store(data, store)
        txstore.to_store(data.isel(time=slice(0)), store, group="empty")
        txstore.to_store(xr.Dataset({"depth": ("z", [1.0])}), store, group="sea")
    store = repo.readonly_session().store
    assert {path: shares.tolist() for path, shares in txstore.coverage(store, "time").items()} == {
        "air": [1, 1],
        "empty/air": [],
    }
    assert list(txstore.coverage(store, ["station"], group="/empty")) == ["empty/air", "empty/height"]
    assert list(txstore.coverage(store, ("station", "time"), group="air")) == ["air"]
    mistakes = {
        "No variable in / has the dimension 'tme'. They have time, station and z": (["tme"], ""),
        "No variable has all": (["time", "z"], ""),
        "named twice": (["time", "time"], ""),
        "at least one": ([], ""),
        "no group or array at /land": (["time"], "land"),
    }
    for message, (dims, group) in mistakes.items():
        with pytest.raises(txstore.TxstoreError, match=message):
            txstore.coverage(store, dims, group=group)


def test_an_answer_that_would_not_fit_is_refused(repo):
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", shape=(2, 10**6, 10**6), chunks=(1, 1000, 1000), dtype="u1")[1, 0, 0] = 1
    assert txstore.coverage(session.store, "dim_0")["a"].tolist() == [0, 1e-6]
    with pytest.raises(txstore.TxstoreError, match="the limit is .* Name fewer dimensions"):
        txstore.coverage(session.store, ["dim_1", "dim_2"])
