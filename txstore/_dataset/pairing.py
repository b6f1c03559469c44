"""Pairing the cells of two versions of an array, one axis at a time.

An axis is cut into *stretches*: the new version's chunks, and after them whatever only the old version has.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from txstore._format.rows import Ints
from txstore._model.labels import Labels

NONE = -1


class Cells(NamedTuple):
    """For some cells, their positions in each version, or NONE, and their places in the order of the labels."""

    old: Ints
    new: Ints
    order: Ints


class Pairing:
    """Pairs the cells along one axis by position."""

    def __init__(self, old_length: int, new_length: int, old_chunk: int, new_chunk: int) -> None:
        self.old_length, self.new_length, self.old_chunk, self.new_chunk = old_length, new_length, old_chunk, new_chunk
        self._new_stretches = -(-new_length // new_chunk)

    @property
    def is_unchanged(self) -> bool:
        return self.old_length == self.new_length

    @property
    def stretches(self) -> int:
        return self._new_stretches + -(-self._only_old_count // self.new_chunk)

    def cells(self, stretches: Ints) -> Cells:
        """Return the cells of some stretches, which must ascend."""
        is_new = stretches < self._new_stretches
        new = _spread(stretches[is_new], self.new_chunk, self.new_length)
        only_old = _spread(stretches[~is_new] - self._new_stretches, self.new_chunk, self._only_old_count)
        old = np.concatenate([self._old_of(new), self._only_old(only_old)])
        return Cells(old, np.concatenate([new, np.full(len(only_old), NONE)]), self._order(new, only_old))

    def twins(self, stretches: Ints) -> Ints:
        """Return, for each stretch, the old chunk that has all its cells in the same places, or NONE."""
        stops = np.minimum((stretches + 1) * self.new_chunk, self.new_length)
        return np.where((stretches < self._new_stretches) & (stops <= self.old_length), stretches, NONE)

    @property
    def _only_old_count(self) -> int:
        return max(self.old_length - self.new_length, 0)

    def _old_of(self, new: Ints) -> Ints:
        return np.where(new < self.old_length, new, NONE)

    def _only_old(self, numbers: Ints) -> Ints:
        return self.new_length + numbers

    def _order(self, new: Ints, only_old: Ints) -> Ints:
        return np.concatenate([new, self.new_length + only_old])


class LabelPairing(Pairing):
    """Pairs the cells along one axis by their labels, which must be unique on each side."""

    def __init__(self, old: Labels, new: Labels, old_chunk: int, new_chunk: int) -> None:
        super().__init__(len(old), len(new), old_chunk, new_chunk)
        self._old_positions = old.find(new)
        self._unpaired = np.setdiff1d(np.arange(len(old)), self._old_positions)
        keys = np.concatenate([new.keys, old.keys[self._unpaired]])
        direction = (new if len(new) > 1 else old).direction
        self._places = np.argsort(np.argsort(keys)[::direction]) if direction else np.arange(len(keys))

    @property
    def is_unchanged(self) -> bool:
        return False

    def twins(self, stretches: Ints) -> Ints:
        chunk, within = np.divmod(self._old_positions, self.old_chunk)
        starts = np.arange(0, self.new_length, self.new_chunk)
        new_chunk, new_within = np.divmod(np.arange(self.new_length), self.new_chunk)
        is_in_place = (self._old_positions != NONE) & (within == new_within) & (chunk == chunk[starts][new_chunk])
        twins = np.full(self.stretches, NONE)
        if len(starts):
            twins[: len(starts)] = np.where(np.logical_and.reduceat(is_in_place, starts), chunk[starts], NONE)
        return np.asarray(twins[stretches])

    @property
    def _only_old_count(self) -> int:
        return len(self._unpaired)

    def _old_of(self, new: Ints) -> Ints:
        return self._old_positions[new]

    def _only_old(self, numbers: Ints) -> Ints:
        return self._unpaired[numbers]

    def _order(self, new: Ints, only_old: Ints) -> Ints:
        places: Ints = self._places[super()._order(new, only_old)]
        return places


def _spread(stretches: Ints, size: int, length: int) -> Ints:
    positions: Any = (stretches[:, None] * size + np.arange(min(size, length))).ravel()
    within: Ints = positions[positions < length]
    return within
