"""Zarr metadata: data types, codecs, times, v2 and v3, and whether chunks of one array fit another."""
