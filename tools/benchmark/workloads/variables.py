"""An xarray dataset of many variables."""

import numpy as np
import xarray as xr

from tools.benchmark.systems import warm_up_xarray

AXES = {"time": 730, "level": 37, "lat": 181, "lon": 360}


def _dataset(variables):
    names = list(AXES)
    axes = [names[number % len(names)] for number in range(variables)]
    return xr.Dataset(
        {f"variable{number}": (axis, np.full(AXES[axis], number + 0.5)) for number, axis in enumerate(axes)},
        coords={axis: np.sort(np.random.default_rng(0).random(length)) for axis, length in AXES.items()},
    )


def create(trial):
    system = trial.create()
    _dataset(trial.size).to_zarr(system.writer(), consolidated=False)
    system.commit("Write the dataset")


def open_in_xarray(trial):
    warm_up_xarray()
    with trial.timed():
        opened = xr.open_zarr(trial.open().reader(), consolidated=False)
    expected = _dataset(trial.size)
    xr.testing.assert_identical(opened.coords.to_dataset(), expected.coords.to_dataset())
    assert set(opened) == set(expected)
