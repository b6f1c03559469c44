"""An HDF5 dataset's type and values, and where its chunks lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from txstore._format.keys import Coords
from txstore._formats.files.variables import Chunking, Spans, in_the_file
from txstore._model.cf import netcdf_fill
from txstore._model.dtypes import DType
from txstore._model.values import Values
from txstore._storage.input_files import File

_CODECS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_BLOSC = {"cname": "lz4", "clevel": 5, "shuffle": 1}  # any will do for reading, as each chunk names its own


def dtype_of(dataset: h5py.Dataset) -> DType:
    """Return the type that Zarr is to have for a dataset. Where each element is an array, it is that array's.

    Raises TypeError or ValueError, with the reason, if there is none.
    """
    dtype = dataset.dtype.base
    if dataset.dtype.kind == "O" and h5py.check_string_dtype(dtype) is not None:
        return np.dtype("T")
    if (plain := _plain_type(dtype)) is None:
        raise TypeError(f"Zarr has no counterpart of its type {dtype}")
    return plain


def _plain_type(dtype: DType) -> DType | None:
    """Return a type without h5py's additions. A compound one becomes little-endian, and loses its padding."""
    if dtype.names:
        fields = {name: _plain_type(_with_text_fields(dtype[name])) for name in dtype.names}
        kept = [(name, field.newbyteorder("<")) for name, field in fields.items() if field is not None]
        return np.dtype(kept) if len(kept) == len(fields) else None
    is_number = dtype.kind in "biufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8)
    return np.dtype(dtype.str) if is_number or dtype.kind == "S" else None


def _with_text_fields(dtype: DType) -> DType:
    """Return a type with the same layout, in which each field that is a row of characters is text, as in netCDF."""
    if dtype.names is None or dtype.fields is None:
        return np.dtype(f"S{dtype.itemsize}") if dtype.base == "S1" and len(dtype.shape) == 1 else dtype
    formats, offsets = (
        [_with_text_fields(dtype[name]) for name in dtype.names],
        [dtype.fields[name][1] for name in dtype.names],
    )
    return np.dtype({"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize})


@dataclass(frozen=True)
class Contents:
    """A dataset as netCDF reads it. `shape` may be longer than the dataset's own, along an unlimited dimension."""

    file: File
    dataset: h5py.Dataset
    dtype: DType
    shape: Coords
    mask: Any
    has_user_block: bool

    def read(self, spans: Spans) -> Values:
        self._own_storage()
        source = self.dataset.asstr(errors="replace") if self.dtype.kind == "T" else self.dataset
        rank = self.dataset.ndim
        within_elements: Any = (..., *spans[rank:])
        values: Values = np.asarray(source[spans[:rank]])[within_elements]
        values = (values.view(_with_text_fields(values.dtype)) if self.dtype.names else values).astype(
            self.dtype, copy=False
        )
        wanted = tuple(len(range(length)[span]) for span, length in zip(spans, self.shape, strict=True))
        if values.shape == wanted:
            return values
        padded = np.full(wanted, self._past_the_end(), values.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    def locate(self) -> Chunking | str:
        dataset, settings = self.dataset, self._own_storage()
        if reason := self._why_not_as_stored(settings):
            return reason
        if dataset.chunks is None:
            offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
            rows = [] if offset is None else [(*[0] * len(self.shape), offset, dataset.nbytes)]
            return self._chunking(tuple(max(length, 1) for length in self.shape), [], rows)

        codecs = []
        for number, _, options, name in map(settings.get_filter, range(settings.get_nfilters())):
            if number not in _CODECS:
                return f"Zarr has no counterpart of its filter {name.decode(errors='replace').split(';')[0] or number}"
            codecs.append(_codec(_CODECS[number], options, self.dtype.itemsize))
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        if any(chunk.filter_mask for chunk in chunks) or (codecs and self._has_unfiltered_edges(chunks)):
            return "some of its chunks were stored without their filters"
        if chunks and self.has_user_block:  # versions of HDF5 differ on where offsets count from
            _, data = dataset.id.read_direct_chunk(chunks[0].chunk_offset)
            if self.file.read(chunks[0].byte_offset, len(data)) != data:
                return "the file has a user block, which this HDF5 library leaves out of its offsets"
        return self._chunking(
            dataset.chunks, codecs, [(*each.chunk_offset, each.byte_offset, each.size) for each in chunks]
        )

    def _why_not_as_stored(self, settings: Any) -> str | None:
        """Say why the stored bytes are not the values, whatever their filters."""
        dtype, stored_type = self.dtype, self.dataset.id.get_type()
        if dtype.kind == "T":
            return "it is text of variable length"
        if self.dataset.dtype.shape:
            return "each of its elements is an array"
        if settings.get_layout() == h5py.h5d.COMPACT:
            return "it is kept in the file's header"
        if dtype.kind == "S":
            # Text that ends at a null may have anything after it, unless it is a single character.
            padding = stored_type.get_strpad()
            if padding == h5py.h5t.STR_SPACEPAD or (padding == h5py.h5t.STR_NULLTERM and dtype.itemsize > 1):
                return "its text is padded with other bytes than Zarr's"
        elif dtype.kind != "b" and not self._is_laid_out_as(stored_type):
            return "its numbers have a layout of HDF5's own"
        if self.shape != self.dataset.shape:
            is_filled = settings.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
            if not is_filled or self._past_the_end().tobytes() != self._fill().tobytes():
                return "it is shorter than its dimension, and was written without fill values"
        return None

    def _is_laid_out_as(self, stored_type: Any) -> bool:
        expected = self.dtype if self.dtype.names else self.dataset.dtype
        return bool(stored_type.equal(h5py.h5t.py_create(expected, logical=True)))

    def _has_unfiltered_edges(self, chunks: list[Any]) -> bool:
        """Say whether the chunks that reach past the dataset's end hold their plain values. h5py does not tell."""
        dataset, chunk_bytes = self.dataset, math.prod(self.dataset.chunks) * self.dtype.itemsize
        for chunk in (chunk for chunk in chunks if chunk.size == chunk_bytes):
            box = tuple(
                slice(start, start + size) for start, size in zip(chunk.chunk_offset, dataset.chunks, strict=True)
            )
            if any(span.stop > length for span, length in zip(box, dataset.shape, strict=True)):
                values = np.asarray(dataset[box], self.dtype)
                stored = np.frombuffer(dataset.id.read_direct_chunk(chunk.chunk_offset)[1], self.dtype)
                return stored.reshape(dataset.chunks)[tuple(map(slice, values.shape))].tobytes() == values.tobytes()
        return False

    def _fill(self) -> Values:
        is_defined = self.dataset.id.get_create_plist().fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
        return np.array(self.dataset.fillvalue, self.dtype) if is_defined else np.zeros((), self.dtype)

    def _past_the_end(self) -> Values:
        """Return what netCDF reads in the records that a variable lacks, even if it was written without filling."""
        if self.mask is None:
            return (
                np.array(netcdf_fill(self.dtype), self.dtype) if self.dtype.kind in "iuf" else np.zeros((), self.dtype)
            )
        mask = np.ravel(self.mask)[0]
        return np.array(
            mask.decode(errors="replace") if self.dtype.kind == "T" and isinstance(mask, bytes) else mask, self.dtype
        )

    def _chunking(self, chunk_shape: Coords, codecs: list[dict[str, Any]], rows: list[tuple[int, ...]]) -> Chunking:
        table = np.array(rows, np.int64).reshape(len(rows), len(chunk_shape) + 2)
        coords = table[:, :-2] // np.array(chunk_shape, np.int64)
        fill = self._fill()
        refs = in_the_file(coords, table[:, -2], table[:, -1])
        return Chunking(chunk_shape, codecs, refs, fill.tobytes() if self.dtype.names else fill.item())

    def _own_storage(self) -> Any:
        """Return the dataset's storage settings, and refuse one that keeps its values in other files.

        Where such a file is missing, HDF5 reads fill values and gives no error.
        """
        settings = self.dataset.id.get_create_plist()
        if settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count():
            raise ValueError(
                f"{self.dataset.name!r} keeps its values in other files. Import those, or name only other variables"
            )
        return settings


def _codec(name: str, options: tuple[int, ...], item_bytes: int) -> dict[str, Any]:
    if name == "shuffle":
        return {"id": name, "elementsize": item_bytes}
    if name in ("zlib", "bz2", "zstd"):
        return {"id": name, "level": options[0] if options and 0 < options[0] < 10 else 1}
    return {"id": name} | (_BLOSC if name == "blosc" else {})
