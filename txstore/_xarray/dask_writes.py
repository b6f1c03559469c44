"""Writes Dask arrays with whichever scheduler is active.

Threads write straight through the session. Anywhere else each task writes one batch through its own copy of a fork,
which packs the chunks and uploads them, and the forks are merged in a tree. Only their indexes return to the client.
A task that runs twice makes two forks, of which one is merged; the other's packs are left for garbage collection.
"""

from __future__ import annotations

import contextlib
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import dask.local
import dask.threaded
import numpy as np
from numpy.typing import NDArray

from txstore._api.door import SessionDataset
from txstore._dataset.array import Array
from txstore._ingest.blocks import BlockWriter, Misfits
from txstore._ingest.gatherer import Gatherer
from txstore._upstream import get_scheduler
from txstore._xarray.batches import batch_sizes
from txstore._xarray.spill import Spill, needs_spill

if TYPE_CHECKING:
    from txstore._api.session import Session

_FORKS_PER_MERGE = 8


@dataclass(frozen=True)
class _Result:
    misfits: Misfits
    fork: bytes | None = None


def write_dask_arrays(session: Session, writes: Sequence[tuple[BlockWriter, Any]]) -> Misfits:
    """Write them all in one computation, so that work they share is done once."""
    is_here = get_scheduler(collections=[data for _, data in writes]) in (dask.threaded.get, dask.local.get_sync)
    # As bytes, so that each task gets a copy of its own even where the scheduler shares objects between tasks.
    fork = None if is_here else dask.delayed(pickle.dumps(session.fork()), name=f"txstore-fork-{uuid.uuid4().hex}")
    with contextlib.ExitStack() as cleanup:
        tasks, spilled = [], []
        for writer, data in writes:
            stored = _open(session, writer)
            write_here = partial(_write_here, stored, writer)
            batches = batch_sizes(data, stored.info.grid, writer.route) if data.ndim else ()
            if is_here and needs_spill(data, batches):  # a cluster's workers have their own way to use the disk
                spilled.append((write_here, Spill(data, batches, cleanup)))
                continue
            data = data.rechunk(batches, method="tasks") if batches else data
            if fork is None:
                tasks.append(_map_batches(write_here, data))
            else:
                tasks.append(_reduce(_map_batches(partial(_write_forked, writer), data, fork)))
        done, _ = dask.compute(tasks, [spill.written() for _, spill in spilled])
        done += dask.compute(*(_map_batches(write, spill.read_back()) for write, spill in spilled))

    misfits: Misfits = set()
    results = [result for boxes in done for result in boxes.flat]
    for result in results:
        misfits.update(result.misfits)
    session.merge(*(pickle.loads(result.fork) for result in results if result.fork))
    return misfits


def _open(session: Session, writer: BlockWriter) -> Array:
    return SessionDataset(session).open(writer.converter.stored, keep_empty=writer.keep_empty)


def _map_batches(task: Callable[..., _Result], data: Any, *arguments: Any) -> Any:
    """Return an array with one element for each batch: what `task` returned for it."""
    return da.map_blocks(
        _BatchTask(task),
        data,
        *arguments,
        name=f"txstore-write-{uuid.uuid4().hex}",
        chunks=(1,) * data.ndim,
        meta=np.empty((0,) * data.ndim, object),
    )


class _BatchTask:
    def __init__(self, task: Callable[..., _Result]) -> None:
        self._task = task

    def __call__(self, block: Any, *arguments: Any, block_info: Any = None) -> NDArray[np.object_]:
        spans = [slice(first, end) for first, end in block_info[0]["array-location"]]
        return _boxed(self._task(*arguments, spans, np.asarray(block)), len(spans))

    def __dask_tokenize__(self) -> str:
        # Dask's default would pickle the store, which publishes the session's changes.
        return uuid.uuid4().hex


def _write_here(stored: Array, writer: BlockWriter, spans: Sequence[slice], block: Any) -> _Result:
    target = Gatherer(stored)
    misfits = writer.write(target, spans, block)
    target.flush()
    return _Result(misfits)


def _write_forked(writer: BlockWriter, pickled: bytes, spans: Sequence[slice], block: Any) -> _Result:
    fork = pickle.loads(pickled)
    misfits = _write_here(_open(fork, writer), writer, spans, block).misfits
    return _Result(misfits, pickle.dumps(fork))


def _reduce(results: Any) -> Any:
    if results.npartitions == 1:
        return results
    return da.reduction(
        results.ravel(), _merge, _merge, keepdims=True, split_every=_FORKS_PER_MERGE, dtype=object, name="txstore-merge"
    )


def _merge(results: NDArray[np.object_], axis: Any = None, keepdims: bool = True) -> NDArray[np.object_]:
    if results.size <= 1:
        return results
    misfits: Misfits = set()
    for result in results.flat:
        misfits.update(result.misfits)
    first, *others = (pickle.loads(result.fork) for result in results.flat)
    first.merge(*others)
    return _boxed(_Result(misfits, pickle.dumps(first)), 1)


def _boxed(result: _Result, ndim: int) -> NDArray[np.object_]:
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = result
    return box
