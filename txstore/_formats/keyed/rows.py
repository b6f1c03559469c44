"""What the keys of an input hold, as columns, and the ways to make those from Arrow's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._format.records import TO_THE_END
from txstore._format.rows import Ints, Mask
from txstore._model.arrow import TextColumn, is_valid, to_arrow, to_numpy
from txstore._model.chunk_refs import NO_FILE, ChunkRefs


class Keyed(NamedTuple):
    """Rows with their store keys, which have not been sorted into arrays. Their coordinates have no axes."""

    keys: pa.Array
    refs: ChunkRefs


class Chunks(NamedTuple):
    """Rows of one array, which is named by its path in the input."""

    array: str
    refs: ChunkRefs


def refs_of(count: int, *, path: Any = None, offset: Any = None, size: Any = None, raw: Any = None) -> ChunkRefs:
    """Make rows without coordinates from Arrow columns of any suitable type. An absent column is all null."""
    path, raw = typed(path, count, pa.large_string(), keep_dictionary=True), typed(raw, count, pa.large_binary())
    path = path if pa.types.is_dictionary(path.type) else path.dictionary_encode()
    files = to_numpy(path.indices)
    return ChunkRefs(
        np.empty((count, 0), np.int64),
        TextColumn(path.dictionary),
        np.where(is_valid(path), files, NO_FILE) if path.null_count else files,
        _integers(offset, count, 0),
        _integers(size, count, TO_THE_END),
        raw if raw.null_count < count else None,
    )


def matches(column: pa.Array, pattern: str) -> Mask:
    """Say which rows of a column of text or bytes match. Null rows do not."""
    if pa.types.is_dictionary(column.type):
        found = pc.match_substring_regex(column.dictionary, pattern).take(column.indices)
    else:
        found = pc.match_substring_regex(column, pattern)
    result: Mask = to_numpy(found).astype(bool) & is_valid(found)
    return result


def without(column: pa.Array, mask: Mask) -> pa.Array:
    """Return the column with nulls in those rows."""
    if not mask.any():
        return column
    return pc.if_else(to_arrow(mask.astype(np.int64)).cast(pa.bool_()), pa.nulls(len(column), column.type), column)


def typed(column: Any, count: int, wanted: pa.DataType, *, keep_dictionary: bool = False) -> pa.Array:
    """Return a column of text or bytes in the wanted type. Raises ValueError if it holds numbers."""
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
