"""xarray on the netCDF4 file itself."""

import netCDF4  # noqa: F401 (xarray would import it on the clock)
import xarray as xr

from tools.benchmark.archive import NETCDF_FILE


class Netcdf:
    def __init__(self, location, sources, *, create=False, split=None):
        self._path = f"{sources.url}/{NETCDF_FILE}"

    def dataset(self):
        return xr.open_dataset(self._path, engine="netcdf4")
