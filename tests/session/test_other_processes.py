"""Forks, and pickled copies of a store. Pickling stands in for the journey; real workers are in the xarray tests."""

import pickle
from datetime import timedelta

import pytest

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import array, commit, contents, get, noise, put, stored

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


def test_a_fork_cannot_commit_or_go_to_another_session(repo, session):
    fork = from_worker(session.fork(), {"a/c/1": b"one"})
    with pytest.raises(txstore.TxstoreError, match="Merge it"):
        fork.commit("From the worker")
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
