"""The variables of a netCDF3 file, and where their records lie."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from txstore._format.keys import Coords
from txstore._formats.files.netcdf3.header import Declaration, Header
from txstore._formats.files.variables import (
    Chunking,
    FileVariable,
    Spans,
    in_the_file,
    plain_attribute,
    plain_attributes,
)
from txstore._model.part import Part
from txstore._storage.input_files import File

_SKIPPED_BYTES = 64 << 10


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    header, part = Header(file), Part()
    records = header.records
    # A record holds one step of each variable that has the unlimited dimension, padded unless there is only one.
    steps = [_step_bytes(variable) for variable in header.variables if _has_records(variable)]
    record_bytes = steps[0] if len(steps) == 1 else sum(length + -length % 4 for length in steps)
    part.add_group("", {name: plain_attribute(value) for name, value in header.attributes.items()})
    for variable in header.variables:
        name, dimensions, own, dtype, begin = variable
        is_record, step_bytes, size = _has_records(variable), _step_bytes(variable), dtype.itemsize
        shape = tuple(length or records for _, length in dimensions)
        if is_record and records * step_bytes > file.size:
            raise ValueError(f"it is truncated: it has {file.size:,} bytes, which cannot hold {records:,} records")
        stride = record_bytes if is_record else step_bytes
        # Each record is a chunk. Any other variable is one chunk.
        chunk_shape, count = ((1, *shape[1:]), records) if is_record else (shape, 1)
        coords = np.zeros((count, len(shape)), np.int64)
        coords[:, :1] = np.arange(count)[:, None]
        offsets, lengths = begin + np.arange(count) * stride, np.full(count, math.prod(chunk_shape) * size)
        chunking = Chunking(chunk_shape, (), in_the_file(coords, offsets, lengths))
        if (end := int((offsets + lengths).max(initial=0))) > file.size:
            raise ValueError(f"it is truncated: it has {file.size:,} bytes, and {name!r} ends at byte {end:,}")
        read = partial(_read, file, shape, dtype, begin, stride)
        names = tuple(dimension for dimension, _ in dimensions)
        part.add(FileVariable.of(name, names, shape, dtype, plain_attributes(own), read, partial(replace, chunking)))
    yield part


def _read(file: File, shape: Coords, dtype: Any, begin: int, stride: int, selection: Spans) -> Any:
    if not shape:
        return np.frombuffer(file.read(begin, dtype.itemsize), dtype).reshape(())
    steps, step_bytes = range(*selection[0].indices(shape[0])), math.prod(shape[1:]) * dtype.itemsize
    if stride == step_bytes:
        data = file.read(begin + steps.start * stride, len(steps) * stride)
    else:
        at_once = max((16 << 20) // stride, 1) if stride < _SKIPPED_BYTES else 1
        blocks = []
        for first in steps[::at_once]:
            count = min(at_once, steps.stop - first)
            records = file.read(begin + first * stride, (count - 1) * stride + step_bytes)
            blocks += [records[start : start + step_bytes] for start in range(0, count * stride, stride)]
        data = b"".join(blocks)
    return np.frombuffer(data, dtype).reshape(len(steps), *shape[1:])[(slice(None), *selection[1:])]


def _has_records(variable: Declaration) -> bool:
    return bool(variable.dimensions) and variable.dimensions[0][1] == 0


def _step_bytes(variable: Declaration) -> int:
    return math.prod(length for _, length in variable.dimensions[1:]) * variable.dtype.itemsize
