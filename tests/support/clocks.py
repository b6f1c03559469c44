"""A repository as a process with a wrong clock sees it."""

import time

import txstore
from txstore._runtime import Runtime
from txstore._storage.local import LocalStorage


class _Skewed(Runtime):
    def __init__(self, skew):
        self._skew_ns = round(skew.total_seconds() * 1e9)

    def now_ns(self):
        return time.time_ns() + self._skew_ns


def with_clock_off_by(folder, skew, **options):
    storage = LocalStorage(str(folder), confined=True)
    storage.runtime = _Skewed(skew)
    return txstore.Repository.open_or_create(storage, **options)
