"""Random parts of a field, one read after another, as a data loader takes them."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import zarr

from tests.support.proxy import Proxy
from tools.benchmark.archive import ARRAY
from tools.benchmark.field import SAMPLED
from tools.benchmark.rows import DELAY_SECONDS
from tools.benchmark.systems import warm_up_xarray
from tools.benchmark.workloads.chunks import write
from tools.benchmark.workloads.references import read_array

CROPS = 60
CROP_SIDE = 256
SHUFFLED_CHUNKS = 100
SAMPLES_FROM_SHARDS = 400


def _crops(steps):
    """Each in a time step of its own, as far as there are enough."""
    random = np.random.default_rng(0)
    corners = random.integers(np.subtract(SAMPLED.plane, CROP_SIDE), size=(CROPS, 2)).tolist()
    times = np.resize(random.permutation(steps), CROPS).tolist()
    return [(t, slice(y, y + CROP_SIDE), slice(x, x + CROP_SIDE)) for t, (y, x) in zip(times, corners, strict=True)]


def _stored_bytes(field, selections):
    """The compressed size of the chunks that the selections touch, each counted once."""
    chunks = set()
    for step, *spans in selections:
        tiles = (range(s.start // n, (s.stop - 1) // n + 1) for s, n in zip(spans, SAMPLED.tile, strict=True))
        chunks.update(product([step], *tiles))
    stored = {}
    zarr.create_array(stored, data=np.stack([field[SAMPLED.selection_of(*c)] for c in chunks]), chunks=SAMPLED.chunks)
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


def create_shards(trial):
    system = trial.create()
    values = SAMPLED.values(SAMPLED.steps(trial.size))
    zarr.create_array(system.writer(), name=ARRAY, data=values, chunks=SAMPLED.chunks, shards=(4, *SAMPLED.plane))
    system.commit("Write the field")


def from_shards(trial):
    _read(partial(SAMPLED.shuffled_chunks, count=SAMPLES_FROM_SHARDS), "zarr", trial)
    trial.figures["samples"] = min(SAMPLES_FROM_SHARDS, trial.size)


def _cached_array(location, cache):
    return zarr.open_array(location.open(cache_dir=cache).readonly_session().store, path=ARRAY)


def _first_epoch(location, cache):
    _cached_array(location, cache)[:]


def second_epoch(trial):
    """Another process has read the field in bulk. This one reads every chunk by itself, in a shuffled order."""
    steps = SAMPLED.steps(trial.size)
    selections, field = SAMPLED.shuffled_chunks(steps), SAMPLED.values(steps)
    with tempfile.TemporaryDirectory() as cache, Proxy(trial.direct.options["endpoint"], delay=DELAY_SECONDS) as proxy:
        location = trial.direct.with_options(endpoint=proxy.url)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            other.submit(_first_epoch, location, cache).result()
        with proxy.recording() as traffic, trial.timed():
            samples = list(map(_cached_array(location, cache).__getitem__, selections))
    assert all(np.array_equal(sample, field[selection]) for sample, selection in zip(samples, selections, strict=True))
    trial.figures |= {"requests": len(traffic), "round_trips": traffic.round_trips, "received": traffic.received}
    trial.figures["chunk_requests"] = sum("/chunks/" in request.path for request in traffic.requests)


create = partial(write, SAMPLED, "xarray")
_shuffled_chunks = partial(SAMPLED.shuffled_chunks, count=SHUFFLED_CHUNKS)
crops_zarr, crops_xarray = partial(_read, _crops, "zarr"), partial(_read, _crops, "xarray")
shuffled_zarr, shuffled_xarray = partial(_read, _shuffled_chunks, "zarr"), partial(_read, _shuffled_chunks, "xarray")
