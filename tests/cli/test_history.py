"""Comparing, merging, reverting and restoring commits."""

import pytest
import zarr

import txstore
from tests.support.archive import weather

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "error:Object at")


@pytest.fixture
def repo(repo):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w", encoding={"air": {"chunks": (1, 2, 3)}})
    return repo


def edit(repo, day, value, branch="main"):
    with repo.transaction(branch, message=f"Day {day}") as store:
        zarr.open_array(store, path="w/air")[day] = value


def days(repo):
    return zarr.open_array(repo.readonly_session().store, path="w/air")[:, 0, 0].tolist()


def test_a_diff_of_values(repo, run):
    with repo.transaction(message="Rechunk") as store:
        txstore.to_store(weather(), store, group="w", mode="w", encoding={"air": {"chunks": (4, 1, 1)}})
    assert "/w/air: every value is the same" in run("diff repo main~1 main --values --exit-code")
    run("diff repo main~1 main --exit-code", status=1)
    with repo.transaction(message="Edit") as store:
        zarr.open_array(store, path="w/air")[1, 0, 0] = 253
        zarr.open_array(store, path="w/air").attrs["units"] = "kelvin"
    shown = " ".join(run("diff repo main~2 main --values --exit-code", status=1).split())
    assert '/w/air units: "K" -> "kelvin"' in shown
    assert "cells changed 1 largest difference 2 mean difference 2 along time 2020-01-02 along lat 10" in shown
    found = run("diff repo main~1 main --values --json")["values"]["w/air"]
    assert (found["max_difference"], found["region"]["time"]) == (2, ["2020-01-02"] * 2)


@pytest.mark.parametrize(("flag", "parents"), [("--squash", 1), ("--no-ff", 2)])
def test_a_batch_lands_as_one_commit(repo, run, flag, parents):
    repo.create_branch("batch")
    edit(repo, 0, 1, "batch")
    edit(repo, 1, 2, "batch")
    run(f"merge repo batch {flag}")
    assert (len(repo.lookup_snapshot("main").parent_ids), days(repo)) == (parents, [1, 2, 252, 253])
    assert "already has" in run(f"merge repo batch {flag}")
    run("revert repo main")
    assert days(repo) == [250, 251, 252, 253]


def test_history_by_path(repo, run):
    edit(repo, 0, 1)
    assert [each["message"] for each in run("log repo --path w/lat --all --json")] == ["Weather"]
    assert "1 chunk changed" in run("restore repo main~1 w/air")
    assert days(repo)[0] == 250
    assert "already has" in run("restore repo main~2 w/air")
    assert "no array or group there" in run("restore repo main~2 w/rain", status=1)
    assert [each["path"] for each in run("ls repo --depth 1 --json")] == ["", "w"]
