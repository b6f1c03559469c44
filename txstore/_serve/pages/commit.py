"""The screens of a commit: the list of what it changed, and what it did to one array or group."""

from __future__ import annotations

from http import HTTPStatus
from typing import TYPE_CHECKING

from txstore._serve.failures import PageError
from txstore._serve.pages.query import Query, link
from txstore._serve.pages.refs import list_refs
from txstore._serve.pages.review import Review
from txstore._serve.pages.site import Screen, Site

if TYPE_CHECKING:
    from txstore import SnapshotInfo


def commit(site: Site, query: Query) -> Screen:
    snapshot = site.snapshot(query.rev)
    query, parent_id = query.with_values(rev=snapshot.id), _chosen_parent(snapshot, query)
    page = None
    if snapshot.expired:
        empty = "This snapshot has expired, so its changes cannot be shown."
    elif parent_id is None:
        empty = "This is the first snapshot."
    elif site.snapshot(parent_id).expired:
        empty = "The snapshot before this one has expired, so the changes cannot be shown."
    else:
        empty = "Nothing changed."
        page = Review(site, parent_id, snapshot.id).changes(
            query, lambda path: link("change", rev=snapshot.id, path=path, parent=query.text("parent"))
        )
    refs = [ref for ref in list_refs(site) if ref.snapshot_id == snapshot.id]
    return Screen(
        "commit.html", {"snapshot": snapshot, "parent_id": parent_id, "refs": refs, "page": page, "empty": empty}
    )


def change(site: Site, query: Query) -> Screen:
    snapshot = site.live_snapshot(query.rev)
    query, parent_id = query.with_values(rev=snapshot.id), _chosen_parent(snapshot, query)
    if parent_id is None:
        raise PageError("This is the first snapshot, so it changed nothing.", HTTPStatus.NOT_FOUND)
    node = Review(site, site.live_snapshot(parent_id).id, snapshot.id).node(query, query.path)
    return Screen("change.html", {"query": query, "snapshot": snapshot, "node": node}, node.status)


def _chosen_parent(snapshot: SnapshotInfo, query: Query) -> str | None:
    """Return the parent to compare a commit with: the first, unless the query chooses a merge's other one."""
    parents = snapshot.parent_ids
    return parents[query.whole("parent", range(1, len(parents) + 1), 1) - 1] if parents else None
