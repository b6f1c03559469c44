"""GRIB files, editions 1 and 2. ecCodes says what each field is, and we only find its bytes.

A file does not say which of its fields make a variable, and that can depend on the other files of a series. So a worker
only lists the fields, and they are laid out as variables once all files have been listed.

parser      goes through a file's messages in a worker, with `products` and `geometries`, which ask ecCodes
indexed     does the same from only their headers, for a file that has an index
inventory   what they find
naming      the group and name of each field
layout      a file's fields as groups of variables
"""
