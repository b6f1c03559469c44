"""Finds which chunks differ between two indexes, without reading any chunk.

Pages that both indexes share are skipped, so the cost follows the pages that they do not share.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from txstore._format import documents
from txstore._format.records import Node, Run, Source, Span, Value
from txstore._format.rows import INLINE, NATIVE, TOMBSTONE, VIRTUAL, Mask, Rows
from txstore._objects.reader import ObjectReader
from txstore._tree import index
from txstore._tree.runs import leaves


class Comparer:
    """Says whether values, rows and nodes read the same, wherever they are stored.

    Inline and native values are the same if their lengths and checksums are. Virtual ones are if they name the same
    bytes of the same version of a source, once `current` has applied the relocations to it.
    """

    def __init__(self, reader: ObjectReader, current: Callable[[Source], Source]) -> None:
        self._reader = reader
        self._current = current

    def whenever_referenced(self) -> Comparer:
        """Return a comparer that ignores the time to which a source is held, and so when it was referenced.

        It is for asking whether two writers have done the same. It is not for asking what one of them changed: to refer
        to a file again is a change, since that is how a rewritten file is taken in.
        """
        return Comparer(self._reader, lambda source: replace(self._current(source), held_to=None))

    def changed_rows(self, old: Sequence[Run], new: Sequence[Run]) -> Iterator[tuple[Rows, Rows]]:
        """Yield the old and the new rows, side by side, wherever they differ. A tombstone stands for no chunk."""
        for candidates in index.rows_in(self._reader, self._unshared(old, new)):
            before, after = (index.take(self._reader, runs, candidates.axes) for runs in (old, new))
            changed = ~self.same_rows(before, after)
            if changed.any():
                yield before[changed], after[changed]

    def same_chunks(self, left: Node, right: Node) -> bool:
        """Say whether two nodes have the same chunks under the same names. Their metadata is not compared."""
        if not same_layout(left, right):
            return False
        return next(self.changed_rows(index.runs_of(left), index.runs_of(right)), None) is None

    def same_state(self, left: Node | None, right: Node | None) -> bool:
        """Say whether two nodes read the same, however they came to be."""
        if left is None or right is None or left == right:
            return left == right
        return not documents.changed_facts(left.documents, right.documents) and self.same_chunks(left, right)

    def same_value(self, left: Value | None, right: Value | None) -> bool:
        return left == right or bool(self.same_rows(Rows.of_values({(): left}), Rows.of_values({(): right}))[0])

    def same_rows(self, left: Rows, right: Rows) -> Mask:
        """Compare two sets of rows of equal length, pair by pair. Their coordinates play no part."""
        left_kinds, right_kinds = (np.where(kinds == INLINE, NATIVE, kinds) for kinds in (left.kinds(), right.kinds()))
        alike = (left_kinds == right_kinds) & (left.length == right.length)
        same: Mask = (left_kinds == TOMBSTONE) & (right_kinds == TOMBSTONE)

        stored = np.flatnonzero(alike & (left_kinds == NATIVE))
        same[stored] = left.content_checksums(stored) == right.content_checksums(stored)

        virtual = np.flatnonzero(alike & (left_kinds == VIRTUAL) & (left.offset == right.offset))
        numbers: dict[object, int] = {}

        def number(source: Source) -> int:
            current = self._current(source)
            return numbers.setdefault((current.url, current.stamp, current.held_to), len(numbers))

        left_sources, right_sources = (rows[virtual].with_used_places().per_place(number) for rows in (left, right))
        same[virtual] = left_sources == right_sources
        return same

    def _unshared(self, old: Sequence[Run], new: Sequence[Run]) -> list[Run]:
        """Return the runs of both stacks without the spans that they share.

        The stacks can differ only at those rows.
        """
        depths: set[tuple[int, int]] = set()
        sides = [list(old), list(new)]
        for flatten in (False, True):
            if flatten:
                sides = [[tuple(leaves(self._reader, run)) for run in runs] for runs in sides]
            old_depths, new_depths = map(_depth_of_spans, sides)
            shared = old_depths.keys() & new_depths.keys()
            depths.update((old_depths[span], new_depths[span]) for span in shared)
            sides = [[tuple(span for span in run if span not in shared) for run in runs] for runs in sides]
        # Shared spans that are stacked in another order could hide each other differently.
        if any(above[1] > under[1] for above, under in itertools.pairwise(sorted(depths))):
            return [*old, *new]
        return [*sides[0], *sides[1]]


def same_layout(left: Node, right: Node) -> bool:
    """Say whether two nodes spell their chunk keys alike, or neither has an index."""
    return (left.index and left.index.layout) == (right.index and right.index.layout)


def _depth_of_spans(runs: Sequence[Run]) -> dict[Span, int]:
    """Map each span to the number of the newest run that has it."""
    return {span: depth for depth, run in reversed(list(enumerate(runs))) for span in run}
