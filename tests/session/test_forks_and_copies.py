"""Forks, and pickled copies of a store. Pickling stands in for the journey; real workers are in the xarray tests."""

import pickle
from datetime import timedelta

import numpy as np
import pytest
import xarray as xr
import zarr
from dask.base import tokenize

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import GROUP, array, commit, contents, get, noise, put, stored
from txstore._storage.local import LocalStorage

ARRAY = {"a/zarr.json": array([8])}


def sent(value):
    return pickle.loads(pickle.dumps(value))


def from_worker(fork, values):
    return sent(put(sent(fork), values))


@pytest.fixture
def session(repo):
    """With uncommitted changes."""
    return put(repo.writable_session(), ARRAY | {"a/c/0": noise("first")})


def test_forks_see_uncommitted_changes_and_merge_into_one_commit(repo, session):
    fork = session.fork()
    assert get(sent(fork), "a/c/0") == noise("first")
    session.merge(from_worker(fork, {"a/c/0": None, "a/c/1": noise(1)}), from_worker(fork, {"a/c/2": b"two"}))
    session.commit("Merged")
    assert stored(reopened(repo)) == ARRAY | {"a/c/1": noise(1), "a/c/2": b"two"}


def test_merging_a_fork_again_is_harmless_even_after_a_newer_write_or_the_commit(repo, session):
    returned = from_worker(session.fork(), {"a/c/1": b"old"})
    session.merge(returned, sent(returned))
    put(session, {"a/c/1": b"new"}).merge(returned)
    session.commit("Merged")
    session.merge(returned)
    assert (get(session, "a/c/1"), session.has_uncommitted_changes) == (b"new", False)


def test_what_a_fork_inherited_never_overrides_a_newer_write(session):
    fork = session.fork()
    put(session, {"a/c/0": b"newer"}).merge(from_worker(fork, {"a/c/1": b"one"}))
    assert contents(session) == ARRAY | {"a/c/0": b"newer", "a/c/1": b"one"}


def test_forks_that_overlap_each_other_or_the_session_are_refused_together(session):
    fork = session.fork()
    before = contents(put(session, {"a/c/5": b"session"}))
    first, second, third = (from_worker(fork, {key: b"fork"}) for key in ("a/c/1", "a/c/1", "a/c/5"))
    for forks in [(first, second), (first, third)]:
        with pytest.raises(txstore.ConflictError):
            session.merge(*forks)
    assert contents(session) == before


def test_forks_merge_each_other_in_a_tree(session):
    fork = session.fork()
    leaves = [from_worker(fork, {f"a/c/{number}": noise(number)}) for number in range(4)]
    leaves[0].merge(leaves[1])
    leaves[2].merge(leaves[3])
    leaves[0].merge(sent(leaves[2]))
    session.merge(sent(leaves[0]))
    assert contents(session) == ARRAY | {f"a/c/{number}": noise(number) for number in range(4)}


def test_a_fork_of_a_fork_builds_on_its_changes(session):
    fork = put(session.fork(), {"b/zarr.json": array([4]), "b/c/0": b"outer"})
    inner = fork.fork()
    for key in ("b/c/0", "b/c/1"):
        fork.merge(from_worker(inner, {key: b"inner"}))
    with pytest.raises(txstore.ConflictError):
        fork.merge(from_worker(inner, {"b/c/1": b"again"}))
    session.merge(sent(fork))
    assert (get(session, "b/c/0"), get(session, "b/c/1")) == (b"inner", b"inner")


def test_a_fork_cannot_commit_or_go_to_a_session_on_another_snapshot(repo, session):
    fork = from_worker(session.fork(), {"a/c/1": b"one"})
    with pytest.raises(txstore.TxstoreError, match="Merge it"):
        fork.commit("From the worker")
    repo.writable_session().commit("Move on", allow_empty=True)
    with pytest.raises(txstore.TxstoreError, match="another session"):
        repo.writable_session().merge(fork)


def test_copies_of_a_store_and_its_original_see_each_others_writes(repo, session):
    one, other = (sent(session.store).session for _ in range(2))
    put(one, {"a/c/1": noise(1), "a/c/2": noise("old")})
    put(session, {"a/c/2": noise(2)})
    put(other, {"a/c/0": None, "a/c/3": get(other, "a/c/1"), "b/zarr.json": array([1]), "b/c/0": b"b"})
    expected = ARRAY | {
        "a/c/1": noise(1),
        "a/c/2": noise(2),
        "a/c/3": noise(1),
        "b/zarr.json": array([1]),
        "b/c/0": b"b",
    }
    assert contents(one) == contents(session) == expected
    session.commit("From copies")
    repo.garbage_collect(grace=timedelta(0))
    assert stored(reopened(repo)) == expected


@pytest.mark.parametrize("finish", [lambda session: session.commit("Done"), txstore.Session.discard_changes])
def test_a_straggler_raises_and_damages_nothing(repo, session, finish):
    copy = put(sent(session.store).session, {"a/c/1": noise("in time")})
    finish(session)
    before = stored(repo)
    with pytest.raises(txstore.SessionExpiredError, match="Wait for all writers"):
        put(copy, {"a/c/1": noise("late")})
    assert stored(reopened(repo)) == before


def test_collection_removes_what_an_abandoned_session_staged(repo, session):
    copy = put(sent(session.store).session, {"a/c/1": noise(1)})
    commit(repo, {"unrelated": b""})
    repo.garbage_collect(grace=timedelta(0))
    assert not any((folder_of(repo) / "staging").iterdir())
    assert not files(folder_of(repo), "chunks")
    for attempt in (lambda: get(copy, "a/c/2"), lambda: session.commit("Too late")):
        with pytest.raises(txstore.SessionExpiredError):
            attempt()


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_copy_of_a_serializable_or_in_memory_session_refuses_to_write(repo, in_memory):
    session = (
        txstore.Repository.create("memory://").writable_session()
        if in_memory
        else repo.writable_session(serializable=True)
    )
    with pytest.raises(txstore.TxstoreError, match="cannot write"):
        put(sent(session.store).session, {"key": b"value"})


def test_a_read_only_store_pickles_small_and_stays_pinned(repo, session):
    session.commit("First")
    pickled = pickle.dumps(repo.readonly_session().store)
    commit(repo, {"a/c/0": b"second"})
    assert len(pickled) < 1500
    assert get(pickle.loads(pickled).session, "a/c/0") == noise("first")


def test_an_array_that_was_replaced_through_a_copy_conflicts_as_any_replaced_array_does(repo, session):
    session.commit("Create")
    copy = sent(session.store)
    copy.delete_dir_sync("a")
    put(copy.session, ARRAY)
    commit(repo, {"a/c/3": b"meanwhile"})
    with pytest.raises(txstore.ConflictError, match="replaced"):
        session.commit("Replace")


def test_the_requests_of_a_task_do_not_grow_with_what_other_tasks_have_staged(repo, monkeypatch):
    dataset = xr.Dataset({"u": (("t", "x"), np.random.default_rng(0).random((30, 800)))}, attrs={"title": "Same"})
    session = repo.writable_session()
    dataset.chunk(t=1, x=200).to_zarr(sent(session.store), compute=False, consolidated=False)
    requests = []
    for verb in ("fetch", "stat", "create", "put", "list"):

        def counted(*arguments, real=getattr(LocalStorage, verb), **options):  # noqa: B008
            requests[-1] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(LocalStorage, verb, counted)
    for row in range(30):
        requests.append(0)
        region = {"t": slice(row, row + 1)}
        dataset.isel(region).to_zarr(sent(session.store), region=region, mode="a", consolidated=False)
    assert requests[-1] == requests[1] > 0
    session.commit("From tasks")
    assert xr.open_zarr(repo.readonly_session().store, consolidated=False).identical(dataset)


def test_small_staged_chunks_end_up_in_a_pack_and_large_ones_are_not_copied(repo):
    values = {f"a/c/{number}": noise(number, 5000 if number else 300_000) for number in range(8)}
    session = repo.writable_session()
    put(sent(session), ARRAY | values)
    session.commit("From a copy")
    repo.garbage_collect(grace=timedelta(0))
    assert [len(files(folder_of(repo), area)) for area in ("chunks", "staging")] == [1, 1]
    assert stored(reopened(repo)) == ARRAY | values


async def test_a_listing_shows_staged_keys_that_only_look_like_chunks(session):
    put(sent(session), {"results/1": b"", "a/c/3": b"", "2.5": b""})
    for folder, names in {"": ["2.5", "a", "results"], "a/c": ["0", "3"], "results": ["1"]}.items():
        assert [name async for name in sent(session.store).list_dir(folder)] == names


def test_dasks_token_changes_when_a_worker_writes(session):
    assert tokenize(session.store) == tokenize(session.store)
    copy = sent(session)
    before = tokenize(session.store)
    put(copy, {"a/c/1": b"new"})
    assert tokenize(session.store) != before


@pytest.mark.parametrize("staged", [False, True])
def test_an_array_that_is_replaced_by_a_group_key_by_key_leaves_no_index(session, staged):
    writer = sent(session) if staged else session
    put(writer, {"a/zarr.json": GROUP, "a/c/0": None, "a/x/zarr.json": array([1])})
    session.move("a/x", "a/y")
    assert [node.path for node in session.nodes("a")] == ["a", "a/y"]


def test_a_zarr_v2_array_that_was_replaced_through_a_copy_conflicts_too(repo):
    layout = {"name": "a", "shape": (4,), "chunks": (1,), "dtype": "i4", "zarr_format": 2, "attributes": {"x": 1}}
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, **layout)
    session = repo.writable_session()
    zarr.create_array(sent(session.store), overwrite=True, **layout)
    commit(repo, {"a/3": b"meanwhile"})
    with pytest.raises(txstore.ConflictError, match="replaced"):
        session.commit("Replace")
