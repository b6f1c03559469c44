"""Local disk. A write is a temporary file, fsync, a link or rename to its name, and fsync of the folder."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Any

from txstore._errors import StorageError
from txstore._runtime import about_to_block
from txstore._storage.base import Bytes, MissingObjectError, ObjectInfo, Storage
from txstore._storage.urls import Url, file_url

_FOLDERS_REMEMBERED = 10_000
_BINARY = getattr(os, "O_BINARY", 0)
# Without O_NONBLOCK, opening a named pipe would wait for ever.
_READ_FLAGS = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)
_ADVICE = {
    errno.ENOSPC: " Free some space and try again.",
    errno.EDQUOT: " Free some space and try again.",
    errno.ELOOP: " A repository may not hold symbolic links: replace it with the file itself.",
}


class LocalStorage(Storage):
    """A folder. If it is `confined`, symbolic links inside it are never followed."""

    def __init__(self, root: str, *, confined: bool = False) -> None:
        self._root = real_path(root) if confined else os.path.abspath(root)
        self._confined = confined
        self._read_flags = _READ_FLAGS | (getattr(os, "O_NOFOLLOW", 0) if confined else 0)
        self._plain_folders: set[str] = set()
        self._durable_folders: set[str] = set()
        self.url = file_url(os.path.abspath(root))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (Url(self.url).file_path, self._confined)

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        with self._translating("read", name, absent_is_missing=True):
            descriptor = os.open(self._path(name), self._read_flags)
            try:
                info = self._info(name, os.fstat(descriptor))
                wanted = max(0, info.size - start if length is None else min(length, info.size - start))
                os.lseek(descriptor, min(start, info.size), os.SEEK_SET)
                data = os.read(descriptor, wanted)
                while len(data) < wanted and (more := os.read(descriptor, wanted - len(data))):
                    data += more
                # Asked again, so that a caller who compares stamps sees an edit made during the read.
                return data, self._info(name, os.fstat(descriptor))
            finally:
                os.close(descriptor)

    def stat(self, name: str) -> ObjectInfo:
        with self._translating("read", name, absent_is_missing=True):
            return self._info(name, os.stat(self._path(name), follow_symlinks=not self._confined))

    def create(self, name: str, data: Bytes) -> bool:
        with self._translating("write", name), self._temporary(name, data, durable=True) as temporary:
            try:
                os.link(temporary, self._path(name))
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise StorageError(
                    f"Cannot write {self.url_of(name)}: this file system has no hard links, which commits need. "
                    "Keep the repository on another file system, or use the bucket's own URL instead of a mount."
                ) from error
        self.make_durable(name)
        return True

    def put(self, name: str, data: Bytes, *, durable: bool = True) -> None:
        with self._translating("write", name), self._temporary(name, data, durable=durable) as temporary:
            os.replace(temporary, self._path(name))
        if durable:
            self.make_durable(name)

    def make_durable(self, name: str) -> None:
        with self._translating("write", name):
            folder = os.path.dirname(self._path(name))
            sync_folder(folder)
            # Whoever made the folders above may have died before syncing them.
            while folder not in self._durable_folders and len(folder) > len(self._root):
                sync_folder(os.path.dirname(folder))
                _remember(self._durable_folders, folder)
                folder = os.path.dirname(folder)

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            with self._translating("delete", name), contextlib.suppress(FileNotFoundError):
                os.unlink(self._path(name))

    def prune(self, folder: str) -> None:
        with self._translating("delete", folder):
            self._refuse_links(self._path(folder))
            for path, _, _ in os.walk(self._path(folder), topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(path)

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        follow = not self._confined
        for entry in self._entries(prefix):
            name = f"{prefix.rstrip('/')}/{entry.name}" if prefix else entry.name
            with self._translating("list", name), contextlib.suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=follow):
                    yield from self.list(name)
                elif entry.is_file(follow_symlinks=follow):
                    yield name, entry.stat().st_size
                elif follow and entry.is_symlink():
                    raise StorageError(f"{self.url_of(name)} is a symbolic link to nothing. Restore its target.")

    def children(self, prefix: str = "") -> Iterator[str]:
        return (entry.name for entry in self._entries(prefix))

    def _entries(self, prefix: str) -> Sequence[os.DirEntry[str]]:
        with self._translating("list", prefix):
            path = self._path(prefix.rstrip("/"))
            self._refuse_links(path)
            try:
                with os.scandir(path) as entries:
                    return sorted(entries, key=lambda entry: entry.name)
            except (FileNotFoundError, NotADirectoryError):
                return []

    def _path(self, name: str) -> str:
        if not name:
            return self._root
        path = os.path.join(self._root, name)
        if self._confined:  # sources are not, and come here for every chunk
            self._refuse_links(os.path.dirname(path))
        return path

    def _refuse_links(self, folder: str) -> None:
        if self._confined and folder not in self._plain_folders:
            if real_path(folder) != os.path.normpath(folder):
                raise OSError(errno.ELOOP, f"{folder} leads through a symbolic link")
            _remember(self._plain_folders, folder)

    def _info(self, name: str, status: os.stat_result) -> ObjectInfo:
        if stat.S_ISDIR(status.st_mode):
            raise MissingObjectError.at(self.url_of(name))
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.url_of(name)} is not a regular file.")
        return ObjectInfo(status.st_size, None, status.st_mtime_ns)

    @contextlib.contextmanager
    def _temporary(self, name: str, data: Bytes, *, durable: bool) -> Iterator[str]:
        path = f"{self._path(name)}.{self.runtime.random_bytes(8).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
        try:
            descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            self._make_root()
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
        try:
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                if durable:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
            yield path
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _make_root(self) -> None:
        absent, folder = [], self._root
        while not os.path.exists(folder):
            absent.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(absent):
            os.makedirs(folder, exist_ok=True)
            sync_folder(os.path.dirname(folder))

    @contextlib.contextmanager
    def _translating(self, action: str, name: str, *, absent_is_missing: bool = False) -> Iterator[None]:
        about_to_block()
        try:
            yield
        except OSError as error:
            if absent_is_missing and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise MissingObjectError.at(self.url_of(name)) from None
            advice = _ADVICE.get(error.errno or 0, "")
            raise StorageError(f"Cannot {action} {self.url_of(name)}: {error.strerror or error}.{advice}") from error
        except ValueError as error:  # a NUL in the path
            raise StorageError(f"Cannot {action} {self.url_of(name)!r}: {error}.") from error


def real_path(path: str) -> str:
    """As os.path.realpath. Linux can resolve a path that exists in a tenth of the time."""
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    except (AttributeError, OSError):
        return os.path.realpath(path)


def _reopen(root: str, confined: bool) -> LocalStorage:
    return LocalStorage(root, confined=confined)


def _remember(folders: set[str], folder: str) -> None:
    if len(folders) >= _FOLDERS_REMEMBERED:
        folders.clear()
    folders.add(folder)


def sync_folder(folder: str) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
