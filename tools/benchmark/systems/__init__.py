"""The contenders, behind the same few calls. A process imports only the one that it measures.

xarray is imported only by the workloads that use it, so that it does not count in the memory of the others.
"""

import gc
import pkgutil

import zarr

_CLASSES = {
    "txstore": "txstore:Txstore",
    "icechunk": "icechunk:Icechunk",
    "tensorstore": "tensorstore:TensorStore",
    "zarr": "plain:PlainZarr",
    "netcdf": "netcdf:Netcdf",
    "kerchunk": "grib:Kerchunk",
    "cfgrib": "grib:Cfgrib",
    "rioxarray": "rioxarray:Rioxarray",
}


def load_system(name):
    """The class for a name such as "icechunk-split", with zarr's first-use costs paid."""
    warm_up_zarr()
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES[name.partition('-')[0]]}")


def warm_up_zarr():
    array = zarr.create_array({}, shape=(2,), chunks=(1,), dtype="u1")
    array[:] = array[:] + 1


def warm_up_xarray():
    """xarray loads its engines and Dask on first use."""
    import xarray as xr

    store = {}
    xr.Dataset({"values": ("x", [0.5, 1.5])}).to_zarr(store, consolidated=False)
    xr.open_zarr(store, consolidated=False)["values"][:1].load()
    xr.backends.list_engines()
    gc.collect()
