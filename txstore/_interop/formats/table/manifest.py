"""A plain table of `key, path, offset, size[, raw]`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._interop.exchange.files import PARQUET_MAGIC, File, Options, locate, shown
from txstore._interop.exchange.rows import Keyed, typed
from txstore._interop.exchange.tables import BATCH_ROWS, ROW_COLUMNS, Columns, find_columns, parquet_batches, rows_of
from txstore._interop.exchange.urls import folder_of
from txstore._interop.parsing import reading
from txstore._storage.base import Storage

COLUMNS = ("key", *ROW_COLUMNS)


class Manifest:
    """A Parquet file, a folder of them, or anything that Arrow takes for a table. It can be read more than once."""

    def __init__(self, source: Any, options: Options) -> None:
        self.name, self.base = "the table", None
        self._files: list[File] = []
        self._table = None
        if isinstance(source, str | os.PathLike | File | Storage):
            place = locate(source, options)
            self.name, self.base = shown(place.url), folder_of(place.url)
            self._files = [place] if isinstance(place, File) else [File(place, name) for name in parquet_names(place)]
            if not self._files:
                raise TxstoreError(f"There is no Parquet file at {self.name}.")
        else:
            with reading(f"this {type(source).__name__} as a table"):
                self._table = pa.table(source)

    def batches(self) -> Iterator[Keyed]:
        if self._table is not None:
            with reading(self.name):
                names = find_columns(self._table.column_names, COLUMNS)
                for batch in self._table.to_batches(BATCH_ROWS):
                    yield _keyed({plain: batch[name] for plain, name in names.items()})
        for file in self._files:
            with reading(str(file)), file.open() as stream:
                if not file.start.startswith(PARQUET_MAGIC):
                    raise ValueError("it is not a Parquet file")
                yield from map(_keyed, parquet_batches(stream, COLUMNS))


def parquet_names(folder: Storage) -> list[str]:
    return sorted(name for name, _ in folder.list() if name.endswith((".parquet", ".parq", ".pq")))


def _keyed(columns: Columns) -> Keyed:
    keys = typed(columns["key"], len(columns["key"]), pa.string())
    if keys.null_count:
        raise ValueError("a row has no key")
    rows = rows_of(columns)
    if "offset" in columns:
        without_offset = columns["offset"].is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        if (without_offset & rows.is_reference & (rows.size > 0)).any():
            raise ValueError("a row has a path and a size, but no offset")
    return Keyed(keys, rows)
