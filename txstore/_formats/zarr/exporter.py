"""Exporting a view as an ordinary Zarr store, and bringing an earlier export up to date."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from txstore._api.door import session_of
from txstore._api.store import Store
from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._export.listing import is_metadata
from txstore._export.outputs import (
    DiskNames,
    open_folder,
    output_file,
    put_all,
    remove_all,
    require_an_export,
    write_folder,
)
from txstore._export.record import UNKNOWN, CopyRecord
from txstore._export.view import View, ViewName
from txstore._format.keys import CHECKOUT_RECORD, EXPORT_RECORD, ancestors, chunk_folder, join
from txstore._formats.zarr.checkout import forget_checkout
from txstore._model.untrusted import reading, require_plain_path
from txstore._runtime import Progress, no_progress
from txstore._storage.base import Storage
from txstore._storage.input_files import shown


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
        _update(chosen, open_folder(session, url, storage_options, overwrite=True), progress)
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


def _update(view: View, storage: Storage, progress: Progress) -> None:
    """Write the files that differ from the export's record, and remove those in it that the view no longer has.

    Before any file changes, the record is stored with their tags struck out. So an update that is cut short is
    finished by the next.
    """
    wanted, sizes = dict(view.entries()), dict(storage.list())
    if any(name.rpartition("/")[2] == CHECKOUT_RECORD for name in sizes):
        raise AlreadyExistsError(f"{shown(storage.url)} is a checkout, which may hold edits. Choose another place.")
    old = _find_record(storage, sizes)
    if old is None:
        require_an_export(storage, {name.partition("/")[0] for name in sizes})
        old = CopyRecord("", dict.fromkeys(_exported_before(view, sizes.keys(), wanted.keys()), UNKNOWN))
    DiskNames(storage).add([*sizes, *wanted])
    edited = _edited_since(storage, old.name, wanted.keys() & sizes.keys())
    due = [key for key, tag in wanted.items() if old.files.get(key) != (tag, sizes.get(key)) or key in edited]
    gone = [key for key in old.files if key in sizes and key not in wanted]
    record = CopyRecord.for_view(view, old.files | dict.fromkeys([*due, *gone], UNKNOWN), was_at=old.name)
    if not due and not gone and record.name == old.name:
        return

    storage.put(record.name, record.to_bytes())
    if old.name and old.name != record.name:
        gone.append(old.name)
    remove_all(storage, gone, sizes)

    def files() -> Iterator[tuple[str, bytes]]:
        for done, file in enumerate(record.noting(view.read(due), wanted), 1):
            yield file
            progress("Updating chunks", done, len(due))

    try:
        put_all(storage, files(), sizes)
    except TxstoreError as error:
        advice = "The export is now partly old and partly new, until it is updated again."
        raise type(error)(Message(error, f"\n{advice}")) from error
    record.files = {key: record.files[key] for key in wanted}
    storage.put(record.name, record.to_bytes())


def _find_record(storage: Storage, names: Collection[str]) -> CopyRecord | None:
    for name in sorted(name for name in names if name.rpartition("/")[2] == EXPORT_RECORD):
        with reading(f"{storage.url_of(name)} (delete it, and the next update compares every file)"):
            record = CopyRecord.parse(bytes(storage.read(name)), EXPORT_RECORD)
        if record.name == name:  # or else it is of another export, inside this one
            return record
    return None


def _edited_since(storage: Storage, record_name: str, names: Collection[str]) -> set[str]:
    """Return the files that are newer than the record. In a bucket none are, as asking costs a request for each."""
    written_at = storage.stat(record_name).modified_ns if record_name and not storage.remote else None
    return {name for name in names if (storage.stat(name).modified_ns or 0) > written_at} if written_at else set()


def _exported_before(view: View, present: Collection[str], wanted: Collection[str]) -> list[str]:
    """Return the files that an export without a record is taken to have written.

    They are the metadata and chunks of the nodes that the snapshot, or one before it, has. The rest is somebody else's.
    """
    folders = {key.rpartition("/")[0] for key in present if is_metadata(key)}
    foreign = folders - {key.rpartition("/")[0] for key in wanted if is_metadata(key)}
    repository = view.session.repository
    for snapshot in repository.ancestry(snapshot_id=view.session.snapshot_id):
        if not foreign:
            break
        if not snapshot.expired:
            earlier = repository.readonly_session(snapshot_id=snapshot.id)
            foreign = {path for path in foreign if next(earlier.nodes(join(view.group, path)), None) is None}
    groups = view.listing.nodes.keys() - view.listing.arrays.keys()

    def is_ours(key: str) -> bool:
        node = next((folder for folder in ancestors(key) if folder in folders), None)
        if node is None or node in foreign:
            return False
        return is_metadata(key) or (chunk_folder(key[len(node) :].lstrip("/")) == "" and is_array(node))

    def is_array(folder: str) -> bool:
        return join(view.group, folder) not in groups

    return list(filter(is_ours, present))
