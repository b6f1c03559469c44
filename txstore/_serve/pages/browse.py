"""The screens of a snapshot: a group with the tree below it, and an array with a picture."""

from __future__ import annotations

import contextlib
import json
import struct
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from starlette.requests import Request

from txstore._format.keys import ancestors, join
from txstore._model.dtypes import parse_number
from txstore._model.metadata import Metadata
from txstore._serve.failures import PageError
from txstore._serve.pages import tree
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.viewer import view_array
from txstore._serve.pages.query import Query
from txstore._serve.pages.site import Screen, Site
from txstore._serve.visitors import base_url

if TYPE_CHECKING:
    from txstore import Session

_MEMBERS_PER_PAGE = 100


def browse(site: Site, query: Query) -> Screen:
    snapshot, path = site.live_snapshot(query.rev), query.path
    session = site.snapshots.session(snapshot.id)
    node = tree.node_at(session, path)
    if path and node.kind is None and not _is_folder(session, path):
        raise PageError(f"There is no array or group “/{path}” in this snapshot.", HTTPStatus.NOT_FOUND)
    values = {"snapshot": snapshot, "node": node, "snippets": snippets(query.request, snapshot.id, path, node)}
    if node.kind == "array":
        return _array(site, query, session, node, values)
    page = query.paged(tree.unfold(session, path, set(query.texts("open"))), _MEMBERS_PER_PAGE)
    members = [tree.describe(session, below, depth) for below, depth in page.items]
    return Screen("group.html", values | {"page": page, "members": members})


def _is_folder(session: Session, path: str) -> bool:
    """Say whether a path has keys below it, and is not one of an array's folders of chunks."""
    is_in_array = any(tree.node_at(session, above).kind == "array" for above in ancestors(path))
    return not is_in_array and bool(tree.names_in(session, path))


def _array(site: Site, query: Query, session: Session, node: Metadata, values: dict[str, Any]) -> Screen:
    array = BoundedArray.at(session, query.path)
    with site.drawing:
        viewer = view_array(array, query)
    places = tree.places_of(session, query.path)
    is_virtual = any(place.kind == "virtual" for place in places)
    values |= {
        "array": array,
        "viewer": viewer,
        "decoded": _decoded_fill_value(array),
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


class Snippet(NamedTuple):
    tool: str
    code: str
    note: str = ""


def snippets(request: Request, snapshot_id: str, path: str, node: Metadata) -> list[Snippet]:
    """Return code to copy, which opens what is on the screen. It names the snapshot by id, so it never changes."""

    def url(view: str, below: str) -> str:
        return f"{base_url(request)}/{view}/{join(snapshot_id, quote(below))}"

    is_array = node.kind == "array"
    group, _, name = path.rpartition("/") if is_array else (path, "", "")
    xarray = f'import xarray as xr\nurl = "{url("stored", group)}"\nds = xr.open_zarr(url)'
    gdal = Snippet("GDAL", f"gdalmdiminfo 'ZARR:\"/vsicurl/{url('v2', group)}\"'")
    if not is_array:
        return [Snippet("xarray", xarray), gdal]
    if name and len(node.dimensions) == len(node.shape or ()):
        python = Snippet("xarray", f"{xarray}\nds[{json.dumps(name, ensure_ascii=False)}]")
    else:
        code = f'import zarr\nurl = "{url("stored", path)}"\narray = zarr.open_array(url, mode="r")'
        python = Snippet("zarr", code, "xarray needs a group, and named dimensions")
    source = f"zarr{node.zarr_format}://{url('stored', path)}"
    return [python, gdal, Snippet("Neuroglancer", source, "serve with --cors and the viewer's origin")]
