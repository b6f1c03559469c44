"""A cache on local disk, which any number of one user's processes can share without locks.

    txstore-1000/       one for each user, which nobody else may open
        7.size          the ledger of generation 7: a byte for each 4 KiB that was written to it
        7/<owner>/      the entries that came from one object or source
            <entry>     the bytes, and then a checksum of them and of their name

New entries go to the newest *generation*. When the cache is full the oldest generation is deleted whole, so nothing is
ever scanned. A writer adds to the ledger before it writes, so one that is killed can only make the cache seem fuller.
Nothing is synced or renamed: an entry that was cut short fails its checksum, and counts as absent.

A cache only saves time. So once it is open, a failure of the disk is never an error.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import Any

import xxhash

from txstore._errors import TxstoreError
from txstore._runtime import about_to_block, new_lock
from txstore._storage.base import Bytes

_DEFAULT_BYTES = 10 << 30
_GENERATIONS = 8
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 8
_NAME_BYTES = 64
"""What an entry adds to the size of its folder."""
_LEDGER = ".size"

Entry = tuple[str, Bytes]


class CacheFolder:
    """Named entries, each filed under an *owner*, so that all of one owner's can be dropped together."""

    def __init__(self, path: str, limit_bytes: int) -> None:
        self._path, self._limit_bytes = path, limit_bytes
        self._limit = limit_bytes // _BLOCK_BYTES
        self._user = os.getuid() if hasattr(os, "getuid") else None
        self._root = os.path.join(path, "txstore" if self._user is None else f"txstore-{self._user}")
        self._lock = new_lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheFolder, (self._path, self._limit_bytes)

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None, limit_bytes: int | None) -> CacheFolder | None:
        """Return the cache in a folder, or else in the one that the environment names, or None if there is neither."""
        path = os.environ.get("TXSTORE_CACHE_DIR") if path is None else path
        if not path:
            return None
        if "://" in os.fspath(path):
            raise TxstoreError(f"The cache folder {os.fspath(path)!r} is a URL. Give the path of a local folder.")
        limit_bytes = _limit_in_environment() if limit_bytes is None else limit_bytes
        folder = cls(os.path.abspath(os.path.expanduser(path)), limit_bytes)
        try:
            folder._make_root()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                why = error.strerror or error
                raise TxstoreError(f"Cannot keep a cache in {folder._root}: {why}. Name another folder.") from None
        return folder

    def read(self, owner: str, names: Sequence[str]) -> list[Bytes | None]:
        """Return the bytes of each of some entries, or None for one that is absent or damaged."""
        about_to_block()
        found: list[Bytes | None] = [None] * len(names)
        for folder in self._folders_of(owner):
            for number, name in enumerate(names):
                if found[number] is None:
                    found[number] = _read_entry(folder, name)
        return found

    def write(self, owner: str, entries: Sequence[Entry]) -> None:
        """Add some entries, as far as there is room. One that would take over half of the cache is left out."""
        about_to_block()
        with contextlib.suppress(OSError):
            self._make_root()
            for batch, blocks in self._batches(entries):
                if folder := self._reserve(digest(owner), blocks):
                    for name, data in batch:
                        _write_entry(folder, name, data)

    def forget(self, owner: str) -> None:
        """Delete all of an owner's entries."""
        for folder in self._folders_of(owner):
            shutil.rmtree(folder, ignore_errors=True)

    def _make_root(self) -> None:
        if not os.path.lexists(self._root):
            os.makedirs(self._path, 0o700, exist_ok=True)
            os.makedirs(self._root, 0o700, exist_ok=True)
        self._require_private()

    def _require_private(self) -> None:
        """Raise unless only this user can open the root. Anyone else could read the entries, or plant some."""
        status = os.lstat(self._root)
        is_private = self._user is None or (status.st_uid == self._user and not status.st_mode & 0o077)
        if not (stat.S_ISDIR(status.st_mode) and is_private):
            raise PermissionError("it is not a folder that only this user can open")

    def _generations(self) -> list[int]:
        """Return the numbers of the generations, oldest first."""
        names = (name.removesuffix(_LEDGER) for name in os.listdir(self._root))
        return sorted({int(name) for name in names if name.isdecimal()})

    def _folders_of(self, owner: str) -> list[str]:
        try:
            self._require_private()
            generations = self._generations()
        except OSError:
            return []
        name = digest(owner)
        folders = (os.path.join(self._root, str(number), name) for number in reversed(generations))
        return list(filter(os.path.isdir, folders))

    def _batches(self, entries: Sequence[Entry]) -> Iterator[tuple[list[Entry], int]]:
        """Yield the entries in groups that fit a generation, each with the blocks that it takes."""
        batch: list[Entry] = []
        total = 0
        for entry in entries:
            blocks = -(-(len(entry[1]) + _CHECKSUM_BYTES + _NAME_BYTES) // _BLOCK_BYTES)
            if blocks > self._limit // 2:
                continue
            if batch and total + blocks > self._limit // _GENERATIONS:
                yield batch, total
                batch, total = [], 0
            batch.append(entry)
            total += blocks
        if batch:
            yield batch, total

    def _reserve(self, owner_name: str, blocks: int) -> str | None:
        """Make room for some blocks, and return the folder to write them in. Return None if other writers took it."""
        with self._lock:
            newest = max(self._generations(), default=0)
            used = self._blocks_in(newest)
            if used is None or (used and used + blocks > self._limit // _GENERATIONS):
                newest += 1
            generation = os.path.join(self._root, str(newest))
            folders = [generation, os.path.join(generation, owner_name)]
            absent = [folder for folder in folders if not os.path.isdir(folder)]
            with open(generation + _LEDGER, "ab", buffering=0, opener=_private_file) as ledger:
                if ledger.write(bytes(blocks + len(absent))) < blocks + len(absent):
                    return None
            if not self._make_room(newest):
                return None
            for folder in absent:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
            return folders[-1]

    def _make_room(self, spared: int) -> bool:
        """Delete the oldest generations until the rest are within the limit, and say whether they are."""
        sizes = {number: self._blocks_in(number) for number in self._generations()}
        total = sum(filter(None, sizes.values()))
        for number, blocks in sizes.items():
            # One without a ledger was written to while it was being deleted.
            if number < spared and (total > self._limit or blocks is None):
                generation = os.path.join(self._root, str(number))
                shutil.rmtree(generation, ignore_errors=True)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(generation + _LEDGER)
                total -= blocks or 0
        return total <= self._limit

    def _blocks_in(self, generation: int) -> int | None:
        try:
            return os.stat(os.path.join(self._root, f"{generation}{_LEDGER}")).st_size
        except FileNotFoundError:
            return None


def digest(text: str) -> str:
    """Return a short file name for some text. A repository chooses its URLs, so it must not find two that collide."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _limit_in_environment() -> int:
    text = os.environ.get("TXSTORE_CACHE_DIR_BYTES") or str(_DEFAULT_BYTES)
    if not text.isdecimal():
        raise TxstoreError(f"TXSTORE_CACHE_DIR_BYTES is {text!r}. Give a whole number of bytes.")
    return int(text)


def _read_entry(folder: str, name: str) -> Bytes | None:
    path = os.path.join(folder, name)
    try:
        with open(path, "rb", buffering=0) as file:
            stored = memoryview(file.readall())
        data = stored[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] == _checksum(folder, name, data):
            return data
        os.unlink(path)
    except OSError:
        pass
    return None


def _write_entry(folder: str, name: str, data: Bytes) -> None:
    path = os.path.join(folder, name)
    try:
        with open(path, "xb", opener=_private_file) as file:
            file.write(data)
            file.write(_checksum(folder, name, data))
    except FileExistsError:  # another process fetched it too
        pass
    except OSError:
        os.unlink(path)  # the disk is full, so give back the part that was written
        raise


def _checksum(folder: str, name: str, data: Bytes) -> bytes:
    """Return an entry's checksum. It covers the name too, so that no entry can pass for another."""
    return xxhash.xxh3_64_digest(data, seed=xxhash.xxh3_64_intdigest(f"{os.path.basename(folder)}/{name}".encode()))


def _private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
