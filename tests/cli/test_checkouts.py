"""Checking out a folder, and committing its edits."""

import shutil
from datetime import UTC, datetime

import pytest
import xarray as xr
import zarr

import txstore
from tests.cli.test_history import days, edit
from tests.support.archive import weather

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "error:Object at")


@pytest.fixture
def repo(repo):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w", encoding={"air": {"chunks": (1, 2, 3)}})
    return repo


@pytest.mark.parametrize("group", ["", "w"])
def test_a_checkout_commits_only_its_edits_again_and_again(repo, run, tmp_path, group):
    run(f"checkout repo work --group '{group}'")
    folder = tmp_path / "work" / ("" if group else "w")
    assert "Nothing changed" in run("commit repo work")
    with repo.transaction(message="A colleague") as store:
        txstore.to_store(weather(4, 1), store, group="w", along="time")
        zarr.create_array(store, name="w/theirs", shape=(), dtype="i4")
    xr.open_zarr(folder, consolidated=False)
    zarr.open_array(folder / "air")[0] = 1
    zarr.consolidate_metadata(folder)
    assert "Brought others' commits" in run("commit repo work")
    assert days(repo) == zarr.open_group(folder)["air"][:, 0, 0].tolist() == [1, 251, 252, 253, 254]

    edit(repo, 2, 3)
    zarr.open_array(folder / "air")[0] = 2
    shutil.rmtree(folder / "lon")
    assert "Removed what the folder lacks: /w/lon" in run("commit repo work")
    assert days(repo) == [2, 251, 3, 253, 254]
    assert [node.path for node in repo.readonly_session().nodes("w")] == ["w", "w/air", "w/lat", "w/theirs", "w/time"]
    assert not [key for key in repo.readonly_session().list_keys() if "checkout" in key]


def test_edits_to_one_chunk_conflict(repo, run, tmp_path):
    run("checkout repo work")
    edit(repo, 0, 1)
    zarr.open_array(tmp_path / "work/w/air")[:2] = 2
    assert "--on-conflict" in run("commit repo work", status=1)
    run("commit repo work --on-conflict theirs")
    assert days(repo)[:2] == zarr.open_array(tmp_path / "work/w/air")[:2, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize("fate", ["moved", "saved whole"])
def test_a_checkout_keeps_its_base_and_branch(repo, run, tmp_path, fate):
    repo.create_branch("fix")
    run("checkout repo work --rev fix --group w")
    edit(repo, 3, 9, "fix")
    if fate == "moved":
        zarr.open_array(tmp_path / "work/air")[0] = 1
        (tmp_path / "work").rename(tmp_path / "moved")
    else:
        data = xr.load_dataset(tmp_path / "work", engine="zarr", consolidated=False)
        data.air[0] = 1
        data.to_zarr(tmp_path / "work", mode="w")
    assert "fix is now at" in run(f"commit repo {'moved' if fate == 'moved' else 'work'}")
    repo.merge_branch("fix", into="main")
    assert days(repo) == [1, 251, 252, 9]


def test_references_stay_references(repo, run, tmp_path):
    weather().to_netcdf(tmp_path / "a.nc")
    run("import repo a.nc --group v --along time")
    run("checkout repo work --allow .")
    zarr.open_array(tmp_path / "work/v/air")[0] = 1
    assert run("commit repo work --json")["keys_written"] == 1
    assert repo.readonly_session().chunk_stats("v/air").virtual == 3
    assert "time/.imported/0" in " ".join(repo.readonly_session().list_keys())


def test_what_cannot_be_checked_out_or_committed(repo, run, tmp_path):
    run("checkout repo work")
    assert "not empty" in run("checkout repo work", status=1)
    assert "not in this repository" in run("commit other work --create", status=1)
    run("commit other work --plain")
    with repo.transaction(message="A colleague") as store:
        zarr.create_array(store, name="theirs", shape=(), dtype="i4")
    repo.expire_snapshots(datetime.now(UTC))
    assert "has expired" in run("commit repo work", status=1)
    run("export repo work --overwrite --group w")
    assert "--replace" in run("commit repo work", status=1)
    assert "Removed what the folder lacks" in run("commit repo work --replace")


def test_an_array_copied_from_another_checkout_does_not_redirect_the_commit(repo, run, tmp_path):
    repo.create_branch("trial")
    edit(repo, 0, 7, "trial")
    run("checkout repo trial --rev trial")
    run("checkout repo work")
    shutil.copytree(tmp_path / "trial/w/air", tmp_path / "work/w/air", dirs_exist_ok=True)
    assert "records of different checkouts" in " ".join(run("commit repo work", status=1).split())
    (tmp_path / "work/w/air/.checkout").unlink()
    run("commit repo work")
    assert days(repo) == [7, 251, 252, 253]


def test_a_misplaced_record_does_not_make_a_plain_folder(repo, run, tmp_path):
    run("checkout repo work")
    assert "top folder" in " ".join(run("commit repo work/w", status=1).split())
    (tmp_path / "work").rename(tmp_path / "moved")
    (tmp_path / "moved/w/air").rename(tmp_path / "moved/w/warmth")
    assert "move the record back" in " ".join(run("commit repo moved", status=1).split())
    (tmp_path / "moved/w/air").mkdir()
    (tmp_path / "moved/w/warmth/.checkout").rename(tmp_path / "moved/w/air/.checkout")
    assert "Removed what the folder lacks: /w/air" in run("commit repo moved")
    assert sorted(zarr.open_group(tmp_path / "moved/w")) == ["lat", "lon", "time", "warmth"]


def test_a_group_that_was_deleted_in_a_checkout_can_be_imported_again(repo, run, tmp_path):
    weather().to_netcdf(tmp_path / "a.nc")
    run("import repo a.nc --group v --along time")
    run("checkout repo work --allow .")
    shutil.rmtree(tmp_path / "work/v")
    run("commit repo work")
    assert not list(repo.readonly_session().list_keys("v/"))
    run("import repo a.nc --group v --along time")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_saving_a_checkout_whole_does_not_conflict_with_an_append(repo, run, tmp_path, zarr_format):
    with repo.transaction(message="By xarray") as store:
        encoding = {"air": {"chunks": (1, 2, 3)}}
        weather().to_zarr(store, mode="w", encoding=encoding, zarr_format=zarr_format, consolidated=False)
    run("checkout repo work")
    with repo.transaction(message="A colleague") as store:
        txstore.to_store(weather(4, 1), store, along="time")
    data = xr.load_dataset(tmp_path / "work", engine="zarr", consolidated=False)
    data.air[0] = 1
    data.to_zarr(tmp_path / "work", mode="w", zarr_format=zarr_format)
    run("commit repo work")
    assert xr.load_dataset(repo, engine="txstore").air[:, 0, 0].values.tolist() == [1, 251, 252, 253, 254]


def test_a_checkout_that_has_lost_its_record_is_not_taken_for_a_plain_folder(repo, run, tmp_path):
    run("checkout repo work --group w")
    assert "is a checkout" in run("export repo work --update", status=1)
    (tmp_path / "work").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/air")
    assert "lost its record" in run("commit repo moved", status=1)


def test_the_help_and_the_error_say_truly_that_ours_is_the_folder(repo, run, tmp_path):
    run("checkout repo work")
    edit(repo, 0, 1)
    zarr.open_array(tmp_path / "work/w/air")[0] = 2
    assert "keep the folder's (ours)" in " ".join(run("commit --help").split())
    assert "ours is what you are committing" in run("commit repo work", status=1)
    run("commit repo work --on-conflict ours")
    assert days(repo)[0] == 2


def test_a_checkout_of_a_deleted_branch_is_told_how_to_go_on(repo, run, tmp_path):
    repo.create_branch("curate")
    run("checkout repo work --rev curate")
    repo.delete_branch("curate")
    zarr.open_array(tmp_path / "work/w/air")[0] = 2
    advice = run("status repo work", status=1).split("`")[-2]
    run(advice.removeprefix("txstore ").replace("REPO", "repo"))
    run("commit repo work")
    assert repo.diff("main", "curate").values("w/air")


@pytest.mark.parametrize("mode", ["w", "r+"])
def test_a_checkout_that_was_sorted_conflicts_with_a_new_variable(repo, run, tmp_path, mode):
    table = xr.Dataset({"v": ("row", [3.0, 1, 2])})
    with repo.transaction(message="Begin") as store:
        txstore.to_store(table, store, mode="w")
    run("checkout repo work")
    table.sortby("v").to_zarr(tmp_path / "work", mode=mode, consolidated=False)
    with repo.transaction(message="Add") as store:
        txstore.to_store(table.rename(v="w"), store, mode="a")
    assert "has reordered or filtered it" in run("commit repo work -m Sort", status=1)
    assert xr.open_dataset(repo, engine="txstore").v.values.tolist() == [3, 1, 2]
