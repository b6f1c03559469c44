import pytest
import xarray as xr

import txstore
from tests.support.import_sources import scan


@pytest.fixture(params=["values", "dask", "virtual", "kerchunk", "zarr"])
def write(request, session, archive):
    """Saves a dataset as a netCDF file, and brings that file's data into the session in one of the ways there are."""
    way = request.param

    def write(data, saved_with=None, store=None, **options):
        path, store = archive.save(data, **(saved_with or {})), store or session.store
        if way == "kerchunk":
            return txstore.import_kerchunk(scan(path, inline_threshold=0), store, **options)
        if way == "virtual":
            return txstore.to_store(archive.open(path), store, **options)
        loaded = xr.load_dataset(path)
        loaded.air.encoding["chunks"] = loaded.air.encoding["chunksizes"]
        if way == "zarr":
            loaded.to_zarr(path.with_suffix(".zarr"), consolidated=False)
            return txstore.import_zarr(path.with_suffix(".zarr"), store, **options)
        return txstore.to_store(loaded.chunk(time=1) if way == "dask" else loaded, store, **options)

    write.has_chunks = way not in ("values", "dask")
    write.has_references = way in ("virtual", "kerchunk")
    return write
