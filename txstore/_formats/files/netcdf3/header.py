"""The header of a netCDF3 file. It is read here, since no library says where a variable's bytes are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from txstore._model.dtypes import DType
from txstore._storage.input_files import File

_REMOTE_READ_BYTES = 64 << 10
_TYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], 1))
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


class Declaration(NamedTuple):
    """A variable. The length of the unlimited dimension is given as 0."""

    name: str
    dimensions: list[tuple[str, int]]
    attributes: dict[str, Any]
    dtype: DType
    begin: int


class Header:
    def __init__(self, file: File) -> None:
        self._stream, self._file_bytes = file.open(_REMOTE_READ_BYTES), file.size
        version = self._bytes(4)[3]
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8
        self.records = self._count()
        if self.records == 256**self._count_bytes - 1:
            raise ValueError("its header does not say how many records it has, as while it is being written")
        self._dimensions = [(self._name(), self._count()) for _ in self._list(_DIMENSIONS)]
        self.attributes = self._attributes()
        self.variables = [self._variable() for _ in self._list(_VARIABLES)]

    def _variable(self) -> Declaration:
        name, numbers = self._name(), [self._count() for _ in range(self._count())]
        if any(number >= len(self._dimensions) for number in numbers):
            raise ValueError(f"it is damaged: {name!r} has a dimension that the file lacks")
        attributes, dtype = self._attributes(), self._dtype()
        self._count()  # its size, which is wrong for large variables
        begin = int.from_bytes(self._bytes(self._offset_bytes))
        return Declaration(name, [self._dimensions[number] for number in numbers], attributes, dtype, begin)

    def _attributes(self) -> dict[str, Any]:
        attributes = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), self._dtype()
            data = self._padded(self._count() * dtype.itemsize)
            attributes[name] = data.replace(b"\0", b"") if dtype.kind == "S" else np.frombuffer(data, dtype)
        return attributes

    def _list(self, tag: int) -> range:
        found, count = int.from_bytes(self._bytes(4)), self._count()
        if count and (found != tag or count > self._file_bytes):
            raise ValueError("it is damaged: its header is not in order")
        return range(count)

    def _dtype(self) -> DType:
        if (number := int.from_bytes(self._bytes(4))) not in _TYPES:
            raise ValueError(f"it is damaged: netCDF3 has no type {number}")
        return np.dtype(_TYPES[number])

    def _name(self) -> str:
        return self._padded(self._count()).partition(b"\0")[0].decode(errors="replace")

    def _count(self) -> int:
        return int.from_bytes(self._bytes(self._count_bytes))

    def _padded(self, length: int) -> bytes:
        return self._bytes(length + -length % 4)[:length]

    def _bytes(self, length: int) -> bytes:
        if length > self._file_bytes or len(data := self._stream.read(length)) < length:
            raise ValueError("it is truncated or damaged: its header runs past its end")
        return data
