"""Committing a plain folder: making a session equal to a Zarr store, key for key, without undoing others' work.

Unlike a checkout, a plain folder does not know which snapshot it came from. So each commit of one carries a *mark* in
its metadata, and whatever has been committed since the folder's latest mark is the work of others.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from txstore._api.door import (
    all_or_nothing,
    checksum_in_tag,
    delete_keys,
    get_key,
    is_own_plain_commit,
    session_of,
    set_key,
    tag_of_bytes,
)
from txstore._errors import ConflictError, Message, Option, SessionExpiredError, VirtualAccessError, VirtualSourceError
from txstore._export.listing import Listing
from txstore._format.keys import join
from txstore._formats.zarr.files import open_zarr_files
from txstore._formats.zarr.listing import ZarrListing
from txstore._model.array_info import refuse_pickle
from txstore._model.metadata import parse_metadata
from txstore._model.untrusted import parse_document, require_plain_path
from txstore._runtime import Progress, no_progress
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.info import SnapshotInfo
    from txstore._api.repository import Repository
    from txstore._api.session import Session
    from txstore._dataset.diff import Diff

_MARK = "folder"
_MOST_COMMITS = 1000


@dataclass(frozen=True)
class MirrorReport:
    keys_written: int
    keys_deleted: int
    keys_unchanged: int
    bytes_written: int


def mirror_zarr(
    source: Any,
    store: Any,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> MirrorReport:
    """Make a session hold exactly the keys and bytes of a Zarr store, unconverted. Only what differs is stored."""
    session, folder = session_of(store), open_folder_to_commit(source, storage_options)
    with all_or_nothing(session):
        listing = Listing(session)
        tags: dict[str, str | None] = dict.fromkeys(listing.keys)
        for path in listing.layouts:
            tags.update(listing.chunk_tags(path))

        def is_stored(key: str, data: bytes) -> bool:
            if (tag := tags[key]) and checksum_in_tag(tag) is not None:  # so the stored chunk need not be fetched
                return tag == tag_of_bytes(data)
            try:
                return get_key(session, key) == data
            except (VirtualAccessError, VirtualSourceError):  # a reference that cannot be followed is replaced
                return False

        def edit_of(key: str, data: bytes) -> bytes | None:
            return None if key in tags and is_stored(key, data) else data

        keys = [*folder.documents, *folder.consolidated, *folder.other_keys()]
        return take_edits(session, "", folder, keys, tags.keys() - set(keys), edit_of, progress or no_progress)


def open_folder_to_commit(source: Any, options: Mapping[str, Any] | None) -> ZarrListing:
    """List a Zarr store whose documents will be stored unconverted, and refuse any that are malformed or unsafe."""
    folder = ZarrListing(open_zarr_files(source, options))
    for key, data in folder.documents.items():
        parse_document(data, f"{key} in {folder.files.name}")
        path, _, name = key.rpartition("/")
        if (metadata := parse_metadata({name: data})).kind == "array":
            refuse_pickle(path, metadata)
    return folder


def take_edits(
    session: Session,
    group: str,
    folder: ZarrListing,
    keys: Sequence[str],
    gone: Collection[str],
    edit_of: Callable[[str, bytes], bytes | None],
    progress: Progress,
) -> MirrorReport:
    """Delete the keys that are gone from a folder, then read the others and store those that were edited.

    `keys` has the documents first, so that each chunk finds its array. `edit_of` is given each key with the file's
    bytes, and returns what to store, or None if the file was not edited.
    """
    delete_keys(session, [join(group, key) for key in gone])
    written = bytes_written = 0
    for done, (key, data) in enumerate(zip(keys, folder.files.read_many(keys), strict=True), 1):
        if (edit := edit_of(key, data)) is not None:
            require_plain_path(join(group, key))
            set_key(session, join(group, key), edit)
            written, bytes_written = written + 1, bytes_written + len(data)
        progress("Comparing keys", done, len(keys))
    return MirrorReport(written, len(gone), len(keys) - written, bytes_written)


def folder_mark(folder: str, parent_id: str) -> dict[str, str]:
    """Return the metadata that marks a commit as made from a folder.

    It is a hash, which hides the folder's path. The parent is part of it, so it lapses if the commit is picked or
    rebased.
    """
    url = Url(normalize_url(folder))
    place = os.path.realpath(file_path(url.text)) if url.is_local else url.without_secrets.rstrip("/")
    return {_MARK: xxhash.xxh3_64_hexdigest(f"{parent_id} {place}".encode(errors="backslashreplace"))}


def refuse_undoing_others(session: Session, folder: str) -> None:
    """Raise ConflictError if a session that was made equal to a folder would undo a commit from elsewhere."""
    if loss := _loss(session, folder):
        raise ConflictError(
            Message(
                f"Committing {Url(folder).without_secrets} {loss}. To commit only your edits, make them in a `txstore "
                "checkout`. To make the branch equal to this folder all the same, pass ",
                Option("replace", True),
                ".",
            )
        )


def _loss(session: Session, folder: str) -> str | None:
    """Say what committing the session would undo, as a clause for the error. Return None if it undoes nothing."""
    repository, ours = session.repository, session.status()
    commit = repository.lookup_snapshot(session.snapshot_id)
    for _ in range(_MOST_COMMITS):
        parent = next(iter(commit.parent_ids), None)
        if not ours or parent is None or _is_from(folder, repository, commit):
            return None
        try:
            path = _shared_change(ours, repository.diff(parent, commit.id))
        except SessionExpiredError:
            break
        if path is not None:
            return f"would undo a change to /{path} that came from elsewhere, in {commit.id} ({commit.message[:80]!r})"
        commit = repository.lookup_snapshot(parent)
    return "may undo what came from elsewhere, as no recent commit of the branch is from this folder"


def _is_from(folder: str, repository: Repository, commit: SnapshotInfo) -> bool:
    """Say whether this user made a commit from a folder. An amend keeps the mark, and others may have the same path."""
    has_mark = folder_mark(folder, commit.parent_ids[0]).items() <= commit.metadata.items()
    return has_mark and is_own_plain_commit(repository, commit.id)


def _shared_change(ours: Diff, theirs: Diff) -> str | None:
    """Return a node or a key in which two diffs change the same thing, or None if there is none."""
    whole = (_replaced(ours) & _touched(theirs)) | (_touched(ours) & _replaced(theirs))
    if whole:
        return min(whole)
    for path in sorted(ours.changed.keys() & theirs.changed.keys()):
        one, other = ours.changed[path], theirs.changed[path]
        if {*one.fields} & {*other.fields} or {*one.attributes} & {*other.attributes}:
            return path
        chunks, others = ours.chunks(path), theirs.chunks(path)
        if chunks.shape[1] != others.shape[1]:
            return path
        if len(np.unique(both := np.concatenate([chunks, others]), axis=0)) < len(both):
            return path
    return None


def _replaced(diff: Diff) -> set[str]:
    """Return the nodes and keys that come, go or change as a whole."""
    keys = [*diff.keys_added, *diff.keys_removed, *diff.keys_changed]
    return {*diff.added, *diff.removed, *diff.moved, *diff.moved.values(), *keys}


def _touched(diff: Diff) -> set[str]:
    return _replaced(diff) | diff.changed.keys()
