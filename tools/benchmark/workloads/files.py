"""A folder of daily netCDF4 files, each of which counts its times from its own date."""

import datetime
import shutil

import h5py
import netCDF4
import numpy as np
import xarray  # noqa: F401 (so that each system loads its adapters for it)
from numpy.testing import assert_array_equal

from tools.benchmark.systems import warm_up_xarray

VARIABLES = ("air", "pressure", "wind")
STEPS, GRID = 4, (45, 90)
FIRST_DAY = datetime.date(1990, 1, 1)


def _folder(trial):
    return trial.archive.folder / "days"


def _write_template(path):
    noise = np.random.default_rng(0).normal(size=(STEPS, *GRID))
    with netCDF4.Dataset(path, "w") as file:
        file.title = "A day of weather"
        for name, values in {
            "time": np.arange(STEPS) * 6.0,
            "lat": np.arange(GRID[0]),
            "lon": np.arange(GRID[1]),
        }.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
        for name in VARIABLES:
            variable = file.createVariable(
                name, "f4", ("time", "lat", "lon"), compression="zlib", chunksizes=(1, *GRID)
            )
            variable.setncatts({"units": "1", "long_name": name})
            variable[:] = noise


def _write_day(trial, day):
    """The first value of `air` is the day's number."""
    template, date = trial.archive.folder / "template.nc", FIRST_DAY + datetime.timedelta(day)
    if not template.exists():
        _write_template(template)
    path = shutil.copy(template, _folder(trial) / f"{date}.nc")
    with h5py.File(path, "r+") as file:
        file["time"].attrs["units"] = np.bytes_(f"hours since {date}")
        file["air"][0, 0, 0] = day


def _import(trial, system, days):
    warm_up_xarray()
    with trial.timed():
        system.writer()
        system.import_folder(_folder(trial))
        system.commit("Import the folder")
    stored = trial.reopen().dataset()
    assert_array_equal(stored.time, np.datetime64(FIRST_DAY) + np.arange(days * STEPS) * np.timedelta64(6, "h"))
    sample = [0, days // 2, days - 1]
    assert_array_equal(stored.air[[day * STEPS for day in sample], 0, 0], sample)


def import_folder(trial):
    if not _folder(trial).exists():
        _folder(trial).mkdir()
        for day in range(trial.size):
            _write_day(trial, day)
    _import(trial, trial.create(), trial.size)


def add_a_day(trial):
    days = len(list(_folder(trial).iterdir()))
    _write_day(trial, days)
    _import(trial, trial.open(), days + 1)
