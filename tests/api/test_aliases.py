"""Code written for Icechunk runs."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller
from pathlib import Path

import pytest
import zarr

import txstore

MEMBERS = [f"{verb}_{kind}" for verb in ("new", "deleted", "updated") for kind in ("arrays", "groups")]


def seen(diff):
    return {name: getattr(diff, name) for name in [*MEMBERS, "updated_chunks", "moved_nodes"]}, diff.is_empty()


def program(repo, session_for_moves):
    """Uses only Icechunk's names, and returns all that it saw."""
    session = repo.writable_session(branch="main")
    diffs = [seen(session.status())]
    root = zarr.group(session.store)
    for name in ("g/a", "replaced", "h/gone"):
        root.create_array(name, shape=(4,), chunks=(1,), dtype="i4")[:] = 1
    root.create_array("scalar", shape=(), dtype="i4")[()] = 3
    diffs.append(seen(session.status()))
    first = session.commit("First")
    repo.create_tag(tag="v1", snapshot_id=first)
    repo.create_branch(branch="dev", snapshot_id=first)

    session = repo.writable_session(branch="dev")
    root = zarr.open_group(session.store)
    root["g/a"][1:3] = [5, 0]
    root.attrs["title"] = root["scalar"].attrs["title"] = "new"
    del root["h"]
    root.create_array("replaced", shape=(3,), chunks=(1,), dtype="f4", overwrite=True)[1] = 2
    diffs.append(seen(session.status()))
    second = session.commit("Second")
    session = session_for_moves("dev")
    session.move(from_path="/g", to_path="/k")
    third = session.commit("Third")
    diffs.append(seen(repo.diff(from_tag="v1", to_snapshot_id=second)))
    diffs.append(seen(repo.diff(from_snapshot_id=second, to_branch="dev")))
    diffs.append(seen(repo.diff(from_branch="main", to_branch="dev", to_tag=None)))

    assert repo.lookup_snapshot(snapshot_id=third).parent_id == second
    assert list(repo.ancestry(branch="dev"))[-1].parent_id is None
    repo.reset_branch(branch="main", snapshot_id=third, from_snapshot_id=first)
    assert (repo.lookup_branch(branch="main"), repo.lookup_tag(tag="v1")) == (third, first)
    repo.delete_branch(branch="dev")
    repo.delete_tag(tag="v1")
    assert (repo.list_branches(), repo.list_tags()) == ({"main"}, set())

    session = repo.writable_session(branch="main")
    session.shift_array(array_path="/k/a", chunk_offset=(-1,))
    return diffs, zarr.open_array(session.store, path="k/a")[:3].tolist()


def test_a_ported_program_runs(repo):
    diffs, shifted = program(repo, repo.writable_session)
    assert [is_empty for _, is_empty in diffs] == [True] + [False] * 5
    assert diffs[-1][0] == {
        "new_arrays": {"/replaced"},
        "new_groups": set(),
        "deleted_arrays": {"/replaced", "/h/gone"},
        "deleted_groups": {"/h"},
        "updated_arrays": {"/scalar"},
        "updated_groups": {"/"},
        "updated_chunks": {"/k/a": [[1], [2]], "/replaced": [[1]]},
        "moved_nodes": [("/g", "/k"), ("/g/a", "/k/a")],
    }
    assert shifted == [5, 0, 1]


def test_it_sees_what_it_does_in_icechunk(repo):
    icechunk = pytest.importorskip("icechunk")
    theirs = icechunk.Repository.create(icechunk.in_memory_storage())
    assert program(repo, repo.writable_session) == program(theirs, theirs.rearrange_session)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (methodcaller("create_branch", "a", branch="b"), "only one of name and branch"),
        (methodcaller("create_tag", "a", "main", snapshot_id="main"), "only one of rev and snapshot_id"),
        (methodcaller("create_tag", snapshot_id="main"), "Give name or tag"),
        (methodcaller("reset_branch", "main"), "Give rev or snapshot_id"),
        (methodcaller("diff", "main", from_tag="a"), "only one of from_rev and from_tag"),
        (methodcaller("diff", "main"), "Give to_rev or to_branch"),
    ],
)
def test_an_argument_is_given_exactly_once(repo, call, message):
    with pytest.raises(TypeError, match=message) as caught:
        call(repo)
    assert isinstance(caught.value, txstore.TxstoreError)


def test_a_mistake_is_not_taken_for_main(repo):
    for call in (
        methodcaller("create_tag", "v1", snapshot_id=None),
        methodcaller("diff", None, "main"),
        methodcaller("diff", from_tag="main", to_branch="main"),
    ):
        with pytest.raises(txstore.NotFoundError):
            call(repo)


def test_a_repository_works_in_another_process(tmp_path):
    repo = txstore.Repository.create(tmp_path / "repo", allow_virtual=[tmp_path / "archive"])
    assert pickle.loads(pickle.dumps(repo)).url == repo.url
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(txstore.Repository.create_tag, repo, "v1").result()
        assert pool.submit(txstore.Repository.allows, repo, tmp_path / "archive/a.nc").result()
    assert repo.list_tags() == {"v1"}


def test_the_guide_names_what_icechunk_has_besides():
    icechunk = pytest.importorskip("icechunk")
    guide = (Path(__file__).parents[2] / "docs/reference/migrating.md").read_text()
    described = ("_async", "metadata", "status", "feature_flag", "inspect_", "spec_version", "list_manifest_files")
    for name in ("Repository", "Session", "Diff", "SnapshotInfo"):
        ours = {*dir(getattr(txstore, name)), *getattr(getattr(txstore, name), "__dataclass_fields__", ())}
        lacking = [member for member in dir(getattr(icechunk, name)) if member[0] != "_" and member not in ours]
        assert [each for each in lacking if f"`{each}" not in guide and not any(w in each for w in described)] == []
