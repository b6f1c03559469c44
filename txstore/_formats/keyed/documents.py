"""Picks out the metadata documents where those are rows like any other, as in JSON reference sets and tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._api.door import get_key, scratch_copy
from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES
from txstore._format.rows import Mask
from txstore._formats.keyed.part import Repeats, write_row
from txstore._formats.keyed.router import Router
from txstore._formats.keyed.rows import Chunks, Keyed
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.destination import Destination
from txstore._model.arrow import to_arrow, to_numpy
from txstore._model.consolidated import CONSOLIDATED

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


def _is_document(keys: pa.Array) -> Mask:
    return to_numpy(pc.match_substring_regex(keys, _DOCUMENT)).astype(bool)
