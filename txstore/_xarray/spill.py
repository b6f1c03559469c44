"""Takes a Dask array from its own blocks to batches that run across them, by way of a temporary file.

To make a time series out of maps, Dask would hold every map in memory until the last series was done. Here each block
is instead cut into one *piece* for each batch that it meets, and written out. Each batch then reads its own pieces.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from txstore._errors import StorageError, TxstoreError
from txstore._xarray.batches import BATCH_BYTES

Sizes = tuple[tuple[int, ...], ...]
"""Dask's `chunks`: the lengths of the parts along each axis."""

_BLOCKS_HELD = 8
_BATCHES_HELD = 3


def needs_spill(data: Any, batches: Sizes) -> bool:
    """Say whether the blocks that one batch draws on would take far more memory than a block or a batch does."""
    if data.dtype.hasobject or not data.size:
        return False
    needed = 1
    for blocks, wanted in zip(map(_edges, data.chunks), map(_edges, batches), strict=True):
        first, stop = blocks.searchsorted(wanted[:-1], "right") - 1, blocks.searchsorted(wanted[1:])
        needed *= int((blocks[stop] - blocks[first]).max())
    block, batch = (math.prod(map(max, sizes)) for sizes in (data.chunks, batches))
    return bool(needed > max(_BLOCKS_HELD * block, _BATCHES_HELD * max(batch, BATCH_BYTES // data.dtype.itemsize)))


class Spill:
    """One array's temporary file, for threads of this process. Compute `written` first, and then `read_back`."""

    def __init__(self, data: Any, batches: Sizes, cleanup: contextlib.ExitStack) -> None:
        self._data, self._batches = data.rechunk(_joined(data), method="tasks"), batches
        self._block_edges, self._batch_edges = ([*map(_edges, sizes)] for sizes in (self._data.chunks, batches))
        self._blocks: dict[tuple[int, ...], tuple[int, np.dtype[Any]]] = {}
        """Where each block begins in the file, and its type. Its pieces follow each other in C order."""
        self._lock = threading.Lock()
        with self._explaining():
            self._file = cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def written(self) -> Any:
        """Return a Dask array whose computation fills the file."""
        rank = self._data.ndim
        options = {"chunks": (1,) * rank, "meta": np.empty((0,) * rank, bool)}
        return da.map_blocks(self._write, self._data, name=f"txstore-spill-{uuid.uuid4().hex}", **options)

    def read_back(self) -> Any:
        """Return the array again, in batches."""
        options = {"chunks": self._batches, "meta": np.empty((0,) * self._data.ndim, self._data.dtype)}
        return da.map_blocks(self._read, name=f"txstore-unspill-{uuid.uuid4().hex}", **options)

    def _write(self, block: Any, block_id: Sequence[int] = ()) -> NDArray[np.bool_]:
        values, box = np.asarray(block), _box(self._block_edges, block_id)
        if values.shape != tuple(map(len, box)) or values.dtype.hasobject:
            raise TxstoreError(
                f"A Dask array says that a block is {self._data.dtype} of shape {tuple(map(len, box))}, but it is "
                f"{values.dtype} of shape {values.shape}. Give Dask the right dtype and chunks."
            )
        with self._lock, self._explaining():
            self._blocks[tuple(block_id)] = self._file.seek(0, os.SEEK_END), values.dtype
            for piece in _pieces(box, self._batch_edges):
                unwritten = _bytes_of(np.ascontiguousarray(values[_within(box, piece)]))
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        return np.ones((1,) * values.ndim, bool)

    def _read(self, block_id: Sequence[int] = ()) -> NDArray[Any]:
        box = _box(self._batch_edges, block_id)
        values = np.empty([*map(len, box)], self._dtype)
        for piece in _pieces(box, self._block_edges):
            values[_within(box, piece)] = self._read_piece(piece)
        return values

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        """A type that holds all the blocks. Theirs need not be the one that Dask was told."""
        return np.result_type(*{dtype for _, dtype in self._blocks.values()})

    def _read_piece(self, piece: Sequence[range]) -> NDArray[Any]:
        sides = zip(self._block_edges, piece, strict=True)
        block_id = tuple(int(edges.searchsorted(along.start, "right")) - 1 for edges, along in sides)
        start, dtype = self._blocks[block_id]
        values = np.empty([*map(len, piece)], dtype)
        with self._lock, self._explaining():
            self._file.seek(start + _cells_before(_box(self._block_edges, block_id), piece) * dtype.itemsize)
            unread = _bytes_of(values)
            while unread:
                if not (count := self._file.readinto(unread)):
                    raise OSError("it is cut short")
                unread = unread[count:]
        return values

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot use a temporary file of {self._data.nbytes:,} bytes to change an array's chunks: "
                f"{error.strerror or error}. Set the environment variable TMPDIR to a folder that has room for it."
            ) from error


def _joined(data: Any) -> Sizes:
    """Return blocks that join small neighbours, since pieces are slow if there are many."""
    sizes = list(data.chunks)
    for axis in reversed(range(data.ndim)):
        count = max(BATCH_BYTES // (math.prod(map(max, sizes)) * data.dtype.itemsize), 1)
        sizes[axis] = tuple(sum(sizes[axis][at : at + count]) for at in range(0, len(sizes[axis]), count))
    return tuple(sizes)


def _bytes_of(values: NDArray[Any]) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _edges(sizes: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *sizes], dtype=np.int64)


def _box(edges: Sequence[NDArray[np.int64]], numbers: Sequence[Any]) -> list[range]:
    return [range(along[at], along[at + 1]) for along, at in zip(edges, numbers, strict=True)]


def _pieces(box: Sequence[range], edges: Sequence[NDArray[np.int64]]) -> Iterator[tuple[range, ...]]:
    """Cut a box at some edges. No piece is empty."""
    cuts = (np.unique(along.clip(within.start, within.stop)).tolist() for within, along in zip(box, edges, strict=True))
    return itertools.product(*([range(*pair) for pair in itertools.pairwise(each)] for each in cuts))


def _within(box: Sequence[range], piece: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(b.start - a.start, b.stop - a.start) for a, b in zip(box, piece, strict=True))


def _cells_before(box: Sequence[range], part: Sequence[range]) -> int:
    """Count the cells in the parts of a box that come before one part, where the box is cut like a grid."""
    return sum(
        math.prod(map(len, part[:axis])) * (part[axis].start - box[axis].start) * math.prod(map(len, box[axis + 1 :]))
        for axis in range(len(box))
    )
