"""Exporting a view as an ordinary Zarr store."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from txstore._api.door import session_of
from txstore._api.store import Store
from txstore._errors import Message, Option, TxstoreError
from txstore._export.outputs import (
    open_folder,
    output_file,
    write_folder,
)
from txstore._export.view import View, ViewName
from txstore._formats.zarr.checkout import forget_checkout
from txstore._formats.zarr.update import update_export
from txstore._model.untrusted import require_plain_path
from txstore._runtime import Progress, no_progress


def export_zarr(
    store: Store,
    url: Any,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    group: str = "",
    view: ViewName = "stored",
    consolidated: bool = False,
    update: bool = False,
) -> None:
    """Write a session's store to a folder or bucket prefix, or to a zip file if `url` ends in `.zip`.

    Virtual chunks are read from their sources, so the result stands alone.

    - `group`: export only this group or array, as the root.
    - `view`: "stored" keeps keys and bytes as they are, "v2" gives Zarr v2, and "plain" gives v3 with plain codecs.
    - `consolidated`: give every group consolidated metadata, which readers of a static web server need.
    - `update`: write only what differs from an earlier export, and remove only what that wrote.

    Raises AlreadyExistsError if something is at `url`, unless it is an export and `overwrite` or `update` is set.
    """
    session, progress = session_of(store), progress or no_progress
    chosen = View(session, view, group=group, consolidated=consolidated)
    is_zip = isinstance(url, str | os.PathLike) and os.fspath(url).lower().endswith(".zip")
    if update and is_zip:
        raise TxstoreError(
            Message(
                "A zip file cannot be updated. Pass ",
                Option("overwrite", True),
                " in place of ",
                Option("update", True),
                ".",
            )
        )
    total = chosen.check()  # it refuses what it can, before an earlier export is touched
    if update:
        update_export(chosen, open_folder(session, url, storage_options, overwrite=True), progress)
    elif is_zip:
        with output_file(session, url, storage_options, overwrite) as file, zipfile.ZipFile(file, "w") as archive:
            for key, data in _files(chosen, total, progress):
                require_plain_path(key)
                archive.writestr(key, data)
    else:
        write_folder(session, url, storage_options, overwrite, _files(chosen, total, progress))
        forget_checkout(url)


def _files(view: View, total: int, progress: Progress) -> Iterator[tuple[str, bytes]]:
    done = 0
    for done, file in enumerate(view.read(), 1):
        progress("Exporting chunks", done - 1, max(done, total))
        yield file
    progress("Exporting chunks", done, done)
