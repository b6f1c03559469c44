"""The screen of a commit, with the list of what it changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from txstore._format.keys import is_bookkeeping
from txstore._serve.pages.history import list_refs
from txstore._serve.pages.query import Query, link
from txstore._serve.pages.site import Screen, Site

if TYPE_CHECKING:
    from txstore import Diff, SnapshotInfo

_CHANGES_PER_PAGE = 100


class _Change(NamedTuple):
    verb: str
    name: str
    detail: str
    link: str | None


def commit(site: Site, query: Query) -> Screen:
    snapshot = site.snapshot(query.rev)
    parent_id = chosen_parent(snapshot, query)
    changes: Iterator[_Change] = iter(())
    if snapshot.expired:
        empty = "This snapshot has expired, so its changes cannot be shown."
    elif parent_id is None:
        empty = "This is the first snapshot."
    elif site.snapshot(parent_id).expired:
        empty = "The snapshot before this one has expired, so the changes cannot be shown."
    else:
        empty = "Nothing changed."
        changes = _changes(site.diff(parent_id, snapshot.id), snapshot.id, parent_id, query)
    values = {
        "snapshot": snapshot,
        "parent_id": parent_id,
        "refs": [ref for ref in list_refs(site) if ref.snapshot_id == snapshot.id],
        "page": query.paged(changes, _CHANGES_PER_PAGE),
        "empty": empty,
    }
    return Screen("commit.html", values)


def chosen_parent(snapshot: SnapshotInfo, query: Query) -> str | None:
    """Return the parent to compare a commit with: the first, unless the query chooses a merge's other one."""
    parents = snapshot.parent_ids
    return parents[query.whole("parent", range(1, len(parents) + 1), 1) - 1] if parents else None


def _changes(diff: Diff, snapshot_id: str, parent_id: str, query: Query) -> Iterator[_Change]:
    def node(verb: str, path: str, origin: str = "") -> _Change:
        detail = "; ".join(filter(None, [origin, str(diff.changed.get(path, ""))]))
        if verb == "removed":
            return _Change(verb, f"/{path}", detail, link("browse", rev=parent_id, path=path))
        return _Change(
            verb, f"/{path}", detail, link("change", rev=snapshot_id, path=path, parent=query.text("parent"))
        )

    listed = {*diff.added, *diff.removed, *diff.moved.values()}
    yield from (node("changed", path) for path in diff.changed if path not in listed)
    yield from (node("added", path) for path in diff.added)
    yield from (node("moved", new, f"from /{old}") for old, new in diff.moved.items())
    yield from (node("removed", path) for path in diff.removed)
    for verb, keys in (("changed", diff.keys_changed), ("added", diff.keys_added), ("removed", diff.keys_removed)):
        yield from (_Change(verb, key, "a key outside Zarr", None) for key in keys if not is_bookkeeping(key))
