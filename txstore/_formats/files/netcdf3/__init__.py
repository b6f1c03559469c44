"""netCDF3 files."""
