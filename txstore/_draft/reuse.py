"""Stores chunks, but keeps the base's value where that has the same bytes at the same key.

So a tool that saves a whole object again takes little more space. A chunk that is kept counts as written all the same.
It is safe from collection, as every commit borrows its base. It is read first, so that writing a damaged chunk again
mends it.

Reuse only saves space, so a look at the base that fails, or would hold up a small commit, finds nothing.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from txstore._draft.draft import Draft
from txstore._errors import CorruptionError, StorageError
from txstore._format.blocks import ONE_BLOCK_BYTES
from txstore._format.envelope import checksum
from txstore._format.records import Index, Inline, Native, Node, Value
from txstore._format.rows import Ints, Rows, sort_keys
from txstore._objects.writer import INLINE_CHUNK_BYTES, PACK_BYTES
from txstore._runtime import WouldBlock, from_memory
from txstore._storage.base import Bytes
from txstore._tree import index

T = TypeVar("T")

_SMALL_COMMIT_CHUNKS = 16


def stored_value(draft: Draft, key: str, data: Bytes) -> Native | None:
    """Return the base's native value at a key if it is these bytes and is intact, or else None. Nothing is changed."""
    if len(data) <= INLINE_CHUNK_BYTES:
        return None
    return _look(draft, [len(data)], lambda: _if_sound(draft, key, _if_equal(_native_at(draft, key), data)))


def stored_instead(draft: Draft, key: str, value: Value | None) -> Value | None:
    """Given a value that has been uploaded already, return the base's equal one if there is one, or else the value.

    If the base's is used, collection frees the upload.
    """
    if not isinstance(value, Native):
        return value

    def look() -> Native | None:
        old = _native_at(draft, key)
        is_equal = old and (old.length, old.checksum) == (value.length, value.checksum)
        return _if_sound(draft, key, old if is_equal else None)

    return _look(draft, [value.length], look) or value


def stored_chunks(draft: Draft, path: str, axes: Ints, data: Sequence[Bytes | None]) -> dict[int, Native]:
    """Find the chunks of one array that the base has already. Return the base's values, by their numbers in `data`."""

    def look() -> dict[int, Native]:
        old, new = draft.base.nodes.get(path), draft.nodes.get(path)
        if not (old and old.index and new and new.index and old.index.layout == new.index.layout):
            return {}
        if not _has_native(old.index):
            return {}
        order = np.argsort(sort_keys(axes)[0])
        rows = index.take(draft.reader, old.index.runs, axes[:, order])
        alike = np.flatnonzero((rows.length == lengths[order]) & (rows.length > INLINE_CHUNK_BYTES))
        pairs = zip(alike.tolist(), order[alike].tolist(), strict=True)
        equal = {number: same for row, number in pairs if (same := _if_equal(rows.value(row), data[number]))}
        is_sound = partial(draft.writer.inspector.is_sound, is_shard=has_shards(draft.nodes.get(path)))
        verdicts = draft.reader.storage.map(is_sound, list(equal.values()))
        return dict(itertools.compress(equal.items(), verdicts))

    lengths = np.array([len(each or b"") for each in data], np.int64)
    native = lengths[lengths > INLINE_CHUNK_BYTES].tolist()
    return (_look(draft, native, look) if native else None) or {}


def add_value(draft: Draft, key: str, data: Bytes) -> Inline | Native:
    """Return the base's value at a key if that can be reused, and otherwise store the bytes. The key is not set."""
    return stored_value(draft, key, data) or draft.writer.add_value(data, is_shard=is_shard(draft, key, len(data)))


def has_shards(node: Node | None) -> bool:
    """Guess whether an array is sharded, without parsing its metadata.

    A wrong "yes" costs a few bytes for each chunk, and nothing else.
    """
    return node is not None and b"sharding_indexed" in node.documents.get("zarr.json", b"")


def is_shard(draft: Draft, key: str, length: int) -> bool:
    """Say whether to store a value as a shard.

    A small one never is, as it needs no trailer, so its array is not looked up.
    """
    home = draft.chunk_home(key) if length > ONE_BLOCK_BYTES else None
    return home is not None and has_shards(draft.nodes.get(home.path))


def add_chunks(draft: Draft, path: str, axes: Ints, data: Sequence[Bytes | None]) -> Rows:
    """Store or reuse chunks of an array, and return their rows, sorted. None becomes a tombstone. No key is set."""
    stored = stored_chunks(draft, path, axes, data)
    parts = [Rows.of_values({tuple(axes[:, at].tolist()): value for at, value in stored.items()})] if stored else []
    others = [at for at in range(len(data)) if at not in stored]
    added = draft.writer.add_values(
        axes[:, others], [data[at] for at in others], are_shards=has_shards(draft.nodes.get(path))
    )
    return Rows.join([*parts, added]).in_order()


def _look(draft: Draft, lengths: Sequence[int], look: Callable[[], T]) -> T | None:
    """Run a look at the base for chunks of these lengths, and return its result, or None if it fails.

    While a commit to remote storage is small, the look may use only what is in memory, and gives None if it needs more.
    """
    writer = draft.writer
    chunks, size = writer.chunks_added + len(lengths), writer.bytes_added + sum(lengths)
    is_small = chunks <= _SMALL_COMMIT_CHUNKS and size <= PACK_BYTES
    with contextlib.suppress(CorruptionError, StorageError):
        if not (is_small and draft.reader.storage.remote):
            return look()
        with contextlib.suppress(WouldBlock):
            return from_memory(look)
    return None


def _native_at(draft: Draft, key: str) -> Native | None:
    """Return the base's value at a key if it is native, and otherwise None."""
    if home := draft.base.chunk_home(key):
        found = home.look_up(draft.base.reader) if _has_native(home.index) else None
    else:
        found = draft.base.values.get(key)
    return found if isinstance(found, Native) else None


def _has_native(found: Index) -> bool:
    """Say whether an index has any native row, hidden ones included. The totals tell, so no page is read."""
    return any(span.totals.native for run in found.runs for span in run)


def _if_equal(old: Value | None, data: Bytes | None) -> Native | None:
    if data is None or not isinstance(old, Native):
        return None
    return old if old.length == len(data) and old.checksum == checksum(data) else None


def _if_sound(draft: Draft, key: str, old: Native | None) -> Native | None:
    return old if old and draft.writer.inspector.is_sound(old, is_shard=is_shard(draft, key, old.length)) else None
