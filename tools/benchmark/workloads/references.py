"""Virtual references to the archive."""

import numpy as np
import zarr
from numpy.testing import assert_array_equal

from tools.benchmark.archive import ARRAY, CHUNK_LENGTH, CHUNKS_PER_FILE, create_array

MANY_ARRAYS = [f"array{number:03}" for number in range(100)]
COMMITS = 20
APPENDED_ROWS = 1000


def read_array(system, path=ARRAY):
    return zarr.open_array(system.reader(), path=path, mode="r")


def check_archive(trial):
    files = np.unique(np.linspace(0, trial.archive.files - 1, 5).astype(int))
    assert_array_equal(read_array(trial.reopen()).oindex[files, -1], files)


def import_parquet(trial):
    # pyarrow would import these, and pandas, on the clock.
    import pyarrow.dataset
    import pyarrow.pandas_compat

    pyarrow.array([])

    system = trial.create()
    with trial.timed():
        system.writer()
        system.import_parquet(trial.archive)
        system.commit("Import")
    check_archive(trial)


def import_json(trial):
    path, system = trial.archive.write_json(), trial.create()
    with trial.timed():
        system.writer()
        system.import_json(path)
        system.commit("Import")
    trial.figures["memory_per_byte"] = trial.figures["memory"] / path.stat().st_size
    check_archive(trial)


def read_one_chunk(trial):
    file = trial.archive.files // 2
    with trial.timed():
        values = read_array(trial.open())[file, -CHUNK_LENGTH:]
    assert_array_equal(values, file)


def write_one_chunk(trial):
    file, value = trial.archive.files // 2, trial.repeat + 1
    with trial.timed():
        system = trial.open()
        zarr.open_array(system.writer(), path=ARRAY)[file, :CHUNK_LENGTH] = value
        system.commit("Write one chunk")
    assert_array_equal(read_array(trial.reopen()).oindex[file, [0, -1]], [value, file])


def read_time_series(trial):
    with trial.timed():
        values = read_array(trial.open())[:, -1]
    assert_array_equal(values, np.arange(trial.archive.files))


def create_many_arrays(trial):
    """Each array refers to the whole archive, and has an empty last row."""
    system = trial.create()
    store = system.writer()
    references = trial.archive.references(range(trial.archive.files))
    for path in MANY_ARRAYS:
        create_array(store, path, trial.archive.files + 1)
        system.set_references(path, (0, 0), *references)
    system.commit("Create the arrays")


def add_to_many_arrays(trial):
    system, row = trial.open(), trial.archive.files
    urls, offsets, lengths = trial.archive.references(range(row))
    columns = np.arange(COMMITS) + trial.repeat * COMMITS
    with trial.timed():
        for column in columns:
            system.writer()
            for number, path in enumerate(MANY_ARRAYS):
                file = (column + number) % row
                reference = urls[file], int(offsets[file, -1]), int(lengths[file, -1])
                system.set_reference(f"{path}/c/{row}/{column}", *reference)
            system.commit("Add one reference to each array")
    trial.figures["operations"] = COMMITS
    system = trial.reopen()
    for number, path in list(enumerate(MANY_ARRAYS))[::11]:
        assert_array_equal(
            read_array(system, path).oindex[row, columns[::9] * CHUNK_LENGTH], (columns[::9] + number) % row
        )


def create_wide_array(trial):
    """The archive's ranges again, in an array of a fixed height whose width follows the size."""
    system, files = trial.create(), trial.archive.files
    create_array(system.writer(), ARRAY, APPENDED_ROWS, files)
    for row in range(APPENDED_ROWS):
        urls, offsets, lengths = trial.archive.references([row % files])
        system.set_references(ARRAY, (row, 0), urls, np.resize(offsets, (1, files)), np.resize(lengths, (1, files)))
    system.commit("Create the array")


def append_columns(trial):
    system = trial.open()
    files = np.arange(APPENDED_ROWS) % trial.archive.files
    urls, offsets, lengths = trial.archive.references(files)
    last = slice(CHUNKS_PER_FILE - 1, None)
    with trial.timed():
        for _ in range(COMMITS):
            array = zarr.open_array(system.writer(), path=ARRAY)
            width = array.shape[1]
            array.resize((APPENDED_ROWS, width + CHUNK_LENGTH))
            system.set_references(ARRAY, (0, width // CHUNK_LENGTH), urls, offsets[:, last], lengths[:, last])
            system.commit("Append a column of chunks")
    trial.figures["operations"] = COMMITS
    assert_array_equal(read_array(trial.reopen())[::50, -1], files[::50])
