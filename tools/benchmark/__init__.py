"""Races txstore against Icechunk, TensorStore and plain Zarr. docs/benchmarks.md gives the method."""
