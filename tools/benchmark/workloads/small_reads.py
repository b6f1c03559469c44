"""Reads of one chunk each, whose cost is mostly the set-up around them."""

from functools import partial

import numpy as np
import xarray as xr

from tools.benchmark.archive import ARRAY
from tools.benchmark.field import MEDIUM
from tools.benchmark.systems import warm_up_xarray
from tools.benchmark.workloads.chunks import write
from tools.benchmark.workloads.references import read_array

READS = 3000


def _one_at_a_time(open_reader, trial):
    warm_up_xarray()
    steps = MEDIUM.steps(trial.size)
    selections, field = MEDIUM.shuffled_chunks(steps, READS), MEDIUM.values(steps)
    read = open_reader(trial)
    with trial.timed():
        samples = list(map(read, selections))
    assert all(np.array_equal(sample, field[selection]) for sample, selection in zip(samples, selections, strict=True))
    trial.figures["operations"] = len(selections)


def _through_zarr(trial):
    return read_array(trial.open()).__getitem__


def _through_xarray(trial):
    if trial.system.startswith("tensorstore"):
        array = trial.open().array()
        return lambda selection: array[selection].read().result()
    variable = trial.open().dataset()[ARRAY]
    return lambda selection: variable[selection].values


def dask_mean(trial):
    warm_up_xarray()
    with trial.timed():
        mean = float(xr.open_zarr(trial.open().reader(), consolidated=False)[ARRAY].mean())
    assert np.isclose(mean, MEDIUM.values(MEDIUM.steps(trial.size)).mean(dtype="f8"), rtol=1e-6)


create = partial(write, MEDIUM, "xarray")
one_zarr, one_engine = partial(_one_at_a_time, _through_zarr), partial(_one_at_a_time, _through_xarray)
