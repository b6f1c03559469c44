"""netCDF3 files: classic, with 64-bit offsets, and with 64-bit data (CDF-5)."""
