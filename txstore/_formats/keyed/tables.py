"""What the inputs share in which metadata documents are rows like any other: JSON reference sets and tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._api.door import get_key, scratch_copy
from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, Coords, ancestors
from txstore._format.rows import Ints, Mask
from txstore._formats.keyed.nodes import InputNodes, arrays_of
from txstore._formats.keyed.part import Repeats, write_row
from txstore._formats.keyed.router import Router
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._ingest.nodes import in_the_way
from txstore._model.arrow import coordinates_of, to_arrow, to_numpy
from txstore._model.chunk_refs import chunk_numbers
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.metadata import Metadata

_DOCUMENT = "(^|/)(" + "|".join(name.replace(".", r"\.") for name in [*sorted(DOCUMENT_NAMES), CONSOLIDATED]) + ")$"


def collect_documents(
    batches: Iterable[Keyed], destination: Destination, urls: UrlResolver, repeats: Repeats
) -> tuple[dict[str, bytes], int]:
    """Return the metadata documents among the rows, and the number of other rows."""
    documents: dict[str, bytes] = {}
    others = 0
    for batch in batches:
        is_document, rows = _is_document(batch.keys), batch.refs
        others += int((~is_document).sum())
        for row in np.flatnonzero(is_document & rows.is_chunk).tolist():
            key = batch.keys[row].as_py()
            if key.endswith(CONSOLIDATED):  # it may be stale, and the documents themselves are there
                continue
            if rows.has_data[row]:
                data = rows.data[row].as_py()
            else:
                scratch = scratch_copy(destination.session)  # so that the reader's allow-list and credentials apply
                write_row(scratch, "document", rows, row, urls)
                data = get_key(scratch, "document")
            if repeats == "refused" and documents.get(key, data) != data:
                raise TxstoreError(f"The key {key!r} is given more than once. Keep one row for each key.")
            documents[key] = data
    return documents, others


def route_chunks(batches: Callable[[], Iterable[Keyed]], router: Router) -> Iterator[Chunks | Keyed]:
    """Go through the rows that are not documents, and sort the chunks among them into their arrays."""
    for batch in batches():
        others = ~_is_document(batch.keys)
        yield from router.route(Keyed(batch.keys.take(to_arrow(np.flatnonzero(others))), batch.refs.where(others)))


def existing_arrays(destination: Destination, nodes: InputNodes) -> dict[str, Metadata]:
    """Return the arrays in the destination that the input does not describe. A table may add chunks to them."""
    found = {}
    arrays = set(arrays_of(nodes))
    groups = {above for path in nodes for above in ancestors(path)}
    for info in destination.session.nodes(destination.group):
        path = info.path.removeprefix(destination.group).strip("/")
        # An array that the input brings replaces what is below it, and any node of the input's an array above it.
        if arrays.intersection(ancestors(path)) or path in groups:
            continue
        metadata = Metadata(info.kind, info.zarr_format, info.metadata, info.attributes)
        if path not in nodes and metadata.layout is not None and metadata.grid_shape is not None:
            found[path] = metadata
    return found


class StoredChunks:
    """The chunks that some stored arrays had before an import. It must not replace them unless it may overwrite."""

    def __init__(self, destination: Destination, arrays: InputNodes) -> None:
        self._destination, self._arrays = destination, {} if destination.overwrite else arrays
        self._numbers: dict[str, Ints] = {}

    def spared_by(self, batches: Iterable[Chunks | Keyed]) -> Iterator[Chunks | Keyed]:
        """Pass batches on, and refuse any that would replace one of those chunks."""
        for batch in batches:
            if isinstance(batch, Chunks) and batch.array in self._arrays:
                coords, counts = batch.refs.coords[batch.refs.is_chunk], self._arrays[batch.array].chunk_counts
                path = self._destination.path(batch.array)
                if (is_taken := np.isin(chunk_numbers(coords, counts), self._numbers_in(path, counts))).any():
                    raise in_the_way(f"The array {path!r} already has the chunk {tuple(coords[is_taken][0].tolist())}")
            yield batch

    def _numbers_in(self, path: str, counts: Coords) -> Ints:
        if path not in self._numbers:
            stored = (coordinates_of(batch, len(counts)) for batch in self._destination.session.references(path))
            self._numbers[path] = np.concatenate([np.empty(0, np.int64), *(chunk_numbers(c, counts) for c in stored)])
        return self._numbers[path]


def _is_document(keys: pa.Array) -> Mask:
    return to_numpy(pc.match_substring_regex(keys, _DOCUMENT)).astype(bool)
