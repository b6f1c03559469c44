"""Bringing an earlier export of plain Zarr up to date, in place."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator

from txstore._errors import AlreadyExistsError, Message, Option, TxstoreError
from txstore._export.listing import is_metadata
from txstore._export.outputs import DiskNames, put_all, remove_all, require_an_export, require_no_older_sources
from txstore._export.record import UNKNOWN, CopyRecord
from txstore._export.view import View
from txstore._format.keys import CHECKOUT_RECORD, EXPORT_RECORD, ancestors, chunk_folder, join
from txstore._formats.zarr.mixtures import would_mislead
from txstore._model.untrusted import reading
from txstore._runtime import Progress
from txstore._storage.base import Storage
from txstore._storage.input_files import shown


def update_export(view: View, storage: Storage, progress: Progress) -> None:
    """Write the files that differ from the export's record, and remove those in it that the view no longer has.

    Before any file changes, the record is stored with their tags struck out. So an update that is cut short is
    finished by the next. Metadata is written last. If old and new files would mislead together, it is removed first.
    """
    wanted, sizes = dict(view.entries()), dict(storage.list())
    if any(name.rpartition("/")[2] == CHECKOUT_RECORD for name in sizes):
        raise AlreadyExistsError(f"{shown(storage.url)} is a checkout, which may hold edits. Choose another place.")
    old = _find_record(storage, sizes)
    if old is None:
        require_an_export(storage, {name.partition("/")[0] for name in sizes})
        if sizes:
            require_no_older_sources(view.session, storage.url)
        old = CopyRecord("", dict.fromkeys(_exported_before(view, storage, sizes.keys(), wanted.keys()), UNKNOWN))
    DiskNames(storage).add([*sizes, *wanted])
    edited = _edited_since(storage, old.name, wanted.keys() & sizes.keys())
    due = [key for key, tag in wanted.items() if old.files.get(key) != (tag, sizes.get(key)) or key in edited]
    unwanted = sizes.keys() - wanted.keys()
    # A chunk or a summary that somebody has added to one of our nodes would change what its readers get.
    gone = sorted((unwanted & old.files.keys()) | set(_files_of(view, _nodes_in(wanted), _nodes_in(sizes), unwanted)))
    is_closed = would_mislead(view, storage, due, gone, sizes.keys())
    if is_closed:
        due = [*(key for key in due if not is_metadata(key)), *filter(is_metadata, wanted)]
    record = CopyRecord.for_view(view, old.files | dict.fromkeys([*due, *gone], UNKNOWN), was_at=old.name)
    if not due and not gone and record.name == old.name:
        return

    storage.put(record.name, record.to_bytes())
    if old.name and old.name != record.name:
        gone.append(old.name)
    if is_closed:
        storage.delete([key for key in reversed(due) if is_metadata(key) and key in sizes])
    remove_all(storage, gone, sizes)
    done = itertools.count(1)

    def files(keys: list[str]) -> Iterator[tuple[str, bytes]]:
        for file in record.noting(view.read(keys), wanted):
            yield file
            progress("Updating chunks", next(done), len(due))

    try:
        put_all(storage, files([key for key in due if not is_metadata(key)]), sizes)
        put_all(storage, files([key for key in due if is_metadata(key)]), sizes)
    except TxstoreError as error:
        state = "cannot be opened" if is_closed else "is now partly old and partly new,"
        raise type(error)(Message(error, f"\nThe export {state} until it is updated again.")) from error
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


def _exported_before(view: View, storage: Storage, present: Collection[str], wanted: Collection[str]) -> list[str]:
    """Return the files that an export without a record is taken to have written.

    They are the metadata and chunks of the nodes that the snapshot, or one before it, has. The rest is somebody else's.
    If snapshots have expired there is no telling, and a node that was withdrawn must not stay published.
    """
    nodes = _nodes_in(present)
    foreign, has_expired = nodes - _nodes_in(wanted), False
    repository = view.session.repository
    for snapshot in repository.ancestry(snapshot_id=view.session.snapshot_id):
        if not foreign:
            break
        if snapshot.expired:
            has_expired = True
        else:
            earlier = repository.readonly_session(snapshot_id=snapshot.id)
            foreign = {path for path in foreign if next(earlier.nodes(join(view.group, path)), None) is None}
    if foreign and has_expired:
        raise AlreadyExistsError(
            Message(
                f"{shown(storage.url)} holds {min(foreign)!r}, which may be left from a snapshot that has expired. "
                "Move it away for this one update, or replace the whole export with ",
                Option("overwrite", True),
                ".",
            )
        )
    return list(_files_of(view, nodes - foreign, nodes, present))


def _nodes_in(keys: Iterable[str]) -> set[str]:
    return {key.rpartition("/")[0] for key in keys if is_metadata(key)}


def _files_of(view: View, chosen: Collection[str], others: Collection[str], keys: Iterable[str]) -> Iterator[str]:
    """Yield the keys that are metadata or chunks of some chosen nodes, and not of other nodes below those."""
    groups = view.listing.nodes.keys() - view.listing.arrays.keys()
    for key in keys:
        node = next((folder for folder in ancestors(key) if folder in chosen or folder in others), None)
        if node is None or node not in chosen:
            continue
        is_chunk = join(view.group, node) not in groups and chunk_folder(key[len(node) :].lstrip("/")) == ""
        if is_chunk or is_metadata(key):
            yield key
