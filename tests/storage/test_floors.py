"""What has differed in old releases of the dependencies. tools/check_floors.py runs this on the oldest allowed."""

import math

import numpy as np
import pytest
import zarr

import txstore
from txstore._model.times import parse_units


def test_an_attribute_may_be_nan(repo):
    with repo.transaction("main", message="Write") as store:
        zarr.create_array(store, name="a", shape=(1,), dtype="f4", attributes={"missing_value": math.nan})
    assert math.isnan(zarr.open_array(repo.readonly_session().store, path="a", mode="r").attrs["missing_value"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_arrays_come_back_from_an_export(repo, tmp_path, zarr_format):
    values = np.arange(4096.0).reshape(64, 64)
    with repo.transaction("main", message="Write") as store:
        zarr.create_array(store, name="a", data=values, chunks=(32, 32), zarr_format=zarr_format)
    txstore.export_zarr(repo.readonly_session().store, tmp_path / "out", update=True)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out" / "a")[:], values)


def test_times_in_a_model_calendar_are_understood():
    assert parse_units("days since 2000-02-30", "360_day") is not None
