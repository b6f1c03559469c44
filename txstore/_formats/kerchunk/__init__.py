"""Kerchunk's reference sets, in JSON and Parquet."""
