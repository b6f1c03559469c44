"""The one writer. Whatever brings data supplies an `Incoming`, and `applying.write` does the rest.

incoming   what is to be written: arrays that come as values, or as encoded chunks
plan       where each goes, from the stored arrays and the request; `along` and `labels` place by label
applying   carries a plan out: it creates and resizes, moves stored chunks, and fills
filling    places chunks, compares, and copies what cannot be placed; `blocks` writes values
"""
