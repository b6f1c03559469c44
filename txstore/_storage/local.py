"""Storage on local disk, and the conversion between paths and file:// URLs.

A write makes a temporary file, syncs it, gives it its name, and syncs the folder. So an object appears whole or not at
all, even after a power cut. `put` names the file by renaming it, and `create` by a hard link, which fails if the name
is taken.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from txstore._errors import StorageError
from txstore._runtime import about_to_block
from txstore._storage import system
from txstore._storage.base import Bytes, MissingObjectError, ObjectInfo, Storage
from txstore._storage.system import is_link, sync_file, sync_folder, when_not_in_use
from txstore._storage.unix_group import Group, is_unfinished_folder

_FOLDERS_REMEMBERED = 10_000
_ATTEMPTS_AT_A_FOLDER = 10
_SMALL_READ_BYTES = 256 << 10
_QUICK_SECONDS = 0.000_25
_SLOW_READS_IN_A_ROW = 8
_BINARY = getattr(os, "O_BINARY", 0)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
# Without O_NONBLOCK, opening a named pipe would wait for ever.
_READ_FLAGS = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)
_DRIVE = re.compile(r"/*([A-Za-z]:.*)", re.DOTALL)
# A server and share. Paths that start with /??/ go to the kernel as they are, and can name a server too.
_SHARE = re.compile(r"//[^/]*/?[^/]*|/\?\?/.*")
_ADVICE = {
    errno.ENOSPC: " Free some space and try again.",
    errno.EDQUOT: " Free some space and try again.",
    errno.ELOOP: " A repository may not hold symbolic links: replace it with the file itself.",
}


class LocalStorage(Storage):
    """A folder on disk.

    A repository's is `confined`: symbolic links in it are never followed, and a Unix group may share it.
    """

    def __init__(self, root: str, *, confined: bool = False) -> None:
        self._root = real_path(root) if confined else os.path.abspath(root)
        self._confined = confined
        self._read_flags = _READ_FLAGS | (_NO_FOLLOW if confined else 0)
        self._plain_folders: set[str] = set()
        self._durable_folders: set[str] = set()
        self._slow_reads = _SLOW_READS_IN_A_ROW
        self.url = file_url(os.path.abspath(root))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (file_path(self.url), self._confined)

    def fetch(self, name: str, start: int = 0, length: int | None = None) -> tuple[Bytes, ObjectInfo]:
        is_small = length is not None and length <= _SMALL_READ_BYTES
        with self._translating("read", name, absent_is_missing=True, is_brief=is_small and self.is_quick):
            began, path = time.perf_counter(), self._path(name)
            if self._confined and not _NO_FOLLOW and is_link(path):
                raise OSError(errno.ELOOP, f"{path} is a symbolic link")
            if system.WINDOWS and os.path.isdir(path):  # opening it would be reported as a lack of permission
                raise MissingObjectError.at(self.url_of(name))
            descriptor = when_not_in_use(os.open, path, self._read_flags)
            try:
                info = self._info(name, os.fstat(descriptor))
                wanted = max(0, info.size - start if length is None else min(length, info.size - start))
                os.lseek(descriptor, min(start, info.size), os.SEEK_SET)
                data = os.read(descriptor, wanted)
                while len(data) < wanted and (more := os.read(descriptor, wanted - len(data))):
                    data += more
                # A source is asked again, so that a caller who compares stamps sees an edit made during the read.
                return data, info if self._confined else self._info(name, os.fstat(descriptor))
            finally:
                os.close(descriptor)
                if is_small:
                    self._note_read(time.perf_counter() - began)

    def _note_read(self, seconds: float) -> None:
        """Judge the disk by a small read. One slow read says little, as it may have waited for the interpreter."""
        self._slow_reads = 0 if seconds < _QUICK_SECONDS else self._slow_reads + 1
        self.is_quick = self._slow_reads < _SLOW_READS_IN_A_ROW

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
            when_not_in_use(os.replace, temporary, self._path(name))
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
                when_not_in_use(os.unlink, self._path(name))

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
                    finished = (entry for entry in entries if not is_unfinished_folder(entry.name))
                    return sorted(finished, key=lambda entry: entry.name)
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
        """Raise if this storage is confined and a folder is reached through a link. One that passes is remembered."""
        if self._confined and folder not in self._plain_folders:
            # A different spelling is only a suspicion: systems also change case, and expand short names.
            if real_path(folder) != os.path.normpath(folder) and any(map(is_link, _upwards(folder))):
                raise OSError(errno.ELOOP, f"{folder} leads through a symbolic link")
            _remember(self._plain_folders, folder)

    def _info(self, name: str, status: os.stat_result) -> ObjectInfo:
        if stat.S_ISDIR(status.st_mode):
            raise MissingObjectError.at(self.url_of(name))
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.url_of(name)} is not a regular file.")
        return ObjectInfo(status.st_size, None, status.st_mtime_ns, placed_ns=status.st_ctime_ns)

    @contextlib.contextmanager
    def _temporary(self, name: str, data: Bytes, *, durable: bool) -> Iterator[str]:
        """Write a temporary file beside an object's place, and yield its path.

        Remove it after, if it is still there.
        """
        path = f"{self._path(name)}.{self.runtime.random_bytes(8).hex()}.tmp"
        descriptor = self._open_new(path)
        try:
            try:
                if self._group:
                    self._group.admit(descriptor)
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                if durable:
                    sync_file(descriptor)
            finally:
                os.close(descriptor)
            yield path
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)

    @cached_property
    def _group(self) -> Group | None:
        """The Unix group that shares this repository, or None if none does.

        It is asked once, when the root exists, so that a repository which is not shared pays nothing for each write.
        """
        return Group.sharing(self._root) if self._confined else None

    def _open_new(self, path: str) -> int:
        """Create a file for writing, and any folders that it lacks. Return its descriptor."""
        # While a folder is empty, another process may prune it, or replace it with its own.
        for _ in range(_ATTEMPTS_AT_A_FOLDER):
            with contextlib.suppress(FileNotFoundError):
                return os.open(path, _CREATE_FLAGS, 0o666)
            self._make_root()
            with contextlib.suppress(FileNotFoundError):
                if self._group:
                    self._group.make_folders(os.path.dirname(path))
                else:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, _CREATE_FLAGS, 0o666)

    def _make_root(self) -> None:
        for folder in reversed(absent_folders(self._root)):
            os.makedirs(folder, exist_ok=True)
            sync_folder(os.path.dirname(folder))

    @contextlib.contextmanager
    def _translating(
        self, action: str, name: str, *, absent_is_missing: bool = False, is_brief: bool = False
    ) -> Iterator[None]:
        """Wrap disk work, and turn the system's errors into ours."""
        about_to_block(briefly=is_brief)
        try:
            yield
        except OSError as error:
            if absent_is_missing and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise MissingObjectError.at(self.url_of(name)) from None
            advice = _ADVICE.get(error.errno or 0, "")
            raise StorageError(f"Cannot {action} {self.url_of(name)}: {error.strerror or error}.{advice}") from error
        except ValueError as error:  # a NUL in the path
            raise StorageError(f"Cannot {action} {self.url_of(name)!r}: {error}.") from error


class WholeDisk(LocalStorage):
    """A storage that holds every local file, on any drive or share. Local sources are read through it."""

    def __init__(self) -> None:
        super().__init__("/")

    def name_of(self, url: str) -> str:
        """Return the name in this storage of the file at a file:// URL."""
        path = file_path(url)
        return path if os.name == "nt" else path.lstrip("/")

    def url_of(self, name: str) -> str:
        return file_url(self._path(name))


def file_url(absolute_path: str) -> str:
    """Return the file:// URL of an absolute path, with nothing percent-encoded.

    On Windows, a drive is `file:///C:/data` and a share is `file:////server/share/data`.
    """
    if os.name != "nt":
        return "file:///" + absolute_path.lstrip("/")
    path = _without_long_prefix(absolute_path).replace("\\", "/")
    return f"file://{path}" if path.startswith("/") else f"file:///{path}"


def file_path(url: str) -> str:
    """Return the path on disk of a file:// URL. On Windows, `file://server/share` is understood too."""
    path = url.removeprefix("file://")
    if os.name != "nt":
        return path
    path = path.replace("\\", "/")
    if on_drive := _DRIVE.fullmatch(path):
        return on_drive[1]
    is_share = path.startswith("//") or not path.startswith(("/", "."))
    return "//" + path.lstrip("/") if is_share else path


def network_share(url: str) -> str | None:
    """Return the share that Windows would connect to, merely to look at a file:// URL, or None if there is none."""
    found = _SHARE.match(file_path(url)) if os.name == "nt" else None
    return found[0].lower() if found else None


def _without_long_prefix(path: str) -> str:
    return path.replace("\\\\?\\UNC\\", "\\\\", 1).removeprefix("\\\\?\\")


def absent_folders(folder: str) -> list[str]:
    """Return a folder and those above it, for as long as they do not exist. On Windows even the drive may not."""
    return list(takewhile(lambda each: not os.path.exists(each), _upwards(folder)))


def _upwards(folder: str) -> list[str]:
    return [folder, *map(str, Path(folder).parents)]


def real_path(path: str) -> str:
    """Resolve the links in a path, as os.path.realpath does.

    On Linux, asking the kernel about a path that exists takes a tenth of the time.
    """
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    except (AttributeError, OSError):
        real = os.path.realpath(path)
        # Windows leaves its prefix for long paths on, if a folder appears while the path is being resolved.
        return _without_long_prefix(real) if os.name == "nt" else real


def _reopen(root: str, confined: bool) -> LocalStorage:
    return LocalStorage(root, confined=confined)


def _remember(folders: set[str], folder: str) -> None:
    if len(folders) >= _FOLDERS_REMEMBERED:
        folders.clear()
    folders.add(folder)
