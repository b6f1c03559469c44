"""Inputs for the importers, made with the real writers wherever one can make them."""

import base64
import gc
import json

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.reference import LazyReferenceMapper

import txstore
from txstore._formats.recognition import recognise

VALUES = np.arange(24, dtype="<i4").reshape(6, 4)


def new_session(folder, **options):
    """A session of a new repository that may read any source in the folder."""
    url = folder / f"repo{len(list(folder.glob('repo*')))}"
    return txstore.Repository.create(url, **{"allow_virtual": [str(folder)]} | options).writable_session()


def import_any(source, store, **options):
    """As the command line does."""
    return recognise([source], **options).run(store)


def values(session, path="a"):
    return zarr.open_array(session.store, path=path, mode="r")[...]


def dataset(session, **options):
    return xr.open_zarr(session.store, chunks=None, consolidated=False, **options).load()


def refused(session, match, importer, source, **options):
    """Check that an import fails with that message, and changes nothing."""
    before = sorted(session.list_keys()), session.has_uncommitted_changes
    with pytest.raises(txstore.TxstoreError, match=match):
        importer(source, session.store, **options)
    assert (sorted(session.list_keys()), session.has_uncommitted_changes) == before


def zarray(**changes):
    """By default, the metadata of VALUES with one row to a chunk."""
    plain = {"zarr_format": 2, "compressor": None, "filters": None, "fill_value": None, "order": "C"}
    return plain | {"shape": [6, 4], "chunks": [1, 4], "dtype": "<i4"} | changes


def inline(data):
    return "base64:" + base64.b64encode(bytes(data)).decode()


def row_references(folder, url=None, name="data.bin", **changes):
    """References to a file of VALUES, as the array `a`."""
    (folder / name).write_bytes(VALUES.tobytes())
    chunks = {f"a/{row}.0": [url or str(folder / name), 16 * row, 16] for row in range(6)}
    return {".zgroup": '{"zarr_format": 2}', "a/.zarray": json.dumps(zarray(**changes))} | chunks


def save_json(folder, document, name="refs.json"):
    (folder / name).write_text(json.dumps(document))
    return folder / name


def save_parquet(folder, references, record_size=4, name="refs", **options):
    mapper = LazyReferenceMapper.create(
        str(folder / name), fs=fsspec.filesystem("file"), record_size=record_size, **options
    )
    for key in sorted(references):
        value = references[key]
        mapper[key] = value.encode() if isinstance(value, str) else value
    mapper.flush()
    return folder / name


def scan(path, **options):
    """A netCDF file's references, from kerchunk."""
    if path.read_bytes().startswith(b"CDF"):
        from kerchunk.netCDF3 import NetCDF3ToZarr

        return NetCDF3ToZarr(str(path), **options).translate()
    from kerchunk.hdf import SingleHdf5ToZarr

    # Kerchunk holds h5py's lock while it waits for Zarr's thread, which would hang if it collected an h5py object.
    gc.disable()
    try:
        return SingleHdf5ToZarr(str(path), **options).translate()
    finally:
        gc.enable()


def folder_contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
