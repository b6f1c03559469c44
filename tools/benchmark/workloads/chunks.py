"""Chunks of random bytes through zarr. They are not compressed, so that the time is the store's."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import zarr

SMALL = 4 * 2**10
LARGE = 4 * 2**20
SLAB_BYTES = 256 * 2**20


def _slabs(chunks, chunk_bytes):
    """The array's rows, a chunk each, in slabs that reuse one buffer. Each chunk starts with its own number."""
    step = min(chunks, SLAB_BYTES // chunk_bytes)
    buffer = np.random.default_rng(0).integers(2**63, size=(step, chunk_bytes // 8))
    for start in range(0, chunks, step):
        slab = buffer[: chunks - start]
        slab[:, 0] = np.arange(start, start + len(slab))
        yield slice(start, start + len(slab)), slab


def _write(chunk_bytes, trial):
    system, width = trial.create(), chunk_bytes // 8
    with trial.timed():
        array = zarr.create_array(
            system.writer(), name="data", shape=(trial.size, width), chunks=(1, width), dtype="i8", compressors=None
        )
    for rows, slab in _slabs(trial.size, chunk_bytes):
        with trial.timed():
            array[rows] = slab
    with trial.timed():
        system.commit("Write the chunks")
    sample = slice(None, None, max(trial.size // 8, 1))
    stored = zarr.open_array(trial.reopen().reader(), path="data", mode="r")[sample, 0]
    assert np.array_equal(stored, np.arange(trial.size)[sample])


def _read(chunk_bytes, trial):
    if trial.system.startswith("memory"):
        _write(chunk_bytes, trial)
        trial.figures.clear()
    with trial.timed():
        array = zarr.open_array(trial.open().reader(), path="data", mode="r")
    for rows, slab in _slabs(trial.size, chunk_bytes):
        with trial.timed():
            values = array[rows]
        assert np.array_equal(values, slab)
        del values


def _write_bare_files(trial):
    folder = Path(trial.location.url)
    folder.mkdir()
    for rows, slab in _slabs(trial.size, LARGE):
        with trial.timed():
            for number, chunk in enumerate(slab, rows.start):
                with (folder / str(number)).open("wb") as file:
                    file.write(chunk)
                    file.flush()
                    os.fsync(file.fileno())


def write_large(trial):
    if trial.system == "disk":
        _write_bare_files(trial)
    else:
        _write(LARGE, trial)


write_small = partial(_write, SMALL)
read_small = partial(_read, SMALL)
read_large = partial(_read, LARGE)
