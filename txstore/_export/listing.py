"""What a snapshot stores, listed for copying.

Every key is *metadata*, a *chunk*, *bookkeeping*, or an *other key*, such as a README. Chunks may number millions, so
they are counted and streamed, an array at a time. The rest is small enough to hold.

A *tag* stands for a value's bytes without reading them, and is how a snapshot is compared with a copy. See `Item.tag`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from txstore._api.door import chunk_items, chunk_layouts, get_keys
from txstore._api.source_access import require_sources_unchanged
from txstore._errors import TxstoreError
from txstore._format.keys import Layout, folder_prefix, is_bookkeeping, join, split_document
from txstore._model.consolidated import CONSOLIDATED, without_stale_summaries
from txstore._model.metadata import Metadata
from txstore._model.untrusted import require_plain_path
from txstore._storage.input_files import in_batches
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.session import Session


class Listing:
    """What a session has at and below a group. Keys and paths are whole, and not relative to the group.

    Each part is listed when it is first asked for and then remembered, so the session must not change meanwhile.
    """

    def __init__(self, session: Session, group: str = "") -> None:
        self.session, self.group = session, group

    def check(self) -> Listing:
        """Refuse a snapshot that is empty, or has a key that could not be a file's name. Call it before any output."""
        if not self.keys:
            raise TxstoreError("There is nothing to export: the snapshot is empty. Check the branch or revision.")
        for key in self.keys:
            require_plain_path(key)
        return self

    def check_for_references(self) -> Listing:
        """Do as `check` does, and refuse sources that have changed, since other readers of references would not."""
        require_sources_unchanged(self.check().session)
        return self

    # Nodes and keys

    @cached_property
    def nodes(self) -> dict[str, Metadata]:
        """The groups and arrays, each after its parent."""
        found = self.session.nodes(self.group)
        return {node.path: Metadata(node.kind, node.zarr_format, node.metadata, node.attributes) for node in found}

    @cached_property
    def arrays(self) -> dict[str, Metadata]:
        return {path: node for path, node in self.nodes.items() if node.kind == "array"}

    @cached_property
    def keys(self) -> list[str]:
        """Every key that is not a chunk's, bookkeeping included."""
        return list(self.session.list_keys(folder_prefix(self.group), chunks=False))

    @cached_property
    def metadata_keys(self) -> list[str]:
        return [key for key in self.keys if is_metadata(key) and not is_bookkeeping(key)]

    @cached_property
    def other_keys(self) -> list[str]:
        return [key for key in self.keys if not is_metadata(key) and not is_bookkeeping(key)]

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The bytes of the metadata keys, without any consolidated metadata that later commits have overtaken."""
        return without_stale_summaries(dict(self.read(self.metadata_keys)))

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield some of the listed keys with their bytes, in order, using few requests and bounded memory."""
        return still_there(get_keys(self.session, keys))

    # Chunks

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """How the chunk keys are spelled, for each path that can have chunks. An array that lost its metadata can."""
        return chunk_layouts(self.session, self.group)

    def count_chunks(self, path: str) -> int:
        stats = self.session.chunk_stats(path)
        return stats.inline + stats.native + stats.virtual

    def chunk_tags(self, path: str) -> Iterator[tuple[str, str]]:
        """Yield the key and the tag of each chunk at one of the paths in `layouts`. No chunk is read."""
        layout = self.layouts[path]
        return ((join(path, layout.spell(coords)), item.tag) for coords, item in chunk_items(self.session, path))

    def references(self, path: str, embed: bool) -> Iterator[pa.RecordBatch]:
        """Yield an array's chunks as the columns `key, coords, path, offset, size, raw`.

        A native chunk refers to the repository's own file. Its bytes are put in `raw` instead if `embed` is set, or if
        the repository is in memory, where no reader could follow a reference.
        """
        embed = embed or Url(self.session.repository.url).is_memory
        for batch in self.session.references(path):
            columns = {name: batch[name] for name in ("key", "coords", "path", "offset", "size", "raw")}
            columns |= {"path": batch["path"].cast(pa.string()), "raw": batch["raw"].cast(pa.large_binary())}
            plain = pa.record_batch(columns)
            native = pc.equal(batch["kind"].cast(pa.string()), "native")
            if embed and native.true_count:
                yield from self._embedding(plain, native)
            else:
                yield plain

    def _embedding(self, batch: pa.RecordBatch, native: pa.Array) -> Iterator[pa.RecordBatch]:
        stored = self.read(batch["key"].filter(native).to_pylist())
        for part, values in in_batches(next(stored)[1] if is_native else b"" for is_native in native.to_pylist()):
            columns = {name: batch[name][part] for name in batch.schema.names}
            columns["raw"] = pc.if_else(native[part], pa.array(values, pa.large_binary()), columns["raw"])
            for name in ("path", "offset", "size"):
                columns[name] = pc.if_else(native[part], pa.scalar(None, columns[name].type), columns[name])
            yield pa.record_batch(columns)


def is_metadata(key: str) -> bool:
    """Say whether a key is a node's document, or Zarr v2's consolidated metadata."""
    return split_document(key) is not None or key.rpartition("/")[2] == CONSOLIDATED


def still_there(found: Iterable[tuple[str, bytes | None]]) -> Iterator[tuple[str, bytes]]:
    """Pass on what was read of some listed keys, and raise at one that has been deleted since it was listed."""
    for key, data in found:
        if data is None:
            raise TxstoreError(f"The key {key!r} was deleted during the export. Export from a read-only session.")
        yield key, data
