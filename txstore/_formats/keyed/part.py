"""What the importers share: Zarr's documents and rows of chunks, as an `Incoming` that keeps count."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
import pyarrow as pa

from txstore._api.door import all_or_nothing, set_key
from txstore._errors import Message, Option, TxstoreError
from txstore._format.keys import Coords
from txstore._format.records import TO_THE_END
from txstore._format.rows import Ints, Mask
from txstore._formats.keyed.nodes import (
    InputNode,
    InputNodes,
    arrays_of,
    convert_nodes,
    no_v3_form,
    old_ome_groups,
    only_resembles_ome,
    read_nodes,
)
from txstore._formats.keyed.rows import Chunks, InputRows, Keyed
from txstore._formats.url_resolver import UrlResolver
from txstore._ingest.applier import write
from txstore._ingest.destination import Destination
from txstore._ingest.incoming import Batch, Encoded, Incoming, IncomingChunks, References
from txstore._ingest.report import ImportedArray, ImportReport, report_of
from txstore._ingest.request import Existing, Request
from txstore._model.array_info import describe_arrays
from txstore._model.arrow import is_valid, strings, to_arrow
from txstore._model.route import Route
from txstore._model.untrusted import brief, reading
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore._api.session import Session

AnyBatch = TypeVar("AnyBatch", Chunks, Keyed)
Repeats = Literal["impossible", "last holds", "refused"]
"""What it means if an input gives one chunk twice."""


@dataclass(frozen=True)
class Input:
    """`batches` goes through all its rows, each time that it is called. There are `total` of them."""

    nodes: InputNodes
    batches: Callable[[], Iterable[Chunks | Keyed]]
    total: int
    urls: UrlResolver
    repeats: Repeats
    fetch: Callable[[Chunks | Keyed], Iterable[Chunks | Keyed]] | None = None
    """For rows that only name what they hold: it gets that, once they are known to be wanted."""


def converted_nodes(
    destination: Destination,
    documents: Mapping[str, bytes],
    name: str,
    zarr_format: int | None,
    mask_fill_value: bool | None,
) -> InputNodes:
    if not documents:
        raise TxstoreError(
            f"There is nothing to import: {name} holds no Zarr metadata (.zgroup, .zarray or zarr.json)."
        )
    nodes = read_nodes(documents, name, prefer_format=zarr_format or 3)
    images = old_ome_groups(nodes)
    if zarr_format is None:
        stored = (destination.existing(destination.path(node.path)) for node in arrays_of(nodes))
        is_ome = not all(map(only_resembles_ome, images))
        stays = is_ome and (destination.overwrite or not any(array.zarr_format == 3 for array in stored))
        zarr_format = 2 if stays else 3
    if images and zarr_format == 3:
        destination.notes.append(
            Message(
                f"The source's group '/{images[0].path}' has attributes of OME-Zarr 0.4 or earlier, which viewers look "
                "for only in Zarr v2. It is now in Zarr v3. To keep it as it is, import it with ",
                Option("zarr_format", 2),
                ".",
            )
        )
    return convert_nodes(nodes, zarr_format, mask_fill_value)


def import_request(
    destination: Destination, append_dim: str | None, allow_duplicates: bool, along: str | None, existing: Existing
) -> Request:
    if destination.overwrite and (append_dim or along):
        raise TxstoreError(
            Message(
                Option("along" if along else "append_dim"),
                " and ",
                Option("overwrite"),
                " cannot be used together. Choose one.",
            )
        )
    mode = "w-" if append_dim is None and along is None else "a"
    return Request(mode, append_dim, None, allow_duplicates, along, existing)


def load_input(destination: Destination, request: Request, given: Input, progress: Progress) -> ImportReport:
    incoming = _Import(destination, request, given, progress)
    with all_or_nothing(destination.session):
        before = destination.before_overwriting()
        outcome = write(destination.session, incoming, request)
        destination.require_labels_kept(before, incoming.segments[0])
        if request.along is None:  # only coordinates are copied
            outcome.copied.clear()
        return report_of(outcome, incoming.counted(), given.urls.prefixes, destination.notes)


class _Import(Incoming):
    def __init__(self, destination: Destination, request: Request, given: Input, progress: Progress) -> None:
        self._destination, self._request, self._input, self._progress = destination, request, given, progress
        arrays = {destination.path(node.path): node for node in arrays_of(given.nodes)}
        infos = describe_arrays({path: node.stored for path, node in arrays.items()})
        self._arrays = {node.path: IncomingChunks(infos[path], node.documents) for path, node in arrays.items()}
        self.segments = [{array.info.path: array for array in self._arrays.values()}]
        groups = [node.path for node in given.nodes.values() if node.given.kind == "group"]
        self.groups = sorted({destination.path(path) for path in ["", *groups]})
        self._counts = dict.fromkeys(self._arrays, 0)
        self._chunk_numbers: dict[str, list[Ints]] = {}
        self._has_been_through = False
        self._other_keys: set[str] | None = None
        self._written_keys: set[str] = set()

    def create(self, session: Session, paths: Collection[str]) -> None:
        destination, nodes, wanted = self._destination, self._input.nodes, set(paths)

        def is_created(node: InputNode) -> bool:
            if node.given.kind == "array":
                return destination.path(node.path) in wanted and not node.is_stored_already
            if self._request.mode == "w-":
                return True
            stored = destination.existing(destination.path(node.path))  # a series keeps its first attributes
            return stored.kind != "group" or (bool(wanted) and not stored.attributes)

        destination.create({path: node for path, node in nodes.items() if is_created(node)})

    def batches(self, wanted: Mapping[IncomingChunks, Route]) -> Iterator[tuple[IncomingChunks, Batch]]:
        is_first_time, self._has_been_through = not self._has_been_through, True
        if not (wanted or is_first_time):
            return
        total = self._input.total
        done = 0
        self._progress("Importing chunks", done, total)
        for batch in self._input.batches():
            if isinstance(batch, Keyed):
                for keyed in self._fetched(batch) if is_first_time else ():
                    self._write_other_keys(keyed)
            else:
                array, node = self._arrays[batch.array], self._input.nodes[batch.array]
                if is_first_time:
                    self._count(node, batch)
                if array in wanted:
                    kept, coords = wanted[array].follow(batch.coords)
                    for part in self._fetched(Chunks(batch.array, coords, batch.rows.where(kept))):
                        yield from ((array, each) for each in self._as_batches(node, part))
            done += len(batch.rows)
            self._progress("Importing chunks", done, total)
        if done != total:
            self._progress("Importing chunks", done, done)

    def counted(self) -> list[ImportedArray]:
        arrays = []
        for path, count in self._counts.items():
            node = self._input.nodes[path]
            found = count - self._count_repeats(node)
            if found or not node.is_stored_already:
                arrays.append(
                    ImportedArray(self._destination.path(path), node.given.shape or (), found, math.prod(node.grid))
                )
        return arrays

    def _fetched(self, batch: AnyBatch) -> Iterable[AnyBatch]:
        return [batch] if self._input.fetch is None else self._input.fetch(batch)  # type: ignore[return-value]

    def _count(self, node: InputNode, chunks: Chunks) -> None:
        rows = chunks.rows
        present: Mask = is_valid(rows.path) if self._input.fetch else rows.is_stored | rows.is_reference
        self._counts[node.path] += int(present.sum())
        if self._input.repeats != "impossible":
            numbers = chunk_numbers(chunks.coords[present], node.grid)
            self._chunk_numbers.setdefault(node.path, []).append(numbers)
            _refuse_repeats(node, numbers)

    def _as_batches(self, node: InputNode, chunks: Chunks) -> Iterator[Batch]:
        coords, stored, referenced = chunks.coords, chunks.rows.is_stored, chunks.rows.is_reference
        if referenced.any():
            if node.recoder is not None:
                reason = f"{node.recoder.reason}, and chunks that are only referenced cannot be rewritten"
                raise no_v3_form(node.path, reason)
            rows = chunks.rows.where(referenced)
            paths, which = rows.distinct_paths()
            urls = strings([self._input.urls.resolve(path) for path in paths])
            yield References(
                coords if referenced.all() else coords[referenced],
                pa.DictionaryArray.from_arrays(to_arrow(which), urls),
                rows.offset,
                rows.size,
            )
        if stored.any():
            values = chunks.rows.where(stored).raw
            if node.recoder is not None:
                with reading(f"a chunk of the array {node.path!r} in order to convert it (zarr_format=2 would not)"):
                    values = [node.recoder(value) for value in values.to_pylist()]
            yield Encoded(coords[stored], values)

    def _write_other_keys(self, batch: Keyed) -> None:
        session, rows = self._destination.session, batch.rows
        if self._other_keys is None:
            self._other_keys = set(session.list_keys(self._destination.group, chunks=False))
        for row in np.flatnonzero(rows.is_stored | rows.is_reference).tolist():
            key = self._destination.path(batch.keys[row].as_py())
            if key in self._written_keys and self._input.repeats == "refused":
                raise TxstoreError(f"The key {brief(key)} is given more than once. Keep one row for each key.")
            self._written_keys.add(key)
            if key in self._other_keys:
                if self._request.mode == "a":
                    continue
                self._destination.refuse_unless_overwriting(f"There is already a value at {key!r}")
            write_row(session, key, rows, row, self._input.urls)

    def _count_repeats(self, node: InputNode) -> int:
        batches = self._chunk_numbers.pop(node.path, [])
        if len(batches) < 2:
            return 0
        numbers = np.concatenate(batches)
        if self._input.repeats == "refused":
            _refuse_repeats(node, numbers)
        return len(_repeated(numbers))


def write_row(session: Session, key: str, rows: InputRows, row: int, urls: UrlResolver) -> None:
    if rows.raw[row].is_valid:
        set_key(session, key, rows.raw[row].as_py())
    else:
        length = None if rows.size[row] == TO_THE_END else int(rows.size[row])
        session.set_virtual_ref(key, urls.resolve(rows.path[row].as_py()), int(rows.offset[row]), length)


def chunk_numbers(coords: Ints, grid: Coords) -> Ints:
    """Each chunk's position in the grid, in C order."""
    strides = np.array([math.prod(grid[axis + 1 :]) for axis in range(len(grid))], np.int64)
    numbers: Ints = coords @ strides
    return numbers


def _repeated(numbers: Ints) -> Ints:
    ordered = np.sort(numbers)
    repeated: Ints = ordered[1:][ordered[1:] == ordered[:-1]]
    return repeated


def _refuse_repeats(node: InputNode, numbers: Ints) -> None:
    if len(repeated := _repeated(numbers)):
        coords = tuple(map(int, np.unravel_index(repeated[0], node.grid)))
        name = node.given.layout.spell(coords) if node.given.layout else coords
        raise TxstoreError(f"The chunk {name} of the array {node.path!r} is given more than once. Keep one of them.")
