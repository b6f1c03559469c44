"""Code to copy, which opens what is on the screen. It names the snapshot by id, so it always reads the same."""

from __future__ import annotations

import json
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import Request

from txstore._format.keys import join
from txstore._model.metadata import Metadata
from txstore._serve.addresses import base_url


class Snippet(NamedTuple):
    tool: str
    code: str
    note: str = ""


def snippets(request: Request, snapshot_id: str, path: str, node: Metadata) -> list[Snippet]:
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
