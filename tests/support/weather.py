"""Daily air temperatures at ten stations, and the checks that an operator would set on them."""

import numpy as np
import pytest
import xarray as xr

import txstore

CHECKS = {
    "arrays": {"air": {"range": [180, 340], "max_missing": 0.1}},
    "dimensions": {"time": {"step": "1d", "min_length": 5}},
}
FIRST_DAY = np.datetime64("2025-03-01", "ns")


def days(*numbers, value=280.0):
    """Day 0 is 2025-03-01."""
    air = (value + np.add.outer(np.array(numbers), np.arange(10)) / 100).astype("f4")
    coordinates = {"time": FIRST_DAY + np.array(numbers, "m8[D]"), "station": np.arange(10) + 100}
    return xr.Dataset({"air": (("time", "station"), air, {"units": "K"})}, coordinates)


def write(repo, data, branch="main"):
    with repo.transaction(branch, message="Write") as store:
        txstore.to_store(data, store, along="time", existing="replace", encoding={"air": {"chunks": (1, 5)}})
    return store.session.snapshot_id


def refused(repo, act, branch="main"):
    """The messages of the checks that refuse something. The branch must not move."""
    before = repo.lookup_branch(branch)
    with pytest.raises(txstore.CheckError) as caught:
        act()
    assert repo.lookup_branch(branch) == before
    assert all(failure.message in str(caught.value) for failure in caught.value.failures)
    return [failure.message for failure in caught.value.failures]


def nan_at(day):
    return [f"air at 2025-03-{day + 1:02}: 100% missing, and at most 10% is allowed"]
