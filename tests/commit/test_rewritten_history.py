"""Work that a squash, an amend or a cherry-pick has taken in does not come in again, over a later correction."""

import contextlib
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.branches import merged
from tests.support.series import by_label, create, series, write
from txstore._format import envelope, names
from txstore._format.envelope import Kind


def commit(repo, values, branch="main"):
    with repo.transaction(branch, message="Write") as store:
        write(store, values)


def amend(repo, values):
    session = repo.writable_session()
    write(session.store, values)
    session.amend()


@pytest.mark.parametrize("squash_again", [False, True])
def test_a_branch_that_was_squashed_brings_only_its_later_work(repo, squash_again):
    create(repo, {1: 10, 2: 20}).create_branch("feed")
    commit(repo, {2: 99}, "feed")
    repo.merge_branch("feed", into="main", squash=True)
    commit(repo, {2: 20})
    commit(repo, {3: 30}, "feed")
    repo.expire_snapshots(datetime.now(UTC))
    repo.merge_branch("feed", into="main", squash=squash_again)
    assert by_label(repo) == {1: 10, 2: 20, 3: 30}


@pytest.mark.parametrize("amends", [1, 2])
def test_a_branch_from_a_commit_that_was_amended_does_not_bring_its_mistake_back(repo, amends):
    commit(create(repo, {1: 10, 2: 20}), {2: 99})
    repo.create_branch("early")
    commit(repo, {3: 30}, "early")
    for value in [21, 20][-amends:]:
        amend(repo, {2: value})
    repo.merge_branch("early", into="main")
    assert by_label(repo) == {1: 10, 2: 20, 3: 30}


@pytest.mark.parametrize("puller", ["the copy", "the one that amended"])
def test_an_amend_holds_on_both_sides_after_a_pull_and_a_push(repo, tmp_path, puller):
    commit(create(repo, {1: 10, 2: 20}), {2: 99})
    repo.push(tmp_path / "copy")
    amend(repo, {2: 20})
    one, other = [txstore.Repository.open(tmp_path / "copy"), repo][:: 1 if puller == "the copy" else -1]
    one.pull(other.url)
    one.push(other.url)
    assert by_label(one) == by_label(other) == {1: 10, 2: 20}


def test_a_value_that_is_amended_back_and_forth_follows_each_pull(repo, tmp_path):
    commit(create(repo, {1: 10, 2: 20}), {2: 99})
    repo.push(tmp_path / "copy")
    copy = txstore.Repository.open(tmp_path / "copy")
    for value in (20, 99, 21):
        amend(repo, {2: value})
        copy.pull(repo.url)
        assert by_label(copy)[2] == value


@pytest.mark.parametrize("seed", range(10))
def test_squashes_and_merges_in_both_directions_carry_the_latest_value(repo, seed):
    """Each change is brought across before the next is made, so the latest one is right."""
    rng, expected = random.Random(seed), {1: 1, 2: 1}
    create(repo, expected).create_branch("feed")
    for _ in range(6):
        source, target = rng.sample(["main", "feed"], 2)
        step = rng.choice([1, 2])
        expected[step] = 3 - expected[step]
        commit(repo, {step: expected[step]}, source)
        repo.merge_branch(source, into=target, squash=rng.random() < 0.7)
        assert by_label(repo, rev=target) == expected


def copy_of(repo, place, *branches):
    for branch in branches:
        repo.push(place, branch)
    return txstore.Repository.open(place)


def bring(repo, how, source, target):
    if how == "cherry-pick":
        repo.cherry_pick(source, onto=target)
    else:
        repo.merge_branch(source, into=target, squash=how == "squash")


@pytest.mark.parametrize("how", ["squash", "cherry-pick"])
@pytest.mark.parametrize("order", [(), ("main", "feed"), ("feed", "main")])
@pytest.mark.parametrize("corrector", ["main", "feed"])
def test_a_correction_holds_wherever_the_branch_is_merged_later(repo, tmp_path, how, order, corrector):
    create(repo, {1: 10, 2: 20}).create_branch("feed")
    commit(repo, {3: 30}, "feed")
    commit(repo, {2: 99}, "feed")
    bring(repo, how, "feed", "main")
    commit(repo, {2: 20}, corrector)
    commit(repo, {4: 40}, "feed")
    commit(repo, {1: 11})
    if order:
        repo = copy_of(copy_of(repo, tmp_path / "hub", *order), tmp_path / "beyond", *order)
    repo.expire_snapshots(datetime.now(UTC))
    if how == "cherry-pick":
        with pytest.raises(txstore.ConflictError, match="/a was changed after a cherry-pick.*same correction on both"):
            repo.merge_branch("feed", into="main")
        commit(repo, {2: 20}, "feed" if corrector == "main" else "main")
    repo.merge_branch("feed", into="main")
    assert by_label(repo) == {1: 11, 2: 20, 3: 30, 4: 40}
    assert repo.verify().ok


def test_an_amend_that_was_pushed_holds_in_a_merge_there(repo, tmp_path):
    commit(create(repo, {1: 10, 2: 20}), {2: 99})
    hub = copy_of(repo, tmp_path / "hub", "main")
    for value in (21, 22, 20):
        amend(repo, {2: value})
    repo.create_branch("fixed")
    repo.push(hub.url, "fixed")
    hub.merge_branch("fixed", into="main")
    assert by_label(hub) == {1: 10, 2: 20}


def test_a_pushed_squash_is_known_by_the_part_of_its_branch_that_comes_later(repo, tmp_path):
    create(repo, {1: 10, 2: 20}).create_branch("feed")
    commit(repo, {2: 99}, "feed")
    repo.create_branch("offshoot", "feed")
    commit(repo, {3: 30}, "feed")
    commit(repo, {4: 40}, "offshoot")
    repo.merge_branch("feed", into="main", squash=True)
    commit(repo, {2: 20})
    hub = copy_of(repo, tmp_path / "hub", "main", "offshoot")
    hub.merge_branch("offshoot", into="main")
    assert by_label(hub) == {1: 10, 2: 20, 3: 30, 4: 40}


@pytest.mark.parametrize("is_pushed", [False, True])
def test_a_fix_that_was_picked_onto_two_branches_does_not_come_back(repo, tmp_path, is_pushed):
    create(repo, {1: 10, 2: 20})
    for branch in ("stable", "fix"):
        repo.create_branch(branch)
    commit(repo, {3: 30}, "fix")
    commit(repo, {2: 99}, "fix")
    for branch in ("main", "stable"):
        repo.cherry_pick("fix", onto=branch)
    commit(repo, {2: 20})
    commit(repo, {4: 40}, "stable")
    repo.delete_branch("fix")
    if is_pushed:
        repo = copy_of(repo, tmp_path / "hub", "main", "stable")
    repo.expire_snapshots(datetime.now(UTC))
    repo.garbage_collect(grace=timedelta(0))
    with pytest.raises(txstore.ConflictError, match="changed after a cherry-pick"):
        repo.merge_branch("stable", into="main", dry_run=True)
    commit(repo, {2: 20}, "stable")
    repo.merge_branch("stable", into="main")
    assert by_label(repo) == {1: 10, 2: 20, 4: 40}

    repo.delete_branch("stable")
    repo.expire_snapshots(datetime.now(UTC))
    assert [each.expired for each in repo.ancestry()].count(False) == 1


def test_a_merge_is_refused_where_the_work_that_both_sides_took_in_is_absent(repo, tmp_path):
    create(repo, {1: 10, 2: 20})
    for branch in ("feed", "staging"):
        repo.create_branch(branch)
    commit(repo, {2: 99}, "feed")
    for branch in ("main", "staging"):
        repo.merge_branch("feed", into=branch, squash=True)
    commit(repo, {2: 20})
    hub = copy_of(repo, tmp_path / "hub", "main", "staging")
    with pytest.raises(txstore.ConflictError, match="not in this repository"):
        hub.merge_branch("staging", into="main")
    repo.push(hub.url, "feed")
    hub.merge_branch("staging", into="main")
    assert by_label(hub) == {1: 10, 2: 20}


def test_a_pushed_squash_is_known_though_an_older_writer_has_dropped_that_from_a_segment(repo, tmp_path):
    create(repo, {1: 10, 2: 20}).create_branch("feed")
    commit(repo, {2: 99}, "feed")
    repo.merge_branch("feed", into="main", squash=True)
    commit(repo, {2: 20})
    commit(repo, {3: 30}, "feed")
    hub = copy_of(repo, tmp_path / "hub", "main", "feed")
    for number in range(32):
        hub.create_tag(f"t{number}", "main")
    stored = tmp_path / "hub" / names.segment(0, 32)
    name, entries = envelope.decode(Kind.SEGMENT, tuple, stored.read_bytes(), "the segment")
    shortened = [[*entry[:4], entry[4][:12]] for entry in entries]
    assert shortened != entries
    stored.unlink()
    stored.write_bytes(envelope.encode(Kind.SEGMENT, (name, shortened)))

    hub = txstore.Repository.open(hub.url)
    hub.merge_branch("feed", into="main")
    assert by_label(hub) == {1: 10, 2: 20, 3: 30}
    assert hub.verify().ok


@pytest.mark.parametrize("seed", range(20))
def test_no_way_of_bringing_changes_across_undoes_the_latest_here_or_in_a_copy(repo, tmp_path, seed):
    """Each change but the last is brought across before the next is made. So the latest is right, or else a refusal."""
    rng, expected = random.Random(seed), {1: 1, 2: 1, 3: 1}
    create(repo, expected | {4: 1}).create_branch("feed")
    commit(repo, {4: 2}, "feed")
    for _ in range(6):
        source, target = rng.sample(["main", "feed"], 2)
        step = rng.choice([*expected])
        expected[step] = 3 - expected[step]
        commit(repo, {step: expected[step]}, source)
        with contextlib.suppress(txstore.ConflictError):
            if rng.random() < 0.8:
                bring(repo, rng.choice(["cherry-pick", "cherry-pick", "squash", "merge"]), source, target)
                continue
        break
    hub = copy_of(repo, tmp_path / "hub", *rng.sample(["main", "feed"], 2))
    for each in (repo, hub):
        each.expire_snapshots(datetime.now(UTC))
        try:
            each.merge_branch("feed", into="main")
        except txstore.ConflictError as error:
            assert "changed after a cherry-pick" in str(error)
            assert by_label(each, rev="main")[step] != by_label(each, rev="feed")[step]
        else:
            assert by_label(each) == expected | {4: 2}


def test_not_even_the_name_of_an_array_that_an_amend_withdrew_is_pushed(repo, tmp_path):
    with create(repo, {1: 10}).transaction(message="Add") as store:
        for name in ("embargoed", "public"):
            zarr.create_array(store, name=name, data=np.arange(3))
    session = repo.writable_session()
    del zarr.open_group(session.store)["embargoed"]
    session.amend()
    hub = copy_of(repo, tmp_path / "hub", "main")
    written = hub._connection.write_set(hub._resolve("main"))
    assert {write.path for write in written.nodes} == {"public"}


@pytest.mark.parametrize("choice", ["ours", "theirs"])
def test_what_a_cherry_pick_left_out_still_comes_with_its_branch(repo, choice):
    create(repo, {1: 10, 2: 20}).create_branch("feed")
    commit(repo, {3: 30}, "feed")
    commit(repo, {2: 21, 3: 31}, "feed")
    repo.cherry_pick("feed", onto="main", on_conflict=choice)
    repo.merge_branch("feed", into="main")
    assert by_label(repo) == {1: 10, 2: 21, 3: 31}


def test_expiry_lets_old_cherry_picks_go_and_a_merge_then_asks(repo):
    create(repo, {1: 10}).create_branch("feed")
    commit(repo, {1: 11}, "feed")
    for day in range(2, 42):
        commit(repo, {day: day}, "feed")
        repo.cherry_pick("feed", onto="main")
    repo.expire_snapshots(datetime.now(UTC))
    assert [each.expired for each in repo.ancestry(branch="feed")].count(False) == 2
    with pytest.raises(txstore.ConflictError, match="has expired.*on_conflict='theirs'"):
        repo.merge_branch("feed", into="main")
    repo.merge_branch("feed", into="main", on_conflict="theirs")
    assert by_label(repo) == {1: 11} | {day: day for day in range(2, 42)}


@pytest.mark.parametrize("fourth", [40, 41])
def test_a_picked_correction_of_a_step_that_both_added_leaves_them_to_be_compared(repo, fourth):
    create(repo, {1: 10}).create_branch("feed")
    commit(repo, {3: 30, 4: 40}, "feed")
    commit(repo, {3: 30, 4: fourth})
    commit(repo, {3: 31}, "feed")
    repo.cherry_pick("feed", onto="main")
    with pytest.raises(txstore.ConflictError) if fourth != 40 else contextlib.nullcontext():
        repo.merge_branch("feed", into="main")
    assert by_label(repo) == {1: 10, 3: 31, 4: fourth}


@pytest.mark.parametrize(
    ("picked", "result"), [({1: 7}, {1: 7, 2: 20, 5: 50}), ({4: 40}, {1: 10, 2: 20, 4: 40, 5: 50})]
)
def test_a_step_that_was_appended_before_a_pick_in_its_chunk_outlives_the_merge(repo, picked, result):
    with repo.transaction(message="Create") as store:
        txstore.to_store(series({1: 10, 2: 20}), store, along="t", encoding={"a": {"chunks": (8, 2)}})
    repo.create_branch("feed")
    commit(repo, {5: 50})
    commit(repo, picked, "feed")
    repo.cherry_pick("feed", onto="main")
    repo.merge_branch("feed", into="main")
    assert by_label(repo) == result


@pytest.mark.parametrize("order", [1, -1])
def test_an_append_is_kept_though_it_leaves_its_chunk_as_a_shrink_had_left_it(repo, order):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="v", data=np.array([1, 2, 3, 4]), chunks=(8,)).resize((3,))

    def append(store):
        zarr.open_array(store, path="v").append(np.array([4]))

    def correct(store):
        zarr.open_array(store, path="v")[:] = [7, 2, 3]

    merged(repo, *[append, correct][::order])
    assert zarr.open_array(repo.readonly_session().store, path="v", mode="r")[:].tolist() == [7, 2, 3, 4]


@pytest.mark.parametrize("has_coordinate", [False, True])
def test_a_pick_from_a_longer_branch_leaves_nothing_past_the_end(repo, has_coordinate):
    def save(branch, values, **options):
        coords = {"t": np.arange(len(values))} if has_coordinate else {}
        with repo.transaction(branch, message="Save") as store:
            txstore.to_store(xr.Dataset({"v": ("t", values)}, coords), store, **options)

    save("main", [1, 2, 3], encoding={"v": {"chunks": (8,)}})
    repo.create_branch("longer")
    if has_coordinate:
        save("longer", [1, 2, 3, 4], along="t")
    else:
        save("longer", [4], append_dim="t")
    with repo.transaction("longer", message="Correct") as store:
        zarr.open_array(store, path="v")[0] = 7
    repo.cherry_pick("longer", onto="main")
    array = zarr.open_array(repo.writable_session().store, path="v")
    array.resize((4,))
    assert array[:].tolist() == [7, 2, 3, 0]


@pytest.mark.parametrize("reverter", ["main", "side"])
def test_a_merge_does_not_move_a_window_on_again_after_that_was_picked_and_reverted(repo, reverter):
    create(repo, {1: 10, 2: 20}).create_branch("side")
    commit(repo, {2: 21})
    with repo.transaction("side", message="Move on") as store:
        write(store, {3: 30})
        txstore.trim(store, "t", before=2)
    repo.cherry_pick("side", onto="main")
    repo.revert(reverter, branch=reverter)
    with pytest.raises(txstore.ConflictError, match="changed after a cherry-pick"):
        repo.merge_branch("side", into="main")
