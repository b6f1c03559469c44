"""The screen of what a commit did to one array or group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._format.documents import canonical
from txstore._model.metadata import Metadata
from txstore._serve.failures import PageError, explained
from txstore._serve.pages import wording
from txstore._serve.pages.commit import chosen_parent
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.difference import ChunkCoords, compare
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site
from txstore._serve.pages.tree import node_at

if TYPE_CHECKING:
    from txstore import Diff

_MOST_CHUNKS_LISTED = 1_000_000


def change(site: Site, query: Query) -> Screen:
    snapshot, path = site.live_snapshot(query.rev), query.path
    parent_id = chosen_parent(snapshot, query)
    if parent_id is None:
        raise PageError("This is the first snapshot, so it changed nothing.", HTTPStatus.NOT_FOUND)
    old_session = site.snapshots.session(site.live_snapshot(parent_id).id)
    new_session = site.snapshots.session(snapshot.id)
    diff = site.diff(parent_id, snapshot.id)
    old_path = next((old for old, new in diff.moved.items() if new == path), path)
    old = Metadata() if path in diff.added else node_at(old_session, old_path)
    new = node_at(new_session, path)
    if new.kind is None:
        raise PageError(f"There is no array or group “/{path}” in this snapshot.", HTTPStatus.NOT_FOUND)

    viewer = figures = None
    if new.kind == "array":
        before = BoundedArray.at(old_session, old_path) if old.kind == "array" else None
        with site.drawing:
            viewer = compare(before, BoundedArray.at(new_session, path), _changed_chunks(diff, path), query)
        if before is not None and viewer.status == HTTPStatus.OK and len(old.shape or ()) == len(new.shape or ()):
            try:
                figures = site.figures(parent_id, snapshot.id, path)
            except TxstoreError as error:
                figures = [("cannot be compared", explained(error, path).words)]
    values = {
        "snapshot": snapshot,
        "parent_id": parent_id,
        "old_path": old_path if old.kind else None,
        "node": new,
        "summary": str(diff.changed.get(path, "")),
        "facts": [*_differences(_fields(old), _fields(new)), *_differences(old.attributes, new.attributes)],
        "viewer": viewer,
        "totals": figures,
    }
    return Screen("change.html", values, viewer.status if viewer else HTTPStatus.OK)


def _changed_chunks(diff: Diff, path: str) -> ChunkCoords:
    """List the chunks that changed, or none if they are very many. The first slice is then as good as any."""
    found = diff.changed.get(path)
    count = found.chunks_added + found.chunks_changed + found.chunks_removed if found else 0
    return diff.chunks(path) if 0 < count <= _MOST_CHUNKS_LISTED else np.empty((0, 0), np.int64)


def _fields(node: Metadata) -> dict[str, Any]:
    return {name: value for name, value in node.document.items() if name not in ("attributes", "consolidated_metadata")}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str | None, str | None]]:
    for name in sorted({*old, *new}):
        if name not in old or name not in new or canonical(old[name]) != canonical(new[name]):
            before, after = (wording.value(side[name]) if name in side else None for side in (old, new))
            yield name, before, after
