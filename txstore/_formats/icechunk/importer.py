"""Importing one snapshot of an Icechunk repository into a session, as any other input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from txstore._api.source_access import SourceAccess
from txstore._errors import VirtualSourceError
from txstore._format.keys import join
from txstore._formats.icechunk.copier import in_batches
from txstore._formats.icechunk.refs import VIRTUAL, Refs
from txstore._formats.icechunk.repository import IceRepository
from txstore._formats.icechunk.stamps import SourceStamper
from txstore._formats.keyed.nodes import read_for_import
from txstore._formats.keyed.part import KeyedPart, import_request
from txstore._formats.keyed.rows import Chunks
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._ingest.report import ImportReport
from txstore._ingest.request import Existing
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.untrusted import reading
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import shown


def import_snapshot(
    source: Any,
    store: Any,
    *,
    rev: str = "main",
    group: str = "",
    along: str | Sequence[str] | None = None,
    existing: Existing = "error",
    allow_gaps: bool = False,
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """Import one snapshot as data. `rev` is Icechunk's name for a branch, a tag or a snapshot."""
    destination = Destination(store, group, overwrite=overwrite)
    request = import_request(destination, append_dim, allow_duplicates, along, existing, allow_gaps)
    repository = destination.session.repository
    original = IceRepository(source, storage_options, checks_sources=SourceAccess(repository).is_checked)
    nodes = original.nodes(snapshot_named(original, rev))
    arrays, stamper = [node for node in nodes.values() if node.grid is not None], SourceStamper(repository)

    def batches() -> Iterator[Chunks]:
        for node in arrays:
            for batch in in_batches(original.refs(node)):
                if len(virtual := batch.where(batch.kind == VIRTUAL)):
                    yield Chunks(node.path, _references(virtual, stamper))
                if len(stored := batch.where(batch.kind != VIRTUAL)):
                    yield Chunks(node.path, ChunkRefs.of_data(stored.axes.T, original.chunks(node, stored.axes)))

    documents = {join(path, "zarr.json"): node.document for path, node in nodes.items()}
    total = sum(len(original.refs(node)) for node in arrays)
    part = KeyedPart(
        destination,
        *read_for_import(destination, documents, original.name, 3, None),
        batches=batches,
        total=total,
        urls=UrlResolver(),
        repeats="impossible",
        progress=progress or no_progress,
    )
    return part.load(request)


def snapshot_named(original: IceRepository, rev: str) -> str:
    repository = original.repository
    with reading(f"the branch, tag or snapshot {rev!r} of {original.name}"):
        if rev in repository.list_branches():
            return str(repository.lookup_branch(rev))
        return str(repository.lookup_tag(rev) if rev in repository.list_tags() else repository.lookup_snapshot(rev).id)


def _references(virtual: Refs, stamper: SourceStamper) -> ChunkRefs:
    sources, numbers = stamper.stamps(virtual)
    if stamper.changed:  # the writer would stamp it as it is now
        raise VirtualSourceError(
            f"The source {shown(min(stamper.changed))} is missing, or has changed since Icechunk recorded it. Mend "
            "that in Icechunk, or import the whole history, which keeps such references as unreadable."
        )
    urls = [url for url, _ in sources]
    return ChunkRefs(virtual.axes.T, urls, numbers, np.array(virtual.offset), np.array(virtual.length))
