"""A cloud-optimised GeoTIFF, as GDAL writes it by default."""

import imagecodecs
import numpy as np
import rasterio
import xarray  # noqa: F401 (so that each system loads its adapters for it)
from numpy.testing import assert_array_equal

from tools.benchmark.archive import COG_FILE
from tools.benchmark.systems import warm_up_xarray

TILE, TILES_A_ROW = 512, 16


def _values(trial):
    rows, columns = np.ogrid[: trial.size // TILES_A_ROW * TILE, : TILES_A_ROW * TILE]
    smooth = 2000 + 1000 * np.sin(rows / 300) * np.cos(columns / 200)
    return (smooth + np.random.default_rng(0).integers(20, size=smooth.shape)).astype("uint16")


def refer_to(trial):
    path = trial.archive.folder / COG_FILE
    if not path.exists():
        values = _values(trial)
        layout = {"height": len(values), "width": values.shape[1], "count": 1, "dtype": values.dtype}
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
        with rasterio.open(path, "w", driver="COG", **layout, **place) as file:
            file.write(values, 1)
    if trial.system == "txstore":
        system = trial.create()
        system.writer()
        system.import_file(path)
        system.commit("Refer to the image")


def read(trial):
    warm_up_xarray()
    imagecodecs.lzw_encode(b"")  # it imports each codec on first use
    with rasterio.open(trial.archive.folder / COG_FILE) as file:  # GDAL loads its drivers and PROJ its tables
        file.crs.to_wkt()
    with trial.timed():
        values = trial.open().dataset().load().band_data.values
    assert_array_equal(values.squeeze(), _values(trial))
