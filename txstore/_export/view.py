"""A session as the keys and bytes of a plain Zarr store. Exports, checkouts, the server and the fsspec URL show one.

| View | Shows |
|---|---|
| `stored` | the keys and bytes as they are |
| `v2` | Zarr v2, for GDAL and netCDF-C |
| `plain` | Zarr v3 without shards, and with codecs that every client has |

No view shows bookkeeping, or consolidated metadata that is out of date.
"""

from __future__ import annotations

import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from txstore._api.door import Item, find_item, get_documents, get_keys, list_folder, tag_of_bytes
from txstore._cache import Cache
from txstore._errors import NotFoundError, TxstoreError
from txstore._export.forms import form_in
from txstore._export.listing import Listing, is_metadata, still_there
from txstore._export.shown_chunks import ShownChunks
from txstore._format.documents import parse_object
from txstore._format.keys import (
    Coords,
    ancestors,
    chunk_splits,
    folder_prefix,
    is_bookkeeping,
    is_or_holds_bookkeeping,
    join,
    split_document,
)
from txstore._model.consolidated import CONSOLIDATED, has_summary, summary_documents, without_stale_summaries
from txstore._model.metadata import Metadata, parse_metadata
from txstore._model.untrusted import dump_json

if TYPE_CHECKING:
    from txstore._api.session import Session

ViewName = Literal["stored", "v2", "plain"]
VIEWS: tuple[str, ...] = get_args(ViewName)

CACHE_BYTES = 8 << 20
_MEMORY_PER_DOCUMENT_BYTE = 8
_KEYS_AT_ONCE = 1 << 14

_log = logging.getLogger("txstore")


@dataclass(frozen=True)
class _ShownNode:
    """A node as the view shows it, before consolidated metadata is added. `chunks` is None if they are as stored."""

    metadata: Metadata = field(default_factory=Metadata)
    documents: dict[str, bytes] = field(default_factory=dict)
    chunks: ShownChunks | None = None


class View:
    """One view of a group, or of an array. Its keys are relative to `group`.

    With `consolidated`, every group lists all that is below it. The view remembers metadata, so the session must not
    change while it is in use.
    """

    def __init__(self, session: Session, name: str = "stored", *, group: str = "", consolidated: bool = False) -> None:
        if name not in VIEWS:
            raise TxstoreError(f"There is no view {name!r}. Choose 'stored', 'v2' or 'plain'.")
        self.session, self.name, self.group = session, name, group.strip("/")
        self.listing = Listing(session, self.group)
        self._consolidated = consolidated
        self._nodes: Cache[_ShownNode] = Cache(CACHE_BYTES // 2)
        self._documents: Cache[dict[str, bytes]] = Cache(CACHE_BYTES // 2)
        if self.group and next(session.nodes(self.group), None) is None:
            raise NotFoundError(f"There is no group or array at /{self.group}. `txstore ls` shows what there is.")

    def find(self, key: str) -> Item | None:
        """Return the item at a key, or None if the view has no such key."""
        key = join(self.group, key)
        if is_metadata(key):
            path, _, name = key.rpartition("/")
            data = self._documents_of(path).get(name)
            return None if data is None else Item.of_bytes(data)
        chunks, coords = self._chunk_at(key)
        if chunks is not None:
            return None if coords is None else chunks.find(coords)
        return None if is_bookkeeping(key) else find_item(self.session, key)

    def check(self) -> int:
        """Refuse a view that cannot be exported whole, and return about how many entries it has."""
        listing = self.listing.check()
        for key in listing.metadata_keys:
            if chunks := self._node(key.rpartition("/")[0]).chunks:
                chunks.check_gaps()
        return len(listing.keys) + sum(map(listing.count_chunks, listing.layouts))

    def entries(self) -> Iterator[tuple[str, str]]:
        """Yield each key, with a tag that changes whenever its bytes may.

        Metadata comes last, and the root's last of all, so that a copy which is cut short cannot be opened.
        """
        listing, skipped = self.listing, len(folder_prefix(self.group))
        for path in listing.layouts:
            chunks = self._node(path).chunks
            yield from ((key[skipped:], tag) for key, tag in (chunks.tags() if chunks else listing.chunk_tags(path)))
        for key in listing.other_keys:
            if item := self._other(key):
                yield key[skipped:], item.tag
        folders = dict.fromkeys(key.rpartition("/")[0] for key in listing.metadata_keys)
        for path in sorted(folders, key=lambda path: -len(list(ancestors(path)))):
            for name, data in self._documents_of(path).items():
                yield join(path, name)[skipped:], tag_of_bytes(data)

    def read(self, keys: Iterable[str] | None = None) -> Iterator[tuple[str, bytes]]:
        """Yield every key with its bytes, using few requests and bounded memory.

        With `keys`, which must be in the order of `entries`, yield only those.
        """
        remaining = (key for key, _ in self.entries()) if keys is None else iter(keys)
        while batch := list(itertools.islice(remaining, _KEYS_AT_ONCE)):
            yield from still_there(zip(batch, self._read([join(self.group, key) for key in batch]), strict=True))

    def array_paths(self) -> list[str]:
        return [path[len(folder_prefix(self.group)) :] for path in self.listing.arrays]

    def children(self, folder: str) -> list[str]:
        """Return the names directly in a folder, sorted."""
        folder = join(self.group, folder)
        names = {name for name in list_folder(self.session, folder) if not is_metadata(name)}
        names = {name for name in names if not is_or_holds_bookkeeping(join(folder, name))}
        for path in (folder, *ancestors(folder)):
            if chunks := self._node(path).chunks:
                prefix = folder_prefix(folder)
                others = Listing(self.session, folder).other_keys
                keys = [*(key for key, _ in chunks.tags()), *filter(self._other, others)]
                names = {key[len(prefix) :].partition("/")[0] for key in keys if key.startswith(prefix)}
        return sorted(names | self._documents_of(folder).keys())

    def has_folder(self, folder: str) -> bool:
        """Say whether there is any key below a folder. An array's chunks, which may be millions, are not listed."""
        return bool(self._node(join(self.group, folder)).documents or self.children(folder))

    def _other(self, key: str) -> Item | None:
        """Return the item at one of the listing's other keys, or None if the view needs that name for a chunk."""
        return None if self._chunk_at(key)[0] else self.find(key[len(folder_prefix(self.group)) :])

    def _read(self, keys: list[str]) -> Iterator[bytes | None]:
        places = ((key, *self._chunk_at(key)) for key in keys)
        for (chunks, are_documents), group in itertools.groupby(places, lambda at: (at[1], is_metadata(at[0]))):
            names, _, coords = zip(*group, strict=True)
            if chunks is not None:
                yield from chunks.read(coords)
            elif are_documents:
                yield from (self._documents_of(key.rpartition("/")[0]).get(key.rpartition("/")[2]) for key in names)
            else:
                yield from (data for _, data in get_keys(self.session, names))

    def _chunk_at(self, key: str) -> tuple[ShownChunks | None, Coords | None]:
        """Return the translated array that has a key as a chunk's name, if any, and the chunk's coordinates.

        A name that only the stored array has gives no coordinates, so that it reads as absent.
        """
        for path, name in chunk_splits(key) if self.name != "stored" else ():
            if chunks := self._node(path).chunks:
                coords = chunks.layout.parse(name)
                if coords is not None or chunks.stored_layout.parse(name) is not None:
                    return chunks, coords
        return None, None

    def _node(self, path: str) -> _ShownNode:
        def load() -> tuple[_ShownNode, int]:
            node = self._shown(path, get_documents(self.session, path))
            return node, len(path) + _MEMORY_PER_DOCUMENT_BYTE * sum(map(len, node.documents.values()))

        return self._nodes.peek(path) or self._nodes.get(path, load)

    def _shown(self, path: str, documents: dict[str, bytes]) -> _ShownNode:
        stored = parse_metadata(documents)
        if stored.kind is None and self.name != "stored":
            return _ShownNode()
        form = form_in(self.name, path, stored)
        if form is None:
            return _ShownNode(stored, documents)
        documents = {name: dump_json(document) for name, document in form.documents.items()}
        shown, chunks = parse_metadata(documents), None
        if form.translation:
            assert stored.layout is not None and shown.layout is not None
            chunks = ShownChunks(self.session, path, stored.layout, shown.layout, form.translation)
        return _ShownNode(shown, documents, chunks)

    def _documents_of(self, path: str) -> dict[str, bytes]:
        def load() -> tuple[dict[str, bytes], int]:
            documents = self._with_summary(path, self._node(path))
            return documents, len(path) + sum(map(len, documents.values()))

        return self._documents.get(path, load)

    def _with_summary(self, path: str, node: _ShownNode) -> dict[str, bytes]:
        """Return a node's documents with new consolidated metadata if that is wanted, or else with any that is true."""
        if self._consolidated and node.metadata.kind == "group":
            made = summary_documents(node.metadata, self._members(path))
            return node.documents | {name: json.dumps(document).encode() for name, document in made.items()}
        own = {join(path, name): data for name, data in node.documents.items()}
        if self.name == "stored":
            own |= {key: data for key, data in get_keys(self.session, [join(path, CONSOLIDATED)]) if data is not None}
        if any(has_summary(key, parse_object(data) or {}) for key, data in own.items()):
            below = Listing(self.session, path)
            true = without_stale_summaries(dict(below.read(filter(split_document, below.keys))) | own)
            own = {key: true[key] for key in own if key in true}
        return {key.rpartition("/")[2]: data for key, data in own.items()}

    def _members(self, group: str) -> Iterator[tuple[str, Metadata]]:
        """Yield the nodes below a group that the view can show, by relative path."""
        for path, stored in Listing(self.session, group).nodes.items():
            try:
                form = form_in(self.name, path, stored)
                shown = stored if form is None else _parsed(form.documents)
            except TxstoreError as error:
                _log.warning("Left out of consolidated metadata: %s", error)
                continue
            if path != group:
                yield path[len(folder_prefix(group)) :], shown


def _parsed(documents: dict[str, Any]) -> Metadata:
    return parse_metadata({name: json.dumps(document).encode() for name, document in documents.items()})
