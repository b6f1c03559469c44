"""Finding the log's end, and refusing what this version does not know."""

import shutil
from datetime import timedelta

import pytest

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import commit, noise, put, stored
from tests.support.metered import metered
from txstore._format import envelope, names
from txstore._format.entries import Require


def count_to(repo, last):
    for number in range(1, last + 1):
        commit(repo, {"count": str(number).encode()})


@pytest.mark.parametrize("hint", ["stale", "garbage", "absent", "of another repository"])
def test_nothing_depends_on_the_hint_or_the_checkpoints(repo, tmp_path, hint):
    latest = folder_of(repo) / "latest"
    stale = latest.read_bytes()
    count_to(repo, 70)
    other = txstore.Repository.create(tmp_path / "other")
    count_to(other, 3)
    latest.unlink()
    if hint != "absent":
        latest.write_bytes({"stale": stale, "garbage": b"?"}.get(hint) or (folder_of(other) / "latest").read_bytes())
    assert stored(reopened(repo)) == {"count": b"70"}
    shutil.rmtree(folder_of(repo) / "checkpoints")
    assert len(list(reopened(repo).ancestry())) == 71


def test_a_lost_entry_does_not_let_a_writer_fork_history(repo):
    early = put(reopened(repo).writable_session(), {"key": b"value"})
    count_to(repo, 3)
    (folder_of(repo) / names.entry(1)).unlink()
    before = files(folder_of(repo), "log")
    with pytest.raises(txstore.CorruptionError, match=names.entry(1)):
        early.commit("Into the gap")
    assert files(folder_of(repo), "log") == before
    assert names.entry(1) in [problem.object for problem in reopened(repo).verify().problems]


def test_a_handle_on_a_repository_that_was_replaced_cannot_write_to_the_new_one(repo):
    session = put(repo.writable_session(), {"key": b"value"})
    shutil.rmtree(folder_of(repo))
    new = txstore.Repository.create(repo.url)
    with pytest.raises(txstore.CorruptionError, match="open it again"):
        session.commit("Astray")
    assert stored(new) == {}


def test_losing_the_slot_to_another_branch_costs_one_more_small_write(repo, monkeypatch):
    repo.create_branch("side")
    with metered(repo) as (fresh, usage):
        storage, rivals = fresh._connection.storage, [lambda: commit(repo, {"key": b"rival"}, "side")]
        create = storage.create
        monkeypatch.setattr(storage, "create", lambda *request: (rivals and rivals.pop()(), create(*request))[1])
        commit(fresh, {"key": noise(0)})
    assert sorted(name.partition("/")[0] for name, _ in usage.writes) == ["chunks", "latest", "log", "log", "snapshots"]


def test_a_feature_that_writers_must_know_stops_writers_and_collectors_but_not_readers(repo):
    commit(repo, {"key": noise(0)})
    repo._log.append(lambda state: Require((), ("teleportation",)))
    assert stored(reopened(repo)) == {"key": noise(0)}
    collect = [
        lambda dry_run=dry_run: repo.garbage_collect(grace=timedelta(0), dry_run=dry_run) for dry_run in (True, False)
    ]
    for attempt in (repo.writable_session, lambda: repo.create_tag("v1"), *collect):
        with pytest.raises(txstore.TxstoreError, match="'teleportation'. Upgrade"):
            attempt()


def test_a_feature_that_readers_must_know_stops_readers(repo):
    repo._log.append(lambda state: Require(("teleportation",), ()))
    with pytest.raises(txstore.TxstoreError, match="'teleportation'. Upgrade"):
        stored(reopened(repo))


def test_an_unknown_action_is_refused_by_name(repo):
    entry = envelope.encode(envelope.Kind.ENTRY, [1, bytes(16), repo._log.state.checksum, 0, ["teleport", "far"]])
    (folder_of(repo) / names.entry(1)).write_bytes(entry)
    for attempt in (stored, txstore.Repository.garbage_collect):
        with pytest.raises(txstore.TxstoreError, match="unknown action 'teleport'"):
            attempt(reopened(repo))
