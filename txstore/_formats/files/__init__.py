"""netCDF, HDF5, TIFF and GRIB files, imported as they are. A format's own library says what a file means.

discovery     from paths, folders and patterns to files
folders       what an import may read beside those files, and what readers must allow
options       what the caller asks for; `label_patterns` reads labels from paths
intake        which of the files must be scanned; `scanning` turns those into Parts
kinds         picks the parser for a file. Each opens it as a Part, whose variables are those of `variables`
worker        the process in which a parser runs; `workers` has many at once, and `fetched` the remote bytes for them
scan          what the writer needs of one file; `readings` is what it may ask for later, and `scans` keeps them
followers     the scalar coordinates that turn out to differ with a label
part          a scan as the writer takes it, with the repository's paths and Zarr's metadata
known_files   the files that an earlier import has taken in, and that need no scan; `record` stores that
stored_labels a coordinate, in which those files' labels are looked up
originals     what the files behind other people's references say of a variable, found by `lookups`
"""
