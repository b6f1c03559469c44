"""Icechunk through its bulk calls, by default or with manifests split by hand."""

import sys
from concurrent.futures import ProcessPoolExecutor

import icechunk
import numpy as np
import pyarrow.parquet as pq
import zarr

from tools.benchmark.archive import ARRAY, CHUNKS_PER_FILE, FILES_PER_RECORD, create_array

if "xarray" in sys.modules:
    import icechunk.xarray
if "h5py" in sys.modules:
    import virtualizarr.writers.icechunk  # noqa: F401

# It warns on every use of a local disk.
icechunk.set_logs_filter("error")


def _storage(location):
    if location.kind == "local":
        return icechunk.local_filesystem_storage(location.url)
    bucket, prefix = location.url.removeprefix("s3://").split("/", 1)
    # Static keys, a region and an endpoint leave the AWS client nothing to look up.
    return icechunk.s3_storage(
        bucket=bucket,
        prefix=prefix,
        endpoint_url=location.options["endpoint"],
        allow_http=True,
        force_path_style=True,
        **{name: location.options[name] for name in ("region", "access_key_id", "secret_access_key")},
    )


def _source_access(sources):
    """The prefix of the source files' URLs, their store, and the credentials for it."""
    if sources.kind == "local":
        store = icechunk.local_filesystem_store(sources.url)
        return f"file://{sources.url}/", store, icechunk.credentials.LocalFileSystemAccess
    options = sources.options
    store = icechunk.s3_store(options["region"], options["endpoint"], allow_http=True, force_path_style=True)
    keys = icechunk.s3_credentials(**{name: options[name] for name in ("access_key_id", "secret_access_key")})
    return f"{sources.url}/", store, icechunk.Credentials.S3(keys)


def _config(prefix, store, split):
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, store))
    if split:
        sizes = {icechunk.ManifestSplitCondition.AnyArray(): {icechunk.ManifestSplitDimCondition.Axis(0): split}}
        config.manifest = icechunk.ManifestConfig(splitting=icechunk.ManifestSplittingConfig.from_dict(sizes))
    return config


class Icechunk:
    def __init__(self, location, sources, *, create=False, split=None):
        """`split` is the number of chunks along the first axis that share a manifest."""
        prefix, store, credentials = _source_access(sources)
        self._repo = (icechunk.Repository.create if create else icechunk.Repository.open)(
            _storage(location),
            # The endpoint of remote sources is in the configuration, and differs from run to run.
            config=_config(prefix, store, split) if create or sources.kind != "local" else None,
            authorize_virtual_chunk_access={prefix: credentials},
        )

    def reader(self):
        return self._repo.readonly_session("main").store

    def writer(self):
        self._session = self._repo.writable_session("main")
        return self._session.store

    def commit(self, message):
        self._session.commit(message, rebase_with=icechunk.ConflictDetector())

    def dataset(self):
        import xarray as xr

        # By default there would be a Dask task for each chunk, which is much slower.
        return xr.open_zarr(self.reader(), consolidated=False, chunks=None)

    def write_dataset(self, dataset, **options):
        icechunk.xarray.to_icechunk(dataset, self._session, **options)

    def messages(self):
        return [snapshot.message for snapshot in self._repo.ancestry(branch="main")]

    def import_parquet(self, archive):
        zarr.create_group(self._session.store)
        create_array(self._session.store, ARRAY, archive.files)
        for first in range(0, archive.files, FILES_PER_RECORD):
            table = pq.read_table(archive.record(first), columns=["path", "offset", "size"], read_dictionary=["path"])
            paths = table["path"].combine_chunks()
            urls = np.array(paths.dictionary.to_pylist(), dtype=object)[paths.indices.to_numpy()]
            offsets, lengths = (table[name].to_numpy().reshape(-1, CHUNKS_PER_FILE) for name in ("offset", "size"))
            self._set_block(ARRAY, (first, 0), urls, offsets, lengths)

    def import_folder(self, folder):
        self._import_files(folder, combine="nested", concat_dim="time")

    def import_cube(self, folder, along):
        self._import_files(folder, combine="by_coords")

    def _import_files(self, folder, **options):
        from obspec_utils.registry import ObjectStoreRegistry
        from obstore.store import LocalStore
        from virtualizarr import open_virtual_mfdataset
        from virtualizarr.parsers import HDFParser

        urls = [path.as_uri() for path in sorted(folder.rglob("*.nc"))]
        options |= {"coords": "minimal", "compat": "override"}
        registry = ObjectStoreRegistry({"file://": LocalStore()})
        self.write_virtual_dataset(
            open_virtual_mfdataset(urls, registry, HDFParser(), parallel=ProcessPoolExecutor, **options)
        )

    def set_reference(self, key, url, offset, length):
        self._session.store.set_virtual_ref(key, url, offset=offset, length=length)

    def set_references(self, path, start, urls, offsets, lengths):
        self._set_block(path, start, np.array(urls, dtype=object).repeat(offsets.shape[1]), offsets, lengths)

    def _set_block(self, path, start, urls, offsets, lengths):
        columns = [column.ravel().astype("uint64") for column in (offsets, lengths)]
        if self._session.store.set_virtual_refs_arr(path, offsets.shape, urls.tolist(), *columns, arr_offset=start):
            raise RuntimeError("Icechunk refused some references.")

    def write_virtual_dataset(self, dataset):
        dataset.vz.to_icechunk(self._session.store)
