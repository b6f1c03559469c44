"""Bringing an earlier export up to date.

The export keeps a *record* of each file that was written, with the tag and size that it had. Before anything changes,
the record is stored with those tags struck out, so that an update which is cut short is finished by the next.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from txstore._api.door import CHECKOUT_RECORD, EXPORT_RECORD
from txstore._errors import AlreadyExistsError, Message, TxstoreError
from txstore._export.disk_names import DiskNames
from txstore._export.outputs import put_all, remove_all, require_an_export
from txstore._export.view import View, is_metadata
from txstore._format.keys import ancestors, chunk_folder, folder_prefix, join
from txstore._ingest.documents import check_key
from txstore._model.untrusted import reading
from txstore._runtime import Progress
from txstore._storage.base import Storage
from txstore._storage.input_files import shown


class _Written(NamedTuple):
    tag: str
    size: int


_UNKNOWN = _Written("", -1)
_Record = dict[str, _Written]


def update_folder(view: View, storage: Storage, progress: Progress) -> None:
    wanted, sizes = dict(view.entries()), dict(storage.list())
    if any(name.rpartition("/")[2] == CHECKOUT_RECORD for name in sizes):
        raise AlreadyExistsError(f"{shown(storage.url)} is a checkout, which may hold edits. Choose another place.")
    old_name, record = _read_record(storage, sizes)
    if old_name is None:
        require_an_export(storage, {name.partition("/")[0] for name in sizes})
        record = dict.fromkeys(_exported_before(view, sizes.keys(), wanted.keys()), _UNKNOWN)
    DiskNames(storage).add([*sizes, *wanted])
    edited = _edited_since(storage, old_name, wanted.keys() & sizes.keys())
    due = [key for key, tag in wanted.items() if record.get(key) != (tag, sizes.get(key)) or key in edited]
    gone = [key for key in record if key in sizes and key not in wanted]
    name = record_name(view, EXPORT_RECORD, old_name)
    if not due and not gone and name == old_name:
        return

    record |= dict.fromkeys([*due, *gone], _UNKNOWN)
    _write_record(storage, name, record)
    if old_name and old_name != name:
        gone.append(old_name)
    remove_all(storage, gone, sizes)

    def files() -> Iterator[tuple[str, bytes]]:
        for done, (key, data) in enumerate(view.read(due), 1):
            record[key] = _Written(wanted[key], len(data))
            yield key, data
            progress("Updating chunks", done, len(due))

    try:
        put_all(storage, files(), sizes)
    except TxstoreError as error:
        advice = "The export is now partly old and partly new, until it is updated again."
        raise type(error)(Message(error, f"\n{advice}")) from error
    _write_record(storage, name, {key: record[key] for key in wanted})


def record_name(view: View, name: str, old_name: str | None) -> str:
    """A record lies in an array's folder, because zarr warns of any file in a group's that it does not know."""
    names = array_folders(view, name)
    return old_name if old_name is not None and old_name in names else next(iter(names), name)


def array_folders(view: View, name: str) -> list[str]:
    """The key that a file would have in each."""
    arrays = (node.path for node in view.session.nodes(view.group) if node.kind == "array")
    return [join(path[len(folder_prefix(view.group)) :], name) for path in arrays]


def _read_record(storage: Storage, names: Collection[str]) -> tuple[str | None, _Record]:
    for name in sorted(name for name in names if name.rpartition("/")[2] == EXPORT_RECORD):
        with reading(f"{storage.url_of(name)} (delete it, and the next update compares every file)"):
            table = pq.read_table(pa.BufferReader(storage.read(name)))
            if table.schema.metadata[b"name"] == name.encode():  # or else it is of another export, inside this one
                keys, tags, sizes = (table[column].to_pylist() for column in ("key", "tag", "size"))
                return name, dict(zip(keys, map(_Written, tags, sizes), strict=True))
    return None, {}


def _write_record(storage: Storage, name: str, record: _Record) -> None:
    check_key(name)
    tags, sizes = [each.tag for each in record.values()], [each.size for each in record.values()]
    sink = pa.BufferOutputStream()
    table = pa.table({"key": list(record), "tag": tags, "size": sizes}, metadata={"name": name})
    pq.write_table(table, sink, compression="zstd")
    storage.put(name, sink.getvalue().to_pybytes())


def _edited_since(storage: Storage, record_name: str | None, names: Collection[str]) -> set[str]:
    """On disk, where people edit exports and asking costs little."""
    written_at = storage.stat(record_name).modified_ns if record_name and not storage.remote else None
    return {name for name in names if (storage.stat(name).modified_ns or 0) > written_at} if written_at else set()


def _exported_before(view: View, present: Collection[str], wanted: Collection[str]) -> list[str]:
    """With no record: the metadata and chunks of nodes that the snapshot, or one before it, has."""
    folders = {key.rpartition("/")[0] for key in present if is_metadata(key)}
    foreign = folders - {key.rpartition("/")[0] for key in wanted if is_metadata(key)}
    repository = view.session.repository
    for snapshot in repository.ancestry(snapshot_id=view.session.snapshot_id):
        if not foreign:
            break
        if not snapshot.expired:
            earlier = repository.readonly_session(snapshot_id=snapshot.id)
            foreign = {path for path in foreign if next(earlier.nodes(join(view.group, path)), None) is None}
    groups = {node.path for node in view.session.nodes(view.group) if node.kind == "group"}

    def is_ours(key: str) -> bool:
        node = next((folder for folder in ancestors(key) if folder in folders), None)
        if node is None or node in foreign:
            return False
        return is_metadata(key) or (chunk_folder(key[len(node) :].lstrip("/")) == "" and is_array(node))

    def is_array(folder: str) -> bool:
        return join(view.group, folder) not in groups

    return list(filter(is_ours, present))
