"""Pairing the cells of two versions of an array, one axis at a time.

An axis is cut into *stretches*: the new version's chunks, and after them whatever only the old version has.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from txstore._format.rows import Ints
from txstore._model.labels import Labels
from txstore._model.route import Positions

NONE = -1


class Cells(NamedTuple):
    """For some cells, their positions in each version, or NONE, and their places in the order of the labels."""

    old: Ints
    new: Ints
    order: Ints


class Counts(NamedTuple):
    """For some stretches, how many cells each has that are in both versions, and how many in only one."""

    shared: Ints
    only_new: Ints
    only_old: Ints


class Pairing:
    """Pairs the cells along one axis by position."""

    def __init__(self, old_length: int, new_length: int, old_chunk: int, new_chunk: int) -> None:
        self.old_length, self.new_length, self.old_chunk, self.new_chunk = old_length, new_length, old_chunk, new_chunk
        self.new_stretches = -(-new_length // new_chunk)

    @property
    def is_in_place(self) -> bool:
        """Whether every position that both versions have holds the same cell in each."""
        return True

    @property
    def is_unchanged(self) -> bool:
        return self.is_in_place and self.old_length == self.new_length

    @property
    def has_every_new_cell(self) -> bool:
        return self.old_length - self._only_old_count == self.new_length

    @property
    def stretches(self) -> int:
        return self.new_stretches + -(-self._only_old_count // self.new_chunk)

    @property
    def shared_stretches(self) -> Positions:
        """The stretches that have a cell which is in both versions."""
        return range(-(-min(self.old_length, self.new_length) // self.new_chunk))

    def old_of(self, new: Ints) -> Ints:
        """Return the old position of each new one, or NONE."""
        return np.where(new < self.old_length, new, NONE)

    def cells(self, stretches: Ints) -> Cells:
        """Return the cells of some stretches, which must ascend."""
        is_new = stretches < self.new_stretches
        new = spread(stretches[is_new], self.new_chunk, self.new_length)
        only_old = spread(stretches[~is_new] - self.new_stretches, self.new_chunk, self._only_old_count)
        old = np.concatenate([self.old_of(new), self._only_old(only_old)])
        return Cells(old, np.concatenate([new, np.full(len(only_old), NONE)]), self._order(new, only_old))

    def twins(self, stretches: Ints) -> Ints:
        """Return, for each stretch, the old chunk that has all its cells in the same places, or NONE."""
        stops = np.minimum((stretches + 1) * self.new_chunk, self.new_length)
        return np.where((stretches < self.new_stretches) & (stops <= self.old_length), stretches, NONE)

    def overlaps(self, chunks: Ints) -> tuple[Ints, Ints]:
        """Return, for each new chunk, where the old chunks that hold its cells start and stop. There may be none."""
        starts = chunks * self.new_chunk
        stops = np.minimum(starts + self.new_chunk, min(self.old_length, self.new_length))
        first = starts // self.old_chunk
        return first, np.where(starts < stops, -(-stops // self.old_chunk), first)

    def stretches_over(self, old_chunks: Ints) -> tuple[Ints, Ints]:
        """Pair some old chunks with the stretches that have their cells. Return the chunks' numbers, and those."""
        starts = old_chunks * self.old_chunk
        first, last = map(self._stretch_of_old, (starts, np.minimum(starts + self.old_chunk, self.old_length) - 1))
        return each_between(first, last + 1)

    def counts(self, stretches: Ints) -> Counts:
        """Count the cells of each of some stretches."""

        def before(length: int, first_stretch: int = 0) -> Ints:
            within: Ints = np.clip(length - (stretches - first_stretch) * self.new_chunk, 0, self.new_chunk)
            return within * (stretches >= first_stretch)

        shared = before(min(self.old_length, self.new_length))
        return Counts(shared, before(self.new_length) - shared, before(self._only_old_count, self.new_stretches))

    @property
    def total_counts(self) -> tuple[int, int, int]:
        """What `counts` gives, added up over the whole axis."""
        shared = self.old_length - self._only_old_count
        return shared, self.new_length - shared, self._only_old_count

    def landmarks(self, special: Ints) -> Ints:
        """Return some special stretches and enough others that each of the rest lies between two that are like it."""
        edges = [0, min(self.old_length, self.new_length) // self.new_chunk, self.new_stretches, self.stretches]
        near = np.unique(np.concatenate([special, edges])[:, None] + [-1, 0, 1])
        return near[(near >= 0) & (near < self.stretches)]

    def outermost(self, stretches: Ints) -> Ints:
        """Return those of some ascending stretches that may hold the first or the last of their cells."""
        return np.unique(np.concatenate([stretches[:1], stretches[-1:]]))

    def _stretch_of_old(self, positions: Ints) -> Ints:
        beyond = self.new_stretches + (positions - self.new_length) // self.new_chunk
        return np.where(positions < self.new_length, positions // self.new_chunk, beyond)

    @property
    def _only_old_count(self) -> int:
        return max(self.old_length - self.new_length, 0)

    def _only_old(self, numbers: Ints) -> Ints:
        return self.new_length + numbers

    def _order(self, new: Ints, only_old: Ints) -> Ints:
        return np.concatenate([new, self.new_length + only_old])


class ListedPairing(Pairing):
    """Pairs the cells along one axis by a list, which has the old position of each new one, or NONE."""

    def __init__(self, old_positions: Ints, old_length: int, old_chunk: int, new_chunk: int) -> None:
        super().__init__(old_length, len(old_positions), old_chunk, new_chunk)
        self._old_positions = old_positions
        self._starts = np.arange(0, self.new_length, new_chunk)

    @cached_property
    def is_in_place(self) -> bool:
        shared = self._old_positions[: self.old_length]
        return bool((shared == np.arange(len(shared))).all())

    @property
    def shared_stretches(self) -> Positions:
        return np.unique(np.flatnonzero(self._old_positions != NONE) // self.new_chunk)

    def old_of(self, new: Ints) -> Ints:
        return self._old_positions[new]

    def twins(self, stretches: Ints) -> Ints:
        return self._twins[stretches]

    def overlaps(self, chunks: Ints) -> tuple[Ints, Ints]:
        first, stop = self._overlaps
        return first[chunks], stop[chunks]

    def stretches_over(self, old_chunks: Ints) -> tuple[Ints, Ints]:
        chunks, stretches = self._overlapping
        numbers, pairs = each_between(chunks.searchsorted(old_chunks), chunks.searchsorted(old_chunks, "right"))
        return numbers, stretches[pairs]

    def counts(self, stretches: Ints) -> Counts:
        by_position = super().counts(stretches)
        paired = np.flatnonzero(self._old_positions != NONE)
        shared = np.bincount(paired // self.new_chunk, minlength=self.stretches)[stretches]
        return Counts(shared, by_position.shared + by_position.only_new - shared, by_position.only_old)

    def landmarks(self, special: Ints) -> Ints:
        return np.arange(self.stretches)

    def outermost(self, stretches: Ints) -> Ints:
        return stretches

    @cached_property
    def _overlapping(self) -> Ints:
        """Each old chunk with each stretch that has cells of it, as two sorted columns."""
        every = self.cells(np.arange(self.stretches)).old
        stretches = np.arange(self.new_length) // self.new_chunk
        stretches = np.append(stretches, self.new_stretches + np.arange(self._only_old_count) // self.new_chunk)
        pairs = np.unique((every // self.old_chunk * self.stretches + stretches)[every != NONE])
        return np.array(np.divmod(pairs, max(self.stretches, 1)))

    @cached_property
    def _twins(self) -> Ints:
        chunk, within = np.divmod(self._old_positions, self.old_chunk)
        new_chunk, new_within = np.divmod(np.arange(self.new_length), self.new_chunk)
        firsts = chunk[self._starts]
        is_in_place = (self._old_positions != NONE) & (within == new_within) & (chunk == firsts[new_chunk])
        twins = np.full(self.stretches, NONE)
        twins[: len(firsts)] = np.where(np.logical_and.reduceat(is_in_place, self._starts), firsts, NONE)
        return twins

    @cached_property
    def _overlaps(self) -> tuple[Ints, Ints]:
        chunk = self._old_positions // self.old_chunk  # NONE stays NONE
        stop = np.maximum.reduceat(chunk, self._starts) + 1
        first = np.minimum.reduceat(np.where(chunk == NONE, self.old_length, chunk), self._starts)
        return np.minimum(first, stop), stop

    @cached_property
    def _unpaired(self) -> Ints:
        return np.setdiff1d(np.arange(self.old_length), self._old_positions)

    @property
    def _only_old_count(self) -> int:
        return len(self._unpaired)

    def _only_old(self, numbers: Ints) -> Ints:
        return self._unpaired[numbers]


class LabelPairing(ListedPairing):
    """Pairs the cells along one axis by their labels, which must be unique on each side."""

    def __init__(self, old: Labels, new: Labels, old_chunk: int, new_chunk: int) -> None:
        super().__init__(old.find(new), len(old), old_chunk, new_chunk)
        self._old, self._new = old, new

    @cached_property
    def _places(self) -> Ints:
        keys = np.concatenate([self._new.keys, self._old.keys[self._unpaired]])
        direction = (self._new if len(self._new) > 1 else self._old).direction
        return np.argsort(np.argsort(keys)[::direction]) if direction else np.arange(len(keys))

    def _order(self, new: Ints, only_old: Ints) -> Ints:
        return self._places[super()._order(new, only_old)]


def spread(chunks: Ints, size: int, length: int) -> Ints:
    """Return the positions in some chunks of an axis, given the chunks' size and the axis's length."""
    positions: Any = (chunks[:, None] * size + np.arange(min(size, length))).ravel()
    within: Ints = positions[positions < length]
    return within


def each_between(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Return every whole number in some ranges, after the number of the range that each is in."""
    lengths = stops - starts
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, starts[numbers] + np.arange(len(numbers)) - (lengths.cumsum() - lengths)[numbers]
