"""Bringing kerchunk references, tables of references and Zarr stores into a session."""

from txstore._interop.imports.importers import import_kerchunk, import_manifest, import_zarr
from txstore._interop.imports.mirror import MirrorReport, mirror_zarr
from txstore._interop.imports.recognise import import_source
from txstore._interop.imports.report import ImportedArray, ImportReport

__all__ = [
    "ImportReport",
    "ImportedArray",
    "MirrorReport",
    "import_kerchunk",
    "import_manifest",
    "import_source",
    "import_zarr",
    "mirror_zarr",
]
