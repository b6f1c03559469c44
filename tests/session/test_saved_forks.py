"""One commit from independent jobs."""

import pickle
import subprocess
import sys
from datetime import timedelta

import pytest

import txstore
from tests.support.keys import GROUP, array, commit, contents, noise, put

JOB = """
import pathlib, pickle, sys, txstore
from zarr.core.buffer.cpu import Buffer
url, way, number = sys.argv[1:]
if way == "forks":
    session = pickle.loads(pathlib.Path("fork").read_bytes())
else:
    session = txstore.Repository.open(url).writable_session("batch")
session.store.set_sync(f"a/c/{number}", Buffer.from_bytes(number.encode() * 1000))
if way == "forks":
    pathlib.Path(f"done-{number}").write_bytes(pickle.dumps(session))
else:
    session.commit(f"Job {number}")
"""


def saved(session, values):
    return pickle.dumps(put(pickle.loads(pickle.dumps(session.fork())), values))


def merged(session, *saved_forks):
    session.merge(*map(pickle.loads, saved_forks))
    return session


@pytest.fixture
def repo(repo):
    commit(repo, {"zarr.json": GROUP, "a/zarr.json": array([8])}, message="Start")
    return repo


@pytest.mark.slow
@pytest.mark.parametrize("way", ["staging", "forks"])
def test_eight_unrelated_processes_make_one_commit_that_one_revert_undoes(repo, tmp_path, way):
    start = contents(repo.readonly_session())
    repo.create_branch("batch")
    (tmp_path / "fork").write_bytes(pickle.dumps(repo.writable_session().fork()))
    jobs = [subprocess.Popen([sys.executable, "-c", JOB, repo.url, way, str(n)], cwd=tmp_path) for n in range(8)]
    assert [job.wait() for job in jobs] == [0] * 8
    repo = txstore.Repository.open(repo.url)
    if way == "staging":
        repo.merge_branch("batch", into="main", squash=True, message="Batch")
    else:
        merged(repo.writable_session(), *(path.read_bytes() for path in tmp_path.glob("done-*"))).commit("Batch")
    assert [each.message for each in repo.ancestry()][:2] == ["Batch", "Start"]
    assert contents(repo.readonly_session()) == start | {f"a/c/{n}": str(n).encode() * 1000 for n in range(8)}
    repo.revert("main", branch="main")
    assert contents(repo.readonly_session()) == start


def test_saved_forks_bring_what_their_session_had_not_committed(repo):
    first = put(repo.writable_session(), {"b/zarr.json": array([4]), "b/c/0": noise(0), "a/c/7": None})
    forks = [saved(first, {f"b/c/{number}": noise(-number)}) for number in (0, 1)]
    commit(repo, {"a/c/0": b"meanwhile"})
    with pytest.raises(txstore.TxstoreError, match="base=fork.snapshot_id"):
        merged(repo.writable_session(), *forks)
    later = repo.writable_session(base=first.snapshot_id)
    merged(merged(later, forks[0]), *forks).commit("Batch")
    assert (
        contents(repo.readonly_session()).items()
        >= {"a/c/0": b"meanwhile", "b/c/0": noise(0), "b/c/1": noise(-1)}.items()
    )
    assert not merged(later, *forks).has_uncommitted_changes
    with pytest.raises(txstore.ConflictError):
        merged(repo.writable_session(base=first.snapshot_id), *forks).commit("The same batch again")


@pytest.mark.parametrize(
    "other", ["its sibling", "a fork of a third session", "the session, before", "the session, after"]
)
def test_overlaps_with_a_saved_fork_conflict(repo, other):
    first, later, clash = repo.writable_session(), repo.writable_session(), {"a/c/1": b"other"}
    fork = saved(first, {"a/c/1": b"one"})
    if other == "the session, before":
        put(later, clash)
    elif other == "the session, after":
        put(merged(later, saved(first, {"a/c/2": b"two"})), clash)
    else:
        merged(later, saved(first if other == "its sibling" else repo.writable_session(), clash))
    with pytest.raises(txstore.ConflictError):
        merged(later, fork)
    assert contents(later)["a/c/1"] == b"other"


@pytest.mark.parametrize("written_by", ["session", "fork"])
def test_saved_forks_that_collection_has_overtaken_raise(repo, written_by):
    first = put(repo.writable_session(), {"a/c/0": noise(0)} if written_by == "session" else {})
    fork = saved(first, {"a/c/1": noise(1)} if written_by == "fork" else {})
    repo.garbage_collect(grace=timedelta(0))
    with pytest.raises(txstore.SessionExpiredError):
        merged(txstore.Repository.open(repo.url).writable_session(), fork)


def test_a_session_that_took_in_an_idle_fork_passes_on_its_own_changes(repo):
    first = repo.writable_session()
    idle = saved(first, {})
    second = merged(put(repo.writable_session(), {"a/c/1": b"second"}), idle)
    relayed = saved(second, {"a/c/2": b"its fork"})
    for last in (first, merged(repo.writable_session(), idle)):
        assert contents(merged(last, relayed)).items() >= {"a/c/1": b"second", "a/c/2": b"its fork"}.items()


def test_a_fork_of_a_clone_is_refused(repo, tmp_path):
    repo.clone(tmp_path / "clone")
    fork = saved(txstore.Repository.open(tmp_path / "clone").writable_session(), {"a/c/0": noise(0)})
    with pytest.raises(txstore.TxstoreError, match="another repository"):
        merged(repo.writable_session(), fork)
