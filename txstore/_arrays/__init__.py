"""Whole selections of arrays, read and written by plan:

    selection -> pieces of chunks -> locate -> fetch -> decode -> the output

and the reverse. Zarr is the reference: the same selection gives the same values.
"""
