"""A Zarr store as an input: its documents, and its other keys in batches."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES, is_bookkeeping
from txstore._formats.kerchunk.parquet_sets import RECORD_FILE
from txstore._formats.keyed.rows import Keyed
from txstore._formats.zarr.files import ZarrFiles
from txstore._model import limits
from txstore._model.arrow import TextColumn, binary, strings
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.untrusted import parse_document, reading
from txstore._storage.input_files import in_batches

_KEYS_AT_ONCE = 100_000


class ZarrListing:
    """The keys of an outside Zarr store, with its documents read.

    The other keys are in `listed`, in batches. Each row has its key as its URL, and the size that was listed.
    """

    def __init__(self, files: ZarrFiles) -> None:
        self.files = files
        self.listed: list[Keyed] = []
        self.consolidated: list[str] = []
        document_keys: list[str] = []
        has_records = has_n5_attributes = False
        listing = (entry for entry in files.list() if not is_bookkeeping(entry[0]))
        while entries := list(islice(listing, _KEYS_AT_ONCE)):
            keys, sizes = [], []
            for key, size in entries:
                name = key.rpartition("/")[2]
                if name not in DOCUMENT_NAMES and name != CONSOLIDATED:
                    keys.append(key)
                    sizes.append(size)
                    has_n5_attributes |= name == "attributes.json"
                    has_records |= name.endswith(".parq") and RECORD_FILE.fullmatch(key) is not None
                elif size > limits.ENTRY_BYTES:
                    raise TxstoreError(f"{key} in {files.name} is over the limit of {limits.ENTRY_BYTES:,} bytes.")
                else:
                    (self.consolidated if name == CONSOLIDATED else document_keys).append(key)
            with reading(f"the keys of {files.name}"):
                column = strings(keys)
            rows, no_coords = np.arange(len(keys)), np.empty((len(keys), 0), np.int64)
            refs = ChunkRefs(no_coords, TextColumn(column), rows, np.zeros_like(rows), np.array(sizes, np.int64))
            self.listed.append(Keyed(column, refs))
        self.count = sum(len(batch.refs) for batch in self.listed)
        self.documents = dict(zip(document_keys, self.files.read_many(document_keys), strict=True))
        if not any(not key.endswith(".zattrs") for key in self.documents):
            raise TxstoreError(f"{files.name} is not a Zarr store: {self._what_else(has_records, has_n5_attributes)}")

    def other_keys(self) -> Iterator[str]:
        """Yield the keys that are not metadata, most of which are chunks."""
        return (key for batch in self.listed for key in batch.keys.to_pylist())

    def read(self, listed: ChunkRefs) -> Iterator[ChunkRefs]:
        """Yield some rows of the listing in batches, with their bytes."""
        for span, values in in_batches(self.files.read_many(_keys_of(listed))):
            yield ChunkRefs.of_data(listed.coords[span], values)

    def located(self, listed: ChunkRefs) -> ChunkRefs:
        """Return some rows of the listing as references to where their bytes are."""
        places = [self.files.locate(key) for key in _keys_of(listed)]
        numbers: dict[str, int] = {}
        files = np.array([numbers.setdefault(url, len(numbers)) for url, _ in places], np.int64)
        offsets = np.array([offset for _, offset in places], np.int64)
        # A reference of no bytes would be no chunk. An empty file is damage, and must not come to read as fill.
        data = binary([b""]).take(pa.array(np.zeros(len(listed), np.int64), mask=listed.lengths != 0))
        return ChunkRefs(listed.coords, list(numbers), files, offsets, listed.lengths, data)

    def _what_else(self, has_records: bool, has_n5_attributes: bool) -> str:
        """Say what a place without Zarr metadata seems to be, and what to do about it."""
        if has_n5_attributes:
            return "it is an N5 container, whose blocks are laid out differently. Convert it to Zarr first."
        if CONSOLIDATED in self.consolidated:
            header = parse_document(self.files.read(CONSOLIDATED), f"{CONSOLIDATED} in {self.files.name}")
            if has_records or "record_size" in header:
                return "it is a kerchunk Parquet reference set. Use import_kerchunk."
        return "it has no zarr.json, .zgroup or .zarray. Check the path; a copy made with * leaves out the last two."


def _keys_of(listed: ChunkRefs) -> list[str]:
    return [listed.urls[row] for row in listed.files.tolist()]
