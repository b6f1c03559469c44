"""Hands work on files to workers: several at once if there are many files, and on Dask if a client is running."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from txstore._errors import TxstoreError
from txstore._formats.files.fetched import FetchedFiles
from txstore._formats.files.kinds import MissingParserError
from txstore._formats.files.worker import CrashError, Place, Work, Worker, circumstances
from txstore._model.part import Part
from txstore._runtime import new_lock

T = TypeVar("T")

ScanTask = tuple[Place, Work[Part]]

_LOCAL_FILES_A_WORKER = 48
"""A worker is started only for each so many local files, since fewer are scanned sooner than it starts."""
_REMOTE_FILES_A_WORKER = 4
_MOST_WORKERS = 16
_FILES_A_TASK = 16
_MOST_SPARES = 2
_SPARE_SECONDS = 10


class Workers:
    """The workers of one import, as a context manager. They are started as they are needed."""

    def __init__(self) -> None:
        self._fetched = FetchedFiles()
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        self._is_giving_up = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._all:
            _spares.give(worker)

    def run(self, place: Place, work: Work[T]) -> T:
        """Do some work on a file. Raises a TxstoreError, or a ValueError that says what is wrong with the file."""
        if (worker := self._used_worker()) is not None:
            with contextlib.suppress(CrashError):  # an earlier file may have spoiled its memory
                return self._run_on(worker, place, work)
        return self._run_on(self._new_worker(), place, work)

    def _used_worker(self) -> Worker | None:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        if (spare := _spares.take()) is not None:
            self._all.append(spare)
        return spare

    def _new_worker(self) -> Worker:
        if self._is_giving_up:
            raise CrashError("the import has ended")
        self._all.append(worker := Worker())
        return worker

    def _run_on(self, worker: Worker, place: Place, work: Work[T]) -> T:
        try:
            return worker.run(place, work, self._fetched)
        finally:
            if worker.is_ready:
                self._idle.append(worker)

    def scan(self, task: ScanTask) -> Part:
        """Return a file's scan. A fault of the file is reported in that, and not raised."""
        try:
            return self.run(*task)
        except MissingParserError:
            raise
        except (TxstoreError, ValueError) as error:
            return Part.failed(error)

    def scan_all(self, tasks: Sequence[ScanTask]) -> Generator[Part]:
        """Yield the scans of some files, in their order."""
        storages = [place.storage for place, _ in tasks]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if any(storage.remote for storage in storages):
            count = min(len(tasks) // _REMOTE_FILES_A_WORKER, 4 * cores, _MOST_WORKERS)
        else:
            count = min(len(tasks) // _LOCAL_FILES_A_WORKER, cores, _MOST_WORKERS)
        can_travel = not any(storage.process_local for storage in storages)
        if can_travel and len(tasks) > 1 and (client := _dask_client()) is not None:
            yield from _on_dask(client, tasks)
        elif count > 1:
            yield from self._in_parallel(tasks, count)
        else:
            yield from map(self.scan, tasks)

    def _in_parallel(self, tasks: Sequence[ScanTask], count: int) -> Iterator[Part]:
        pool = ThreadPoolExecutor(count)
        try:
            yield from pool.map(self.scan, tasks)
        finally:
            self._is_giving_up = True  # on any scans that are still under way
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in self._all:
                if not worker.is_ready:
                    worker.stop()
            pool.shutdown()
            self._is_giving_up = False


class _Spares:
    """Workers that wait a little for the next import, since starting one takes longer than scanning a file."""

    def __init__(self) -> None:
        self._timers: dict[Worker, threading.Timer] = {}
        self._lock = new_lock()

    def take(self) -> Worker | None:
        for worker in list(self._timers):
            if self._remove(worker):
                if worker.circumstances == circumstances() and worker.is_alive:
                    return worker
                worker.stop()
        return None

    def give(self, worker: Worker) -> None:
        if worker.is_ready and len(self._timers) < _MOST_SPARES:
            worker.close_file()
            if worker.is_ready:
                self._timers[worker] = timer = threading.Timer(_SPARE_SECONDS, self._stop, [worker])
                timer.daemon = True
                timer.start()
                return
        worker.stop()

    def stop_all(self) -> None:
        for worker in list(self._timers):
            self._stop(worker)

    def forget(self) -> None:
        """Leave the workers to the parent, in a forked child."""
        self._timers.clear()

    def _stop(self, worker: Worker) -> None:
        if self._remove(worker):
            worker.stop()

    def _remove(self, worker: Worker) -> bool:
        with self._lock:
            timer = self._timers.pop(worker, None)
        if timer is not None:
            timer.cancel()
        return timer is not None


_spares = _Spares()
atexit.register(_spares.stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spares.forget)


def _dask_client() -> Any:
    """Return the running Dask client, or None. Dask is not imported to find out."""
    distributed = sys.modules.get("distributed")
    with contextlib.suppress(ValueError):
        return distributed and distributed.get_client()
    return None


def _on_dask(client: Any, tasks: Sequence[ScanTask]) -> Iterator[Part]:
    size = max(min(_FILES_A_TASK, len(tasks) // 64), 1)
    batches = [_Batch(tasks[start : start + size]) for start in range(0, len(tasks), size)]
    futures = client.map(_Batch.scan, batches, pure=False)
    futures.reverse()
    try:
        while futures:
            yield from futures.pop().result()
    finally:
        client.cancel(futures)


class _Batch:
    """Some tasks for one of Dask's workers. Dask would take plain tuples apart."""

    def __init__(self, tasks: Sequence[ScanTask]) -> None:
        self._tasks = tasks

    def scan(self) -> list[Part]:
        with Workers() as workers:
            return list(map(workers.scan, self._tasks))
