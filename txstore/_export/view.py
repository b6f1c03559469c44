"""A session as the keys and bytes of a plain Zarr store."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from txstore._api.door import (
    Item,
    chunk_items,
    chunk_layouts,
    find_item,
    get_documents,
    get_keys,
    is_bookkeeping,
    list_folder,
    tag_of_bytes,
)
from txstore._cache import Cache
from txstore._errors import NotFoundError, TxstoreError
from txstore._export.forms import form_in
from txstore._export.shown_chunks import ShownChunks
from txstore._format.documents import parse_object
from txstore._format.keys import Coords, Layout, ancestors, chunk_splits, folder_prefix, join, split_document
from txstore._ingest.documents import check_key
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
class _Node:
    """As the view shows it, but for consolidated metadata. `chunks` is None where those are shown as they are."""

    metadata: Metadata = field(default_factory=Metadata)
    documents: dict[str, bytes] = field(default_factory=dict)
    chunks: ShownChunks | None = None


class View:
    """Keys are relative to `group`. With `consolidated`, every group lists all that is below it.

    It remembers metadata, so the session must not change while it is in use.
    """

    def __init__(self, session: Session, name: str = "stored", *, group: str = "", consolidated: bool = False) -> None:
        if name not in VIEWS:
            raise TxstoreError(f"There is no view {name!r}. Choose 'stored', 'v2' or 'plain'.")
        self.session, self.name, self.group = session, name, group.strip("/")
        self._consolidated = consolidated
        self._nodes: Cache[_Node] = Cache(CACHE_BYTES // 2)
        self._documents: Cache[dict[str, bytes]] = Cache(CACHE_BYTES // 2)
        if self.group and next(session.nodes(self.group), None) is None:
            raise NotFoundError(f"There is no group or array at /{self.group}. `txstore ls` shows what there is.")

    def find(self, key: str) -> Item | None:
        key = join(self.group, key)
        if is_metadata(key):
            path, _, name = key.rpartition("/")
            data = self._documents_of(path).get(name)
            return None if data is None else Item.of_bytes(data)
        chunks, coords = self._chunk_at(key)
        if chunks is not None:
            return None if coords is None else chunks.find(coords)
        return None if is_bookkeeping(key) else find_item(self.session, key)

    def count(self) -> int:
        """About how many entries there are. Raises if they cannot all be exported."""
        keys = list(self.session.list_keys(folder_prefix(self.group), chunks=False))
        for key in keys:
            check_key(key)
            if is_metadata(key) and (chunks := self._node(key.rpartition("/")[0]).chunks):
                chunks.check_gaps()
        stats = map(self.session.chunk_stats, chunk_layouts(self.session, self.group))
        return len(keys) + sum(each.inline + each.native + each.virtual for each in stats)

    def entries(self) -> Iterator[tuple[str, str]]:
        """Each key, with a tag that changes whenever its bytes may. Metadata comes last, and the root's last of all."""
        skipped = len(folder_prefix(self.group))
        keys = list(self.session.list_keys(folder_prefix(self.group), chunks=False))
        folders = dict.fromkeys(key.rpartition("/")[0] for key in keys if is_metadata(key))
        for path, layout in chunk_layouts(self.session, self.group).items():
            yield from ((key[skipped:], tag) for key, tag in self._chunk_entries(path, layout))
        for key in keys:
            if not is_metadata(key) and (item := self._other(key)):
                yield key[skipped:], item.tag
        for path in sorted(folders, key=lambda path: -len(list(ancestors(path)))):
            for name, data in self._documents_of(path).items():
                yield join(path, name)[skipped:], tag_of_bytes(data)

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Some of the entries in their order, with few requests and bounded memory."""
        remaining = iter(keys)
        while batch := list(itertools.islice(remaining, _KEYS_AT_ONCE)):
            for key, data in zip(batch, self._read([join(self.group, key) for key in batch]), strict=True):
                if data is None:
                    raise TxstoreError(f"The key {key!r} was deleted during the export. Use a read-only session.")
                yield key, data

    def children(self, folder: str) -> list[str]:
        """The names directly in a folder."""
        folder = join(self.group, folder)
        names = {name for name in list_folder(self.session, folder) if not is_metadata(name)}
        names = {name for name in names if not is_bookkeeping(join(folder, f"{name}/0"))}
        for path in (folder, *ancestors(folder)):
            if chunks := self._node(path).chunks:
                prefix = folder_prefix(folder)
                others = (key for key in self.session.list_keys(prefix, chunks=False) if not is_metadata(key))
                keys = [*(key for key, _ in self._chunk_entries(path, chunks.layout)), *filter(self._other, others)]
                names = {key[len(prefix) :].partition("/")[0] for key in keys if key.startswith(prefix)}
        return sorted(names | self._documents_of(folder).keys())

    def has_folder(self, folder: str) -> bool:
        """Quicker than `children` for an array, which may have millions."""
        return bool(self._node(join(self.group, folder)).documents or self.children(folder))

    def _other(self, key: str) -> Item | None:
        """A key that is neither metadata nor a chunk is hidden if the view has a chunk of that name."""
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
        """The translated array that a key belongs to, if any. A chunk's stored name has no coordinates there."""
        for path, name in chunk_splits(key) if self.name != "stored" else ():
            if chunks := self._node(path).chunks:
                coords = chunks.layout.parse(name)
                if coords is not None or chunks.stored_layout.parse(name) is not None:
                    return chunks, coords
        return None, None

    def _chunk_entries(self, path: str, stored_layout: Layout) -> Iterator[tuple[str, str]]:
        if chunks := self._node(path).chunks:
            return ((join(path, chunks.layout.spell(coords)), tag) for coords, tag in chunks.entries())
        items = chunk_items(self.session, path)
        return ((join(path, stored_layout.spell(coords)), item.tag) for coords, item in items)

    def _node(self, path: str) -> _Node:
        def load() -> tuple[_Node, int]:
            node = self._shown(path, get_documents(self.session, path))
            return node, len(path) + _MEMORY_PER_DOCUMENT_BYTE * sum(map(len, node.documents.values()))

        return self._nodes.peek(path) or self._nodes.get(path, load)

    def _shown(self, path: str, documents: dict[str, bytes]) -> _Node:
        stored = parse_metadata(documents)
        if stored.kind is None and self.name != "stored":
            return _Node()
        form = form_in(self.name, path, stored)
        if form is None:
            return _Node(stored, documents)
        documents = {name: dump_json(document) for name, document in form.documents.items()}
        shown, chunks = parse_metadata(documents), None
        if form.translation:
            assert stored.layout is not None and shown.layout is not None
            chunks = ShownChunks(self.session, path, stored.layout, shown.layout, form.translation)
        return _Node(shown, documents, chunks)

    def _documents_of(self, path: str) -> dict[str, bytes]:
        def load() -> tuple[dict[str, bytes], int]:
            documents = self._with_summary(path, self._node(path))
            return documents, len(path) + sum(map(len, documents.values()))

        return self._documents.get(path, load)

    def _with_summary(self, path: str, node: _Node) -> dict[str, bytes]:
        if self._consolidated and node.metadata.kind == "group":
            made = summary_documents(node.metadata, self._members(path))
            return node.documents | {name: json.dumps(document).encode() for name, document in made.items()}
        own = {join(path, name): data for name, data in node.documents.items()}
        if self.name == "stored":
            own |= {key: data for key, data in get_keys(self.session, [join(path, CONSOLIDATED)]) if data is not None}
        if any(has_summary(key, parse_object(data) or {}) for key, data in own.items()):
            below = [key for key in self.session.list_keys(folder_prefix(path), chunks=False) if split_document(key)]
            true = without_stale_summaries({key: data or b"" for key, data in get_keys(self.session, below)} | own)
            own = {key: true[key] for key in own if key in true}
        return {key.rpartition("/")[2]: data for key, data in own.items()}

    def _members(self, group: str) -> Iterator[tuple[str, Metadata]]:
        """The nodes below a group that the view can show, by relative path."""
        for node in self.session.nodes(group):
            stored = Metadata(node.kind, node.zarr_format, node.metadata, node.attributes)
            with _logging_errors():
                form = form_in(self.name, node.path, stored)
                if node.path != group:
                    yield node.path[len(folder_prefix(group)) :], stored if form is None else _parsed(form.documents)


def is_metadata(key: str) -> bool:
    return split_document(key) is not None or key.rpartition("/")[2] == CONSOLIDATED


def _parsed(documents: dict[str, Any]) -> Metadata:
    return parse_metadata({name: json.dumps(document).encode() for name, document in documents.items()})


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except TxstoreError as error:
        _log.warning("Left out of consolidated metadata: %s", error)
