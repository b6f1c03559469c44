"""What the sources that list their keys have in common: JSON reference sets and manifests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._api.door import get_key, scratch_copy
from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, ancestors
from txstore._format.rows import Ints, Mask
from txstore._formats.keyed.nodes import InputNode, InputNodes, arrays_of
from txstore._formats.keyed.part import Repeats, chunk_numbers, write_row
from txstore._formats.keyed.router import Router
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._model.arrow import to_arrow, to_numpy
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.metadata import Metadata

_DOCUMENT = "(^|/)(" + "|".join(name.replace(".", r"\.") for name in [*sorted(DOCUMENT_NAMES), CONSOLIDATED]) + ")$"


def collect_documents(
    batches: Iterable[Keyed], destination: Destination, urls: UrlResolver, repeats: Repeats
) -> tuple[dict[str, bytes], int]:
    """The metadata documents among the rows, and the number of other rows."""
    documents: dict[str, bytes] = {}
    others = 0
    for batch in batches:
        is_document, rows = _is_document(batch.keys), batch.rows
        others += int((~is_document).sum())
        for row in np.flatnonzero(is_document & (rows.is_stored | rows.is_reference)).tolist():
            key = batch.keys[row].as_py()
            if key.endswith(CONSOLIDATED):  # it may be stale, and the documents themselves are there
                continue
            data = rows.raw[row].as_py()
            if data is None:
                scratch = scratch_copy(destination.session)  # so that the reader's allow-list and credentials apply
                write_row(scratch, "document", rows, row, urls)
                data = get_key(scratch, "document")
            if repeats == "refused" and documents.get(key, data) != data:
                raise TxstoreError(f"The key {key!r} is given more than once. Keep one row for each key.")
            documents[key] = data
    return documents, others


def route_chunks(batches: Iterable[Keyed], router: Router) -> Iterator[Chunks | Keyed]:
    for batch in batches:
        others = ~_is_document(batch.keys)
        yield from router.route(Keyed(batch.keys.take(to_arrow(np.flatnonzero(others))), batch.rows.where(others)))


def existing_arrays(destination: Destination, nodes: InputNodes) -> dict[str, InputNode]:
    """The arrays already in the destination that the input does not describe. A manifest may add chunks to them."""
    found = {}
    arrays = {node.path for node in arrays_of(nodes)}
    groups = {above for path in nodes for above in ancestors(path)}
    for info in destination.session.nodes(destination.group):
        path = info.path.removeprefix(destination.group).strip("/")
        # An array that the input brings replaces what is below it, and any node of the input's an array above it.
        if arrays.intersection(ancestors(path)) or path in groups:
            continue
        metadata = Metadata(info.kind, info.zarr_format, info.metadata, info.attributes)
        if path not in nodes and metadata.layout is not None and metadata.grid_shape is not None:
            found[path] = InputNode(path, metadata, {})
    return found


def sparing_chunks(
    batches: Iterable[Chunks | Keyed], arrays: InputNodes, destination: Destination
) -> Iterator[Chunks | Keyed]:
    """Pass the batches on, refusing any that would replace a chunk which one of `arrays` had before."""
    before: dict[str, Ints] = {}
    for batch in batches:
        if isinstance(batch, Chunks) and batch.array in arrays and not destination.overwrite:
            path, grid = destination.path(batch.array), arrays[batch.array].grid
            if path not in before:
                stored = [coordinates_of(part, len(grid)) for part in destination.session.references(path)]
                before[path] = np.concatenate([np.empty(0, np.int64), *(chunk_numbers(part, grid) for part in stored)])
            coords = batch.coords[batch.rows.is_stored | batch.rows.is_reference]
            if (taken := np.isin(chunk_numbers(coords, grid), before[path])).any():
                chunk = tuple(coords[taken][0].tolist())
                destination.refuse_unless_overwriting(f"The array {path!r} already has the chunk {chunk}")
        yield batch


def coordinates_of(references: pa.RecordBatch, rank: int) -> Ints:
    return to_numpy(references["coords"].flatten()).reshape(len(references), rank)


def _is_document(keys: pa.Array) -> Mask:
    return to_numpy(pc.match_substring_regex(keys, _DOCUMENT)).astype(bool)
