"""A whole field with zarr's default compression, written and read in each of the ways that users have."""

from functools import partial

import numpy as np
import xarray as xr
import zarr

from tools.benchmark.archive import ARRAY
from tools.benchmark.field import AXES, LARGE, SMALL
from tools.benchmark.systems import warm_up_xarray
from tools.benchmark.workloads.references import read_array

APPENDS = 10


def _prepare(way, trial):
    """The way that this system takes. TensorStore has only its own."""
    if trial.system.startswith("tensorstore"):
        return "tensorstore"
    if way != "zarr":
        warm_up_xarray()
    return way


def _check_sample(field, trial):
    system, steps = trial.reopen(), field.steps(trial.size)
    array = system.array() if trial.system.startswith("tensorstore") else read_array(system)
    assert tuple(array.shape) == (steps, *field.plane)
    field.check(array, sorted({0, steps // 2, steps - 1}))


def write(field, way, trial):
    way, values = _prepare(way, trial), field.values(field.steps(trial.size))
    dataset = xr.Dataset({ARRAY: (AXES, values)})
    layout = {"shape": values.shape, "chunks": field.chunks, "dtype": values.dtype, "dimension_names": AXES}
    metadata = zarr.create_array({}, **layout).metadata.to_dict()
    with trial.timed():
        system = trial.create()
        store = system.writer()
        if way == "tensorstore":
            system.write_array(values, metadata)
        elif way == "xarray":
            system.write_dataset(dataset, encoding={ARRAY: {"chunks": field.chunks}})
        elif way == "plain":
            dataset.to_zarr(store, encoding={ARRAY: {"chunks": field.chunks}}, consolidated=False)
        else:
            zarr.create_array(store, name=ARRAY, **layout)[:] = values
        system.commit("Write the field")
    _check_sample(field, trial)


def read(field, way, trial):
    way = _prepare(way, trial)
    with trial.timed():
        system = trial.open()
        if way == "tensorstore":
            values = system.array().read().result()
        elif way == "xarray":
            values = system.dataset().load()[ARRAY].values
        elif way == "plain":
            values = xr.open_zarr(system.reader(), chunks=None, consolidated=False)[ARRAY].values
        else:
            values = read_array(system)[:]
    field.check(values, range(field.steps(trial.size)))


def write_large_in_tenths(trial):
    """Ten writes from one buffer and one commit, so that the caller holds no more than in the smaller run."""
    warm_up_xarray()
    steps = LARGE.steps(trial.size) // APPENDS
    values = LARGE.values(steps)
    dataset = xr.Dataset({ARRAY: (AXES, values)})
    with trial.timed():
        system = trial.create()
        system.writer()
        system.write_dataset(dataset, encoding={ARRAY: {"chunks": LARGE.chunks}})
    for _ in range(APPENDS - 1):
        values += 1
        with trial.timed():
            system.write_dataset(dataset, append_dim=AXES[0])
    with trial.timed():
        system.commit("Write the field")
    array = read_array(trial.reopen())
    LARGE.check(array, [0])
    assert np.array_equal(array[APPENDS * steps - 1], values[-1])


def rechunk(trial):
    """As the manual does it, into a group of its own, so that the row can be run again."""
    warm_up_xarray()
    group, steps = f"series-{trial.repeat}", LARGE.steps(trial.size)
    with trial.timed():
        system = trial.open()
        system.writer()
        maps = system.dataset(chunks={})
        system.write_dataset(maps, group=group, encoding={ARRAY: {"chunks": (steps, 16, 16)}})
        system.commit("Chunk for time series")
    corner = {"y": slice(500, 530), "x": slice(1000, None)}
    assert trial.reopen().dataset(group).isel(corner).equals(trial.reopen().dataset().isel(corner))


write_small_xarray, read_small_xarray = partial(write, SMALL, "xarray"), partial(read, SMALL, "xarray")
write_small_plain, read_small_plain = partial(write, SMALL, "plain"), partial(read, SMALL, "plain")
write_small_zarr, read_small_zarr = partial(write, SMALL, "zarr"), partial(read, SMALL, "zarr")
write_large_xarray, read_large_xarray = partial(write, LARGE, "xarray"), partial(read, LARGE, "xarray")
