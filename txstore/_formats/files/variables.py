"""A file's variables, as a format's parser gives them. A parser is a context manager that opens a file as a Part."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._formats.files.kinds import OpenFile
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import PACKING, PACKING_TYPES
from txstore._model.chunk_refs import ChunkRefs
from txstore._model.dtypes import DType
from txstore._model.part import Part, Variable
from txstore._model.values import Values

Spans = tuple[slice, ...]
"""A slice for each axis."""


@dataclass(frozen=True)
class Chunking:
    """How a variable's chunks are encoded, and where they are in its file. Those that are left out hold `fill`."""

    chunk_shape: Coords
    codecs: Sequence[Mapping[str, Any]]
    """As Zarr v2 lists filters. With none, a chunk is its values in C order."""
    refs: ChunkRefs
    fill: Any = None
    order: Coords | None = None
    """The variable's axes in the order that a chunk has them, slowest first, if that is not their own."""
    short: Sequence[int] = ()
    """The offsets of the chunks that end early, where Zarr wants them padded."""


def in_the_file(coords: Ints, offsets: Ints, lengths: Ints) -> ChunkRefs:
    """Return references into the file that is being parsed. The importer fills in its URL."""
    return ChunkRefs.in_file("", coords, offsets, lengths)


def computed() -> str:
    return "it is worked out from the file's header"


@dataclass(frozen=True, eq=False, kw_only=True)
class FileVariable(Variable):
    """Its values are the numbers as the file stores them, neither unpacked nor masked."""

    file_dtype: DType
    """Its type with the file's byte order."""
    locate: Callable[[], Chunking | str] = computed
    """While the file is open, finds its chunks, or else says why they cannot be referenced, to follow "since"."""
    chunking: Chunking | None = None
    """What a scan found with that."""
    read_from: Callable[[Spans, OpenFile], Values] | None = None
    """Reads some of it in a worker. The default is to find it in the parsed file by its path."""
    problem: str | None = None
    """Why it cannot be imported, as a clause. Its file is refused for that only if it is wanted."""
    gained_axes: int = 0
    """How many of its first axes are not in the file, and were added to give it labels."""

    @classmethod
    def of(
        cls,
        path: str,
        dimensions: tuple[str, ...],
        shape: Coords,
        dtype: DType,
        attributes: Mapping[str, Any],
        read: Callable[[Spans], Any],
        locate: Callable[[], Chunking | str] = computed,
    ) -> FileVariable:
        """Describe a variable of an open file."""
        info = ArrayInfo(path, dimensions, shape, native(dtype), attributes)
        return cls(info, Sliceable(shape, read), file_dtype=dtype, locate=locate)

    @classmethod
    def of_values(
        cls, path: str, dimensions: tuple[str, ...], values: Values, attributes: Mapping[str, Any] | None = None
    ) -> FileVariable:
        """Describe a variable that is so small that a scan can keep its values."""
        info = ArrayInfo(path, dimensions, values.shape, values.dtype, attributes or {})
        return cls(info, values, file_dtype=values.dtype)

    def with_attributes(self, **more: Any) -> FileVariable:
        return replace(self, info=replace(self.info, attributes={**self.info.attributes, **more}))


def read_variable(path: str, spans: Spans, opened: OpenFile) -> Values:
    """Read some of the variable at a path, as its format's library gives it."""
    return opened.part.variables[path].read(spans)


def variables_of(part: Part) -> dict[str, FileVariable]:
    return {path: variable for path, variable in part.variables.items() if isinstance(variable, FileVariable)}


@dataclass(frozen=True)
class Sliceable:
    """Values that are read only as they are asked for, and come in the machine's byte order."""

    shape: Coords
    read: Callable[[Spans], Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Values:
        return self[(slice(None),) * len(self.shape)]

    def __getitem__(self, chosen: tuple[Any, ...]) -> Values:
        """Take a slice for each axis. One axis may have a list instead."""
        chosen = tuple(each for each in chosen if each is not ...)
        spans = tuple(each if isinstance(each, slice) else slice(each.min(), each.max() + 1) for each in chosen)
        within = tuple(slice(None) if isinstance(each, slice) else each - each.min() for each in chosen)
        values = np.asarray(self.read(spans))[(*within, ...)]
        return values.astype(native(values.dtype), copy=False)


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def plain_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a netCDF variable's attributes as JSON holds them.

    JSON has one type of number, and xarray unpacks values in the type of their packing. So that type is noted.
    """
    types = {name: np.asarray(attributes[name]).dtype for name in PACKING if name in attributes}
    noted = {name: dtype.name for name, dtype in types.items() if dtype.kind in "iuf" and dtype.name != "float64"}
    return {name: plain_attribute(value) for name, value in attributes.items()} | (
        {PACKING_TYPES: noted} if noted else {}
    )


def plain_attribute(value: Any) -> Any:
    """Return a value as JSON holds it and xarray would give it: text for bytes, and one number for an array of one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [plain_attribute(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="replace")
    return value if value is None or isinstance(value, int | float) else str(value)
