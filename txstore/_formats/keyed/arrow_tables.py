"""Reads columns of references from Parquet and Arrow, whatever their names and types.

`columns` says which stored column has which role. Faults in a table raise ValueError with a clause about it, to which
the caller adds the file's name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from txstore._format.rows import Mask
from txstore._formats.keyed.columns import ROW_COLUMNS, find_columns
from txstore._formats.keyed.rows import matches, refs_of
from txstore._model import limits
from txstore._model.arrow import is_valid, strings, to_arrow
from txstore._model.chunk_refs import ChunkRefs

BATCH_ROWS = 1 << 18
_BATCH_BYTES = 128 * limits.MiB
_NUMBERS = r"^\W*(bytes=)?\d+(\.\d+)?(\W+\d+)?\W*$"

Columns = dict[str, pa.Array]
"""A batch of a table, by role. A column that has no role, and is read only to be checked, is under its own name."""
Constants = Mapping[str, str | None]
"""Columns that have one value for a whole file, and are not stored in it."""


class ColumnChoice:
    """The columns that are read from a table. `names` has them by role, and `stored` those that the file holds."""

    def __init__(self, stored: Sequence[str], wanted: Sequence[str], constants: Constants | None = None) -> None:
        self._constants = {name: value for name, value in (constants or {}).items() if name not in stored}
        self.names = find_columns([*stored, *self._constants], wanted)
        self.stored = [name for name in self.names.values() if name in stored]

    def of(self, batch: pa.RecordBatch) -> Columns:
        """Return a batch's columns by role, with each constant repeated for every row."""
        return {
            role: _repeated(self._constants[name], len(batch)) if name in self._constants else batch[name]
            for role, name in self.names.items()
        }


def parquet_batches(source: Any, wanted: Sequence[str], constants: Constants | None = None) -> Iterator[Columns]:
    """Yield a Parquet file's rows, a bounded number at a time. Paths stay a dictionary where they are stored as one."""
    metadata = pq.read_metadata(source)
    selection = ColumnChoice(metadata.schema.to_arrow_schema().names, wanted, constants)
    path = selection.names.get("path")
    file = pq.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=[path] if path in selection.stored and not _has_deltas(metadata, path) else None,
        page_checksum_verification=True,
    )
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if group.total_byte_size > limits.MEMBER_BYTES:
            raise ValueError(f"a row group is over the limit of {limits.MEMBER_BYTES:,} bytes")
        rows = max(min(BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1)), 1)
        read = 0
        for batch in file.iter_batches(rows, [index], selection.stored, use_threads=False):
            batch.validate(full=True)
            read += batch.num_rows
            yield selection.of(batch)
        if read != group.num_rows:
            raise ValueError(f"a row group holds {read:,} of its {group.num_rows:,} rows")


def rows_of(columns: Columns) -> ChunkRefs:
    """Turn a batch into rows, and refuse it if a column with no role seems to hold what they lack."""
    count = len(next(iter(columns.values())))
    rows = refs_of(count, **{name: columns.get(name) for name in ROW_COLUMNS})
    for name, column in columns.items():
        if name not in ("key", *ROW_COLUMNS):
            _refuse_if_needed(name, column, columns, rows)
    return rows


def is_text(column: pa.Array) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _refuse_if_needed(name: str, column: pa.Array, columns: Columns, rows: ChunkRefs) -> None:
    """Refuse a column with no role if it seems to hold what a row lacks: a byte range, a path or bytes.

    Otherwise it is ignored. Ignoring one that was needed would import the wrong bytes, or leave chunks out.
    """
    column = column.cast(pa.large_string()) if is_text(column) else column
    column = pc.dictionary_decode(column) if pa.types.is_dictionary(column.type) else column
    if pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        return
    is_bytes = column.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    numbers: Mask = matches(column, _NUMBERS) if is_text(column) else is_valid(column) & (not is_bytes)
    if "offset" not in columns and (numbers & rows.is_reference).any():
        raise ValueError(
            f"it has no columns offset and size, and its column {name!r} may hold byte ranges. Give them as offset and "
            "size. If each chunk is a whole file, add those two columns and leave them empty"
        )
    others = matches(column, r"\S") if is_text(column) else is_valid(column) & is_bytes
    vacant = [role for role in ("path", "raw") if role not in columns]
    if vacant and (others & ~numbers & ~rows.has_data & ~rows.has_file).any():
        raise ValueError(
            f"it has no column {vacant[0]}, so some rows hold nothing but a value in {name!r}. Rename that column, or "
            "drop it if those keys are absent"
        )


def _has_deltas(metadata: pq.FileMetaData, name: str) -> bool:
    """Say whether a column uses a delta encoding of Parquet v2, which Arrow cannot read as a dictionary."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return any(chunk.path_in_schema == name and "DELTA" in " ".join(chunk.encodings) for chunk in chunks)


def _repeated(value: str | None, count: int) -> pa.Array:
    if value is None:
        return pa.nulls(count)
    return pa.DictionaryArray.from_arrays(to_arrow(np.zeros(count, np.int64)), strings([value]))
