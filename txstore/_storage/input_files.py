"""Reaches an *input*, which is what an import reads: one file or a folder, on local disk or remote."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any, Protocol, TypeVar

from txstore._errors import NotFoundError, StorageError
from txstore._model.limits import MiB
from txstore._model.untrusted import refuse_lfs_pointer
from txstore._runtime import PARALLEL_REQUESTS, Runtime
from txstore._storage.base import AccessDeniedError, Bytes, MissingObjectError, ObjectInfo, Options, Storage
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url, open_object, open_storage
from txstore._storage.urls import Url

T = TypeVar("T")
Data = TypeVar("Data", bound=bytes | None)

PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK"
BATCH_BYTES = 32 * MiB
_READ_BYTES = 4 * MiB


class Readable(Protocol):
    """As much of a `Storage` as a `File` needs."""

    @property
    def remote(self) -> bool: ...

    def url_of(self, name: str) -> str: ...

    def stat(self, name: str) -> ObjectInfo: ...

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]: ...

    def read_each(self, name: str, spans: Sequence[tuple[int, int]]) -> list[bytes]: ...


class File:
    """One input file, read by ranges. A read raises if the file's size or ETag has changed since it was opened.

    A small remote one is fetched whole and once, which also suits servers that ignore Range requests. `start` holds its
    first bytes, by which to tell its format.
    """

    def __init__(self, storage: Readable, name: str, small_bytes: int = BATCH_BYTES) -> None:
        self._storage, self._name = storage, name
        self.url = storage.url_of(name)
        self.info = storage.stat(name)
        self.size, self.modified_ns = self.info.size, self.info.modified_ns
        self._whole = storage.fetch(name)[0] if storage.remote and self.size <= small_bytes else None
        self.is_far = storage.remote and self._whole is None
        """Whether each read takes a request."""
        self.start = self.read(0, 64)
        refuse_lfs_pointer(self.start, str(self))

    def __str__(self) -> str:
        return shown(self.url)

    @property
    def base_name(self) -> str:
        return self._name.rpartition("/")[2]

    def beside(self, base_name: str, small_bytes: int = BATCH_BYTES) -> File | None:
        """Return another file of its folder, or None if there is none."""
        return file_if_present(self._storage, self._name.removesuffix(self.base_name) + base_name, small_bytes)

    def read(self, start: int, length: int) -> bytes:
        if self._whole is not None:
            return bytes(self._whole[start : start + length])
        if start >= self.size:
            return b""
        data, info = self._storage.fetch(self._name, start, min(length, self.size - start))
        if (info.size, info.etag) != (self.size, self.info.etag):
            raise StorageError(f"{self} changed while it was being read. Try again when it is complete.")
        return bytes(data)

    def open(self, remote_read_bytes: int = _READ_BYTES) -> IO[bytes]:
        """Open it as a stream that can seek. A large remote file is fetched `remote_read_bytes` at a time."""
        return io.BufferedReader(_RawStream(self), remote_read_bytes if self.is_far else io.DEFAULT_BUFFER_SIZE)


def file_if_present(storage: Readable, name: str, small_bytes: int = BATCH_BYTES) -> File | None:
    """Return a file that may describe another, or None if there is none. Some servers send a web page for that."""
    if info_if_present(storage, name) is None:
        return None
    found = File(storage, name, small_bytes)
    return None if found.start.lstrip().lower().startswith((b"<!doctype html", b"<html")) else found


def info_if_present(storage: Readable, name: str) -> ObjectInfo | None:
    """Look at a file that need not exist. A bucket that we may not list refuses what it does not have."""
    try:
        return storage.stat(name)
    except (MissingObjectError, AccessDeniedError):
        return None
    except StorageError as error:
        from txstore._storage.failures import status_of  # obstore is not loaded for local work

        if status_of(error) in (400, 410):
            return None
        raise


class _RawStream(io.RawIOBase):
    """A `File` as a raw stream, for libraries that want a file object."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def locate(source: Any, options: Options) -> File | Storage:
    """Return the file at a path or URL, or else the folder there. A remote folder is not checked to exist."""
    if isinstance(source, File):
        return source
    if not isinstance(source, str | os.PathLike):
        return open_storage(source, options)
    url = normalize_url(source).removesuffix("/.zmetadata")  # that file stands for its folder
    parts = Url(url)
    if parts.is_local:
        if not os.path.exists(file_path(parts.text)):
            raise NotFoundError(f"There is nothing at {shown(url)}. Check the path.")
        return open_storage(url) if os.path.isdir(file_path(parts.text)) else File(*open_object(url))
    if parts.path and not parts.without_query.endswith("/"):
        try:
            file = File(*open_object(url, options))
        except MissingObjectError:
            pass
        except StorageError:
            if not parts.is_web:  # web servers answer for a folder in all sorts of ways
                raise
        else:
            if file.size and not file.start.lstrip().startswith(b"<"):  # neither a folder marker nor an index page
                return file
    return open_storage(url, options)


def can_list(folder: Storage) -> bool:
    return not Url(folder.url).is_web


def shown(url: str) -> str:
    """Return a location for a message: a plain path if it is local, and with no query, which may hold a token."""
    parts = Url(url)
    return parts.without_scheme if parts.is_local else parts.without_query


def read_ahead(read: Callable[[T], Data], items: Iterable[T], *, parallel: bool = True) -> Iterator[Data]:
    """Yield what `read` gives for each item, in order, with several reads under way at once.

    Their number grows from one, as far as a bound on their bytes allows, judging by the largest result so far.
    """
    if not parallel:
        yield from map(read, items)
        return
    remaining, at_once, largest = iter(items), 1, 1
    while group := list(islice(remaining, at_once)):
        for data in Runtime().map(read, group):
            largest = max(largest, len(data) if isinstance(data, bytes) else 0)
            yield data
        at_once = min(max(2 * BATCH_BYTES // largest, 1), 4 * at_once, 4 * PARALLEL_REQUESTS)


def in_batches(values: Iterable[bytes]) -> Iterator[tuple[slice, list[bytes]]]:
    """Group values into batches of about `BATCH_BYTES`, and yield each after the slice of positions that it covers."""
    batch: list[bytes] = []
    start = size = 0
    for value in values:
        batch.append(value)
        size += len(value)
        if size >= BATCH_BYTES:
            yield slice(start, start + len(batch)), batch
            batch, start, size = [], start + len(batch), 0
    if batch:
        yield slice(start, start + len(batch)), batch
