import numpy as np
import pandas as pd
import pytest
import xarray as xr

RUNS = pd.date_range("2025-01-01", periods=8, freq="12h")


def _forecast(run, lead, member=0, names=("t2m",), value=None):
    """One field, with the scalar coordinates that cfgrib gives it. Its values tell where it belongs."""
    step = pd.Timedelta(hours=lead)
    values = np.full(3, 1000.0 * run + 10 * lead + member if value is None else value, "f4")
    coords = {"time": RUNS[run], "step": step, "number": member, "valid_time": RUNS[run] + step, "x": [5, 6, 7]}
    return xr.Dataset(dict.fromkeys(names, ("x", values)), coords)


@pytest.fixture
def forecast():
    return _forecast


@pytest.fixture
def save(archive):
    def write(name, data, **options):
        path = archive.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data.to_netcdf(path, **options)
        return path

    return write


@pytest.fixture
def opened(session):
    return lambda group="", source=session: xr.load_dataset(source, engine="txstore", group=group)
