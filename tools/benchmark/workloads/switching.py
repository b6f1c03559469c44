"""Bringing an Icechunk repository over, with its history."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import icechunk
import numpy as np
import zarr

import txstore

APPENDS = 200
CHUNK_BYTES = 1000


def _folders(trial):
    beside = Path(trial.sources(trial.location).url).parent
    return beside / "icechunk-history", beside / "icechunk-sources"


def append_in_icechunk(trial):
    (folder, sources), width = _folders(trial), trial.size // APPENDS
    sources.mkdir(parents=True)
    config = icechunk.RepositoryConfig.default()
    store = icechunk.local_filesystem_store(str(sources))
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(f"file://{sources}/", store))
    icechunk.set_logs_filter("error")
    repo = icechunk.Repository.create(icechunk.local_filesystem_storage(str(folder)), config)
    offsets, lengths = np.arange(width, dtype="u8") * CHUNK_BYTES, np.full(width, CHUNK_BYTES, "u8")
    for day in range(APPENDS):
        with open(sources / f"{day}.bin", "wb") as file:
            file.write(bytes([day]) * CHUNK_BYTES)
            file.truncate(width * CHUNK_BYTES)
        with repo.transaction("main", message=f"Day {day}") as store:
            options = {
                "shape": (0, width * CHUNK_BYTES),
                "chunks": (1, CHUNK_BYTES),
                "dtype": "u1",
                "compressors": None,
            }
            array = zarr.open_array(store, path="data") if day else zarr.create_array(store, name="data", **options)
            array.resize((day + 1, width * CHUNK_BYTES))
            locations, soon = [f"file://{sources}/{day}.bin"] * width, datetime.now(UTC) + timedelta(seconds=1)
            store.set_virtual_refs_arr(
                "data", (1, width), locations, offsets, lengths, arr_offset=(day, 0), checksum=soon
            )


def import_history(trial):
    folder, sources = _folders(trial)
    with trial.timed():
        repo = txstore.import_icechunk(folder, f"{trial.location.url}/{trial.repeat}", allow_virtual=[sources])
    assert repo.readonly_session().chunk_stats("data").virtual == trial.size
    for rev, days in [("main", APPENDS), ("main~100", APPENDS - 100)]:
        array = zarr.open_array(repo.readonly_session(rev=rev).store, path="data", mode="r")
        assert array[:, 0].tolist() == list(range(days))
