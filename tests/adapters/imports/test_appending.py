import json

import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.archive import Archive, packed, weather
from tests.support.import_sources import (
    VALUES,
    dataset,
    inline,
    new_session,
    refused,
    row_references,
    scan,
    values,
    zarray,
)
from txstore import import_kerchunk


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "archive")


@pytest.mark.parametrize(("format", "zarr_format"), [("NETCDF4", 3), ("NETCDF4", 2), ("NETCDF3_CLASSIC", 3)])
def test_each_day_is_appended_although_its_times_have_their_own_units(session, archive, format, zarr_format):
    for start in (0, 4, 8):
        references = scan(archive.save(weather(start), format=format), inline_threshold=0)
        import_kerchunk(references, session.store, append_dim="time" if start else None, zarr_format=zarr_format)
        session.commit(f"Day {start}")
    xr.testing.assert_equal(dataset(session), weather(0, 12))
    assert set(session.references("air").read_all()["kind"].to_pylist()) == {"virtual"}


@pytest.mark.parametrize(
    ("first", "second", "encoding", "named"),
    [
        (weather(), weather(4), {"air": packed(0.01)}, "'air'.*scale_factor"),
        (weather(0, 3), weather(3), {}, "'air'.*partial chunk"),
        (weather(), weather(4).isel(lat=[1, 0]), {}, "'lat' differs"),
        (weather(), weather(4), {"chunk": 1}, "'air'.*chunk shape"),
        (weather().assign(rain=("time", [1.0] * 4)), weather(4), {}, "no 'rain'"),
        (weather(), weather(4).assign(rain=("time", [1.0] * 4)), {}, "'time' would have length.*'rain'"),
        (weather(), weather(4), {"time": {"units": "days since 2020-01-01", "calendar": "noleap"}}, "'time'.*calendar"),
    ],
)
def test_an_append_that_would_give_wrong_values_is_refused(session, archive, first, second, encoding, named):
    import_kerchunk(scan(archive.save(first, air=packed())), session.store)
    before = dataset(session)
    refused(
        session, named, import_kerchunk, scan(archive.save(second, **{"air": packed()} | encoding)), append_dim="time"
    )
    xr.testing.assert_identical(dataset(session), before)


def test_the_same_times_are_not_appended_twice(session, archive):
    references = scan(archive.save(weather()))
    import_kerchunk(references, session.store)
    refused(session, "'time'.*already", import_kerchunk, references, append_dim="time")
    import_kerchunk(references, session.store, append_dim="time", allow_duplicates=True)
    assert dataset(session).sizes["time"] == 8


def times(units, numbers, calendar, dtype="<i4"):
    """A time coordinate whose bounds have no units of their own."""
    time = np.array(numbers, dtype)
    attributes = {"_ARRAY_DIMENSIONS": ["time"], "units": units, "calendar": calendar, "bounds": "bounds"}
    return {
        "time/.zarray": zarray(shape=[len(time)], chunks=[len(time)], dtype=dtype),
        "time/.zattrs": attributes,
        "time/0": inline(time),
        "bounds/.zarray": zarray(shape=[len(time), 2], chunks=[len(time), 2], dtype=dtype),
        "bounds/.zattrs": {"_ARRAY_DIMENSIONS": ["time", "side"]},
        "bounds/0.0": inline(np.repeat(time, 2)),
    }


@pytest.mark.parametrize(
    ("stored", "new", "calendar", "expected"),
    [
        ("hours since 2020-02-28", "days since 2020-03-01", "standard", 72),
        ("hours since 2020-02-28", "days since 2020-03-01", "noleap", 48),
        ("hours since 2020-02-28", "days since 2020-03-01", "360_day", 96),
        ("hours since 2020-02-28", "hours since 2020-02-28T06:00:00+02:00", "standard", 5),
        ("hours since 1-1-1 00:00:0.0", "hours since 1948-01-01", "standard", 17067073),
    ],
)
def test_times_and_their_bounds_are_converted_in_their_calendar(session, stored, new, calendar, expected):
    import_kerchunk(times(stored, [0], calendar), session.store)
    import_kerchunk(times(new, [1], calendar, "<f8"), session.store, append_dim="time")
    assert values(session, "time").tolist() == [0, expected]
    assert values(session, "bounds").tolist() == [[0, 0], [expected, expected]]


def test_times_that_the_stored_units_cannot_hold_are_refused(session):
    import_kerchunk(times("days since 2020-01-01", [0], "standard"), session.store)
    later = times("hours since 2020-01-02", [6], "standard")
    refused(
        session, "int32 in days.*cannot hold the new time 2020-01-02 06:00", import_kerchunk, later, append_dim="time"
    )


def test_references_alone_are_appended_without_reading_any_source(tmp_path):
    session = new_session(tmp_path, allow_virtual=None)
    references = row_references(tmp_path) | {
        "a/.zattrs": {"_ARRAY_DIMENSIONS": ["time", "x"]},
        "x/.zarray": json.dumps(zarray(shape=[4], chunks=[4])),
        "x/0": [str(tmp_path / "data.bin"), 0, 16],
    }
    import_kerchunk(references, session.store, group="g")
    refused(session, "no array in the input has that dimension", import_kerchunk, references, group="g", append_dim="t")
    import_kerchunk(references, session.store, group="g", append_dim="time")
    session.commit("Two days")
    reader = txstore.Repository.open(session.repository.url, allow_virtual=[str(tmp_path)]).readonly_session()
    np.testing.assert_array_equal(values(reader, "g/a"), np.concatenate([VALUES, VALUES]))
