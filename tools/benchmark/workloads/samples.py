"""Random parts of a field, one read after another, as a data loader takes them."""

from functools import partial
from itertools import product

import numpy as np
import zarr

from tools.benchmark.archive import ARRAY
from tools.benchmark.field import SAMPLED
from tools.benchmark.systems import warm_up_xarray
from tools.benchmark.workloads.chunks import write
from tools.benchmark.workloads.references import read_array

CROPS = 60
CROP_SIDE = 256
SHUFFLED_CHUNKS = 100


def _crops(steps):
    """Each in a time step of its own, as far as there are enough."""
    random = np.random.default_rng(0)
    corners = random.integers(np.subtract(SAMPLED.plane, CROP_SIDE), size=(CROPS, 2)).tolist()
    times = np.resize(random.permutation(steps), CROPS).tolist()
    return [(t, slice(y, y + CROP_SIDE), slice(x, x + CROP_SIDE)) for t, (y, x) in zip(times, corners, strict=True)]


def _shuffled_chunks(steps):
    chunks = np.random.default_rng(0).permutation(list(np.ndindex(steps, *SAMPLED.tiles)))[:SHUFFLED_CHUNKS]
    return [_selection_of(*chunk) for chunk in chunks.tolist()]


def _selection_of(step, row, column):
    height, width = SAMPLED.tile
    return step, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)


def _stored_bytes(field, selections):
    """The compressed size of the chunks that the selections touch, each counted once."""
    chunks = set()
    for step, *spans in selections:
        tiles = (range(s.start // n, (s.stop - 1) // n + 1) for s, n in zip(spans, SAMPLED.tile, strict=True))
        chunks.update(product([step], *tiles))
    stored = {}
    zarr.create_array(stored, data=np.stack([field[_selection_of(*c)] for c in chunks]), chunks=SAMPLED.chunks)
    return sum(len(value) for key, value in stored.items() if key != "zarr.json")


def _read(choose, way, trial):
    warm_up_xarray()
    steps = SAMPLED.steps(trial.size)
    selections = choose(steps)
    with trial.timed():
        array = trial.open().dataset()[ARRAY] if way == "xarray" else read_array(trial.open())
        samples = [np.asarray(array[selection]) for selection in selections]
    field = SAMPLED.values(steps)
    assert all(np.array_equal(sample, field[selection]) for sample, selection in zip(samples, selections, strict=True))
    trial.figures["needed"] = _stored_bytes(field, selections)


create = partial(write, SAMPLED, "xarray")
crops_zarr, crops_xarray = partial(_read, _crops, "zarr"), partial(_read, _crops, "xarray")
shuffled_zarr, shuffled_xarray = partial(_read, _shuffled_chunks, "zarr"), partial(_read, _shuffled_chunks, "xarray")
