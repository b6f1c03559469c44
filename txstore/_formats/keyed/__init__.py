"""What the formats share that list a Zarr store's keys: kerchunk sets, tables, Zarr stores and Icechunk snapshots.

nodes      their metadata documents, checked and converted
rows       their other keys, as columns; `router` sorts those into the chunks of each array
tables     for inputs in which the documents are rows too
part       all that as a Part, for the writer
"""
