"""Export as a kerchunk reference set, in JSON or Parquet."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from txstore._api.door import session_of
from txstore._api.store import Store
from txstore._arrays.planned import codec_for
from txstore._errors import Message, TxstoreError, Wording
from txstore._export.listing import Listing
from txstore._export.outputs import output_file, write_folder
from txstore._format.keys import Coords, Layout, join
from txstore._format.rows import Ints
from txstore._formats.kerchunk.parquet_sets import FILE_COUNT
from txstore._model import limits
from txstore._model.arrow import coordinates_of
from txstore._model.chunk_refs import chunk_numbers
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.metadata import Metadata
from txstore._model.untrusted import reading
from txstore._model.v3_to_v2 import NoV2FormError, v2_documents, v2_fills_alike
from txstore._quiet import without_zarrs_warnings
from txstore._runtime import Progress, no_progress

_RECORD_SIZE = 100_000
_RECORD = pa.schema({"path": pa.string(), "offset": pa.int64(), "size": pa.int64(), "raw": pa.large_binary()})


def export_kerchunk(
    store: Store,
    url: Any,
    *,
    format: str = "parquet",
    embed: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a session's store as kerchunk references: a Parquet folder, or with `format="json"` one JSON file.

    Metadata is written as Zarr v2. Where that is impossible, JSON keeps v3 and Parquet is refused. Native chunks refer
    to the repository's own files, unless `embed` is set.

    `url` is a path or URL, reached with `storage_options`. Raises AlreadyExistsError if something is there, unless it
    is an earlier export and `overwrite` is set.
    """
    if format not in ("parquet", "json"):
        raise TxstoreError(f"format must be 'parquet' or 'json', not {format!r}.")
    session = session_of(store)
    export = _KerchunkExport(Listing(session).check_for_references(), embed, progress or no_progress)
    if format == "parquet":
        export.check_fits_parquet()
        write_folder(session, url, storage_options, overwrite, export.parquet_files())
    else:
        with output_file(session, url, storage_options, overwrite) as file:
            export.write_json(file)


class _KerchunkExport:
    """One export. Its metadata is Zarr v2 if every node has that form, and otherwise it is all as stored."""

    def __init__(self, listing: Listing, embed: bool, progress: Progress) -> None:
        self._listing, self._embed, self._progress = listing, embed, progress
        counts = {path: listing.count_chunks(path) for path in listing.arrays}
        self._done, self._total = 0, sum(counts.values())
        self._in_v2: dict[str, Any] = {}
        self._not_in_v2: str | None = None
        """Why the metadata cannot be written as Zarr v2. None if it can."""
        self._fills: dict[str, bytes] = {}
        """For each array whose absent chunks would read otherwise in v2, the chunk to put in their place."""
        for path, node in listing.nodes.items():
            gaps = math.prod(node.chunk_counts) - counts[path] if path in counts else 0
            with reading(f"the metadata of {path!r}"):
                try:
                    documents = v2_documents(node, has_every_chunk=not gaps)
                    if gaps and node.zarr_format == 3 and not v2_fills_alike(node, documents[".zarray"]):
                        self._fills[path] = _fill_chunk(node, gaps)
                except NoV2FormError as reason:
                    self._not_in_v2 = f"the array {path!r} has no Zarr v2 form: {reason}"
                    break
            self._in_v2 |= {join(path, name): document for name, document in documents.items()}

    def check_fits_parquet(self) -> None:
        obstacle = self._not_in_v2
        if "" in self._listing.arrays:
            obstacle = "the root is an array"
        elif self._listing.other_keys:
            obstacle = f"the key {self._listing.other_keys[0]!r} is neither metadata nor a chunk"
        if obstacle:
            raise TxstoreError(
                Message(
                    f"Kerchunk's Parquet format cannot hold this snapshot: {obstacle}. Use ",
                    Wording("format='json'", "--format kerchunk-json"),
                    ".",
                )
            )

    def write_json(self, file: IO[bytes]) -> None:
        file.write(b'{"version":1,"refs":{')
        for index, entries in enumerate(filter(None, self._json_entries())):
            file.write((b",\n" if index else b"") + msgspec.json.encode(entries)[1:-1])
        file.write(b"}}\n")

    def _json_entries(self) -> Iterator[dict[str, Any]]:
        listing = self._listing
        if self._not_in_v2:
            yield {key: data.decode() for key, data in listing.documents.items() if not key.endswith(CONSOLIDATED)}
        else:
            yield {key: json.dumps(document) for key, document in self._in_v2.items()}
        yield from ({key: _inline(data)} for key, data in listing.read(listing.other_keys))
        for path in listing.arrays:
            for coords, batch in self._chunks(path):
                if self._not_in_v2:
                    keys = batch["key"].to_pylist()
                else:
                    layout = Layout.of(coords.shape[1], ".")
                    keys = [join(path, layout.spell(chunk)) for chunk in coords.tolist()]
                columns = (batch[name].to_pylist() for name in _RECORD.names)
                yield dict(zip(keys, map(_json_value, *columns), strict=True))

    def parquet_files(self) -> Iterator[tuple[str, bytes]]:
        count = 0
        for file in self._record_files():
            count += 1
            yield file
        header = {"metadata": self._in_v2, "record_size": _RECORD_SIZE, FILE_COUNT: count}
        yield CONSOLIDATED, json.dumps(header).encode()

    def _record_files(self) -> Iterator[tuple[str, bytes]]:
        for path, array in self._listing.arrays.items():
            count = math.prod(array.chunk_counts)
            is_absent_scalar = array.shape == () and not (self._listing.count_chunks(path) or path in self._fills)
            if is_absent_scalar:  # fsspec needs its file regardless
                yield (
                    f"{path}/refs.0.parq",
                    _record_file(pa.table([pa.nulls(1, each.type) for each in _RECORD], _RECORD.names)),
                )
            for number, parts in groupby(self._split_by_file(path), key=lambda part: part[0]):
                _, rows, batches = zip(*parts, strict=True)
                # The last file is not padded: with recent pandas, fsspec stumbles on rows that hold nothing.
                sources = np.full(min(_RECORD_SIZE, count - number * _RECORD_SIZE), -1)
                present = np.concatenate(rows)
                sources[present] = np.arange(len(present))
                table = pa.Table.from_batches(batches).take(pa.array(sources, mask=sources < 0))
                yield f"{path}/refs.{number}.parq", _record_file(table)

    def _split_by_file(self, path: str) -> Iterator[tuple[int, Ints, pa.RecordBatch]]:
        """Yield an array's chunks in parts, each with the number of its Parquet file and its rows in that."""
        for coords, batch in self._chunks(path):
            files, rows = np.divmod(chunk_numbers(coords, self._listing.arrays[path].chunk_counts), _RECORD_SIZE)
            numbers, starts, counts = np.unique(files, return_index=True, return_counts=True)
            for number, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
                yield number, rows[start : start + count], batch.select(_RECORD.names).slice(start, count)

    def _chunks(self, path: str) -> Iterator[tuple[Ints, pa.RecordBatch]]:
        if self._not_in_v2 or path not in self._fills:
            return self._stored_chunks(path)
        return _with_gaps_filled(self._stored_chunks(path), self._listing.arrays[path].chunk_counts, self._fills[path])

    def _stored_chunks(self, path: str) -> Iterator[tuple[Ints, pa.RecordBatch]]:
        """Yield an array's chunks within its grid, each with a size. Only a chunk that is a whole file may lack one."""
        array = self._listing.arrays[path]
        for batch in self._listing.references(path, self._embed):
            self._done += len(batch)
            coords = coordinates_of(batch, len(array.shape or ()))
            if array.grid_shape is not None:
                inside = (coords < np.array(array.grid_shape, np.int64)).all(axis=1)
                coords, batch = coords[inside], batch.filter(inside)
            open_ended = pc.and_(batch["size"].is_null(), pc.greater(batch["offset"], 0)).fill_null(False)
            if open_ended.true_count:
                sizes = [len(data) for _, data in self._listing.read(batch["key"].filter(open_ended).to_pylist())]
                size = pc.replace_with_mask(batch["size"], open_ended, pa.array(sizes, batch["size"].type))
                batch = batch.set_column(batch.schema.get_field_index("size"), "size", size)
            yield coords, batch
            self._progress("Exporting references", self._done, self._total)


def _fill_chunk(array: Metadata, gaps: int) -> bytes:
    """Return a chunk of fill values to write in each gap. Raises NoV2FormError if that would take too much."""
    with without_zarrs_warnings():
        chunk = codec_for(array).encoded_fill() or b""
    if gaps > limits.FILLED_GAPS or gaps * len(chunk) > limits.FILLED_GAP_BYTES:
        raise NoV2FormError(f"its {gaps:,} absent chunks would read as other values, and are too many to write out")
    return chunk


def _with_gaps_filled(
    batches: Iterator[tuple[Ints, pa.RecordBatch]], grid: Coords, fill: bytes
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Yield every chunk of a grid in order, with `fill` in place of those that the batches lack."""

    def span(start: int, stop: int, numbers: Ints, stored: list[pa.RecordBatch]) -> tuple[Ints, pa.RecordBatch]:
        filler = pa.RecordBatch.from_pylist([{"raw": fill}], _RECORD)
        rows = np.full(stop - start, len(numbers))
        rows[numbers - start] = np.arange(len(numbers))
        coords = np.array(np.unravel_index(np.arange(start, stop), grid or (1,))).T[:, : len(grid)]
        [batch] = pa.Table.from_batches([*stored, filler]).take(rows).combine_chunks().to_batches()
        return coords, batch

    done = 0
    for coords, batch in batches:
        if len(numbers := chunk_numbers(coords, grid)):
            yield span(done, done := int(numbers[-1]) + 1, numbers, [batch.select(_RECORD.names).cast(_RECORD)])
    if done < math.prod(grid):
        yield span(done, math.prod(grid), np.empty(0, np.int64), [])


def _inline(data: bytes) -> str:
    return f"base64:{base64.b64encode(data).decode()}"


def _json_value(path: str, offset: int, size: int | None, raw: bytes | None) -> Any:
    if raw is not None:
        return _inline(raw)
    return [path] if size is None else [path, offset, size]


def _record_file(table: pa.Table) -> bytes:
    size = pc.if_else(table["path"].is_valid(), table["size"], 0)
    columns = [table["path"], table["offset"].fill_null(0), size.fill_null(0), table["raw"]]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, _RECORD.names).cast(_RECORD), sink, compression="zstd", use_dictionary=["path"])
    return bytes(sink.getvalue())
