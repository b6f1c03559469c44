"""HDF5 files, and netCDF4's conventions in them, through h5py.

parser       the groups, datasets and attributes
dimensions   the name and length of each dataset's axes
datasets     a dataset's type and values, and where its chunks lie
"""
