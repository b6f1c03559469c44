"""Merges, picks, reverts and rebases against the same operation on dictionaries by label and cell.

The datasets are small and have few distinct values, so that equal chunks often lie under different labels. Each has its
own chunks, shards and references, of which the dictionaries know nothing.
"""

import itertools
import random
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore
from txstore._dataset import boxes

VALUES = [0.0, 0.0, 1.0, 2.0, np.nan]
LABELS = range(1, 11)
WIDTH = 3  # of the last dimension, which has no labels
ABSENT = "absent"


class State(NamedTuple):
    labels: dict
    """The labels of each dimension, in order."""
    cells: dict
    """For each variable, its value by labels and position. None is a missing value."""


def state_of(store, dims):
    """Read with zarr alone."""
    group = zarr.open_group(store, mode="r")
    labels = {dim: group[dim][:].tolist() for dim in dims}
    cells = {}
    for name in set(group.array_keys()) - set(dims):
        assert group[name].shape == (*map(len, labels.values()), WIDTH)
        values = [None if np.isnan(value) else value for value in group[name][:].ravel().tolist()]
        cells[name] = dict(zip(itertools.product(*labels.values(), range(WIDTH)), values, strict=True))
    return State(labels, cells)


def changed_labels(base, side, name, axis):
    old, new = base.cells[name], side.cells[name]
    return {cell[axis] for cell in old.keys() & new.keys() if old[cell] != new[cell]}


class Outcome(NamedTuple):
    state: State | None
    """None if some cell would have no value."""
    collisions: Counter
    has_conflicts: bool


def merge_dictionaries(base, ours, theirs, winner):
    sides, labels, has_conflicts = {"ours": ours, "theirs": theirs}, {}, False
    for axis, dim in enumerate(base.labels):
        old, one, other = (set(each.labels[dim]) for each in (base, ours, theirs))
        kept = (one & other) | ((one | other) - old)
        for role, side in sides.items():
            changed = {label for name in base.cells for label in changed_labels(base, side, name, axis)}
            has_conflicts |= bool(changed - (one & other))
            kept |= changed if role == winner else set()
        labels[dim] = sorted(kept)
    cells, collisions = {name: {} for name in ours.cells | theirs.cells}, Counter()
    for name, cell in itertools.product(cells, itertools.product(*labels.values(), range(WIDTH))):
        old, one, other = (each.cells.get(name, {}).get(cell, ABSENT) for each in (base, ours, theirs))
        if one == other == ABSENT:
            return Outcome(None, collisions, True)
        if ABSENT not in (one, other) and old != one != other != old:
            collisions[name] += 1
            cells[name][cell] = other if winner == "theirs" else one
        else:
            cells[name][cell] = other if one == ABSENT or (one == old and other != ABSENT) else one
    return Outcome(State(labels, cells), collisions, has_conflicts or bool(collisions))


class Editor:
    """Makes random changes with the real writers."""

    def __init__(self, seed, folder):
        self.random, self.folder = random.Random(seed), folder
        self.dims = self.random.choice([["t"], ["t", "m"]])
        self.may_create = True

    def values(self, labels):
        shape = (*map(len, labels.values()), WIDTH)
        return np.reshape(self.random.choices(VALUES, k=np.prod(shape)), shape)

    def dataset(self, labels, names):
        coords = {dim: np.array(along, int) for dim, along in labels.items()}
        return xr.Dataset({name: ((*self.dims, "x"), self.values(labels)) for name in sorted(names)}, coords)

    def encoding(self):
        chunks = tuple(self.random.choice([1, 1, 2, 3]) for _ in range(len(self.dims) + 1))
        shards = tuple(length * self.random.choice([1, 2]) for length in chunks)
        return {"chunks": chunks} | ({"shards": shards} if self.random.random() < 0.3 else {})

    def create(self, store):
        labels = {dim: sorted(self.random.sample(LABELS, 5 if dim == "t" else 3)) for dim in self.dims}
        names = self.random.choice([["a"], ["a", "b"]])
        encoding = {name: self.encoding() for name in names}
        txstore.to_store(self.dataset(labels, names), store, along="t", encoding=encoding)
        if self.random.random() < 0.4:
            self.refer(store, state_of(store, self.dims))

    def correct(self, store, state):
        array = zarr.open_array(store, path=self.random.choice(sorted(state.cells)))
        for _ in range(self.random.choice([1, 2, 4])):
            array[tuple(map(self.random.randrange, array.shape))] = self.random.choice(VALUES)

    def add(self, store, state):
        dim = self.random.choice(["t", *self.dims])
        known = state.labels[dim]
        unknown = [label for label in LABELS if label not in known]
        label = self.random.choice([known[-1] + 1, known[-1] + 2, *self.random.sample(unknown, min(len(unknown), 2))])
        txstore.to_store(self.dataset(state.labels | {dim: [label]}, state.cells), store, along=dim)

    def trim(self, store, state):
        dim = self.random.choice(self.dims)
        known = state.labels[dim]
        limits = [{"before": known[:2][-1]}, {"before": known[:3][-1]}, {"after": known[-2:][0]}]
        txstore.trim(store, dim, **self.random.choice(limits))

    def create_variable(self, store, state):
        if self.may_create and "c" not in state.cells:
            data = self.dataset(state.labels, "c").drop_vars(self.dims)
            txstore.to_store(data, store, mode="a", encoding={"c": self.encoding()})

    def refer(self, store, state):
        """Move a variable's chunks out to a file, which changes no value."""
        name = self.random.choice(sorted(state.cells))
        keys = store.session.references(name).read_all()["key"].to_pylist()
        chunks = [store.get_sync(key).to_bytes() for key in keys]
        path = self.folder / f"{len(list(self.folder.iterdir()))}.bin"
        path.write_bytes(b"".join(chunks))
        for key, chunk, end in zip(keys, chunks, itertools.accumulate(map(len, chunks)), strict=True):
            store.session.set_virtual_ref(key, str(path), offset=end - len(chunk), length=len(chunk))

    def change(self, session, shared_seed):
        """Make a few edits. The first may be the same on both sides."""
        own = self.random
        edits = [*[self.correct] * 4, *[self.add] * 3, *[self.trim] * 2, self.create_variable, self.refer]
        for number in range(own.choice([1, 2, 2, 3])):
            self.random = random.Random(shared_seed) if shared_seed and not number else own
            self.random.choice(edits)(session.store, state_of(session.store, self.dims))
        self.random = own
        return state_of(session.store, self.dims)


class Trial:
    """A base and two sides, and the operation that merges them."""

    def __init__(self, operation, seed, folder):
        self.editor = editor = Editor(f"{operation} {seed}", folder)
        self.repo = repo = txstore.Repository.create("memory://", allow_virtual=[str(folder)])
        with repo.transaction(message="Create") as store:
            editor.create(store)
        repo.create_branch("side")
        self.base, late = self.main(), repo.writable_session()
        shared = editor.random.random() if editor.random.random() < 0.25 else None
        editor.may_create = operation != "revert"
        self.ours = self.committed("main", shared)
        if operation == "merge":
            self.theirs = self.committed("side", shared)
            self.act = lambda **options: repo.merge_branch("side", into="main", **options)
        elif operation == "pick":
            editor.may_create = False
            self.base, self.theirs = self.committed("side", shared), self.committed("side")
            self.act = lambda **options: repo.cherry_pick("side", onto="main", **options)
        elif operation == "revert":
            self.base, self.theirs, self.ours = self.ours, self.base, self.committed("main")
            self.act = lambda **options: repo.revert("main~1", branch="main", **options)
        else:
            self.ours, self.theirs = editor.change(late, shared), self.ours
            self.act = lambda **options: late.commit("Late", allow_empty=True, **options)

    def main(self):
        return state_of(self.repo.readonly_session().store, self.editor.dims)

    def committed(self, branch, shared_seed=None):
        session = self.repo.writable_session(branch)
        state = self.editor.change(session, shared_seed)
        session.commit("Change", allow_empty=True)
        return state

    def expected(self, winner=None):
        return merge_dictionaries(self.base, self.ours, self.theirs, winner)

    def refusal(self, **options):
        tip = self.repo.lookup_branch("main")
        with pytest.raises(txstore.ConflictError) as raised:
            self.act(**options)
        assert self.repo.lookup_branch("main") == tip
        return raised.value

    def assert_lands(self, expected, **options):
        before, tip = self.main(), self.repo.lookup_branch("main")
        self.act(**options)
        assert self.main() == expected
        assert_labels_differ_as(self.repo.diff(tip, "main"), before, expected)

    def follow_the_advice(self, error):
        """The choices that it names are those that leave no cell without a value, and each gives the right result."""
        advised = re.findall("'(ours|theirs)'", str(error).partition("\n")[0])
        working = [winner for winner in ("ours", "theirs") if self.expected(winner).state]
        assert advised == working
        for winner in {"ours", "theirs"} - {*working}:
            self.refusal(on_conflict=winner)
        for winner in self.editor.random.sample(working, min(len(working), 1)):
            self.assert_lands(self.expected(winner).state, on_conflict=winner)


def assert_labels_differ_as(diff, old, new):
    for name, (axis, dim) in itertools.product(old.cells, enumerate(old.labels)):
        found, before, after = diff.labels(name, dim), set(old.labels[dim]), set(new.labels[dim])
        expected = after - before, before - after, changed_labels(old, new, name, axis)
        assert [found.added.tolist(), found.removed.tolist(), found.changed.tolist()] == [*map(sorted, expected)]


def trials(operation, seeds, tmp_path, monkeypatch):
    for seed in seeds:
        monkeypatch.setattr(boxes, "BOX_CELLS", [1, 8, 10**6][seed % 3])
        print("seed", seed)
        yield Trial(operation, seed, tmp_path)


some_seeds = pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 100), marks=pytest.mark.exhaustive)], ids=["few", "many"]
)


@pytest.mark.slow(keep_one_in=3)
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("operation", ["merge", "pick", "revert"])
@some_seeds
def test_what_the_dictionaries_allow_lands_and_is_right_and_all_else_conflicts(operation, seeds, tmp_path, monkeypatch):
    landed = 0
    for trial in trials(operation, seeds, tmp_path, monkeypatch):
        expected = trial.expected()
        if not expected.has_conflicts:
            assert trial.act(dry_run=True) == trial.repo.lookup_branch("main")
            trial.assert_lands(expected.state)
            landed += 1
            continue
        error = trial.refusal()
        assert str(trial.refusal(dry_run=True)) == str(error)
        if expected.state:
            assert {each.path: each.cell_count for each in error.conflicts if each.cell_count} == expected.collisions
        trial.follow_the_advice(error)
    assert len(seeds) // 5 < landed < len(seeds)


@pytest.mark.slow
@pytest.mark.timeout(1500)
@some_seeds
def test_a_rebase_may_be_stricter_but_a_choice_decides_only_what_collides(seeds, tmp_path, monkeypatch):
    for trial in trials("rebase", seeds, tmp_path, monkeypatch):
        try:
            trial.act()
        except txstore.ConflictError as error:
            if not any(each.kind == "node" for each in error.conflicts):  # both created the variable
                trial.follow_the_advice(error)
        else:
            assert (trial.main(), False) == trial.expected()[::2]
