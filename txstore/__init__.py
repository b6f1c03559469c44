"""An embedded transactional store for Zarr. Each name is loaded when first used, so importing this is quick."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from txstore._errors import (
    AlreadyExistsError,
    CheckError,
    CheckFailure,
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

if TYPE_CHECKING:
    from txstore._api.coverage import coverage
    from txstore._api.info import LogEntry, NodeInfo, SnapshotInfo
    from txstore._api.repository import Repository
    from txstore._api.session import Session
    from txstore._api.store import Store
    from txstore._arrays.pipeline import Pipeline
    from txstore._commit.checks.operations import CheckReport
    from txstore._dataset.diff import Diff, LabelDiff, NodeDiff, ValueDiff
    from txstore._formats.files.importer import import_files
    from txstore._formats.icechunk.exporter import export_icechunk
    from txstore._formats.icechunk.history_importer import import_icechunk
    from txstore._formats.kerchunk.exporter import export_kerchunk
    from txstore._formats.kerchunk.importer import import_kerchunk
    from txstore._formats.table.exporter import export_manifest
    from txstore._formats.table.importer import import_manifest
    from txstore._formats.zarr.exporter import export_zarr
    from txstore._formats.zarr.importer import import_zarr
    from txstore._ingest.report import ImportedArray, ImportReport
    from txstore._ingest.step_ranges import StepRange
    from txstore._ingest.trim import trim
    from txstore._log.lease import Lease
    from txstore._maintenance.clone import CloneReport
    from txstore._maintenance.collect import CollectionReport
    from txstore._maintenance.repack import RepackReport
    from txstore._maintenance.stats import ChunkStats, SourceInfo, Stats
    from txstore._maintenance.verify import Problem, VerifyReport
    from txstore._serve.app import asgi_app
    from txstore._sync.tally import TransferReport
    from txstore._xarray.writer import to_store

__version__ = "2.0.0"

__all__ = [
    "AlreadyExistsError",
    "CheckError",
    "CheckFailure",
    "CheckReport",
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
    "LabelDiff",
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
    "StepRange",
    "StorageError",
    "Store",
    "TransferReport",
    "TxstoreError",
    "ValueDiff",
    "VerifyReport",
    "VirtualAccessError",
    "VirtualSourceError",
    "asgi_app",
    "coverage",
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
    "_dataset.diff": ("Diff", "LabelDiff", "NodeDiff", "ValueDiff"),
    "_commit.checks.operations": ("CheckReport",),
    "_api.coverage": ("coverage",),
    "_api.info": ("LogEntry", "NodeInfo", "SnapshotInfo"),
    "_api.repository": ("Repository",),
    "_api.session": ("Session",),
    "_api.store": ("Store",),
    "_arrays.pipeline": ("Pipeline",),
    "_formats.icechunk.exporter": ("export_icechunk",),
    "_formats.icechunk.history_importer": ("import_icechunk",),
    "_formats.kerchunk.exporter": ("export_kerchunk",),
    "_formats.kerchunk.importer": ("import_kerchunk",),
    "_formats.table.exporter": ("export_manifest",),
    "_formats.table.importer": ("import_manifest",),
    "_formats.zarr.exporter": ("export_zarr",),
    "_formats.zarr.importer": ("import_zarr",),
    "_formats.files.importer": ("import_files",),
    "_ingest.step_ranges": ("StepRange",),
    "_ingest.trim": ("trim",),
    "_ingest.report": ("ImportedArray", "ImportReport"),
    "_maintenance.clone": ("CloneReport",),
    "_maintenance.collect": ("CollectionReport",),
    "_log.lease": ("Lease",),
    "_maintenance.repack": ("RepackReport",),
    "_maintenance.stats": ("ChunkStats", "SourceInfo", "Stats"),
    "_maintenance.verify": ("Problem", "VerifyReport"),
    "_serve.app": ("asgi_app",),
    "_sync.tally": ("TransferReport",),
    "_xarray.writer": ("to_store",),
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
