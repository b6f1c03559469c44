"""netCDF, HDF5, TIFF and GRIB files, imported as they are.

finding     from paths, folders and patterns to files
scans       what one file holds, by way of its format's parser; `scanning` does many at once
known       the files that an earlier import has taken in, and that need no scan
checking    each file against the others and against what is stored
joining     the scans as an `Incoming`
"""
