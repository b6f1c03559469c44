"""How much an input may ask for. Each limit is far above real use, and stops a damaged or hostile input early."""

MiB = 1 << 20

JSON_BYTES = 64 * 1024 * MiB
"""A JSON reference set, decompressed."""
JSON_COMPRESSION_RATIO = 500
JSON_BYTES_AT_ANY_RATIO = 128 * MiB
ENTRY_BYTES = 128 * MiB
"""One metadata document, or one entry of a JSON reference set."""
MEMBER_BYTES = 2048 * MiB
"""One compressed member of a zip file, or one row group of a Parquet file, decompressed."""
JSON_NESTING = 100
PATH_DEPTH = 100
GRID_CHUNKS = 2**48
GENERATED_REFERENCES = 50_000_000
BLIND_REQUESTS = 1_000_000
"""Names that are tried one by one on a server that cannot list its files."""
TEMPLATE_CHARACTERS = 8192
TEMPLATE_CALLS = 100
"""Uses of one template by another, in filling in one string."""
FILLED_GAPS = 1_000_000
"""Absent chunks of one array that an export to Zarr v2 must write out."""
FILLED_GAP_BYTES = 256 * MiB
"""What those may take in a reference set, which embeds each."""
COMPARED_CHUNKS = 200_000_000
"""In the grid of an array whose values are compared after a change of its shape or encoding."""
LABELS = 20_000_000
"""Along one dimension, where versions are paired by label or steps are checked. They are all held in memory."""
STEPS = 2**27
"""The combinations of labels in one array that a write by label plans for, or that `coverage` returns.

For a write, a tile of a mosaic counts as one.
"""
CHECKS_BYTES = MiB
"""A branch's checks, as a TOML file and as they are stored."""
GRIB_POINTS = 2**28
"""In one field, which is decoded whole."""
