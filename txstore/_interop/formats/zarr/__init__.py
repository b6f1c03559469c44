"""Plain Zarr stores."""
