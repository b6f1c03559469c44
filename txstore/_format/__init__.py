"""What the stored bytes mean: the records, their encodings, and the names of objects.

Nothing here does I/O. `spec/` describes the same format in words, and the two must agree.
"""
