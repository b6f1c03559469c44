"""Reading an Icechunk manifest, which is a FlatBuffer, a column at a time.

Icechunk's own iterator leaves out what it recorded of each source, and always goes through a whole array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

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
_ARRAYS, _DICTIONARY, _LOCATION_COMPRESSION = 1, 2, 3
_NODE_ID, _REFS = 0, 1
_INDEX, _INLINE, _OFFSET, _LENGTH, _CHUNK_ID, _LOCATION, _ETAG, _MODIFIED, _COMPRESSED_LOCATION = range(9)
_NODE_ID_BYTES, _CHUNK_ID_BYTES = 8, 12
_LONGEST_LOCATION = 1 << 16
_BASE32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


class Manifest:
    def __init__(self, data: Bytes) -> None:
        version, _, is_compressed = bytes(data[_HEADER_BYTES - 3 : _HEADER_BYTES])
        if version not in KNOWN_VERSIONS:
            raise ValueError(f"it is in version {version} of Icechunk's format. Upgrade txstore")
        body = data[_HEADER_BYTES:]
        buffer = _Buffer(zstandard.ZstdDecompressor().stream_reader(body).read() if is_compressed else bytes(body))
        self._root = _Tables(buffer, buffer.follow(np.zeros(1, np.int64)))
        self._arrays = self._root.children(_ARRAYS, 0)
        ids = self._arrays.fixed(_NODE_ID, _NODE_ID_BYTES).to_pylist()
        self._numbers = {node_id: number for number, node_id in enumerate(ids)}
        self.nbytes = len(buffer.data)

    def refs(self, node_id: bytes, rank: int, resolve: Callable[[bytes], bytes]) -> Refs:
        """Return a node's references. `resolve` makes a location absolute."""
        if node_id not in self._numbers:
            return Refs.join([], rank)
        rows = self._arrays.children(_REFS, self._numbers[node_id])
        first = rows.buffer.follow(rows.field(_INDEX)) + 4
        axes = np.array([rows.buffer.read("<u4", first + 4 * axis) for axis in range(rank)], np.int64)
        is_native, is_inline = rows.field(_CHUNK_ID) > 0, rows.field(_INLINE) > 0
        kind = np.where(is_native, NATIVE, np.where(is_inline, INLINE, VIRTUAL))
        parts = [
            rows.fixed(_CHUNK_ID, _CHUNK_ID_BYTES),
            rows.text(_INLINE),
            _each_distinct(rows.text(_LOCATION), resolve),
            _each_distinct(rows.text(_COMPRESSED_LOCATION), self._decompressing(resolve)),
        ]
        # A row has just one of those, and the others are empty.
        given = [part for part in parts if pc.max(pc.binary_length(part)).as_py()] or parts[:1]
        what = given[0] if len(given) == 1 else pc.binary_join_element_wise(*given, binary([b""])[0])
        length = np.where(is_inline, to_numpy(pc.binary_length(what)), rows.number(_LENGTH, "<u8"))
        offset, modified = rows.number(_OFFSET, "<u8"), rows.number(_MODIFIED, "<u4")
        return Refs.of(axes.reshape(rank, len(what)), kind, offset, length, what, modified, rows.text(_ETAG))

    def _decompressing(self, resolve: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
        [dictionary] = self._root.text(_DICTIONARY).to_pylist()
        if self._root.field(_LOCATION_COMPRESSION)[0] and not self._root.number(_LOCATION_COMPRESSION, "u1")[0]:
            return resolve
        decompressor = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary) if dictionary else None)
        return lambda data: resolve(decompressor.decompress(data, _LONGEST_LOCATION))


def id_bytes(text: str) -> bytes:
    """Icechunk spells ids in Crockford's base 32, with spare bits at the end."""
    number = 0
    for letter in text:
        number = number * 32 + _BASE32.index(letter)
    return (number >> len(text) * 5 % 8).to_bytes(len(text) * 5 // 8)


def _each_distinct(column: pa.Array, change: Callable[[bytes], bytes]) -> pa.Array:
    encoded = column.dictionary_encode()
    return binary([item and change(item) for item in encoded.dictionary.to_pylist()]).take(encoded.indices)


class _Buffer:
    def __init__(self, data: bytes) -> None:
        self.data = data

    def read(self, dtype: str, positions: Ints) -> Ints:
        """Return the number at each position, which need not be aligned."""
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        numbers: Any = np.ndarray((count,), dtype, self.data, strides=(1,))[positions]
        return np.asarray(numbers, np.int64)

    def follow(self, positions: Ints) -> Ints:
        return positions + self.read("<u4", positions)

    def slices(self, starts: Ints, lengths: Ints) -> pa.Array:
        """Arrow cuts the buffer at each start and end, and we take every other piece. No two may overlap in part."""
        distinct, first, numbers = np.unique(starts, return_index=True, return_inverse=True)
        edges = np.stack([distinct, distinct + lengths[first]], axis=1).ravel()
        pieces = pa.Array.from_buffers(
            pa.large_binary(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, self.data))]
        )
        pieces.validate(full=True)
        return pieces.take(to_arrow(2 * numbers))


class _Tables:
    """Some FlatBuffer tables of one type. Each begins with the way to its list of where its fields are."""

    def __init__(self, buffer: _Buffer, positions: Ints) -> None:
        self.buffer, self._positions = buffer, positions
        self._lists, self._list_of = np.unique(positions - buffer.read("<i4", positions), return_inverse=True)

    def field(self, number: int) -> Ints:
        """Return where each table has a field, or zero if it has not."""
        entry = 4 + 2 * number
        is_listed = self.buffer.read("<u2", self._lists) > entry
        steps = (self.buffer.read("<u2", (self._lists + entry) * is_listed) * is_listed)[self._list_of]
        return np.where(steps, self._positions + steps, 0)

    def number(self, number: int, dtype: str) -> Ints:
        positions = self.field(number)
        return np.where(positions, self.buffer.read(dtype, positions), 0)

    def fixed(self, number: int, size: int) -> pa.Array:
        positions = self.field(number)
        return self._slices(positions, np.where(positions, size, 0))

    def text(self, number: int) -> pa.Array:
        positions = self.field(number)
        if not positions.any():
            return self._slices(positions, positions)
        vectors = np.where(positions, self.buffer.follow(positions), 0)
        return self._slices(
            np.where(positions, vectors + 4, 0), np.where(positions, self.buffer.read("<u4", vectors), 0)
        )

    def children(self, number: int, row: int) -> _Tables:
        """Return the tables in one row's vector."""
        vector = self.buffer.follow(self.field(number)[row : row + 1])
        [count] = self.buffer.read("<u4", vector).tolist()
        if 4 * count > len(self.buffer.data):
            raise ValueError("it is damaged")
        return _Tables(self.buffer, self.buffer.follow(vector + 4 + 4 * np.arange(count)))

    def _slices(self, starts: Ints, lengths: Ints) -> pa.Array:
        return self.buffer.slices(starts, lengths) if lengths.any() else pa.repeat(binary([b""])[0], len(starts))
