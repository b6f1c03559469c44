"""The one model of a dataset: what arrays, grids, codecs, values and labels are. Nothing here reads or writes.

metadata, array_info   a node's Zarr documents, and an array as every layer above sees it
grid, codecs           how an array is cut into chunks, and how those are encoded
cf, times, values      what stored numbers mean; `converter` goes the other way, and `differences` compares
labels, route          what each position along a dimension stands for, and where positions go
moments                times as plain numbers, for ages and rolling windows
valid_times            the dates that follow from runs and leads; `transforms` says where pixels lie
spacing                whether labels are evenly spaced
checks                 what a user may ask of a branch, as data
gaps                   how an array says that it has no data for a step
part, chunk_refs       outside data, as the writer takes it; `roles` and `reshaping` get it ready to be joined
v2_*, v3_to_v2         between the two Zarr formats
"""
