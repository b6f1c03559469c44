"""Reads the repository's own snapshots, pages and chunks, and checks them against their checksums.

Stored objects never change, so decoded pages are cached and need no checking again. Objects that this process has not
finished uploading are read from memory, so a session can read what it has just written.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from txstore._cache import Cache
from txstore._errors import TxstoreError
from txstore._format import blocks, envelope, names, page
from txstore._format.blocks import BlockChecksums
from txstore._format.entries import Ref
from txstore._format.envelope import Kind
from txstore._format.records import Link, Listed, Native, Pointer, Roots, Snapshot, Span
from txstore._format.rows import Rows
from txstore._objects.chunk_cache import ChunkCache, Shelf
from txstore._objects.readahead import ReadAhead
from txstore._runtime import Task
from txstore._storage.base import Bytes, Storage

T = TypeVar("T")

_PAGE_CACHE_BYTES = 96 << 20
_SNAPSHOT_CACHE_BYTES = 4 << 20
_CHECKSUM_CACHE_BYTES = 16 << 20
_PAGES_AT_ONCE = 128
_PIECES_AT_ONCE = 4
_MEMORY_PER_DECODED_BYTE = 4
_MEMORY_PER_PLACE = 300


@dataclass(eq=False)
class Unsent:
    """An object that is still being filled or uploaded, and is read from memory until then."""

    name: str
    data: bytes | bytearray
    is_stored: bool = False


class ObjectReader:
    """Reads one repository's objects. All the sessions of a connection share it, and so share its caches."""

    def __init__(self, storage: Storage, chunk_cache: ChunkCache) -> None:
        self.storage = storage
        self._chunk_cache = chunk_cache
        self.unsent: weakref.WeakValueDictionary[str, Unsent] = weakref.WeakValueDictionary()
        self._pages: Cache[Any] = Cache(_PAGE_CACHE_BYTES)
        # Each commit makes new snapshots and pages held in place, which would crowd out the pages that last.
        self._short_lived: Cache[Any] = Cache(_SNAPSHOT_CACHE_BYTES)
        self._block_checksums: Cache[BlockChecksums] = Cache(_CHECKSUM_CACHE_BYTES)
        self._latest_rows: tuple[Span, Rows] | None = None
        self._expected: dict[Native, Task[Bytes]] = {}
        self._chunk_scans = ReadAhead(storage.read, is_quick=lambda: storage.is_quick)
        self._page_scans = ReadAhead(storage.read, least_reads=1, growth=128) if storage.remote else None

    def shelf(self, name: str, *, in_memory: bool = True) -> Shelf | None:
        """Return where the checked ranges of an object are kept, or None if it is as quick to read them again."""
        if not self.storage.remote or name in self.unsent:
            return None
        return self._chunk_cache.shelf(f"{self._address}/{name}", in_memory=in_memory)

    @cached_property
    def _address(self) -> str:
        return self.storage.address

    def chunk(self, value: Native, start: int, stop: int) -> Bytes:
        """Return the bytes of a native value from `start` up to `stop`, checked.

        A part is widened to whole blocks, so that it can be checked without the rest of the value.
        """
        if self._expected and (fetching := self._expected.get(value)):
            with contextlib.suppress(TxstoreError):
                return self._checked(value, fetching.result())[start:stop]
        if stop - start == value.length:
            return self._checked(value, self._range(self._chunk_scans, value.object, value.offset, value.length))
        if (unsent := self.unsent.get(value.object)) is not None:
            return bytes(unsent.data[value.offset + start : value.offset + stop])
        first, end = blocks.whole_blocks(start, stop, blocks.block_bytes(value.length), value.length)
        data, checksums = self._blocks(value, first, end)
        self.require_sound(value, checksums, first, data)
        return data[start - first : stop - first]

    def block_checksums(self, value: Native) -> BlockChecksums:
        """Return the checksums of a value's blocks, from its trailer, or failing that by reading all of it."""
        return self._blocks(value, value.length, value.length)[1]

    def require_sound(self, value: Native, checksums: BlockChecksums, start: int, data: Bytes) -> None:
        """Raise unless `data`, which is some whole blocks of a value from `start` on, matches their checksums."""
        if not checksums.match(start, data):
            raise self.damaged_chunk(value.object, value.offset)

    def _blocks(self, value: Native, start: int, stop: int) -> tuple[Bytes, BlockChecksums]:
        """Return a range of a value, unchecked, and the checksums of all its blocks.

        A range at the value's end, as a shard's index usually is, comes in one request with the trailer.
        """
        read = partial(self._range, self._chunk_scans, value.object, value.offset + start, stop - start)
        known = self._block_checksums.peek(value)
        if value.length <= blocks.ONE_BLOCK_BYTES:
            known = BlockChecksums.of_one_block(value.length, value.checksum)
        if known is None and value.object in self.unsent:
            known = self._checksums_from_whole(value)
        if known is not None:
            return read() if start < stop else b"", known

        # An object may end with the value, and no storage gives a range that begins after its end.
        tail = min(start if stop == value.length else value.length, value.length - 1)
        tail_bytes = value.length - tail + blocks.trailer_bytes(value.length)
        requests = [partial(self.storage.read, value.object, value.offset + tail, tail_bytes)]
        ending, *others = self.storage.map(operator.call, requests if stop == value.length else [*requests, read])
        if len(ending) < value.length - tail:
            raise envelope.damaged(
                self.storage.url_of(value.object), f"it ends before byte {value.offset + value.length}"
            )
        if checksums := BlockChecksums.from_trailer(ending[value.length - tail :], value.length, value.checksum):
            self._block_checksums.put(value, checksums, len(checksums.checksums))
        else:
            checksums = self._checksums_from_whole(value)
        return others[0] if others else ending[start - tail : stop - tail], checksums

    def _checksums_from_whole(self, value: Native) -> BlockChecksums:
        """Work out the checksums of a value's blocks by reading all of it. Threads that need them share one reading.

        Without a trailer, only the whole value can vouch for a part.
        """
        piece_bytes = max(blocks.LARGE_BYTES, blocks.block_bytes(value.length))

        def piece(start: int) -> Bytes:
            return self.range(value.object, value.offset + start, value.offset + min(start + piece_bytes, value.length))

        def load() -> tuple[BlockChecksums, int]:
            pieces = self.storage.map(piece, range(0, value.length, piece_bytes), _PIECES_AT_ONCE)
            if (found := BlockChecksums.from_value(pieces, value.length, value.checksum)) is None:
                raise self.damaged_chunk(value.object, value.offset)
            return found, len(found.checksums)

        return self._block_checksums.get(value, load)

    def range(self, name: str, start: int, stop: int, *, read_ahead: bool = False) -> Bytes:
        """Return these bytes of an object, without comparing a checksum. Raise if it ends first."""
        return self._range(self._chunk_scans if read_ahead else None, name, start, stop - start)

    def damaged_chunk(self, name: str, offset: int) -> TxstoreError:
        """Build the error for a chunk that fails its checksum, and drop what was read ahead of its object."""
        self._chunk_scans.forget(name)
        return envelope.damaged(self.storage.url_of(name), f"the chunk at offset {offset} does not match its checksum")

    def expect(self, values: Iterable[Native]) -> None:
        """Begin to fetch a few small values that `chunk` will soon be asked for. They replace any expected before."""
        fetch = partial(self._range, None)
        start = self.storage.runtime.start
        self._expected = {each: start(partial(fetch, each.object, each.offset, each.length)) for each in values}

    def _checked(self, value: Native, data: Bytes) -> Bytes:
        if envelope.checksum(data) != value.checksum:
            raise self.damaged_chunk(value.object, value.offset)
        return data

    @property
    def caches(self) -> list[Cache[Any]]:
        scans = [each.cache for each in (self._chunk_scans, self._page_scans) if each]
        return [self._pages, self._short_lived, self._block_checksums, *scans]

    def rows_of(self, spans: Sequence[Span]) -> Iterator[Rows]:
        """Yield the rows of each leaf span.

        Remote pages are fetched together, with one request for those that adjoin.
        """
        for start in range(0, len(spans), _PAGES_AT_ONCE):
            batch = spans[start : start + _PAGES_AT_ONCE]
            links = [span.link for span in batch if self.is_slow_to_get(span.link, Kind.ROWS)]
            groups = _adjoining([link for link in links if isinstance(link, Pointer)])
            fetched = dict(itertools.chain.from_iterable(self.storage.map(self._fetch_pages, groups)))
            yield from (self.rows(span, fetched) for span in batch)

    def _fetch_pages(self, pages: Sequence[Pointer]) -> list[tuple[Pointer, Bytes]]:
        shelf = self.shelf(pages[0].object, in_memory=False)
        if shelf and None not in shelf.find([(each.offset, each.length) for each in pages]):
            return []
        start = pages[0].offset
        data = self.range(pages[0].object, start, pages[-1].offset + pages[-1].length)
        return [(each, data[each.offset - start :][: each.length]) for each in pages]

    def rows(self, span: Span, fetched: Mapping[Pointer, Bytes] | None = None) -> Rows:
        """Return the rows of a span of height 0. `fetched` may hold the bytes of its page already."""
        latest = self._latest_rows
        if latest and latest[0] is span:
            return latest[1]
        if isinstance(span.link, Listed):
            return Rows.of_values(span.link.as_dict())
        rows = self._page(span.link, Kind.ROWS, _decode_rows, fetched)
        if (rows.coords(0), rows.coords(-1)) != (span.first, span.last):
            raise envelope.damaged(self.describe(span.link), "a page of rows does not fit its pointer")
        self._latest_rows = span, rows
        return rows

    def record(self, link: Link, kind: Kind, record_type: Any) -> Any:
        """Return the record in a page. It is cached and shared, so the caller must not change it."""
        return self._page(link, kind, partial(_decode_record, kind, record_type))

    def is_slow_to_get(self, link: Link | Listed, kind: Kind) -> bool:
        """Say whether a page would take a remote request, so that it pays to fetch it alongside others."""
        return self.storage.remote and isinstance(link, Pointer) and self._cached(link, kind) is None

    def published_roots(self, stage: str) -> Roots:
        """Return the roots of the tree that a session has stored as the base of a stage."""
        name = names.stage_base(stage)
        roots: Roots = self._short_lived.get(
            name, lambda: _decode_record(Kind.TREE, Roots, self.storage.read(name), self.storage.url_of(name))
        )
        return roots

    def snapshot(self, ref: Ref) -> Snapshot:
        name = names.snapshot(ref.id, ref.birth)

        def load() -> tuple[Snapshot, int]:
            where = self.storage.url_of(name)
            snapshot, size = _decode_record(Kind.SNAPSHOT, Snapshot, self.storage.read(name), where)
            if snapshot.id != ref.id:
                raise envelope.damaged(where, f"it is a copy of snapshot {snapshot.id}")
            return snapshot, size

        found: Snapshot = self._short_lived.get(name, load)
        return found

    def remember(self, key: str | tuple[Kind, Pointer], record: object, data: bytes) -> None:
        """Cache a snapshot or page that has just been written, as the next commit will start from it."""
        self._short_lived.put(key, record, envelope.decoded_size(data) * _MEMORY_PER_DECODED_BYTE)

    def describe(self, link: Link | Listed) -> str:
        """Say where a page is, for an error message."""
        return self.storage.url_of(link.object) if isinstance(link, Pointer) else f"A page within {self.storage.url}"

    def _cached(self, link: Link, kind: Kind) -> Any:
        return self._pages.peek((kind, link)) or self._short_lived.peek((kind, link))

    def _page(
        self,
        link: Link,
        kind: Kind,
        decode: Callable[[Bytes, str], tuple[T, int]],
        fetched: Mapping[Pointer, Bytes] | None = None,
    ) -> T:
        """Return a decoded page, from the cache if it is there.

        `decode` also gives the memory that the result takes.
        """
        found: T | None = self._cached(link, kind)
        if found is not None:
            return found
        if isinstance(link, bytes):
            item, size = decode(link, self.describe(link))
            self._short_lived.put((kind, link), item, size)
            return item

        def load() -> tuple[T, int]:
            if link.length > 2 * envelope.MAX_DECODED_BYTES:
                raise envelope.damaged(self.describe(link), "a pointer into it is too long")
            extent, shelf = (link.offset, link.length), self.shelf(link.object, in_memory=False)
            kept = shelf.find([extent])[0] if shelf else None
            data = kept or (fetched and fetched.get(link)) or self._range(self._page_scans, link.object, *extent)
            if envelope.checksum_of(data) != link.checksum:
                raise envelope.damaged(self.describe(link), f"the page at offset {link.offset} is not the one expected")
            decoded = decode(data, self.describe(link))
            if shelf and not kept:
                shelf.keep([extent], [data])
            return decoded

        loaded: T = self._pages.get((kind, link), load)
        return loaded

    def _range(self, scans: ReadAhead[str] | None, name: str, offset: int, length: int) -> Bytes:
        """Read exactly a range of an object: from memory if it is unsent, and otherwise through `scans` if given."""
        if self.unsent and (unsent := self.unsent.get(name)) is not None:
            return bytes(unsent.data[offset : offset + length])
        data = (scans or self.storage).read(name, offset, length)
        if len(data) != length:
            raise envelope.damaged(self.storage.url_of(name), f"it ends before byte {offset + length}")
        return data


def _adjoining(pages: Iterable[Pointer]) -> list[list[Pointer]]:
    """Group pages, in the order given, so that each in a group begins where the one before it ends."""
    groups: list[list[Pointer]] = []
    for each in pages:
        last = groups[-1][-1] if groups else None
        if last and (last.object, last.offset + last.length) == (each.object, each.offset):
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups


def _decode_rows(data: Bytes, where: str) -> tuple[Rows, int]:
    rows = page.decode(data, where)
    return rows, rows.table.nbytes + envelope.decoded_size(data) + _MEMORY_PER_PLACE * len(rows.places)


def _decode_record(kind: Kind, record_type: Any, data: Bytes, where: str) -> tuple[Any, int]:
    return envelope.decode(kind, record_type, data, where), envelope.decoded_size(data) * _MEMORY_PER_DECODED_BYTE
