"""Code to copy, which gives what is on the screen. It names the snapshot by its id, so its result never changes.

A tool is offered only where it can open the data.
"""

from __future__ import annotations

import contextlib
import math
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from txstore._api.door import SessionDataset
from txstore._display import size
from txstore._errors import TxstoreError
from txstore._export.forms import form_in
from txstore._format.keys import ancestors, folder_prefix, join
from txstore._model.array_info import ArrayInfo, codecs_of
from txstore._model.cf import PACKING
from txstore._model.codecs import v2_chain
from txstore._model.metadata import DIMENSIONS_ATTRIBUTE
from txstore._model.moments import has_real_dates
from txstore._model.pyramids import Pyramid, pyramid_of
from txstore._model.times import is_time
from txstore._serve.failures import PageError
from txstore._serve.pages.pictures.bounded_array import MOST_BYTES, BoundedArray
from txstore._serve.pages.pictures.slices import Slice

_PLAIN_TO_GDAL = re.compile(r"[A-Za-z0-9_./-]+")
"""GDAL puts an array's path into a URL as it is, and takes a chunk that it then cannot get for fill values."""
_CODECS_OF_GDAL = {"blosc", "gzip", "zlib", "zstd", "lz4", "shuffle", "delta"}
_MOST_DATES_TRIED = 20
_DOUBLE_IN_BASE64 = re.compile(r"[A-Za-z0-9+/]{11}=")


class Snippet(NamedTuple):
    tool: str
    code: str
    note: str = ""


class Snippets:
    def __init__(self, base_url: str, dataset: SessionDataset) -> None:
        self._base_url, self._dataset = base_url, dataset

    def of_group(self, group: str) -> list[Snippet]:
        arrays = list(self._dataset.arrays_in(group).values())
        if self._dataset.node(group).attributes.get("encoding-type") == "anndata":
            code = f"import anndata\n\nshown = anndata.read_zarr({self._url('stored', group)!r})\nprint(shown)"
            return [Snippet("anndata", code)]
        if arrays and (opening := self._xarray(group, arrays)):
            found = [Snippet("xarray", "\n".join([*opening, "shown = ds", "print(shown)"]))]
        else:
            code = f"import zarr\n\nshown = zarr.open_group({self._url(_view_of(arrays), group)!r}, mode='r')"
            found = [Snippet("zarr", f"{code}\nprint(*shown.keys(), sep='\\n')")]
        if arrays and (view := _view_for_gdal(arrays)):
            found.append(Snippet("GDAL", f"gdalmdiminfo {self._for_gdal(view, group)}"))
        is_image = any(each.group == group for info in arrays[:1] if (each := self._pyramid(info)))
        return [*found, self._neuroglancer(group)] if is_image else found

    def of_array(self, array: BoundedArray, cut: Slice | None) -> list[Snippet]:
        """Return the snippets for a slice of an array, or with None for all of it."""
        info = array.info
        indexes = [_index(cut, axis, length) for axis, length in enumerate(info.shape)]
        is_image = array.pyramid is not None and bool(array.pyramid.axis_names)
        if info.path and not is_image and (opening := self._xarray(info.group, [info])):
            chosen = [
                f"{name!r}: {at if isinstance(at, int) else f'slice({at.start}, {at.stop})'}"
                for name, at in zip(info.dimensions, indexes, strict=True)
                if at != slice(None)
            ]
            selection = f".isel({{{', '.join(chosen)}}})" if chosen else ""
            found = [Snippet("xarray", "\n".join([*opening, f"shown = ds[{info.name!r}]{selection}", "print(shown)"]))]
        else:
            found = [self._zarr(info, indexes)]
        if info.path and (view := _view_for_gdal([info])) and self._dataset.node(info.group).kind == "group":
            found.append(self._gdal(view, info, cut, indexes))
        if len(info.shape) > 1 and info.dtype.kind in "iuf" and not info.is_packed:
            found.append(self._neuroglancer(array.pyramid.group if array.pyramid and is_image else info.path))
        return found

    def _url(self, view: str, path: str) -> str:
        return f"{self._base_url}/{view}/{join(self._dataset.session.snapshot_id, quote(path))}"

    def _pyramid(self, info: ArrayInfo) -> Pyramid | None:
        found = pyramid_of(info.path, self._dataset.node)
        return found if found and found.axis_names else None

    def _inherited(self, group: str, arrays: Iterable[ArrayInfo]) -> dict[str, list[str]]:
        """Return, by group, the names of the coordinates that some arrays of a group have from the groups above."""
        dataset, found = self._dataset, dict[str, list[str]]()
        axes = {
            (name, length, dataset.coordinate_of(info.path, name)) for info in arrays for name, length in info.lengths
        }
        for name, length, path in sorted(each for each in axes if each[2]):
            if path and path != join(group, name) and dataset.node(path).shape == (length,):
                found.setdefault(path.rpartition("/")[0], []).append(name)
        return found

    def _xarray(self, group: str, arrays: Iterable[ArrayInfo]) -> list[str] | None:
        """Return lines that open a group as `ds`, with the coordinates that some of its arrays inherit, or None."""
        inherited = self._inherited(group, arrays)
        calls = {each: self._open_zarr(each) for each in (group, *inherited)}
        if not all(calls.values()):
            return None
        lines = ["import xarray as xr", "", f"ds = {calls[group]}"]
        for above, names in inherited.items():
            coordinates = ", ".join(f"{name!r}: above[{name!r}]" for name in names)
            lines += [f"above = {calls[above]}", f"ds = ds.assign_coords({{{coordinates}}})"]
        return lines

    def _open_zarr(self, group: str) -> str | None:
        """Return the call that opens a group in xarray, or None if it would fail. It opens every array of a group."""
        arrays = list(self._dataset.arrays_in(group).values())
        lengths = {each for info in arrays for each in info.lengths}
        is_consistent = len(dict(lengths)) == len(lengths)
        if self._dataset.node(group).kind != "group" or not is_consistent or not all(map(_suits_xarray, arrays)):
            return None
        options = ["chunks=None"]
        dates = [info for info in arrays if is_time(info.attributes.get("units"))]
        if not all(map(self._has_plain_dates, dates[:_MOST_DATES_TRIED])):
            options.append("decode_times=False")
        # xarray would mask whole numbers of hours as if they were durations, with the lowest integer.
        if any(info.masks and info.time_units and not (info.holds_dates or info.holds_durations) for info in arrays):
            options.append("decode_timedelta=False")
        return f"xr.open_zarr({self._url(_view_of(arrays), group)!r}, {', '.join(options)})"

    def _has_plain_dates(self, info: ArrayInfo) -> bool:
        """Say whether the first and the last of some dates are in a calendar, which xarray tries as it opens them."""
        if info.time_units is None or 0 in info.shape:
            return info.time_units is not None
        if info.masks and not info.is_coordinate and not has_real_dates(info):  # a model's calendar has no missing date
            return False
        array = BoundedArray(self._dataset.open(info))
        try:
            values, missing, _ = array.decoded(array.stored([np.unique([0, length - 1]) for length in info.shape]))
            return all(info.time_units.show(count) for count in values[~missing].tolist())
        except (TxstoreError, PageError, ValueError, OverflowError):
            return False

    def _zarr(self, info: ArrayInfo, indexes: list[int | slice]) -> Snippet:
        lines = ["import zarr", "", f"array = zarr.open_array({self._url(_view_of([info]), info.path)!r}, mode='r')"]
        lines.append(f"shown = array[{_subscript(indexes, ', ') or '...'}]")
        if info.dtype.kind in "iuf":
            if info.masks:
                lines[0] = "import numpy as np\nimport zarr"
                masks = ", ".join(repr(mask) if math.isfinite(mask) else f"float('{mask}')" for mask in info.masks)
                lines.append(f"is_missing = np.isin(shown, np.array([{masks}]).astype(array.dtype))")
            if "_Unsigned" in info.meaning:
                lines.append(f"shown = shown.astype({info.meant_dtype.name!r})")
            with contextlib.suppress(TxstoreError):
                scale, offset = info.packing
                lines += [f"shown = shown.astype(float) * float('{scale}') + float('{offset}')"] * info.is_packed
            lines += ["shown = np.where(is_missing, np.nan, shown)"] * bool(info.masks)
            if info.holds_dates:
                lines[0] = f"import cftime\n{lines[0]}"
                lines.append(f"shown = cftime.num2date(shown, {info.meaning['units']!r}, {info.calendar!r})")
        return Snippet("zarr", "\n".join([*lines, "print(shown)"]), _if_large(info, indexes))

    def _gdal(self, view: str, info: ArrayInfo, cut: Slice | None, indexes: list[int | slice]) -> Snippet:
        highest = min([info.group, *self._inherited(info.group, [info])], key=len)
        top = info.group
        for above in ancestors(info.group):  # as far up as its coordinates are, if GDAL can get down from there
            is_reachable = (
                _PLAIN_TO_GDAL.fullmatch(top.rpartition("/")[2]) and self._dataset.node(above).kind == "group"
            )
            if top == highest or not is_reachable:
                break
            top = above
        name = "/" + info.path.removeprefix(folder_prefix(top))
        if cut is None or cut.is_line or cut.colours is not None or not _PLAIN_TO_GDAL.fullmatch(name):
            return Snippet(
                "GDAL", f"gdalmdiminfo -array {shlex.quote(name)} {self._for_gdal(view, top)}", "describes the array"
            )
        array = f"name={name},view=[{_subscript(indexes, ',')}]"
        code = f"gdalmdimtranslate -array {shlex.quote(array)} {self._for_gdal(view, top)} shown.tif"
        return Snippet("GDAL", code, _if_large(info, indexes) or "saves this slice as a GeoTIFF")

    def _for_gdal(self, view: str, group: str) -> str:
        return shlex.quote(f'ZARR:"/vsicurl/{self._url(view, group)}"')

    def _neuroglancer(self, path: str) -> Snippet:
        node = self._dataset.node(path)
        view = _view_of(self._dataset.arrays_in(path).values())
        source = f"zarr{3 if view == 'plain' else node.zarr_format}://{self._url(view, path)}"
        return Snippet("Neuroglancer", source, "serve with --cors and the viewer's origin")


def _index(cut: Slice | None, axis: int, length: int) -> int | slice:
    if cut is None:
        return slice(None)
    part = cut.parts[axis]
    if axis not in (*cut.shown, cut.colours):
        return part.start
    return slice(None) if len(part) == length else slice(part.start, part.stop)


def _subscript(indexes: list[int | slice], separator: str) -> str:
    return separator.join(
        str(at) if isinstance(at, int) else ":" if at.stop is None else f"{at.start}:{at.stop}" for at in indexes
    )


def _if_large(info: ArrayInfo, indexes: list[int | slice]) -> str:
    """Return a note on the size of a selection, if it is more than a picture may read."""
    lengths = [
        1 if isinstance(at, int) else len(range(length)[at]) for at, length in zip(indexes, info.shape, strict=True)
    ]
    count = math.prod(lengths) * info.dtype.itemsize
    return f"makes {size(count)}, so zoom in first" if count > MOST_BYTES else ""


def _view_of(arrays: Iterable[ArrayInfo]) -> str:
    """Return the view that readers without txstore can decode: the stored one, unless it has a codec of ours."""
    with contextlib.suppress(TxstoreError):
        codecs = (codec for info in arrays if info.metadata for codec in codecs_of(info.path, info.metadata))
        if any(codec.name.startswith("txstore") for codec in codecs):
            return "plain"
    return "stored"


def _suits_xarray(info: ArrayInfo) -> bool:
    """Say whether xarray can open an array. It needs a name of its own for each axis, and well-formed attributes."""
    assert info.metadata is not None
    names, attributes = info.dimensions, info.metadata.attributes
    if info.metadata.zarr_format == 2 and DIMENSIONS_ATTRIBUTE not in attributes:
        return False
    if info.metadata.zarr_format == 3 and "_FillValue" in attributes:
        mask, kind = attributes["_FillValue"], info.dtype.kind
        if not (_DOUBLE_IN_BASE64.fullmatch(str(mask)) if kind == "f" else kind in "biu" and isinstance(mask, int)):
            return False
    has_text_for_a_number = info.dtype.kind in "iuf" and any(
        isinstance(attributes.get(name), str) for name in (*PACKING, "missing_value")
    )
    if has_text_for_a_number or not isinstance(attributes.get("coordinates", ""), str):
        return False
    return all(names) and len(set(names)) == len(names)


def _view_for_gdal(arrays: Iterable[ArrayInfo]) -> str | None:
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
