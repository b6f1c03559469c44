"""Races txstore against Icechunk, TensorStore and plain Zarr. docs/reference/benchmarks.md gives the method."""
