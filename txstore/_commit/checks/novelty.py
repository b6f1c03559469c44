"""Finds the chunks of an array that a check must look at, given a version of it that has passed. No data is read.

A chunk has a *twin* if the old version has a chunk with all its cells in the same places. It is *novel* if it has none,
or differs from it. A novel chunk need not exist: one that was deleted, or never written, reads as the fill value.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from txstore._commit.checks.failures import unless_unreadable
from txstore._commit.labels import relabelling
from txstore._dataset.boxes import chunks_in
from txstore._dataset.comparison import Comparison, within
from txstore._dataset.pairing import NONE, ListedPairing, Pairing
from txstore._dataset.versions import Version
from txstore._format.rows import Ints, Mask
from txstore._model import limits
from txstore._model.encoding import encoding_of
from txstore._model.route import Positions
from txstore._tree import index
from txstore._tree.compare import same_layout

_SAMPLES = 8
_MOST_OFFSETS = 10_000


@dataclass(frozen=True)
class Novelty:
    """The novel chunks of an array that has at least one axis. Chunks come in batches that are shaped (rank, n)."""

    new: Version
    regions: Sequence[Sequence[Positions]]
    """Boxes that together hold each chunk with no twin, once."""
    rewritten: Callable[[], Iterator[Ints]] = lambda: iter(())
    """Yields the chunks that differ from their twins."""
    old: Version | None = None
    axes: Sequence[Pairing] = ()

    @classmethod
    def of_bands(cls, new: Version, bands: Positions | None = None) -> Novelty:
        """Take every chunk for novel, in some bands or by default in all."""
        first, *others = map(range, new.info.grid.counts)
        return cls(new, [[first if bands is None else bands, *others]])

    @classmethod
    def by_position(cls, old: Version | None, new: Version) -> Novelty:
        """Pair each chunk with the one that had its coordinates."""
        if old is None or not _read_alike(old, new):
            return cls.of_bands(new)
        grid, comparer = new.info.grid, new.dataset.connection.comparer
        twinned = [
            range(grid.counts[axis] if length <= old.shape[axis] else grid.chunk_at(axis, old.shape[axis]))
            for axis, length in enumerate(new.shape)
        ]

        def rewritten() -> Iterator[Ints]:
            changed = comparer.changed_rows(index.runs_of(old.node), index.runs_of(new.node))
            return (within(twinned, rows.axes) for _, rows in changed)

        axes = list(map(Pairing, old.shape, new.shape, old.chunk_shape, new.chunk_shape))
        return cls(new, _outside(twinned, grid.counts), rewritten, old, axes)

    @classmethod
    def between(cls, old: Version | None, new: Version) -> Novelty:
        """Pair the chunks by position or, where they have moved, in whichever way leaves the fewest to look at.

        A pairing only says which chunks to compare. So a poor one costs time, and lets nothing through.
        """
        in_place = cls.by_position(old, new)
        if in_place.old is None or not new.info.has_regular_chunks:
            return in_place
        moved = [cls._by_pairing(in_place.old, new, axes) for axes in _moves(in_place.old, new)]
        return min([in_place, *moved], key=Novelty.count) if moved else in_place

    @classmethod
    def _by_pairing(cls, old: Version, new: Version, axes: Sequence[Pairing]) -> Novelty:
        twinned = [np.flatnonzero(axis.twins(np.arange(axis.new_stretches)) != NONE) for axis in axes]
        comparison = Comparison(old, new, axes)

        def rewritten() -> Iterator[Ints]:
            return (within(twinned, suspects) for suspects in comparison.shared_suspects())

        return cls(new, _outside(twinned, new.info.grid.counts), rewritten, old, axes)

    def only_in(self, bands: Mask) -> Novelty:
        """Return the part of it that lies in some bands."""

        def rewritten() -> Iterator[Ints]:
            return (chunks[:, bands[chunks[0]]] for chunks in self.rewritten())

        regions = [[_as_array(first)[bands[_as_array(first)]], *others] for first, *others in self.regions]
        return replace(self, regions=regions, rewritten=rewritten)

    def count(self) -> int:
        return sum(math.prod(map(len, box)) for box in self.regions) + sum(each.shape[1] for each in self.rewritten())

    def bands(self) -> Mask:
        """Say which bands have a novel chunk."""
        return self.cells_per_step() > 0

    def cells_per_step(self) -> Ints:
        """Count, for each band, the cells of one of its steps that are in novel chunks."""
        grid = self.new.info.grid
        cells = np.zeros(grid.counts[0], np.int64)
        for first, *others in self.regions:
            along = enumerate(map(_as_array, others), start=1)
            cells[_as_array(first)] += math.prod(int(_lengths(self.new, axis, each).sum()) for axis, each in along)
        for chunks in self.rewritten():
            add_cells_per_step(cells, self.new, chunks)
        return cells

    def stored(self) -> Iterator[Ints]:
        """Yield the novel chunks that exist. In a sparse array, the cost follows those and not the grid."""
        source = self.new.array.chunks
        for box in self.regions:
            if math.prod(map(len, box)) > source.count_at_most():
                yield from (within(box, chunks) for chunks in source.existing())
            else:
                yield from (chunks[:, source.locate(chunks).present] for chunks in chunks_in(box))
        yield from (chunks[:, source.locate(chunks).present] for chunks in self.rewritten() if chunks.size)


def _as_array(positions: Positions) -> Ints:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def add_cells_per_step(cells: Ints, array: Version, chunks: Ints) -> None:
    """Add, to a count for each band, the cells that some chunks hold of one of their steps."""
    lengths = (_lengths(array, axis, chunks[axis]) for axis in range(1, len(chunks)))
    np.add.at(cells, chunks[0], math.prod(lengths))


def _lengths(array: Version, axis: int, chunks: Ints) -> Ints:
    return array.info.grid.stops(axis, chunks) - array.info.grid.starts(axis, chunks)


def _read_alike(old: Version, new: Version) -> bool:
    """Say whether equal chunks of two versions hold equal values, under the same dimensions."""
    if old.info.dimensions != new.info.dimensions or not same_layout(old.node, new.node):
        return False
    return old.info.grid.agrees_with(new.info.grid) and encoding_of(old.info) == encoding_of(new.info)


def _outside(box: Sequence[Positions], counts: Sequence[int]) -> list[list[Positions]]:
    """Cover the rest of a grid with boxes that do not overlap. A range in the given box must start at zero."""
    regions = []
    for axis, (inside, count) in enumerate(zip(box, counts, strict=True)):
        rest = range(len(inside), count) if isinstance(inside, range) else np.setdiff1d(np.arange(count), inside)
        regions.append([*box[:axis], rest, *map(range, counts[axis + 1 :])])
    return [region for region in regions if all(map(len, region))]


def _moves(old: Version, new: Version) -> Iterator[Sequence[Pairing]]:
    """Yield the ways in which an array's chunks may have moved: with their labels, or all by one shift."""
    if max(*old.shape, *new.shape) > limits.LABELS:
        return
    labellings = (new.dataset.labelling_along(new.path, axis) for axis in range(len(new.shape)))
    with unless_unreadable():
        if any(each and relabelling(each, old.dataset, new.dataset) for each in labellings):
            yield Comparison.by_label(old, new).axes
    before, after = old.node.index, new.node.index
    if before and after and before.shift != after.shift and (offset := _likely_offset(old, new)):
        yield list(map(_shifted, offset, old.shape, new.shape, new.chunk_shape))


def _shifted(offset: int, old_length: int, new_length: int, chunk: int) -> Pairing:
    old_positions = np.arange(new_length) - offset * chunk
    is_within = (old_positions >= 0) & (old_positions < old_length)
    return ListedPairing(np.where(is_within, old_positions, NONE), old_length, chunk, chunk)


def _likely_offset(old: Version, new: Version) -> tuple[int, ...] | None:
    """Guess by how many chunks an array was shifted, from where the old version had a few of its chunks."""

    def some_of(chunks: Ints) -> Ints:
        return chunks[:, :: chunks.shape[1] // _SAMPLES + 1]

    connection, candidates = new.dataset.connection, list(map(some_of, new.array.chunks.existing()))
    if not candidates:
        return None
    samples, votes = new.array.chunks.locate(some_of(np.hstack(candidates))), Counter[tuple[int, ...]]()
    for rows in index.scan(connection.reader, index.runs_of(old.node)):
        for number in range(len(samples) if len(votes) < _MOST_OFFSETS else 0):
            is_same = connection.comparer.same_rows(rows, samples[np.full(len(rows), number)])
            votes.update(map(tuple, (samples.axes[:, [number]] - rows.axes[:, is_same]).T.tolist()))
    return max(votes, key=votes.__getitem__, default=None)
