"""Real Icechunk repositories, and what they hold."""

import icechunk
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

import txstore

UNREADABLE = "unreadable"

icechunk.set_logs_filter("error")


def create(storage, sources, *, version=2, split=None):
    """It may refer to the files in the folder `sources`."""
    prefix, config = f"file://{sources}/", icechunk.RepositoryConfig.default()
    store = icechunk.local_filesystem_store(str(sources))
    config.set_virtual_chunk_container(
        icechunk.VirtualChunkContainer(prefix, store, name="archive" if version == 2 else None)
    )
    if split:
        sizes = {icechunk.ManifestSplitCondition.AnyArray(): {icechunk.ManifestSplitDimCondition.Any(): split}}
        config.manifest = icechunk.ManifestConfig(splitting=icechunk.ManifestSplittingConfig.from_dict(sizes))
    access = {prefix: icechunk.credentials.LocalFileSystemAccess}
    return icechunk.Repository.create(storage, config, access, spec_version=version)


def opened(path):
    """With all its containers authorized."""
    storage = icechunk.local_filesystem_storage(str(path))
    prefixes = icechunk.Repository.open(storage).config.virtual_chunk_containers or {}
    return icechunk.Repository.open(
        storage, authorize_virtual_chunk_access=dict.fromkeys(prefixes, icechunk.credentials.LocalFileSystemAccess)
    )


def keys_and_bytes(store):
    """Of either kind of store."""

    async def get(key):
        try:
            return (await store.get(key, default_buffer_prototype())).to_bytes()
        except (icechunk.IcechunkError, txstore.VirtualSourceError):
            return UNREADABLE

    async def everything():
        return {key: await get(key) async for key in store.list()}

    return sync(everything())
