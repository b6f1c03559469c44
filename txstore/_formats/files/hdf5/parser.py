"""The groups, datasets and attributes of an HDF5 file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from txstore._format.keys import join
from txstore._formats.files.hdf5.datasets import Contents, dtype_of
from txstore._formats.files.hdf5.dimensions import axes_of
from txstore._formats.files.variables import FileVariable, plain_attribute, plain_attributes
from txstore._model.cf import FLAGS
from txstore._model.part import Part
from txstore._storage.input_files import File
from txstore._storage.local import file_path
from txstore._storage.urls import Url

_REMOTE_READ_BYTES = 256 << 10
_HIDDEN = {"DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_NCProperties", "_nc3_strict"}
_HIDDEN |= {"_Netcdf4Coordinates", "_Netcdf4Dimid"}
_OF_A_SCALE = {"CLASS", "NAME"}
_MOST_LINKS = 16
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"


@contextlib.contextmanager
def parse(file: File) -> Iterator[Part]:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401 (it lets HDF5 read further compressors)
    url = Url(file.url)
    source = file_path(url.text) if url.is_local else file.open(_REMOTE_READ_BYTES)
    with h5py.File(source, "r", locking=False) as opened:
        yield _Hierarchy(file, opened).part


class _Hierarchy:
    def __init__(self, file: File, root: h5py.File) -> None:
        self._file, self._has_user_block = file, bool(root.userblock_size)
        self.part = Part()
        self._datasets: dict[str, tuple[h5py.Dataset, list[str]]] = {}
        self._visit("", root, [root.id])
        for path, axes in axes_of(self._datasets).items():
            self._add(path.replace(_NAMED_AS_A_DIMENSION, ""), *self._datasets[path], axes)

    def _visit(self, path: str, group: h5py.Group, above: list[Any]) -> None:
        attributes = self._attributes(path, group, list(group.attrs))
        # AnnData needs a list of one column to stay a list. To netCDF, that is a single value.
        keeps_lists = "encoding-type" in attributes
        self.part.add_group(path, {name: _plain(value, keeps_lists) for name, value in attributes.items()})
        for name in group:
            below = join(path, plain_attribute(name))
            if isinstance(name, bytes):
                self._leave_out(below, "its name is not UTF-8")
            elif (member := _member(group, name)) is None:
                self._leave_out(below, "it is a link to another file, or to nothing")
            elif isinstance(member, h5py.Dataset) and member.shape is None:
                self._leave_out(below, "it has no shape and no values")
            elif isinstance(member, h5py.Dataset):
                self._datasets[below] = member, list(member.attrs)
            elif isinstance(member, h5py.Group) and member.id in above:
                self._leave_out(below, "it is a link to a group above it")
            elif isinstance(member, h5py.Group):
                self._visit(below, member, [*above, member.id])

    def _add(self, path: str, dataset: h5py.Dataset, names: list[str], axes: list[tuple[str, int]]) -> None:
        try:
            dtype = dtype_of(dataset)
        except (TypeError, ValueError) as error:
            self._leave_out(path, str(error))
            return
        axes = [*axes, *((f"element{at}_{length}", length) for at, length in enumerate(dataset.dtype.shape))]
        given = self._attributes(path, dataset, names)
        attributes = _flags(dataset, given) | plain_attributes(given)
        if np.iscomplexobj(mask := given.get("_FillValue", 0)):
            attributes["_FillValue"] = [np.real(mask).item(), np.imag(mask).item()]
        dimensions, shape = tuple(name for name, _ in axes), tuple(length for _, length in axes)
        contents = Contents(self._file, dataset, dtype, shape, given.get("_FillValue"), self._has_user_block)
        self.part.add(FileVariable.of(path, dimensions, shape, dtype, attributes, contents.read, contents.locate))

    def _attributes(self, path: str, node: Any, names: list[str]) -> dict[str, Any]:
        attributes = {}
        is_scale = "CLASS" in names and isinstance(node, h5py.Dataset) and node.is_scale
        for name in (name for name in names if name not in _HIDDEN and not (is_scale and name in _OF_A_SCALE)):
            try:
                attributes[plain_attribute(name)] = _attribute(node, name)
            except (OSError, TypeError, ValueError):
                self.part.notes.append(f"The attribute {name!r} of '/{path}' is left out: JSON has no form for it.")
        return attributes

    def _leave_out(self, path: str, why: str) -> None:
        self.part.notes.append(f"'/{path}' is left out: {why}.")


def _member(group: Any, name: str, links_left: int = _MOST_LINKS) -> Any:
    """Return what a name in a group leads to, or None if that is nothing in this file. HDF5 would open any other."""
    link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
    if isinstance(link, h5py.HardLink):
        return group[name]
    if not isinstance(link, h5py.SoftLink) or not links_left:
        return None
    node = group["/"] if link.path.startswith("/") else group
    for step in (step for step in link.path.split("/") if step not in ("", ".")):
        node = _member(node, step, links_left - 1)
    return node


def _attribute(node: Any, name: str) -> Any:
    dtype = node.attrs.get_id(name).dtype
    if h5py.check_ref_dtype(dtype) or (dtype.kind == "V" and not (dtype.names or dtype.shape)):
        raise TypeError("it is a reference, or opaque")
    value = node.attrs[name]
    return "" if isinstance(value, h5py.Empty) else value


def _plain(value: Any, keeps_lists: bool) -> Any:
    return plain_attribute(value.tolist() if keeps_lists and isinstance(value, np.ndarray) else value)


def _flags(dataset: h5py.Dataset, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the names of an enum as CF's flags, unless the dataset has flags of its own."""
    numbers = h5py.check_enum_dtype(dataset.dtype)
    if not numbers or attributes.keys() & FLAGS:
        return {}
    names = sorted(numbers, key=numbers.get)
    meanings = ("_".join(plain_attribute(name).split()) for name in names)
    return {"flag_values": [int(numbers[name]) for name in names], "flag_meanings": " ".join(meanings)}
