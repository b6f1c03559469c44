"""A TIFF file as `band_data` and its coordinates. That is its first image, or else the stack that begins with it."""

from __future__ import annotations

import contextlib
import logging
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tifffile
from rasterio.errors import RasterioIOError

from txstore._formats.files.tiff import bands, gdal
from txstore._formats.files.tiff.georeference import georeference
from txstore._formats.files.tiff.microscopy import with_imagej, with_ome
from txstore._formats.files.tiff.segments import Segments
from txstore._formats.files.variables import FileVariable
from txstore._model.cf import PLACED_BY
from txstore._model.part import Part
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 64 << 10
_AXES = {"T": "time", "Z": "z", "C": "channel"}
_GDAL_NODATA = 42113
_OF_PLACE_AND_MEANING = (33550, 33922, 34264, 34735, 34736, 42112, _GDAL_NODATA)
"""The tags of GeoTIFF and GDAL."""
_IS_REDUCED, _IS_MASK = 1, 4


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    part, folder = Part(), gdal.Folder(file)
    part.add_group("")
    with contextlib.ExitStack() as stack:
        with _refusing_damage():
            opened = stack.enter_context(tifffile.TiffFile(file.open(_REMOTE_READ_BYTES), _multifile=False))
            if not len(opened.pages) or not opened.series:
                raise ValueError("it is truncated or damaged: it has no image")
            pages = _Pages(file, opened)
            part.notes += pages.left_out()
        with folder.asking():
            try:
                dataset = stack.enter_context(gdal.opening(folder))
            except RasterioIOError as error:
                if any(code in pages.first.tags for code in _OF_PLACE_AND_MEANING):
                    raise ValueError(f"GDAL cannot open it: {error}") from error
                data = pages.as_tifffile_reads(None)  # some microscopes use codecs that GDAL lacks
                coordinates: list[FileVariable] = []
            else:
                data, coordinates = _through_gdal(file, pages, dataset, part)
                part.has_sidecars |= folder.has_sidecars
                part.is_unplaced = dataset.transform.is_identity or not dataset.crs or folder.has_esri_xml
                part.notes += folder.left_out()
                place = [each.info.attributes.get("GeoTransform") for each in coordinates]
                part.reading = repr([data.info.meaning, folder.mask_versions(), place])
        if opened.is_imagej:
            data = with_imagej(data, opened.imagej_metadata)
        if opened.is_ome and not coordinates:
            data, *coordinates = with_ome(data, opened.ome_metadata)
        if "band" in data.info.dimensions:
            coordinates.append(FileVariable.of_values("band", ("band",), np.arange(data.info.length("band")) + 1))
        part.add(data, *coordinates)
        yield part


def _through_gdal(file: File, pages: _Pages, dataset: Any, part: Part) -> tuple[FileVariable, list[FileVariable]]:
    """Return an image and its coordinates. GDAL sees only the first page of a stack, and speaks for them all."""
    data = bands.as_gdal_reads(dataset)
    nodata = bands.nodata_of(dataset, data.info.dtype, pages.first.tags.valueof(_GDAL_NODATA, ""))
    if pages.is_stack and bands.has_mask(dataset):
        raise ValueError("it has a mask, and several pages. Save each as a file with gdal_translate")
    data = pages.as_tifffile_reads(nodata[0]) if pages.is_stack else pages.with_chunks(data, nodata[0])
    data = bands.with_tags(bands.with_meaning(data, dataset, nodata), dataset, part.notes)
    with gdal.placed_by_sidecars(file) if dataset.transform.is_identity else contextlib.nullcontext() as stand_in:
        coordinates = list(georeference(dataset, stand_in, part.notes))
        part.has_sidecars = stand_in is not None
    placed = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"} if coordinates else {}
    known = coordinates[-1].info.attributes if coordinates else {}
    placed[PLACED_BY] = next((name for name in ("GeoTransform", "gcps", "rpcs") if name in known), "nothing")
    return data.with_attributes(**placed), coordinates


class _Pages:
    """The pages that are imported."""

    def __init__(self, file: File, opened: Any) -> None:
        self._file, self._opened, self._series = file, opened, opened.series[0]
        self.first = first = opened.pages[0]
        pages = list(self._series.pages)
        if any(page is None for page in pages):
            raise ValueError("some of its pages are missing, or in other files. Convert the set to one file")
        axes = _stack(self._series)
        self.is_stack = bool(axes or first.imagedepth > 1) and pages[0].offset == first.offset and _are_alike(pages)
        self._segments = None
        if self.is_stack and first.dtype is not None:
            self._segments = Segments(file, pages, axes, self._series.dataoffset)
        elif first.dtype is not None:
            self._segments = Segments(file, [first], {}, first.dataoffsets[0] if first.is_final else None)

    def left_out(self) -> list[str]:
        if self.is_stack:
            has_overviews, has_others = len(self._series.levels) > 1, len(self._opened.series) > 1
        else:
            kinds = [page.aspage().subfiletype for page in self._opened.pages[1:]]
            has_overviews = bool(self.first.subifds) or any(kind & _IS_REDUCED for kind in kinds)
            has_others = any(not kind & (_IS_REDUCED | _IS_MASK) for kind in kinds)
        notes = []
        if has_overviews or self._file.beside(f"{self._file.base_name}.ovr", small_bytes=0):
            notes.append("The overviews of a TIFF file are left out. Only its full resolution is imported.")
        if has_others:
            notes.append("Only the first series of a TIFF file is imported. Its other images are left out.")
        return notes

    def with_chunks(self, image: FileVariable, nodata: Any) -> FileVariable:
        if self._segments is None:
            return replace(image, locate=lambda: "its samples are packed in a way that Zarr cannot read")
        return replace(image, file_dtype=self._segments.dtype, locate=partial(self._segments.locate, image, nodata))

    def as_tifffile_reads(self, nodata: Any) -> FileVariable:
        if (segments := self._segments) is None:
            raise ValueError(f"NumPy has no type for its {self.first.bitspersample}-bit samples")
        read = partial(segments.read, nodata)
        return self.with_chunks(
            FileVariable.of("band_data", segments.dimensions, segments.shape, segments.dtype, {}, read), nodata
        )


def _stack(series: Any) -> dict[str, int]:
    """Return the names and lengths of the axes that run over pages."""
    count = series.size // series.keyframe.size
    stack: dict[str, int] = {}
    for axis, length in zip(series.axes, series.shape, strict=True):
        if length > 1 and math.prod(stack.values()) < count:
            name = _AXES.get(axis, "page")
            stack[f"{name}_{len(stack)}" if name in stack else name] = length
    return stack if math.prod(stack.values()) == count else {"page": count}


def _are_alike(pages: list[Any]) -> bool:
    """Say whether pages lie in one place and mean the same. tifffile stacks any that have one shape."""
    first = pages[0].keyframe.tags
    if not any(code in first for code in _OF_PLACE_AND_MEANING):
        return True
    others = [page.aspage() for page in pages[1:]]
    tags = (tag for page in others for tag in map(page.tags.get, _OF_PLACE_AND_MEANING) if tag)
    has_mask = any(page.subfiletype & _IS_MASK for page in others)
    return not has_mask and all(tag.value == first.valueof(tag.code) for tag in tags)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    """Refuse a file with a page or a tag that cannot be reached. tifffile only logs that, and goes on without it."""
    errors: list[str] = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(intercept)
    try:
        yield
    except (tifffile.TiffFileError, struct.error) as error:
        errors.append(str(error))
    finally:
        logger.removeFilter(intercept)
    if errors:
        raise ValueError(f"it is truncated or damaged: {errors[0]}")
