"""Zarr's own stores, which have no transactions."""

import obstore.store  # noqa: F401 (it would be imported on the clock)
from zarr.storage import LocalStore, MemoryStore, ObjectStore


class PlainZarr:
    def __init__(self, location, sources, *, create=False, split=None):
        self._store = self._open(location)

    def _open(self, location):
        return LocalStore(location.url) if location.kind == "local" else ObjectStore(location.objects())

    def reader(self):
        return self._store

    writer = reader

    def commit(self, message):
        """Every write is final already."""


class Memory(PlainZarr):
    """The floor for any store. What it holds lasts as long as the process."""

    _shared = MemoryStore()

    def _open(self, location):
        return self._shared
