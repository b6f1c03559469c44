"""Expiry, collection, leases and stats."""

from datetime import UTC, datetime, timedelta

import pytest

import txstore
from tests.support.clocks import with_clock_off_by
from tests.support.folders import collect_everything, files, folder_of, reopened
from tests.support.keys import array, commit, get, noise, put, refer, stored
from tests.support.metered import metered

DAY = timedelta(days=1)
ARRAY = {"a/zarr.json": array([100])}
ALONE = 1 << 20  # a chunk of this size is uploaded at once


def pack_count(repo):
    return len(files(folder_of(repo), "chunks"))


@pytest.mark.parametrize("location", ["local", "memory", "s3", "azure"], indirect=True)
def test_space_returns_after_expiry_and_collection_on_every_backend(location):
    repo = location.create()
    for version in range(3):
        commit(repo, ARRAY | {"a/c/0": noise(version, 10_000), f"a/c/{version + 1}": b"kept"})
    expected = stored(repo)
    assert repo.garbage_collect(grace=timedelta(0)).objects_deleted == 0
    assert len(repo.expire_snapshots(datetime.now(UTC))) == 3
    before, planned = repo.stats(), repo.garbage_collect(grace=timedelta(0), dry_run=True)
    assert repo.stats() == before
    assert repo.garbage_collect(grace=timedelta(0)) == planned
    assert planned.bytes_deleted == before.reclaimable_bytes > 20_000
    assert (stored(location.open()), repo.stats().reclaimable_bytes, repo.verify().ok) == (expected, 0, True)


def test_expiry_spares_tips_tags_and_merge_bases_and_history_stays_walkable(repo):
    tagged, dropped, base = (commit(repo, ARRAY | {"a/c/0": noise(version)}) for version in range(3))
    repo.create_tag("v1", tagged)
    repo.create_branch("side")
    commit(repo, {"a/c/1": noise("side")}, "side")
    commit(repo, {"a/c/2": noise("dropped")})
    commit(repo, {"a/c/2": noise("main")})
    collect_everything(repo)
    repo = reopened(repo)
    assert [snapshot.expired for snapshot in repo.ancestry()] == [False, True, False, True, False, True]
    assert repo.diff("v1", "main").chunks("a").tolist() == [[0], [2]]
    with pytest.raises(txstore.SessionExpiredError, match=dropped):
        repo.readonly_session(snapshot_id=dropped)
    with pytest.raises(txstore.SessionExpiredError):
        repo.create_branch("revived", dropped)
    repo.merge_branch("side", into="main")
    assert stored(repo) == stored(repo, base) | {"a/c/1": noise("side"), "a/c/2": noise("main")}


def test_what_a_reset_left_behind_stays_for_the_grace_period_counted_from_the_reset(tmp_path):
    past = with_clock_off_by(tmp_path, -100 * DAY)
    commit(past, ARRAY | {"a/c/0": noise("older")})
    left = commit(past, {"a/c/1": noise("left")})
    repo = txstore.Repository.open(tmp_path)
    repo.reset_branch("main", "main~2")
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect()
    assert stored(reopened(repo), left) == ARRAY | {"a/c/0": noise("older"), "a/c/1": noise("left")}
    assert left in with_clock_off_by(tmp_path, 8 * DAY).garbage_collect().snapshots_expired
    assert pack_count(repo) == 0


def test_a_writer_with_a_clock_years_behind_does_not_make_recent_work_look_old(tmp_path):
    repo = with_clock_off_by(tmp_path, -30 * DAY)
    repo = reopened(repo)
    commit(repo, ARRAY)
    session = put(repo.writable_session(), {"a/c/0": noise(0, ALONE)})
    commit(with_clock_off_by(tmp_path, -1000 * DAY), {"key": b"value"})
    repo.garbage_collect()
    session.commit("Still in time")
    assert get(reopened(repo).readonly_session(), "a/c/0") == noise(0, ALONE)


def test_a_writer_that_collection_overtook_is_told_and_damages_nothing(repo):
    commit(repo, ARRAY)
    session = put(repo.writable_session(), {"a/c/0": noise(0, ALONE)})
    reopened(repo).garbage_collect(grace=timedelta(0))
    with pytest.raises(txstore.SessionExpiredError, match="lease"):
        session.commit("Too late")
    assert stored(repo) == ARRAY


def test_a_reader_that_collection_overtook_is_told_so(repo):
    commit(repo, ARRAY | {"a/c/0": noise("old")})
    reader = reopened(repo).readonly_session()
    commit(repo, {"a/c/0": noise("new")})
    collect_everything(repo)
    with pytest.raises(txstore.SessionExpiredError, match="has expired"):
        get(reader, "a/c/0")


def test_a_lease_holds_expiry_and_collection_back_until_it_is_released(repo):
    commit(repo, ARRAY | {"a/c/1": noise("old")})
    with repo.lease(DAY) as lease:
        session = put(repo.writable_session(), {"a/c/0": noise(0, ALONE)})
        commit(repo, {"a/c/1": noise("new")})
        collect_everything(reopened(repo))
        lease.renew()
        assert get(session, "a/c/1") == noise("old")
        session.commit("A long job")
    collect_everything(repo)
    assert stored(reopened(repo)) == ARRAY | {"a/c/0": noise(0, ALONE), "a/c/1": noise("new")}
    assert pack_count(repo) == 2


def test_a_lease_that_has_run_out_holds_nothing(repo):
    lease = repo.lease(DAY)
    with_clock_off_by(folder_of(repo), 2 * DAY).garbage_collect(grace=timedelta(0))
    with pytest.raises(txstore.SessionExpiredError, match="lapsed"):
        lease.renew()


def test_collection_touches_no_file_that_txstore_did_not_write(repo):
    foreign = [
        "notes.txt",
        "chunks/notes.txt",
        "chunks/0/ab/source.nc",
        "snapshots/0/copy",
        "staging/x/base",
        "log/0/a.tmp",
    ]
    for name in foreign:
        (folder_of(repo) / name).parent.mkdir(parents=True, exist_ok=True)
        (folder_of(repo) / name).write_bytes(b"mine")
    commit(repo, ARRAY)
    assert collect_everything(repo).objects_deleted == 1
    assert set(foreign) <= files(folder_of(repo)).keys()


def test_an_unreadable_page_aborts_collection_before_anything_is_deleted(repo):
    commit(repo, ARRAY | {"a/c/0": noise("garbage")})
    commit(repo, {"a/zarr.json": array([500]), **{f"a/c/{number}": noise(number) for number in range(500)}})
    for name in files(folder_of(repo), "manifests"):
        (folder_of(repo) / name).unlink()
    with pytest.raises(txstore.CorruptionError, match="manifests/"):
        collect_everything(repo)
    assert pack_count(repo) == 2


def test_marking_reads_a_shared_page_once_and_no_page_of_only_references(repo):
    session = put(repo.writable_session(), {"a/zarr.json": array([500]), "v/zarr.json": array([50_000])})
    refer(put(session, {f"a/c/{number}": noise(number) for number in range(500)}), "v", 50_000).commit("Write")
    for number in range(20):
        commit(repo, {"key": str(number).encode()})
    with metered(repo) as (fresh, usage):
        fresh.garbage_collect()
    assert len(usage.reads_in("manifests")) == 1


def test_a_session_that_wrote_nothing_before_a_collection_is_not_overtaken_by_it(repo):
    session = repo.writable_session()
    repo.garbage_collect(grace=timedelta(0))
    put(session, {"key": noise(0)}).commit("After")
    assert stored(reopened(repo)) == {"key": noise(0)}
