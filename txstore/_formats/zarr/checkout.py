"""A checkout: plain Zarr in a folder that remembers its base, so that committing it applies only the edits.

Its record names the base, and each file as it was written. One copy lies in the checkout, and moves with it. Another
lies beside it, for tools that save by emptying the folder first. The arrays that do not hold the record have an empty
file of that name, so that a checkout which has lost its record is not taken for a plain folder.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from txstore._api.door import all_or_nothing, delete_keys, find_item, get_key
from txstore._display import counted
from txstore._errors import AlreadyExistsError, ConflictError, TxstoreError
from txstore._export.outputs import DiskNames, put_all, remove_all, write_folder
from txstore._export.record import CheckoutOrigin, CopiedFile, CopyRecord
from txstore._export.view import View
from txstore._format.documents import Fact, changed_facts, parse_object, without_changes
from txstore._format.keys import CHECKOUT_RECORD, KNOWN_FILES, folder_prefix, join, split_document
from txstore._formats.zarr.mirror import MirrorReport, open_folder_to_commit, take_edits
from txstore._model.consolidated import CONSOLIDATED, has_summary, without_summary
from txstore._model.times import TimeUnits, calendar_name, is_time, parse_units
from txstore._model.untrusted import dump_json, reading
from txstore._runtime import Progress
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url, open_storage
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.session import Session

_COMMIT_THEM = "`txstore commit` takes the edits, and then brings in the newer commits."
_REDO_THEM = "They can no longer be committed from here. Make a new checkout, and redo them in it."


@dataclass(frozen=True)
class Checkout:
    folder: Path
    origin: CheckoutOrigin
    files: dict[str, CopiedFile]

    @classmethod
    def make(cls, session: Session, place: str, branch: str | None, group: str, progress: Progress) -> Checkout:
        """Write a group of a session's snapshot to a new or empty folder."""
        folder = _local_folder(place)
        if folder is None:
            raise TxstoreError("A checkout is a folder on disk. To write to a bucket, use `txstore export`.")
        if folder.is_dir() and any(folder.iterdir()):
            raise AlreadyExistsError(f"{folder} is not empty, and may hold edits. Choose another folder.")
        view = View(session, group=group)
        total, origin = view.check(), _origin_of(session, branch, view.group)
        record = CopyRecord.for_view(view, {}, origin)

        def files() -> Iterator[tuple[str, bytes]]:
            for file in record.noting(view.read()):
                yield file
                progress("Checking out", len(record.files), total)
            yield record.name, record.to_bytes()  # so that the folder never appears without it

        write_folder(session, folder, None, False, files())
        _save(record, folder, view)
        return cls(folder, origin, record.files)

    @classmethod
    def at(cls, place: str) -> Checkout | None:
        """Return the checkout at a place, or None if that is a plain folder or no local folder at all.

        Raises if the folder has traces of a checkout but no one record of its own. Taking it for a plain folder would
        drop whatever others have committed.
        """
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
        if len({each.origin for each in own.values()}) > 1:
            listed = "".join(
                f"\n  {path}: /{each.origin.group} of {each.origin.branch or 'a snapshot'} at {each.origin.base}"
                for path, each in own.items()
            )
            raise TxstoreError(
                f"{folder} has records of different checkouts, as after copying from one into another. Delete those "
                f"that are not of the checkout which most of its files came from, and commit again.{listed}"
            )
        return next(iter(own.values()), None)

    @classmethod
    def around(cls, folder: Path) -> Checkout | None:
        """Return the checkout that a folder is, or lies within. Return None if there is none.

        Its top is the nearest folder that has a record beside it, or else the top of the Zarr hierarchy.
        """
        above = [folder.resolve(), *folder.resolve().parents]
        top = next((each for each in above if _beside(each).is_file()), None)
        if top is None:
            from_a_node = itertools.dropwhile(lambda each: not _is_node(each), above)
            top = next(reversed(list(itertools.takewhile(_is_node, from_a_node))), None)
        return cls.at(str(top)) if top else None

    @classmethod
    def _read(cls, folder: Path, path: Path) -> tuple[str, Checkout]:
        """Return the key at which a record belongs, and the checkout that it describes."""
        with reading(f"{path}, which says what {folder} is a checkout of"):
            record = CopyRecord.parse(path.read_bytes(), CHECKOUT_RECORD)
        assert record.origin is not None
        return record.name, cls(folder, record.origin, record.files)

    def apply_edits(self, session: Session, progress: Progress) -> tuple[MirrorReport, dict[str, CopiedFile]]:
        """Make the folder's edits in a session that is on the base. Return a report, and the files as they are now."""
        folder, group = open_folder_to_commit(self.folder, None), self.origin.group
        keys, files = [*folder.documents, *folder.other_keys()], {}
        gone = {key for key in self.files.keys() - set(keys) if not key.endswith(CONSOLIDATED)}

        def edit_of(key: str, data: bytes) -> bytes | None:
            files[key] = CopiedFile.of_bytes(data)
            return None if files[key] == self.files.get(key) else _real_edit(session, join(group, key), data)

        with all_or_nothing(session):
            for path in _node_paths(gone) - _node_paths(folder.documents):  # what the folder never showed goes too
                delete_keys(session, session.list_keys(folder_prefix(join(group, join(path, KNOWN_FILES)))))
            return take_edits(session, group, folder, keys, gone, edit_of, progress), files

    def unedited_files(self, known: Session | None, progress: Progress) -> dict[str, CopiedFile]:
        """Return the files as they are now, for `follow`. Raise ConflictError if any has been edited.

        A file is no edit if it is as the record has it, or as `known` does. That is the base, or the snapshot that an
        update was cut short on its way to, or None if that has expired.
        """
        folder, group = open_folder_to_commit(self.folder, None), self.origin.group
        keys, files = [*folder.documents, *folder.other_keys()], {}
        gone = (key for key in self.files.keys() - set(keys) if not key.endswith(CONSOLIDATED))
        edited = [key for key in gone if known is None or _has_key(known, join(group, key))]
        for key, data in zip(keys, folder.files.read_many(keys), strict=True):
            files[key] = CopiedFile.of_bytes(data)
            if files[key] != self.files.get(key) and not (known and _is_stored(known, join(group, key), data)):
                edited.append(key)
            progress("Comparing keys", len(files), len(keys))
        if edited:
            can_commit = known and not self.origin.updating_to
            raise ConflictError(
                f"{self.folder} has edits in {counted(len(edited), 'file')}, such as {min(edited)}, and was left as "
                f"it is. {_COMMIT_THEM if can_commit else _REDO_THEM}"
            )
        return files

    def follow(self, session: Session, branch: str, files: dict[str, CopiedFile], before: dict[str, str] | None) -> int:
        """Make a session's snapshot the new base, and return how many files that changes.

        `files` says how the files are now. If the snapshot holds anything else, give as `before` the `tags` of what
        they do hold, and the difference is brought into the folder.
        """
        view, storage = View(session, group=self.origin.group), open_storage(self.folder)
        record = CopyRecord.for_view(view, dict(files), _origin_of(session, branch, view.group))
        due, gone = [], []
        if before is not None:
            view.check()
            after = dict(view.entries())
            present = [name for name, _ in storage.list()]
            DiskNames(storage).add([*present, *after])
            # A summary that a tool has made here does not know of their changes.
            documents = (key for key in present if key.endswith(("zarr.json", CONSOLIDATED)))
            summaries = {key for key in documents if has_summary(key, parse_object(bytes(storage.read(key))) or {})}
            due = [key for key, tag in after.items() if before.get(key) != tag or key in summaries]
            gone = sorted((before.keys() | summaries) - after.keys())
            for key in gone:
                record.files.pop(key, None)
            # All is fetched before any file changes, or a failure would leave values under the wrong labels.
            with tempfile.TemporaryFile(dir=self.folder) as spool:
                sizes = [(key, spool.write(data)) for key, data in record.noting(view.read(due))]
                spool.seek(0)
                if due or gone:
                    self.begin_update(session, files)
                remove_all(storage, gone, present)
                put_all(storage, ((key, spool.read(size)) for key, size in sizes))
        _save(record, self.folder, view)
        return len(due) + len(gone)

    def begin_update(self, session: Session, files: dict[str, CopiedFile]) -> None:
        """Record that the files are on their way to a snapshot, so that a mix of old and new is not taken for edits."""
        view = View(session, group=self.origin.group)
        origin = _origin_of(session, self.origin.branch, view.group)
        origin = origin._replace(base=self.origin.base, updating_to=session.snapshot_id)
        _save(CopyRecord.for_view(view, files, origin), self.folder, view)

    def tags(self, session: Session) -> dict[str, str]:
        """Return the tag of each key that a session has in the checkout's group."""
        return dict(View(session, group=self.origin.group).entries())


def _origin_of(session: Session, branch: str | None, group: str) -> CheckoutOrigin:
    return CheckoutOrigin(session.snapshot_id, branch, group, Url(session.repository.url).without_secrets)


def _has_key(session: Session, key: str) -> bool:
    return find_item(session, key) is not None


def _is_stored(session: Session, key: str, data: bytes) -> bool:
    return _real_edit(session, key, data) is None or get_key(session, key) == data


def _is_node(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray", CHECKOUT_RECORD))


def _save(record: CopyRecord, folder: Path, view: View) -> None:
    """Write the record and its twin beside the folder, mark the other arrays, and remove any older records."""
    storage, data = open_storage(folder), record.to_bytes()
    storage.put(record.name, data)
    present = {path.relative_to(folder).as_posix() for path in folder.rglob(CHECKOUT_RECORD)}
    marks = {join(path, CHECKOUT_RECORD) for path in view.array_paths()} - {record.name}
    if older := present - marks - {record.name}:
        remove_all(storage, older, [key for key, _ in storage.list()])
    put_all(storage, [(mark, b"") for mark in marks], {key: (folder / key).stat().st_size for key in present & marks})
    if os.access(folder.parent, os.W_OK):
        open_storage(folder.parent).put(_beside(folder).name, data)


def forget_checkout(place: object) -> None:
    """Remove the record beside a folder that an export has overwritten, so that it is a checkout no longer."""
    folder = _local_folder(os.fspath(place)) if isinstance(place, str | os.PathLike) else None
    if folder is not None:
        _beside(folder).unlink(missing_ok=True)


def _real_edit(session: Session, key: str, data: bytes) -> bytes | None:
    """Return what to store for a file that has changed, or None if it means what the stored key does.

    Tools write metadata again in their own way, and add summaries. Neither is an edit.
    """
    if document := split_document(key):
        parsed, stored = parse_object(data) or {}, get_key(session, key)
        data = dump_json(without_summary(parsed)) if has_summary(key, parsed) else data
        if stored is not None:
            data = _with_stored_time_units(document[1], stored, data)
            if not changed_facts({document[1]: stored}, {document[1]: data}):
                return None
    return data


def _with_stored_time_units(name: str, stored: bytes, data: bytes) -> bytes:
    """Return a document with its time units spelled as they are stored, if the two spellings mean the same.

    xarray drops "00:00:00" from units as it saves them again, and that change would conflict with any append.
    """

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
