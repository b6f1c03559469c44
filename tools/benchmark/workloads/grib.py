"""A forecast with one GRIB2 file for each step."""

import eccodes
import numpy as np
import xarray  # noqa: F401 (so that each system loads its adapters for it)
from numpy.testing import assert_allclose

import txstore._arrays.grib_values  # noqa: F401 (it would be imported on the clock)
from tests.support.grib import Messages
from tools.benchmark.systems import warm_up_xarray

NAMES, LEVELS, SHAPE = ("t", "u", "v"), (850, 500), (181, 360)
GRID = {"Nj": SHAPE[0], "Ni": SHAPE[1], "longitudeOfLastGridPointInDegrees": 359}
GRID |= {"latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90}
GROUP = "isobaricInhPa/instant"


def _values():
    rows, columns = np.indices(SHAPE)
    return 20 * np.sin(rows / 20) * np.cos(columns / 30) + np.random.default_rng(0).normal(size=SHAPE)


def _expected(steps):
    return _values() + np.reshape(steps, (-1, 1, 1))


def _write_files(trial):
    """Returns their folder. Each field is the same but for its step, which is added to it."""
    folder, message, values = trial.archive.folder / "forecast", Messages(), _values().ravel()
    if not folder.exists():
        folder.mkdir()
        for step in range(trial.size):
            keys = {"values": values + step, "step": step, **GRID}
            fields = [
                message("regular_ll_pl_grib2", "grid_ccsds", 0, shortName=name, level=level, **keys)
                for name in NAMES
                for level in LEVELS
            ]
            (folder / f"{step:04}.grib2").write_bytes(b"".join(fields))
    return folder


def _warm_up_eccodes():
    handle = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
    eccodes.codes_get_values(handle)
    eccodes.codes_release(handle)


def scan(trial):
    folder, system = _write_files(trial), trial.create()
    warm_up_xarray()
    _warm_up_eccodes()
    if trial.system == "kerchunk":
        with trial.timed():
            references = system.scan()
        assert sum(map(len, references)) == trial.size * len(NAMES) * len(LEVELS)
    elif trial.system == "cfgrib":  # this only prepares the row that reads, by leaving its indexes
        system.dataset()
    else:
        with trial.timed():
            system.writer()
            system.import_folder(folder)
            system.commit("Import the forecast")
        steps = [0, trial.size - 1]
        assert_allclose(trial.reopen().dataset(GROUP).v[steps, 0], _expected(steps), atol=0.01)


def read(trial):
    warm_up_xarray()
    _warm_up_eccodes()
    with trial.timed():
        dataset = trial.open().dataset(GROUP).load()
    expected = _expected(range(trial.size))
    for name in NAMES:
        for level in LEVELS:
            assert_allclose(dataset[name].sel(isobaricInhPa=level), expected, atol=0.01)
