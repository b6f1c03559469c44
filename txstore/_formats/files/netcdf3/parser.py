"""netCDF3 files, through SciPy's reader."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.io  # noqa: F401 (so that a missing SciPy is noticed as this parser is loaded)

from txstore._format.keys import Coords
from txstore._formats.files.variables import Chunking, FileVariable, in_the_file, plain_attribute
from txstore._model.part import Part
from txstore._storage.input_files import File
from txstore._upstream import netcdf3_header

_SKIPPED_BYTES = 64 << 10


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    if file.start[3] not in (1, 2):
        raise ValueError("it is in netCDF's 64-bit data format (CDF-5). Convert it with `nccopy -k netCDF-4`")
    described, records, attributes = netcdf3_header(file.open(_SKIPPED_BYTES))
    if records < 0:
        raise ValueError("its header does not say how many records it has, as while it is being written")

    # A record holds one step of each variable that has the unlimited dimension, padded unless there is only one.
    steps = [math.prod(shape[1:]) * size for _, _, shape, _, _, size, *_ in described if shape[:1] == (None,)]
    record_bytes = steps[0] if len(steps) == 1 else sum(length + -length % 4 for length in steps)
    part = Part()
    part.add_group("", _attributes(attributes))
    for name, dimensions, declared, own, _, size, spelled, begin, _ in described:
        is_record = declared[:1] == (None,)
        shape = tuple(records if length is None else int(length) for length in declared)
        dtype, step_bytes = np.dtype("S1" if spelled == ">c" else spelled), math.prod(shape[1:]) * size
        stride = record_bytes if is_record else step_bytes
        # Each record is a chunk. Any other variable is one chunk.
        chunk_shape, count = ((1, *shape[1:]), records) if is_record else (shape, 1)
        coords = np.zeros((count, len(shape)), np.int64)
        coords[:, :1] = np.arange(count)[:, None]
        offsets, lengths = int(begin) + np.arange(count) * stride, np.full(count, math.prod(chunk_shape) * size)
        chunking = Chunking(chunk_shape, (), in_the_file(coords, offsets, lengths))
        if (end := int((offsets + lengths).max(initial=0))) > file.size:
            raise ValueError(f"it is truncated: it has {file.size:,} bytes, and {_text(name)!r} ends at byte {end:,}")
        read = partial(_read, file, shape, dtype, int(begin), stride)
        names = tuple(map(_text, dimensions))
        part.add(FileVariable.of(_text(name), names, shape, dtype, _attributes(own), read, partial(replace, chunking)))
    yield part


def _read(file: File, shape: Coords, dtype: Any, begin: int, stride: int, selection: tuple[slice, ...]) -> Any:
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


def _attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {_text(name): plain_attribute(value) for name, value in attributes.items()}


def _text(name: str) -> str:
    """Decode a name. Names are UTF-8, which SciPy takes for Latin-1."""
    return name.encode("latin1").decode(errors="replace")
