"""HDF5 files, and netCDF4's conventions in them, through h5py."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from txstore._format.keys import Coords, join
from txstore._formats.files.variables import Chunking, FileVariable, in_the_file, plain_attribute
from txstore._model.part import Part
from txstore._storage.input_files import File
from txstore._storage.local import file_path
from txstore._storage.urls import Url

_REMOTE_READ_BYTES = 256 << 10
_HIDDEN = {"CLASS", "DIMENSION_LIST", "DIMENSION_LABELS", "NAME", "REFERENCE_LIST", "_NCProperties", "_nc3_strict"}
_HIDDEN |= {"_Netcdf4Coordinates", "_Netcdf4Dimid"}
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"
_CODECS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_BLOSC = {"cname": "lz4", "clevel": 5, "shuffle": 1}  # any will do for reading, as each chunk names its own


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401 (it lets HDF5 read further compressors)
    url = Url(file.url)
    source = file_path(url.text) if url.is_local else file.open(_REMOTE_READ_BYTES)
    if file.is_far and gc.isenabled():
        # h5py holds its lock while we wait for a request. A thread that helps with the request would hang if it
        # collected an h5py object meanwhile, so none must be left to collect.
        gc.collect()
    with h5py.File(source, "r", locking=False) as opened:
        hierarchy = _Hierarchy(file, opened)
        try:
            yield hierarchy.part
        finally:
            # Its variables refer back to the hierarchy, and that cycle would be such garbage for another thread.
            del hierarchy.part


class _Hierarchy:
    def __init__(self, file: File, root: h5py.File) -> None:
        self._file, self._has_user_block = file, bool(root.userblock_size)
        self.part = Part()
        self._datasets: dict[str, tuple[h5py.Dataset, list[str]]] = {}
        self._visit("", root, [root.id])
        self._scales = {dataset.id: path.rpartition("/")[2] for path, (dataset, _) in self._datasets.items()}
        self._unnamed: dict[int, list[str]] = {}
        variables = {path: found for path, found in self._datasets.items() if not self._is_only_a_dimension(*found)}
        dimensions = {path: self._dimensions(path, *found) for path, found in variables.items()}
        for path, (dataset, names) in variables.items():
            # In netCDF, a variable is as long as its unlimited dimension, though less of it may have been written.
            shape = tuple(
                length if most is not None else self._longest(path, name, dimensions)
                for name, length, most in zip(dimensions[path], dataset.shape, dataset.maxshape, strict=True)
            )
            self._add(path.replace(_NAMED_AS_A_DIMENSION, ""), dataset, dimensions[path], shape, names)

    def _visit(self, path: str, group: h5py.Group, above: list[Any]) -> None:
        self.part.add_group(path, _attributes(group, list(group.attrs)))
        for name in group:
            below = join(path, name)
            member = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
            if isinstance(member, h5py.Dataset) and member.shape is not None:
                self._datasets[below] = member, list(member.attrs)
            elif isinstance(member, h5py.Group) and member.id not in above:
                self._visit(below, member, [*above, member.id])
            elif member is None:
                self.part.notes.append(f"'/{below}' is left out: it is a link to another file, or to nothing.")

    def _is_only_a_dimension(self, dataset: h5py.Dataset, names: list[str]) -> bool:
        return "NAME" in names and str(plain_attribute(dataset.attrs["NAME"])).startswith(_ONLY_A_DIMENSION)

    def _dimensions(self, path: str, dataset: h5py.Dataset, names: list[str]) -> tuple[str, ...]:
        found: list[str | None] = [None] * dataset.ndim
        if "DIMENSION_LIST" in names:
            scales = (each[0] if len(each) else None for each in dataset.attrs["DIMENSION_LIST"])
            found = [scale and self._scales.get(h5py.h5r.dereference(scale, dataset.id)) for scale in scales]
        elif "CLASS" in names and dataset.ndim and dataset.is_scale:
            found[0] = path.rpartition("/")[2]
            if dataset.ndim > 1 and "_Netcdf4Coordinates" in names:  # a coordinate of text, with its characters
                by_id = {
                    int(other.attrs["_Netcdf4Dimid"]): self._scales[other.id]
                    for other, attributes in self._datasets.values()
                    if "_Netcdf4Dimid" in attributes and "CLASS" in attributes
                }
                found = [by_id.get(int(number)) for number in dataset.attrs["_Netcdf4Coordinates"]]
        elif "DIMENSION_LABELS" in names:
            found = [axis.label for axis in dataset.dims]
        for axis, length in enumerate(dataset.shape):
            found[axis] = found[axis] or self._unnamed_dimension(length, found)
        return tuple(map(str, found))

    def _unnamed_dimension(self, length: int, taken: list[str | None]) -> str:
        """Name a dimension as netCDF does: axes of one length share one, unless they are of one variable."""
        names = self._unnamed.setdefault(length, [])
        if not (free := [name for name in names if name not in taken]):
            free = [f"phony_dim_{sum(map(len, self._unnamed.values()))}"]
            names += free
        return free[0]

    def _longest(self, path: str, dimension: str, dimensions: dict[str, tuple[str, ...]]) -> int:
        group = path.rpartition("/")[0]
        return max(
            int(self._datasets[other][0].shape[names.index(dimension)])
            for other, names in dimensions.items()
            if dimension in names and other.rpartition("/")[0] == group
        )

    def _add(
        self, path: str, dataset: h5py.Dataset, dimensions: tuple[str, ...], shape: Coords, names: list[str]
    ) -> None:
        dtype = dataset.dtype
        is_text = dtype.kind == "O" and h5py.check_string_dtype(dtype) is not None
        if not is_text and (
            dtype.kind not in "biufcS" or (dtype.itemsize > 8 * (1 + (dtype.kind == "c")) and dtype.kind != "S")
        ):
            self.part.notes.append(f"'/{path}' is left out: Zarr has no counterpart of its type {dtype}.")
            return
        self.part.add(
            FileVariable.of(
                path,
                dimensions,
                shape,
                np.dtype("T" if is_text else dtype.str),
                _attributes(dataset, names),
                partial(_read, dataset, shape),
                partial(self._locate, dataset, shape),
            )
        )

    def _locate(self, dataset: h5py.Dataset, shape: Coords) -> Chunking | str:
        settings = _own_storage(dataset)
        if dataset.dtype.kind == "O":
            return "it is text of variable length"
        if settings.get_layout() == h5py.h5d.COMPACT:
            return "it is kept in the file's header"
        if (
            not dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype, logical=True))
            and dataset.dtype.kind in "iuf"
        ):
            return "its numbers have a layout of HDF5's own"
        fill = dataset.fillvalue.item() if dataset.dtype.kind in "biuf" else None
        if dataset.chunks is None:
            offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
            rows = [] if offset is None else [(*[0] * len(shape), offset, dataset.nbytes)]
            return _as_chunking(tuple(max(length, 1) for length in shape), [], rows, fill)

        codecs = []
        for number, _, options, name in map(settings.get_filter, range(settings.get_nfilters())):
            if number not in _CODECS:
                return f"Zarr has no counterpart of its filter {name.decode(errors='replace').split(';')[0] or number}"
            codecs.append(_codec(_CODECS[number], options, dataset.dtype.itemsize))
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        if any(chunk.filter_mask for chunk in chunks):
            return "some of its chunks were stored without their filters"
        if chunks and self._has_user_block:  # versions of HDF5 differ on where offsets count from
            _, data = dataset.id.read_direct_chunk(chunks[0].chunk_offset)
            if self._file.read(chunks[0].byte_offset, len(data)) != data:
                return "the file has a user block, which this HDF5 library leaves out of its offsets"
        return _as_chunking(
            dataset.chunks, codecs, [(*each.chunk_offset, each.byte_offset, each.size) for each in chunks], fill
        )


def _as_chunking(chunk_shape: Coords, codecs: list[dict[str, Any]], rows: list[tuple[int, ...]], fill: Any) -> Chunking:
    table = np.array(rows, np.int64).reshape(len(rows), len(chunk_shape) + 2)
    coords = table[:, :-2] // np.array(chunk_shape, np.int64)
    return Chunking(chunk_shape, codecs, in_the_file(coords, table[:, -2], table[:, -1]), fill)


def _codec(name: str, options: tuple[int, ...], item_bytes: int) -> dict[str, Any]:
    if name == "shuffle":
        return {"id": name, "elementsize": item_bytes}
    if name in ("zlib", "bz2", "zstd"):
        return {"id": name, "level": options[0] if options and 0 < options[0] < 10 else 1}
    return {"id": name} | (_BLOSC if name == "blosc" else {})


def _own_storage(dataset: h5py.Dataset) -> Any:
    """Return a dataset's storage settings, and refuse one that keeps its values in other files.

    Where such a file is missing, HDF5 reads fill values and gives no error.
    """
    settings = dataset.id.get_create_plist()
    if settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count():
        raise ValueError(
            f"{dataset.name!r} keeps its values in other files. Import those, or name only other variables"
        )
    return settings


def _read(dataset: h5py.Dataset, shape: Coords, selection: tuple[slice, ...]) -> Any:
    _own_storage(dataset)
    is_text = dataset.dtype.kind == "O"
    values = np.asarray((dataset.asstr(errors="replace") if is_text else dataset)[selection], "T" if is_text else None)
    wanted = tuple(len(range(*part.indices(length))) for part, length in zip(selection, shape, strict=True))
    if values.shape == wanted:
        return values
    padded = np.full(wanted, "" if is_text else dataset.fillvalue, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _attributes(node: Any, names: list[str]) -> dict[str, Any]:
    attributes = {}
    for name in names:
        if name not in _HIDDEN:
            value = node.attrs[name]
            attributes[name] = "" if isinstance(value, h5py.Empty) else plain_attribute(value)
    return attributes
