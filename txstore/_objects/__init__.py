"""Moves bytes in and out of stored objects, and out of other people's files: packs, pages, read-ahead and sources."""
