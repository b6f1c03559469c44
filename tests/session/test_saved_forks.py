"""One commit from independent jobs, and history by path."""

import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr

import txstore
from tests.support.archive import weather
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


def test_restoring_a_group_copies_nothing_and_survives_the_expiry_of_its_source(repo):
    group = {"g/zarr.json": GROUP, "g/h/zarr.json": GROUP, "g/h/x/zarr.json": array([2]), "g/h/x/c/0": noise(0)}
    old = commit(repo, group | {"g/h/notes": noise(1)})
    wanted, session = contents(repo.readonly_session()), repo.writable_session()
    session.store.delete_dir_sync("g")
    session.commit("Oops")
    chunks = list(repo._connection.storage.list("chunks"))
    late = repo.writable_session()
    for each in (session, late):
        each.restore("/g/h", old)
    session.commit("Restore")
    assert list(repo._connection.storage.list("chunks")) == chunks
    session.restore("g", old)
    assert not session.has_uncommitted_changes
    repo.create_tag("kept", "main~1")
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))
    assert contents(txstore.Repository.open(repo.url).readonly_session()) == wanted
    repo.reset_branch("main", "kept")
    with pytest.raises(txstore.SessionExpiredError):
        late.commit("Too late")


def roll(store):
    txstore.to_store(weather(4, 1), store, group="w", along="time")
    txstore.trim(store, "time", before="2020-01-02", group="w")


@pytest.mark.parametrize(
    ("change", "path", "words"),
    [
        (lambda store: txstore.to_store(weather(4, 1), store, group="w", along="time"), "air", "length 4 along 'time'"),
        (lambda store: txstore.to_store(weather().isel(lat=[1, 0]), store, group="w", mode="a"), "air", "2 of these"),
        (roll, "air", "4 of these labels"),
        (roll, "time", "/w/air has since been written"),
    ],
)
def test_restoring_an_array_that_no_longer_fits_its_dataset_is_refused(repo, change, path, words):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w", encoding={"air": {"chunks": (1, 2, 3)}})
    with repo.transaction(message="Change") as store:
        change(store)
    session = repo.writable_session()
    with pytest.raises(txstore.ConflictError, match=f"{words}.*Restore the group /w"):
        session.restore(f"w/{path}", "main~1")
    assert not session.has_uncommitted_changes
    session.restore("w", "main~1")
    xr.testing.assert_identical(xr.open_dataset(session, engine="txstore", group="w"), weather())


def test_a_mistake_in_the_labels_alone_is_undone_by_restoring_them(repo):
    with repo.transaction(message="Weather") as store:
        txstore.to_store(weather(), store, group="w")
    with repo.transaction(message="Mistake") as store:
        txstore.to_store(xr.Dataset(coords={"lat": [1.0, 2.0]}), store, group="w", mode="a")
    session = repo.writable_session()
    session.restore("w/lat", "main~1")
    xr.testing.assert_identical(xr.open_dataset(session, engine="txstore", group="w"), weather())


def test_history_by_path(repo):
    commit(repo, {"a2/zarr.json": array([2]), "a2/c/0": b"x"}, message="Neighbour")
    commit(repo, {"a/c/0": noise(0)}, message="Chunk")
    commit(repo, {"a/c/0": noise(0)}, message="The same")
    commit(repo, {"a/notes": b"x"}, message="Notes")
    commit(repo, {"a2/c/0": None}, message="Delete")

    def messages(path):
        return [each.message for each in repo.ancestry(path=path)]

    assert messages("/a") == ["Notes", "Chunk", "Start"]
    assert (messages("a2"), messages("a/notes"), messages("b")) == (["Delete", "Neighbour"], ["Notes"], [])
    repo.create_tag("kept", "main~3")
    repo.expire_snapshots(datetime.now(UTC))
    assert (messages("a"), messages("a2")) == (["Chunk"], ["Delete"])


def test_the_cost_follows_the_path(proxied_s3, s3_proxy):
    rng = np.random.default_rng(0)
    crowd = {f"crowd/{n}/zarr.json": array([1], attributes={"x": rng.bytes(2000).hex()}) for n in range(400)}
    start = commit(
        proxied_s3.create(), {"zarr.json": GROUP, "crowd/zarr.json": GROUP, "z/zarr.json": array([1]), **crowd}
    )
    commit(proxied_s3.open(), {key: value.replace(b'"x"', b'"y"') for key, value in crowd.items()} | {"z/c/0": b"1"})

    def bytes_read(work):
        with s3_proxy.recording() as traffic:
            work(proxied_s3.open())
        return traffic.received

    everything = bytes_read(lambda repo: list(repo.readonly_session().nodes()))
    assert [node.path for node in proxied_s3.open().readonly_session().nodes(depth=1)] == ["", "crowd", "z"]
    for work in (
        lambda repo: list(repo.readonly_session().nodes(depth=1)),
        lambda repo: list(repo.ancestry(path="z")),
        lambda repo: repo.writable_session().restore("z", start),
    ):
        assert bytes_read(work) < everything / 5
