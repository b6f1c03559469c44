"""Settles the chunks that neither side's rows can: has them merged cell by cell, and stores what comes of that.

If it comes to just what one side has, that side's chunk is taken after all, so references stay references. A chunk that
cannot be read collides as a whole.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from txstore._commit.merging.cells import CellMerge, MergedBox, Unmerged
from txstore._commit.merging.collisions import Collisions
from txstore._commit.merging.twins import Twins
from txstore._commit.merging.verdict import Verdict
from txstore._dataset.boxes import Box, boxes_of
from txstore._draft import reuse
from txstore._errors import Conflict, TxstoreError, VirtualAccessError
from txstore._format.rows import TOMBSTONE, VIRTUAL, Ints, Mask, Rows
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Progress, threads_for

_BOXES_AT_ONCE = 4
_COPIES_HELD = 4  # of each cell: the three versions, and the result


class Contest:
    def __init__(self, twins: Twins, verdict: Verdict, writer: ObjectWriter | None, progress: Progress) -> None:
        self._twins, self._verdict, self._writer = twins, verdict, writer
        self._anchor, self._roles = twins.anchor, twins.plan.versions.roles
        self._progress, self._chunks_merged = progress, 0
        self._cells = CellMerge(twins, verdict.winner)
        self._collisions = Collisions(twins)

    def settle(self, chunks: Ints) -> Iterator[Rows]:
        """Yield rows, in any order, for some of the result's chunks. They may be incomplete after a refusal."""
        if not chunks.shape[1]:
            return
        if not self._anchor.info.has_regular_chunks:
            yield self._chosen_whole(Unmerged(chunks, TxstoreError("their grid is not regular")))
            return
        is_forbidden = self._are_forbidden_references(chunks)
        if is_forbidden.any():
            yield self._chosen_whole(Unmerged(chunks[:, is_forbidden], VirtualAccessError("a source is not allowed")))
        cells_held = math.prod(self._anchor.chunk_shape) * _COPIES_HELD
        boxes = filter(self._is_worth_reading, boxes_of(chunks[:, ~is_forbidden], cells_held))
        merge = partial(self._cells.merge, encodes=self._writer is not None)
        at_once = min(threads_for(self._anchor.chunk_bytes), _BOXES_AT_ONCE)
        for outcomes in self._twins.connection.runtime.map(merge, boxes, at_once):
            for outcome in outcomes:
                yield self._chosen_whole(outcome) if isinstance(outcome, Unmerged) else self._stored(outcome)

    def conflicts(self) -> list[Conflict]:
        return self._collisions.conflicts()

    def _is_worth_reading(self, box: Box) -> bool:
        may_read = self._verdict.may_read(math.prod(map(len, box)), self._anchor.chunk_bytes)
        self._collisions.is_complete &= may_read
        return may_read

    def _stored(self, merged: MergedBox) -> Rows:
        """Return the rows for a merged box. A chunk is stored only if neither side has one that is just the same."""
        if merged.cells_colliding:
            self._collisions.add_cells(merged)
            self._verdict.note(self._collisions.kind)
        twins, chunks = self._twins, merged.chunks
        self._chunks_merged += chunks.shape[1]
        self._progress(f"Merging the chunks of /{self._anchor.path}", self._chunks_merged, None)
        parts, is_new = [], np.ones(chunks.shape[1], bool)
        for role, is_unlike in (
            (twins.plan.anchor, merged.is_unlike_anchor),
            (twins.plan.other, merged.is_unlike_other),
        ):
            if role is not None:
                is_taken = is_new & twins.exist(role, chunks) & ~is_unlike.ravel()
                parts.append(twins.rows(role, chunks[:, is_taken]))
                is_new &= ~is_taken
        if self._writer and merged.encoder and is_new.any() and not self._verdict.is_refused:
            data = [merged.encoder.take(tuple(coords)) for coords in chunks[:, is_new].T.tolist()]
            are_shards = reuse.has_shards(self._anchor.node)
            parts.append(self._writer.add_values(chunks[:, is_new], data, are_shards=are_shards))
        return Rows.join(parts)

    def _chosen_whole(self, unmerged: Unmerged) -> Rows:
        """Return the winner's rows for chunks that cannot be merged by cell, if a choice can stand in for that.

        It can where each side has a twin. But a side that stores the chunk may have changed just a few of its cells, so
        then a source that only needs to be allowed must be.
        """
        chunks, error = unmerged
        can_be_chosen = len(self._roles) > 1 and all(self._twins.exist(role, chunks).all() for role in self._roles)
        if isinstance(error, VirtualAccessError):
            kind = self._collisions.kind if can_be_chosen and self._are_references(chunks).all() else "access"
        else:
            kind = self._collisions.kind if can_be_chosen else "unreadable"
        self._collisions.add_unmerged(kind, unmerged)
        self._verdict.note(kind)
        if self._verdict.winner is None or self._verdict.is_refused:
            return Rows.tombstones(chunks[:, :0])
        return self._twins.rows(self._verdict.winner, chunks)

    def _are_references(self, chunks: Ints) -> Mask:
        """Say for which chunks neither side stores bytes of its own. Both must have twins."""
        kinds = [self._twins.rows(role, chunks).kinds() for role in self._roles]
        return np.asarray(np.isin(kinds, [VIRTUAL, TOMBSTONE]).all(axis=0))

    def _are_forbidden_references(self, chunks: Ints) -> Mask:
        """Find, without trying each, the chunks that both sides have only as references, and we may not follow."""
        twins = self._twins
        found: Mask = np.logical_and.reduce([twins.exist(role, chunks) for role in self._roles])
        found[found] = self._are_references(chunks[:, found])
        sources = {role: twins.versions[role].array.chunks for role in self._roles}
        verdicts = [each.are_forbidden(twins.coordinates(role, chunks[:, found])) for role, each in sources.items()]
        found[found] = np.logical_or.reduce(verdicts)
        return found
