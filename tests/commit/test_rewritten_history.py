"""Work that a squash or an amend has taken in does not come in again, over a later correction."""

import random
from datetime import UTC, datetime

import pytest

import txstore
from tests.support.series import by_label, create, write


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
