"""Sets many chunks or virtual references of one array at once, from columns.

The columns come from users, as lists, NumPy arrays or Arrow arrays, so they are checked here. They are sorted and
written as one run, and the draft changes only once all of that has succeeded.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from txstore._cache import Cache
from txstore._draft import reuse
from txstore._draft.draft import Draft
from txstore._draft.restructure import writable_array
from txstore._errors import TxstoreError, VirtualSourceError
from txstore._format.keys import COORDINATE_LIMIT
from txstore._format.records import LENGTH_LIMIT, OFFSET_LIMIT, TO_THE_END, Native, Source, Stamp, Value, Virtual
from txstore._format.rows import NOWHERE, Ints, Place, Rows, is_ascending, sort_keys
from txstore._model.metadata import parse_metadata
from txstore._objects.sources import source_url
from txstore._objects.writer import INLINE_CHUNK_BYTES
from txstore._storage.urls import parse_url
from txstore._tree.compaction import write_run
from txstore._tree.connection import Connection

_BATCH_ROWS = 1 << 18
_STAMP_CACHE_BYTES = 32 << 20

RowChoice = slice | Ints


class Stamper:
    """Makes the sources for new references, and stamps those that it is allowed to look at.

    It looks at each remote file once. Local files are cheap enough to look at again, unless `remember_local` is set.
    """

    def __init__(self, connection: Connection, *, remember_local: bool = False) -> None:
        self._connection = connection
        self._remember_local = remember_local
        self._patience_seconds = 0
        self._stamps: Cache[Stamp] = Cache(_STAMP_CACHE_BYTES)

    def sources(self, locations: Sequence[str | os.PathLike[str]]) -> list[Source]:
        """Return a source for each location. One that gets no stamp is held to the present time, if checks are on."""
        allowed = self._connection.sources.allowed
        urls = [source_url(location, allowed) for location in locations]
        stamps = {url: self._stamps.peek(url) for url in urls}
        for url in stamps:  # a file is mostly referenced again because it has changed
            self._connection.sources.forget(url)
        new = [url for url, stamp in stamps.items() if stamp is None]
        for url, stamp in zip(new, self._connection.sources.stamps(new), strict=True):
            stamps[url] = stamp
            if stamp and (self._remember_local or not parse_url(url).is_local):
                self._stamps.put(url, stamp, len(url))
        # A relocation that we had not seen would be applied to these references, though it came before them.
        relocations = len(self._connection.log.state_within(self._patience_seconds).relocations)
        self._patience_seconds = 1
        hold = self._connection.sources.hold()
        return [Source(url, stamps[url], relocations, None if stamps[url] else hold) for url in urls]


def virtual_value(
    stamper: Stamper, key: str, url: str | os.PathLike[str], offset: int, length: int | None
) -> Value | None:
    """Check one virtual reference, and return its value.

    A length of None runs to the end of the source. A length of 0 means that there is no chunk, and gives None.
    """
    if type(offset) is type(length) is int and 0 <= offset < OFFSET_LIMIT and 0 < length < LENGTH_LIMIT:
        [source] = stamper.sources([url])
        if source.stamp is None or offset + length <= source.stamp.size:
            return Virtual(source, offset, length)
    # The columnar path knows the special cases and the errors, but takes several times as long over one row.
    lengths = [TO_THE_END if length is None else length]
    return _virtual_rows(stamper, key, 1, url, [offset], lengths)(np.zeros((0, 1), np.int64), slice(None)).value(0)


def set_virtual_refs(
    draft: Draft, stamper: Stamper, path: str, coords: Any, urls: Any, offsets: Any, lengths: Any
) -> None:
    """Point chunks of an array at ranges of sources. A length of 0 deletes the chunk, and -1 runs to the end."""
    axes = _axes(draft, path, coords)
    _write(draft, path, axes, _virtual_rows(stamper, f"/{path}", axes.shape[1], urls, offsets, lengths))


def set_chunks(draft: Draft, path: str, coords: Any, values: Any) -> None:
    """Store the encoded bytes of chunks of an array. Where the base has the same bytes already, those are kept."""
    axes = _axes(draft, path, coords)
    blob, starts, lengths = _binary_column(path, values, axes.shape[1])
    are_shards = reuse.has_shards(draft.nodes.get(path))

    def rows(selected_axes: Ints, selection: RowChoice) -> Rows:
        offset, length = starts[selection].copy(), lengths[selection]
        place, checksums = np.zeros(len(length), np.int64), np.zeros(len(length), np.uint64)
        numbers: dict[Place, int] = {blob: 0}
        large = np.flatnonzero(length > INLINE_CHUNK_BYTES).tolist()
        data = [memoryview(blob)[offset[row] : offset[row] + length[row]] for row in large]
        stored = reuse.stored_chunks(draft, path, selected_axes[:, large], data)
        for number, row in enumerate(large):
            value = stored.get(number) or draft.writer.add_value(data[number], is_shard=are_shards)
            if isinstance(value, Native):
                place[row] = numbers.setdefault(value.object, len(numbers))
                offset[row], checksums[row] = value.offset, value.checksum
        return Rows.of_columns(selected_axes, list(numbers), place, offset, length, checksums)

    _write(draft, path, axes, rows)


def _write(draft: Draft, path: str, axes: Ints, make_rows: Callable[[Ints, RowChoice], Rows]) -> None:
    """Write chunks as one run, sorting them if need be, and refuse any that is given twice.

    `make_rows` is called for each batch, with its coordinates and its positions in the caller's columns.
    """
    order = None
    if not is_ascending(axes):
        [keys] = sort_keys(axes)
        order = np.argsort(keys, kind="stable")
        repeats = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        if len(repeats):
            twice = tuple(axes[:, order[repeats[0]]].tolist())
            raise TxstoreError(f"Chunk {twice} of /{path} is given more than once. Keep one row for each chunk.")

    def batches() -> Iterator[Rows]:
        for start in range(0, axes.shape[1], _BATCH_ROWS):
            selection = slice(start, start + _BATCH_ROWS) if order is None else order[start : start + _BATCH_ROWS]
            yield make_rows(axes[:, selection], selection)

    draft.edit_node(path, written=write_run(draft.writer, batches()))


def _axes(draft: Draft, path: str, coords: Any) -> Ints:
    """Check that the user's coordinates, shaped (n, rank), lie in an array's chunk grid. Return them as (rank, n)."""
    node, found = writable_array(draft, path)
    rank = found.layout.rank
    array = _integers(f"/{path}", "coords", coords)
    if array.ndim == 1 and (rank == 1 or not len(array)):
        array = array.reshape(len(array), rank)
    if array.ndim != 2 or array.shape[1] != rank:
        raise TxstoreError(f"The coords for /{path} have shape {array.shape}, and must have shape (n, {rank}).")
    grid = parse_metadata(node.documents).grid_shape
    for axis, column in enumerate(array.T if len(array) else ()):
        limit = min(grid[axis], COORDINATE_LIMIT) if grid else COORDINATE_LIMIT
        if column.min() < 0 or column.max() >= limit:
            chunk = tuple(array[((column < 0) | (column >= limit)).argmax()].tolist())
            raise TxstoreError(
                f"Chunk {chunk} is outside the chunk grid {grid} of /{path}. Check the coordinates, or resize it first."
            )
    return array.T


def _integers(what: str, name: str, column: Any) -> Ints:
    """Return a column as int64, and refuse any that is not of integers. `what` and `name` are for the error."""
    try:
        array = np.asarray(column)
    except ValueError:
        array = np.array(None)
    if array.size and array.dtype.kind not in "iu":
        raise TxstoreError(f"The {name} for {what} must be integers, with none missing.")
    if array.dtype == np.uint64:  # so that a huge value stays out of range, rather than becoming -1
        array = np.minimum(array, np.uint64(2**63 - 1))
    return array.astype(np.int64, copy=False)


def _virtual_rows(
    stamper: Stamper, what: str, count: int, urls: Any, offsets: Any, lengths: Any
) -> Callable[[Ints, RowChoice], Rows]:
    """Check columns of references and stamp their sources. Return a function that makes rows of a selection of them."""
    if hasattr(offsets, "buffers") and offsets.null_count:
        offsets = offsets.cast("int64").fill_null(-1)  # refused below, unless the chunk is absent
    offset, length = _integers(what, "offsets", offsets), _integers(what, "lengths", lengths)
    locations, place = _url_column(what, urls, count)
    if not (count,) == offset.shape == length.shape == place.shape:
        raise TxstoreError(
            f"The urls, offsets and lengths for {what} must each have one item for each of {count} chunks."
        )
    present = length != 0
    if not present.all():
        place, offset = np.where(present, place, NOWHERE), offset * present
    if (place[present] == NOWHERE).any():
        raise TxstoreError(f"A reference for {what} has no URL. For a chunk that is absent, give a length of 0.")
    if count and not (
        offset.min() >= 0 and offset.max() < OFFSET_LIMIT and length.min() >= TO_THE_END and length.max() < LENGTH_LIMIT
    ):
        raise TxstoreError(f"A reference for {what} has a negative or impossibly large offset or length.")

    used = np.zeros(len(locations) + 1, bool)
    used[place] = True
    numbers = np.flatnonzero(used[:-1])
    sources = stamper.sources([locations[number] for number in numbers.tolist()])
    if len(sources) < len(locations):
        place = np.append(used[:-1].cumsum() - 1, NOWHERE)[place]
    if any(source.stamp for source in sources):
        length = _checked_lengths(what, sources, place, offset, length)
    return lambda axes, rows: Rows.of_columns(axes, sources, place[rows], offset[rows], length[rows])


def _checked_lengths(what: str, sources: list[Source], place: Ints, offset: Ints, length: Ints) -> Ints:
    """Refuse a reference that ends beyond its source, and return the lengths.

    Those that run to the end are filled in. Both need the source's size, which only one with a stamp has.
    """
    size = np.array([*(source.stamp.size if source.stamp else -1 for source in sources), -1], np.int64)[place]
    known = size >= 0
    length = np.where(known & (length == TO_THE_END), np.maximum(size - offset, 1), length)
    beyond = known & ((offset + length > size) | (length >= LENGTH_LIMIT))
    if beyond.any():
        row = beyond.argmax()
        raise VirtualSourceError(
            f"A reference for {what} ends at byte {offset[row] + length[row]} of {sources[place[row]].url}, which has "
            f"only {size[row]} bytes. The file is truncated, or is not the one that was scanned."
        )
    return length


def _url_column(what: str, urls: Any, count: int) -> tuple[list[str], Ints]:
    """Return the distinct URLs, and for each row the number of its own, or NOWHERE if it has none."""
    if isinstance(urls, str | os.PathLike):
        return [os.fspath(urls)], np.zeros(count, np.int64)
    if isinstance(urls, list | tuple):
        numbers: dict[Any, int] = {None: NOWHERE}
        place = np.fromiter((numbers.setdefault(url, len(numbers) - 1) for url in urls), np.int64, len(urls))
        return list(numbers)[1:], place

    import pyarrow as pa

    try:
        column = urls.astype(object) if isinstance(urls, np.ndarray) and urls.dtype.kind == "T" else urls
        column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    except (pa.ArrowException, TypeError) as error:
        raise TxstoreError(f"The urls for {what} must be one string or a column of strings: {error}") from None
    indices = column.indices.cast(pa.int64())
    return column.dictionary.to_pylist(), _to_numpy(indices.fill_null(NOWHERE) if indices.null_count else indices)


def _to_numpy(integers: Any) -> Ints:
    """View an Arrow int64 array without nulls as NumPy. Arrow's own conversion would load pandas."""
    return np.frombuffer(integers.buffers()[1] or b"", np.int64)[integers.offset :][: len(integers)]


def _binary_column(path: str, values: Any, count: int) -> tuple[bytes, Ints, Ints]:
    """Return a column's values end to end, with where each starts and how long it is."""
    import pyarrow as pa

    try:
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.large_binary())
        column = column.cast(pa.large_binary())
    except (pa.ArrowException, TypeError) as error:
        raise TxstoreError(f"The values for /{path} must be a column of bytes: {error}") from None
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if column.null_count or len(column) != count:
        raise TxstoreError(f"The values for /{path} must hold bytes for each of {count} chunks, and no nulls.")
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[column.offset :][: count + 1]
    return bytes(memoryview(data or b"")[bounds[0] : bounds[-1]]), bounds[:-1] - bounds[0], np.diff(bounds)
