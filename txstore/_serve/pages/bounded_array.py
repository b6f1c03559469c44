"""Reading an array within the bounds of one picture, however large the array says that it is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from txstore._dataset.array import StoredArray
from txstore._display import size
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._ingest.documents import refuse_pickle
from txstore._model.array_info import ArrayInfo
from txstore._model.metadata import Metadata
from txstore._model.values import Decoded, decode
from txstore._serve.pages.problems import Problem
from txstore._serve.pages.wording import type_name

if TYPE_CHECKING:
    from txstore import Session

Positions = NDArray[np.int64]
Floats = NDArray[np.float64]

MOST_BYTES = 128_000_000
"""Of chunks, once they are decoded."""
MOST_CHUNKS = 2048
BOUND = f"A picture reads at most {size(MOST_BYTES)} in {MOST_CHUNKS:,} chunks"

_BYTES_PER_STRING = 64  # a guess, as they may be of any length
_BYTES_PER_INDEX_ENTRY = 16


def positions_of(part: range) -> Positions:
    return part.start + part.step * np.arange(len(part), dtype=np.int64)


class BoundedArray:
    def __init__(self, session: Session, path: str, node: Metadata) -> None:
        self.session, self.node = session, node
        self.info = ArrayInfo.of(path, node)
        self._stored = StoredArray(session, self.info)

    @property
    def units(self) -> str:
        units = self.info.attributes.get("units")
        return units if isinstance(units, str) else ""

    @cached_property
    def inner_shape(self) -> Coords | None:
        """That of the chunks within a shard, if they can be read one by one."""
        match self.node.document.get("codecs"):
            case [{"name": "sharding_indexed", "configuration": {"chunk_shape": [*lengths]}}]:
                is_valid = all(type(length) is int and 0 < length < 2**63 for length in lengths)
                return tuple(lengths) if is_valid and len(lengths) == len(self.info.shape) else None
        return None

    def require_numbers(self) -> None:
        """Raise a Problem unless there can be a picture of it."""
        if 0 in self.info.shape:
            raise Problem("This array is empty, so there is nothing to draw.")
        if self.info.dtype.kind not in "biufmM":
            held = type_name(self.info.dtype)
            raise Problem(f"This array holds {held}, and only real numbers and times can be drawn.")
        self.require_readable()

    def require_readable(self) -> None:
        try:
            refuse_pickle(self.info.path, self.node)
        except TxstoreError:
            raise Problem("This array is not read, as its codecs are malformed or could run code (pickle).") from None
        if self.node.edges is None:
            raise Problem("This array is not read, as its chunk grid is of an unknown kind.")
        if (least := self._chunk_bytes + self._index_bytes) > MOST_BYTES:
            raise Problem(f"One chunk of this array takes {size(least)}, which is too large. {BOUND}.")

    def chunks_along(self, selection: Sequence[Positions]) -> list[int]:
        return _touched(selection, self.inner_shape or self._outer_lengths[0])

    def cost(self, selection: Sequence[Positions]) -> tuple[int, int]:
        """The chunks that a read would decode, and their bytes."""
        chunks, shards = math.prod(self.chunks_along(selection)), math.prod(_touched(selection, self._outer_lengths[0]))
        return chunks, chunks * self._chunk_bytes + shards * self._index_bytes

    def affords(self, selection: Sequence[Positions]) -> bool:
        chunks, count = self.cost(selection)
        return chunks <= MOST_CHUNKS and count <= MOST_BYTES

    def read(self, selection: Sequence[Positions]) -> Decoded:
        self.require_readable()
        if not self.affords(selection):
            raise Problem(f"This part of “/{self.info.path}” is spread over too many chunks. {BOUND}.")
        with np.errstate(all="ignore"):
            return decode(np.atleast_1d(self._stored.read(tuple(selection))), self.info)

    def numbers(self, selection: Sequence[Positions]) -> Floats:
        """Unpacked, and NaN where they are missing or infinite."""
        values, missing, _ = self.read(selection)
        numbers = values.astype(np.float64)
        numbers[missing | np.isinf(numbers)] = np.nan
        return numbers

    @cached_property
    def _outer_lengths(self) -> tuple[Coords, Coords]:
        """The shortest and the longest chunk along each axis, which differ only in an irregular grid."""
        axes = [[length for length, _ in runs] for runs in self.node.edges or []]
        return tuple(map(min, axes)), tuple(map(max, axes))

    @property
    def _chunk_bytes(self) -> int:
        dtype = self.info.dtype
        each = _BYTES_PER_STRING if dtype.kind in "OT" else max(dtype.itemsize, 1)
        return math.prod(self.inner_shape or self._outer_lengths[1]) * each

    @property
    def _index_bytes(self) -> int:
        if self.inner_shape is None:
            return 0
        return math.prod(self._outer_lengths[1]) // math.prod(self.inner_shape) * _BYTES_PER_INDEX_ENTRY


def _touched(selection: Sequence[Positions], chunk_shape: Coords) -> list[int]:
    return [len(np.unique(along // length)) for along, length in zip(selection, chunk_shape, strict=True)]
