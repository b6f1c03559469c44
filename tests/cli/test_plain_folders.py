"""Committing a plain folder never undoes what came from elsewhere, unless that is asked for."""

import numpy as np
import pytest
import zarr

import txstore

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def folder(repo, run, tmp_path):
    group = zarr.create_group(tmp_path / "out.zarr")
    for name in "ab":
        group.create_array(name, data=np.array([1, 2, 3]), chunks=(1,))
    run("commit repo out.zarr")
    return group


def stored(repo):
    group = zarr.open_group(repo.readonly_session().store, mode="r")
    return {name: array[:].tolist() for name, array in group.arrays()} | dict(group.attrs)


COLLEAGUES = {
    "corrects a value": lambda group: group["a"].__setitem__(0, 9),
    "blanks a value": lambda group: group["a"].__setitem__(0, 0),
    "appends": lambda group: group["a"].append([4]),
    "adds an array": lambda group: group.create_array("c", data=np.array([5])),
    "deletes an array": lambda group: group.__delitem__("a"),
    "adds an attribute": lambda group: group.attrs.update(title="Theirs"),
}


@pytest.mark.parametrize("work", COLLEAGUES.values(), ids=COLLEAGUES)
def test_a_colleagues_work_is_undone_only_on_request(repo, run, folder, work):
    with repo.transaction(message="From a colleague") as store:
        work(zarr.open_group(store))
    theirs = stored(repo)
    folder["b"][2] = 7
    refusal = run("commit repo out.zarr", status=1)
    assert "From a colleague" in refusal and "--replace" in refusal and "checkout" in refusal
    assert stored(repo) == theirs
    run("commit repo out.zarr --replace")
    assert stored(repo) == {"a": [1, 2, 3], "b": [1, 2, 7]}


@pytest.mark.parametrize("work", COLLEAGUES.values(), ids=COLLEAGUES)
def test_a_folder_that_has_a_colleagues_work_too_is_committed(repo, run, folder, work):
    with repo.transaction(message="From a colleague") as store:
        work(zarr.open_group(store))
    work(folder)
    theirs = stored(repo)
    folder["b"][2] = 7
    run("commit repo out.zarr")
    assert stored(repo) == theirs | {"b": [1, 2, 7]}


def test_the_same_folder_is_committed_again_and_again_by_any_path(repo, run, folder, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out.zarr")
    for value, path in enumerate(["out.zarr", "./out.zarr/", tmp_path / "out.zarr", "link"], 10):
        folder["a"][0] = value
        run(f"commit repo {path}")
        assert stored(repo)["a"][0] == value
    assert tmp_path.name not in repr(repo.lookup_snapshot("main").metadata)


def test_another_folder_is_from_elsewhere_even_if_it_is_an_export(repo, run, folder, tmp_path):
    txstore.export_zarr(repo.readonly_session().store, tmp_path / "copy.zarr")
    folder["a"][0] = 9
    run("commit repo out.zarr")
    assert "--replace" in run("commit repo copy.zarr", status=1)
    assert stored(repo)["a"][0] == 9


def test_a_correction_by_an_amend_is_from_elsewhere(repo, run, folder):
    session = repo.writable_session()
    zarr.open_array(session.store, path="a")[0] = 9
    session.amend()
    assert "--replace" in run("commit repo out.zarr", status=1)
    assert stored(repo)["a"] == [9, 2, 3]


def test_another_users_folder_at_the_same_path_is_from_elsewhere(repo, run, folder, monkeypatch):
    del folder["a"]
    monkeypatch.setenv("TXSTORE_AUTHOR", "another job")
    assert "--replace" in run("commit repo out.zarr", status=1)
    assert "a" in stored(repo)
