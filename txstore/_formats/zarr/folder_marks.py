"""Whether making a branch equal to a plain folder would undo what others have committed.

A plain folder does not know which snapshot it came from. So each commit of one carries a *mark*, and whatever has been
committed since the folder's latest mark is the work of others.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from txstore._errors import ConflictError, Message, Option, SessionExpiredError
from txstore._storage.local import file_path
from txstore._storage.locations import normalize_url
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore import Diff, Session

_MARK = "folder"
_MOST_COMMITS = 1000


def folder_mark(folder: str, parent_id: str) -> dict[str, str]:
    """The metadata for a commit. It hides the folder's path, and lapses if the commit is picked or rebased."""
    url = Url(normalize_url(folder))
    place = os.path.realpath(file_path(url.text)) if url.is_local else url.without_secrets.rstrip("/")
    return {_MARK: xxhash.xxh3_64_hexdigest(f"{parent_id} {place}".encode(errors="backslashreplace"))}


def refuse_undoing_others(session: Session, folder: str) -> None:
    """`session` has been made equal to the folder."""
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
    repository, ours = session.repository, session.status()
    commit = repository.lookup_snapshot(session.snapshot_id)
    for _ in range(_MOST_COMMITS):
        parent = next(iter(commit.parent_ids), None)
        if not ours or parent is None or folder_mark(folder, parent).items() <= commit.metadata.items():
            return None
        try:
            path = _shared_change(ours, repository.diff(parent, commit.id))
        except SessionExpiredError:
            break
        if path is not None:
            return f"would undo a change to /{path} that came from elsewhere, in {commit.id} ({commit.message[:80]!r})"
        commit = repository.lookup_snapshot(parent)
    return "may undo what came from elsewhere, as no recent commit of the branch is from this folder"


def _shared_change(ours: Diff, theirs: Diff) -> str | None:
    """A node or a key in which both change the same thing, if there is one."""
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
    """The nodes and keys that come, go or change as a whole."""
    keys = [*diff.keys_added, *diff.keys_removed, *diff.keys_changed]
    return {*diff.added, *diff.removed, *diff.moved, *diff.moved.values(), *keys}


def _touched(diff: Diff) -> set[str]:
    return _replaced(diff) | diff.changed.keys()
