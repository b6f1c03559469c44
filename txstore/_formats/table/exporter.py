"""Export as one Parquet table with a row for each key."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from txstore._api.door import session_of
from txstore._api.store import Store
from txstore._export.listing import Listing
from txstore._export.outputs import output_file
from txstore._runtime import Progress, no_progress
from txstore._storage.input_files import in_batches

_SCHEMA = pa.schema(
    {"key": pa.string(), "path": pa.string(), "offset": pa.int64(), "size": pa.int64(), "raw": pa.large_binary()}
)


def export_manifest(
    store: Store,
    url: Any,
    *,
    embed: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the table of `key, path, offset, size, raw` that `import_manifest` reads.

    Metadata and inline chunks are in `raw`. Native chunks refer to the repository's own files, unless `embed` is set.

    `url` is a path or URL, reached with `storage_options`. Raises AlreadyExistsError if something is there, unless it
    is an earlier export and `overwrite` is set.
    """
    listing, progress = Listing(session_of(store)).check_for_references(), progress or no_progress
    done, total = 0, sum(map(listing.count_chunks, listing.arrays))
    keys = [*listing.documents, *listing.other_keys]
    values = chain(listing.documents.values(), (data for _, data in listing.read(listing.other_keys)))
    with (
        output_file(listing.session, url, storage_options, overwrite) as file,
        pq.ParquetWriter(file, _SCHEMA, compression="zstd", use_dictionary=["path"], write_page_checksum=True) as table,
    ):
        for part, raw in in_batches(values):
            nothing = {name: pa.nulls(len(raw)) for name in ("path", "offset", "size")}
            table.write(pa.table({"key": keys[part], **nothing, "raw": raw}, _SCHEMA))
        for path in listing.arrays:
            for batch in listing.references(path, embed):
                table.write(batch.select(_SCHEMA.names).cast(_SCHEMA))
                done += len(batch)
                progress("Exporting references", done, total)
