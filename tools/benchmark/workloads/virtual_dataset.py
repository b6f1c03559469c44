"""A VirtualiZarr dataset of the archive."""

import numpy as np
import virtualizarr.writers.icechunk  # noqa: F401 (to_icechunk would import it on the clock)
import xarray as xr
from virtualizarr.manifests import ChunkManifest, ManifestArray

from tools.benchmark.archive import ARRAY, CHUNKS_PER_FILE, DIMENSIONS, create_array
from tools.benchmark.workloads.references import check_archive


def write(trial):
    urls, offsets, lengths = trial.archive.references(range(trial.archive.files))
    manifest = ChunkManifest.from_arrays(
        paths=np.array(urls, dtype=np.dtypes.StringDType()).repeat(CHUNKS_PER_FILE).reshape(offsets.shape),
        offsets=offsets.astype("uint64"),
        lengths=lengths.astype("uint64"),
        validate_paths=False,
    )
    array = ManifestArray(create_array({}, ARRAY, trial.archive.files).metadata, manifest)
    dataset = xr.Dataset({ARRAY: (DIMENSIONS, array)})
    system = trial.create()
    with trial.timed():
        system.writer()
        system.write_virtual_dataset(dataset)
        system.commit("Write the virtual dataset")
    check_archive(trial)
