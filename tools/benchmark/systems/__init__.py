"""The contenders, behind the same few calls. A process imports only the one that it measures.

xarray is imported only by the workloads that use it, so that it does not count in the memory of the others.
"""

import gc
import pkgutil
import tempfile

import zarr

_CLASSES = {
    "txstore": "txstore:Txstore",
    "icechunk": "icechunk:Icechunk",
    "tensorstore": "tensorstore:TensorStore",
    "tensorstore-plain": "tensorstore:PlainTensorStore",
    "zarr": "plain:PlainZarr",
    "zarrs": "plain:PlainZarr",
    "netcdf": "netcdf:Netcdf",
    "kerchunk": "grib:Kerchunk",
    "cfgrib": "grib:Cfgrib",
    "rioxarray": "rioxarray:Rioxarray",
}
_PIPELINES = {"zarrs": "zarrs.ZarrsCodecPipeline", "txstore-unplanned": "zarr.core.codec_pipeline.BatchedCodecPipeline"}


def load_system(name):
    """The class for a name such as "icechunk-split", with zarr's first-use costs paid."""
    if name in _PIPELINES:
        zarr.config.set({"codec_pipeline.path": _PIPELINES[name]})
    warm_up_zarr()
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES.get(name) or _CLASSES[name.partition('-')[0]]}")


def warm_up_zarr():
    with tempfile.TemporaryDirectory() as folder:  # zarrs' pipeline takes no store in memory
        array = zarr.create_array(folder, shape=(2,), chunks=(1,), dtype="u1")
        array[:] = array[:] + 1


def warm_up_xarray():
    """xarray loads its engines and Dask on first use."""
    import xarray as xr

    with tempfile.TemporaryDirectory() as folder:
        xr.Dataset({"values": ("x", [0.5, 1.5])}).to_zarr(folder, consolidated=False)
        xr.open_zarr(folder, consolidated=False)["values"][:1].mean().load()
    xr.backends.list_engines()
    gc.collect()
