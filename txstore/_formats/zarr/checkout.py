"""A checkout: plain Zarr in a folder that remembers its base, so that committing it applies only the edits.

Its *record* names the base, and has the size and checksum of each file as it was written. One copy lies in an array's
folder, where it moves with the checkout and zarr does not warn of it. Another lies beside the checkout, for tools that
save by emptying the folder first. The other arrays have an empty file of that name, so that a checkout which has lost
its record is not taken for a plain folder.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from txstore._api.door import CHECKOUT_RECORD, KNOWN_FILES, all_or_nothing, delete_keys, get_key, set_key
from txstore._errors import AlreadyExistsError, TxstoreError
from txstore._export.disk_names import DiskNames
from txstore._export.listing import require_contents
from txstore._export.outputs import put_all, remove_all, write_folder
from txstore._export.update import array_folders, record_name
from txstore._export.view import View
from txstore._format.documents import Fact, changed_facts, parse_object, without_changes
from txstore._format.keys import folder_prefix, join, split_document
from txstore._formats.zarr.files import open_zarr_files
from txstore._formats.zarr.listing import ZarrListing
from txstore._formats.zarr.mirror import Fingerprint, MirrorReport, check_documents, fingerprint
from txstore._ingest.documents import check_key
from txstore._model.consolidated import CONSOLIDATED, has_summary, without_summary
from txstore._model.times import TimeUnits, calendar_name, is_time, parse_units
from txstore._model.untrusted import dump_json, reading
from txstore._runtime import Progress
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url, open_storage
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.session import Session


@dataclass(frozen=True)
class Checkout:
    folder: Path
    base: str
    """The id of the snapshot that the files were last the same as."""
    branch: str | None
    group: str
    files: dict[str, Fingerprint]

    @classmethod
    def make(cls, session: Session, place: str, branch: str | None, group: str, progress: Progress) -> Checkout:
        folder = _local_folder(place)
        if folder is None:
            raise TxstoreError("A checkout is a folder on disk. To write to a bucket, use `txstore export`.")
        if folder.is_dir() and any(folder.iterdir()):
            raise AlreadyExistsError(f"{folder} is not empty, and may hold edits. Choose another folder.")
        require_contents(session)
        view = View(session, group=group)
        checkout, total = cls(folder, session.snapshot_id, branch, view.group, {}), view.count()

        def files() -> Iterator[tuple[str, bytes]]:
            for file in checkout._noting(view.read(key for key, _ in view.entries())):
                yield file
                progress("Checking out", len(checkout.files), total)
            yield checkout._record(record_name(view, CHECKOUT_RECORD, None))

        write_folder(session, folder, None, False, files())
        checkout._save(view)
        return checkout

    @classmethod
    def at(cls, place: str) -> Checkout | None:
        """None for a plain folder, and for whatever is not a folder."""
        folder = _local_folder(place)
        if folder is None or not folder.is_dir():
            return None
        paths = list(_record_paths(folder))
        records = {path: cls._read(folder, path) for path in paths if path.stat().st_size}
        if paths and not records:
            raise TxstoreError(
                f"{folder} is part of a checkout, or one that has lost its record. Commit the checkout's top folder, "
                "or make a new checkout and copy your edits into it. Or pass --plain --replace, which makes the whole "
                "branch equal to the folder and drops all else."
            )
        # A record that is not at its name is that of another checkout, or its array has been renamed.
        own = {path: each for path, (name, each) in records.items() if path in (folder / name, _beside(folder))}
        if records and not own:
            path, (name, _) = next(iter(records.items()))
            raise TxstoreError(
                f"{folder} holds a checkout's record, {path}, which belongs at {name} in that checkout. Commit the "
                "checkout's top folder, or if an array was renamed, move the record back. Or pass --plain --replace, "
                "which makes the whole branch equal to the folder and drops all else."
            )
        if len({(each.base, each.branch, each.group) for each in own.values()}) > 1:
            listed = "".join(
                f"\n  {path}: /{each.group} of {each.branch or 'a snapshot'} at {each.base}"
                for path, each in own.items()
            )
            raise TxstoreError(
                f"{folder} has records of different checkouts, as after copying from one into another. Delete those "
                f"that are not of the checkout which most of its files came from, and commit again.{listed}"
            )
        return next(iter(own.values()), None)

    @classmethod
    def _read(cls, folder: Path, path: Path) -> tuple[str, Checkout]:
        """Also returns the name that the record was given in its checkout."""
        with reading(f"{path}, which says what {folder} is a checkout of"):
            table = pq.read_table(pa.BufferReader(path.read_bytes()))
            about = json.loads(table.schema.metadata[b"checkout"])
            keys, sizes, checksums = (column.to_pylist() for column in table.columns)
            files = dict(zip(keys, zip(sizes, checksums, strict=True), strict=True))
            return about["name"], cls(folder, about["base"], about["branch"], about["group"], files)

    def apply_edits(self, session: Session, progress: Progress) -> tuple[MirrorReport, dict[str, Fingerprint]]:
        """Make them in a session that is on the base. Also returns what the files are now."""
        listing = ZarrListing(open_zarr_files(self.folder, None))
        check_documents(listing)
        keys = [*listing.documents, *(key for part in listing.listed for key in part.keys.to_pylist())]
        gone = {key for key in self.files.keys() - set(keys) if not key.endswith(CONSOLIDATED)}
        files, written, bytes_written = {}, 0, 0
        with all_or_nothing(session):
            delete_keys(session, [join(self.group, key) for key in gone])
            for path in _node_paths(gone) - _node_paths(listing.documents):  # what the folder never showed goes too
                delete_keys(session, session.list_keys(folder_prefix(join(self.group, join(path, KNOWN_FILES)))))
            for done, (key, data) in enumerate(zip(keys, listing.files.read_many(keys), strict=True), 1):
                files[key] = fingerprint(data)
                if files[key] != self.files.get(key) and _set(session, join(self.group, key), data):
                    written, bytes_written = written + 1, bytes_written + len(data)
                progress("Comparing keys", done, len(keys))
        return MirrorReport(written, len(gone), len(keys) - written, bytes_written), files

    def follow(self, session: Session, files: dict[str, Fingerprint], before: dict[str, str] | None) -> int:
        """Move on to a session's commit of the edits, and return how many files that changes.

        If others have committed too, `before` is `tags` from before the commit, and their changes are brought in.
        """
        moved = replace(self, base=session.snapshot_id, branch=session.branch, files=dict(files))
        view, storage = View(session, group=self.group), open_storage(self.folder)
        due, gone = [], []
        if before is not None:
            after = dict(view.entries())
            present = [name for name, _ in storage.list()]
            DiskNames(storage).add([*present, *after])
            # A summary that a tool has made here does not know of their changes.
            documents = (key for key in present if key.endswith(("zarr.json", CONSOLIDATED)))
            summaries = {key for key in documents if has_summary(key, parse_object(bytes(storage.read(key))) or {})}
            due = [key for key, tag in after.items() if before.get(key) != tag or key in summaries]
            gone = sorted((before.keys() | summaries) - after.keys())
            remove_all(storage, gone, present)
            for key in gone:
                moved.files.pop(key, None)
            put_all(storage, moved._noting(view.read(due)))
        moved._save(view)
        return len(due) + len(gone)

    def tags(self, session: Session) -> dict[str, str]:
        return dict(View(session, group=self.group).entries())

    def _noting(self, files: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for key, data in files:
            self.files[key] = fingerprint(data)
            yield key, data

    def _record(self, name: str) -> tuple[str, bytes]:
        about = json.dumps({"name": name, "base": self.base, "branch": self.branch, "group": self.group})
        sizes, checksums = zip(*self.files.values(), strict=True)
        columns = {"key": list(self.files), "size": sizes, "checksum": pa.array(checksums, pa.uint64())}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, metadata={"checkout": about}), sink, compression="zstd")
        return name, sink.getvalue().to_pybytes()

    def _save(self, view: View) -> None:
        name, data = self._record(record_name(view, CHECKOUT_RECORD, None))
        storage = open_storage(self.folder)
        storage.put(name, data)
        records = {path.relative_to(self.folder).as_posix() for path in self.folder.rglob(CHECKOUT_RECORD)}
        marks = {*array_folders(view, CHECKOUT_RECORD)} - {name}
        if others := records - marks - {name}:
            remove_all(storage, others, [key for key, _ in storage.list()])
        put_all(
            storage,
            [(mark, b"") for mark in marks],
            {key: (self.folder / key).stat().st_size for key in records & marks},
        )
        if os.access(self.folder.parent, os.W_OK):
            open_storage(self.folder.parent).put(_beside(self.folder).name, data)


def forget_checkout(place: object) -> None:
    """For a folder that an export has taken over."""
    folder = _local_folder(os.fspath(place)) if isinstance(place, str | os.PathLike) else None
    if folder is not None:
        _beside(folder).unlink(missing_ok=True)


def _set(session: Session, key: str, data: bytes) -> bool:
    """Tools write metadata again in their own way, and add summaries. Neither is an edit."""
    check_key(key)
    if document := split_document(key):
        parsed, stored = parse_object(data) or {}, get_key(session, key)
        data = dump_json(without_summary(parsed)) if has_summary(key, parsed) else data
        if stored is not None:
            data = _with_stored_time_units(document[1], stored, data)
            if not changed_facts({document[1]: stored}, {document[1]: data}):
                return False
    set_key(session, key, data)
    return True


def _with_stored_time_units(name: str, stored: bytes, data: bytes) -> bytes:
    """xarray drops "00:00:00" from units as it saves them again, which would conflict with any append."""

    def units(document: bytes) -> TimeUnits | None:
        parsed = parse_object(document) or {}
        attributes = parsed if name == ".zattrs" else parsed.get("attributes")
        if not isinstance(attributes, dict) or not is_time(attributes.get("units")):
            return None
        return parse_units(attributes["units"], calendar_name(str(attributes.get("calendar", "standard"))))

    if units(stored) is None or units(stored) != units(data):
        return data
    return without_changes({name: stored}, {name: data}, lambda fact: fact == Fact(name, "attribute", "units"))[name]


def _node_paths(keys: Iterable[str]) -> set[str]:
    return {document[0] for key in keys if (document := split_document(key))}


def _record_paths(folder: Path) -> list[Path]:
    return [path for path in [*sorted(folder.rglob(CHECKOUT_RECORD)), _beside(folder)] if path.is_file()]


def _local_folder(place: str) -> Path | None:
    url = Url(normalize_url(place))
    return Path(file_path(url.text)).resolve() if url.is_local else None


def _beside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}{CHECKOUT_RECORD}"
