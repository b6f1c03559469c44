"""Kerchunk's Parquet reference sets: a folder of `.zmetadata` and `<array>/refs.<N>.parq`.

There is no key column. Row `r` of file `N` is chunk number `N * record_size + r`, counted in C order over the grid.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from txstore._errors import Message, Option, TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, Coords, join
from txstore._format.records import TO_THE_END
from txstore._format.rows import Ints
from txstore._formats.keyed.arrow_tables import parquet_batches, rows_of
from txstore._formats.keyed.columns import ROW_COLUMNS
from txstore._formats.keyed.nodes import InputNodes, arrays_of
from txstore._formats.keyed.rows import Chunks
from txstore._formats.zips import Zip
from txstore._model import limits
from txstore._model.chunk_refs import ChunkRefs, chunk_coords
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.untrusted import brief, dump_json, parse_document, reading, refuse_lfs_pointer
from txstore._storage.base import Storage
from txstore._storage.input_files import File, can_list, read_ahead, shown

RECORD_FILE = re.compile(r"(?:(.*)/)?refs\.(0|[1-9]\d{0,17})\.parq")
FILE_COUNT = "record_files"
"""The field of `.zmetadata` in which our own exports say how many files they have."""


@dataclass
class _Records:
    """One array of the set, and what has been found of it so far."""

    path: str
    grid: Coords
    files: set[int] = field(default_factory=set)
    chunks: int = 0


class ParquetSet:
    def __init__(self, folder: Storage | Zip, *, sparse: bool) -> None:
        self._folder, self.name, self._is_sparse = folder, shown(folder.url), sparse
        self._can_list = isinstance(folder, Zip) or can_list(folder)
        header = read_consolidated(folder)
        if header is None:
            raise TxstoreError(
                f"{self.name} is not a kerchunk Parquet reference set: it has no .zmetadata. A copy made with * leaves "
                "that file out. For a plain table of keys, paths, offsets and sizes, use import_manifest."
            )
        record_size = header.get("record_size")
        if type(record_size) is not int or not 0 < record_size <= limits.GRID_CHUNKS:
            raise TxstoreError(
                f"The .zmetadata of {self.name} has no valid record_size (found {brief(record_size)}), so rows "
                "cannot be matched to chunks. If this is a Zarr store and not a reference set, use import_zarr."
            )
        self._record_size, self._file_count = record_size, header.get(FILE_COUNT)
        self.documents = consolidated_documents(header, self.name)

    def batches(self, nodes: InputNodes) -> Iterator[Chunks]:
        arrays = {path: _Records(path, node.chunk_counts) for path, node in arrays_of(nodes).items()}
        for path, numbers in self._record_numbers(arrays).items():
            array = arrays[path]
            used_in_part = cache(partial(self._paths_used_in_part, array, numbers))
            for first, rows in self._rows(array, numbers):
                whole = (rows.offsets == 0) & (rows.lengths == 0) & rows.has_file & ~rows.has_data
                if whole.any():
                    # The same two zeros mark the absent tiles of a sparse TIFF, whose other tiles are ranges of it.
                    files = rows.where(whole).compacted()
                    whole[whole] = np.array([url not in used_in_part() for url in files.urls])[files.files]
                    rows = replace(rows, lengths=np.where(whole, TO_THE_END, rows.lengths))
                present = rows.is_chunk
                array.files.add(first // self._record_size)
                array.chunks += int(present.sum())
                if present.any():
                    yield self._chunks(array, first + np.flatnonzero(present), rows.where(present))
        if not self._is_sparse and (lack := self._lack(arrays)):
            raise TxstoreError(
                Message(
                    f"{self.name} {lack}, so it looks like an incomplete copy. Copy it again. If those chunks are "
                    "meant to be absent, and to read as the fill value, pass ",
                    Option("sparse", True),
                    ".",
                )
            )

    def _lack(self, arrays: dict[str, _Records]) -> str | None:
        """Say what the set lacks, if it seems to be an incomplete copy.

        Writers leave out a file that would hold no chunk. But sparse data seldom lacks whole files alone.
        """
        if type(self._file_count) is int:
            found = sum(len(array.files) for array in arrays.values())
            return f"has {found:,} of its {self._file_count:,} files" if found < self._file_count else None

        def has_full_files(path: str) -> bool:
            size, count = self._record_size, math.prod(arrays[path].grid)
            return arrays[path].chunks == sum(min(size, count - number * size) for number in arrays[path].files)

        for path, array in arrays.items():
            files = arrays[path].files
            absent = next(number for number in itertools.count() if number not in files)
            is_marker = not array.grid  # such as a grid mapping, which has only attributes
            if is_marker or absent * self._record_size >= math.prod(array.grid):
                continue
            if all(map(has_full_files, [path] if files else arrays)):
                return f"lacks {self._file(array, absent)}, and its other files are full"
        return None

    def _chunks(self, array: _Records, numbers: Ints, rows: ChunkRefs) -> Chunks:
        if numbers[-1] >= math.prod(array.grid):
            raise TxstoreError(
                f"{self._file(array, numbers[-1] // self._record_size)} in {self.name} holds more chunks than the grid "
                f"{array.grid} of the array {array.path!r}. The references and the metadata do not belong together."
            )
        return Chunks(array.path, rows.at(chunk_coords(numbers, array.grid)))

    def _paths_used_in_part(self, array: _Records, numbers: list[int]) -> set[str]:
        batches = (rows.where(rows.is_reference) for _, rows in self._rows(array, numbers))
        return {url for references in batches for url in references.compacted().urls}

    def _rows(self, array: _Records, numbers: list[int]) -> Iterator[tuple[int, ChunkRefs]]:
        """Yield batches of an array's rows, each with the chunk number of its first row."""
        names = [self._file(array, number) for number in numbers]
        for number, name, data in zip(
            numbers, names, read_ahead(self._read, names, parallel=self._folder.remote), strict=True
        ):
            if data is None:
                continue
            refuse_lfs_pointer(data, f"{name} in {self.name}")
            first = position = number * self._record_size
            with reading(f"{name} in {self.name}, which may be damaged or incomplete"):
                for columns in parquet_batches(pa.BufferReader(data), ROW_COLUMNS):
                    rows = rows_of(columns)
                    if position + len(rows) > first + self._record_size:
                        raise ValueError(f"it has more rows than the record_size of {self._record_size:,}")
                    yield position, rows
                    position += len(rows)
                if position < first + self._record_size < math.prod(array.grid):
                    raise ValueError(f"it has {position - first:,} rows, but the record_size is {self._record_size:,}")

    def _read(self, name: str) -> bytes | None:
        data = self._folder.read(name) if self._can_list else self._folder.read_if_present(name)
        return None if data is None else bytes(data)

    def _record_numbers(self, arrays: dict[str, _Records]) -> dict[str, list[int]]:
        """Return the numbers of the files that each array has, or may have."""
        if not self._can_list:
            counts = {path: -(-math.prod(array.grid) // self._record_size) for path, array in arrays.items()}
            if sum(counts.values()) > limits.BLIND_REQUESTS:
                raise TxstoreError(
                    f"{self.name} may have more files than the limit of {limits.BLIND_REQUESTS:,} for a server that "
                    "cannot list them. Download it first."
                )
            return {path: list(range(count)) for path, count in counts.items()}
        found: dict[str, list[int]] = {path: [] for path in arrays}
        for name, _ in self._folder.list():
            if match := RECORD_FILE.fullmatch(name):
                path, number = match[1] or "", int(match[2])
                if path not in arrays or number * self._record_size > limits.GRID_CHUNKS:
                    raise TxstoreError(
                        f"{name} in {self.name} belongs to no array: no .zarray in .zmetadata covers it."
                    )
                found[path].append(number)
        return {path: sorted(numbers) for path, numbers in found.items()}

    @staticmethod
    def _file(array: _Records, number: int) -> str:
        return join(array.path, f"refs.{number}.parq")


def zipped_set(file: File) -> Zip | None:
    """Return the set in a zip file, however deep its folder lies, if there is one."""
    archive = Zip(file)
    names = [name for name, _ in archive.list()]
    if any(name.rpartition("/")[2] in DOCUMENT_NAMES for name in names):  # a Zarr store
        return None
    headers = sorted(name for name in names if name.rpartition("/")[2] == CONSOLIDATED)
    if len(headers) > 1:
        raise TxstoreError(
            f"{file} holds several reference sets, such as {headers[0]} and {headers[1]}. Unpack it, and import each."
        )
    if not headers:
        return archive if any(map(RECORD_FILE.fullmatch, names)) else None
    archive.enter(headers[0].removesuffix(CONSOLIDATED))
    return archive


def read_consolidated(folder: Storage | Zip) -> dict[str, Any] | None:
    data = folder.read_if_present(CONSOLIDATED)
    return None if data is None else parse_document(bytes(data), f"{CONSOLIDATED} in {shown(folder.url)}")


def consolidated_documents(header: dict[str, Any], name: str) -> dict[str, bytes]:
    with reading(f"{CONSOLIDATED} in {name}"):
        return {
            key: value.encode() if isinstance(value, str) else dump_json(value)
            for key, value in header["metadata"].items()
            if key.rpartition("/")[2] in DOCUMENT_NAMES
        }
