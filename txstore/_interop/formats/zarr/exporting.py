"""Export as an ordinary Zarr store."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from txstore._interop.exchange.contents import Contents
from txstore._interop.exchange.nodes import CONSOLIDATED, check_key
from txstore._interop.exchange.outputs import output_file, write_folder
from txstore._interop.exchange.sessions import is_bookkeeping, session_of
from txstore._runtime import Progress, no_progress


def export_zarr(
    store: Any,
    url: Any,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Write everything in a session's store to a folder or bucket prefix, or to a zip file if `url` ends in `.zip`.

    Virtual chunks are read from their sources, so the result stands alone.
    """
    session = session_of(store)
    files = _files(Contents(session), progress or no_progress)
    if not (isinstance(url, str | os.PathLike) and os.fspath(url).lower().endswith(".zip")):
        write_folder(session, url, storage_options, overwrite, files)
        return
    with output_file(session, url, storage_options, overwrite) as file, zipfile.ZipFile(file, "w") as archive:
        for key, data in files:
            check_key(key)
            archive.writestr(key, data)


def _files(contents: Contents, progress: Progress) -> Iterator[tuple[str, bytes]]:
    total = len(contents.other_keys) + sum(map(contents.count_chunks, contents.arrays))
    listed = (key for key in contents.session.list_keys() if not is_bookkeeping(key))
    keys = (key for key in listed if key not in contents.documents and not key.endswith(CONSOLIDATED))
    for done, file in enumerate(contents.read(keys), 1):
        yield file
        progress("Exporting chunks", done, total)
    yield from sorted(contents.documents.items(), key=lambda file: -file[0].count("/"))
