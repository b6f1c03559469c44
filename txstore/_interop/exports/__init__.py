"""Writing a snapshot out as plain Zarr, as kerchunk references, or as a table of references."""

from txstore._interop.exports.kerchunk import export_kerchunk
from txstore._interop.exports.manifest import export_manifest
from txstore._interop.exports.plain_zarr import export_zarr

__all__ = ["export_kerchunk", "export_manifest", "export_zarr"]
