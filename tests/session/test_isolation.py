"""Serializable sessions, and run_transaction."""

import asyncio
from unittest.mock import Mock

import pytest

import txstore
from tests.support.keys import GROUP, array, commit, get, put, stored
from txstore._log.log import Log


@pytest.fixture
def repo(repo):
    commit(repo, {"zarr.json": GROUP, "a/zarr.json": array([4]), "a/c/0": b"1", "a/c/1": b"1"})
    return repo


async def children(session, folder):
    return [name async for name in session.store.list_dir(folder)]


READS = {
    "a chunk": (lambda session: get(session, "a/c/0"), {"a/c/0": b"2"}, {"a/c/1": b"2"}),
    "an absent chunk": (lambda session: get(session, "a/c/2"), {"a/c/2": b"2"}, {"a/c/3": b"2"}),
    "an absent key": (lambda session: get(session, "lock"), {"lock": b""}, {"other": b""}),
    "metadata": (lambda session: get(session, "a/zarr.json"), {"a/zarr.json": array([5])}, {"a/c/1": b"2"}),
    "a folder": (lambda session: asyncio.run(children(session, "")), {"b/zarr.json": GROUP}, {"a/c/3": b"2"}),
    "a listing": (lambda session: list(session.list_keys("a/c/")), {"a/c/1": None}, {"a/c/1": b"2"}),
    "a cleared folder": (lambda session: session.store.delete_dir_sync("out"), {"out/new": b""}, {"outside": b""}),
    "references": (lambda session: session.references("a").read_all(), {"a/c/1": b"2"}, {"other": b""}),
}


@pytest.mark.parametrize("case", READS)
def test_a_serializable_session_conflicts_only_if_what_it_read_has_changed(repo, case):
    read, relevant, irrelevant = READS[case]

    def attempt(meanwhile):
        session = repo.writable_session(serializable=True)
        read(session)
        commit(repo, meanwhile)
        put(session, {"a/result": b"derived"}).commit("Derive", on_conflict="ours")

    attempt(irrelevant)
    with pytest.raises(txstore.ConflictError, match="this session (read|listed)"):
        attempt(relevant)


def test_write_skew_is_possible_by_default_and_ruled_out_when_serializable(repo):
    def race(serializable):
        first, second = (repo.writable_session(serializable=serializable) for _ in range(2))
        put(first, {"a/c/0": get(first, "a/c/1") + b"+"})
        put(second, {"a/c/1": get(second, "a/c/0") + b"+"})
        first.commit("First")
        second.commit("Second")

    race(serializable=False)
    with pytest.raises(txstore.ConflictError):
        race(serializable=True)


def test_what_a_fork_read_counts_too(repo):
    session = repo.writable_session(serializable=True)
    fork = session.fork()
    session.merge(put(fork, {"a/c/2": get(fork, "a/c/0")}))
    commit(repo, {"a/c/0": b"2"})
    with pytest.raises(txstore.ConflictError):
        session.commit("Derive")


def test_run_transaction_does_the_work_again_on_the_new_tip(repo):
    seen = []

    def work(store):
        seen.append(get(store.session, "a/c/0"))
        if len(seen) == 1:
            commit(repo, {"a/c/0": b"2"})
        put(store.session, {"a/c/3": seen[-1]})

    assert repo.run_transaction("main", work, message="Copy") == repo.lookup_branch("main")
    assert (seen, stored(repo)["a/c/3"]) == ([b"1", b"2"], b"2")


@pytest.mark.parametrize("error", [ZeroDivisionError(), txstore.ConflictError("The work's own")])
def test_an_error_in_the_work_is_not_retried_and_commits_nothing(repo, error):
    before = stored(repo)

    def work(store):
        put(store.session, {"a/c/3": b"half done"})
        raise error

    with pytest.raises(type(error)):
        repo.run_transaction("main", work, message="Fail")
    with pytest.raises(type(error)), repo.transaction("main", message="Fail") as store:
        work(store)
    assert stored(repo) == before


def test_the_first_read_after_an_interrupted_commit_that_had_landed_counts(repo, monkeypatch):
    session = put(repo.writable_session(serializable=True), {"first": b""})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Log, "_landed", Mock(side_effect=KeyboardInterrupt))
        session.commit("Lands")
    put(session, {"derived": get(session, "a/c/0")})
    commit(repo, {"a/c/0": b"2"})
    with pytest.raises(txstore.ConflictError, match="a/c/0"):
        session.commit("Derive")
