"""Code to copy, which gives what is on the screen. It names the snapshot by its id, so its result never changes.

A tool is offered only where it can open the data.
"""

from __future__ import annotations

from txstore._model.array_info import ArrayInfo
from txstore._model.pyramids import pyramid_of
from txstore._serve.pages.pictures.bounded_array import BoundedArray
from txstore._serve.pages.pictures.slices import Slice
from txstore._serve.pages.snippets import in_gdal, in_xarray, in_zarr
from txstore._serve.pages.snippets.snippet import Selection, Served, Snippet, view_of


def of_group(served: Served, group: str) -> list[Snippet]:
    if served.dataset.node(group).attributes.get("encoding-type") == "anndata":
        opening = f"shown = anndata.read_zarr({served.url('stored', group)!r})"
        return [Snippet("anndata", f"import anndata\n\n{opening}\nprint(shown)")]
    arrays = served.arrays_in(group) or []
    python = in_xarray.of_group(served, group, arrays) or in_zarr.of_group(served, group, arrays)
    pyramid = pyramid_of(arrays[0].path, served.dataset.node) if arrays else None
    is_image = pyramid is not None and pyramid.is_ome and pyramid.group == group
    viewer = _neuroglancer(served, group, arrays) if is_image else None
    return [*filter(None, [python, in_gdal.of_group(served, group, arrays), viewer])]


def of_array(served: Served, array: BoundedArray, cut: Slice | None) -> list[Snippet]:
    """Return the snippets for a slice of an array, or with None for all of it."""
    info, selection = array.info, Selection(array.info, cut)
    image = array.pyramid if array.pyramid and array.pyramid.is_ome else None
    python = (None if image else in_xarray.of_array(served, selection)) or in_zarr.of_array(served, selection)
    is_volume = len(info.shape) > 1 and info.dtype.kind in "iuf" and not info.is_packed
    viewer = _neuroglancer(served, image.group if image else info.path, [info]) if is_volume else None
    return [*filter(None, [python, in_gdal.of_array(served, selection), viewer])]


def _neuroglancer(served: Served, path: str, arrays: list[ArrayInfo]) -> Snippet:
    view = view_of(arrays)
    zarr_format = 3 if view == "plain" else served.dataset.node(path).zarr_format
    source = f"zarr{zarr_format}://{served.url(view, path)}"
    return Snippet("Neuroglancer", source, "serve with --cors and the viewer's origin")
