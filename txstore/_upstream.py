"""Every private name of another library that txstore uses.

A library may rename these in any release, so no other module imports or reads one. If one has gone, whatever needs it
raises a TxstoreError that names the library and its version, and `tests/test_upstream.py` says which one it was.

A name is looked up when it is first imported from here, so importing this module loads no library.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from txstore._errors import TxstoreError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from concurrent.futures import Executor

    from dask.base import get_scheduler as get_scheduler
    from xarray.backends import StoreBackendEntrypoint as StoreBackendEntrypoint
    from xarray.backends import ZarrStore as ZarrStore
    from xarray.backends.api import DATAARRAY_NAME as DATAARRAY_NAME
    from xarray.backends.api import DATAARRAY_VARIABLE as DATAARRAY_VARIABLE
    from xarray.backends.zarr import ZarrArrayWrapper as ZarrArrayWrapper
    from xarray.backends.zarr import encode_zarr_attr_value as encode_zarr_attr_value
    from xarray.conventions import encode_dataset_coordinates as encode_dataset_coordinates
    from xarray.core.indexing import ExplicitIndexer as ExplicitIndexer
    from xarray.core.indexing import IndexingSupport as IndexingSupport
    from xarray.core.indexing import LazilyIndexedArray as LazilyIndexedArray
    from xarray.core.indexing import VectorizedIndexer as VectorizedIndexer
    from xarray.core.indexing import explicit_indexing_adapter as explicit_indexing_adapter
    from zarr.core.array import create_codec_pipeline as create_codec_pipeline
    from zarr.core.array_spec import ArrayConfig as ArrayConfig
    from zarr.core.array_spec import ArraySpec as ArraySpec
    from zarr.core.codec_pipeline import BatchedCodecPipeline as BatchedCodecPipeline
    from zarr.core.dtype import get_data_type_from_json as get_data_type_from_json
    from zarr.core.sync import sync as sync

HOMES = {
    "get_scheduler": "dask.base",
    "StoreBackendEntrypoint": "xarray.backends",
    "ZarrStore": "xarray.backends",
    "DATAARRAY_NAME": "xarray.backends.api",
    "DATAARRAY_VARIABLE": "xarray.backends.api",
    "ZarrArrayWrapper": "xarray.backends.zarr",
    "encode_zarr_attr_value": "xarray.backends.zarr",
    "encode_dataset_coordinates": "xarray.conventions",
    "ExplicitIndexer": "xarray.core.indexing",
    "IndexingSupport": "xarray.core.indexing",
    "LazilyIndexedArray": "xarray.core.indexing",
    "VectorizedIndexer": "xarray.core.indexing",
    "explicit_indexing_adapter": "xarray.core.indexing",
    "create_codec_pipeline": "zarr.core.array",
    "ArrayConfig": "zarr.core.array_spec",
    "ArraySpec": "zarr.core.array_spec",
    "BatchedCodecPipeline": "zarr.core.codec_pipeline",
    "get_data_type_from_json": "zarr.core.dtype",
    "sync": "zarr.core.sync",
}
"""The names that can be imported from here, each with its module. They are listed above too, for the type checker."""

if not TYPE_CHECKING:  # so that a type checker still notices a misspelt name

    def __getattr__(name):
        if name not in HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _imported(HOMES[name], name)


class UpstreamError(TxstoreError):
    """The installed release of a library lacks a private name that txstore needs."""


# Zarr


def zarr_loop() -> AbstractEventLoop | None:
    """Return the event loop on which Zarr's synchronous calls do their work, or None if it has not made one."""
    loop: AbstractEventLoop | None = _imported("zarr.core.sync", "loop")[0] if "zarr" in sys.modules else None
    return loop


def fused_pipeline_pool() -> tuple[Executor | None, int]:
    """Return the thread pool of Zarr's fused pipeline, and its size. There is none before its first use, or in 3.1."""
    module = "zarr.core.codec_pipeline"
    if not hasattr(sys.modules.get(module), "FusedCodecPipeline"):
        return None, 0
    return _imported(module, "_pool"), _imported(module, "_pool_size")


async def ensure_open(store: Any) -> None:
    """Open a Zarr store, unless it is open already."""
    await _member(store, "_ensure_open", "zarr")()


def wrapped_store(wrapper: Any) -> Any:
    """Return the store within a WrapperStore."""
    return _member(wrapper, "_store", "zarr")


def set_wrapped_store(wrapper: Any, store: Any) -> None:
    wrapper._store = store


# xarray and Dask


def variable_data(variable: Any) -> Any:
    """Return the array that an xarray Variable holds. Unlike `Variable.data`, this does not read a lazy one."""
    return _member(variable, "_data", "xarray")


def backend_array(variable: Any) -> Any:
    """Return the array that one of xarray's backends has put in a lazy Variable."""
    return _member(variable_data(variable), "array", "xarray")


def wrapped_array(wrapper: Any) -> Any:
    """Return the Zarr array within a ZarrArrayWrapper, or None while another thread is still making that."""
    _member(type(wrapper), "_array", "xarray")
    return getattr(wrapper, "_array", None)


def dask_is_tokenizing() -> bool:
    """Return whether this thread is within `dask.tokenize`, which pickles an object only to give it a name."""
    if "dask.tokenize" not in sys.modules:
        return False
    return bool(_member(_imported("dask.tokenize", "tokenize_lock"), "_is_owned", "dask")())


# VirtualiZarr


def manifest_paths(manifest: Any) -> Any:
    """Return a ChunkManifest's paths, as an array in the shape of its grid of chunks."""
    return _member(manifest, "_paths", "virtualizarr")


def manifest_columns(manifest: Any) -> list[Any]:
    """Return a ChunkManifest's paths, offsets and lengths, each as an array in the shape of its grid of chunks."""
    return [_member(manifest, name, "virtualizarr") for name in ("_paths", "_offsets", "_lengths")]


def manifest_inlined(manifest: Any) -> dict[tuple[int, ...], bytes]:
    """Return the chunks that a ChunkManifest holds itself, by their coordinates. VirtualiZarr 2.5 has none."""
    return getattr(manifest, "_inlined", {})


# Python


def free_after_fork(lock: Any) -> None:
    """Make a lock free in a forked child, whichever of the parent's threads held it."""
    _member(lock, "_at_fork_reinit", "Python")()


def at_workers_exit(step: Callable[[], object]) -> None:
    """Take a step when this process ends, even if it is a worker of multiprocessing, which skips `atexit`."""
    _imported("multiprocessing.util", "Finalize")(None, step, exitpriority=0)


def _imported(module: str, name: str) -> Any:
    if hasattr(loaded := sys.modules.get(module), name):  # some names are needed for every key that is written
        return getattr(loaded, name)
    library = module.partition(".")[0]
    importlib.import_module(library)  # a library that is not installed is an ImportError, as anywhere else
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise _gone(library, f"{module}.{name}") from error


def _member(owner: Any, name: str, library: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        kind = owner if isinstance(owner, type) else type(owner)
        raise _gone(library, f"{kind.__name__}.{name}") from error


def _gone(library: str, name: str) -> UpstreamError:
    if library == "Python":
        version = sys.version.split()[0]
    else:
        version = getattr(sys.modules.get(library), "__version__", "(of unknown version)")
    return UpstreamError(
        f"txstore needs {name}, which {library} {version} does not have. "
        f"Upgrade txstore, or install a release of {library} that it supports."
    )
