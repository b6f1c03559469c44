"""Each side expires, collects and repacks as it likes, before a transfer and during one."""

from datetime import UTC, datetime, timedelta

import pytest

import txstore
from tests.support import series
from tests.support.clocks import with_clock_off_by
from tests.support.folders import collect_everything, files, folder_of
from tests.support.keys import commit, noise, put, stored
from tests.support.transfers import assert_same, at_step, history, pushed


def stop():
    raise KeyboardInterrupt


def test_commits_that_expired_before_they_were_sent_are_in_the_history_as_expired(repo, other):
    gone = [commit(repo, {"a/c/0": noise(f"new {number}"), "a/c/1": None}) for number in range(3)]
    repo.create_tag("kept")
    gone[-1] = commit(repo, {"key": noise("gone")})
    commit(repo, {"key": noise("tip")})
    collect_everything(repo)
    report = repo.push(other.url)
    assert (report.snapshots, report.bytes_copied) == (5, 1200)
    assert report.notes == ("The history has 3 commits whose data had already expired.",)
    assert {commit.id for commit in other.ancestry() if commit.expired} == set(gone)
    assert_same(repo, other)


def test_an_expired_commit_never_reads_as_empty_even_if_its_transfer_is_killed(repo, other):
    gone = commit(repo, {"key": noise("gone")})
    commit(repo, {"key": noise("tip")})
    collect_everything(repo)
    with pytest.raises(KeyboardInterrupt):
        repo.push(other.url, progress=lambda stage, *_: stage == "Copying commits" and stop())
    with pytest.raises(txstore.NotFoundError):
        other.readonly_session(snapshot_id=gone)
    repo.push(other.url)
    with pytest.raises(txstore.SessionExpiredError):
        other.readonly_session(snapshot_id=gone[:8])
    assert_same(repo, other)


def test_a_replica_expires_by_the_times_of_the_commits_and_so_shrinks(tmp_path):
    for age in (90, 60, 20, 10):
        repo = with_clock_off_by(tmp_path / "repo", timedelta(days=-age))
        commit(repo, {"key": noise(age)}, message=str(age))
    other = pushed(repo, tmp_path / "other")
    expired = other.expire_snapshots(datetime.now(UTC) - timedelta(days=30))
    assert [other.lookup_snapshot(each).message for each in expired] == ["60", "90", "Repository created"]
    other.garbage_collect(grace=timedelta(0))
    assert sorted(files(folder_of(other), "chunks").values()) == sorted([noise(20), noise(10)])
    commit(repo, {"key": noise("new")})
    repo.push(other.url)
    assert_same(repo, other)


def test_old_commits_that_arrive_do_not_shorten_the_grace_of_an_open_session(tmp_path):
    repo = with_clock_off_by(tmp_path / "repo", timedelta(days=-60))
    repo.clone(tmp_path / "other")
    other = txstore.Repository.open(tmp_path / "other")
    session = put(other.writable_session(), {"mine": noise("mine", 1 << 20)})
    for number in range(3):
        commit(repo, {"key": noise(number)})
    other.pull(repo.url)
    other.garbage_collect()
    session.commit("Still in time")
    assert stored(other) == stored(repo) | {"mine": noise("mine", 1 << 20)}


@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_repack_of_the_receiver_blocks_nothing_and_its_packs_stay_in_use(repo, other, call):
    def transfer():
        return repo.push(other.url) if call == "push" else other.pull(repo.url)

    commit(repo, {f"a/c/{number}": None for number in range(35)})
    transfer()
    repacked = other.repack().snapshot_id
    collect_everything(other)
    assert transfer().snapshot_id == repacked
    commit(repo, {"a/c/0": noise("new")})
    assert transfer().bytes_copied == 600
    collect_everything(other)
    assert sum(map(len, files(folder_of(other), "chunks").values())) == 6 * 600
    assert_same(repo, other)


def test_a_branch_that_the_receiver_has_collected_can_come_again(repo, other):
    repo.create_branch("side")
    tip = [commit(repo, {"key": noise(number)}, "side") for number in range(2)][-1]
    repo.push(other.url, "side")
    assert stored(other, "side") == stored(repo, "side")
    other.delete_branch("side")
    collect_everything(other)
    assert repo.push(other.url, "side").snapshots == 2
    assert stored(other, tip[:9] + "~1") == stored(repo, "side~1")
    assert_same(repo, other, "side")


def test_a_snapshot_that_the_receiver_has_expired_gets_no_tag_or_branch_but_can_be_built_on(repo, other):
    commit(repo, {"a/c/0": noise("newer")})
    repo.push(other.url)
    collect_everything(other)
    repo.create_tag("old", "main~1")
    repo.create_branch("fix", "old")
    assert "'old' was left out, as its snapshot has expired" in repo.push(other.url).notes[0]
    with pytest.raises(txstore.SessionExpiredError, match="once it has a commit of its own"):
        repo.push(other.url, "fix")
    commit(repo, {"a/c/1": None}, "fix")
    assert repo.push(other.url, "fix").bytes_copied == 600
    assert_same(repo, other, "fix")


@pytest.mark.parametrize("expiring", ["ours", "theirs", "both"])
def test_a_pull_merges_by_label_while_either_side_still_has_the_base(tmp_path, expiring):
    ours = series.create(txstore.Repository.create(tmp_path / "ours"), {1: 10, 2: 20, 3: 30}, chunk=2)
    theirs = pushed(ours, tmp_path / "theirs")
    with ours.transaction(message="Correct") as store:
        series.write(store, {3: 33})
    for day in (4, 5):
        with theirs.transaction(message="Roll") as store:
            series.write(store, {day: 10 * day})
            txstore.trim(store, "t", before=day - 2)
    for repo in {"ours": [ours], "theirs": [theirs], "both": [ours, theirs]}[expiring]:
        collect_everything(repo)
    if expiring == "both":
        with pytest.raises(txstore.ConflictError, match=r"merge base \w+ has expired"):
            ours.pull(theirs.url)
        return
    assert ours.pull(theirs.url, dry_run=True).notes == ours.pull(theirs.url).notes != ()
    collect_everything(ours)
    ours.push(theirs.url)
    assert series.by_label(theirs.url) == {3: 33, 4: 40, 5: 50}
    assert_same(ours, theirs)


def test_collection_frees_what_an_abandoned_transfer_left(repo, other):
    before = files(folder_of(other), "chunks")
    for number in range(3):
        commit(repo, {"key": noise(number)})
    with pytest.raises(KeyboardInterrupt):
        repo.push(other.url, progress=at_step(5, stop))
    assert other.garbage_collect().objects_deleted == 0
    later = with_clock_off_by(folder_of(other), timedelta(days=8))
    later.create_tag("after")
    much_later = with_clock_off_by(folder_of(other), timedelta(days=16))
    planned = much_later.garbage_collect(dry_run=True)
    assert much_later.garbage_collect() == planned
    assert files(folder_of(other), "chunks") == before
    repo.push(other.url)
    assert_same(repo, other)


CHORES = {
    "collect": collect_everything,
    "repack": lambda repo: (repo.repack(), collect_everything(repo)),
    "tag": lambda repo: repo.create_tag("meanwhile"),
}


@pytest.mark.parametrize("side", ["sender", "receiver"])
@pytest.mark.parametrize("chore", [*CHORES, "push too"])
def test_a_transfer_gets_through_whatever_either_side_does_at_any_step(chore, side):
    for step in range(1, 9):
        repo = txstore.Repository.create("memory://")
        for number in range(2):
            commit(repo, {f"old/{number}": noise(number)})
        other = pushed(repo, f"memory://upkeep/{chore}/{side}/{step}")
        for number in range(4):
            commit(repo, {"key": noise(number, 700)})
            repo.create_tag("v1") if number == 1 else None
        tip, busy = repo.lookup_branch("main"), repo if side == "sender" else other
        act = CHORES.get(chore, lambda _, repo=repo, other=other: repo.push(other.url))
        progress = at_step(step, lambda act=act, busy=busy: act(busy))
        repo.push(other.url, progress=progress)
        assert progress.calls >= step
        assert tip in history(other) and stored(other, "v1") == stored(repo, "v1")
        assert_same(repo, other, tip)
        landed = [entry.snapshot_id for entry in other.ops_log() if entry.operation == "receive"]
        assert chore != "push too" or len(landed) == len(set(landed))


def test_a_collector_that_never_rests_cannot_starve_a_push(repo, other):
    for number in range(3):
        commit(repo, {"key": noise(number)})
    repo.push(other.url, progress=lambda *_: collect_everything(other))
    assert_same(repo, other)
    assert next(other.ops_log()).operation == "release-lease"
