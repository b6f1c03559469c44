"""Importing one snapshot of an Icechunk repository into a session, as any other input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from txstore._api.door import SourceAccess
from txstore._errors import VirtualSourceError
from txstore._format.keys import join
from txstore._formats.icechunk.copier import in_batches
from txstore._formats.icechunk.refs import VIRTUAL, Refs
from txstore._formats.icechunk.repository import IceNode, IceRepository
from txstore._formats.icechunk.stamps import Checker
from txstore._formats.keyed.part import Input, converted_nodes, import_request, load_input
from txstore._formats.keyed.rows import Chunks, InputRows
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._ingest.report import ImportReport
from txstore._ingest.request import Existing
from txstore._model.arrow import strings, to_arrow
from txstore._model.untrusted import reading
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import shown


def import_snapshot(
    source: Any,
    store: Any,
    *,
    rev: str = "main",
    group: str = "",
    along: str | None = None,
    existing: Existing = "error",
    append_dim: str | None = None,
    allow_duplicates: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> ImportReport:
    """`rev` is Icechunk's name for a branch, a tag or a snapshot."""
    destination = Destination(store, group, overwrite=overwrite)
    request = import_request(destination, append_dim, allow_duplicates, along, existing)
    repository = destination.session.repository
    original = IceRepository(source, storage_options, checks_sources=SourceAccess(repository).is_checked)
    nodes = original.nodes(snapshot_named(original, rev))
    arrays, checker = [node for node in nodes.values() if node.grid is not None], Checker(repository)

    def batches() -> Iterator[Chunks]:
        for node in arrays:
            for batch in in_batches(original.refs(node)):
                if len(virtual := batch.where(batch.kind == VIRTUAL)):
                    yield Chunks(node.path, virtual.axes.T, _references(virtual, checker))
                if len(stored := batch.where(batch.kind != VIRTUAL)):
                    yield _stored(original, node, stored)

    documents = {join(path, "zarr.json"): node.document for path, node in nodes.items()}
    total = sum(len(original.refs(node)) for node in arrays)
    given = Input(
        converted_nodes(destination, documents, original.name, 3, None), batches, total, UrlResolver(), "impossible"
    )
    return load_input(destination, request, given, progress or no_progress)


def snapshot_named(original: IceRepository, rev: str) -> str:
    repository = original.repository
    with reading(f"the branch, tag or snapshot {rev!r} of {original.name}"):
        if rev in repository.list_branches():
            return str(repository.lookup_branch(rev))
        return str(repository.lookup_tag(rev) if rev in repository.list_tags() else repository.lookup_snapshot(rev).id)


def _references(virtual: Refs, checker: Checker) -> InputRows:
    sources, numbers = checker.stamps(virtual)
    if checker.changed:  # the writer would stamp it as it is now
        raise VirtualSourceError(
            f"The source {shown(min(checker.changed))} is missing, or has changed since Icechunk recorded it. Mend "
            "that in Icechunk, or import the whole history, which keeps such references as unreadable."
        )
    paths = pa.DictionaryArray.from_arrays(
        to_arrow(numbers), strings([url for url, _ in sources]).cast(pa.large_string())
    )
    return InputRows(
        paths, np.array(virtual.offset), np.array(virtual.length), pa.nulls(len(virtual), pa.large_binary())
    )


def _stored(original: IceRepository, node: IceNode, refs: Refs) -> Chunks:
    return Chunks(node.path, refs.axes.T, InputRows.stored(original.chunks(node, refs.axes)))
