"""TIFF and GeoTIFF files. GDAL says what an image means, and tifffile where its bytes are and which pages are a stack.

parser        puts the variables together
gdal          opens a file in GDAL, which reaches nothing but through our storage
bands         an image's values, mask, packing and tags, as GDAL has them
georeference  its coordinates and reference system
segments      its tiles or strips
microscopy    what OME and ImageJ say of a stack
"""
