"""rioxarray on the GeoTIFF file itself."""

import rioxarray

from tools.benchmark.archive import COG_FILE


class Rioxarray:
    def __init__(self, location, sources, *, create=False, split=None):
        self._path = f"{sources.url}/{COG_FILE}"

    def dataset(self):
        with rioxarray.open_rasterio(self._path, default_name="band_data") as image:
            return image.load().to_dataset()
