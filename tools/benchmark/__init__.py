"""Races txstore against Icechunk and plain Zarr. docs/benchmarks.md gives the method."""
