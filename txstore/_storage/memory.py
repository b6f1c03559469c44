"""A storage in this process's memory, which is what a `memory://` URL opens."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from txstore._errors import TxstoreError
from txstore._runtime import new_lock
from txstore._storage.base import Bytes, MissingObjectError, ObjectInfo, Storage

_pickled: weakref.WeakValueDictionary[tuple[int, int], Storage] = weakref.WeakValueDictionary()


class MemoryStorage(Storage):
    process_local = True

    def __init__(self, url: str) -> None:
        self.url = url
        self._objects: dict[str, bytes] = {}
        self._lock = new_lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_in_process(self)

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        data = self._objects.get(name)
        if data is None:
            raise MissingObjectError.at(self.url_of(name))
        return memoryview(data)[start : None if length is None else start + length], ObjectInfo(len(data))

    def stat(self, name: str) -> ObjectInfo:
        return self.fetch(name)[1]

    def create(self, name: str, data: Bytes) -> bool:
        with self._lock:
            if name in self._objects:
                return False
            self._objects[name] = bytes(data)
            return True

    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        self._objects[name] = bytes(data)

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            self._objects.pop(name, None)

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        folder = prefix.rstrip("/") + "/" if prefix else ""
        return ((name, len(data)) for name, data in self._objects.copy().items() if name.startswith(folder))

    def children(self, prefix: str = "") -> Iterator[str]:
        skip = len(prefix.rstrip("/")) + 1 if prefix else 0
        return iter(sorted({name[skip:].partition("/")[0] for name, _ in self.list(prefix)}))


def reduce_in_process(storage: Storage) -> tuple[Any, ...]:
    """Pickle a storage by identity, which works within this process only."""
    key = (os.getpid(), id(storage))
    _pickled[key] = storage
    return _find_pickled, (key, storage.url)


def _find_pickled(key: tuple[int, int], url: str) -> Storage:
    storage = _pickled.get(key)
    if storage is None or key[0] != os.getpid():
        raise TxstoreError(
            f"The repository at {url} lives in the memory of another process. "
            "To share a repository between processes, keep it on disk or in a bucket."
        )
    return storage
