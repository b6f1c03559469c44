"""What each check finds, and how it says so."""

import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.folders import reopened
from tests.support.keys import array, commit
from tests.support.weather import CHECKS, days, nan_at, refused, write


def found(repo, data, checks, **options):
    with repo.transaction(message="Write") as store:
        data.to_zarr(store, mode="w", consolidated=False, **options)
    return [failure.message for failure in repo.check(checks=checks).failures]


def of_a(**checks):
    return {"arrays": {"a": checks}}


def of_labels(repo, labels, **checks):
    return found(repo, xr.Dataset(coords={"t": labels}), {"dimensions": {"t": checks}})


def test_all_failures_come_at_once_by_variable_and_label(guarded):
    data = days(7, 8, 9, 13, 14, 15)
    data.air[0], data.air[1, :3], data.air[3, 4], data.air[4:, 8:] = np.nan, np.nan, 1e30, -np.inf
    assert refused(guarded, lambda: write(guarded, data)) == [
        "air at 2025-03-14 to 2025-03-16: 5 values outside the range 180 to 340, "
        "such as 1e+30 at 2025-03-14, station 104",
        "air at 2025-03-08 to 2025-03-09: 30% to 100% missing, and at most 10% is allowed",
        "time at 2025-03-11 to 2025-03-13: 3 steps missing between 2025-03-10 and 2025-03-14, and the step must be 1d",
    ]


def test_many_places_are_summed_up_and_hide_no_other_failure(guarded):
    data = days(*range(7, 107), *range(108, 208, 2))
    data.air[:100:2] = np.nan
    messages = refused(guarded, lambda: write(guarded, data))
    assert len(messages) == 42 and messages[:1] == nan_at(7)
    assert messages[20] == "air at 30 more steps in 2025-04-17 to 2025-06-14: 100% missing, and at most 10% is allowed"
    assert messages[41] == "time at 2025-07-27 to 2025-09-23: 30 more values unevenly spaced, and the step must be 1d"


def test_an_array_keeps_its_dimensions_and_units(guarded):
    celsius = days(*range(7)).transpose()
    celsius.air.attrs["units"] = "degC"
    assert refused(guarded, lambda: found(guarded, celsius, CHECKS)) == [
        "air: its dimensions are (station, time), and must stay (time, station)",
        "air: its units are 'degC', and must stay 'K'",
    ]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"scale_factor": 10}, "70 values outside"),
        ({"scale_factor": np.nan}, "100% missing"),
        ({"add_offset": np.inf}, "70 values outside"),
        ({"missing_value": 280.0}, None),
        ({"comment": "Fine"}, None),
    ],
)
def test_an_attribute_that_changes_the_values_has_them_checked_again(guarded, attributes, expected):
    session = guarded.writable_session()
    zarr.open_array(session.store, path="air").attrs.update(attributes)
    if expected:
        assert expected in refused(guarded, lambda: session.commit("Describe"))[0]
    else:
        session.commit("Describe")


def test_steps_that_were_never_written_count(guarded):
    session = guarded.writable_session()
    zarr.open_array(session.store, path="air").resize((9, 10))
    assert refused(guarded, lambda: session.commit("Grow")) == [
        "air at time index 7 to 8: 100% missing, and at most 10% is allowed",
        "time: its length is 7 in time and 9 in air, and must be the same in all",
    ]
    zarr.open_array(session.store, path="air").resize((2, 10))
    assert refused(guarded, lambda: session.commit("Cut"))[1] == "time: 2 steps, and there must be at least 5"


def test_labels_stay_dates(guarded):
    session = guarded.writable_session()
    zarr.open_array(session.store, path="time").attrs["units"] = "days"
    assert refused(guarded, lambda: session.commit("Describe")) == [
        "time: its values are no longer dates, as its units are 'days'"
    ]


def test_an_array_cannot_leave_a_checked_dimension_for_one_in_its_own_group(repo):
    with repo.transaction(message="Write") as store:
        week = days(*range(7))
        txstore.to_store(xr.DataTree.from_dict({"/": week.drop_vars("air"), "obs": week}), store)
    repo.protect("main", CHECKS | {"arrays": {"obs/air": {}}})
    assert refused(repo, lambda: found(repo, days(0, 6), CHECKS, group="obs")) == [
        "obs/air: it now goes by 'obs/time', and must go by 'time'"
    ]


def test_a_fill_value_that_is_no_mask_is_a_value(repo):
    with repo.transaction(message="Write") as store:
        zarr.create_array(store, name="a", shape=(4, 2), chunks=(1, 2), dtype="i2")[:2] = 5
    assert repo.check(checks=of_a(range=[0, 9], max_missing=0)).ok
    assert str(*repo.check(checks=of_a(range=[1, 9])).failures) == (
        "a at dim_0 index 2 to 3: cells with no chunk read as the fill value 0, which is outside the range 1 to 9"
    )


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_judged_as_decoded_and_the_ends_are_within(repo, zarr_format):
    encoding = {"a": {"dtype": "i2", "scale_factor": float(np.float32(0.1)), "_FillValue": -1}}
    data = xr.Dataset({"a": (("t", "x"), [[0, 100.0], [np.nan, 100.1]])})
    messages = found(repo, data, of_a(range=[0, 100], max_missing=0.4), encoding=encoding, zarr_format=zarr_format)
    assert [message[:58] for message in messages] == [
        "a at t index 1: 1 value outside the range 0 to 100: 100.10",
        "a at t index 1: 50% missing, and at most 40% is allowed",
    ]


def test_a_limit_itself_passes_and_the_least_more_does_not_look_like_it(repo):
    values = np.full((2, 100_000), 0.1, "f4")
    values[0, :30_000], values[1, :30_001], values[1, -1] = np.nan, np.nan, np.nextafter(values[1, -1], np.float32(1))
    assert found(repo, xr.Dataset({"a": (("t", "x"), values)}), of_a(range=[0, 0.1], max_missing=0.3)) == [
        "a at t index 1: 1 value outside the range 0 to 0.1: 0.10000001 at x index 99999",
        "a at t index 1: 30.001% missing, and at most 30% is allowed",
    ]


@pytest.mark.parametrize(
    ("variable", "checks", "expected"),
    [
        (((), 5.0), of_a(range=[0, 1]), ["a: its value 5 is outside the range 0 to 1"]),
        (((), np.nan), of_a(range=[0, 1], max_missing=0), ["a: 100% missing, and none is allowed"]),
        (((), 1), of_a(range=[0, 1], max_missing=0), []),
        (("x", [True, False]), of_a(range=[0, 1], max_missing=0), []),
        (("x", np.array([0, 255], "u1")), of_a(range=[-5, 1000]), []),
        (("x", np.array([1, 2], "f2")), of_a(range=[-1e300, 1e300]), []),
        (
            ("x", np.array([np.inf], "f2")),
            of_a(range=[0, 10**5]),
            ["a at x index 0: 1 value outside the range 0 to 100000: inf"],
        ),
        ((("t", "x"), [[1, 2, np.nan]]), of_a(max_missing=1 / 3), []),
        ((("t", "x"), np.empty((0, 3))), of_a(range=[0, 1], max_missing=0), []),
        ((("t", "x"), np.empty((3, 0))), of_a(max_missing=0.5), ["a: its steps have no cells at all"]),
        (
            ("x", np.array(["a", ""], object)),
            of_a(max_missing=0),
            ["a at x index 1: 100% missing, and none is allowed"],
        ),
        (("x", [1j, 2]), of_a(range=[0, 1]), ["a: it does not hold plain numbers, so it has no range"]),
        (
            ("x", pd.to_datetime(["2025"])),
            of_a(range=[0, 1]),
            ["a: it does not hold plain numbers, so it has no range"],
        ),
    ],
)
def test_other_kinds_of_array(repo, variable, checks, expected):
    assert found(repo, xr.Dataset({"a": variable}), checks) == expected


def test_paths_name_groups_and_a_near_miss_is_suggested(repo):
    checks = {
        "arrays": {"run/air": {"range": [180, 340]}, "air": {}},
        "dimensions": {"run/time": {"step": "1d"}, "time": {}},
    }
    assert found(repo, days(0, 1), checks, group="run") == [
        "air: there is no such array, though there is 'run/air'",
        "time: there is no such dimension, though there is 'run/time'",
    ]


def test_a_dimension_must_have_a_name(repo):
    commit(repo, {"image/zarr.json": array([2, 2])})
    [failure] = repo.check(checks={"dimensions": {"dim_0": {"min_length": 1}}}).failures
    assert failure.message == "dim_0: there is no such dimension, as no array names its dimensions"


DAYS_OF_360 = xr.date_range("2000-02-28", periods=5, calendar="360_day", use_cftime=True)
MID_MONTHS = pd.date_range("2024-11-01", periods=5, freq="MS") + pd.Timedelta(days=15)


@pytest.mark.parametrize(
    ("labels", "step", "place"),
    [
        (np.arange(5, dtype="u1") * 60, 60, "120"),
        (np.arange(5, dtype="u1")[::-1], 1, "2"),
        (np.arange(3595, 3600, dtype="f4") * np.float32(0.1), 0.1, "359.7"),
        (pd.date_range("2025-01-01", periods=5, freq="6h"), "6h", "2025-01-01 12:00:00"),
        (pd.to_timedelta(np.arange(5) * 3, "h"), "3h", "6:00:00"),
        (xr.Variable("t", np.arange(5) * 3, {"units": "hours"}), 3, "6"),
        (xr.Variable("t", np.arange(5) / 24 + 45_000, {"units": "days since 1900-01-01"}), "1h", "2023-03-17 02:00:00"),
        (DAYS_OF_360, "1d", "2000-02-30"),
        (MID_MONTHS, "1mo", "2025-01"),
        (xr.date_range("1850", periods=5, freq="YS", calendar="noleap", use_cftime=True), "1y", "1852-01"),
    ],
)
def test_a_step_holds_for_every_kind_of_label(repo, labels, step, place):
    assert of_labels(repo, labels, step=step) == []
    [message] = of_labels(repo, labels[[0, 1, 3, 4]], step=step)
    assert message.startswith(f"t at {place}: 1 step missing between")


@pytest.mark.parametrize(
    ("labels", "step", "expected"),
    [
        ([1, 2, 2, 3], 1, "t at 2: it comes after 2, and the step must be 1"),
        ([1, 2, 3, 2], 1, "t at 2: it comes after 3, and the step must be 1"),
        ([2, 4, 7], 2, "t at 7: it comes after 4, and the step must be 2"),
        ([1, np.nan, 3], 1, "t: 1 step with no value, the first at index 1"),
        ([1, 2], "1d", "t: its values are not times, so its step must be a number"),
        ([1, 2], "1mo", "t: its values are not dates, so its step cannot be 1mo"),
        (MID_MONTHS, 1, 't: its values are times, so its step must be a time too, such as "6h"'),
        (np.array(["a", "b"], object), 1, "t: its values are neither numbers nor times, so they have no step"),
    ],
)
def test_labels_that_are_out_of_step_in_other_ways(repo, labels, step, expected):
    assert of_labels(repo, labels, step=step) == [expected]


def test_a_dimension_with_no_labels_has_a_length_and_no_step(repo):
    assert found(repo, xr.Dataset({"a": ("t", [1, 2])}), {"dimensions": {"t": {"min_length": 3, "step": 1}}}) == [
        "t: 2 steps, and there must be at least 3",
        "t: it has no coordinate to check",
    ]


def test_only_check_looks_at_the_age(repo):
    now = pd.Timestamp(datetime.now(UTC).replace(tzinfo=None, microsecond=0))
    assert of_labels(repo, [now - pd.Timedelta(hours=47), now - pd.Timedelta(days=9)], max_age="2d") == []
    [message] = of_labels(repo, [now - pd.Timedelta(days=3)], max_age="2d")
    assert message.endswith("the newest step is 3 days old, and at most 2d is allowed")
    repo.protect("main", {"dimensions": {"t": {"max_age": "2d"}}})
    assert "it has no steps" in of_labels(repo, pd.DatetimeIndex([now])[:0], max_age="2d")[0]
    assert "have no age" in of_labels(repo, DAYS_OF_360, max_age="2d")[0]
    assert [failure.check for failure in repo.check().failures] == ["max_age"]


def test_what_cannot_be_decoded_fails_at_its_own_steps(guarded):
    assert refused(guarded, lambda: commit(guarded, {"air/c/2/0": b"junk", "air/c/3/0": None, "air/c/4/0": b"junk"}))[
        0
    ] == ("air at 2025-03-04: 50% missing, and at most 10% is allowed")
    messages = refused(
        guarded, lambda: commit(guarded, {f"air/c/{day}/0": b"junk" for day in (2, 3)} | {"time/c/0": b"junk"})
    )
    assert messages[0].startswith("air at time index 2 to 3: it cannot be read.")
    assert messages[1].startswith("time: it cannot be checked.") and len(messages) == 2


@pytest.mark.parametrize(
    "fields", [{"chunk_key_encoding": {"name": "hashed"}}, {"codecs": [{"name": "unheard-of"}]}, {"shape": [10**12]}]
)
def test_an_array_that_cannot_be_gone_through_fails_and_is_not_skipped(repo, fields):
    commit(repo, {"a/zarr.json": array(fields.pop("shape", [2]), **fields)})
    [failure] = repo.check(checks=of_a(max_missing=0.5)).failures
    assert (failure.path, failure.check) == ("a", "readable")


@pytest.fixture
def referring(tmp_path):
    """A protected repository of references to daily files. It is open with nothing allowed."""
    (tmp_path / "in").mkdir()
    for day in range(9):
        days(day, value=np.nan if day == 8 else 280).to_netcdf(tmp_path / "in" / f"{day}.nc")
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path / "in"])
    with repo.transaction(message="Import") as store:
        txstore.import_files([tmp_path / "in" / f"{day}.nc" for day in range(7)], store, along="time")
    repo.protect("main", CHECKS)
    return reopened(repo)


def test_the_files_that_an_import_names_are_read_by_its_checks_and_by_nothing_else(referring, tmp_path):
    def run(day):
        with referring.transaction(message="Import") as store:
            txstore.import_files(tmp_path / "in" / f"{day}.nc", store, along="time")

    run(7)
    assert refused(referring, lambda: run(8)) == nan_at(8)
    assert not referring.allows(tmp_path / "in" / "7.nc")
    [failure] = referring.check().failures
    assert failure.message.startswith("air at 2025-03-01 to 2025-03-08: it cannot be read.")
    assert f"allow_virtual=['{(tmp_path / 'in').as_uri()}/']" in failure.message


def test_a_source_that_is_not_allowed_missing_or_changed_fails(referring, tmp_path):
    allowing = reopened(referring, allow_virtual=[tmp_path / "in"])
    allowing.create_branch("side")
    with allowing.transaction("side", message="Import") as store:
        txstore.import_files(tmp_path / "in" / "7.nc", store, along="time")
    [message] = refused(referring, lambda: referring.merge_branch("side", into="main"))
    assert message.startswith("air at 2025-03-08: it cannot be read.") and "outside the allowed prefixes" in message

    assert allowing.check("side").ok
    (tmp_path / "in" / "7.nc").unlink()
    days(2, 3).to_netcdf(tmp_path / "in" / "2.nc")
    changed, missing = (failure.message for failure in allowing.check("side").failures)
    assert "at 2025-03-03" in changed and "has changed" in changed
    assert "at 2025-03-08" in missing and "is missing" in missing
    assert refused(allowing, lambda: allowing.merge_branch("side", into="main")) == [missing]


def test_a_push_reads_new_references_where_it_rewrites_them_to(referring, tmp_path):
    copies, public = shutil.copytree(tmp_path / "in", tmp_path / "copies"), tmp_path / "public"
    rewrite = {tmp_path / "in": copies}
    referring.push(public, rewrite=rewrite)
    receiver = txstore.Repository.open(public, allow_virtual=[copies])
    receiver.protect("main", CHECKS)
    referring.unprotect("main")

    def push(day):
        with referring.transaction(message="Import") as store:
            txstore.import_files(tmp_path / "in" / f"{day}.nc", store, along="time")
        referring.push(public, rewrite=rewrite)

    push(7)
    assert refused(receiver, lambda: push(8)) == nan_at(8)


def test_a_check_gives_up_on_an_array_that_is_mostly_unreadable(repo):
    session = repo.writable_session()
    zarr.create_array(session.store, name="a", shape=(5000, 2), chunks=(1, 2), dtype="f4")
    session.set_chunks("a", coords=[[step, 0] for step in range(5000)], values=[b"junk"] * 5000)
    session.commit("Junk")
    first, *_, last = repo.check(checks=of_a(range=[0, 1])).failures
    assert first.message.startswith("a at dim_0 index 0 to ")
    assert last.message == "a: the check stopped there, so more may be wrong"
