"""An embedded transactional store for Zarr."""

__version__ = "1.0.0"
