"""A plain table of `key, path, offset, size[, raw]`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES
from txstore._formats.keyed.arrow_tables import BATCH_ROWS, ColumnChoice, Constants, parquet_batches
from txstore._formats.keyed.columns import ROW_COLUMNS
from txstore._formats.keyed.rows import Keyed
from txstore._formats.table.cells import keyed, keyed_text
from txstore._formats.table.csv_files import csv_batches, is_csv, is_csv_table, is_text
from txstore._formats.url_resolver import folder_of
from txstore._model.untrusted import reading
from txstore._storage.base import Options, Storage
from txstore._storage.input_files import PARQUET_MAGIC, File, locate, shown

COLUMNS = ("key", *ROW_COLUMNS)
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ReferenceTable:
    """A Parquet or CSV file, a folder of them, or anything that Arrow takes for a table. It can be read repeatedly."""

    def __init__(self, source: Any, options: Options) -> None:
        self.name, self.base = "the table", None
        self.notes: list[str] = []
        self._files: list[tuple[File, Constants]] = []
        self._table = None
        if isinstance(source, str | os.PathLike | File | Storage):
            place = locate(source, options)
            self.name, self.base = shown(place.url), folder_of(place.url)
            self._files = [(place, {})] if isinstance(place, File) else self._parts(place)
        else:
            with reading(f"this {type(source).__name__} as a table"):
                self._table = pa.table(source.collect() if type(source).__name__ == "LazyFrame" else source)

    def batches(self) -> Iterator[Keyed]:
        if self._table is not None:
            with reading(self.name):
                selection = ColumnChoice(self._table.column_names, COLUMNS)
                yield from (keyed(selection.of(batch)) for batch in self._table.to_batches(BATCH_ROWS))
        for file, constants in self._files:
            with reading(str(file)):
                if file.start.startswith(PARQUET_MAGIC):
                    with file.open() as stream:
                        yield from map(keyed, parquet_batches(stream, COLUMNS, constants))
                elif is_csv(file):
                    yield from map(keyed_text, csv_batches(file, COLUMNS, constants))
                else:
                    raise ValueError("it is not a Parquet file, nor a CSV file in plain text")

    def _parts(self, folder: Storage) -> list[tuple[File, Constants]]:
        names = _visible(name for name, _ in folder.list())
        if not names:
            raise TxstoreError(f"There is no Parquet or CSV file at {self.name}.")
        if any(name.endswith(_PARQUET_SUFFIXES) for name in names):  # then other files may lie beside the parts
            others = {name for name in names if not _is_part(folder, name)}
            names = [name for name in names if name not in others]
            if others:
                self.notes.append(f"Files in {self.name} that are not tables were left out, such as {min(others)}.")
        return [(File(folder, name), _partitions(name)) for name in names]


def holds_table(folder: Storage, names: Sequence[str]) -> bool:
    """Say whether the files of these names are the parts of a table."""
    parts = _visible(names)
    if any(name.endswith(_PARQUET_SUFFIXES) for name in parts):
        return True
    if not parts or any(name.rpartition("/")[2] in DOCUMENT_NAMES for name in names):
        return False
    first = File(folder, parts[0])
    return first.start.startswith(PARQUET_MAGIC) or is_csv(first)


def _visible(names: Iterable[str]) -> list[str]:
    """Writers keep logs, checksums and unfinished parts under names that start with _ or a dot."""
    return sorted(name for name in names if all(part[:1] not in ("", "_", ".") for part in name.split("/")))


def _is_part(folder: Storage, name: str) -> bool:
    """Say whether a file beside Parquet parts is a part too, or may be the remains of one, to be refused."""
    if name.endswith(_PARQUET_SUFFIXES):
        return True
    file = File(folder, name)
    has_suffix = PurePosixPath(name).suffix[1:2].isalpha()
    may_be_damaged = not file.size or (not has_suffix and not is_text(file))
    return file.start.startswith(PARQUET_MAGIC) or is_csv_table(file) or may_be_damaged


def _partitions(name: str) -> Constants:
    """Return the columns that Hive's layout keeps in the names of folders."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(column): None if value == _NULL_PARTITION else unquote(value) for column, value in pairs}
