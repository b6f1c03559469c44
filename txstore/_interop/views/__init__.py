"""A snapshot, shown as plain Zarr in one of three ways. Exports, the server and the fsspec file system share them."""
