"""Protecting, checking and coverage on the command line."""

import itertools
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.support.weather import days, nan_at, write


@pytest.fixture
def protected(run, repo):
    write(repo, days(*range(7)))
    Path("checks.toml").write_text('[arrays.air]\nmax_missing = 0.1\n[dimensions.time]\nstep = "1d"\nmin_length = 5\n')
    assert run("protect repo main --checks checks.toml") == "main is protected, with checks of air and time.\n"
    return repo


def test_protection_is_listed_logged_and_lifted(run, protected):
    run("branch create repo side")
    assert run("protect repo side") == "side is protected, with no checks.\n"
    assert [run("unprotect repo side") for _ in range(2)] == [
        "side is no longer protected.\n",
        "side was not protected.\n",
    ]
    assert ["(protected)" in line for line in run("branch list repo").splitlines()] == [True, False]
    assert [each["protected"] for each in run("branch list repo --json")] == [True, False]
    lines = [line.split()[3:] for line in run("reflog repo -n 4").splitlines()]
    assert (lines[0], " ".join(lines[3])) == (["unprotect", "side"], "protect main with checks of air and time")
    assert "lift the protection with `txstore unprotect`" in run("branch reset repo main main~1", 1)


def test_every_command_that_commits_is_checked(run, protected):
    tip = protected.lookup_branch("main")
    days(7, value=np.nan).to_netcdf("bad.nc")
    days(7, value=np.nan).to_zarr("bad.zarr", consolidated=False)
    run("checkout repo work.zarr")
    zarr.open_array("work.zarr/air")[6] = np.nan
    assert nan_at(7)[0] in run("import repo bad.nc --along time", 1)
    assert nan_at(7)[0] in run("import repo bad.zarr --along time", 1)
    assert nan_at(6)[0] in run("commit repo work.zarr", 1)
    assert "time: 1 step, and there must be at least 5" in run("commit repo bad.zarr --replace", 1)
    for dry_run in ("", "--dry-run"):
        assert "there must be at least 5" in run(f"trim repo --dim time --before 2026-01-01 {dry_run}", 1)
    assert protected.lookup_branch("main") == tip

    zarr.open_array("work.zarr/air")[6] = 285
    run("commit repo work.zarr")
    days(7).to_netcdf("good.nc", encoding={"air": {"chunksizes": (1, 5)}})
    run("import repo good.nc --along time")
    run("import repo good.nc --along time --group files")
    Path("checks.toml").write_text('[arrays."files/air"]\nrange = [180, 340]\n')
    run("protect repo main --checks checks.toml --allow .")
    assert "pass --allow file://" in run("check repo", 1) and "allow_virtual" not in run("check repo", 1)
    assert run("check repo --allow .").endswith(": no failures\n")


def test_check_has_an_exit_status_and_json(run, protected):
    run("branch create repo side")
    tip = write(protected, days(7, value=np.nan), "side")
    assert run("check repo side", 1).splitlines() == [
        *nan_at(7),
        f"Ran the checks of main on side at {tip[:10]}: 1 failure",
    ]
    assert run("check repo side --changes-only --json", 1) == {
        "ok": False,
        "failures": [{"path": "air", "check": "max_missing", "message": nan_at(7)[0]}],
        "snapshot_id": tip,
        "branch": "main",
    }
    assert run("check repo --checks checks.toml --json")["ok"]
    assert "There are no checks on 'side'" in run("check repo -b side", 1)
    assert nan_at(7)[0] in run("protect repo side --checks checks.toml", 1)


def test_names_in_failures_stay_text(run, protected):
    Path("odd.toml").write_text('[arrays."\\u001b[31m"]\n')
    for line in ("check repo --checks odd.toml", "protect repo main --checks odd.toml"):
        assert "\\x1b[31m: there is no such array" in run(line, 1)


def test_coverage_lists_gaps_by_label_and_the_age_of_the_newest(run, repo):
    today = pd.Timestamp(datetime.now(UTC).replace(tzinfo=None, microsecond=0))
    runs = today - pd.to_timedelta([9, 8, 7, 4, 3], "D")
    values = np.ones((5, 3, 2, 4))
    values[0], values[1, 1:, 1], values[4, 2, :, :2] = np.nan, np.nan, np.nan
    labels = {"run": runs, "step": pd.to_timedelta([0, 6, 12], "h"), "number": [1, 2]}
    data = xr.Dataset({"t2m": ((*labels, "x"), values), "count": ("run", [1, 1, 0, 0, 1])}, labels)
    with repo.transaction(message="Write") as store:
        data.to_zarr(store, consolidated=False, encoding={"t2m": {"chunks": (1, 1, 1, 2)}, "count": {"chunks": (2,)}})

    def day(number):
        return str(today - pd.Timedelta(days=number)).removesuffix(" 00:00:00")

    assert [" ".join(line.split()) for line in run("coverage repo --along run,step --along number").splitlines()] == [
        "/count has 2 of 3 chunks, along run",
        f"newest {day(3)}, 3 days old",
        f"missing {day(7)} to {day(4)}",
        "note Its fill value is a number, and a chunk that holds only that is not stored. These may be data.",
        "note 2 steps of run share a chunk, and a gap within one does not show here.",
        "/t2m has 42 of 60 chunks, along run, step, number",
        f"newest {day(3)}, 3 days old",
        f"newest complete {day(4)}, 4 days old",
        f"missing {day(9)}",
        f"missing {day(8)}, step 6:00:00 to 12:00:00, number 2",
        f"incomplete {day(3)}, step 12:00:00: 50% of the chunks",
        "/run skips 2 steps of 1d",
        f"missing {day(6)} to {day(5)}",
        "This goes by chunks. A check of max_missing finds missing values within them.",
    ]
    report = run("coverage repo --along number,run --json")
    assert report["arrays"]["t2m"]["gaps"][0]["labels"] == {"number": [1, 1], "run": [day(9), day(9)]}
    assert 0 <= report["arrays"]["t2m"]["newest"]["age"] - 3 * 86_400 < 600
    skipped = [{"first": day(6), "last": day(5), "steps": 2}]
    assert report["coordinates"] == {"run": {"step": "1d", "skipped": skipped, "is_uneven": False}}
    assert "They have run, step, number and x" in run("coverage repo --along lead", 1)


def test_coverage_of_months_many_gaps_and_nothing(run, repo):
    assert run("coverage repo") == "There are no data variables in main.\n"
    months = xr.date_range("1850", periods=100, freq="MS", calendar="noleap", use_cftime=True).delete(3)
    data = xr.Dataset({"tas": ("time", np.where(np.arange(99) % 2, np.nan, 1))}, {"time": months})
    with repo.transaction(message="Write") as store:
        data.to_zarr(store, consolidated=False, encoding={"tas": {"chunks": (1,)}})
    lines = [" ".join(line.split()) for line in run("coverage repo").splitlines()]
    assert lines[1] == "newest 1858-04-01"
    assert lines[-4:-1] == [
        "and 29 more, which `txstore coverage --json` lists",
        "/time skips 1 step of 1mo",
        "missing 1850-04",
    ]
    assert len(run("coverage repo --json")["arrays"]["tas"]["gaps"]) == 49


JANUARY = list(pd.date_range("2025-01-01", periods=20).delete([9, 10]))
HOLE, UNEVEN = "missing 2025-01-10 to 2025-01-11", "note Where its steps have no usual spacing"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([*JANUARY[1:], JANUARY[0], JANUARY[3], pd.NaT], ["/t skips 2 steps of 1d", HOLE]),
        ([*JANUARY[:9], JANUARY[9] + pd.Timedelta(hours=1), *JANUARY[10:]], ["/t skips 2 steps of 1d", HOLE, UNEVEN]),
        (pd.date_range("2020", periods=9, freq="QS").delete(2), ["/t skips 1 step of 3mo", "missing 2020-07"]),
        (pd.to_timedelta([0, 6, 12, 24, 30, 36], "h"), ["/t skips 1 step of 6h", "missing 18:00:00"]),
        ([0, 1, 2, 4], ["/t skips 1 step of 1", "missing 3"]),
        (np.array([0.1, 0.2, 0.3, 0.5], "f4"), ["/t skips 1 step of 0.1", "missing 0.4"]),
        (np.array([0, 1, 2, 4]) * 0.28125, ["/t skips 1 step of 0.2812", "missing 0.84375"]),
        ([0, 1, 2, 3, 6, 9], ["/t is not evenly spaced", UNEVEN]),
        ([1000, 925, 700, 200], ["/t is not evenly spaced", UNEVEN]),
        (np.arange(90, -90, -1 / 3, dtype="f8"), []),
        (np.array(["a", "b", "d"], object), []),
    ],
)
def test_coverage_names_the_labels_that_are_left_out(run, repo, labels, expected):
    with repo.transaction(message="Write") as store:
        xr.Dataset({"a": ("t", np.ones(len(labels)))}, {"t": labels}).to_zarr(store, consolidated=False)
    lines = [" ".join(line.split()).partition(",")[0] for line in run("coverage repo").splitlines()[:-1]]
    assert list(itertools.dropwhile(lambda line: not line.startswith("/t"), lines)) == expected
