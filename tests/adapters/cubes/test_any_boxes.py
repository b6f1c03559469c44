"""A random cube is cut into boxes, which come in any order, twice or never. NumPy says what must be read back."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import txstore

LABELS = {
    "time": pd.date_range("2025-01-01", periods=7, freq="6h").values,
    "step": pd.to_timedelta([0, 1, 3, 6, 12, 24, 48], unit="h").values,
    "member": np.array(list("abcdefg"), object),
    "y": 50 - np.arange(7) / 10,
    "x": np.arange(7) * 30,
}
ENCODINGS = [{}, {"_FillValue": None}, {"_FillValue": -1.0}, {"dtype": "i2", "_FillValue": -1, "scale_factor": 0.5}]


class Cube:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.along = chance.sample(list(LABELS), chance.choice([2, 3]))
        coords = {name: LABELS[name][: chance.randint(2, 7)] for name in self.along}
        shape = (*map(len, coords.values()), 2)
        values = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        self.whole = xr.Dataset({"a": ((*coords, "band"), values), "b": (tuple(coords), values[..., 0] + 7)}, coords)
        if {"time", "step"} <= set(coords):
            self.whole.coords["valid_time"] = self.whole.time + self.whole.step
        self.encoding = chance.choice(ENCODINGS)
        self.chunks = {name: chance.choice([1, 1, 2, 3]) for name in self.along} | {"band": chance.choice([1, 2])}
        self.boxes = [dict(zip(coords, spans, strict=True)) for spans in itertools.product(*map(self._cut, shape[:-1]))]
        # The first box says which way the labels run, so it has two of each.
        self.first = dict.fromkeys(coords, slice(0, 2))

    def _cut(self, length):
        inner = self.chance.sample(range(1, length), min(self.chance.randint(1, 2), length - 1))
        return list(itertools.starmap(slice, itertools.pairwise([0, *sorted(inner), length])))

    def piece(self, box, shift=0):
        data = self.whole.isel(box) + shift
        for name in data.data_vars:
            data[name].encoding = dict(self.encoding)
        return data

    def write(self, store, folder, pieces, **options):
        """Writes some pieces: from files in one call, or one by one from values."""
        options |= {"along": self.along, "allow_gaps": True}
        if self.chance.random() < 0.5:
            paths = [folder / f"{self.chance.getrandbits(40)}.nc" for _ in pieces]
            for path, data in zip(paths, pieces, strict=True):
                encoding = {
                    name: each.encoding
                    | {"zlib": True, "chunksizes": [min(self.chunks[d], n) for d, n in each.sizes.items()]}
                    for name, each in data.data_vars.items()
                }
                data.to_netcdf(path, encoding=encoding if self.chance.random() < 0.7 else None)
            txstore.import_files(paths, store, **options)
            return
        for data in pieces:
            for each in data.data_vars.values():
                each.encoding["chunks"] = tuple(self.chunks[name] for name in each.dims)
            txstore.to_store(data.chunk() if self.chance.random() < 0.2 else data, store, **options)

    def check(self, source, expected):
        stored = xr.load_dataset(source, engine="txstore")
        for name in self.along:
            expected = expected.dropna(name, how="all", subset=["a"])
            assert_array_equal(stored[name], expected[name])
        for name in ("a", "b"):
            assert_array_equal(stored[name], expected[name])
        return stored, expected

    def put(self, expected, box, shift=0):
        for name in ("a", "b"):
            expected[name][box] = self.whole[name][box] + shift


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow(keep_one_in=6)
def test_boxes_in_any_order_give_the_cube(session, archive, seed):
    cube = Cube(seed)
    chance, expected = cube.chance, xr.full_like(cube.whole, np.nan)
    late = chance.sample(cube.boxes, chance.randint(1, 3))
    boxes = [box for box in cube.boxes if box not in late]
    boxes += chance.choices(boxes, k=2)
    chance.shuffle(boxes)
    boxes.insert(0, cube.first)
    while boxes:
        count = chance.randint(1, 6)
        batch, boxes = boxes[:count], boxes[count:]
        cube.write(
            session.store, archive.folder, [cube.piece(box) for box in batch], existing=chance.choice(["error", "skip"])
        )
        for box in batch:
            cube.put(expected, box)
    stored, present = cube.check(session, expected)
    if "valid_time" in stored:
        assert_array_equal(stored.valid_time.transpose("time", "step"), present.time + present.step)

    with pytest.raises(txstore.AlreadyExistsError):
        cube.write(session.store, archive.folder, [cube.piece(cube.first, 1)])
    # Whatever is stored stays, and only the gaps take the other values.
    cube.write(session.store, archive.folder, [cube.piece(late[0], 2)], existing="skip")
    other = xr.full_like(cube.whole, np.nan)
    cube.put(other, late[0], 2)
    expected = expected.fillna(other)
    cube.check(session, expected)

    corrected = chance.choice(cube.boxes)
    cube.write(session.store, archive.folder, [cube.piece(corrected, 4)], existing="replace")
    cube.put(expected, corrected, 4)
    cube.check(session, expected)
    cube.write(session.store, archive.folder, [cube.piece(box) for box in cube.boxes], existing="replace")
    cube.check(session, cube.whole)


@pytest.mark.parametrize("seed", range(100, 160))
@pytest.mark.slow(keep_one_in=6)
def test_jobs_that_bring_different_boxes_all_land(repo, archive, seed):
    cube = Cube(seed)
    chance, expected = cube.chance, xr.full_like(cube.whole, np.nan)
    with repo.transaction("main", message="Begin") as store:
        cube.write(store, archive.folder, [cube.piece(cube.first)])
    cube.put(expected, cube.first)
    for _ in range(2):
        sessions = [repo.writable_session() for _ in range(2)]
        for session in sessions:
            boxes = chance.sample(cube.boxes, 2)
            cube.write(session.store, archive.folder, [cube.piece(box) for box in boxes])
            for box in boxes:
                cube.put(expected, box)
        for session in sessions:
            if session.has_uncommitted_changes:
                session.commit("Fill")
        cube.check(repo, expected)


@pytest.mark.slow(keep_one_in=10)
@pytest.mark.parametrize("seed", range(30))
def test_trims_and_imports_in_any_order_keep_what_was_blanked_and_bring_back_the_rest(session, save, opened, seed):
    rng, options = np.random.default_rng(seed), {"along": ["run", "lead"], "allow_gaps": True}
    cube = xr.DataArray(np.arange(20.0).reshape(4, 5), {"run": range(4), "lead": range(5)}, name="v")
    encoding = {"v": {"zlib": True, "chunksizes": (1, 1 + seed % 2)}}
    cuts = [(run, leads) for run in range(4) for leads in np.split(np.arange(5), [2] if rng.random() < 0.5 else [])]
    paths = [save(f"{run}-{leads[0]}.nc", cube[[run], leads].to_dataset(), encoding=encoding) for run, leads in cuts]
    txstore.import_files(paths, session.store, **options)

    is_blank = xr.zeros_like(cube, bool)
    for _ in range(8):
        stored, action = opened().v, rng.choice(["blank", "trim", "import"], p=[0.2, 0.3, 0.5])
        if action == "blank":
            run, lead = (rng.integers(length) for length in stored.shape)
            is_blank.loc[stored.run[run], stored.lead[lead]] |= stored[run, lead].notnull()
            zarr.open_array(session.store, path="v")[run, lead] = np.nan
        elif action == "trim":
            name = str(rng.choice(stored.dims))
            txstore.trim(session.store, name, **{rng.choice(["before", "after"]): rng.choice(stored[name]).item()})
            is_blank &= cube[name].isin(opened()[name].values)
        else:
            txstore.import_files(paths[rng.integers(len(paths))], session.store, **options)
    txstore.import_files(paths, session.store, **options)
    assert_array_equal(opened().v, cube.where(~is_blank))
