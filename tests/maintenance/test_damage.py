"""Damage gives the right data or an error that names the object, and verify finds it."""

import errno
import itertools
import os
import random
import shutil
from datetime import timedelta

import pytest

import txstore
from tests.support.folders import files, folder_of, reopened
from tests.support.keys import array, commit, contents, noise, put, stored
from txstore._format import envelope, names

DAMAGE = {
    "a flipped bit": lambda data, at: data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :],
    "truncation": lambda data, at: data[:at],
    "loss": lambda data, at: None,
}


@pytest.fixture
def history(repo):
    """Snapshots with every kind of object, by id."""
    ids = [commit(repo, {"a/zarr.json": array([200]), **{f"a/c/{n}": noise(n) for n in range(150)}})]
    for _ in range(15):
        repo.create_branch("spare")
        repo.delete_branch("spare")
    ids.append(commit(repo, {"a/c/0": noise("new"), "a/c/1": b"inline", "notes": noise("notes")}))
    repo.create_tag("last")
    return {each: stored(repo, each) for each in ids}


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_object_is_never_read_as_data(repo, history, damage):
    folder, choose = folder_of(repo), random.Random(0)
    assert {name.partition("/")[0] for name in files(folder)} >= {"checkpoints", "manifests", "chunks", "latest"}
    for name, data in files(folder).items():
        damaged = DAMAGE[damage](data, choose.randrange(len(data) - 1))
        (folder / name).unlink() if damaged is None else (folder / name).write_bytes(damaged)
        try:
            assert {each: stored(reopened(repo), each) for each in history} == history
        except txstore.TxstoreError as error:
            assert name in str(error)
        needless = name in ("latest", "txstore.json") or (name.startswith("checkpoints") and damaged is None)
        if not needless and (damaged is not None or name != names.entry(33)):
            assert name in [problem.object for problem in repo.verify().problems]
        (folder / name).write_bytes(data)
    assert repo.verify().ok


def test_verify_reports_every_problem_with_the_arrays_and_snapshots_that_it_affects(repo):
    commit(repo, {"a/zarr.json": array([1]), "b/zarr.json": array([1])})
    packs = []
    for values in ({"a/c/0": noise(0)}, {"b/c/0": noise(1)}, {"a/c/0": noise(2)}):
        commit(repo, values)
        packs += files(folder_of(repo), "chunks").keys() - set(packs)
    for name in packs[:2]:
        (folder_of(repo) / name).write_bytes(noise("damage"))
    third, second, first = (snapshot.id for snapshot in itertools.islice(repo.ancestry(), 3))
    assert [(problem.object, problem.arrays, problem.snapshots) for problem in repo.verify().problems] == [
        (packs[0], ("a",), (first, second)),
        (packs[1], ("b",), (second, third)),
    ]


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.parametrize("call", ["write", "fsync", "link"])
def test_a_disk_that_fills_at_any_step_loses_nothing_and_the_commit_can_be_tried_again(repo, monkeypatch, call):
    commit(repo, {"a/zarr.json": array([200])})
    real, failures = getattr(os, call), 0
    for step in range(12):
        before, calls = stored(repo), itertools.count()
        values = {f"a/c/{number}": noise((step, number)) for number in range(150)}
        session = put(repo.writable_session(), values)

        def filling(*arguments, calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, filling)
            try:
                session.commit(f"Step {step}")
            except txstore.TxstoreError as error:
                assert "Free some space" in str(error)
                assert isinstance(error, txstore.CommitOutcomeUnknownError) or stored(reopened(repo)) == before
                patch.undo()
                failures += 1
                session.commit(f"Step {step}")
        assert stored(reopened(repo)) == before | values
    assert failures and len(list(repo.ancestry())) == 14
    assert repo.verify().ok


def test_everything_is_synced_before_the_entry_is_linked_and_the_entry_before_commit_returns(repo, monkeypatch):
    session = put(repo.writable_session(), {"key": noise(0)})
    events, fsync, link = [], os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), events.append(os.fstat(descriptor).st_ino)))
    monkeypatch.setattr(os, "link", lambda *paths: (link(*paths), events.append("link")))
    before = files(folder_of(repo))
    session.commit("Write")
    pack, entry, snapshot = (folder_of(repo) / name for name in files(folder_of(repo)) if name not in before)
    earlier, later = events[: events.index("link")], events[events.index("link") :]
    assert {path.stat().st_ino for path in (pack, *pack.parents[:4], snapshot, snapshot.parent, entry)} <= set(earlier)
    assert entry.parent.stat().st_ino in later


@pytest.mark.parametrize("target", ["../secret", "chunks/../../secret", "/etc/hostname", "txstore.json"])
def test_a_pointer_cannot_lead_out_of_the_repository(repo, tmp_path, target):
    (tmp_path / "secret").write_bytes(b"secret")
    tip = commit(repo, {"key": noise(0)})
    native = [1, target, 0, 6, envelope.checksum(b"secret")]
    forged = [tip, [[0, [], [], []], [0, ["key"], [native], []]], b""]
    (folder_of(repo) / names.snapshot(tip, 0)).write_bytes(envelope.encode(envelope.Kind.SNAPSHOT, forged))
    for attempt in (stored, txstore.Repository.garbage_collect, lambda each: each.clone(tmp_path / "clone")):
        with pytest.raises(txstore.CorruptionError, match=tip):
            attempt(reopened(repo))


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_a_link_cannot_lead_a_reader_or_the_collector_out_of_the_repository(repo, tmp_path, depth):
    commit(repo, {"key": noise(0)})
    [pack] = files(folder_of(repo), "chunks")
    inside, outside = folder_of(repo).joinpath(*pack.split("/")[:depth]), tmp_path / "outside" / "moved"
    outside.parent.mkdir()
    shutil.move(inside, outside)
    inside.symlink_to(outside)
    with pytest.raises(txstore.TxstoreError, match="symbolic link"):
        contents(reopened(repo).readonly_session())
    repo = reopened(repo)
    repo.reset_branch("main", "main~1")
    try:
        repo.garbage_collect(grace=timedelta(0))
    except txstore.StorageError as error:
        assert "symbolic link" in str(error)
    assert list(files(outside.parent).values()) == [noise(0)]
