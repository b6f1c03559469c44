"""Sets and deletes of single keys, sent to their homes in a draft."""

from __future__ import annotations

import xxhash

from txstore._draft.draft import Draft
from txstore._errors import TxstoreError
from txstore._format import keys
from txstore._format.keys import Coords, Layout
from txstore._format.metadata import parse_metadata
from txstore._format.records import Index, Inline, Node, Value
from txstore._runtime import about_to_block
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.compaction import write_values
from txstore._tree.tree import ChunkHome, chunk_keys

NODE_ID_BYTES = 8

_BUFFERED_CHUNKS = 50_000
_LARGEST_DOCUMENT_BYTES = 64 << 20
_LONGEST_KEY = 4096


def check_key(key: str) -> None:
    if not isinstance(key, str) or len(key) > _LONGEST_KEY or not keys.is_storable(key):
        raise TxstoreError(f"The key {str(key)[:200]!r} is not valid text of at most {_LONGEST_KEY} characters.")


class Workspace:
    """Chunks written one by one wait here, and join the draft as runs when they are many or it is needed whole."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._buffered: dict[str, dict[Coords, Value | None]] = {}
        self._buffered_count = 0
        self.writer = draft.writer

    @property
    def draft(self) -> Draft:
        """The draft, with every write so far in it."""
        for path in list(self._buffered):
            self._spill(path)
        return self._draft

    def find(self, key: str) -> Value | ChunkHome | None:
        """A key's value, or else where to look it up, which is safe to do while others write."""
        home = self._draft.chunk_home(key)
        if home is None:
            return self._draft.get(key)
        return self._buffered[home.path].get(home.coords, home) if home.path in self._buffered else home

    def set_bytes(self, key: str, data: Bytes) -> None:
        if keys.split_document(key):
            self.set(key, Inline(bytes(data)))
        else:
            home = self._make_room_for(key)
            self._put(key, home, self.writer.add_value(data))

    def set(self, key: str, value: Value | None) -> None:
        """Set a key, or with None delete it."""
        document = keys.split_document(key)
        if document is None:
            self._put(key, self._make_room_for(key), value)
        elif value is None or isinstance(value, Inline):
            self._set_document(*document, None if value is None else value.data)
        else:
            raise TxstoreError(f"{key} is a metadata document, which cannot be a virtual reference. Set its bytes.")

    def _make_room_for(self, key: str) -> ChunkHome | None:
        while self._buffered_count >= _BUFFERED_CHUNKS:
            self._spill(max(self._buffered, key=lambda path: len(self._buffered[path])))
        return self._draft.chunk_home(key)

    def _put(self, key: str, home: ChunkHome | None, value: Value | None) -> None:
        if home is None:
            self._draft.set_value(key, value)
        else:
            buffered = self._buffered.setdefault(home.path, {})
            self._buffered_count += home.coords not in buffered
            buffered[home.coords] = value

    def _spill(self, path: str) -> None:
        if path in self._buffered:
            about_to_block()
            self._draft.edit_node(path, written=write_values(self.writer, self._buffered[path]))
            self._buffered_count -= len(self._buffered.pop(path))
            self._drop_if_empty(path)

    def _drop_if_empty(self, path: str) -> None:
        node = self._draft.nodes.get(path)
        if node and not node.documents and not index.has_chunks(self._draft.reader, index.runs_of(node)):
            self._draft.replace_node(path, None)

    def _set_document(self, path: str, name: str, data: bytes | None) -> None:
        if data is not None and len(data) > _LARGEST_DOCUMENT_BYTES:
            raise TxstoreError(
                f"{keys.join(path, name)} has {len(data):,} bytes, and a metadata document may have "
                f"{_LARGEST_DOCUMENT_BYTES:,}. Keep large data in arrays."
            )
        node = self._draft.nodes.get(path)
        old = node.documents if node else {}
        new = {key: value for key, value in {**old, name: data}.items() if value is not None}
        if new == old:
            return
        layout = parse_metadata(new).layout
        if node and old and new and layout in (None, node.index and node.index.layout):
            self._draft.edit_node(path, new)
            return
        if node and node.index:
            about_to_block()
            self._spill(path)
            node = self._draft.nodes.get(path)
        if node and not new:
            self._draft.edit_node(path, new)
            self._drop_if_empty(path)
        elif new:
            self._create(path, new, node.index if node else None, layout)

    def _create(self, path: str, new: dict[str, bytes], old_index: Index | None, layout: Layout | None) -> None:
        if layout is None and self._draft.base.nodes.get(path) is None:
            # The same id on every branch, so that a group which each made for itself merges as one group.
            node_id = xxhash.xxh3_64_digest(path.encode())
        else:
            node_id = self.writer.runtime.random_bytes(NODE_ID_BYTES)
        if layout is None or (old_index and old_index.layout == layout):
            self._draft.replace_node(path, Node(node_id, new, old_index))
            return
        strays = self._strays(path, old_index, layout)
        enclosing = [enclosing for enclosing, _, _ in self._draft.enclosing_indexes(path)]
        if not strays and not enclosing:
            self._draft.replace_node(path, Node(node_id, new, Index(layout)))
            return
        about_to_block()
        trial = Workspace(self.draft.copy())
        for key in strays:
            trial.set(key, None)
        for outer in enclosing:  # so that we conflict with whoever adds a chunk there that would now belong here
            trial.draft.replace_node(outer, trial.draft.nodes.get(outer))
        trial.draft.replace_node(path, Node(node_id, new, Index(layout)))
        for key, value in strays.items():
            trial.set(key, value)
        self._draft = trial.draft

    def _strays(self, path: str, old_index: Index | None, layout: Layout) -> dict[str, Value]:
        """The keys whose home changes when a path gets an index of a new layout."""
        prefix = keys.folder_prefix(path)
        strays = dict(self._draft.values.items(prefix))
        for enclosing, _, _ in list(self._draft.enclosing_indexes(path)):
            self._spill(enclosing)
        for enclosing, found, leading in self._draft.enclosing_indexes(path):
            strays.update(self._chunks(enclosing, found, leading))
        strays = {key: value for key, value in strays.items() if layout.parse(key[len(prefix) :]) is not None}
        return strays | (self._chunks(path, old_index, ()) if old_index else {})

    def _chunks(self, path: str, found: Index, leading: Coords) -> dict[str, Value]:
        return {
            key: value
            for rows in index.scan(self._draft.reader, found.runs, leading)
            for row, key in enumerate(chunk_keys(path, found, rows))
            if (value := rows.value(row)) is not None
        }
