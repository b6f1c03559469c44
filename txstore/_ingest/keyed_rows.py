"""What an input's keys hold, as columns.

A row is stored bytes if `raw` is not null, a reference if it has a `path` and a `size` other than zero, and otherwise
nothing at all. A `size` of -1 reaches to the end of the object.

pyarrow imports pandas, which takes longer than importing millions of references, as soon as it converts a Python
object or makes a NumPy array. The conversions here go through buffers instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txstore._format.records import TO_THE_END

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class InputRows:
    path: pa.DictionaryArray
    offset: Integers
    size: Integers
    raw: pa.LargeBinaryArray

    @classmethod
    def of(cls, count: int, *, path: Any = None, offset: Any = None, size: Any = None, raw: Any = None) -> InputRows:
        """Rows from Arrow columns of any suitable type. An absent column is all null."""
        path, raw = typed(path, count, pa.large_string(), keep_dictionary=True), typed(raw, count, pa.large_binary())
        path = path if pa.types.is_dictionary(path.type) else path.dictionary_encode()
        return cls(path, _integers(offset, count, 0), _integers(size, count, TO_THE_END), raw)

    @classmethod
    def stored(cls, values: Sequence[bytes]) -> InputRows:
        return cls.of(len(values), raw=binary(values))

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def is_stored(self) -> Mask:
        return is_valid(self.raw)

    @property
    def is_reference(self) -> Mask:
        result: Mask = is_valid(self.path) & (self.size != 0) & ~self.is_stored
        return result

    def take(self, positions: Integers) -> InputRows:
        indices = to_arrow(positions)
        return InputRows(self.path.take(indices), self.offset[positions], self.size[positions], self.raw.take(indices))

    def where(self, mask: Mask) -> InputRows:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def distinct_paths(self) -> tuple[list[str], Integers]:
        """The paths in use, and each row's position among them. Every row must have a path."""
        indices = to_numpy(self.path.indices)
        used = np.bincount(indices) > 0
        return self.path.dictionary.take(to_arrow(np.flatnonzero(used))).to_pylist(), (np.cumsum(used) - 1)[indices]


@dataclass(frozen=True)
class Chunks:
    """Rows of one array, each with its chunk's coordinates."""

    array: str
    coords: Integers
    rows: InputRows


@dataclass(frozen=True)
class Keyed:
    """Rows with their store keys."""

    keys: pa.Array
    rows: InputRows


def to_numpy(column: pa.Array) -> Integers:
    """The values of an integer or boolean column. Those of null rows are arbitrary."""
    if not len(column):
        return np.empty(0, np.int64)
    column = column.cast(pa.int64())
    return np.frombuffer(column.buffers()[1], np.int64, len(column), 8 * column.offset)


def to_arrow(values: Integers) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))])


def binary(values: Sequence[bytes]) -> pa.Array:
    ends = np.cumsum([0, *map(len, values)], dtype=np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def strings(values: Sequence[str]) -> pa.Array:
    return binary([value.encode() for value in values]).cast(pa.string())


def is_valid(column: pa.Array) -> Mask:
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return to_numpy(column.is_valid()).astype(bool)


def matches(column: pa.Array, pattern: str) -> Mask:
    """Which rows of a column of text or bytes match. Null rows do not."""
    if pa.types.is_dictionary(column.type):
        found = pc.match_substring_regex(column.dictionary, pattern).take(column.indices)
    else:
        found = pc.match_substring_regex(column, pattern)
    result: Mask = to_numpy(found).astype(bool) & is_valid(found)
    return result


def without(column: pa.Array, mask: Mask) -> pa.Array:
    """The column, with nulls in those rows."""
    if not mask.any():
        return column
    return pc.if_else(to_arrow(mask.astype(np.int64)).cast(pa.bool_()), pa.nulls(len(column), column.type), column)


def typed(column: Any, count: int, wanted: pa.DataType, *, keep_dictionary: bool = False) -> pa.Array:
    if column is None or column.null_count == count:  # writers give an empty column whatever type they please
        return pa.nulls(count, wanted)
    if pa.types.is_dictionary(column.type):
        values = typed(column.dictionary, len(column.dictionary), wanted)
        if keep_dictionary and not values.null_count:
            return pa.DictionaryArray.from_arrays(column.indices, values)
        return values.take(column.indices)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        raise ValueError(f"a column that should hold text or bytes has the type {column.type}")
    return column.cast(wanted)


def _integers(column: Any, count: int, default: int) -> Integers:
    if column is None or column.null_count == count:
        return np.full(count, default, np.int64)
    if pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        raise ValueError(f"a column of offsets or sizes has the type {column.type}")
    if pa.types.is_floating(column.type):  # pandas turns integers with gaps into floats, and the gaps into NaN
        column = pc.if_else(pc.is_nan(column), pa.nulls(count, column.type), column)
        if (largest := pc.max(column).as_py() or 0) >= 2 ** (np.finfo(f"f{column.type.byte_width}").nmant + 1):
            raise ValueError(
                f"the offset or size {largest:.0f} is held in a {column.type.bit_width}-bit float, which may have "
                "rounded it. Make the table again with integers"
            )
    values = to_numpy(column)
    if column.null_count:
        valid = is_valid(column)
        values, given = np.where(valid, values, default), values[valid]
    else:
        given = values
    if given.min(initial=0) < 0:
        raise ValueError(f"an offset or size is negative ({given.min()})")
    return values
