"""Writing an export to the place that the user has named.

An export on disk appears whole or not at all, because it is built in a temporary folder and then renamed. A bucket
cannot rename, so there the root's metadata goes last, and an unfinished export cannot be opened.

What is there already is replaced only if the user asks for that. Even then it is refused if it overlaps the repository,
holds a source of any snapshot, or is a folder that does not look like an export.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from txstore._api.door import storage_of
from txstore._api.source_access import source_urls, source_urls_in_history
from txstore._errors import AlreadyExistsError, Message, Option, StorageError, TxstoreError
from txstore._format.keys import ancestors
from txstore._format.names import MARKER
from txstore._model.untrusted import require_plain_path
from txstore._storage.base import MissingObjectError, Options, Storage
from txstore._storage.input_files import in_batches, shown
from txstore._storage.local import LocalStorage, file_path, file_url, real_path
from txstore._storage.locations import open_object, open_storage
from txstore._storage.system import is_reserved, when_not_in_use
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.session import Session

_MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")


@contextlib.contextmanager
def output_file(session: Session, url: Any, options: Options, overwrite: bool) -> Iterator[IO[bytes]]:
    """Give a file to write an export to, which is put in its place when the block ends without an error."""
    if not isinstance(url, str | os.PathLike):
        raise TxstoreError(f"This export is one file, so it needs a path or a URL, not {type(url).__name__}.")
    storage, name = open_object(url, options)
    target = storage.url_of(name)
    _check_place(session, storage, target, options)
    if (path := _local_path(target)) and path.is_dir():
        raise AlreadyExistsError(f"{path} is a folder, and this export is one file. Give the file's own name.")
    if storage.stat_if_present(name):
        _check_replaceable(session, target, overwrite)
        require_no_older_sources(session, target)
    with _staging(path, target) as folder:
        with open(folder / "new", "w+b") as file:  # Windows can neither rename nor delete a file that is open
            yield file
        if path:
            when_not_in_use(os.replace, folder / "new", path)
        else:
            _upload(folder / "new", storage, name)


def _upload(path: Path, storage: Storage, name: str) -> None:
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        storage.put(name, memoryview(mapped))
    finally:
        with contextlib.suppress(BufferError):  # a failed upload's traceback still holds it, and closes it later
            mapped.close()


def open_folder(session: Session, url: Any, options: Options, overwrite: bool) -> Storage:
    """Return the storage for an export that is a folder, after checking that it may be written there."""
    storage = open_storage(url, options)
    _check_place(session, storage, storage.url, options)
    if (path := _local_path(storage.url)) and path.is_file():
        raise AlreadyExistsError(f"{path} is a file, and this export is a folder. Choose another name.")
    if next(storage.children(), None) is not None:
        _check_replaceable(session, storage.url, overwrite)
    return storage


@contextlib.contextmanager
def new_folder(session: Session, url: Any, options: Options) -> Iterator[str]:
    """Give the URL of a new or empty folder, for another library to write an export to.

    On disk it is a temporary folder, whose contents are moved into place when the block ends without an error.
    """
    storage = open_storage(url, options)
    _check_place(session, storage, storage.url, options)
    path = _local_path(storage.url)
    if (path and path.is_file()) or next(storage.children(), None) is not None:
        raise AlreadyExistsError(f"{shown(storage.url)} exists already. Choose a new or empty place.")
    if path is None:
        yield storage.url
        return
    with _staging(path, storage.url) as folder:
        yield file_url(str(folder / "new"))
        path.mkdir(exist_ok=True)
        for entry in (folder / "new").iterdir():
            entry.rename(path / entry.name)


def require_an_export(storage: Storage, names: Collection[str]) -> None:
    """Refuse a folder with these names in it, unless it is empty or looks like an earlier export."""
    if names and (not any(marker in names for marker in _MARKERS) or "txstore.json" in names):
        raise AlreadyExistsError(
            f"{shown(storage.url)} holds something other than a Zarr store or a reference set, so it is not "
            "overwritten. Empty it yourself, or choose another place."
        )


def write_folder(
    session: Session, url: Any, options: Options, overwrite: bool, files: Iterable[tuple[str, bytes]]
) -> None:
    """Write files in order, in place of any earlier export. The caller gives the root's metadata last."""
    storage = open_folder(session, url, options, overwrite)
    path, names = _local_path(storage.url), set(storage.children())
    require_an_export(storage, names)
    if names:
        require_no_older_sources(session, storage.url)
    if path is None:
        storage.delete([name for name in _MARKERS if name in names])
        storage.delete([name for name, _ in storage.list()])
        put_all(storage, files)
        return
    with _staging(path, storage.url) as folder:
        (folder / "new").mkdir()
        put_all(open_storage(folder / "new"), files)
        if path.exists() and not names:  # it may be a mount point, or someone's working directory
            for entry in (folder / "new").iterdir():
                entry.rename(path / entry.name)
            return
        if names:
            path.rename(folder / "old")
        (folder / "new").rename(path)


def put_all(storage: Storage, files: Iterable[tuple[str, bytes]], sizes: Mapping[str, int] | None = None) -> None:
    """Write files in batches of bounded size. In each batch, the root's metadata follows the rest.

    If `sizes` lists the files that are there, one that holds the right bytes already is left alone.
    """
    names: list[str] = []
    on_disk = DiskNames(storage)

    def values() -> Iterator[bytes]:
        for name, data in files:
            require_plain_path(name)
            on_disk.add([name])
            names.append(name)
            yield data

    def put(file: tuple[str, bytes]) -> None:
        name, data = file
        if not (sizes and sizes.get(name) == len(data) and storage.read_if_present(name) == data):
            storage.put(name, data, durable=False)

    for _, batch in in_batches(values()):
        named = list(zip(names, batch, strict=True))
        names.clear()
        list(storage.map(put, [file for file in named if file[0] not in _MARKERS]))
        list(storage.map(put, [file for file in named if file[0] in _MARKERS]))


def remove_all(storage: Storage, gone: Collection[str], present: Iterable[str]) -> None:
    """Delete some files, and the folders that they leave empty. Metadata goes first, so that no array opens in part."""
    storage.delete([name for name in gone if name.rpartition("/")[2] in _MARKERS])
    storage.delete([name for name in gone if name.rpartition("/")[2] not in _MARKERS])
    in_use = {folder for name in set(present) - set(gone) for folder in ancestors(name)} | {""}
    for folder in {folder for name in gone for folder in ancestors(name)} - in_use:
        storage.prune(folder)


@contextlib.contextmanager
def _staging(path: Path | None, url: str) -> Iterator[Path]:
    """Give a temporary folder on the same file system as `path`, so that what is built in it can be renamed."""
    try:
        beside = path and (path if path.is_dir() and not any(path.iterdir()) else path.parent)
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".txstore-export-", dir=beside) as folder:
            yield Path(folder)
    except OSError as error:
        raise StorageError(f"Cannot write {shown(url)}: {error.strerror or error}.") from error


def _check_place(session: Session, storage: Storage, url: str, options: Options) -> None:
    """Refuse a place that is read-only, or that overlaps the repository."""
    if not storage.writable:
        raise TxstoreError(f"Cannot export to {shown(url)}: it is read-only. Use a path or a bucket's URL.")
    home = storage_of(session.repository)
    overlaps = not Url(home.url).is_memory and (_holds(url, home.url) or _holds(home.url, url))
    if overlaps and not _is_on_another_service(home, storage, options):
        raise TxstoreError(f"Cannot export to {shown(url)}: it overlaps the repository itself. Choose another place.")


def _is_on_another_service(home: Storage, target: Storage, options: Options) -> bool:
    """Say whether a URL that looks like the repository's is on another service, such as a second S3 endpoint.

    One service can have two addresses, so the other must also have no repository where ours is.
    """
    if target.service == home.service or open_storage(home.url, options).service != target.service:
        return False
    return open_storage(home.url, options).stat_if_present(MARKER) is None


def _check_replaceable(session: Session, url: str, overwrite: bool) -> None:
    """Refuse to replace what is at a URL, unless that was asked for and the snapshot refers to nothing in it."""
    if not overwrite:
        raise AlreadyExistsError(
            Message(f"{shown(url)} exists already. Choose another place, or pass ", Option("overwrite", True), ".")
        )
    for source in sorted(source_urls(session, "")):
        if _holds(url, source):
            raise TxstoreError(f"Cannot overwrite {shown(url)}: the snapshot refers to data in it, {shown(source)}.")


def require_no_older_sources(session: Session, url: str) -> None:
    """Refuse to replace what any other snapshot refers to. That may be the only copy of its data."""
    for source in sorted(source_urls_in_history(session.repository)):
        if _holds(url, source):
            raise TxstoreError(
                f"Cannot overwrite {shown(url)}: another snapshot refers to data in it, {shown(source)}. "
                "Choose another place."
            )


def _holds(outer: str, inner: str) -> bool:
    """Say whether one URL is another, or is a folder above it."""
    is_local = Url(outer).is_local and Url(inner).is_local
    outer, inner = (str(_local_path(url) or url).replace(os.sep, "/").rstrip("/") + "/" for url in (outer, inner))
    start = inner[: len(outer)]
    if is_local and start != outer and start.casefold() == outer.casefold():  # the disk may ignore case
        with contextlib.suppress(OSError):
            return os.path.samefile(start.rstrip("/"), outer.rstrip("/"))
    return start == outer


def _local_path(url: str) -> Path | None:
    return Path(real_path(file_path(url))) if Url(url).is_local else None


class DiskNames:
    """Refuses the keys of an export that a disk would mix up, or cannot name. A bucket takes any key.

    The disks of macOS and Windows usually take `T` and `t` for one name, so one array would overwrite another.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._spellings: dict[tuple[str, str], list[str]] = {}
        """The names seen so far, by their folder and by what is left of them without case and composed accents."""

    def add(self, keys: Iterable[str]) -> None:
        """Refuse a key that cannot have a file of its own."""
        if not isinstance(self._storage, LocalStorage):
            return
        for key in keys:
            folder = ""
            for name in key.split("/"):
                if not name.replace(".", "").isdigit() or name.endswith("."):  # chunk numbers have one spelling
                    self._add_name(folder, name)
                folder += f"{name}/"

    def _add_name(self, folder: str, name: str) -> None:
        spellings = self._spellings.setdefault((folder, unicodedata.normalize("NFD", name).upper().casefold()), [])
        if name in spellings:
            return
        if is_reserved(name):
            raise TxstoreError(
                f"Cannot write {folder + name!r}: Windows does not allow that name for a file or folder. "
                "Rename it, or export to a zip file or a bucket."
            )
        for other in spellings:
            if self._are_one_file(other, name):
                raise TxstoreError(
                    f"Cannot write both {folder + other!r} and {folder + name!r}: this disk takes them for one name, "
                    "as it ignores case or how accents are encoded. Rename one, or export to a zip file or a bucket. "
                    "If one is left from an earlier export or checkout, use a new folder."
                )
        spellings.append(name)

    def _are_one_file(self, first: str, second: str) -> bool:
        """Say whether the disk takes two names for one.

        It depends on the volume, so this tries it with an empty file.
        """
        prefix = f".{os.urandom(4).hex()}-"
        self._storage.put(prefix + first, b"", durable=False)
        try:
            self._storage.stat(prefix + second)
        except MissingObjectError:
            return False
        finally:
            self._storage.delete([prefix + first])
        return True
