"""One table of cases, with one outcome each, whether the data comes through to_store or through an importer."""

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_equal

import txstore
from tests.support.archive import read, weather, with_bounds

pytestmark = pytest.mark.filterwarnings("ignore:Variable.*chunk shape larger")

APPEND, ALONG = {"append_dim": "time"}, {"along": "time"}
SKIP, REPLACE = ALONG | {"existing": "skip"}, ALONG | {"existing": "replace"}


def joined(*parts):
    return xr.concat(parts, "time", data_vars="minimal")


def counted(data, units, **encoding):
    data = data.copy()
    data.time.encoding = {"units": units, **encoding}
    return data


def hours_later(data, hours):
    return data.assign_coords(time=data.time + np.timedelta64(hours, "h"))


def seen(data, *times):
    return data.assign(seen=("time", np.array(times, "M8[ns]")))


def noleap(data):
    return data.convert_calendar("noleap")


GAPPED = joined(weather(0, 2), weather(4, 2))
RESULTS = {
    "append": (weather(0), weather(4), APPEND, weather(0, 8)),
    "append in other units": (weather(0), counted(weather(4), "hours since 1900-01-01"), APPEND, weather(0, 8)),
    "append bounds": (with_bounds(weather(0)), with_bounds(weather(4)), APPEND, with_bounds(weather(0, 8))),
    "append in an alias of the calendar": (
        noleap(weather(0)),
        counted(noleap(weather(4)), "days since 2020-01-05", calendar="365_day"),
        APPEND,
        noleap(weather(0, 8)),
    ),
    "append a missing time": (
        seen(weather(0, 2), "2020-03-01", "NaT"),
        seen(weather(2, 2), "NaT", "2021-03-01"),
        APPEND,
        seen(weather(0, 4), "2020-03-01", "NaT", "NaT", "2021-03-01"),
    ),
    "follow": (weather(0), weather(4), ALONG, weather(0, 8)),
    "follow a partial chunk": (weather(0, 3), weather(3), ALONG, weather(0, 7)),
    "precede": (weather(4), weather(0), ALONG, weather(0, 8)),
    "precede by a part of a chunk": (weather(3), weather(0, 3), ALONG, weather(0, 7)),
    "insert": (GAPPED, weather(2, 2), ALONG, weather(0, 6)),
    "insert bounds": (with_bounds(GAPPED), with_bounds(weather(2, 2)), ALONG, with_bounds(weather(0, 6))),
    "interleave": (weather(0, 6).isel(time=[0, 2, 4]), weather(0, 6).isel(time=[5, 1, 3]), ALONG, weather(0, 6)),
    "surround": (weather(2, 2), weather(0, 6), ALONG, weather(0, 6)),
    "overlap": (weather(0), weather(3), ALONG, weather(0, 7)),
    "descend": (weather(2, 2).isel(time=[1, 0]), weather(0, 6), ALONG, weather(0, 6).isel(time=slice(None, None, -1))),
    "need finer units": (
        weather(0, 2),
        hours_later(weather(2, 2), 1),
        ALONG,
        joined(weather(0, 2), hours_later(weather(2, 2), 1)),
    ),
    "skip": (weather(0), weather(2) + 100, SKIP, joined(weather(0), weather(4, 2) + 100)),
    "replace": (weather(0, 6), weather(2, 2) + 100, REPLACE, joined(weather(0, 2), weather(2, 2) + 100, weather(4, 2))),
    "replace inside chunks, and add": (weather(0), weather(1) + 100, REPLACE, joined(weather(0, 1), weather(1) + 100)),
}
REFUSALS = {
    "flipped latitude": (weather(0), weather(4).isel(lat=[1, 0]), "'lat' differs"),
    "another grid": (weather(0).drop_vars("lon"), weather(4).drop_vars("lon").isel(lon=[0, 1]), "2 along 'lon', not 3"),
    "other names": (weather(0), weather(4).rename(lat="y"), "'air'.*dimensions"),
    "another calendar": (weather(0), noleap(weather(4)), "calendar"),
    "other units": (
        weather(0),
        weather(4).assign(air=lambda data: data.air.assign_attrs(units="degC")),
        "units 'degC', not 'K'",
    ),
    "a variable left out": (weather(0).assign(rain=("time", [1.0] * 4)), weather(4), "no 'rain'.*left shorter"),
    "a new variable": (
        weather(0),
        weather(4).assign(rain=("time", [1.0] * 4)),
        {"append_dim": "'rain'.*together", "along": "'rain'.*4 gaps.*allow_gaps"},
    ),
    "other data for stored labels": (
        weather(0),
        weather(2) + 100,
        "stored already|other data for the step at 2020-01-03",
    ),
}


@pytest.mark.slow(keep_one_in=6)
@pytest.mark.parametrize("case", RESULTS)
def test_the_result_is_the_same(session, write, case):
    first, second, options, expected = RESULTS[case]
    write(first)
    write(second, **options)
    assert_equal(read(session), expected)


@pytest.mark.slow(keep_one_in=6)
@pytest.mark.parametrize("options", [APPEND, ALONG], ids=["append", "along"])
@pytest.mark.parametrize("case", REFUSALS)
def test_the_refusal_is_the_same(write, refused, case, options):
    first, second, message = REFUSALS[case]
    write(first)
    with refused(message if isinstance(message, str) else message[next(iter(options))]):
        write(second, **options)


@pytest.mark.slow(keep_one_in=6)
@pytest.mark.parametrize("options", [ALONG, SKIP, REPLACE], ids=str)
def test_a_repeat_changes_nothing_though_it_comes_from_another_file(session, write, options):
    write(with_bounds(weather(0, 3)), **options)
    write(with_bounds(weather(3)), **options)
    session.commit("Two files")
    write(with_bounds(weather(0, 3)).assign_attrs(title="Again"), **options)
    write(with_bounds(weather(2, 4)), **options)
    if options == REPLACE and session.has_uncommitted_changes:  # an input with a version notes that it has had its turn
        session.commit("Again")
        changes = session.repository.diff("main~1", "main")
        assert not (changes.changed or changes.keys_changed or changes.keys_removed)
        assert all("/.imported/" in key for key in changes.keys_added)
    assert not session.has_uncommitted_changes


@pytest.mark.parametrize("options", [APPEND, ALONG], ids=["append", "along"])
def test_a_child_group_is_not_left_shorter(session, write, refused, options):
    write(weather(0))
    txstore.to_store(weather(0).drop_vars("time"), session.store, group="child")
    with refused("'child/air'.*left shorter"):
        write(weather(4), **options)


def test_an_append_that_spoils_the_order_warns(session, write):
    write(weather(4))
    with pytest.warns(UserWarning, match="along='time'") as caught:
        write(weather(0), **APPEND)
    assert {warning.filename for warning in caught if "along" in str(warning.message)} == {write.__code__.co_filename}
    assert_equal(read(session), joined(weather(4), weather(0)))


def test_an_insert_moves_whole_chunks_and_copies_none(session, write):
    def places():
        return session.references("air").read_all().select(["path", "offset", "raw"]).to_pylist()

    write(GAPPED)
    session.commit("With a gap")
    before = places()
    write(weather(2, 2), **ALONG)
    assert places()[::2] == before
    assert session.chunk_stats("air").virtual == 3 * write.has_references


def test_only_the_chunks_that_differ_are_replaced(session, write):
    write(weather(0, 6), **ALONG)
    session.commit("Six days")
    corrected = weather(0, 6)
    corrected["air"][3] += 1
    write(corrected, **REPLACE)
    assert list(session.status().changed) == ["air"]
    assert session.status().chunks("air").tolist() == [[1, 0, 0]]
    assert_equal(read(session), corrected)
