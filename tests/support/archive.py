"""Small datasets, real netCDF files of them, and those files as VirtualiZarr opens them."""

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from virtualizarr import open_virtual_dataset, open_virtual_mfdataset
from virtualizarr.manifests import ChunkManifest, ManifestArray
from virtualizarr.parsers import HDFParser, NetCDF3Parser

REGISTRY = ObjectStoreRegistry({"file://": LocalStore()})


def weather(start=0, days=4):
    """Days `start` to `start + days` of one long record, in which no two values are alike."""
    day = np.arange(start, start + days)
    air = 250 + day[:, None, None] + np.arange(6).reshape(2, 3) / 10
    return xr.Dataset(
        {"air": (("time", "lat", "lon"), air, {"units": "K"})},
        {"time": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"), "lat": [10.0, 20.0], "lon": [1.0, 2.0, 3.0]},
        {"title": "Weather"},
    )


def with_bounds(data):
    data = data.assign(time_bnds=(("time", "side"), np.stack([data.time, data.time + np.timedelta64(1, "D")], 1)))
    data.time.attrs["bounds"] = "time_bnds"
    data.time.encoding["units"] = f"days since {data.time.values[0].astype('M8[D]')}"
    return data


def packed(scale=0.1, **more):
    return {"dtype": "int16", "scale_factor": scale, "add_offset": 250.0, "_FillValue": -9999, **more}


def read(session, **options):
    return xr.open_zarr(session.store, chunks=None, **options).load()


def manifest_array(like, paths, offsets, lengths, **more):
    """References to chunks that are encoded as those of the Zarr array `like`."""
    manifest = ChunkManifest.from_arrays(
        paths=np.array(paths, np.dtypes.StringDType()),
        offsets=np.array(offsets, np.uint64),
        lengths=np.array(lengths, np.uint64),
        **more,
    )
    return ManifestArray(metadata=like.metadata, chunkmanifest=manifest)


def raw_array(shape, chunks, dtype="uint8", **options):
    """An array whose chunks are its values, with no compression."""
    return zarr.create_array({}, shape=shape, chunks=chunks, dtype=dtype, compressors=None, **options)


class Archive:
    """A folder of netCDF files."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def save(self, dataset, *, name=None, format="NETCDF4", chunk=2, **encoding):
        path = self.folder / (name or f"{len(list(self.folder.iterdir()))}.nc")
        if format == "NETCDF4":
            encoding["air"] = {"chunksizes": (chunk, *dataset.air.shape[1:]), "zlib": True, **encoding.get("air", {})}
        unlimited = [dataset.air.dims[0]]
        dataset.to_netcdf(path, format=format, encoding=encoding, unlimited_dims=unlimited, engine="netcdf4")
        return path

    def open(self, path, **options):
        return open_virtual_dataset(f"file://{path}", registry=REGISTRY, parser=_parser(path), **options)

    def open_all(self, paths, **options):
        urls = [f"file://{path}" for path in paths]
        return open_virtual_mfdataset(urls, registry=REGISTRY, parser=_parser(paths[0]), **options)

    def virtual(self, dataset, *, load=None, **options):
        return self.open(self.save(dataset, **options), loadable_variables=load)


def _parser(path):
    return NetCDF3Parser() if path.read_bytes().startswith(b"CDF") else HDFParser()
