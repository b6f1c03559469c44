"""A session as a Zarr store."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.buffer import default_buffer_prototype

from txstore._api.session import READ_ONLY, Session, session_of_copy
from txstore._arrays import file_codecs, pipeline
from txstore._errors import TxstoreError
from txstore._format.keys import Layout, folder_prefix
from txstore._format.records import Value
from txstore._runtime import in_thread, read_soonest
from txstore._session import copies
from txstore._session.chunks import ArrayChunks
from txstore._session.drain import is_on_the_programs_loop
from txstore._session.stale import Handles
from txstore._session.writer import Writer
from txstore._storage.base import Bytes
from txstore._tree.values import EVERYTHING

_KEYS_PER_STEP = 10_000

file_codecs.register()


class _ReadOnlyError(TxstoreError, ValueError):
    """Zarr's contract asks for a ValueError."""


class Store(ZarrStore):
    """What zarr and xarray read and write. Get one from `session.store`. Safe to use from many threads.

    `store.session` leads back to the session, and a call may raise the errors that the session's may.
    """

    supports_writes = True
    supports_deletes = True
    supports_listing = True
    supports_consolidated_metadata = False

    def __init__(self, session: Session, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only or session.read_only)
        self.session = session
        self._reader = session._reader
        self._handles = session._handles
        pipeline.make_the_default()

    def with_read_only(self, read_only: bool = False) -> Store:
        """Another store on the same session. Raises ValueError if asked to make a read-only session writable."""
        if self.session.read_only and not read_only:
            raise _ReadOnlyError(READ_ONLY)
        twin = Store(self.session, read_only=read_only)
        twin._handles = self._handles
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        narrowed = " (read-only)" if self.read_only and not self.session.read_only else ""
        return f"<txstore.Store{narrowed} of {self.session._describe()}>"

    def __dask_tokenize__(self) -> tuple[object, ...]:
        if not self.read_only:
            self._handles.fence_pass.note_given_to_dask()
        return (*self._identity(), self._reader.readable.token())

    def __reduce__(self) -> tuple[Any, ...]:
        if copies.is_for_a_dask_token():
            return tuple, (self.__dask_tokenize__(),)
        return _store_of_copy, (copies.ticket_for(self._reader), self._handles.for_a_copy(), self.read_only)

    def __copy__(self) -> Store:
        return self.with_read_only(self.read_only)

    def __deepcopy__(self, memo: dict[int, object]) -> Store:
        return self.__copy__()

    def _identity(self) -> tuple[object, ...]:
        return self._reader.readable.identity, self.read_only

    def _check_writable(self) -> None:
        if self.read_only:
            raise _ReadOnlyError("store was opened in read-only mode and does not support writing")

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Do as `get` does, for code that is not async."""
        return self._get(key, prototype, byte_range)

    def set_sync(self, key: str, value: Buffer) -> None:
        """Do as `set` does, for code that is not async."""
        self._set(key, self._bytes_to_set(key, value))

    def delete_sync(self, key: str) -> None:
        """Do as `delete` does, for code that is not async."""
        self._check_writable()
        self._set(key, None)

    def delete_dir_sync(self, prefix: str) -> None:
        """Do as `delete_dir` does, for code that is not async."""
        self._check_writable()
        if prefix != "/":
            folder = prefix.removesuffix("/")
            list_keys = partial(self._reader.list_keys, folder_prefix(folder))
            self._reader.explained(self.session._writer.delete_folder, folder, list_keys, self._handles)

    def get_ranges_sync(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        max_gap_bytes: int = 1 << 20,
        max_coalesced_bytes: int = 16 << 20,
    ) -> Sequence[tuple[int, Buffer | None]]:
        """Several ranges of one key's value, each with its number in `byte_ranges`.

        Ranges up to `max_gap_bytes` apart are read together, in requests of up to `max_coalesced_bytes`. If the key is
        absent it raises, as Zarr expects, an exception group that holds a FileNotFoundError.
        """
        value = self._locate(key)
        if value is None:
            # Zarr's sign for an absent shard. Failures take neither this form nor that of a group.
            raise BaseExceptionGroup(f"{key} is absent", [FileNotFoundError(key)])
        parts = self._reader.fetch_parts(value, [*map(_as_slice, byte_ranges)], max_gap_bytes, max_coalesced_bytes)
        return [(number, _as_buffer(part, prototype)) for number, part in enumerate(parts)]

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Return a key's value, or the part of it in `byte_range`. None if the key is absent.

        For a virtual chunk, raises VirtualAccessError if its source is not allowed, and VirtualSourceError if that is
        missing or has changed.
        """
        return await read_soonest(self._get, key, prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        """Return what `get` returns for each pair of a key and a range, in order."""
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    async def get_ranges(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        max_concurrency: int = 10,
        **limits: Any,
    ) -> AsyncIterator[Sequence[tuple[int, Buffer | None]]]:
        """Yields what `get_ranges_sync` returns, as one batch. `limits` are passed to it."""
        if byte_ranges:
            yield await in_thread(lambda: self.get_ranges_sync(key, byte_ranges, prototype=prototype, **limits))

    async def exists(self, key: str) -> bool:
        """Say whether a key has a value. No source is read."""
        return await read_soonest(self._reader.locate, key) is not None

    async def getsize(self, key: str) -> int:
        """Return the length of a key's value in bytes. Raises FileNotFoundError if the key is absent."""
        value = await read_soonest(self._reader.locate, key)
        if value is None:
            raise FileNotFoundError(key)
        return await read_soonest(self._reader.size, value)

    async def getsize_prefix(self, prefix: str) -> int:
        """Return the length in bytes of all the values below a folder."""
        folder = prefix.removesuffix("/")
        if prefix == "/":
            return 0
        return await in_thread(lambda: self._reader.scan(folder, lambda tree: tree.size(folder, self._reader.size)))

    async def set(self, key: str, value: Buffer) -> None:
        """Give a key a value in the session. Raises ValueError if the store is read-only."""
        await self._buffer_or_set(key, self._bytes_to_set(key, value))

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        """Do as `set` does, unless the key has a value already."""
        data = self._bytes_to_set(key, value)
        self._note_async_write()
        if await read_soonest(self._locate, key) is None:
            await in_thread(self._set, key, data, True)

    async def delete(self, key: str) -> None:
        """Remove a key, if it is there. Raises ValueError if the store is read-only."""
        self._check_writable()
        await self._buffer_or_set(key, None)

    async def delete_dir(self, prefix: str) -> None:
        """Remove every key below a folder. Raises ValueError if the store is read-only."""
        self._note_async_write()
        await in_thread(self.delete_dir_sync, prefix)

    async def is_empty(self, prefix: str) -> bool:
        """Say whether there is no key below a folder."""
        below = prefix if prefix.endswith("/") else folder_prefix(prefix)
        return await in_thread(lambda: next(self.session.list_keys(below), None) is None)

    def list(self) -> AsyncIterator[str]:
        """Yield every key."""
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Yield the keys that begin with a prefix. An array's path gives only that array's keys."""
        found: Iterator[str] = await in_thread(self._keys, prefix)
        while step := await in_thread(lambda: [*itertools.islice(found, _KEYS_PER_STEP)]):
            for key in step:
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Yield the names of the keys and folders directly in a folder."""
        for name in await in_thread(self._reader.children, prefix.rstrip("/")):
            yield name

    def _chunks(self, path: str, layout: Layout) -> ArrayChunks:
        """Return an array's chunks, for planned reads and writes."""

        def writer() -> Writer:
            self._check_writable()
            return self.session._writer

        return ArrayChunks(self._reader, writer, self._handles, path, layout)

    def _chunks_around(self, key: str) -> ArrayChunks | None:
        """Return the chunks of the array that a key is a chunk of."""
        home = self._reader.home_of(key)
        return home and self._chunks(home.path, home.index.layout)

    def _keys(self, prefix: str) -> Iterator[str]:
        # Zarr asks for an array's keys by its bare path, and `time` must not bring those of `time_bnds`.
        is_array = bool(prefix) and not prefix.endswith("/") and self._reader.is_array(prefix)
        return self._reader.list_keys(folder_prefix(prefix) if is_array else prefix)

    def _locate(self, key: str) -> Value | None:
        value = self._reader.locate(key)
        self._handles.check_read(key)  # afterwards, since a commit notes its hazards before it changes the contents
        return value

    def _get(self, key: str, prototype: BufferPrototype | None, byte_range: ByteRequest | None) -> Buffer | None:
        data = self._read(key, _as_slice(byte_range))
        return None if data is None else _as_buffer(data, prototype)

    def _read(self, key: str, part: slice = EVERYTHING) -> Bytes | None:
        value = self._locate(key)
        return None if value is None else self._reader.fetch(value, part)

    def _bytes_to_set(self, key: str, value: Buffer) -> Bytes:
        self._check_writable()
        if not isinstance(value, Buffer):
            raise TypeError(f"The value for {key} must be a zarr Buffer, not {type(value).__name__}.")
        return _as_bytes(value)

    def _set(self, key: str, data: Bytes | None, only_if_absent: bool = False) -> None:
        self._reader.explained(self.session._writer.set, key, data, self._handles, only_if_absent)

    def _note_async_write(self) -> None:
        """Tell the fence if this write comes from the program's own event loop, whose tasks it cannot wait for."""
        if is_on_the_programs_loop():
            self._handles.fence_pass.note_possible_stragglers()

    async def _buffer_or_set(self, key: str, data: Bytes | None) -> None:
        self._note_async_write()
        if not self.session._writer.try_to_buffer(key, data, self._handles):
            await in_thread(self._set, key, data)


def _store_of_copy(ticket: copies.Ticket, handles: Handles, read_only: bool) -> Store:
    return session_of_copy(ticket, handles, read_only).store


def _as_slice(byte_range: ByteRequest | None) -> slice:
    if byte_range is None:
        return EVERYTHING
    if isinstance(byte_range, RangeByteRequest):
        return slice(byte_range.start, byte_range.end)
    if isinstance(byte_range, OffsetByteRequest):
        return slice(byte_range.offset, None)
    if isinstance(byte_range, SuffixByteRequest):
        return slice(-byte_range.suffix, None) if byte_range.suffix else slice(0)
    raise TypeError(f"Unexpected byte_range, got {byte_range}.")


def _as_buffer(data: Bytes, prototype: BufferPrototype | None) -> Buffer:
    return (prototype or default_buffer_prototype()).buffer.from_bytes(data)


def _as_bytes(value: Buffer) -> Bytes:
    """Return a buffer's contents. A compressor's output is immutable bytes already, and those need no copy."""
    array = value.as_numpy_array()
    if not array.flags.c_contiguous:
        return array.tobytes()
    owner: object = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base  # type: ignore[attr-defined]
    return owner if type(owner) is bytes and len(owner) == array.nbytes else array.data.cast("B")
