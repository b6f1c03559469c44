"""Scans many files at once: on Dask if a client is running, and otherwise in processes of our own.

HDF5 lets only one thread work at a time. The processes are plain subprocesses, because multiprocessing would either
fork a process that has threads or run the user's script again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Protocol

from txstore._errors import TxstoreError
from txstore._model.part import Part
from txstore._storage.base import Storage

_LOCAL_FILES_A_PROCESS = 48
"""A process is started only for each so many local files, since fewer are scanned sooner than it starts."""
_REMOTE_FILES_A_PROCESS = 4
_MOST_PROCESSES = 16
_FILES_A_TASK = 16


class FileTask(Protocol):
    """Something to find out about one file."""

    @property
    def storage(self) -> Storage: ...

    def run(self) -> Part: ...


def scan_all(jobs: Sequence[FileTask]) -> Generator[Part]:
    """Run the jobs, and yield their scans in the same order.

    They run in this process if they are too few to pay for others, or their files are in its memory.
    """
    is_remote = any(job.storage.remote for job in jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = len(jobs) // _REMOTE_FILES_A_PROCESS if is_remote else min(len(jobs) // _LOCAL_FILES_A_PROCESS, cores)
    can_travel = not any(job.storage.process_local for job in jobs)
    if can_travel and len(jobs) > 1 and (client := _dask_client()) is not None:
        yield from _on_dask(client, jobs)
    elif can_travel and wanted > 1 and sys.executable:
        yield from _in_processes(jobs, min(wanted, _MOST_PROCESSES, 4 * cores))
    else:
        yield from (job.run() for job in jobs)


def _dask_client() -> Any:
    """Return the running Dask client, or None. Dask is not imported to find out."""
    distributed = sys.modules.get("distributed")
    with contextlib.suppress(ValueError):
        return distributed and distributed.get_client()
    return None


def _on_dask(client: Any, jobs: Sequence[FileTask]) -> Iterator[Part]:
    size = max(min(_FILES_A_TASK, len(jobs) // 64), 1)
    futures = client.map(_scan_several, [jobs[start : start + size] for start in range(0, len(jobs), size)], pure=False)
    futures.reverse()
    try:
        while futures:
            yield from futures.pop().result()
    finally:
        client.cancel(futures)


def _scan_several(jobs: Sequence[FileTask]) -> list[Part]:
    return [job.run() for job in jobs]


def _in_processes(jobs: Sequence[FileTask], count: int) -> Iterator[Part]:
    workers = [_Worker() for _ in range(count)]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: FileTask) -> Part:
        worker = idle.get()
        try:
            return worker.scan(job)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(run, jobs)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
        pool.shutdown()


class _Worker:
    """A subprocess that runs one job at a time, with jobs and replies pickled over its standard streams."""

    def __init__(self) -> None:
        self._is_stopped = False
        self._process = self._start()

    def scan(self, job: FileTask) -> Part:
        """Run a job in the process. If that crashes, start another, and report the crash as the file's problem."""
        requests: Any = self._process.stdin
        replies: Any = self._process.stdout
        try:
            pickle.dump(job, requests)
            requests.flush()
            reply: Part | TxstoreError = pickle.load(replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if not self._is_stopped:
                self._end()
                self._process = self._start()
            return Part(problem="its parser crashed on it, so it is probably damaged")
        if isinstance(reply, TxstoreError):
            raise reply
        return reply

    def stop(self) -> None:
        self._is_stopped = True
        self._end()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",
        }
        pipe = subprocess.PIPE
        # In a session of its own, it does not get Ctrl-C. It ends when its input does.
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
        )

    def _end(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass


def serve() -> None:
    """Run as a worker: answer each job from standard input until that ends.

    Standard output is kept for the replies, and whatever a parser prints goes to standard error instead.
    """
    replies: IO[bytes] = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            job = pickle.load(sys.stdin.buffer)
            try:
                reply: Part | TxstoreError = job.run()
            except TxstoreError as error:
                reply = error
            pickle.dump(reply, replies)
            replies.flush()
