"""Both sides have the same commits, branches and tags, and what would break that is refused."""

from datetime import UTC, datetime

import pytest

import txstore
from tests.format import spec_reader
from tests.support.folders import files, folder_of
from tests.support.keys import array, commit, noise, put, stored
from tests.support.transfers import assert_same, at_step, history, pushed


def varied_history(repo):
    repo.create_branch("side")
    put(repo.writable_session(), {"notes": noise("notes")}).commit("Notes\n\nIn full.", {"run": 7}, author="Ops")
    commit(repo, {"a/c/1": b"tiny", "a/c/2": None, "b/zarr.json": array([2, 2]), "b/c/1/1": noise("b")}, "side")
    repo.create_tag("v1", "side")
    repo.merge_branch("side", into="main")
    put(repo.writable_session(), {"notes": None, "a/c/3": noise("big", 5 << 20)}).amend("Amended")
    repo.revert("side", branch="main")
    repo.create_branch("private")
    commit(repo, {"a/c/4": noise("private")}, "private")
    repo.create_tag("draft", "private")


def test_a_push_and_a_pull_carry_the_history_between_any_two_places(repo, location, tmp_path):
    varied_history(repo)
    planned = repo.push(location.url, storage_options=location.options, dry_run=True)
    assert not txstore.Repository.exists(location.url, storage_options=location.options)
    report = repo.push(location.url, storage_options=location.options)
    assert report == planned
    assert (report.snapshots, report.snapshot_id, report.tags) == (5, repo.lookup_branch("main"), ("v1",))
    there = location.open()
    assert_same(repo, there)
    assert (there.list_branches(), there.list_tags()) == ({"main"}, {"v1"})

    laptop = txstore.Repository.create(tmp_path / "laptop")
    assert laptop.pull(location.url, storage_options=location.options) == report
    assert_same(repo, laptop)


def test_a_reader_that_is_written_from_the_spec_reads_what_was_pushed(repo, other):
    varied_history(repo)
    repo.expire_snapshots(repo.lookup_snapshot("main~1").written_at)
    repo.push(other.url, None)
    reader = spec_reader.Reader(folder_of(other), None)
    assert len(reader.live_snapshots()) == other.verify().snapshots
    for snapshot_id in reader.live_snapshots():
        assert reader.contents(snapshot_id) == stored(other, snapshot_id)


def test_all_branches_come_with_all_tags_and_one_branch_with_nothing_of_the_others(repo, other):
    varied_history(repo)
    repo.push(other.url)
    assert not any(noise("private") in data for data in files(folder_of(other)).values())
    repo.delete_branch("private")
    report = repo.push(other.url, None)
    assert (report.snapshots, set(report.branches), report.tags) == (1, {"side"}, ("draft",))
    for rev in ["main", "side", "v1", "draft"]:
        assert_same(repo, other, rev)


def test_a_transfer_with_nothing_new_writes_nothing(repo, other):
    before = files(folder_of(repo)), files(folder_of(other))
    for report in (repo.push(other.url), repo.pull(other.url, None), repo.push(repo.url)):
        assert (report.snapshots, report.bytes_copied, report.branches) == (0, 0, {})
        assert report.snapshot_id == repo.lookup_branch("main")
    assert (files(folder_of(repo)), files(folder_of(other))) == before


def test_a_tag_that_is_made_later_follows(repo, other):
    for number in range(40):
        commit(repo, {"key": noise(number)})
    repo.push(other.url)
    repo.create_tag("old", "main~39")
    assert repo.push(other.url).tags == ("old",)
    assert other.lookup_tag("old") == repo.lookup_tag("old")


def test_clones_that_have_gone_their_own_ways_push_and_pull(repo, tmp_path, http_server):
    repo.clone(tmp_path / "clone")
    clone = txstore.Repository.open(tmp_path / "clone")
    clone.create_tag("mine")
    ours, theirs = commit(clone, {"a/c/0": noise("ours")}), commit(repo, {"a/c/1": noise("theirs")})
    with pytest.raises(txstore.ConflictError, match="Pull them"):
        clone.push(repo.url)
    assert repo.lookup_branch("main") == theirs

    before, url = files(folder_of(clone)), http_server(folder_of(repo))
    planned = clone.pull(url, dry_run=True)
    assert (planned.snapshots, planned.bytes_copied, planned.snapshot_id) == (1, 600, ours)
    assert files(folder_of(clone)) == before
    merged = clone.pull(url).snapshot_id
    assert clone.lookup_snapshot(merged).parent_ids == (ours, theirs)
    with pytest.raises(txstore.TxstoreError, match="read-only"):
        clone.push(url)
    assert clone.push(repo.url).bytes_copied == 600
    assert_same(repo, clone)
    assert (stored(repo)["a/c/0"], stored(repo)["a/c/1"]) == (noise("ours"), noise("theirs"))
    assert repo.list_tags() == {"mine"}


def test_a_pull_that_conflicts_moves_nothing_and_can_be_resolved(repo, other):
    repo.create_branch("calm")
    repo.push(other.url, None)
    commit(other, {"key": b"calm"}, "calm")
    ours = commit(repo, {"a/c/0": b"\1"})
    commit(other, {"a/c/0": b"\2", "a/c/50": noise("new")})
    tips = {name: repo.lookup_branch(name) for name in repo.list_branches()}
    for dry_run in (True, False):
        with pytest.raises(txstore.ConflictError, match="on_conflict"):
            repo.pull(other.url, None, dry_run=dry_run)
    assert {name: repo.lookup_branch(name) for name in repo.list_branches()} == tips

    report = repo.pull(other.url, None, on_conflict="theirs")
    assert (report.snapshots, report.bytes_copied, set(report.branches)) == (0, 0, {"calm", "main"})
    assert repo.lookup_snapshot("main").parent_ids[0] == ours
    assert (stored(repo)["a/c/0"], stored(repo)["a/c/50"]) == (b"\2", noise("new"))


def test_a_push_does_not_overwrite_a_commit_that_lands_while_it_runs(repo, other):
    commit(repo, {"a/c/0": noise("ours")})
    with pytest.raises(txstore.ConflictError, match="other commits"):
        repo.push(other.url, progress=at_step(1, lambda: commit(other, {"key": b"theirs"})))
    assert stored(other)["key"] == b"theirs"
    repo.pull(other.url)
    assert repo.push(other.url).bytes_copied == 0
    assert_same(repo, other)


def test_a_push_from_behind_is_refused_and_a_pull_from_behind_does_nothing(repo, other):
    newest = commit(other, {"key": b"theirs"})
    with pytest.raises(txstore.ConflictError, match=newest):
        repo.push(other.url)
    assert other.pull(repo.url).snapshot_id == newest


@pytest.mark.parametrize("call", ["push", "pull"])
@pytest.mark.parametrize("fault", ["unrelated", "one snapshot", "tag", "name"])
def test_what_cannot_be_made_the_same_is_refused_before_anything_is_written(repo, tmp_path, fault, call):
    if fault == "unrelated":
        commit(txstore.Repository.create(tmp_path / "other"), stored(repo))
    else:
        repo.clone(tmp_path / "other", rev="main" if fault == "one snapshot" else None)
    other = txstore.Repository.open(tmp_path / "other")
    other.create_branch("v1") if fault == "name" else other.create_tag("v1")
    commit(repo, {"key": noise("newer")})
    repo.create_tag("v1")
    before = files(folder_of(other))
    with pytest.raises(txstore.TxstoreError, match="tag 'v1'" if fault in ("tag", "name") else "unrelated"):
        repo.push(other.url) if call == "push" else other.pull(repo.url)
    assert files(folder_of(other)) == before


def test_mistakes_create_nothing(repo, tmp_path):
    with pytest.raises(txstore.NotFoundError, match="Did you mean 'main'"):
        repo.push(tmp_path / "new", "mian")
    with pytest.raises(txstore.TxstoreError, match="rewrite must map"):
        repo.push(tmp_path / "new", rewrite=["old", "new"])
    with pytest.raises(txstore.NotFoundError, match="not a txstore repository"):
        repo.pull(tmp_path / "new")
    assert not (tmp_path / "new").exists()
    for dry_run in (True, False):
        with pytest.raises(txstore.TxstoreError, match="other files"):
            repo.push(tmp_path, dry_run=dry_run)


def test_a_tag_that_the_receiver_has_deleted_stays_deleted(repo, other):
    repo.create_tag("v1")
    repo.push(other.url)
    other.delete_tag("v1")
    assert "'v1' was left out" in repo.push(other.url).notes[0]
    assert other.list_tags() == set()


def test_an_empty_repository_takes_on_a_history_and_can_hand_it_on(repo, tmp_path):
    repo.create_branch("side")
    empty = txstore.Repository.create(tmp_path / "empty")
    own_root = empty.lookup_branch("main")
    repo.push(empty.url, "side")
    commit(empty, {"key": b"on main"})
    empty.merge_branch("side", into="main")
    with pytest.raises(txstore.ConflictError, match="no commit in common"):
        empty.merge_branch(own_root, into="main")
    third = pushed(empty, tmp_path / "third")
    assert_same(empty, third)
    assert history(repo).keys() < history(third).keys()


def test_a_replica_is_read_as_of_a_time_by_its_commits_and_then_by_its_pushes(repo, tmp_path):
    first, before_any_push = repo.lookup_branch("main"), datetime.now(UTC)
    second = commit(repo, {"key": b"2"})
    other = pushed(repo, tmp_path / "other")
    commit(repo, {"key": b"3"})
    before_the_second = datetime.now(UTC)
    third = repo.push(other.url).snapshot_id
    moments = before_any_push, before_the_second, datetime.now(UTC)
    assert [other.readonly_session(as_of=moment).snapshot_id for moment in moments] == [first, second, third]


@pytest.mark.parametrize("how", ["as it is", "merged", "over a repack"])
def test_a_session_on_the_receiver_is_rebased_over_a_push_by_the_usual_rules(repo, other, how):
    if how != "as it is":
        commit(other, {"a/c/9": noise("theirs")})
    if how == "over a repack":
        repo.pull(other.url)
        assert other.repack().snapshot_id
    apart, colliding = (put(other.writable_session(), {key: b"\7"}) for key in ("a/c/9", "a/c/0"))
    commit(repo, {"a/c/0": b"\1"})
    repo.pull(other.url) if how == "merged" else None
    repo.push(other.url)
    with pytest.raises(txstore.ConflictError, match="both sides"):
        colliding.commit("Collides")
    apart.commit("Apart")
    assert stored(other) == stored(repo) | {"a/c/9": b"\7"}
