"""An embedded transactional store for Zarr. Each name is loaded when first used, so importing this is quick."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from txstore._errors import (
    AlreadyExistsError,
    CommitOutcomeUnknownError,
    Conflict,
    ConflictError,
    CorruptionError,
    NotFoundError,
    SessionExpiredError,
    StorageError,
    TxstoreError,
    VirtualAccessError,
    VirtualSourceError,
)
from txstore._interop.xarray import accessor as _accessor

if TYPE_CHECKING:
    from txstore._api.info import LogEntry, NodeInfo, SnapshotInfo
    from txstore._api.repository import Repository
    from txstore._api.session import Session
    from txstore._api.store import Store
    from txstore._arrays.pipeline import Pipeline
    from txstore._interop.formats.files.importing import import_files
    from txstore._interop.formats.icechunk.exporting import export_icechunk
    from txstore._interop.formats.icechunk.importing import import_icechunk
    from txstore._interop.formats.kerchunk.exporting import export_kerchunk
    from txstore._interop.formats.kerchunk.importing import import_kerchunk
    from txstore._interop.formats.table.exporting import export_manifest
    from txstore._interop.formats.table.importing import import_manifest
    from txstore._interop.formats.zarr.exporting import export_zarr
    from txstore._interop.formats.zarr.importing import import_zarr
    from txstore._interop.load.report import ImportedArray, ImportReport
    from txstore._interop.load.trimming import trim
    from txstore._interop.xarray.writer import to_store
    from txstore._maintenance.clone import CloneReport
    from txstore._maintenance.collect import CollectionReport
    from txstore._maintenance.lease import Lease
    from txstore._maintenance.repack import RepackReport
    from txstore._maintenance.stats import ChunkStats, SourceInfo, Stats
    from txstore._maintenance.verify import Problem, VerifyReport
    from txstore._serve.app import asgi_app
    from txstore._tree.diff import Diff, NodeDiff, ValueDiff

__version__ = "1.0.0"

__all__ = [
    "AlreadyExistsError",
    "ChunkStats",
    "CloneReport",
    "CollectionReport",
    "CommitOutcomeUnknownError",
    "Conflict",
    "ConflictError",
    "CorruptionError",
    "Diff",
    "ImportReport",
    "ImportedArray",
    "Lease",
    "LogEntry",
    "NodeDiff",
    "NodeInfo",
    "NotFoundError",
    "Pipeline",
    "Problem",
    "RepackReport",
    "Repository",
    "Session",
    "SessionExpiredError",
    "SnapshotInfo",
    "SourceInfo",
    "Stats",
    "StorageError",
    "Store",
    "TxstoreError",
    "ValueDiff",
    "VerifyReport",
    "VirtualAccessError",
    "VirtualSourceError",
    "asgi_app",
    "export_icechunk",
    "export_kerchunk",
    "export_manifest",
    "export_zarr",
    "import_files",
    "import_icechunk",
    "import_kerchunk",
    "import_manifest",
    "import_zarr",
    "to_store",
    "trim",
]

_HOMES = {
    "_tree.diff": ("Diff", "NodeDiff", "ValueDiff"),
    "_api.info": ("LogEntry", "NodeInfo", "SnapshotInfo"),
    "_api.repository": ("Repository",),
    "_api.session": ("Session",),
    "_api.store": ("Store",),
    "_arrays.pipeline": ("Pipeline",),
    "_interop.formats.icechunk.exporting": ("export_icechunk",),
    "_interop.formats.icechunk.importing": ("import_icechunk",),
    "_interop.formats.kerchunk.exporting": ("export_kerchunk",),
    "_interop.formats.kerchunk.importing": ("import_kerchunk",),
    "_interop.formats.table.exporting": ("export_manifest",),
    "_interop.formats.table.importing": ("import_manifest",),
    "_interop.formats.zarr.exporting": ("export_zarr",),
    "_interop.formats.zarr.importing": ("import_zarr",),
    "_interop.formats.files.importing": ("import_files",),
    "_interop.load.trimming": ("trim",),
    "_interop.load.report": ("ImportedArray", "ImportReport"),
    "_maintenance.clone": ("CloneReport",),
    "_maintenance.collect": ("CollectionReport",),
    "_maintenance.lease": ("Lease",),
    "_maintenance.repack": ("RepackReport",),
    "_maintenance.stats": ("ChunkStats", "SourceInfo", "Stats"),
    "_maintenance.verify": ("Problem", "VerifyReport"),
    "_serve.app": ("asgi_app",),
    "_interop.xarray.writer": ("to_store",),
}

if not TYPE_CHECKING:  # so that a type checker still notices a misspelt name

    def __getattr__(name):
        for module, exported in _HOMES.items():
            if name in exported:
                globals()[name] = getattr(importlib.import_module(f"txstore.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'txstore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_accessor.install()
