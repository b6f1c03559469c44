"""What a session holds, in the shapes that the exports need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from txstore._api.door import get_keys, is_bookkeeping
from txstore._errors import TxstoreError
from txstore._format.keys import split_document
from txstore._ingest.documents import check_key
from txstore._model.consolidated import CONSOLIDATED, without_stale_summaries
from txstore._model.metadata import Metadata
from txstore._storage.input_files import in_batches
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.session import Session


class Contents:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.nodes = {
            node.path: Metadata(node.kind, node.zarr_format, node.metadata, node.attributes) for node in session.nodes()
        }
        self.arrays = {path: node for path, node in self.nodes.items() if node.kind == "array"}
        keys = [key for key in session.list_keys(chunks=False) if not is_bookkeeping(key)]
        require_contents(session)
        for key in keys:
            check_key(key)
        is_metadata = {key: split_document(key) is not None or key.endswith(CONSOLIDATED) for key in keys}
        self.other_keys = [key for key in keys if not is_metadata[key]]
        self.documents = without_stale_summaries(dict(self.read(key for key in keys if is_metadata[key])))

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        for key, data in get_keys(self.session, keys):
            if data is None:
                raise TxstoreError(f"The key {key!r} was deleted during the export. Export from a read-only session.")
            yield key, data

    def count_chunks(self, path: str) -> int:
        stats = self.session.chunk_stats(path)
        return int(stats.inline + stats.native + stats.virtual)

    def references(self, path: str, embed: bool) -> Iterator[pa.RecordBatch]:
        """An array's `key, coords, path, offset, size, raw`. Native chunks refer to the repository, or are embedded."""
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


def require_contents(session: Session) -> None:
    if next(session.list_keys(chunks=False), None) is None:
        raise TxstoreError("There is nothing to export: the snapshot is empty. Check the branch or revision.")
