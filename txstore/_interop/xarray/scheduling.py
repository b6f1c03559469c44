"""Writes Dask arrays with whichever scheduler is active.

Threads write straight through the session. Anywhere else each task writes one batch through its own copy of a fork,
which packs the chunks and uploads them, and the forks are merged in a tree. Only their indexes return to the client.
A task that runs twice makes two forks, of which one is merged; the other's packs are left for garbage collection.
"""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import dask.local
import dask.threaded
import numpy as np
import zarr
from dask.base import get_scheduler
from numpy.typing import NDArray

from txstore._interop.xarray.batches import batch_sizes
from txstore._interop.xarray.blocks import Target, ValueWrite

if TYPE_CHECKING:
    from txstore._api.session import Session

_FORKS_PER_MERGE = 8


def write_dask_arrays(session: Session, writes: Sequence[ValueWrite]) -> None:
    """All in one computation, so that work they share is done once."""
    arrays = [write.target.open(session.store) for write in writes]
    if get_scheduler(collections=[write.data for write in writes]) in (dask.threaded.get, dask.local.get_sync):
        pairs = zip(writes, arrays, strict=True)
        dask.compute(*(_map_batches(partial(_write_here, array), write, array) for write, array in pairs))
        return
    # As bytes, so that each task gets a copy of its own even where the scheduler shares objects between tasks.
    fork = dask.delayed(pickle.dumps(session.fork()), name=f"txstore-fork-{uuid.uuid4().hex}")
    tasks = [
        _reduce(_map_batches(_write_forked, write, array, fork)) for write, array in zip(writes, arrays, strict=True)
    ]
    session.merge(*(pickle.loads(result.item()) for result in dask.compute(*tasks)))


def _map_batches(task: Callable[..., bytes], write: ValueWrite, array: zarr.Array[Any], *arguments: Any) -> Any:
    """An array with one element for each batch: what `task` returned for it."""
    data = write.data
    if data.ndim:
        data = data.rechunk(batch_sizes(data, array, write.target.start), method="tasks")
    return da.map_blocks(
        _Batch(task, write.target),
        data,
        *arguments,
        name=f"txstore-write-{uuid.uuid4().hex}",
        chunks=(1,) * data.ndim,
        meta=np.empty((0,) * data.ndim, object),
    )


class _Batch:
    def __init__(self, task: Callable[..., bytes], target: Target) -> None:
        self._task, self._target = task, target

    def __call__(self, block: Any, *arguments: Any, block_info: Any = None) -> NDArray[np.object_]:
        corner = [first for first, _ in block_info[0]["array-location"]]
        return _boxed(self._task(*arguments, self._target, block, corner), len(corner))

    def __dask_tokenize__(self) -> str:
        # Dask's default would pickle the store, which publishes the session's changes.
        return uuid.uuid4().hex


def _write_here(array: zarr.Array[Any], target: Target, block: Any, corner: Sequence[int]) -> bytes:
    target.write(array, block, corner)
    return b""


def _write_forked(pickled: bytes, target: Target, block: Any, corner: Sequence[int]) -> bytes:
    fork = pickle.loads(pickled)
    target.write(target.open(fork.store), block, corner)
    return pickle.dumps(fork)


def _reduce(forks: Any) -> Any:
    if forks.npartitions == 1:
        return forks
    return da.reduction(
        forks.ravel(), _merge, _merge, keepdims=True, split_every=_FORKS_PER_MERGE, dtype=object, name="txstore-merge"
    )


def _merge(forks: NDArray[np.object_], axis: Any = None, keepdims: bool = True) -> NDArray[np.object_]:
    if forks.size <= 1:
        return forks
    first, *others = map(pickle.loads, forks.flat)
    first.merge(*others)
    return _boxed(pickle.dumps(first), 1)


def _boxed(value: bytes, ndim: int) -> NDArray[np.object_]:
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = value
    return box
