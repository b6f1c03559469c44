"""Reading an Icechunk manifest, which is a FlatBuffer, a column at a time.

Icechunk's own iterator leaves out what it recorded of each source, and always goes through a whole array.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zstandard

from txstore._format.rows import Ints
from txstore._formats.icechunk.refs import INLINE, NATIVE, VIRTUAL, Refs
from txstore._model.arrow import binary, to_arrow, to_numpy
from txstore._storage.base import Bytes

KNOWN_VERSIONS = (1, 2)

_HEADER_BYTES = 39  # the last three are the version, the kind of file and the compression
_FIELDS = 9
_ARRAYS, _DICTIONARY, _LOCATION_COMPRESSION = 1, 2, 3
_NODE_ID, _REFS = 0, 1
_INDEX, _INLINE, _OFFSET, _LENGTH, _CHUNK_ID, _LOCATION, _ETAG, _MODIFIED, _COMPRESSED_LOCATION = range(_FIELDS)
_NODE_ID_BYTES, _CHUNK_ID_BYTES = 8, 12
_LONGEST_LOCATION = 1 << 16
_ROWS_AT_ONCE = 1 << 16
"""Few enough that their part of the manifest stays in the processor's cache while each column is read."""
_BASE32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

Change = Callable[[bytes], bytes]


class Manifest:
    def __init__(self, data: Bytes) -> None:
        version, _, is_compressed = bytes(data[_HEADER_BYTES - 3 : _HEADER_BYTES])
        if version not in KNOWN_VERSIONS:
            raise ValueError(f"it is in version {version} of Icechunk's format. Upgrade txstore")
        body = memoryview(data)[_HEADER_BYTES:]
        self._buffer = buffer = _Buffer(_decompressed(body) if is_compressed else body)
        self._root = _Tables(buffer, buffer.follow(np.zeros(1, np.int64)))
        self._arrays = _Tables(buffer, buffer.tables_in(self._root.vector(_ARRAYS, 0)))
        ids = self._arrays.fixed(_NODE_ID, _NODE_ID_BYTES)
        self._numbers = {node_id: number for number, node_id in enumerate(ids.to_pylist() if ids else ())}

    def refs(self, node_id: bytes, rank: int, resolve: Change) -> Refs:
        """Return a node's references. `resolve` makes a location absolute."""
        slots = self._arrays.vector(_REFS, self._numbers[node_id]) if node_id in self._numbers else range(0)

        decompress = self._decompressing(resolve)
        batches = (slots[start : start + _ROWS_AT_ONCE] for start in range(0, len(slots), _ROWS_AT_ONCE))
        tables = (_Tables(self._buffer, self._buffer.tables_in(batch)) for batch in batches)
        return Refs.join([self._refs_in(rows, rank, resolve, decompress) for rows in tables], rank)

    def _refs_in(self, rows: _Tables, rank: int, resolve: Change, decompress: Change) -> Refs:
        first = self._buffer.follow(rows.field(_INDEX))
        axes = self._buffer.read("<u4", first + 4 * np.arange(1, rank + 1)[:, None])
        parts = [rows.fixed(_CHUNK_ID, _CHUNK_ID_BYTES), rows.text(_INLINE)]
        if (locations := rows.text(_LOCATION)) is not None:
            parts.append(_each_distinct(locations, resolve))
        if (locations := rows.text(_COMPRESSED_LOCATION)) is not None:
            parts.append(_each_distinct(locations, decompress))
        # A row has just one of those, and the others are empty.
        given = [part for part in parts if part is not None] or [pa.repeat(binary([b""])[0], len(first))]
        what = given[0] if len(given) == 1 else pc.binary_join_element_wise(*given, binary([b""])[0])

        kind, length = np.full(len(first), VIRTUAL), rows.number(_LENGTH, "<u8")
        if rows.has(_INLINE):
            is_inline = rows.field(_INLINE) > 0
            kind[is_inline], length = INLINE, np.where(is_inline, to_numpy(pc.binary_length(what)), length)
        if rows.has(_CHUNK_ID):
            kind[rows.field(_CHUNK_ID) > 0] = NATIVE
        offset, modified = rows.number(_OFFSET, "<u8"), rows.number(_MODIFIED, "<u4")
        return Refs.of(axes, kind, offset, length, what, modified, rows.text(_ETAG))

    def _decompressing(self, resolve: Change) -> Change:
        if self._root.has(_LOCATION_COMPRESSION) and not self._root.number(_LOCATION_COMPRESSION, "u1")[0]:
            return resolve
        given = self._root.text(_DICTIONARY)
        dictionary = None if given is None else given[0].as_py()
        decompressor = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary) if dictionary else None)
        return lambda data: resolve(decompressor.decompress(data, _LONGEST_LOCATION))


def id_bytes(text: str) -> bytes:
    """Icechunk spells ids in Crockford's base 32, with spare bits at the end."""
    number = 0
    for letter in text:
        number = number * 32 + _BASE32.index(letter)
    return (number >> len(text) * 5 % 8).to_bytes(len(text) * 5 // 8)


def _decompressed(body: Bytes) -> Bytes:
    stream, size = zstandard.ZstdDecompressor().stream_reader(body), zstandard.frame_content_size(body)
    if size < 0:
        return stream.read()
    data = np.empty(size, np.uint8).data  # NumPy asks for large pages, which halves the time
    return data[: stream.readinto(data)]


def _each_distinct(column: pa.Array, change: Change) -> pa.Array:
    encoded = column.dictionary_encode()
    return binary([item and change(item) for item in encoded.dictionary.to_pylist()]).take(encoded.indices)


class _Buffer:
    def __init__(self, data: Bytes) -> None:
        self.data = data

    def read(self, dtype: str, positions: Ints) -> Ints:
        """Return the number at each position. In a FlatBuffer, that is a multiple of the number's size."""
        size = np.dtype(dtype).itemsize
        numbers = np.frombuffer(self.data, dtype, len(self.data) // size)
        return np.asarray(numbers.take(positions >> (size.bit_length() - 1)), np.int64)

    def follow(self, positions: Ints) -> Ints:
        return positions + self.read("<u4", positions)

    def tables_in(self, slots: range) -> Ints:
        """Return where the tables are that some slots of a vector lead to."""
        steps = np.frombuffer(self.data, "<u4", len(slots), slots.start)
        return np.add(np.arange(slots.start, slots.stop, slots.step), steps, dtype=np.int64)

    def slices(self, starts: Ints, lengths: Ints) -> pa.Array:
        """Arrow cuts the buffer at each start and end, and we take every other piece. No two may overlap in part."""
        if (starts[:-1] > starts[1:]).all():  # as they usually are, since a FlatBuffer is written backwards
            distinct, lengths, numbers = starts[::-1], lengths[::-1], np.arange(len(starts) - 1, -1, -1)
        else:
            distinct, first, numbers = np.unique(starts, return_index=True, return_inverse=True)
            lengths = lengths[first]
        edges = np.stack([distinct, distinct + lengths], axis=1).ravel()
        pieces = pa.Array.from_buffers(
            pa.large_binary(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, self.data))]
        )
        pieces.validate(full=True)
        return pieces.take(to_arrow(2 * numbers))


class _Tables:
    """Some FlatBuffer tables of one type. Each begins with the way to its list of where its fields are."""

    def __init__(self, buffer: _Buffer, positions: Ints) -> None:
        self._buffer, self._positions = buffer, positions
        lists = to_arrow(positions - buffer.read("<i4", positions)).dictionary_encode()  # there are only a few
        self._list_of, starts = to_numpy(lists.indices), to_numpy(lists.dictionary)
        entries = 4 + 2 * np.arange(_FIELDS)[:, None]
        is_listed = buffer.read("<u2", starts) > entries
        self._steps = buffer.read("<u2", (starts + entries) * is_listed) * is_listed
        """For each field and each list, how far into a table the field is, or zero."""

    def has(self, number: int) -> bool:
        """Say whether any of the tables has a field."""
        return bool(self._steps[number].any())

    def field(self, number: int) -> Ints:
        """Return where each table has a field, or zero if it has not."""
        return self._where_given(number, self._positions + self._steps[number].take(self._list_of))

    def number(self, number: int, dtype: str) -> Ints:
        """Return a field of each table, or zero for one that has not got it."""
        if not self.has(number):
            return np.zeros(len(self._positions), np.int64)
        positions = self.field(number)
        return self._where_given(number, self._buffer.read(dtype, positions))

    def fixed(self, number: int, size: int) -> pa.Array | None:
        """Return a field of so many bytes, which is empty in a table that has not got it. Return None if none has."""
        if not self.has(number):
            return None
        positions = self.field(number)
        return self._buffer.slices(positions, size * (positions > 0))

    def text(self, number: int) -> pa.Array | None:
        """Do as `fixed` does, for a field that says how long it is."""
        if not self.has(number):
            return None
        positions = self.field(number)
        vectors = self._buffer.follow(positions)
        starts, lengths = vectors + 4, self._buffer.read("<u4", vectors)
        return self._buffer.slices(self._where_given(number, starts), self._where_given(number, lengths))

    def vector(self, number: int, row: int) -> range:
        """Return where the slots of one row's vector are."""
        vector = self._buffer.follow(self.field(number)[row : row + 1])
        first, count = int(vector[0]) + 4, int(self._buffer.read("<u4", vector)[0])
        if first + 4 * count > len(self._buffer.data):
            raise ValueError("it is damaged")
        return range(first, first + 4 * count, 4)

    def _where_given(self, number: int, column: Ints) -> Ints:
        """Return a column with zero for each table that has not got a field."""
        is_given = self._steps[number] > 0
        return column if is_given.all() else column * is_given.take(self._list_of)
