"""Reads an array's novel chunks, a few million cells at a time, and counts what is missing or out of range."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from txstore._commit.checks.novelty import Novelty, add_cells_per_step
from txstore._dataset.boxes import Box, boxes_of, slabs_of
from txstore._dataset.pairing import each_between
from txstore._dataset.versions import Version, is_unavailable
from txstore._errors import Message, TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model.array_info import ArrayInfo
from txstore._model.checks import ArrayChecks
from txstore._model.dtypes import DType
from txstore._model.gaps import are_missing
from txstore._model.values import Values, decode
from txstore._objects.sources import SourceUnreachableError
from txstore._runtime import Progress

_SLABS_AT_ONCE = 2
_MOST_FAILED_READS = 256
_MOST_STEPS_OUT_OF_RANGE = 1_000_000
_PACKING_NOISE = 2**-22
"""A scale or an offset is often a float32, so an unpacked value may be off by about this share."""


class Cells(NamedTuple):
    """Some cells' values, which of them are missing, and which are outside the range."""

    values: Values
    missing: Mask
    outside: Mask

    @classmethod
    def of(cls, numbers: Values, array: ArrayInfo, bounds: tuple[float, float] | None) -> Cells:
        if bounds is None:
            return cls(numbers, are_missing(numbers, array), np.broadcast_to(False, numbers.shape))
        low, high = bounds
        if array.is_packed:
            scale, offset = array.packing
            low_noise, high_noise = (min((abs(end) + abs(offset)) * _PACKING_NOISE, abs(scale) / 2) for end in bounds)
            low, high = low - low_noise, high + high_noise
        with np.errstate(all="ignore"):
            values, missing, _ = decode(numbers, array)
            values = values.astype(np.uint8) if values.dtype.kind == "b" else values
            low, high = (_within_type(end, values.dtype) for end in (low, high))
            return cls(values, missing, ((values < low) | (values > high)) & ~missing)


def _within_type(end: float, dtype: DType) -> float:
    """Keep a finite end of a range finite in a type of float, so that an infinite value is still outside it."""
    if dtype.kind != "f" or math.isinf(end):
        return end
    largest = float(np.finfo(dtype).max)
    return min(max(end, -largest), largest)


class Outliers(NamedTuple):
    """For each of some steps, how many values are outside the range, and the first of them with its cell."""

    counts: Ints
    values: Values
    cells: Ints
    """Shaped (rank, steps), so its first row has the steps."""


class _Findings(NamedTuple):
    """What one slab holds. `missing` has a count for each of its steps."""

    missing: Ints
    outliers: Outliers


class Survey:
    """What some chunks of an array hold. Call `read` once."""

    def __init__(self, array: Version, checks: ArrayChecks, progress: Progress) -> None:
        self._array, self._checks, self._progress = array, checks, progress
        self._failed_reads = self._steps_outside = 0
        self.stored = np.zeros(array.info.grid.counts[0], np.int64)
        """For each band, the cells of one of its steps that are in chunks which exist."""
        self.missing = np.zeros(0 if checks.max_missing is None else array.shape[0], np.int64)
        """For each step, how many of those are missing."""
        self.outliers: list[Outliers] = []
        self.unreadable: dict[str, list[Ints]] = defaultdict(list)
        """For each reason why a read has failed, the bands that it concerns."""
        self.is_cut_short = False
        """Whether so much was wrong that it gave up."""

    def read(self, novelty: Novelty) -> Survey:
        runtime, done = self._array.dataset.connection.runtime, 0
        slabs = slabs_in(self._array, self._allowed(novelty))
        for slab, found in runtime.map(lambda slab: (slab, self._look_at(slab)), slabs, _SLABS_AT_ONCE):
            self._note(slab, found)
            done += math.prod(map(len, slab))
            self._progress(f"Checking the values of /{self._array.path}", done, None)
            if self.is_cut_short:
                break
        return self

    def _allowed(self, novelty: Novelty) -> Iterator[Ints]:
        """Yield the stored chunks that may be read. All those in sources that are not allowed fail together."""
        refusal: str | None = None
        for chunks in (each for each in novelty.stored() if each.size):
            add_cells_per_step(self.stored, self._array, chunks)
            is_forbidden = self._array.array.chunks.are_forbidden(chunks)
            if is_forbidden.any():
                refusal = refusal or self._refusal_of(chunks[:, is_forbidden.argmax()])
                self.unreadable[refusal].append(np.unique(chunks[0, is_forbidden]))
            yield chunks[:, ~is_forbidden]

    def _refusal_of(self, chunk: Ints) -> str:
        """Say that some chunks are forbidden, with the error that one of them gives, which names a prefix to allow."""
        grid = self._array.info.grid
        found = self._look_at([grid.starts(axis, chunk[[axis]]) for axis in range(len(chunk))])
        example = Message(" For example: ", found) if isinstance(found, TxstoreError) else ""
        return Message("The array has sources that are not allowed.", example)

    def _look_at(self, slab: Box) -> _Findings | TxstoreError:
        """Read one slab. It changes nothing, so that several threads can."""
        try:
            cells = Cells.of(self._array.read(slab).numbers, self._array.info, self._checks.range)
        except TxstoreError as error:
            if not is_unavailable(error):
                raise
            return error
        values, missing, outside = (each.reshape(len(slab[0]), -1) for each in cells)
        steps = np.flatnonzero(outside.any(axis=1)) if self._checks.range else np.empty(0, np.int64)
        firsts = outside[steps].argmax(axis=1)
        within_slab = np.unravel_index(steps * outside.shape[1] + firsts, [*map(len, slab)])
        places = np.array([along[each] for along, each in zip(slab, within_slab, strict=True)])
        outliers = Outliers(outside[steps].sum(axis=1), values[steps, firsts], places)
        return _Findings(np.count_nonzero(missing, axis=1), outliers)

    def _note(self, slab: Box, found: _Findings | TxstoreError) -> None:
        if isinstance(found, TxstoreError):
            self._narrow_down(slab, found)
            return
        if len(self.missing):
            self.missing[slab[0]] += found.missing
        if len(found.outliers.counts):
            self.outliers.append(found.outliers)
            self._steps_outside += len(found.outliers.counts)
            self.is_cut_short |= self._steps_outside > _MOST_STEPS_OUT_OF_RANGE

    def _narrow_down(self, slab: Box, error: TxstoreError) -> None:
        """Find the bands of a slab that are to blame for a failed read, by reading it in halves."""
        self._failed_reads += 1
        self.is_cut_short |= self._failed_reads > _MOST_FAILED_READS or isinstance(error, SourceUnreachableError)
        band_of = self._array.info.grid.chunks_at(0, slab[0])
        bands = np.unique(band_of)
        if len(bands) == 1:
            self.unreadable[Message(error)].append(bands)
        elif self.is_cut_short:
            self.unreadable.setdefault(Message(error), [])
        else:
            for steps in np.split(slab[0], [band_of.searchsorted(bands[len(bands) // 2])]):
                if not self.is_cut_short:
                    self._note([steps, *slab[1:]], self._look_at([steps, *slab[1:]]))


def slabs_in(array: Version, batches: Iterable[Ints]) -> Iterator[Box]:
    """Cover the cells of some batches of chunks with *slabs*: boxes of positions, each small enough to read at once."""
    for chunks in batches:
        for box in boxes_of(chunks, math.prod(array.chunk_shape)):
            positions = [positions_in(array, axis, along) for axis, along in enumerate(box)]
            yield from slabs_of(positions, array.inner_shape)


def positions_in(array: Version, axis: int, chunks: Ints) -> Ints:
    return each_between(array.info.grid.starts(axis, chunks), array.info.grid.stops(axis, chunks))[1]
