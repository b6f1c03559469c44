"""Branch merges, cherry-picks, reverts and amends. What conflicts is in test_conflicts.py."""

import numpy as np
import pytest
import zarr

import txstore
from tests.support.folders import collect_everything, files, folder_of
from tests.support.keys import array, commit, noise, put, stored


@pytest.fixture
def repo(repo):
    commit(repo, {"a/zarr.json": array([9])}, message="Create")
    repo.create_branch("side")
    return repo


def chunks(repo, rev="main"):
    return {int(key[4:]): value for key, value in stored(repo, rev).items() if key.startswith("a/c/")}


def test_a_branch_that_is_behind_is_fast_forwarded_and_one_that_is_ahead_stays(repo):
    tip = commit(repo, {"a/c/0": b"side"}, "side")
    assert repo.merge_branch("main", into="side") == tip
    assert repo.merge_branch("side", into="main") == tip == repo.lookup_branch("main")


def test_a_three_way_merge_has_two_parents_and_copies_no_chunk(repo):
    theirs, ours = commit(repo, {"a/c/0": noise(0)}, "side"), commit(repo, {"a/c/1": noise(1)})
    before = files(folder_of(repo), "chunks")
    merged = repo.lookup_snapshot(repo.merge_branch("side", into="main"))
    assert (merged.parent_ids, merged.message) == ((ours, theirs), "Merge side into main")
    assert chunks(repo) == {0: noise(0), 1: noise(1)}
    assert files(folder_of(repo), "chunks") == before
    assert {theirs, ours} < {snapshot.id for snapshot in repo.ancestry(branch="main")}


def test_a_second_merge_brings_only_what_is_new(repo):
    commit(repo, {"a/c/0": b"side"}, "side")
    commit(repo, {"a/c/1": b"main"})
    repo.merge_branch("side", into="main")
    commit(repo, {"a/c/0": b"corrected"})
    commit(repo, {"a/c/2": b"side"}, "side")
    repo.merge_branch("side", into="main")
    assert chunks(repo) == {0: b"corrected", 1: b"main", 2: b"side"}


def cross(repo, ours, theirs, **options):
    on_main, on_side = commit(repo, ours), commit(repo, theirs, "side")
    repo.merge_branch(on_side, into="main", **options)
    repo.merge_branch(on_main, into="side", **options)


@pytest.mark.parametrize("collected", [False, True])
def test_a_criss_cross_merge_keeps_what_each_side_did_since(repo, collected):
    cross(repo, {"a/c/0": b"main"}, {"a/c/1": b"side"})
    commit(repo, {"a/c/1": None})  # against either base alone, one of these deletions would look like no change
    commit(repo, {"a/c/0": None, "a/c/2": b"side"}, "side")
    if collected:
        collect_everything(repo)
    repo.merge_branch("side", into="main")
    assert chunks(repo) == {2: b"side"}


def test_the_dry_run_of_a_criss_cross_merge_stores_nothing(repo):
    def change(branch, cell):
        with repo.transaction(branch, message="Change") as store:
            zarr.open_array(store, path="big")[cell] ^= 1
        return store.session.snapshot_id

    with repo.transaction(
        message="One chunk, which the merge of the bases encodes again, and which fills a pack"
    ) as store:
        values = np.random.default_rng(0).integers(0, 2**63, 3 << 20)
        zarr.create_array(store, name="big", data=values, chunks=values.shape, compressors=None)
    repo.reset_branch("side", "main")
    on_main, on_side = change("main", 0), change("side", 1)
    repo.merge_branch(on_side, into="main")
    repo.merge_branch(on_main, into="side")
    before = sorted(folder_of(repo).rglob("*"))
    repo.merge_branch("side", into="main", dry_run=True)
    assert sorted(folder_of(repo).rglob("*")) == before


def test_a_criss_cross_whose_bases_conflict_is_refused(repo):
    cross(repo, {"a/c/0": b"main"}, {"a/c/0": b"side"}, on_conflict="ours")
    with pytest.raises(txstore.ConflictError, match="several merge bases"):
        repo.merge_branch("side", into="main")


def test_a_merge_whose_base_has_expired_is_refused(repo):
    repo.create_tag("kept", commit(repo, {"a/c/0": b"side"}, "side"))
    repo.delete_branch("side")
    commit(repo, {"a/c/1": b"main"})
    collect_everything(repo)
    with pytest.raises(txstore.ConflictError, match="has expired"):
        repo.merge_branch("kept", into="main")


def test_a_cherry_pick_makes_one_commits_change_once(repo):
    commit(repo, {"a/c/0": b"skipped"}, "side")
    picked = put(repo.writable_session("side"), {"a/c/1": b"picked"}).commit("Fix", {"ticket": 7}, author="Night job")
    tip = repo.lookup_snapshot(repo.cherry_pick(picked, onto="main"))
    assert (tip.message, tip.metadata, tip.author, len(tip.parent_ids)) == ("Fix", {"ticket": 7}, "Night job", 1)
    assert chunks(repo) == {1: b"picked"}
    assert repo.cherry_pick(picked, onto="main") == tip.id


def test_a_revert_undoes_one_commit_and_keeps_later_ones(repo):
    commit(repo, {"a/c/0": noise(0), "b/zarr.json": array([1]), "b/c/0": b"b"})
    expected = stored(repo) | {"a/c/2": b"later"}
    mistake = commit(repo, {"a/c/0": b"wrong", "a/c/1": b"wrong", "b/c/0": None, "b/zarr.json": None, "key": b""})
    commit(repo, {"a/c/2": b"later"})
    repo.revert(mistake, branch="main")
    assert stored(repo) == expected


def test_a_revert_conflicts_with_a_later_write_to_the_same_chunk(repo):
    first = commit(repo, {"a/c/0": b"first"})
    commit(repo, {"a/c/0": b"second"})
    with pytest.raises(txstore.ConflictError):
        repo.revert(first, branch="main")


def test_an_amend_replaces_the_tip_and_answers_for_both_changes(repo):
    late = put(repo.writable_session(), {"a/c/0": b"late"})
    session = put(repo.writable_session(), {"a/c/0": b"first"})
    session.commit("Typo", {"run": 1})
    put(session, {"a/c/1": b"second"}).amend("Fixed")
    history = [(snapshot.message, snapshot.metadata) for snapshot in repo.ancestry()]
    assert history[:2] == [("Fixed", {"run": 1}), ("Create", {})]
    assert chunks(repo) == {0: b"first", 1: b"second"}
    with pytest.raises(txstore.ConflictError, match=r"\(0,\)"):
        late.commit("Late")


def test_only_the_tip_can_be_amended(repo):
    session = repo.writable_session()
    commit(repo, {"a/c/0": b"newer"})
    with pytest.raises(txstore.ConflictError, match="no longer the tip"):
        session.amend("Rewrite")


def test_an_array_that_both_sides_created_can_then_change_on_one(repo):
    for branch in ("main", "side"):
        commit(repo, {"b/zarr.json": array([2])}, branch)
    repo.merge_branch("side", into="main")
    commit(repo, {"b/c/0": b"side"}, "side")
    repo.merge_branch("side", into="main")
    assert stored(repo)["b/c/0"] == b"side"
