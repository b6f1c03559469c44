"""Many commits of one small chunk each."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import zarr
from numpy.testing import assert_array_equal

from tools.benchmark.trial import peak_memory

CHUNK_BYTES = 1024
WINDOW = 50
MEMORY_WINDOW = 1000
WRITERS = 8


def _create(trial):
    system, width = trial.create(), CHUNK_BYTES // 8
    zarr.create_array(
        system.writer(), name="data", shape=(trial.size, width), chunks=(1, width), dtype="i8", compressors=None
    )
    system.commit("Create the array")
    return system


def _commit_chunk(system, number):
    zarr.open_array(system.writer(), path="data")[number] = number + 1
    system.commit(f"Chunk {number}")


def _check(trial):
    system = trial.reopen()
    assert sum(message.startswith("Chunk") for message in system.messages()) == trial.size
    assert_array_equal(zarr.open_array(system.reader(), path="data", mode="r")[:, -1], np.arange(trial.size) + 1)


def commit_in_turn(trial):
    system, seconds, memory = _create(trial), [], []
    for number in range(trial.size):
        start = time.perf_counter()
        _commit_chunk(system, number)
        seconds.append(time.perf_counter() - start)
        memory.append(peak_memory())
    early, late = statistics.median(seconds[WINDOW // 2 :][:WINDOW]), statistics.median(seconds[-WINDOW:])
    trial.figures.update(
        seconds=late, slowdown=late / early, memory=memory[-1], memory_growth=memory[-1] - memory[-MEMORY_WINDOW:][0]
    )
    _check(trial)


def create_history(trial):
    system = trial.create()
    zarr.create_group(system.writer())
    system.commit("Create the group")
    for number in range(trial.size):
        zarr.open_group(system.writer(), zarr_format=3, use_consolidated=False).attrs["number"] = number
        system.commit(f"Edit {number}")


def read_history(trial):
    with trial.timed():
        messages = trial.open().messages()
    assert messages[: trial.size] == [f"Edit {number}" for number in reversed(range(trial.size))]


def commit_at_once(trial):
    _create(trial)
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(WRITERS, context) as pool:
        ready = manager.Barrier(WRITERS, timeout=300)
        writers = [pool.submit(_write_share, trial, first, ready) for first in range(WRITERS)]
        starts, ends, memory = zip(*(writer.result() for writer in writers), strict=True)
    trial.figures.update(seconds=max(ends) - min(starts), memory=max(memory))
    _check(trial)


def _write_share(trial, first, ready):
    trial.load()
    system = trial.open()
    ready.wait()
    start = time.time()
    for number in range(first, trial.size, WRITERS):
        _commit_chunk(system, number)
    return start, time.time(), peak_memory()
