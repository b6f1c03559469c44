"""What an input's keys hold, as columns.

A row is stored bytes if `raw` is not null, a reference if it has a `path` and a `size` other than zero, and otherwise
nothing at all. A `size` of -1 reaches to the end of the object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._format.records import TO_THE_END
from txstore._format.rows import Ints, Mask
from txstore._model.arrow import binary, is_valid, to_arrow, to_numpy


@dataclass(frozen=True)
class InputRows:
    path: pa.DictionaryArray
    offset: Ints
    size: Ints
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

    def take(self, positions: Ints) -> InputRows:
        indices = to_arrow(positions)
        return InputRows(self.path.take(indices), self.offset[positions], self.size[positions], self.raw.take(indices))

    def where(self, mask: Mask) -> InputRows:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def distinct_paths(self) -> tuple[list[str], Ints]:
        """The paths in use, and each row's position among them. Every row must have a path."""
        indices = to_numpy(self.path.indices)
        used = np.bincount(indices) > 0
        return self.path.dictionary.take(to_arrow(np.flatnonzero(used))).to_pylist(), (np.cumsum(used) - 1)[indices]


@dataclass(frozen=True)
class Chunks:
    """Rows of one array, each with its chunk's coordinates."""

    array: str
    coords: Ints
    rows: InputRows


@dataclass(frozen=True)
class Keyed:
    """Rows with their store keys."""

    keys: pa.Array
    rows: InputRows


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


def _integers(column: Any, count: int, default: int) -> Ints:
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
