"""Sets and deletes single keys in a draft, by sending each to its home: a node, an index or the table of values.

A document can change where other keys belong. Zarr may write an array's chunks before its metadata, or delete the
metadata first. So when a document gives an array an index, or another layout, the keys concerned move to their new
homes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import xxhash

from txstore._draft import reuse
from txstore._draft.draft import Draft
from txstore._errors import TxstoreError
from txstore._format import keys
from txstore._format.keys import Coords, Layout
from txstore._format.records import Index, Inline, Node, Value
from txstore._format.rows import Ints
from txstore._model.metadata import parse_metadata
from txstore._storage.base import Bytes
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.tree import ChunkHome, chunk_keys

NODE_ID_BYTES = 8

_LARGEST_DOCUMENT_BYTES = 64 << 20
_LONGEST_KEY = 4096
_FEW_CHUNKS = 256

Change = Callable[[], None]


def check_key(key: str) -> None:
    if not isinstance(key, str) or len(key) > _LONGEST_KEY or not keys.is_storable(key):
        raise TxstoreError(f"The key {str(key)[:200]!r} is not valid text of at most {_LONGEST_KEY} characters.")


def set_bytes(draft: Draft, key: str, data: Bytes | None) -> None:
    """Store bytes and set a key to them, or with None delete the key."""
    if data is None:
        set_value(draft, key, None)
    elif keys.split_document(key):
        set_value(draft, key, Inline(bytes(data)))
    else:
        set_value(draft, key, reuse.add_value(draft, key, data))


def set_value(draft: Draft, key: str, value: Value | None) -> None:
    """Set a key to a value that is stored already or virtual, or with None delete it. A document must be inline."""
    document = keys.split_document(key)
    if document is None:
        draft.make_room()
        _put(draft, key, draft.chunk_home(key), value)
    elif value is None or isinstance(value, Inline):
        _set_document(draft, *document, None if value is None else value.data)
    else:
        raise TxstoreError(f"{key} is a metadata document, which cannot be a virtual reference. Set its bytes.")


def set_chunks(draft: Draft, path: str, axes: Ints, data: Sequence[Bytes | None]) -> None:
    """Set chunks of an array that the draft has, or with None delete them."""
    if len(data) > _FEW_CHUNKS:
        draft.spill(path)
        draft.edit_node(path, written=write_run(draft.writer, [reuse.add_chunks(draft, path, axes, data)]))
        return
    draft.make_room()
    stored = reuse.stored_chunks(draft, path, axes, data)
    add = partial(draft.writer.add_value, is_shard=reuse.has_shards(draft.nodes.get(path)))
    values = [None if each is None else stored.get(at) or add(each) for at, each in enumerate(data)]
    draft.set_chunks(path, dict(zip(map(tuple, axes.T.tolist()), values, strict=True)))


def plan_in_memory(draft: Draft, key: str, data: Bytes | None) -> Change | None:
    """Return a step that does what `set_bytes` would and makes no request, or None if there is no such step.

    Planning it changes nothing, so it can be tried `from_memory`.
    """
    if document := keys.split_document(key):
        path, name = document
        return _plan_documents(draft, path, _documents_with(draft, path, name, None if data is None else bytes(data)))
    if draft.is_buffer_full or not draft.writer.has_room_for(len(data or b"")):
        return None
    home = draft.chunk_home(key)
    if data is None:
        return lambda: _put(draft, key, home, None)
    stored, is_shard = reuse.stored_value(draft, key, data), reuse.is_shard(draft, key, len(data))
    return lambda: _put(draft, key, home, stored or draft.writer.add_value(data, is_shard=is_shard))


def _put(draft: Draft, key: str, home: ChunkHome | None, value: Value | None) -> None:
    if home is None:
        draft.set_value(key, value)
    else:
        draft.set_chunks(home.path, {home.coords: value})


def _documents_with(draft: Draft, path: str, name: str, data: bytes | None) -> dict[str, bytes]:
    """Return a node's documents as they would be with one set, or with None deleted. Refuse one that is too large."""
    if data is not None and len(data) > _LARGEST_DOCUMENT_BYTES:
        raise TxstoreError(
            f"{keys.join(path, name)} has {len(data):,} bytes, and a metadata document may have "
            f"{_LARGEST_DOCUMENT_BYTES:,}. Keep large data in arrays."
        )
    node = draft.nodes.get(path)
    old = node.documents if node else {}
    return {key: value for key, value in {**old, name: data}.items() if value is not None}


def _plan_documents(draft: Draft, path: str, new: dict[str, bytes]) -> Change | None:
    """Return the step that gives a node these documents, or None if chunks would have to be looked at first."""
    node = draft.nodes.get(path)
    if new == (node.documents if node else {}):
        return lambda: None
    layout = parse_metadata(new).layout
    if node and node.documents and new and layout == (node.index and node.index.layout):
        return partial(draft.edit_node, path, new)
    if node and node.index:
        return None
    if not new:
        return partial(draft.replace_node, path, None)
    if layout and (any(draft.enclosing_indexes(path)) or _loose_chunks(draft, path, layout)):
        return None
    created = Node(_new_id(draft, path, layout), new, Index(layout) if layout else None)
    return partial(draft.replace_node, path, created)


def _set_document(draft: Draft, path: str, name: str, data: bytes | None) -> None:
    """Set or delete one of a node's documents, and create, replace or remove the node and its index to suit."""
    new = _documents_with(draft, path, name, data)
    if step := _plan_documents(draft, path, new):
        step()
        return
    draft.spill(path)
    node, layout = draft.nodes.get(path), parse_metadata(new).layout
    old_index = node.index if node else None
    if layout and layout != (old_index and old_index.layout):
        draft.at_once(partial(_index_anew, path=path, node=Node(_new_id(draft, path, layout), new, Index(layout))))
    elif new and not (node and node.documents):  # its chunks, if it has any, are waiting in its index
        draft.replace_node(path, Node(_new_id(draft, path, layout), new, old_index))
    elif node:
        draft.edit_node(path, new)
    draft.drop_unused_index(path)


def _new_id(draft: Draft, path: str, layout: Layout | None) -> bytes:
    """Choose a new node's id. It is random, unless there is no `layout` and the base has no node at the path."""
    if layout is None and draft.base.nodes.get(path) is None:
        # The same id on every branch, so that a group which each made for itself merges as one group.
        return xxhash.xxh3_64_digest(path.encode())
    return draft.writer.runtime.random_bytes(NODE_ID_BYTES)


def _index_anew(draft: Draft, path: str, node: Node) -> None:
    """Put in place an array with an index of a new layout, and rehome the keys whose home that changes."""
    assert node.index is not None
    layout, prefix, old = node.index.layout, keys.folder_prefix(path), draft.nodes.get(path)
    enclosing = list(draft.enclosing_indexes(path))
    moving = _loose_chunks(draft, path, layout)
    for outer, found, leading in enclosing:
        chunks = _chunks(draft, outer, found, leading)
        moving |= {key: value for key, value in chunks.items() if layout.parse(key[len(prefix) :]) is not None}
    if old and old.index:
        moving |= _chunks(draft, path, old.index, ())

    for key in moving:
        set_value(draft, key, None)
    draft.spill()
    for outer, _, _ in enclosing:  # so that we conflict with whoever adds a chunk there that would now belong here
        draft.replace_node(outer, draft.nodes.get(outer))
    draft.replace_node(path, node)
    for key, value in moving.items():
        set_value(draft, key, value)


def _loose_chunks(draft: Draft, path: str, layout: Layout) -> dict[str, Value]:
    """Return the keys in the table of values that an array at a path would spell as its chunks, with their values."""
    prefix = keys.folder_prefix(path)
    return {key: value for key, value in draft.values.items(prefix) if layout.parse(key[len(prefix) :]) is not None}


def _chunks(draft: Draft, path: str, found: Index, leading: Coords) -> dict[str, Value]:
    """Return by key the chunks of an index whose coordinates begin with `leading`."""
    return {
        key: value
        for rows in index.scan(draft.reader, found.runs, leading)
        for row, key in enumerate(chunk_keys(path, found, rows))
        if (value := rows.value(row)) is not None
    }
