"""Reading columns of references from Parquet and Arrow, whatever their case and types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from txstore._interop import limits
from txstore._interop.exchange.rows import InputRows

ROW_COLUMNS = ("path", "offset", "size", "raw")
BATCH_ROWS = 1 << 18
_BATCH_BYTES = 128 * limits.MiB

Columns = dict[str, pa.Array]


def find_columns(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """The name that each wanted column has in a table, for those that it has."""
    found: dict[str, str] = {}
    for name in names:
        if (plain := name.strip().lower()) in wanted:
            if plain in found:
                raise ValueError(f"it has two columns named {plain!r}")
            found[plain] = name
    if "path" in found and ("offset" in found) != ("size" in found):
        raise ValueError(f"it must have both of the columns offset and size, or neither; it has {', '.join(names)}")
    if not found.keys() & {"path", "raw"} or ("key" in wanted and "key" not in found):
        raise ValueError(f"it is not a table of {', '.join(wanted)}; its columns are {', '.join(names)}")
    return found


def parquet_batches(source: Any, wanted: Sequence[str]) -> Iterator[Columns]:
    """A file's rows, a bounded number at a time. Paths stay a dictionary, as they are stored."""
    metadata = pq.read_metadata(source)
    names = find_columns(metadata.schema.to_arrow_schema().names, wanted)
    file = pq.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=[names["path"]] if "path" in names else None,
        page_checksum_verification=True,
    )
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if group.total_byte_size > limits.MEMBER_BYTES:
            raise ValueError(f"a row group is over the limit of {limits.MEMBER_BYTES:,} bytes")
        rows = max(min(BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1)), 1)
        read = 0
        for batch in file.iter_batches(rows, [index], list(names.values()), use_threads=False):
            batch.validate(full=True)
            read += batch.num_rows
            yield {plain: batch[name] for plain, name in names.items()}
        if read != group.num_rows:
            raise ValueError(f"a row group holds {read:,} of its {group.num_rows:,} rows")


def rows_of(columns: Columns) -> InputRows:
    count = len(next(iter(columns.values())))
    return InputRows.of(count, **{name: columns.get(name) for name in ROW_COLUMNS})
