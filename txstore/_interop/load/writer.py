"""Storing batches of rows, and keeping count."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._format.records import TO_THE_END
from txstore._interop.exchange.nodes import InputNode, InputNodes, no_v3_form
from txstore._interop.exchange.rows import Chunks, InputRows, Integers, Keyed, strings, to_arrow
from txstore._interop.exchange.sessions import set_key
from txstore._interop.exchange.urls import UrlResolver
from txstore._interop.load.destination import Destination
from txstore._interop.load.report import ImportedArray, ImportReport
from txstore._interop.parsing import brief, reading
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore._api.session import Session

Repeats = Literal["impossible", "last holds", "refused"]
"""What it means if an input gives one chunk twice."""


@dataclass(frozen=True)
class Landing:
    """Where the chunks of one of the input's arrays go."""

    session: Session
    path: str
    chunk_offset: Coords | None = None


class RowWriter:
    def __init__(self, destination: Destination, nodes: InputNodes, urls: UrlResolver, repeats: Repeats) -> None:
        self._destination, self._nodes, self._urls, self._repeats = destination, nodes, urls, repeats
        self._counts = {path: 0 for path, node in nodes.items() if node.given.kind == "array"}
        self._chunk_numbers: dict[str, list[Integers]] = {}
        self._other_keys: set[str] | None = None
        self._written_keys: set[str] = set()

    def write(
        self,
        batches: Iterable[Chunks | Keyed],
        progress: Progress,
        total: int | None,
        landings: Mapping[str, Landing] | None = None,
    ) -> None:
        done = 0
        progress("Importing chunks", done, total)
        for batch in batches:
            if isinstance(batch, Keyed):
                self._write_other_keys(batch, keep_existing=landings is not None)
            else:
                default = Landing(self._destination.session, self._destination.path(batch.array))
                self._write_chunks(self._nodes[batch.array], batch, (landings or {}).get(batch.array, default))
            done += len(batch.rows)
            progress("Importing chunks", done, total)
        if done != total:
            progress("Importing chunks", done, done)

    def report(self) -> ImportReport:
        arrays = []
        for path, count in self._counts.items():
            node = self._nodes[path]
            found = count - self._count_repeats(node)
            arrays.append(
                ImportedArray(self._destination.path(path), node.given.shape or (), found, math.prod(node.grid))
            )
        return ImportReport(tuple(arrays), self._urls.prefixes, tuple(self._destination.notes))

    def _write_chunks(self, node: InputNode, chunks: Chunks, landing: Landing) -> None:
        stored, referenced = chunks.rows.is_stored, chunks.rows.is_reference
        present = stored | referenced
        self._counts[node.path] += int(present.sum())
        if self._repeats != "impossible":
            numbers = chunk_numbers(chunks.coords[present], node.grid)
            self._chunk_numbers.setdefault(node.path, []).append(numbers)
            _refuse_repeats(node, numbers)
        coords = chunks.coords + landing.chunk_offset if landing.chunk_offset else chunks.coords
        if referenced.any():
            if node.recoder is not None:
                reason = f"{node.recoder.reason}, and chunks that are only referenced cannot be rewritten"
                raise no_v3_form(node.path, reason)
            rows = chunks.rows.where(referenced)
            paths, which = rows.distinct_paths()
            urls = pa.DictionaryArray.from_arrays(
                to_arrow(which), strings([self._urls.resolve(path) for path in paths])
            )
            landing.session.set_virtual_refs(
                landing.path,
                coords=coords if referenced.all() else coords[referenced],
                urls=urls,
                offsets=rows.offset,
                lengths=rows.size,
            )
        if stored.any():
            values = chunks.rows.where(stored).raw
            if node.recoder is not None:
                with reading(f"a chunk of the array {node.path!r} in order to convert it (zarr_format=2 would not)"):
                    values = [node.recoder(value) for value in values.to_pylist()]
            landing.session.set_chunks(landing.path, coords=coords[stored], values=values)

    def _write_other_keys(self, batch: Keyed, *, keep_existing: bool) -> None:
        session, rows = self._destination.session, batch.rows
        if self._other_keys is None:
            self._other_keys = set(session.list_keys(self._destination.group, chunks=False))
        for row in np.flatnonzero(rows.is_stored | rows.is_reference).tolist():
            key = self._destination.path(batch.keys[row].as_py())
            if key in self._written_keys and self._repeats == "refused":
                raise TxstoreError(f"The key {brief(key)} is given more than once. Keep one row for each key.")
            self._written_keys.add(key)
            if key in self._other_keys:
                if keep_existing:
                    continue
                self._destination.refuse_unless_overwriting(f"There is already a value at {key!r}")
            write_row(session, key, rows, row, self._urls)

    def _count_repeats(self, node: InputNode) -> int:
        batches = self._chunk_numbers.pop(node.path, [])
        if len(batches) < 2:
            return 0
        numbers = np.concatenate(batches)
        if self._repeats == "refused":
            _refuse_repeats(node, numbers)
        return len(_repeated(numbers))


def write_row(session: Session, key: str, rows: InputRows, row: int, urls: UrlResolver) -> None:
    if rows.raw[row].is_valid:
        set_key(session, key, rows.raw[row].as_py())
    else:
        length = None if rows.size[row] == TO_THE_END else int(rows.size[row])
        session.set_virtual_ref(key, urls.resolve(rows.path[row].as_py()), int(rows.offset[row]), length)


def chunk_numbers(coords: Integers, grid: Coords) -> Integers:
    """Each chunk's position in the grid, in C order."""
    strides = np.array([math.prod(grid[axis + 1 :]) for axis in range(len(grid))], np.int64)
    numbers: Integers = coords @ strides
    return numbers


def _repeated(numbers: Integers) -> Integers:
    ordered = np.sort(numbers)
    repeated: Integers = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated


def _refuse_repeats(node: InputNode, numbers: Integers) -> None:
    if len(repeated := _repeated(numbers)):
        coords = tuple(map(int, np.unravel_index(repeated[0], node.grid)))
        name = node.given.layout.spell(coords) if node.given.layout else coords
        raise TxstoreError(f"The chunk {name} of the array {node.path!r} is given more than once. Keep one of them.")
