"""`Diff.labels`, and how a Diff reads. Its agreement with dictionaries is in commit/test_against_a_dictionary.py."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.archive import weather


def saved(repo, *versions, **options):
    for version in versions:
        with repo.transaction(message="Save") as store:
            txstore.to_store(version, store, mode="w", **options)
    return repo.diff("main~1", "main")


def as_lists(found):
    return [found.added.tolist(), found.removed.tolist(), found.changed.tolist()]


@pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")
@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2025-01-01", periods=4, freq="90min", unit="ns"),
        xr.date_range("2000-02-28", periods=4, calendar="360_day", use_cftime=True),
        pd.to_timedelta([0, 6, 12, 18], "h").as_unit("ns"),
        np.array([0.1, 0.2, 0.3, 0.4], "f4"),
        np.array([4, 3, 2, 1]),
        np.array(["m", "a", "x", "b"], object),
    ],
    ids=["dates", "a model's calendar", "durations", "floats", "descending", "text"],
)
def test_labels_come_as_xarray_has_them(repo, labels):
    old = xr.Dataset({"a": ("t", [1, 2, 3])}, {"t": labels[:3]})
    new = xr.Dataset({"a": ("t", [2, 9, 4])}, {"t": labels[1:]})
    diff, values = saved(repo, old, new), xr.Dataset(coords={"t": labels}).t.values
    assert as_lists(diff.labels("a", "t")) == [values[[at]].tolist() for at in (3, 0, 2)]
    assert as_lists(diff.labels("t", "t")) == [values[[3]].tolist(), values[[0]].tolist(), []]


def test_another_encoding_changes_no_label(repo):
    saved(repo, weather())
    diff = saved(repo, weather(), encoding={"air": {"chunks": (3, 1, 2)}, "time": {"units": "hours since 1999-01-01"}})
    assert diff
    assert not diff.labels("air", "time")
    assert diff.labels("air", "time").changed.dtype == "M8[ns]"


def test_positions_stand_in_for_labels_and_an_array_may_be_new(repo, session):
    array = zarr.create_array(session.store, name="a", data=np.ones((3, 2)), dimension_names=["y", "x"])
    assert as_lists(session.status().labels("a", "y")) == [[0, 1, 2], [], []]
    session.commit("Create")
    array[1, 0] = 5
    assert [as_lists(session.status().labels("/a", dim))[2] for dim in "yx"] == [[1], [0]]
    with pytest.raises(txstore.NotFoundError, match=r"no dimension 'time'. It has \['y', 'x'\]"):
        session.status().labels("a", "time")


def test_labels_that_repeat_and_have_moved_are_refused(repo):
    old, new = (xr.Dataset({"a": ("t", [1, 2, 3])}, {"t": labels}) for labels in ([1, 1, 2], [1, 2, 2]))
    diff = saved(repo, old, new)
    with pytest.raises(txstore.TxstoreError, match="repeat"):
        diff.labels("a", "t")
    assert repr(diff) == "changed  /t: 1 chunk changed"


def test_a_label_whose_new_chunk_may_not_be_read_counts_as_changed(repo, session):
    txstore.to_store(weather(), session.store, encoding={"air": {"chunks": (1, 2, 3)}})
    session.commit("Create")
    session.set_virtual_ref("air/c/2/0/0", "s3://elsewhere/day.nc", offset=0, length=48)
    np.testing.assert_array_equal(session.status().labels("air", "time").changed, weather(2, 1).time)
    assert repr(session.status()).startswith("rewrote  /air at 2020-01-03\n")


def test_a_diff_leads_with_labels_and_counts_no_chunk_that_only_moved(repo, session):
    days = weather(0, 40)
    txstore.to_store(days.drop_isel(time=5), session.store, along="time", encoding={"air": {"chunks": (1, 2, 3)}})
    session.commit("Create")
    txstore.to_store(days.isel(time=[5]), session.store, along="time")
    txstore.to_store(days.isel(time=[7, 8, 9, 12, 20, 22, 24, 26]) + 1, session.store, along="time", existing="replace")
    txstore.trim(session.store, "time", before="2020-01-03")
    assert repr(session.status()).splitlines() == [
        "added    1 step along /time: 2020-01-06",
        "removed  2 steps along /time: 2020-01-01 to 2020-01-02",
        "changed  /air at 2020-01-08 to 2020-01-10, 2020-01-13, 2020-01-21, 2020-01-23 and 2 more, up to 2020-01-27",
    ]
