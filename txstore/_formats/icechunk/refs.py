"""Where the chunks of an Icechunk array are, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txstore._format.rows import Ints, Mask, is_ascending, match, sort_keys
from txstore._model.arrow import binary, to_arrow, to_numpy

NATIVE, VIRTUAL, INLINE = 1, 2, 3
"""Icechunk's own numbers for the kinds of chunk."""

_KIND, _OFFSET, _LENGTH, _MODIFIED = range(4)


@dataclass(frozen=True)
class Refs:
    """Some chunks of one array, as Icechunk's manifests have them. `axes` has a line of coordinates for each axis."""

    axes: Ints
    numbers: Ints
    """A line each for the kind, the offset, the length and `modified`."""
    what: pa.Array
    """A native chunk's id, a virtual one's location, or an inline one's bytes."""
    etag: pa.Array
    """The ETag that Icechunk recorded of a source, or empty. It may have recorded `modified`, in seconds, instead."""

    @classmethod
    def of(
        cls, axes: Ints, kind: Any, offset: Any, length: Any, what: pa.Array, modified: Any = 0, etag: Any = None
    ) -> Refs:
        numbers = np.empty((4, len(what)), np.int64)
        numbers[_KIND], numbers[_OFFSET], numbers[_LENGTH], numbers[_MODIFIED] = kind, offset, length, modified
        return cls(axes, numbers, what, pa.repeat(binary([b""])[0], len(what)) if etag is None else etag)

    @classmethod
    def join(cls, parts: Sequence[Refs], rank: int) -> Refs:
        """Return the rows of all the parts, in order of their coordinates."""
        parts = parts or [cls.of(np.empty((rank, 0), np.int64), 0, 0, 0, binary([]))]
        joined = parts[0]
        if len(parts) > 1:
            axes, numbers = np.hstack([each.axes for each in parts]), np.hstack([each.numbers for each in parts])
            what, etag = (pa.concat_arrays([getattr(each, name) for each in parts]) for name in ("what", "etag"))
            joined = cls(axes, numbers, what, etag)
        return joined if is_ascending(joined.axes) else joined.take(np.argsort(sort_keys(joined.axes)[0]))

    def __len__(self) -> int:
        return len(self.what)

    @property
    def kind(self) -> Ints:
        return self.numbers[_KIND, :]

    @property
    def offset(self) -> Ints:
        return self.numbers[_OFFSET, :]

    @property
    def length(self) -> Ints:
        return self.numbers[_LENGTH, :]

    @property
    def modified(self) -> Ints:
        return self.numbers[_MODIFIED, :]

    @property
    def nbytes(self) -> int:
        return int(self.axes.nbytes + self.numbers.nbytes + self.what.nbytes + self.etag.nbytes)

    def take(self, rows: Ints) -> Refs:
        if len(rows) and (np.diff(rows) == 1).all():  # a slice needs no copy
            span = slice(rows[0], rows[-1] + 1)
            return Refs(self.axes[:, span], self.numbers[:, span], self.what[span], self.etag[span])
        wanted = to_arrow(rows)
        return Refs(self.axes[:, rows], self.numbers[:, rows], self.what.take(wanted), self.etag.take(wanted))

    def where(self, mask: Mask) -> Refs:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def within(self, ranges: Sequence[Sequence[int]]) -> Refs:
        """Return the rows whose coordinates are in a range on each axis."""
        inside = np.ones(len(self), bool)
        for along, (start, stop) in zip(self.axes, ranges, strict=False):
            if len(along) and not start <= along.min() <= along.max() < stop:
                inside &= (start <= along) & (along < stop)
        return self.where(inside)

    def positions_in(self, other: Refs) -> Ints:
        """Return, for each row, the row of `other` that has its coordinates, or -1."""
        positions = np.full(len(self), -1)
        shared = min(len(self), len(other))
        if np.array_equal(self.axes[:, :shared], other.axes[:, :shared]):  # as after an append
            positions[:shared] = np.arange(shared)
        else:
            ours, theirs = match(self.axes, other.axes)
            positions[ours] = theirs
        return positions

    def equal_to(self, other: Refs, positions: Ints) -> Mask:
        """Say, for each row, whether it is just as the row of `other` at its position."""
        same, paired = np.zeros(len(self), bool), np.flatnonzero(positions >= 0)
        ours, twins = self.take(paired), other.take(positions[paired])
        are_texts_equal = to_numpy(pc.and_(pc.equal(ours.what, twins.what), pc.equal(ours.etag, twins.etag)))
        same[paired] = (ours.numbers == twins.numbers).all(axis=0) & (are_texts_equal == 1)
        return same
