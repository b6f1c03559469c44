"""Importing a table of references."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from txstore._api.store import Store
from txstore._errors import TxstoreError
from txstore._formats.keyed.documents import collect_documents, route_chunks
from txstore._formats.keyed.identity import identity_of
from txstore._formats.keyed.nodes import Converted, read_nodes
from txstore._formats.keyed.part import KeyedPart, import_request
from txstore._formats.keyed.router import Router
from txstore._formats.table.reference_table import ReferenceTable
from txstore._formats.table.stored_arrays import StoredChunks, existing_arrays
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._ingest.report import ImportReport
from txstore._ingest.request import Existing
from txstore._runtime import Progress, no_progress


def import_manifest(
    source: Any,
    store: Store,
    *,
    group: str = "",
    rewrite: Mapping[str, str] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    along: str | Sequence[str] | None = None,
    existing: Existing = "error",
    allow_gaps: bool = False,
) -> ImportReport:
    """Import a table of `key, path, offset, size[, raw]` into a session's store.

    `source` is the path or URL of a Parquet or CSV file or a folder of them, or a table from Arrow, pandas, Polars or
    DuckDB. A row holds the bytes in `raw` if it has any, and otherwise refers to `size` bytes at `offset` of `path`.
    Metadata documents are rows too, and are stored as they are. Chunks may also belong to arrays that exist already.

    `group` is where to put it, `overwrite` replaces the nodes that are in the way, and `storage_options` are for
    reaching `source`. `rewrite` maps old URL prefixes to new. `along`, `existing` and `allow_gaps` put the table's
    arrays where their coordinates belong, as in `to_store`.

    Returns an ImportReport. Raises AlreadyExistsError if a node is in the way, and a TxstoreError if the source cannot
    be read or does not fit. The session is then as it was.
    """
    destination = Destination(store, group, overwrite=overwrite)
    request = import_request(destination, along=along, existing=existing, allow_gaps=allow_gaps)
    identity = identity_of(source, storage_options, rewrite) if along else None
    manifest = ReferenceTable(source, storage_options)
    destination.notes += manifest.notes
    urls = UrlResolver(manifest.base, rewrite)
    documents, total = collect_documents(manifest.batches(), destination, urls, "refused")
    if not documents and not total:
        raise TxstoreError(f"There is nothing to import: {manifest.name} has no rows.")
    nodes = read_nodes(documents, manifest.name)
    stored = {} if request.along else existing_arrays(destination, nodes)
    router, stored_chunks = Router(nodes | stored, strict=True), StoredChunks(destination, stored)
    part = KeyedPart(
        destination,
        nodes | stored,
        {path: Converted(node) for path, node in nodes.items()},
        batches=lambda: stored_chunks.spared_by(route_chunks(manifest.batches, router)),
        total=total,
        urls=urls,
        repeats="refused",
        progress=progress or no_progress,
    )
    return part.load(request, identity)
