"""A made-up archive of source files, and kerchunk Parquet references to it.

Each file is one row of a two-dimensional array, in 1,000 chunks of 20 to 60 kB. The files are sparse: only the last
chunk of each holds data, which is the file's number.
"""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs.numcodecs import Zlib

ARRAY = "data"
CHUNKS_PER_FILE = 1000
CHUNK_LENGTH = 16_384
FILES_PER_RECORD = 100
DTYPE = "<i4"
DIMENSIONS = ["time", "x"]
COG_FILE = "image.tif"
NETCDF_FILE = "field.nc"


def create_array(store, path, rows, columns=CHUNKS_PER_FILE):
    return zarr.create_array(
        store,
        name=path,
        shape=(rows, columns * CHUNK_LENGTH),
        chunks=(1, CHUNK_LENGTH),
        dtype=DTYPE,
        fill_value=-1,
        compressors=Zlib(level=1),
        dimension_names=DIMENSIONS,
    )


@dataclass(frozen=True)
class Archive:
    folder: Path
    files: int

    @property
    def parquet(self):
        return self.folder / "references.parq"

    def record(self, first_file):
        return self.parquet / ARRAY / f"refs.{first_file // FILES_PER_RECORD}.parq"

    def path(self, file):
        return f"{self.folder}/sources/{file // 1000:03}/{file:06}.nc"

    def references(self, files):
        """The URL of each of the files, and the offsets and lengths of their chunks, a row to a file."""
        lengths = np.stack([np.random.default_rng(file).integers(20_000, 60_000, CHUNKS_PER_FILE) for file in files])
        return [f"file://{self.path(file)}" for file in files], lengths.cumsum(axis=1) - lengths + 8192, lengths

    def write(self):
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._write_metadata()
        for first in range(0, self.files, FILES_PER_RECORD):
            files = range(first, min(first + FILES_PER_RECORD, self.files))
            urls, offsets, lengths = self.references(files)
            for file, offset, length in zip(files, offsets[:, -1], lengths[:, -1], strict=True):
                self._write_source(file, offset, length)
            columns = {
                "path": pa.DictionaryArray.from_arrays(np.arange(len(urls), dtype="i4").repeat(CHUNKS_PER_FILE), urls),
                "offset": offsets.ravel(),
                "size": lengths.ravel(),
                "raw": pa.nulls(lengths.size, pa.binary()),
            }
            pq.write_table(
                pa.table(columns), self.record(first), compression="zstd", use_dictionary=["path"], store_schema=False
            )

    def write_json(self):
        """The same references as one kerchunk JSON file, whose path is returned."""
        documents = json.loads((self.parquet / ".zmetadata").read_text())["metadata"]
        path = self.folder / "references.json"
        with path.open("w") as text:
            text.write(json.dumps({"version": 1, "refs": documents}).removesuffix("}}"))
            for file in range(self.files):
                [url], [offsets], [lengths] = self.references([file])
                ranges = enumerate(zip(offsets.tolist(), lengths.tolist(), strict=True))
                text.write("".join(f', "{ARRAY}/{file}.{x}": ["{url}", {at}, {size}]' for x, (at, size) in ranges))
            text.write("}}")
        return path

    def _write_source(self, file, offset, length):
        path = Path(self.path(file))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as source:
            source.seek(offset)
            source.write(zlib.compress(np.full(CHUNK_LENGTH, file, DTYPE).tobytes(), 1))
            # zlib ignores the zeros that pad the chunk to its length.
            source.truncate(offset + length)

    def _write_metadata(self):
        array = {
            "zarr_format": 2,
            "shape": [self.files, CHUNKS_PER_FILE * CHUNK_LENGTH],
            "chunks": [1, CHUNK_LENGTH],
            "dtype": DTYPE,
            "fill_value": -1,
            "order": "C",
            "compressor": {"id": "zlib", "level": 1},
            "filters": None,
        }
        documents = {
            ".zgroup": {"zarr_format": 2},
            f"{ARRAY}/.zarray": array,
            f"{ARRAY}/.zattrs": {"_ARRAY_DIMENSIONS": DIMENSIONS},
        }
        (self.parquet / ARRAY).mkdir(parents=True)
        metadata = {"metadata": documents, "record_size": FILES_PER_RECORD * CHUNKS_PER_FILE}
        (self.parquet / ".zmetadata").write_text(json.dumps(metadata))
