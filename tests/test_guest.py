"""Installing txstore breaks no other program, and using it leaves the process as it was."""

import gc
import subprocess
import sys

import h5py
import numpy as np
import zarr

import txstore
from tests.support.static_host import StaticHost


def run(program, *arguments):
    result = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_txstore_loads_no_library_and_adds_no_import_hook():
    run("""
import sys
finders = list(sys.meta_path)
import txstore, txstore._upstream
assert sys.meta_path == finders
assert not {"xarray", "dask", "pyarrow", "zarr", "asyncio"} & set(sys.modules)
""")


def test_zarrs_configuration_is_left_alone_until_there_is_a_store():
    run("""
import copy, zarr, txstore
before = copy.deepcopy(zarr.config.config)
zarr.create_array({}, shape=(2,), dtype="i4")[:] = 1
session = txstore.Repository.create("memory://").writable_session()
assert zarr.config.config == before
session.store
before["codec_pipeline"]["path"] = "txstore.Pipeline"
assert zarr.config.config == before
""")


def test_without_zarrs_private_names_only_a_txstore_array_fails():
    problem = run("""
import zarr, txstore, txstore._upstream
store = txstore.Repository.create("memory://").writable_session().store
txstore._upstream.HOMES.update(dict.fromkeys(txstore._upstream.HOMES, "zarr.renamed"))
array = zarr.create_array({}, shape=(2,), dtype="i4")
array[:] = 1
assert array[:].tolist() == [1, 1]
try:
    zarr.create_array(store, shape=(2,), dtype="i4")
except txstore.TxstoreError as error:
    print(error)
""")
    assert f"which zarr {zarr.__version__} does not have" in problem


def test_xarray_and_fsspec_need_no_private_name_to_list_their_plugins(tmp_path):
    run(
        """
import sys, fsspec, xarray as xr
import txstore._upstream
txstore._upstream.HOMES.update(dict.fromkeys(txstore._upstream.HOMES, "xarray.renamed"))
assert "txstore" in xr.backends.list_engines() and "txstore" in fsspec.available_protocols()
xr.Dataset({"a": 1}).to_netcdf(sys.argv[1], engine="scipy")
assert xr.open_dataset(sys.argv[1]).a == 1 and fsspec.filesystem("file").exists(sys.argv[1])
""",
        tmp_path / "a.nc",
    )


def test_a_remote_hdf5_file_is_read_with_the_collector_running(tmp_path):
    """h5py holds its lock during each request, so a thread that then collects an h5py object would hang."""
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file["small"] = np.arange(3)
        file["large"] = np.zeros(33 << 20, "u1")  # a smaller file is fetched whole, before h5py sees it
    was_running = []

    class CollectingHost(StaticHost):
        def answer(self, request):
            was_running.append(gc.isenabled())
            if "Range" in request.headers:
                gc.collect()
            return super().answer(request)

    with CollectingHost(tmp_path) as host:
        session = txstore.Repository.create("memory://", allow_virtual=[f"{host.url}/"]).writable_session()
        for group in "ab":
            txstore.import_files(f"{host.url}/large.h5", session.store, group=group, variables=["small"])
        assert zarr.open_array(session.store, path="b/small")[:].tolist() == [0, 1, 2]
    assert set(was_running) == {True}
