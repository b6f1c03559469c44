"""Which steps of an array have chunks, told from its index. No data is read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txstore._dataset.array import Array
from txstore._dataset.comparison import within
from txstore._dataset.dataset import Dataset
from txstore._display import listed
from txstore._errors import NotFoundError, TxstoreError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.array_info import ArrayInfo
from txstore._model.roles import roles_of

Shares = NDArray[np.float64]


class Gap(NamedTuple):
    """A box of steps that lack chunks, and the share that they do have. It spans any axes that it leaves out."""

    spans: dict[int, range]
    """By axis, its positions."""
    share: float


class Coverage:
    """The share of an array's chunks that exist, at each combination of steps along some of its axes."""

    def __init__(self, array: Array, axes: Sequence[int]) -> None:
        self.array, self.axes, self._grid = array, axes, array.info.grid
        if array.metadata.layout is None or array.metadata.grid is None:
            raise TxstoreError(f"The chunks of /{array.info.path} are laid out in a way that txstore does not know.")
        counts = [self._grid.counts[axis] for axis in axes]
        self._require_few_enough(counts)
        found = np.zeros(counts, np.int64)
        for chunks in array.chunks.existing():
            inside = within([*map(range, self._grid.counts)], chunks)
            np.add.at(found, tuple(inside[list(axes)]), 1)
        self.chunks_found, self.chunks_expected = int(found.sum()), math.prod(self._grid.counts)
        in_a_step = math.prod(count for axis, count in enumerate(self._grid.counts) if axis not in axes)
        self._by_chunk: Shares = found / float(in_a_step or 1)

    def by_step(self) -> Shares:
        """Return the shares, with an axis of the array's own length for each of the chosen ones."""
        lengths = [self._grid.shape[axis] for axis in self.axes]
        self._require_few_enough(lengths)
        along = (self._grid.chunks_at(axis, np.arange(length)) for axis, length in zip(self.axes, lengths, strict=True))
        return np.asarray(self._by_chunk[np.ix_(*along)])

    def steps_with_chunks(self, axis: int, *, all_of_them: bool) -> Ints:
        """Return the positions along one of the chosen axes that have some of their chunks, or all."""
        others = tuple(number for number, each in enumerate(self.axes) if each != axis)
        flags = (self._by_chunk == 1).all(axis=others) if all_of_them else self._by_chunk.any(axis=others)
        return np.flatnonzero(flags[self._grid.chunks_at(axis, np.arange(self._grid.shape[axis]))])

    def gaps(self) -> Iterator[Gap]:
        """Yield the boxes that lack chunks, in order. Neighbouring steps that lack the same ones share a box."""
        return self._gaps_in(self._by_chunk, self.axes, {}) if self.chunks_expected else iter(())

    def _gaps_in(self, shares: Shares, axes: Sequence[int], spans: dict[int, range]) -> Iterator[Gap]:
        if (lowest := float(shares.min())) == shares.max():
            yield from [Gap(spans, lowest)] if lowest < 1 else []
            return
        axis, rows = axes[0], shares.reshape(len(shares), -1)
        starts = np.r_[0, np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1]
        for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(rows)], strict=True):
            span = range(self._grid.span(axis, start).start, self._grid.span(axis, stop - 1).stop)
            yield from self._gaps_in(shares[start], axes[1:], spans | ({axis: span} if len(starts) > 1 else {}))

    def _require_few_enough(self, lengths: Sequence[int]) -> None:
        if (steps := math.prod(lengths)) > limits.STEPS:
            raise TxstoreError(
                f"/{self.array.info.path} has {steps:,} steps along those dimensions, and the limit is "
                f"{limits.STEPS:,}. Name fewer dimensions."
            )


def variables_in(dataset: Dataset, group: str, dimensions: Sequence[str]) -> list[ArrayInfo]:
    """Return the data variables in and below a group that have any axis. Raise if none has one of the dimensions."""
    group = group.strip("/")
    if group and not dataset.node(group).kind:
        raise NotFoundError(f"There is no group or array at /{group}.")
    arrays = {path: info for path in sorted(dataset.paths_below(group)) if (info := dataset.member(path))}
    variables = [arrays[path] for path, role in roles_of(arrays, ()).items() if role == "data" and arrays[path].shape]
    known = list(dict.fromkeys(name for info in variables for name in info.axis_names))
    if unknown := [name for name in dimensions if name not in known]:
        advice = f"They have {listed(known)}." if known else "There are none."
        raise NotFoundError(f"No variable in /{group} has the dimension {unknown[0]!r}. {advice}")
    if len(set(dimensions)) < len(dimensions):
        raise TxstoreError(f"A dimension is named twice in {', '.join(dimensions)}. Name each once.")
    return variables
