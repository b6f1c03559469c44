"""A stored coordinate, in which to look up the extents of imported files. Those name their labels by digests."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._format.rows import Ints, Mask
from txstore._formats.files.record import Entries, Entry, digest
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Labels, comparable
from txstore._model.part import Variable


class StoredLabels:
    def __init__(self, stored: SessionDataset, info: ArrayInfo) -> None:
        self.info, self._stored = info, stored

    @cached_property
    def numbers(self) -> Any:
        return self._stored.open(self.info).read()

    @cached_property
    def labels(self) -> Labels:
        return comparable([(self.info, self.numbers)])[0]

    @cached_property
    def digests(self) -> Ints:
        """A number for each label. That of a time is its moment."""
        return _digests(self.labels)

    @cached_property
    def positions(self) -> dict[int, int]:
        return dict(zip(self.digests.tolist(), itertools.count()))

    def extent(self, entry: Entry) -> range:
        """Return the positions from an entry's first label to its last. The range is empty unless both are stored."""
        ends = sorted(self.positions.get(end, -1) for end in (entry.first, entry.last))
        return range(ends[0], ends[1] + 1) if ends[0] >= 0 else range(0)

    def between(self, entry: Entry) -> Ints:
        """Return the positions of the labels from an entry's first to its last. Only text needs those to be stored."""
        if self.labels.is_text:
            return np.array(self.extent(entry), np.int64)
        return np.flatnonzero(self.may_meet(self.digests, self.digests, entry.first, entry.last))

    def may_meet(self, firsts: Ints, lasts: Ints, first: int, last: int) -> Mask:
        """Say which runs of labels overlap another, all given by the digests of their ends. Any of text may."""
        if self.labels.is_text:
            return np.ones(len(firsts), bool)
        kind = np.float64 if self.labels.keys.dtype.kind == "f" else np.int64
        lows, highs = np.sort(np.array([firsts, lasts], np.int64).view(kind), axis=0)
        low, high = np.sort(np.array([first, last], np.int64).view(kind))
        return np.asarray((lows <= high) & (highs >= low))

    def may_have(self, entries: Entries) -> Mask:
        """Say which entries may have a label that is stored. Both their ends may have been trimmed.

        Digests of text have no order, so there any entry may that has a step between its ends.
        """
        firsts, lasts = entries["first"], entries["last"]
        if not len(self.digests):
            return np.zeros(len(entries), bool)
        if self.labels.is_text:
            return np.asarray(np.isin(firsts, self.digests) | np.isin(lasts, self.digests) | (entries["steps"] > 2))
        return self.may_meet(firsts, lasts, int(self.digests[0]), int(self.digests[-1]))

    def runs_not_among(self, digests: Ints) -> list[list[int]]:
        """Return the first and last digest of each run of labels that are not among some."""
        edges = np.flatnonzero(np.diff(~np.isin(self.digests, digests), prepend=False, append=False))
        return list(self.digests[edges.reshape(-1, 2) - [0, 1]].tolist())

    def has(self, entry: Entry, start: int | None) -> bool:
        """Say whether an entry's labels are stored, as far as they lie in a window that begins at some moment."""
        oldest, newest = sorted([entry.first, entry.last])
        if start is None or oldest >= start:
            return len(self.extent(entry)) >= entry.steps
        # Only their ends are known. To notice a trim by hand, they are taken to be evenly spaced.
        wanted = (newest - start) * (entry.steps - 1) // (newest - oldest) + 1 if newest >= start else 0
        return int(((self.digests >= start) & (self.digests <= newest)).sum()) >= wanted

    def find(self, variables: Iterable[Variable]) -> Iterator[tuple[Variable, Ints, Ints]]:
        """Yield the labels of some files, each with their digests, and their positions here or -1."""
        variables = list(dict.fromkeys(variables))
        given = [(each.info, np.asarray(each.values)) for each in variables]
        stored, *new = comparable([(self.info, self.numbers), *given])
        joined, ends = new[0].joined(*new[1:]), np.cumsum([len(labels) for labels in new[:-1]], dtype=int)
        found, digests = stored.find(joined), _digests(joined)
        digests[found >= 0] = self.digests[found[found >= 0]]
        for variable, labels, own, places in zip(
            variables, new, np.split(digests, ends), np.split(found, ends), strict=True
        ):
            yield variable, own[np.argsort(labels.keys, kind="stable")], places


def _digests(labels: Labels) -> Ints:
    """Return a 64-bit number for each label: a hash of text, and otherwise the bits of the number itself."""
    if labels.is_text:
        return np.array([*map(digest, labels.keys.tolist())], np.uint64).view(np.int64)
    return labels.keys.astype(np.float64 if labels.keys.dtype.kind == "f" else np.int64).view(np.int64)
