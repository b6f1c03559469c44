"""txstore on its defaults."""

import importlib
import pwd  # noqa: F401 (getpass would import it on the clock)
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import txstore

_OF_WORKERS = {"hdf5", "netcdf3", "tiff", "parser", "products", "geometries"}  # those load them, on the clock
_NOT_LOADED = {*_OF_WORKERS, "filesystem", "grib_values"}


def _load_lazy_modules():
    """Imports now what txstore would import on first use. Adapters that need xarray load only beside it."""
    root = Path(txstore.__file__).parent
    for file in sorted(root.glob("_*/**/*.py")):
        parts = file.relative_to(root).with_suffix("").parts
        is_idle = ("_xarray" in parts and "xarray" not in sys.modules) or _NOT_LOADED.intersection(parts)
        if parts[0] not in ("_cli", "_serve") and not is_idle:
            importlib.import_module(".".join(["txstore", *parts]).removesuffix(".__init__"))


_load_lazy_modules()


class Txstore:
    def __init__(self, location, sources, *, create=False, split=None):
        allowed = [sources.url] if sources.kind == "local" else {f"{sources.url}/": sources.options}
        self._repo = (location.create if create else location.open)(allow_virtual=allowed)

    def reader(self):
        return self._repo.readonly_session("main").store

    def writer(self):
        self._session = self._repo.writable_session("main")
        return self._session.store

    def commit(self, message):
        self._session.commit(message)

    def dataset(self, group=None, **options):
        import xarray as xr

        return xr.open_dataset(self._repo, engine="txstore", group=group, **options)

    def write_dataset(self, dataset, **options):
        txstore.to_store(dataset, self._session.store, **options)

    def messages(self):
        return [snapshot.message for snapshot in self._repo.ancestry(branch="main")]

    def import_parquet(self, archive):
        txstore.import_kerchunk(archive.parquet, self._session.store)

    def import_json(self, path):
        txstore.import_kerchunk(path, self._session.store)

    def import_folder(self, folder):
        txstore.import_files(folder, self._session.store, along="time")

    def import_cube(self, folder, along):
        txstore.import_files(folder, self._session.store, along=along)

    def import_file(self, path):
        txstore.import_files(path, self._session.store)

    def set_reference(self, key, url, offset, length):
        self._session.set_virtual_ref(key, url, offset, length)

    def set_references(self, path, start, urls, offsets, lengths):
        """Sets a block of the chunk grid, beginning at `start`. Row `i` of `offsets` is in the file `urls[i]`."""
        coords = np.indices(offsets.shape).reshape(2, -1).T
        column = pa.DictionaryArray.from_arrays(np.ascontiguousarray(coords[:, 0]), urls)
        self._session.set_virtual_refs(
            path, coords=coords + start, urls=column, offsets=offsets.ravel(), lengths=lengths.ravel()
        )

    def write_virtual_dataset(self, dataset):
        txstore.to_store(dataset, self._session.store)
