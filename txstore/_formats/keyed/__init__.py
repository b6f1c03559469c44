"""What the formats share that list a Zarr store's keys: kerchunk sets, tables, Zarr stores and Icechunk snapshots.

nodes          their metadata documents, checked and converted; `documents` finds those that are rows
rows           their other keys, as columns; `router` sorts those into the chunks of each array
arrow_tables   reads such rows from Parquet and Arrow; `columns` tells which column holds what
part           all that as a Part, for the writer
"""
