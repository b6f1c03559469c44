"""xarray, VirtualiZarr and Dask. xarray imports `engine` whenever it opens anything, so this file imports nothing."""
