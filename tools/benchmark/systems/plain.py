"""Zarr's own stores, which have no transactions."""

import warnings

import obstore.store  # noqa: F401 (it would be imported on the clock)
from zarr.storage import LocalStore, ObjectStore

# xarray consolidates by default, which makes opening quicker.
warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")


class PlainZarr:
    def __init__(self, location, sources, *, create=False, split=None):
        self._store = LocalStore(location.url) if location.kind == "local" else ObjectStore(location.objects())

    def reader(self):
        return self._store

    writer = reader

    def commit(self, message):
        """Every write is final already."""

    def dataset(self):
        import xarray as xr

        return xr.open_zarr(self._store, chunks=None)

    def write_dataset(self, dataset, **options):
        dataset.to_zarr(self._store, **options)
