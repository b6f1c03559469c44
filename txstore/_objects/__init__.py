"""Bytes in and out of stored objects and other people's files: packs, pages, read-ahead and sources."""
