"""The screens of a snapshot: a group with the tree below it, and an array with a picture."""

from __future__ import annotations

import contextlib
import struct
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from txstore._api.door import SessionDataset
from txstore._format.keys import ancestors, folder_prefix
from txstore._model.dtypes import parse_number
from txstore._serve.failures import PageError
from txstore._serve.pages import snippets, tree
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.planes import Plane, read_plane
from txstore._serve.pages.pictures.single import ArrayViewer, view_array
from txstore._serve.pages.pictures.slices import Slice
from txstore._serve.pages.query import Query, link
from txstore._serve.pages.site import Screen, Site
from txstore._serve.pages.snippets.snippet import Served
from txstore._serve.visitors import base_url

if TYPE_CHECKING:
    from txstore import Session

_MEMBERS_PER_PAGE = 100
_ITEMS_IN_A_SERIES = 25


def browse(site: Site, query: Query) -> Screen:
    pin, path = site.pin(query.rev, query.text("id")), query.path
    query, session = query.with_values(rev=pin.rev, id=pin.id), site.session(pin.snapshot.id)
    node = tree.node_at(session, path)
    if path and node.kind is None and not _is_folder(session, path):
        raise PageError(f"There is no array or group “/{path}” in this snapshot.", HTTPStatus.NOT_FOUND)
    values = {"query": query, "pin": pin, "snapshot": pin.snapshot, "node": node}
    return _array(site, query, session, values) if node.kind == "array" else _group(query, session, values)


def _is_folder(session: Session, path: str) -> bool:
    """Say whether a path has keys below it, and is not one of an array's folders of chunks."""
    is_in_array = any(tree.node_at(session, above).kind == "array" for above in ancestors(path))
    return not is_in_array and bool(tree.names_in(session, path))


def _group(query: Query, session: Session, values: dict[str, Any]) -> Screen:
    dataset, group, words = SessionDataset(session), query.path, query.text("find")
    rows = tree.search(session, group, words) if words else tree.unfold(session, group, set(query.texts("open")))
    page = query.paged(rows, _MEMBERS_PER_PAGE)
    members = [
        tree.describe(
            dataset, path, path.removeprefix(folder_prefix(group)) if words else path.rpartition("/")[2], depth
        )
        for path, depth in page.items
    ]
    is_group = dataset.node(group).kind == "group"
    values |= {
        "page": page,
        "members": members,
        "newest": link("browse", rev=query.rev, path=group),
        "coverage": link("coverage", rev=session.snapshot_id, path=group) if is_group and not words else None,
        "snippets": snippets.of_group(Served(base_url(query.request), dataset), group) if is_group else [],
    }
    return Screen("group.html", values)


def _array(site: Site, query: Query, session: Session, values: dict[str, Any]) -> Screen:
    def read_series(array: BoundedArray, cut: Slice) -> Plane:
        key = "series", session.snapshot_id, array.info.path, cut
        return site.remembered(
            key, lambda: read_plane(array, cut), lambda plane: _ITEMS_IN_A_SERIES + len(plane.failures)
        )

    subject, viewer = tree.subject_at(session, query.path), ArrayViewer(query)
    with site.drawing:
        view_array(viewer, subject, read_series)
    controls, places = viewer.controls, tree.places_of(session, query.path)
    is_virtual = any(place.kind == "virtual" for place in places)
    served = Served(base_url(query.request), SessionDataset(session))
    values |= {
        "array": subject.array,
        "viewer": viewer,
        "newest": link("browse", rev=query.rev, path=query.path, **controls.by_label if controls else {}),
        "snippets": snippets.of_array(served, *viewer.drawn or (subject.array, None)),
        "decoded": _decoded_fill_value(subject.array),
        "places": places,
        "folders": tree.source_folders(session, query.path) if is_virtual else [],
        "searched": tree.REFERENCES_SEARCHED,
    }
    return Screen("array.html", values, viewer.status)


def _decoded_fill_value(array: BoundedArray) -> dict[str, Any]:
    """Return `_FillValue` as a number if it is in base64, which is how xarray writes a float's in Zarr v3."""
    given = array.node.attributes.get("_FillValue")
    if isinstance(given, str) and array.info.dtype.kind == "f":
        with contextlib.suppress(ValueError, TypeError, OverflowError, struct.error):
            return {"_FillValue": parse_number(given, array.info.dtype)}
    return {}
