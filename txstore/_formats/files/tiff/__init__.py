"""TIFF and GeoTIFF files."""
