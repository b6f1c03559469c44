"""What a format's parser finds in a file. A parser is a context manager: `parse(file)` gives `Contents`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from txstore._format.keys import Coords

Integers = NDArray[np.int64]

COMPUTED = "it is worked out from the file's header"


@dataclass(frozen=True)
class Layout:
    """Where a variable's chunks are in its file: `coords` is (chunks, rank). Those that are left out hold `fill`."""

    chunk_shape: Coords
    codecs: Sequence[Mapping[str, Any]]
    """As Zarr v2 lists filters. With none, a chunk is its values in C order."""
    coords: Integers
    offsets: Integers
    lengths: Integers
    fill: Any = None
    v3_codecs: Sequence[Mapping[str, Any]] | None = None
    """In place of `codecs`, where the parser brings a codec of its own."""
    short: Sequence[int] = ()
    """The rows whose chunks end early, where Zarr wants them padded."""

    @classmethod
    def of_range(cls, shape: Coords, offset: int, length: int) -> Layout:
        return cls(shape, (), np.zeros((1, len(shape)), np.int64), np.array([offset]), np.array([length]))


@dataclass(frozen=True)
class Variable:
    """`dtype` has the file's byte order. `read` gives the numbers as they are stored, neither unpacked nor masked."""

    path: str
    dimensions: tuple[str, ...]
    shape: Coords
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    read: Callable[[tuple[slice, ...]], Any]
    layout: Callable[[], Layout | str]
    """Or else why it cannot be referenced, to follow "since"."""

    @classmethod
    def of_values(
        cls, path: str, dimensions: tuple[str, ...], values: NDArray[Any], attributes: dict[str, Any] | None = None
    ) -> Variable:
        return cls(path, dimensions, values.shape, values.dtype, attributes or {}, values.__getitem__, lambda: COMPUTED)


@dataclass
class Contents:
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The attributes of each, by path."""
    variables: list[Variable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plain_attribute(value: Any) -> Any:
    """As JSON holds it and xarray would give it: text for bytes, and one number for an array of one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [plain_attribute(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="replace")
    return value if value is None or isinstance(value, int | float) else str(value)
