"""Random changes to a protected array. Each lands, or fails at just the steps, as NumPy says of the whole result."""

import random
import re

import numpy as np
import pytest
import xarray as xr
import zarr

import txstore

LOW, HIGH = 1, 9
DIMENSIONS = ("t", "m", "x")


class Run:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.limit = self.random.choice([0, 0.2, 0.25, 0.5])
        self.repo = txstore.Repository.create("memory://")
        self.landed = self.refused = 0
        with self.repo.transaction(message="Create") as store:
            xr.Dataset(coords={"t": np.arange(8) * 4, "m": np.arange(4) * 4}).to_zarr(store, consolidated=False)
            self.create(store, np.full((8, 4, 4), 5.0))
        self.repo.protect("main", {"arrays": {"a": {"range": [LOW, HIGH], "max_missing": self.limit}}})

    def create(self, store, values):
        chunks = tuple(self.random.choice([1, 1, 2, 3]) for _ in DIMENSIONS)
        shards = tuple(2 * length for length in chunks) if self.random.random() < 0.2 else None
        fill = self.random.choice([np.nan, np.nan, 5, 0])
        options = {"chunks": chunks, "shards": shards, "fill_value": fill, "dimension_names": DIMENSIONS}
        zarr.create_array(store, name="a", data=values, overwrite=True, **options)

    def values(self, shape):
        """Few distinct ones, so that equal chunks are common."""
        bad, missing = self.random.choice([0, 0, 0, 0.05]), self.random.choice([0, 0, 0.1, 0.3, 1])
        values = self.numbers.choice([4.0, 5.0, 0.0], shape, p=[0.2, 0.8 - bad, bad])
        return np.where(self.numbers.random(shape) < missing, np.nan, values)

    def write(self, session, array):
        box = tuple(slice(*sorted(self.random.sample(range(length + 1), 2))) for length in array.shape)
        array[box] = self.values(array[box].shape)

    def write_one_cell(self, session, array):
        array[tuple(map(self.random.randrange, array.shape))] = self.random.choice([np.nan, np.nan, 4])

    def delete_a_chunk(self, session, array):
        if keys := sorted(session.list_keys("a/c/")):
            session.store.delete_sync(self.random.choice(keys))

    def resize(self, session, array):
        """Along the axis that has no labels. Whatever an edge chunk holds beyond the old end comes into view."""
        array.resize((*array.shape[:2], self.random.randrange(1, 7)))

    def add_a_label(self, session, array):
        name = self.random.choice("tm")
        labels = {each: zarr.open_array(session.store, path=each)[:] for each in "tm"}
        labels[name] = [self.random.choice(sorted({*range(-4, 50)} - {*labels[name].tolist()}))]
        values = self.values((len(labels["t"]), len(labels["m"]), array.shape[2]))
        txstore.to_store(xr.Dataset({"a": (DIMENSIONS, values)}, labels), session.store, along=name)

    def trim(self, session, array):
        name = self.random.choice("tm")
        if len(labels := zarr.open_array(session.store, path=name)[:]) > 2:
            txstore.trim(session.store, name, **self.random.choice([{"before": labels[2]}, {"after": labels[-2]}]))

    def shift(self, session, array):
        is_whole = [
            length % chunk == 0 for length, chunk in zip(array.shape, array.shards or array.chunks, strict=True)
        ]
        session.shift_array("a", [self.random.choice([-1, 0, 0, 1]) * each for each in is_whole])

    def relabel(self, session, array):
        zarr.open_array(session.store, path=self.random.choice("tm"))[:] += 4

    def encode_again(self, session, array):
        self.create(session.store, array[:])

    def change(self, session):
        ways = [self.write, self.write_one_cell, self.add_a_label, self.trim] * 2
        ways += [self.delete_a_chunk, self.resize, self.shift, self.relabel, self.encode_again]
        for way in self.random.sample(ways, self.random.choice([1, 1, 2])):
            way(session, zarr.open_array(session.store, path="a"))

    def expected(self, store):
        values, labels = (zarr.open_array(store, path=name, mode="r")[:] for name in "at")
        is_outside = ((values < LOW) | (values > HIGH)).any(axis=(1, 2))
        is_sparse = np.isnan(values).mean(axis=(1, 2)) > self.limit
        return {"range": set(labels[is_outside].tolist()), "max_missing": set(labels[is_sparse].tolist())}, labels

    def step(self):
        session = self.repo.writable_session()
        self.change(session)
        expected, labels = self.expected(session.store)
        found = {"range": set(), "max_missing": set()}
        try:
            session.commit("Change", allow_empty=True)
            self.landed += 1
        except txstore.CheckError as error:
            self.refused += 1
            for failure in error.failures:
                first, last = re.match(r"a at t (-?\d+)(?: to (-?\d+))?:", failure.message).groups()
                found[failure.check] |= set(labels[(labels >= int(first)) & (labels <= int(last or first))].tolist())
        assert found == expected


@pytest.mark.slow(keep_one_in=6)
@pytest.mark.parametrize("first", range(0, 30, 5))
def test_a_commit_fails_at_just_the_steps_that_numpy_finds(first):
    runs = list(map(Run, range(first, first + 5)))
    for run in runs:
        for _ in range(20):
            run.step()
        assert run.repo.check().ok
    assert min(sum(run.landed for run in runs), sum(run.refused for run in runs)) > 15
