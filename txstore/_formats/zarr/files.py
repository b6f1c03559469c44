"""The keys and values of a Zarr store, wherever it is kept."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore, ObjectStore, ZipStore

from txstore._api.door import get_keys
from txstore._api.store import Store as TxstoreStore
from txstore._errors import Message, Option, StorageError, TxstoreError
from txstore._format.keys import ancestors, join
from txstore._formats.kerchunk.parquet_sets import consolidated_documents, read_consolidated
from txstore._formats.keyed.nodes import arrays_of, read_nodes
from txstore._formats.keyed.router import layouts
from txstore._formats.zips import Zip
from txstore._model import limits
from txstore._model.metadata import Metadata
from txstore._model.untrusted import dump_json, parse_document, reading
from txstore._storage.base import MissingObjectError, Options, Storage
from txstore._storage.input_files import ZIP_MAGIC, can_list, locate, read_ahead, shown
from txstore._upstream import ensure_open, sync

_ROOT_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray", ".zattrs")


class ZarrFiles(ABC):
    """A Zarr store to read from: a folder, a bucket prefix, a web server, a zip file or a store object."""

    name: str
    parallel = False
    """Whether reads are slow enough to be worth making several at once."""

    @abstractmethod
    def list(self) -> Iterator[tuple[str, int]]:
        """Yield each key with its size, or with -1 if the listing does not tell."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    def read_many(self, keys: Iterable[str]) -> Iterator[bytes]:
        return read_ahead(self.read, keys, parallel=self.parallel)

    @abstractmethod
    def locate(self, key: str) -> tuple[str, int]:
        """Return the URL of the file that holds a key's bytes, and their offset in it."""


def open_zarr_files(source: Any, options: Options, *, by_reference: bool = False) -> ZarrFiles:
    """Open a path, a URL or a Zarr store object.

    A store object is reached by its own location where it has one, which is quicker and gives its keys URLs. That is
    done for a ZipStore only with `by_reference`, since it may still be open for writing.
    """
    if isinstance(source, LocalStore):
        source = source.root
    elif isinstance(source, ObjectStore):
        source = source.store
    elif isinstance(source, ZipStore) and by_reference:
        source = source.path
    elif isinstance(source, Store):
        return _SessionStore(source) if isinstance(source, TxstoreStore) else _StoreObject(source)
    place = locate(source, options)
    if isinstance(place, Storage):
        return _Folder(place) if can_list(place) else _WebFolder(place)
    if not place.start.startswith(ZIP_MAGIC):
        raise TxstoreError(f"{place} is a file, but not a zip file. A Zarr store is a folder, or a zip file of one.")
    return _ZippedStore(place)


class _Folder(ZarrFiles):
    def __init__(self, storage: Storage) -> None:
        self._storage, self.name, self.parallel = storage, shown(storage.url), storage.remote

    def list(self) -> Iterator[tuple[str, int]]:
        # Where a store drops the final slash of a folder's marker, that is an empty object with others below it.
        return ((key, size) for key, size in self._storage.list() if size or not any(self._storage.list(f"{key}/")))

    def read(self, key: str) -> bytes:
        try:
            return bytes(self._storage_of(key).read(key))
        except MissingObjectError:
            raise _vanished(key, self) from None

    def locate(self, key: str) -> tuple[str, int]:
        return self._storage.url_of(key), 0

    def _storage_of(self, key: str) -> Storage:
        return self._storage


class _WebFolder(_Folder):
    """A store on a web server, which cannot list.

    Its nodes are known from consolidated metadata, and each chunk is asked for by name.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._as_sent, self._is_compressed = storage.as_sent(), False
        self._gzipped: set[str] = set()
        """The arrays whose chunks are gzip files. A Content-Encoding that says so is not to be undone."""
        found = {name: storage.read_if_present(name) for name in _ROOT_DOCUMENTS}
        self._documents = {name: bytes(data) for name, data in found.items() if data is not None}
        root = parse_document(self._documents.get("zarr.json", b"{}"), f"zarr.json in {self.name}")
        if root.get("consolidated_metadata"):
            with reading(f"the consolidated metadata of {self.name}"):
                below = root["consolidated_metadata"]["metadata"].items()
                self._documents |= {join(path, "zarr.json"): dump_json(document) for path, document in below}
        elif (header := read_consolidated(storage)) is not None:
            self._documents |= consolidated_documents(header, self.name)
            self._documents[".zmetadata"] = dump_json(header)
        elif root.get("node_type") == "group" or ".zgroup" in self._documents:
            raise TxstoreError(
                f"Cannot find the arrays in {self.name}: a web server cannot list files, and the store has no "
                "consolidated metadata. Use the bucket's own URL, download the store, or import one array at a time."
            )

    def list(self) -> Iterator[tuple[str, int]]:
        yield from ((key, len(data)) for key, data in self._documents.items())
        documents = {key: data for key, data in self._documents.items() if key != ".zmetadata"}
        arrays = arrays_of(read_nodes(documents, self.name))
        if sum(math.prod(array.chunk_counts) for array in arrays.values()) > limits.BLIND_REQUESTS:
            raise TxstoreError(
                f"{self.name} has more chunks than the limit of {limits.BLIND_REQUESTS:,} for a server that cannot "
                "list them. Use the bucket's own URL, or download the store."
            )
        self._gzipped = {path for path, array in arrays.items() if _ends_with_gzip(array)}
        for path, array in arrays.items():
            yield from self._chunks(path, array)

    def _chunks(self, path: str, array: Metadata) -> Iterator[tuple[str, int]]:
        for layout in layouts(array):
            keys = [join(path, layout.spell(coords)) for coords in np.ndindex(array.chunk_counts)]
            sizes = self._storage.map(self._size, keys)
            if found := [(key, size) for key, size in zip(keys, sizes, strict=True) if size is not None]:
                yield from found
                return

    def _size(self, key: str) -> int | None:
        storage = self._storage_of(key)
        info = storage.stat_if_present(key)
        if info and info.is_compressed and storage is self._storage:
            self._is_compressed = True
        return info and info.size

    def _storage_of(self, key: str) -> Storage:
        return self._storage if self._gzipped.isdisjoint(ancestors(key)) else self._as_sent

    def read(self, key: str) -> bytes:
        return self._documents[key] if key in self._documents else super().read(key)

    def locate(self, key: str) -> tuple[str, int]:
        if self._is_compressed:
            raise TxstoreError(
                Message(
                    f"The chunks in {self.name} are sent with a Content-Encoding, so they cannot be referred to. "
                    "To copy them, leave out ",
                    Option("virtual", True),
                    ".",
                )
            )
        return self._storage.url_of(quote(key)), 0


class _ZippedStore(Zip, ZarrFiles):
    pass


class _StoreObject(ZarrFiles):
    parallel = True

    def __init__(self, store: Store) -> None:
        self._store, self.name = store, f"the {type(store).__name__}"

    def list(self) -> Iterator[tuple[str, int]]:
        async def keys() -> list[str]:
            await ensure_open(self._store)
            return [key async for key in self._store.list()]

        with reading(f"the keys of {self.name}"):
            listed = dict.fromkeys(sync(keys()))
            # A bucket's folder markers are listed with or without their final slash.
            folders = {folder for key in listed for folder in ancestors(key)}
            markers = {key for key in listed.keys() & folders if not (key and self._has_bytes(key))}
        return ((key, -1) for key in listed if not key.endswith("/") and key not in markers)

    def _has_bytes(self, key: str) -> bool:
        return sync(self._store.exists(key)) and sync(self._store.getsize(key)) > 0

    def read(self, key: str) -> bytes:
        with reading(f"{key} in {self.name}"):
            value = sync(self._store.get(key, default_buffer_prototype()))
        if value is None:
            raise _vanished(key, self)
        return value.to_bytes()

    def locate(self, key: str) -> tuple[str, int]:
        raise TxstoreError(
            Message(
                f"The chunks in {self.name} have no URL. Pass a path or a URL, or leave out ",
                Option("virtual", True),
                ".",
            )
        )


class _SessionStore(_StoreObject):
    def __init__(self, store: TxstoreStore) -> None:
        super().__init__(store)
        self._session = store.session

    def read_many(self, keys: Iterable[str]) -> Iterator[bytes]:
        for key, data in get_keys(self._session, keys):
            if data is None:
                raise _vanished(key, self)
            yield data


def _ends_with_gzip(array: Metadata) -> bool:
    return [codec.name for codec in array.codecs[-1:]] == ["gzip"]


def _vanished(key: str, files: ZarrFiles) -> StorageError:
    return StorageError(f"{key} was listed in {files.name}, but is gone. Try again when nothing is writing to it.")
