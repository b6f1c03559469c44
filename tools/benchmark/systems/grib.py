"""The usual tools on the GRIB files themselves."""

from pathlib import Path

import cfgrib  # noqa: F401 (it would be imported on the clock)
import xarray as xr
from kerchunk.grib2 import scan_grib


class _OnFiles:
    def __init__(self, location, sources, *, create=False, split=None):
        self._paths = sorted(map(str, Path(sources.url).glob("**/*.grib2")))


class Kerchunk(_OnFiles):
    def scan(self):
        """The references of each message. They are neither combined nor stored."""
        return [scan_grib(path) for path in self._paths]


class Cfgrib(_OnFiles):
    def dataset(self, group=None):
        """It leaves an index beside each file, and uses one that is there."""
        parts = [xr.open_dataset(path, engine="cfgrib") for path in self._paths]
        return xr.concat(parts, "step", data_vars="all", coords="minimal", compat="override", join="override")
