"""A rolling window."""

import datetime

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_equal

import txstore
from tests.support.archive import read, weather, with_bounds
from tests.support.import_sources import scan


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("descends", [False, True])
@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({"before": "2020-01-05"}, slice(4, 10)),
        ({"before": np.datetime64("2020-01-06")}, slice(4, 10)),
        ({"after": datetime.date(2020, 1, 3)}, slice(0, 4)),
        ({"before": "2020-01-02T12:00", "after": datetime.datetime(2020, 1, 6)}, slice(2, 6)),
        ({"before": "2019"}, slice(0, 10)),
        ({"before": "2021"}, slice(0, 0)),
    ],
    ids=str,
)
def test_it_cuts_at_the_edges_of_chunks(session, limits, kept, descends):
    order = {"time": slice(None, None, -1 if descends else 1)}
    whole = with_bounds(weather(0, 10))
    txstore.to_store(whole.isel(order), session.store, encoding={"air": {"chunks": (2, 2, 3)}})
    expected = whole.isel(time=kept).isel(order)
    assert txstore.trim(session.store, "time", **limits) == 10 - expected.sizes["time"]
    assert_equal(read(session), expected)
    assert len(list(session.list_keys("air/c"))) == expected.sizes["time"] // 2
    txstore.to_store(whole.isel(order), session.store, along="time")
    assert_equal(read(session), whole.isel(order))


@pytest.mark.parametrize("importer", ["files", "kerchunk"])
def test_afterwards_the_old_files_can_be_deleted(repo, archive, importer):
    def part(start, days):
        return with_bounds(weather(start, days)).assign(height=("lat", [1.0, 2.0]))

    paths = [archive.save(part(start, 4)) for start in (0, 4, 8)]
    with repo.transaction(message="Import") as store:
        for number, path in enumerate(paths):
            if importer == "files":
                txstore.import_files(path, store, along="time")
            else:
                txstore.import_kerchunk(scan(path, inline_threshold=0), store, append_dim="time" if number else None)
    with repo.transaction(message="Trim") as store:
        assert txstore.trim(store, "time", before="2020-01-05") == 4
    paths[0].unlink()
    assert_equal(read(repo.readonly_session()), part(4, 8))
    assert repo.readonly_session().chunk_stats("air").virtual == 4


def test_a_tree_in_a_models_calendar(session):
    data = weather(0, 4).assign_coords(time=xr.date_range("2020-02-28", periods=4, calendar="360_day"))
    tree = xr.DataTree.from_dict({"/": data.drop_vars("air"), "child": data.chunk(time=1)})
    txstore.to_store(tree, session.store, group="top")
    assert txstore.trim(session.store, "time", before="2020-02-30", group="top") == 2
    assert_equal(
        xr.open_datatree(session.store, engine="zarr", group="top")["child"].to_dataset(), data.isel(time=[2, 3])
    )


def test_numbers_may_be_given_as_text(session):
    txstore.to_store(weather().chunk(lon=1), session.store)
    assert txstore.trim(session.store, "lon", after="2.5") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": "time"}, "Give before or after"),
        ({"dim": "date", "before": 1}, "no coordinate 'date'"),
        ({"dim": "time", "before": "yesterday"}, "not a time"),
        ({"dim": "time", "before": "2020-02-30"}, "not a time"),
        ({"dim": "time", "before": 20200102}, "not a time"),
        ({"dim": "lat", "before": "north"}, "numbers"),
        ({"dim": "lat", "before": np.nan}, "missing value"),
        ({"dim": "lon", "before": 2}, "not sorted"),
    ],
)
def test_bad_arguments_are_refused(session, refused, arguments, message):
    txstore.to_store(weather().isel(lon=[0, 2, 1]), session.store)
    with refused(message):
        txstore.trim(session.store, **arguments)
