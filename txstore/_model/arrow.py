"""Converts columns between Arrow, NumPy and Python.

pyarrow imports pandas, which takes longer than importing millions of references, as soon as it converts a Python
object or makes a NumPy array. The conversions here go through buffers instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from txstore._format.rows import Ints, Mask


def to_numpy(column: pa.Array) -> Ints:
    """Return the values of an integer or boolean column. Those of null rows are arbitrary."""
    if not len(column):
        return np.empty(0, np.int64)
    column = column.cast(pa.int64())
    return np.frombuffer(column.buffers()[1], np.int64, len(column), 8 * column.offset)


def to_arrow(values: Ints) -> pa.Array:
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


def coordinates_of(references: pa.RecordBatch, rank: int) -> Ints:
    """Return the coordinates in a batch of `Session.references`, shaped (chunks, rank)."""
    return to_numpy(references["coords"].flatten()).reshape(len(references), rank)


class TextColumn(Sequence[str]):
    """An Arrow column of text, from which Python's strings are made only as they are asked for."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, position: Any) -> Any:
        return self._column[position].as_py()
