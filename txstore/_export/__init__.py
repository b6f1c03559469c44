"""What the exporters, the checkouts and the server share.

- `listing` says what a snapshot stores. Everything that copies a snapshot, or compares one with a copy, starts there.
- `view` shows a listing as plain Zarr. `forms` decides each node's metadata in a view, and `shown_chunks` its chunks.
- `outputs` writes to the place that the user has named, and protects what is there already.
- `record` reads and writes the note of what was copied, which lets a later run copy only what differs.
"""
