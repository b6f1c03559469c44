"""Expiry spares the merge bases of branches, and no more."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

import txstore
from tests.support.keys import commit
from txstore._maintenance import bases


def tangled(seed):
    """A repository whose branches fork, commit, merge any snapshot and vanish at random."""
    rng = random.Random(seed)
    repo = txstore.Repository.create("memory://")
    branches, snapshots = ["main"], [repo.lookup_branch("main")]
    for step in range(70):
        branch, roll = rng.choice(branches), rng.random()
        if roll < 0.12:
            branches.append(f"branch-{step}")
            repo.create_branch(branches[-1], rng.choice(snapshots))
        elif roll < 0.15 and branch != "main":
            branches.remove(branch)
            repo.delete_branch(branch)
        elif roll < 0.5:
            snapshots.append(commit(repo, {f"key-{step}": b"value"}, branch))
        else:
            repo.merge_branch(rng.choice(snapshots[-8:]), into=branch)
            snapshots.append(repo.lookup_branch(branch))
    return repo, branches


def by_definition(repo, branches):
    """Every snapshot in the history of the branches, and those that are tips or that some merge of two would need."""
    found = {snapshot.id: snapshot for branch in branches for snapshot in repo.ancestry(branch=branch)}
    newest_first = [entry.snapshot_id for entry in repo.ops_log() if entry.snapshot_id in found]
    oldest_first = list(dict.fromkeys(reversed(newest_first)))
    ancestors = {}
    for each in oldest_first:
        ancestors[each] = {each}.union(*(ancestors[parent] for parent in found[each].parent_ids))

    def needed(left, right):
        common = set().union(*(ancestors[each] for each in left)) & ancestors[right]
        behind = set().union(*(ancestors[each] - {each} for each in common))
        nearest = [each for each in reversed(oldest_first) if each in common - behind]
        return set(nearest).union(*(needed(nearest[:count], nearest[count]) for count in range(1, len(nearest))))

    tips = {repo.lookup_branch(branch) for branch in branches}
    return set(found), tips.union(*(needed([left], right) for left, right in itertools.combinations(tips, 2)))


def expire_all(repo):
    return set(repo.expire_snapshots(datetime.now(UTC) + timedelta(seconds=1)))


@pytest.mark.slow(keep_one_in=5)
@pytest.mark.parametrize("seed", range(25))
def test_expiry_spares_exactly_what_merging_any_two_branches_needs(seed):
    repo, branches = tangled(seed)
    everything, needed = by_definition(repo, branches)
    assert expire_all(repo) == everything - needed


def test_a_fork_that_three_branches_share_in_pairs_is_no_base():
    repo, fork = shared_in_pairs()
    assert fork in expire_all(repo)


def test_a_search_that_gives_up_spares_too_much_rather_than_too_little(monkeypatch):
    monkeypatch.setattr(bases, "_MOST_STEPS", 0)
    repo, _ = shared_in_pairs()
    everything, needed = by_definition(repo, ["ab", "bc", "ca"])
    assert set() < expire_all(repo) < everything - needed


def shared_in_pairs():
    """A fork with three children, and a branch that merges each two of them."""
    repo = txstore.Repository.create("memory://")
    fork = commit(repo, {"fork": b"value"})
    children = {}
    for name in ("ab", "bc", "ca"):
        repo.create_branch(name, fork)
        children[name[0]] = commit(repo, {name: b"value"}, name)
    for name in ("ab", "bc", "ca"):
        repo.merge_branch(children[name[1]], into=name)
    repo.reset_branch("main", "ab")
    return repo, fork
