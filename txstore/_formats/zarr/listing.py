"""A Zarr store as an input: its documents, and its other keys in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from txstore._api.door import is_bookkeeping
from txstore._errors import TxstoreError
from txstore._format.keys import DOCUMENT_NAMES
from txstore._formats.kerchunk.parquet_sets import RECORD_FILE
from txstore._formats.keyed.rows import Chunks, InputRows, Keyed
from txstore._formats.zarr.files import ZarrFiles
from txstore._model import limits
from txstore._model.arrow import binary, strings
from txstore._model.consolidated import CONSOLIDATED
from txstore._model.untrusted import parse_document, reading
from txstore._storage.input_files import in_batches

_KEYS_AT_ONCE = 100_000


class ZarrListing:
    """The keys of an outside Zarr store, with its documents read.

    The other keys are in `listed`, in batches. In each row, `path` is the key and `size` is as the listing gave it.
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
            nothing = InputRows.of(len(keys), path=column)
            self.listed.append(
                Keyed(column, InputRows(nothing.path, nothing.offset, np.array(sizes, np.int64), nothing.raw))
            )
        self.count = sum(len(batch.rows) for batch in self.listed)
        self.documents = dict(zip(document_keys, self.files.read_many(document_keys), strict=True))
        if not any(not key.endswith(".zattrs") for key in self.documents):
            raise TxstoreError(f"{files.name} is not a Zarr store: {self._what_else(has_records, has_n5_attributes)}")

    def other_keys(self) -> Iterator[str]:
        """Yield the keys that are not metadata, most of which are chunks."""
        return (key for batch in self.listed for key in batch.keys.to_pylist())

    def filled(self, batches: Iterable[Chunks | Keyed], *, by_reference: bool) -> Iterator[Chunks | Keyed]:
        """Yield routed batches of the listing with each key replaced by its bytes, or by where they are."""
        for batch in batches:
            keys = batch.rows.path.to_pylist()
            if isinstance(batch, Chunks) and by_reference:
                yield Chunks(batch.array, batch.coords, self._references(keys, batch.rows))
                continue
            for part, values in in_batches(self.files.read_many(keys)):
                if isinstance(batch, Chunks):
                    yield Chunks(batch.array, batch.coords[part], InputRows.stored(values))
                else:
                    yield Keyed(batch.keys[part], InputRows.stored(values))

    def _references(self, keys: list[str], listed: InputRows) -> InputRows:
        places = [self.files.locate(key) for key in keys]
        # A reference of no bytes would be no chunk. An empty file is damage, and must not come to read as fill.
        raw = binary([b""]).take(pa.array(np.zeros(len(keys), np.int64), mask=listed.size != 0))
        urls = strings([url for url, _ in places]).dictionary_encode()
        return InputRows(urls, np.array([offset for _, offset in places], np.int64), listed.size, raw)

    def _what_else(self, has_records: bool, has_n5_attributes: bool) -> str:
        """Say what a place without Zarr metadata seems to be, and what to do about it."""
        if has_n5_attributes:
            return "it is an N5 container, whose blocks are laid out differently. Convert it to Zarr first."
        if CONSOLIDATED in self.consolidated:
            header = parse_document(self.files.read(CONSOLIDATED), f"{CONSOLIDATED} in {self.files.name}")
            if has_records or "record_size" in header:
                return "it is a kerchunk Parquet reference set. Use import_kerchunk."
        return "it has no zarr.json, .zgroup or .zarray. Check the path; a copy made with * leaves out the last two."
