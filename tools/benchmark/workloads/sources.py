"""Source files, read by reference through xarray."""

import numpy as np
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from tools.benchmark.archive import ARRAY, DIMENSIONS, NETCDF_FILE
from tools.benchmark.field import AXES, NETCDF, REMOTE
from tools.benchmark.systems import warm_up_xarray


def refer_to_netcdf(trial):
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr import open_virtual_dataset
    from virtualizarr.parsers import HDFParser

    path = trial.archive.folder / NETCDF_FILE
    if not path.exists():
        encoding = {ARRAY: {"chunksizes": NETCDF.chunks, "shuffle": True, "zlib": True}}
        dataset = xr.Dataset({ARRAY: (AXES, NETCDF.values(NETCDF.steps(trial.size)))})
        dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)
    if trial.system != "netcdf":
        registry = ObjectStoreRegistry({"file://": LocalStore()})
        system = trial.create()
        system.writer()
        system.write_virtual_dataset(open_virtual_dataset(path.as_uri(), registry=registry, parser=HDFParser()))
        system.commit("Refer to the file")


def read_netcdf(trial):
    warm_up_xarray()
    with trial.timed():
        values = trial.open().dataset().load()[ARRAY].values
    NETCDF.check(values, range(NETCDF.steps(trial.size)))


def refer_to_remote_files(trial):
    """Each file is one flattened time step, as its compressed chunks end to end."""
    values, count = REMOTE.values(trial.size).reshape(trial.size, -1), REMOTE.tiles[0]
    layout = {"name": ARRAY, "chunks": (1, values.shape[1] // count), "dimension_names": DIMENSIONS}
    encoded, sources = {}, trial.sources(trial.location)
    zarr.create_array(encoded, data=values, **layout)
    objects, lengths = sources.objects(), np.empty((trial.size, count), int)
    for file in range(trial.size):
        chunks = [encoded[f"{ARRAY}/c/{file}/{number}"].to_bytes() for number in range(count)]
        objects.put(f"{file:06}", b"".join(chunks))
        lengths[file] = [len(chunk) for chunk in chunks]
    system = trial.create()
    zarr.create_array(system.writer(), shape=values.shape, dtype=values.dtype, **layout)
    urls = [f"{sources.url}/{file:06}" for file in range(trial.size)]
    system.set_references(ARRAY, (0, 0), urls, lengths.cumsum(axis=1) - lengths, lengths)
    system.commit("Refer to the files")


def _read_last_points(trial):
    warm_up_xarray()
    with trial.timed():
        return trial.open().dataset()[ARRAY][:, -1].values


def read_remote_series(trial):
    assert_array_equal(_read_last_points(trial), REMOTE.values(trial.size)[:, -1, -1])


def read_archive_series(trial):
    assert_array_equal(_read_last_points(trial), np.arange(trial.archive.files))
