"""Icechunk repositories, in and out. They need the extra `icechunk`."""
