"""Where an array's chunks are, as Arrow record batches."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._draft.restructure import indexed_array
from txstore._format import keys
from txstore._format.keys import Layout
from txstore._format.records import Source
from txstore._format.rows import INLINE, NATIVE, Place, Rows
from txstore._session.reader import Reader
from txstore._storage.urls import Url
from txstore._tree import index
from txstore._tree.connection import Connection

_KIND_NAMES = ["inline", "native", "virtual"]
_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "coords": pa.list_(pa.int64()),
        "kind": pa.string(),
        "path": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "raw": pa.binary(),
        "checksum": pa.uint64(),
    }
)


def reference_batches(reader: Reader, path: str) -> pa.RecordBatchReader:
    """Return what `Session.references` does. The chunks are listed a batch at a time, as they are asked for."""
    connection = reader.readable.connection
    _, found = reader.scan(path, lambda tree: indexed_array(tree, path))
    batches = (_batch(connection, path, found.layout, rows) for rows in index.scan(connection.reader, found.runs))
    return pa.RecordBatchReader.from_batches(_SCHEMA, reader.lazily(batches))


def _batch(connection: Connection, path: str, layout: Layout, rows: Rows) -> pa.RecordBatch:
    def url(place: Place) -> str | None:
        if isinstance(place, Source):
            return connection.relocations.current(place).url
        return Url(connection.storage.url_of(place)).without_secrets if isinstance(place, str) else None

    kinds = rows.kinds()
    inline = kinds == INLINE
    raw = pa.array(rows.inline_values(np.flatnonzero(inline)), pa.binary())
    columns = [
        _keys(path, layout, rows),
        pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * layout.rank, rows.axes.T.ravel()),
        pa.array(_KIND_NAMES).take(kinds - INLINE),
        pa.array([url(place) for place in rows.places], pa.string()).take(rows.place),
        pa.array(np.where(inline, 0, rows.offset)),
        pa.array(rows.length, mask=rows.length < 0),
        raw.take(pa.array(inline.cumsum() - 1, mask=~inline)),
        pa.array(rows.checksum, mask=kinds != NATIVE),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


def _keys(path: str, layout: Layout, rows: Rows) -> Any:
    """Spell the chunks' keys as one column, without making a Python string for each."""
    if not layout.rank:
        return pa.array([keys.join(path, layout.spell(()))])
    separator = layout.spelling[-1]
    numbers = pc.binary_join_element_wise(*(pa.array(axis).cast(pa.string()) for axis in rows.axes), separator)
    return pc.binary_join_element_wise(
        keys.folder_prefix(path) + layout.spelling[:-1], numbers, separator * (layout.spelling[0] == "c")
    )
