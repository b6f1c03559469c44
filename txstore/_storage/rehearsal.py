"""A repository's storage as a dry run sees it: reads go to the real one, and writes are kept aside."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from txstore._format import names
from txstore._runtime import new_lock
from txstore._storage.base import Bytes, MissingObjectError, ObjectInfo, Storage

_BYTES_IN_MEMORY = 64 << 20


class Rehearsal(Storage):
    """The real log is seen only up to the position `last`, since the entries that are rehearsed take the next slots.

    Writes stay in memory, or in a temporary file once they are many. Listing and deleting are not rehearsed.
    """

    def __init__(self, real: Storage, last: int) -> None:
        import tempfile  # every program imports this module, and few make a dry run

        self._real, self._last = real, last
        self._written: dict[str, Callable[[], Bytes]] = {}
        self._kept, self._lock = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY), new_lock()  # noqa: SIM115
        weakref.finalize(self, self._kept.close)
        self.url, self.runtime, self.remote, self.gate = real.url, real.runtime, real.remote, real.gate

    def promise(self, name: str, make: Callable[[], Bytes]) -> None:
        """Pretend to store an object whose bytes are costly. They are made only if it is read."""
        self._written[name] = make

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        if name not in self._written:
            return self._real_with(name).fetch(name, start, length)
        data = memoryview(self._written[name]())
        return data[start:][:length], ObjectInfo(len(data))

    def stat(self, name: str) -> ObjectInfo:
        return self.fetch(name)[1] if name in self._written else self._real_with(name).stat(name)

    def create(self, name: str, data: Bytes) -> bool:
        if self.stat_if_present(name):
            return False
        self.put(name, data)
        return True

    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        with self._lock:
            start = self._kept.seek(0, os.SEEK_END)
            self.promise(name, partial(self._read_kept, start, self._kept.write(data)))

    def delete(self, names: Sequence[str]) -> None:
        raise NotImplementedError

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        raise NotImplementedError

    def children(self, prefix: str = "") -> Iterator[str]:
        raise NotImplementedError

    def _read_kept(self, start: int, length: int) -> bytes:
        with self._lock:
            self._kept.seek(start)
            return self._kept.read(length)

    def _real_with(self, name: str) -> Storage:
        """Return the real storage, unless the object is of the part of its log that is out of sight."""
        if (names.position_of(name) or 0) > self._last:
            raise MissingObjectError.at(self.url_of(name))
        return self._real
