"""An immutable B-tree from strings to records, which holds a snapshot's nodes, its other values, or restamps.

A change writes new pages only on the way from the top to the keys that changed, and shares all the rest with the old
table. So both changing a table and comparing two versions of it cost as much as the change.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from txstore._format import envelope
from txstore._format.envelope import Kind
from txstore._format.records import Node, Restamp, TablePage, Value
from txstore._objects.reader import ObjectReader
from txstore._objects.writer import ObjectWriter

V = TypeVar("V")
V_co = TypeVar("V_co", covariant=True)

PAGE_TYPES: dict[Kind, Any] = {
    Kind.NODE_TABLE: TablePage[Node],
    Kind.VALUE_TABLE: TablePage[Value],
    Kind.STAMP_TABLE: TablePage[Restamp],
}

_PAGE_BYTES = 64 << 10
_PAGES_AHEAD = 32
_FEW_PAGES = 4


class SortedMapping(Protocol[V_co]):
    """What a tree needs of a table, which may be a stored `Table` or a draft's overlay on one."""

    def get(self, key: str) -> V_co | None: ...

    def items(self, prefix: str = "", start: str = "", *, ahead: bool = True) -> Iterator[tuple[str, V_co]]:
        """Yield, in order, the items whose keys begin with `prefix` and are not before `start`.

        `ahead` fetches pages before they are needed, for a caller who will go on to the end.
        """


class Table(Generic[V]):
    """A stored table, given by its top page. Lower pages are read as they are needed."""

    def __init__(self, reader: ObjectReader, kind: Kind, root: TablePage[V] | None = None) -> None:
        self._reader = reader
        self.kind = kind
        self.root: TablePage[V] = root or TablePage(0, [], [], [])
        self._last_leaf = self.root

    def get(self, key: str) -> V | None:
        page = self._last_leaf
        if not (page.keys and page.keys[0] <= key <= page.keys[-1]):
            page = self.root
        while (at := bisect.bisect_right(page.keys, key) - 1) >= 0:
            if not page.height:
                self._last_leaf = page
                return page.values[at] if page.keys[at] == key else None
            if len(page.children) <= _FEW_PAGES:  # a listing tends to follow, and would cost another round trip
                self._fetch_together(page, range(len(page.children)))
            page = self.child(page, at)
        return None

    def items(self, prefix: str = "", start: str = "", *, ahead: bool = True) -> Iterator[tuple[str, V]]:
        return self._items(self.root, prefix, max(prefix, start), None, ahead)

    def child(self, page: TablePage[V], at: int) -> TablePage[V]:
        """Read a page's child, and check that it has the height and the first key that the page says."""
        child: TablePage[V] = self._reader.record(page.children[at], self.kind, PAGE_TYPES[self.kind])
        if child.height != page.height - 1 or child.keys[:1] != [page.keys[at]]:
            raise envelope.damaged(self._reader.describe(page.children[at]), "a page does not fit its parent")
        return child

    def updated(self, changes: Mapping[str, V | None], writer: ObjectWriter) -> TablePage[V]:
        """Write a version of the table with some keys set, and those that map to None removed.

        Return its top page, which is the caller's to store. This table is unchanged.
        """
        if not changes:
            return self.root
        pages = self._update(self.root, sorted(changes), changes, writer)
        while len(pages) > 1:
            pages = _split(pages[0].height + 1, [self._store(page, writer) for page in pages])
        root = pages[0] if pages else TablePage(0, [], [], [])
        while len(root.children) == 1:
            root = self.child(root, 0)
        return root

    def differences(self, other: Table[V], prefix: str = "") -> Iterator[tuple[str, V | None, V | None]]:
        """Yield, in order, each key with a prefix whose value differs, with its value here and in `other`.

        None stands for an absent key. Pages that both tables share are not read.
        """
        sides = [[self.root], [other.root]]
        while height := max((page.height for pages in sides for page in pages), default=0):
            pointers = [{at for page in pages if page.height == height for at in page.children} for pages in sides]
            sides = [self._lower(pages, height, pointers[0] & pointers[1], prefix) for pages in sides]
        old, new = ({k: v for page in pages for k, v in zip(page.keys, page.values, strict=True)} for pages in sides)
        for key in sorted(old.keys() | new.keys()):
            if key.startswith(prefix) and old.get(key) != new.get(key):
                yield key, old.get(key), new.get(key)

    def _lower(self, pages: list[TablePage[V]], height: int, shared: set[Any], prefix: str) -> list[TablePage[V]]:
        """Replace the pages of one height by their children, except those that are shared or outside the prefix."""
        wanted = {
            page.children[at]: (page, at)
            for page in pages
            if page.height == height
            for at in range(*_within(page, prefix, prefix))
            if page.children[at] not in shared
        }
        children = self._reader.storage.map(lambda place: self.child(*place), list(wanted.values()))
        return [*(page for page in pages if page.height < height), *children]

    def _items(
        self, page: TablePage[V], prefix: str, start: str, limit: str | None, ahead: bool
    ) -> Iterator[tuple[str, V]]:
        """Yield the wanted items below a page.

        `limit` is the next page's first key, which all of these must precede.
        """
        if limit is not None and page.keys[-1] >= limit:
            raise envelope.damaged(f"A table in {self._reader.storage.url}", "its pages overlap")
        first, stop = _within(page, prefix, start)
        if not page.height:
            yield from ((page.keys[at], page.values[at]) for at in range(first, stop) if page.keys[at] >= start)
            return
        self._fetch_together(page, range(first, stop)[: _PAGES_AHEAD if ahead else 0])
        for at in range(first, stop):
            following = page.keys[at + 1] if at + 1 < len(page.keys) else limit
            yield from self._items(self.child(page, at), prefix, start, following, ahead)

    def _fetch_together(self, page: TablePage[V], wanted: range) -> None:
        """Fetch some of a page's children in parallel, if the storage is remote, so that `child` finds them cached."""
        if self._reader.storage.remote:
            slow = [at for at in wanted if self._reader.is_slow_to_get(page.children[at], self.kind)]
            list(self._reader.storage.map(lambda at: self.child(page, at), slow))

    def _update(
        self, page: TablePage[V], keys: list[str], changes: Mapping[str, V | None], writer: ObjectWriter
    ) -> list[TablePage[V]]:
        """Make the changes to some sorted keys below a page. Return the pages that replace it, not yet stored."""
        if not page.height:
            merged = dict(zip(page.keys, page.values, strict=True)) | {key: changes[key] for key in keys}
            return _split(0, [(key, merged[key]) for key in sorted(merged) if merged[key] is not None])
        entries: list[tuple[str, Any]] = []
        bounds = [0, *(bisect.bisect_left(keys, key) for key in page.keys[1:]), len(keys)]
        for at, (start, stop) in enumerate(itertools.pairwise(bounds)):
            if start == stop:
                entries.append((page.keys[at], page.children[at]))
            else:
                pages = self._update(self.child(page, at), keys[start:stop], changes, writer)
                entries += [self._store(each, writer) for each in pages]
        return _split(page.height, entries)

    def _store(self, page: TablePage[V], writer: ObjectWriter) -> tuple[str, Any]:
        """Store a page, and return the entry for it in its parent: its first key and a pointer."""
        data = envelope.encode(self.kind, page)
        pointer = writer.add_page(data)
        self._reader.remember((self.kind, pointer), page, data)
        return page.keys[0], pointer


def _within(page: TablePage[Any], prefix: str, start: str) -> tuple[int, int]:
    """Return the start and stop of a page's entries that may hold keys with a prefix, from `start` on."""
    first = max(bisect.bisect_right(page.keys, start) - 1, 0)
    return first, bisect.bisect_right(page.keys, prefix, key=lambda key: key[: len(prefix)])


def _split(height: int, entries: Sequence[tuple[str, Any]]) -> list[TablePage[Any]]:
    """Divide sorted entries into pages of about equal size.

    A huge value gets a leaf to itself, so that a change to one of its neighbours does not write it again.
    """
    sizes = [len(key) + len(msgspec.msgpack.encode(value)) for key, value in entries]
    total = sum(sizes)
    target = total / -(-total // _PAGE_BYTES) if total else 0
    groups: list[list[tuple[str, Any]]] = []
    filled = 0
    for entry, size in zip(entries, sizes, strict=True):
        full = filled >= target or size > _PAGE_BYTES
        if not groups or (full and (not height or len(groups[-1]) > 1)):
            groups.append([])
            filled = 0
        groups[-1].append(entry)
        filled += size
    columns = [([key for key, _ in group], [value for _, value in group]) for group in groups]
    return [TablePage(height, keys, [] if height else rest, rest if height else []) for keys, rest in columns]
