"""An ensemble forecast with one netCDF4 file for each run, lead and member, and a folder for each run."""

import shutil

import h5py
import netCDF4
import numpy as np
import xarray  # noqa: F401 (so that each system loads its adapters for it)
from numpy.testing import assert_array_equal

from tools.benchmark.systems import warm_up_xarray

VARIABLES, GRID = ("air", "pressure", "wind"), (45, 90)
ALONG = ("time", "step", "number")
LEADS = MEMBERS = 10
FILES_A_RUN = LEADS * MEMBERS


def _folder(trial):
    return trial.archive.folder / "runs"


def _write_template(path):
    noise = np.random.default_rng(0).normal(size=GRID)
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {**dict.fromkeys(ALONG, 1), "lat": GRID[0], "lon": GRID[1]}.items():
            file.createDimension(name, length)
            file.createVariable(name, "i8", (name,))[:] = np.arange(length)
        file["time"].units, file["step"].units = "hours since 1990-01-01", "hours"
        for name in VARIABLES:
            variable = file.createVariable(name, "f4", (*ALONG, "lat", "lon"), compression="zlib")
            variable.setncatts({"units": "1", "long_name": name})
            variable[:] = noise


def _write_run(trial, run):
    """Returns its folder. The first value of `air` is the file's number."""
    template, folder = trial.archive.folder / "template.nc", _folder(trial) / f"{run:05}"
    if not template.exists():
        _write_template(template)
    folder.mkdir(parents=True)
    for number, (lead, member) in enumerate(np.ndindex(LEADS, MEMBERS)):
        with h5py.File(shutil.copy(template, folder / f"{lead}-{member}.nc"), "r+") as file:
            file["time"][0], file["step"][0], file["number"][0] = 6 * run, 3 * lead, member
            file["air"][0, 0, 0, 0, 0] = run * FILES_A_RUN + number
    return folder


def _import(trial, system, folder, runs):
    warm_up_xarray()
    with trial.timed():
        system.writer()
        system.import_cube(folder, ALONG)
        system.commit("Import the runs")
    air, sample = trial.reopen().dataset().air, sorted({0, runs // 2, runs - 1})
    expected = np.arange(runs * FILES_A_RUN).reshape(runs, LEADS, MEMBERS)
    assert air.shape[:3] == expected.shape
    assert_array_equal(air[sample, :, :, 0, 0], expected[sample])


def import_folder(trial):
    runs = trial.size // FILES_A_RUN
    for run in () if _folder(trial).exists() else range(runs):
        _write_run(trial, run)
    _import(trial, trial.create(), _folder(trial), runs)


def add_a_run(trial):
    runs = len(list(_folder(trial).iterdir()))
    _import(trial, trial.open(), _write_run(trial, runs), runs + 1)


def add_a_run_by_listing(trial):
    runs = len(list(_folder(trial).iterdir()))
    _write_run(trial, runs)
    _import(trial, trial.open(), _folder(trial), runs + 1)
