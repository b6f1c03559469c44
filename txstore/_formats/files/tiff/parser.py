"""TIFF and GeoTIFF files, through tifffile."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import math
import struct
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from txstore._formats.files.variables import Chunking, FileVariable, in_the_file, plain_attribute
from txstore._model.part import Part
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 64 << 10
_LARGEST_RANGE_BYTES = 8 << 20
_AXES = {"T": "time", "Z": "z", "C": "channel"}
_ZLIB, _ZSTD = {"id": "zlib", "level": 1}, {"id": "zstd", "level": 1}
_CODECS: dict[int, list[dict[str, Any]]] = {1: [], 8: [_ZLIB], 32946: [_ZLIB], 34925: [{"id": "lzma"}], 50000: [_ZSTD]}
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GDAL_METADATA, _GDAL_NODATA = 33550, 33922, 34264, 42112, 42113
_GEO_KEYS = (34735, 34736)
_PIXEL_IS_POINT = 2
_USER_DEFINED = 32767
_CRS_KEYS = {1: "ProjectedCSTypeGeoKey", 2: "GeographicTypeGeoKey"}  # by the type of model


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    with contextlib.ExitStack() as stack:
        with _refusing_damage():
            opened = stack.enter_context(tifffile.TiffFile(file.open(_REMOTE_READ_BYTES), _multifile=False))
            if not len(opened.pages) or not opened.series:
                raise ValueError("it is truncated or damaged: it has no image")
            image = _Image(file, opened.series[0])
        part = Part()
        part.add_group("")
        if len(opened.series) > 1:
            part.notes.append("Only the first series of a TIFF file is imported. Its other images are left out.")
        mask = {} if image.nodata is None else {"_FillValue": image.nodata}
        data = FileVariable.of("band_data", image.dimensions, image.shape, image.dtype, mask, image.read, image.locate)
        part.add(data := _with_gdal_metadata(data, image.page))
        if "band" in image.dimensions:
            part.add(FileVariable.of_values("band", ("band",), np.arange(image.page.samplesperpixel) + 1))
        if _georeference(image.page, part):
            part.add(data.with_attributes(grid_mapping="spatial_ref", coordinates="spatial_ref"))
        yield part


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    """Refuse a file with a page or a tag that cannot be reached. tifffile only logs that, and goes on without it."""
    errors: list[str] = []
    thread = threading.get_ident()

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != thread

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


class _Image:
    """A series. Each of its pages has the five axes of tifffile: planes, depth, y, x and interleaved samples.

    A segment is a tile or a strip. `_offsets` and `_lengths` have the axes of the stack, then the grid of segments.
    """

    def __init__(self, file: File, series: Any) -> None:
        self._file = file
        self.page = page = series.keyframe
        if page.dtype is None:
            raise ValueError(f"NumPy has no type for its {page.bitspersample}-bit samples. Convert it with GDAL")
        self.dtype = page.dtype.newbyteorder(page.parent.byteorder)
        self.nodata = _nodata(page)
        stack = _stack(series)
        self._stack_rank, self._full_shape = len(stack), (*stack.values(), *page.shaped)
        names = [*stack, "band", "depth" if "z" in stack else "z", "y", "x", "band"]
        self._axes = [axis for axis, name in enumerate(names) if self._full_shape[axis] > 1 or name in ("y", "x")]
        self.dimensions = tuple(names[axis] for axis in self._axes)
        self.shape = tuple(self._full_shape[axis] for axis in self._axes)

        pages = list(series.pages)
        if any(each is None for each in pages):
            raise ValueError("some of its pages are missing, or in other files. Convert the set to one file")
        _check_alike(pages)
        _, _, height, width, samples = page.shaped
        self._is_one_range = all(page.databytecounts) and series.dataoffset is not None
        if self._is_one_range:  # its strips are often tiny, or the whole image, so it is cut anew
            row_bytes = width * samples * self.dtype.itemsize
            most = min(max(_LARGEST_RANGE_BYTES // row_bytes, 1), height)
            rows = next(rows for rows in range(most, 0, -1) if not height % rows)
            self._segment: tuple[int, ...] = (1, 1, rows, width, samples)
            offsets = series.dataoffset + np.arange(0, series.nbytes, rows * row_bytes)
            lengths = np.full(len(offsets), rows * row_bytes)
        else:
            tile = (page.tiledepth, page.tilelength, page.tilewidth)
            self._segment = (1, *(tile if page.is_tiled else (1, page.rowsperstrip, width)), samples)
            offsets = np.concatenate([each.dataoffsets for each in pages], dtype=np.int64)
            lengths = np.concatenate([each.databytecounts for each in pages], dtype=np.int64)
        self._grid = tuple(-(-length // size) for length, size in zip(page.shaped, self._segment, strict=True))
        if not len(offsets) == len(lengths) == math.prod(stack.values()) * math.prod(self._grid):
            raise ValueError("it is truncated or damaged: it does not list all of its strips or tiles")
        if (end := (offsets + lengths).max()) > file.size:
            raise ValueError(f"it is truncated: it has {file.size:,} bytes, and its image ends at byte {end:,}")
        self._offsets = offsets.reshape(*stack.values(), *self._grid)
        self._lengths = np.where(offsets, lengths, 0).reshape(self._offsets.shape)

    def locate(self) -> Chunking | str:
        page = self.page
        if page.compression not in _CODECS:
            return f"Zarr has no counterpart of its compression {getattr(page.compression, 'name', page.compression)}"
        if page.predictor != 1:
            return "Zarr has no counterpart of its predictor"
        if page.bitspersample != self.dtype.itemsize * 8 or page.fillorder != 1 or page.is_subsampled:
            return "its samples are packed in a way that Zarr cannot read"
        present = self._lengths > 0
        coords, lengths = np.argwhere(present), self._lengths[present]
        height, rows = page.imagelength, self._segment[2]
        rows_held = np.full(len(coords), rows) if page.is_tiled else np.minimum(height - coords[:, -3] * rows, rows)
        if page.compression == 1:
            needed = rows_held * (math.prod(self._segment) // rows) * self.dtype.itemsize
            if (lengths < needed).any():
                return "some of its tiles end early"
            lengths = needed
        chunk_shape = (1,) * self._stack_rank + self._segment
        return Chunking(
            tuple(chunk_shape[axis] for axis in self._axes),
            _CODECS[page.compression],
            in_the_file(coords[:, self._axes], self._offsets[present], lengths),
            self.nodata,
            short=self._offsets[present][rows_held < rows].tolist(),
        )

    def read(self, selection: tuple[slice, ...]) -> Any:
        """Read some values, decoding only the segments that the selection touches."""
        parts = dict(zip(self._axes, selection, strict=True))
        spans = [range(length)[parts.get(axis, slice(None))] for axis, length in enumerate(self._full_shape)]
        sizes = (1,) * self._stack_rank + self._segment
        values = np.full([len(span) for span in spans], self.nodata or 0, self.dtype)
        touched = (range(span.start // size, -(-span.stop // size)) for span, size in zip(spans, sizes, strict=True))
        with _refusing_damage():
            for at in itertools.product(*touched):
                if self._lengths[at]:
                    source, target = [], []
                    for number, size, span in zip(at, sizes, spans, strict=True):
                        start, stop = max(number * size, span.start), min((number + 1) * size, span.stop)
                        source.append(slice(start - number * size, stop - number * size))
                        target.append(slice(start - span.start, stop - span.start))
                    values[tuple(target)] = self._decode(at)[tuple(source[-4:])]
        return values.reshape([len(spans[axis]) for axis in self._axes])

    def _decode(self, at: tuple[int, ...]) -> Any:
        data, page = self._file.read(int(self._offsets[at]), int(self._lengths[at])), self.page
        if self._is_one_range:
            return np.frombuffer(data, self.dtype).reshape(self._segment[1:])
        number = int(np.ravel_multi_index(at[-5:], self._grid))
        return page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]


def _stack(series: Any) -> dict[str, int]:
    """Return the names and lengths of the axes that run over pages."""
    count = series.size // series.keyframe.size
    stack: dict[str, int] = {}
    for axis, length in zip(series.axes, series.shape, strict=True):
        if length > 1 and math.prod(stack.values()) < count:
            name = _AXES.get(axis, "page")
            stack[f"{name}_{len(stack)}" if name in stack else name] = length
    return stack if math.prod(stack.values()) == count else {"page": count}


def _check_alike(pages: list[Any]) -> None:
    """Refuse pages that lie elsewhere or mean something else. tifffile stacks any that have one shape."""
    codes = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GDAL_METADATA, _GDAL_NODATA, *_GEO_KEYS)
    first = pages[0].keyframe.tags
    if any(code in first for code in codes):
        for page in pages[1:]:
            for tag in filter(None, map(page.aspage().tags.get, codes)):
                if tag.value != first.valueof(tag.code):
                    raise ValueError(f"its pages differ in their {tag.name}. Save each as a file with gdal_translate")


def _nodata(page: Any) -> Any:
    """Return the value that marks missing samples. None if there is none, or if no sample can have it."""
    if (text := page.tags.valueof(_GDAL_NODATA, "").strip().replace(",", ".")) == "":
        return None
    if page.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return page.dtype.type(text).item()
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    if page.dtype.kind in "iu" and np.iinfo(page.dtype).min <= number <= np.iinfo(page.dtype).max and not number % 1:
        return int(number)
    return None


def _with_gdal_metadata(data: FileVariable, page: Any) -> FileVariable:
    items = ElementTree.fromstring(page.tags.valueof(_GDAL_METADATA) or "<none/>")
    found = {(item.get("role"), item.get("sample")): item.text for item in items}

    def by_band(role: str, default: str) -> list[str]:
        return [found.get((role, str(band))) or default for band in range(page.samplesperpixel)]

    for role, name in (("unittype", "units"), ("description", "long_name")):
        if any(texts := by_band(role, "")):
            data = data.with_attributes(**({name: texts[0]} if len(set(texts)) == 1 else {f"band_{name}": texts}))
    scales, offsets = np.array(by_band("scale", "1"), float), np.array(by_band("offset", "0"), float)
    if len({*zip(scales, offsets, strict=True)}) == 1:
        if (scales[0], offsets[0]) != (1, 0):
            data = data.with_attributes(scale_factor=float(scales[0]), add_offset=float(offsets[0]))
        return data
    # CF has one scale for a whole variable, so these can only be right once they are applied.
    info, attributes = data.info, dict(data.info.attributes)
    read = partial(_unpacked, data, attributes.pop("_FillValue", None), scales, offsets)
    reason = "its bands differ in scale or offset, so it is stored as decoded values"
    dimensions, dtype = tuple(map(str, info.dimensions)), np.result_type(info.dtype, "f8")
    return FileVariable.of(info.path, dimensions, info.shape, dtype, attributes, read, lambda: reason)


def _unpacked(data: FileVariable, nodata: Any, scales: Any, offsets: Any, selection: tuple[slice, ...]) -> Any:
    axis = data.info.dimensions.index("band")
    numbers = np.moveaxis(data.read(selection), axis, -1)
    values = np.where(numbers == nodata, np.nan, numbers * scales[selection[axis]] + offsets[selection[axis]])
    return np.moveaxis(values, -1, axis)


def _georeference(page: Any, part: Part) -> bool:
    """Add the coordinates and the grid mapping, if the file has them."""
    keys = page.geotiff_tags or {}
    matrix, scale, ties = (page.tags.valueof(code) for code in (_TRANSFORMATION, _PIXEL_SCALE, _TIE_POINTS))
    if scale is not None and ties is not None:
        column, row, _, x, y, _ = ties[:6]
        transform = [x - column * scale[0], scale[0], 0.0, y + row * scale[1], 0.0, -scale[1]]
    elif matrix is not None:
        transform = [matrix[at] for at in (3, 0, 1, 7, 4, 5)]
    else:
        if ties is not None:
            part.notes.append("A TIFF file has control points and no grid, so it gets no coordinates.")
        return False
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:  # a GeoTransform starts at the pixel's corner
        transform[0] -= (transform[1] + transform[2]) / 2
        transform[3] -= (transform[4] + transform[5]) / 2
    left, width, x_by_row, top, y_by_column, height = transform
    if not (x_by_row or y_by_column):
        for name, start, step, count in (("x", left, width, page.imagewidth), ("y", top, height, page.imagelength)):
            centres = start + (np.arange(count) + 0.5) * step
            part.add(FileVariable.of_values(name, (name,), centres, {"axis": name.upper()}))

    # Files are compared on the attributes that they share, so every file has `crs`.
    attributes = {"GeoTransform": " ".join(repr(float(number) + 0.0) for number in transform)}
    code = int(keys.get(_CRS_KEYS.get(keys.get("GTModelTypeGeoKey", 1), ""), 0))
    if 0 < code < _USER_DEFINED:
        attributes["crs"] = attributes["spatial_ref"] = f"EPSG:{code}"
    else:
        own = {key: plain_attribute(value) for key, value in keys.items() if str(key).endswith("GeoKey")}
        own.pop("GTRasterTypeGeoKey", None)
        attributes["crs"] = json.dumps(own, sort_keys=True)
        part.notes.append(
            "A GeoTIFF file has no EPSG code, so 'spatial_ref' holds only its GeoKeys. "
            "To reproject the data, first give it its CRS with rio.write_crs."
        )
    part.add(FileVariable.of_values("spatial_ref", (), np.array(0), attributes))
    return True
