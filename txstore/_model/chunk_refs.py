"""Chunks that are on offer to the writer, as columns. `Rows` is the form that they have once they are stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from txstore._format.keys import Coords
from txstore._format.rows import Ints, Mask

NO_FILE = -1


@dataclass(frozen=True, eq=False)
class ChunkRefs:
    """Some chunks of one array, a row for each.

    A row *has data* if it holds the chunk's bytes itself. Otherwise it is a *reference* if it has a file and a length
    other than zero, and else it stands for no chunk. A length of -1 reaches to the end of the file.

    Arrow is loaded only for rows that have data, so the processes that scan files do without it.
    """

    coords: Ints
    """Shaped (rows, rank)."""
    urls: Sequence[str]
    files: Ints
    """Each row's place in `urls`, or NO_FILE."""
    offsets: Ints
    lengths: Ints
    data: Any = None
    """An Arrow column of bytes, with nulls in the rows that have none. None if no row has any."""

    @classmethod
    def in_file(cls, url: str, coords: Ints, offsets: Ints, lengths: Ints) -> ChunkRefs:
        return cls(coords, (url,), np.zeros(len(coords), np.int64), offsets, lengths)

    @classmethod
    def of_data(cls, coords: Ints, data: Sequence[bytes]) -> ChunkRefs:
        from txstore._model.arrow import binary

        zeros = np.zeros(len(coords), np.int64)
        return cls(coords, (), zeros + NO_FILE, zeros, zeros, binary(data))

    @classmethod
    def of_references(cls, batches: Sequence[ChunkRefs]) -> ChunkRefs:
        """Join batches in which every row is a reference. The result lists only the URLs that are in use."""
        urls: list[str] = []
        files = []
        for batch in map(ChunkRefs.compacted, batches):
            files.append(batch.files + len(urls) if urls else batch.files)
            urls += batch.urls
        if len(batches) == 1:
            return replace(batches[0], urls=urls, files=files[0])
        coords, offsets, lengths = (
            np.concatenate([getattr(batch, column) for batch in batches]) for column in ("coords", "offsets", "lengths")
        )
        return cls(coords, urls, np.concatenate(files), offsets, lengths)

    def __len__(self) -> int:
        return len(self.coords)

    @cached_property
    def has_data(self) -> Mask:
        if self.data is None:
            return np.zeros(len(self), bool)
        from txstore._model.arrow import is_valid

        return is_valid(self.data)

    @property
    def has_file(self) -> Mask:
        return np.asarray(self.files != NO_FILE)

    @cached_property
    def is_reference(self) -> Mask:
        return np.asarray(self.has_file & (self.lengths != 0) & ~self.has_data)

    @property
    def is_chunk(self) -> Mask:
        return self.has_data | self.is_reference

    def take(self, rows: Ints) -> ChunkRefs:
        data = None
        if self.data is not None:
            from txstore._model.arrow import to_arrow

            data = self.data.take(to_arrow(rows))
        return ChunkRefs(self.coords[rows], self.urls, self.files[rows], self.offsets[rows], self.lengths[rows], data)

    def where(self, chosen: Mask) -> ChunkRefs:
        return self if chosen.all() else self.take(np.flatnonzero(chosen))

    def at(self, coords: Ints) -> ChunkRefs:
        """Return the same rows with other coordinates."""
        return self if coords is self.coords else replace(self, coords=coords)

    def with_leading_axes(self, count: int) -> ChunkRefs:
        """Return the same rows in an array that has more axes, of length one, in front of its own."""
        return self.at(np.concatenate([np.zeros((len(self), count), np.int64), self.coords], axis=1)) if count else self

    def compacted(self) -> ChunkRefs:
        """Return the same rows with only the URLs that they use. Every row must have a file."""
        if len(self.urls) == 1 and len(self):
            return self
        is_used = np.zeros(len(self.urls), bool)
        is_used[self.files] = True
        urls = [self.urls[file] for file in np.flatnonzero(is_used).tolist()]
        return replace(self, urls=urls, files=self.files if is_used.all() else (np.cumsum(is_used) - 1)[self.files])

    def with_urls(self, change: Callable[[str], str]) -> ChunkRefs:
        """Return the same rows with each URL that they use changed. Every row must have a file."""
        compact = self.compacted()
        return replace(compact, urls=[change(url) for url in compact.urls])

    def offsets_by_url(self) -> dict[str, int]:
        """Return each file that is referred to, in the order of the rows, with the offset of its first chunk."""
        references = self.where(self.is_reference)
        runs = np.flatnonzero(np.diff(references.files, prepend=NO_FILE))  # neighbours mostly share a file
        _, firsts = np.unique(references.files[runs], return_index=True)
        rows = runs[np.sort(firsts)]
        urls = (references.urls[file] for file in references.files[rows].tolist())
        return dict(zip(urls, references.offsets[rows].tolist(), strict=True))


def chunk_numbers(coords: Ints, counts: Coords) -> Ints:
    """Number some chunks by their position in a grid, in C order."""
    strides = np.array([math.prod(counts[axis + 1 :]) for axis in range(len(counts))], np.int64)
    return np.asarray(coords @ strides)


def chunk_coords(numbers: Ints, counts: Coords) -> Ints:
    """Undo `chunk_numbers`."""
    coords = np.empty((len(numbers), len(counts)), np.int64)
    for axis in range(len(counts) - 1, 0, -1):
        numbers, coords[:, axis] = np.divmod(numbers, counts[axis])
    coords[:, :1] = numbers[:, None]
    return coords
