"""Whatever a merge, cherry-pick, revert or rebase lands is what the same operation on dictionaries gives.

The series are short and have few distinct values, so that equal chunks often lie under different labels.
"""

import random

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from tests.support.series import by_label, create, write

ABSENT = "absent"
VALUES = [0.0, 0.0, 1.0, None]
LABELS = range(1, 9)


def three_way(base, ours, theirs):
    """None if both sides changed one label, in different ways."""
    merged = {}
    for label in base | ours | theirs:
        old, one, other = (side.get(label, ABSENT) for side in (base, ours, theirs))
        if old != one != other != old:
            return None
        merged[label] = other if one == old else one
    return {label: value for label, value in merged.items() if value != ABSENT}


def random_edit(rng, labels):
    label, value = rng.choice(labels), rng.choice(VALUES)
    new = rng.choice([each for each in LABELS if each not in labels] or labels)

    def roll(store):
        write(store, {labels[-1] + 1: value})
        txstore.trim(store, "t", before=labels[0] + 1)

    return rng.choice(
        [
            lambda store: write(store, {label: value}),
            lambda store: write(store, {label: value}),
            lambda store: write(store, {new: value}),
            lambda store: write(store, {labels[-1] + 1: value}),
            lambda store: txstore.trim(store, "t", before=min(label, labels[0] + 1)),
            lambda store: txstore.trim(store, "t", after=label),
            roll,
        ]
    )


def change(rng, session, shared):
    """Make a few edits, of which the first may be the same on both sides."""
    if shared:
        shared(session.store)
    for _ in range(rng.choice([0, 1] if shared else [1, 1, 2])):
        random_edit(rng, [*by_label(session)])(session.store)
    return by_label(session)


def committed(rng, repo, branch, shared=None):
    session = repo.writable_session(branch)
    values = change(rng, session, shared)
    session.commit("Change", allow_empty=True)
    return values


def trial(seed, operation):
    """What landed, or None after a conflict, and what should have."""
    rng = random.Random(f"{operation} {seed}")
    base = {label: rng.choice(VALUES) for label in sorted(rng.sample(LABELS, 4))}
    repo = create(txstore.Repository.create("memory://"), base, rng.choice([1, 1, 2]))
    repo.create_branch("side")
    shared = random_edit(rng, [*base]) if rng.random() < 0.3 else None
    late = repo.writable_session()
    ours = committed(rng, repo, "main", shared)
    try:
        if operation == "merge":
            theirs = committed(rng, repo, "side", shared)
            repo.merge_branch("side", into="main")
        elif operation == "pick":
            base, theirs = committed(rng, repo, "side", shared), committed(rng, repo, "side")
            repo.cherry_pick("side", onto="main")
        elif operation == "revert":
            base, theirs, ours = ours, base, committed(rng, repo, "main")
            repo.revert("main~1", branch="main")
        else:
            theirs = change(rng, late, shared)
            late.commit("Late", allow_empty=True)
    except txstore.ConflictError:
        assert by_label(repo) == ours
        return None
    return by_label(repo), three_way(base, ours, theirs)


@pytest.mark.slow(keep_one_in=4)
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("operation", ["merge", "pick", "revert", "rebase"])
@pytest.mark.parametrize("seeds", [25, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_whatever_lands_is_right_by_label(operation, seeds):
    landed = {seed: result for seed in range(seeds) if (result := trial(seed, operation))}
    assert {seed: pair for seed, pair in landed.items() if pair[0] != pair[1]} == {}
    assert len(landed) > seeds // 5


def on_two_branches(repo, ours, theirs):
    repo.create_branch("side")
    for branch, edit in (("main", ours), ("side", theirs)):
        with repo.transaction(branch, message="Edit") as store:
            edit(store)


def trim(**limit):
    return lambda store: txstore.trim(store, "t", **limit)


def writing(values):
    return lambda store: write(store, values)


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ({1: 1, 2: 2, 3: 3}, trim(before=2), writing({3: None})),
        ({1: 1, 2: 2, 3: 3}, trim(after=2), writing({3: None})),
        ({1: 5, 2: 9, 3: 0, 4: 7}, trim(before=2), writing({2: 0})),
        ({2: 5, 3: 9, 4: 7}, writing({1: 5}), writing({3: 5})),
        ({1: 5, 2: 9, 3: 0}, trim(before=2), lambda store: (trim(before=2)(store), write(store, {2: 5}))),
        ({1: 1}, writing({2: None}), writing({2: 7})),
    ],
    ids=["masked", "masked and cut off", "moved onto", "inserted before", "both trimmed", "both appended"],
)
@pytest.mark.parametrize("choice", ["raise", "ours", "theirs"])
def test_equal_chunks_under_other_labels_are_no_agreement(repo, base, ours, theirs, choice):
    on_two_branches(create(repo, base), ours, theirs)
    with pytest.raises(txstore.ConflictError) as refusal:
        repo.merge_branch("side", into="main", on_conflict=choice)
    assert "on_conflict" not in str(refusal.value)


def test_the_same_trim_on_both_sides_merges(repo):
    on_two_branches(create(repo, {1: 5, 2: 9}), trim(before=2), trim(before=2))
    repo.merge_branch("side", into="main")
    assert by_label(repo) == {2: 9}


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_in_a_chunk_that_an_append_shares_only_the_append_can_be_chosen(repo, how):
    session = create(repo, {1: 11, 2: 22}, chunk=4).writable_session()
    write(session.store, {1: 10})
    on_two_branches(repo, writing({3: 33}), writing({1: 10}))

    def keep(side):
        if how == "merge":
            repo.merge_branch("side", into="main", on_conflict="ours" if side == "append" else "theirs")
        else:
            session.commit("Correct", on_conflict="theirs" if side == "append" else "ours", allow_empty=True)

    with pytest.raises(txstore.ConflictError, match="only the appending side can be kept"):
        keep("correction")
    keep("append")
    assert by_label(repo) == {1: 11, 2: 22, 3: 33}


def test_two_appended_rows_do_not_merge_into_one(repo):
    with repo.transaction(message="Create") as store:
        zarr.create_array(store, name="a", data=np.array([[1, 1]]), chunks=(1, 1))

    def append(row):
        return lambda store: zarr.open_array(store, path="a").append(np.array([row]))

    on_two_branches(repo, append([5, 0]), append([0, 7]))
    with pytest.raises(txstore.ConflictError, match="both sides appended"):
        repo.merge_branch("side", into="main")


@pytest.mark.parametrize(("names", "conflicts"), [([30, 10, 20], True), ([10, 25, 30], False)])
def test_an_auxiliary_coordinate_may_be_corrected_beside_a_new_variable_but_not_sorted(repo, names, conflicts):
    def stations(names, **variables):
        data = xr.Dataset({name: ("station", values) for name, values in variables.items()}, {"id": ("station", names)})
        return lambda store: txstore.to_store(data, store, mode="a")

    with repo.transaction(message="Create") as store:
        stations([10, 20, 30], height=[10, 20, 30])(store)
    on_two_branches(repo, stations(names, height=names), stations([10, 20, 30], rain=[1, 2, 3]))
    if conflicts:
        with pytest.raises(txstore.ConflictError, match="another order"):
            repo.merge_branch("side", into="main")
    else:
        repo.merge_branch("side", into="main")
        assert xr.open_dataset(repo, engine="txstore").rain.id.values.tolist() == names
