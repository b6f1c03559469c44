"""The bands of an image as GDAL has them: their values, which of those are missing, their packing and their tags."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from txstore._formats.files.variables import FileVariable, Spans
from txstore._model.cf import MEANING_ATTRIBUTES, netcdf_fill
from txstore._model.dtypes import DType
from txstore._model.nodata import has_near_misses, is_nodata
from txstore._model.route import Route
from txstore._model.values import Values

_LONGEST_TAG = 1 << 16
_LARGEST_PALETTE = 256
_HUGE = 1e36
_LARGEST_EXACT = 2**53
_WHOLE_FILE = 0  # in place of a band's number
_OF_STORAGE = {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "RPC", "COLOR_PROFILE"}
"""GDAL's domains of tags that say how the file is stored or shown, or that have a place of their own."""
# GDAL gives a tag no meaning by its name, and xarray would. Files that were converted from netCDF have these.
_DECODED_BY_XARRAY = {*MEANING_ATTRIBUTES, "coordinates", "grid_mapping", "bounds", "dtype", "_Encoding"}


def as_gdal_reads(dataset: Any) -> FileVariable:
    """Return the numbers of an image, with no attributes. A single band has no dimension."""
    dimensions, shape = ("band", "y", "x"), (dataset.count, dataset.height, dataset.width)
    skipped = int(dataset.count == 1)
    dtype = np.dtype("c8" if dataset.dtypes[0] == "complex_int16" else dataset.dtypes[0])
    return FileVariable.of(
        "band_data", dimensions[skipped:], shape[skipped:], dtype, {}, partial(_read, dataset, "read")
    )


def _read(dataset: Any, method: str, spans: Spans) -> Values:
    bands = list(dataset.indexes[spans[0]]) if dataset.count > 1 else 1
    window = Window.from_slices(*spans[-2:], height=dataset.height, width=dataset.width)
    try:
        values: Values = getattr(dataset, method)(bands, window=window)
    except RasterioIOError as error:
        raise ValueError(f"it is damaged, as GDAL says: {error.__cause__ or error}") from error
    return values


def has_mask(dataset: Any) -> bool:
    """Say whether it has a mask of its own. An alpha band is not one: it stays a band."""
    return any(
        {MaskFlags.all_valid, MaskFlags.alpha}.isdisjoint(flags) and flags != [MaskFlags.nodata]
        for flags in dataset.mask_flag_enums
    )


def nodata_of(dataset: Any, dtype: DType, text: str) -> list[Any]:
    """Return the number that marks missing samples in each band, or None where no sample can have one.

    `text` is the file's tag. rasterio gives it as a float, which cannot tell the largest integers apart.
    """
    if dtype.kind in "iu" and dtype.itemsize == 8 and text.strip().lstrip("-").isdigit():
        return [_as_sample(int(text), dtype)] * int(dataset.count)
    return [None if number is None else _as_sample(number, dtype) for number in dataset.nodatavals]


def _as_sample(number: float, dtype: DType) -> Any:
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return np.array(number).astype(np.finfo(dtype).dtype).item()
    is_held = dtype.kind in "iu" and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return int(number) if is_held else None


def with_meaning(data: FileVariable, dataset: Any, nodata: list[Any]) -> FileVariable:
    """Return an image with its mask and packing as CF's attributes, or else with them applied."""
    is_packed = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
    if has_mask(dataset):
        reason = "it has a mask, so it is stored as decoded values"
    elif _misses_its_nodata(data, nodata[0]):
        reason = "some of its numbers just miss its nodata, and GDAL takes those as missing too"
    elif len({*zip(dataset.scales, dataset.offsets, map(repr, nodata), strict=True)}) > 1:
        reason = "its bands differ in scale, offset or nodata, so it is stored as decoded values"
    elif is_packed and data.info.dtype.kind == "c":
        reason = "xarray cannot unpack complex numbers, so it is stored as decoded values"
    else:
        packing = {"scale_factor": dataset.scales[0], "add_offset": dataset.offsets[0]} if is_packed else {}
        return data.with_attributes(**packing, **({} if nodata[0] is None else {"_FillValue": nodata[0]}))

    info, dtype = data.info, np.result_type(data.info.dtype, "f8" if is_packed else "f4")
    read = partial(_decoded, data, dataset, nodata, dtype)
    return FileVariable.of(
        info.path, tuple(map(str, info.dimensions)), info.shape, dtype, info.attributes, read, lambda: reason
    )


def _misses_its_nodata(data: FileVariable, nodata: Any) -> bool:
    """Say whether some floats are only near their nodata.

    That takes reading them all, so it is asked only if the nodata looks rounded: as one of the usual huge marks that
    was printed in few digits, or as one that a float32 would not have had. The engine masks any others as it reads.
    """
    dtype = data.info.dtype
    if nodata is None or dtype.kind != "f" or not math.isfinite(nodata):
        return False
    if abs(nodata) in (float(np.finfo(np.float32).max), float(np.finfo(dtype).max), netcdf_fill(dtype)):
        return False
    if abs(nodata) < _HUGE and float(np.float32(nodata)) == nodata:
        return False
    slabs = map(data.read, Route.whole(data.info.shape).slabs(data.info))
    return any(has_near_misses(numbers, np.array(nodata)) for numbers in slabs)


def _decoded(data: FileVariable, dataset: Any, nodata: list[Any], dtype: DType, spans: Spans) -> Values:
    def by_band(numbers: Any) -> Values:
        each = np.array([math.nan if number is None else number for number in numbers])
        return each[spans[-3], None, None] if dataset.count > 1 else each[0]

    numbers = data.read(spans)
    is_missing = is_nodata(numbers, by_band(nodata))
    if has_mask(dataset):
        is_missing |= _read(dataset, "read_masks", spans) == 0
    if numbers.dtype.kind in "iu" and ((numbers > _LARGEST_EXACT) | (numbers < -_LARGEST_EXACT))[~is_missing].any():
        raise ValueError(
            "it must be stored as floats, which would round its largest integers. Give it a nodata instead"
        )
    unpacked: Values = numbers * by_band(dataset.scales) + by_band(dataset.offsets)
    unpacked[is_missing] = np.nan
    return unpacked.astype(dtype)


# Tags


def with_tags(data: FileVariable, dataset: Any, notes: list[str]) -> FileVariable:
    """Return an image with its tags as attributes. One in which the bands differ is a list, named `band_...`."""
    bands = [_band_tags(dataset, band) for band in dataset.indexes]
    tags = _tags(dataset, _WHOLE_FILE)
    for name in dict.fromkeys(name for band in bands for name in band):
        values = [band.get(name, "") for band in bands]
        tags |= {name: values[0]} if values.count(values[0]) == len(values) else {f"band_{name}": values}
    if dataset.colorinterp[0] == ColorInterp.palette:
        colours = [list(colour) for _, colour in sorted(dataset.colormap(1).items())]
        if len(colours) <= _LARGEST_PALETTE:
            tags["colormap"] = colours
        else:
            notes.append(f"The palette of a TIFF file is left out: it has over {_LARGEST_PALETTE} colours.")
    for name in [name for name, value in tags.items() if len(str(value)) > _LONGEST_TAG]:
        notes.append(f"The tag {name!r} of a TIFF file is left out: it has over {_LONGEST_TAG:,} characters.")
        del tags[name]
    return replace(data, info=replace(data.info, attributes=tags | dict(data.info.attributes)))


def _band_tags(dataset: Any, band: int) -> dict[str, Any]:
    colour = dataset.colorinterp[band - 1]
    own = {"units": dataset.units[band - 1], "long_name": dataset.descriptions[band - 1]}
    own["color_interpretation"] = None if colour in (ColorInterp.undefined, ColorInterp.gray) else colour.name
    return _tags(dataset, band) | {name: text for name, text in own.items() if text}


def _tags(dataset: Any, band: int) -> dict[str, Any]:
    usual = dataset.tags(band).items()
    tags = {f"tiff_{name}" if name in _DECODED_BY_XARRAY else name: _as_number(text) for name, text in usual}
    domains = sorted(set(dataset.tag_namespaces(band)) - _OF_STORAGE)
    return tags | {f"{domain}_tags": own for domain in domains if (own := dataset.tags(band, ns=domain))}


def _as_number(text: str) -> Any:
    """Return a tag as a number, as rioxarray does, unless it would then be spelled otherwise."""
    for kind in (int, float):
        try:
            if math.isfinite(number := kind(text)) and repr(number) == text:
                return number
        except (OverflowError, ValueError):
            continue
    return text
