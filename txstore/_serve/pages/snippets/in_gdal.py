"""Snippets for GDAL's command line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

import numpy as np

from txstore._errors import TxstoreError
from txstore._export.forms import form_in
from txstore._format.keys import folder_prefix
from txstore._model.array_info import ArrayInfo
from txstore._model.codecs import v2_chain
from txstore._serve.pages.snippets.snippet import Selection, Served, Snippet

_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]+")
"""GDAL puts an array's path into a URL as it is, and takes a chunk that it then cannot get for fill values."""
_CODECS_OF_GDAL = {"blosc", "gzip", "zlib", "zstd", "lz4", "shuffle", "delta"}


def of_group(served: Served, group: str, arrays: list[ArrayInfo]) -> Snippet | None:
    view = _view_for(arrays) if arrays else None
    return Snippet("GDAL", f"gdalmdiminfo {_dataset_name(served, view, group)}") if view else None


def of_array(served: Served, selection: Selection) -> Snippet | None:
    """Save a map as a GeoTIFF. Any other array is only described."""
    info, cut, view = selection.info, selection.cut, _view_for([selection.info])
    if not (view and info.path and served.dataset.node(info.group).kind == "group"):
        return None
    group = _group_to_open(served, info)
    name, dataset = "/" + info.path.removeprefix(folder_prefix(group)), _dataset_name(served, view, group)
    if cut is None or cut.is_line or cut.colours is not None or not _PLAIN_PATH.fullmatch(name):
        return Snippet("GDAL", f"gdalmdiminfo -array {shlex.quote(name)} {dataset}", "describes the array")
    array = shlex.quote(f"name={name},view=[{selection.subscript(',')}]")
    note = selection.note or "saves this slice as a GeoTIFF"
    return Snippet("GDAL", f"gdalmdimtranslate -array {array} {dataset} shown.tif", note)


def _group_to_open(served: Served, info: ArrayInfo) -> str:
    """Go up from an array's group as far as its coordinates are, while GDAL can get down again."""
    highest, group = min([info.group, *served.inherited(info.group, [info])], key=len), info.group
    while group != highest:
        above, _, name = group.rpartition("/")
        if not _PLAIN_PATH.fullmatch(name) or served.dataset.node(above).kind != "group":
            break
        group = above
    return group


def _dataset_name(served: Served, view: str, group: str) -> str:
    return shlex.quote(f'ZARR:"/vsicurl/{served.url(view, group)}"')


def _view_for(arrays: Iterable[ArrayInfo]) -> str | None:
    """Return a view in which GDAL can read some arrays, or None. It is "v2" unless GDAL lacks a codec there."""
    view = "v2"
    for info in arrays:
        assert info.metadata is not None
        if info.dtype.kind not in "iuf" or info.dtype == np.float16 or 0 in info.shape:
            return None
        try:
            form = form_in("v2", info.path, info.metadata)
            codecs = v2_chain(form.documents[".zarray"] if form else info.metadata.document)
        except (TxstoreError, ValueError):
            return None
        view = view if {codec.name for codec in codecs} <= _CODECS_OF_GDAL else "plain"
    return view
