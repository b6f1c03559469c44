"""The *segments* of an image or a stack, which are its tiles or strips, as tifffile finds them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from txstore._formats.files.readings import decoded
from txstore._formats.files.variables import Chunking, FileVariable, Spans, in_the_file
from txstore._model.codecs import LZW, PREDICTOR
from txstore._model.values import Values
from txstore._storage.input_files import File

_LARGEST_RANGE_BYTES = 8 << 20
_ZLIB, _ZSTD = {"id": "zlib", "level": 1}, {"id": "zstd", "level": 1}
_CODECS: dict[int, list[dict[str, Any]]] = {1: [], 5: [{"id": LZW}], 8: [_ZLIB], 32946: [_ZLIB]}
_CODECS |= {34925: [{"id": "lzma"}], 50000: [_ZSTD]}
_UNCOMPRESSED, _NO_PREDICTOR, _FLOATING_POINT = 1, 1, 3
_PREDICTORS = {2: "horizontal", _FLOATING_POINT: "floating_point"}


class Segments:
    """Some pages of one shape. Each has the five axes of tifffile: planes, depth, y, x and interleaved samples.

    `stack` has the axes that run over the pages, and `range_offset` is where their values begin if those lie plain and
    in one piece. `_offsets` and `_lengths` have the axes of the stack, then the grid of segments.
    """

    def __init__(self, file: File, pages: Sequence[Any], stack: Mapping[str, int], range_offset: int | None) -> None:
        self._file = file
        self._page = page = pages[0].keyframe
        self.dtype = page.dtype.newbyteorder("<" if page.predictor == _FLOATING_POINT else page.parent.byteorder)
        self._stack_rank, self._full_shape = len(stack), (*stack.values(), *page.shaped)
        names = [*stack, "band", "depth" if "z" in stack else "z", "y", "x", "band"]
        planes, depth, y, x, samples = range(len(stack), len(names))
        in_order = [*range(len(stack)), planes, samples, depth, y, x]
        self._axes = [axis for axis in in_order if self._full_shape[axis] > 1 or axis in (y, x)]
        self.dimensions = tuple(names[axis] for axis in self._axes)
        self.shape = tuple(self._full_shape[axis] for axis in self._axes)

        _, _, height, width, interleaved = page.shaped
        self._is_one_range = range_offset is not None and all(page.databytecounts)
        if range_offset is not None and self._is_one_range:  # its strips are often tiny, or the whole image
            row_bytes = width * interleaved * self.dtype.itemsize
            most = min(max(_LARGEST_RANGE_BYTES // row_bytes, 1), height)
            rows = next(rows for rows in range(most, 0, -1) if not height % rows)
            self._segment: tuple[int, ...] = (1, 1, rows, width, interleaved)
            offsets = range_offset + np.arange(0, math.prod(self._full_shape) * self.dtype.itemsize, rows * row_bytes)
            lengths = np.full(len(offsets), rows * row_bytes)
        else:
            tile = (page.tiledepth, page.tilelength, page.tilewidth)
            self._segment = (1, *(tile if page.is_tiled else (1, page.rowsperstrip, width)), interleaved)
            offsets = np.concatenate([each.dataoffsets for each in pages], dtype=np.int64)
            lengths = np.concatenate([each.databytecounts for each in pages], dtype=np.int64)
        self._grid = tuple(-(-length // size) for length, size in zip(page.shaped, self._segment, strict=True))
        if not len(offsets) == len(lengths) == math.prod(stack.values()) * math.prod(self._grid):
            raise ValueError("it is truncated or damaged: it does not list all of its strips or tiles")
        if (end := (offsets + lengths).max()) > file.size:
            raise ValueError(f"it is truncated: it has {file.size:,} bytes, and its image ends at byte {end:,}")
        self._offsets = offsets.reshape(*stack.values(), *self._grid)
        self._lengths = np.where(offsets, lengths, 0).reshape(self._offsets.shape)

    # As chunks

    def locate(self, image: FileVariable, fill: Any) -> Chunking | str:
        """Find the chunks of an image, if they read as that does."""
        page = self._page
        if page.compression not in _CODECS:
            return f"Zarr has no counterpart of its compression {getattr(page.compression, 'name', page.compression)}"
        is_whole_bytes = page.bitspersample == self.dtype.itemsize * 8 and image.info.dtype.name == self.dtype.name
        if not is_whole_bytes or page.fillorder != 1 or page.is_subsampled or image.info.shape != self.shape:
            return "its samples are packed in a way that Zarr cannot read"
        if page.predictor != _NO_PREDICTOR and (page.predictor not in _PREDICTORS or self.dtype.kind == "c"):
            return "Zarr has no counterpart of its predictor"
        present = self._lengths > 0
        coords, lengths = np.argwhere(present), self._lengths[present]
        height, rows = page.imagelength, self._segment[2]
        rows_held = np.full(len(coords), rows) if page.is_tiled else np.minimum(height - coords[:, -3] * rows, rows)
        if page.compression == _UNCOMPRESSED:
            needed = rows_held * (math.prod(self._segment) // rows) * self.dtype.itemsize
            if (lengths < needed).any():
                return "some of its tiles end early"
            lengths = needed
        chunk_shape = (1,) * self._stack_rank + self._segment
        chunking = Chunking(
            tuple(chunk_shape[axis] for axis in self._axes),
            [*self._predictor(), *_CODECS[page.compression]],
            in_the_file(coords[:, self._axes], self._offsets[present], lengths),
            fill,
            tuple(np.argsort(self._axes).tolist()),
            self._offsets[present][rows_held < rows].tolist(),
        )
        whole = np.flatnonzero(rows_held == rows).tolist()
        are_alike = all(self._reads_alike(image, chunking, row) for row in {*whole[:1], *whole[-1:]})
        return chunking if are_alike else "its stored numbers are not the values that it reads as"

    def _predictor(self) -> list[dict[str, Any]]:
        if self._page.predictor == _NO_PREDICTOR or self._page.compression == _UNCOMPRESSED:
            return []
        width, samples = self._segment[-2:]
        endian = "big" if self.dtype.str[0] == ">" else "little"
        layout = {"width": width, "samples": samples, "item_bytes": self.dtype.itemsize, "endian": endian}
        return [{"id": PREDICTOR, "kind": _PREDICTORS[self._page.predictor], **layout}]

    def _reads_alike(self, image: FileVariable, chunking: Chunking, row: int) -> bool:
        """Try one chunk. GDAL converts some kinds of colour as it reads, and puts up with tiles that end early."""
        refs, shape, order = chunking.refs, chunking.chunk_shape, chunking.order or ()
        corner = (refs.coords[row] * shape).tolist()
        box = zip(corner, shape, self.shape, strict=True)
        wanted = image.read(tuple(slice(start, min(start + size, length)) for start, size, length in box))
        data = self._file.read(int(refs.offsets[row]), int(refs.lengths[row]))
        try:
            numbers = np.frombuffer(decoded(data, chunking.codecs, math.prod(shape) * self.dtype.itemsize), self.dtype)
            chunk = numbers.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
        except Exception:  # codecs raise all manner of exceptions
            return False
        return bool(np.array_equal(chunk[tuple(map(slice, wanted.shape))], wanted, equal_nan=True))

    # As values

    def read(self, fill: Any, selection: Spans) -> Values:
        """Read some values with tifffile, decoding only the segments that the selection touches."""
        parts = dict(zip(self._axes, selection, strict=True))
        spans = [range(length)[parts.get(axis, slice(None))] for axis, length in enumerate(self._full_shape)]
        sizes = (1,) * self._stack_rank + self._segment
        values = np.full([len(span) for span in spans], fill or 0, self.dtype)
        touched = (range(span.start // size, -(-span.stop // size)) for span, size in zip(spans, sizes, strict=True))
        for at in itertools.product(*touched):
            if self._lengths[at]:
                source, target = [], []
                for number, size, span in zip(at, sizes, spans, strict=True):
                    start, stop = max(number * size, span.start), min((number + 1) * size, span.stop)
                    source.append(slice(start - number * size, stop - number * size))
                    target.append(slice(start - span.start, stop - span.start))
                values[tuple(target)] = self._decode(at)[tuple(source[-4:])]
        others = [axis for axis in range(values.ndim) if axis not in self._axes]
        return values.transpose([*self._axes, *others]).reshape([len(spans[axis]) for axis in self._axes])

    def _decode(self, at: tuple[int, ...]) -> Any:
        data, page = self._file.read(int(self._offsets[at]), int(self._lengths[at])), self._page
        if self._is_one_range:
            return np.frombuffer(data, self.dtype).reshape(self._segment[1:])
        number = int(np.ravel_multi_index(at[-5:], self._grid))
        return page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
