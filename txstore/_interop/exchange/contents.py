"""What a session holds, in the shapes that the exports need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from txstore._errors import TxstoreError
from txstore._format.keys import folder_prefix, split_document
from txstore._format.metadata import Metadata, canonical, parse_object
from txstore._interop.exchange.files import in_batches
from txstore._interop.exchange.nodes import CONSOLIDATED, check_key
from txstore._interop.exchange.sessions import get_keys, is_bookkeeping
from txstore._interop.metadata.v3_to_v2 import without_summary
from txstore._interop.parsing import dump_json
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
        if not keys:
            raise TxstoreError("There is nothing to export: the snapshot is empty. Check the branch or revision.")
        for key in keys:
            check_key(key)
        is_metadata = {key: split_document(key) is not None or key.endswith(CONSOLIDATED) for key in keys}
        self.other_keys = [key for key in keys if not is_metadata[key]]
        self.documents = _without_stale_summaries(dict(self.read(key for key in keys if is_metadata[key])))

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


def _without_stale_summaries(documents: dict[str, bytes]) -> dict[str, bytes]:
    """Drop consolidated metadata that later commits have overtaken. Readers would trust it over the nodes' own."""
    parsed = {key: parse_object(data) or {} for key, data in documents.items()}
    kept = dict(documents)
    for key, document in parsed.items():
        path, _, name = key.rpartition("/")
        if name != CONSOLIDATED and not (name == "zarr.json" and document.get("consolidated_metadata")):
            continue
        prefix = folder_prefix(path)
        below = {other.removeprefix(prefix): item for other, item in parsed.items() if other.startswith(prefix)}
        if name == CONSOLIDATED:
            if _digest(document) != _digest({"metadata": {k: v for k, v in below.items() if split_document(k)}}):
                del kept[key]
            continue
        nodes = {
            other.removesuffix("/zarr.json"): item for other, item in below.items() if other.endswith("/zarr.json")
        }
        if _digest(document["consolidated_metadata"]) != _digest({"metadata": nodes}):
            kept[key] = dump_json(without_summary(document))
    return kept


def _digest(summary: Any) -> str | None:
    listed = summary.get("metadata") if isinstance(summary, dict) else None
    if not isinstance(listed, dict):
        return None
    return canonical({key: without_summary(item) for key, item in listed.items() if item and isinstance(item, dict)})
