"""Works out the chunks of a merged array. Wherever one side has a chunk that will do, it is taken without being read.

That is so where a side has a twin, and the rows show that the other has changed none of its cells. The rest are
*contested*.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from txstore._commit.merging.arrays import ArrayPlan
from txstore._commit.merging.contest import Contest
from txstore._commit.merging.lineup import Which
from txstore._commit.merging.sides import ROLES, Role
from txstore._commit.merging.twins import Twins
from txstore._commit.merging.verdict import Verdict
from txstore._commit.rules import from_the_edge
from txstore._dataset.boxes import chunks_in
from txstore._dataset.comparison import Comparison, require_searchable
from txstore._format.records import Run
from txstore._format.rows import Ints, Mask, Rows, sort_keys
from txstore._model.route import Positions
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Progress
from txstore._tree import index
from txstore._tree.compaction import write_run


class ChunkMerge:
    """Without a writer, it only looks for conflicts."""

    def __init__(self, plan: ArrayPlan, verdict: Verdict, writer: ObjectWriter | None, progress: Progress) -> None:
        self._plan, self._verdict, self._writer = plan, verdict, writer
        self._twins = twins = Twins(plan)
        self._comparer = twins.connection.comparer
        self._between_sides = self._comparer.whenever_referenced()
        self._contest = Contest(twins, verdict, writer, progress)
        self._since_base = {role: plan.versions.since_base(role) for role in plan.versions.roles}

    def runs(self) -> list[Run]:
        """Return the runs to write on the anchor's node, and add any conflicts to the verdict."""
        is_by_position = not any(self._plan.versions.lineups) and self._twins.placeable == set(self._twins.versions)
        streams = [self._by_position()] if is_by_position else [self._by_label(), self._outside_the_grid()]
        runs = [self._written(stream) for stream in streams]
        self._verdict.add(self._contest.conflicts())
        return [run for run in runs if run]

    def _written(self, batches: Iterator[Rows]) -> Run:
        """Go through all the batches, since that finds the conflicts, and write them as long as there are none."""
        if self._writer is None:
            collections.deque(batches, maxlen=0)
            return ()
        return write_run(self._writer, (rows for rows in batches if not self._verdict.is_refused))

    # Where no label has moved, and all versions are stored alike

    def _by_position(self) -> Iterator[Rows]:
        """Compare the two sides' indexes, so that the cost follows the changes however large the grid is."""
        assert self._plan.other is not None
        twins, has_base, edge = self._twins, "base" in self._twins.versions, self._edge_of_both_appends()
        runs = (index.runs_of(twins.versions[role].node) for role in (self._plan.anchor, self._plan.other))
        for anchors, others in self._comparer.changed_rows(*runs):
            chunks = anchors.axes
            bases = twins.own_rows("base", chunks) if has_base else Rows.tombstones(chunks)
            # Zarr stores no chunk of fill values, so where both sides have appended, no chunk is a value too.
            is_in_base = ~from_the_edge(chunks, edge) & (has_base or self._plan.versions.allows_gaps)
            # A chunk may hold values past the array's end, so a side can add cells to it and leave it as it was.
            is_cut_off = from_the_edge(chunks, twins.counts)
            is_whole = {role: ~bases.present | is_cut_off | twins.exist(role, chunks) for role in ROLES}
            is_taken = is_in_base & self._comparer.same_rows(bases, anchors) & is_whole[self._plan.other]
            is_kept = is_in_base & self._comparer.same_rows(bases, others) & is_whole[self._plan.anchor]
            is_open = ~(is_taken | is_kept | self._between_sides.same_rows(anchors, others))
            is_cut_off &= is_open
            contested = self._contest.settle(chunks[:, is_open & ~is_cut_off])
            yield Rows.join([others[is_taken], Rows.tombstones(chunks[:, is_cut_off]), *contested]).in_order()

    def _edge_of_both_appends(self) -> list[int | None]:
        """Return for each axis the first chunk with cells that both sides have added, or None if there is none."""
        if "base" not in self._twins.versions or self._plan.versions.allows_gaps:
            return []
        grid = self._twins.anchor.info.grid
        lengths = zip(*(self._twins.versions[which].shape for which in ("base", *ROLES)), strict=True)
        return [grid.chunk_at(axis, base) if base < min(sides) else None for axis, (base, *sides) in enumerate(lengths)]

    # Otherwise

    def _by_label(self) -> Iterator[Rows]:
        """Go through the result's grid, a batch at a time, and yield the rows that differ from the anchor's."""
        twins, anchor, other = self._twins, self._plan.anchor, self._plan.other
        box = self._box_to_search()
        require_searchable(twins.anchor.path, box)
        for chunks in chunks_in(box):
            is_from_anchor, is_from_other = self._sources_of(chunks)
            parts = [twins.rows(anchor, chunks[:, is_from_anchor])]
            parts += [twins.rows(other, chunks[:, is_from_other])] if other else []
            is_open = ~is_from_anchor & ~is_from_other
            if self._plan.versions.allows_gaps and self._plan.valid_times is None:
                is_gap = is_open.copy()
                for role in self._plan.versions.roles:
                    is_gap[is_gap] = self._has_no_cell(role, chunks[:, is_gap])
                parts.append(Rows.tombstones(chunks[:, is_gap]))
                is_open &= ~is_gap
            rows = Rows.join([*parts, *self._contest.settle(chunks[:, is_open])]).in_order()
            yield rows[~self._comparer.same_rows(twins.own_rows(anchor, rows.axes), rows)]

    def _sources_of(self, chunks: Ints) -> tuple[Mask, Mask]:
        """Say which chunks can be taken from the anchor, and which from the other side."""
        twins, anchor, other = self._twins, self._plan.anchor, self._plan.other
        has_anchor = twins.exist(anchor, chunks)
        if other is None:
            return has_anchor, np.zeros_like(has_anchor)
        has_other = twins.exist(other, chunks)
        is_from_anchor = has_anchor.copy()
        is_from_anchor[has_anchor] = self._has_left_alone(other, chunks[:, has_anchor])
        is_from_other = has_other & ~is_from_anchor
        is_from_other[is_from_other] = self._has_left_alone(anchor, chunks[:, is_from_other])
        may_be_equal = has_anchor & has_other & ~is_from_anchor & ~is_from_other
        both = (twins.rows(role, chunks[:, may_be_equal]) for role in (anchor, other))
        is_from_anchor[may_be_equal] = self._between_sides.same_rows(*both)
        return is_from_anchor, is_from_other

    def _has_left_alone(self, role: Role, chunks: Ints) -> Mask:
        """Say for which of the result's chunks the rows show that a side has changed no cell."""
        is_left_alone = self._is_as_in_base(role, chunks)
        if self._plan.versions.allows_gaps:  # a gap that it has added is no change either
            is_gap = ~is_left_alone & self._twins.exist(role, chunks)
            is_gap[is_gap] = ~self._twins.rows(role, chunks[:, is_gap]).present
            if "base" in self._twins.versions:
                is_gap[is_gap] = self._has_no_cell("base", chunks[:, is_gap])
            is_left_alone |= is_gap
        return is_left_alone

    def _drawn_on(self, which: Which, chunks: Ints) -> tuple[Ints, Ints]:
        """Return, along each axis, the first of a version's chunks that have cells of the result's, and how many."""
        spans = [axis.overlaps(along) for axis, along in zip(self._twins.to_result[which], chunks, strict=True)]
        firsts, stops = (np.array([span[end] for span in spans], np.int64).reshape(chunks.shape) for end in (0, 1))
        return firsts, stops - firsts

    def _has_no_cell(self, which: Which, chunks: Ints) -> Mask:
        return np.asarray(self._drawn_on(which, chunks)[1].prod(axis=0) == 0)

    def _is_as_in_base(self, role: Role, chunks: Ints) -> Mask:
        (firsts, counts), since_base = self._drawn_on(role, chunks), self._since_base[role]
        if since_base is None or not since_base.is_alike:
            return np.asarray(counts.prod(axis=0) == 0)
        # Each of the result's chunks may draw on a few of the side's. They are looked at one offset at a time.
        is_left_alone = np.ones(chunks.shape[1], bool)
        for offset in itertools.product(*map(range, counts.max(axis=1, initial=0))):
            steps = np.array(offset, np.int64)[:, None]
            is_asked = is_left_alone & (steps < counts).all(axis=0)
            own = firsts[:, is_asked] + steps
            _, distinct, which = np.unique(sort_keys(own)[0], return_index=True, return_inverse=True)
            is_left_alone[is_asked] = since_base.are_unchanged(own[:, distinct])[which]
        return is_left_alone

    def _box_to_search(self) -> list[Positions]:
        """Return a box of the result's chunks, outside of which they are sure to be the anchor's as they stand.

        So a correction that comes into a large archive costs little, however far its labels have moved there.
        """
        whole: list[Positions] = [range(count) for count in self._twins.counts]
        other = self._plan.other
        since_base = self._since_base[other] if other else None
        if other is None or since_base is None or not since_base.is_in_place:
            return whole
        written = [np.empty(0, np.int64)] * len(whole)
        for suspects in since_base.shared_suspects():
            written = [np.union1d(*pair) for pair in zip(written, suspects, strict=True)]
        box: list[Positions] = []
        displaced = [self._are_displaced(axis, other, since_base) for axis in range(len(whole))]
        for axis, count in enumerate(self._twins.counts):
            first, stop = self._twins.to_result[other][axis].overlaps(np.arange(count))
            is_written = written[axis].searchsorted(first) < written[axis].searchsorted(stop)
            # A step that is displaced along one axis is so all along the others.
            is_crossed = any(flags.any() for each, flags in enumerate(displaced) if each != axis)
            box.append(whole[axis] if is_crossed else np.flatnonzero(is_written | displaced[axis]))
        return box

    def _are_displaced(self, axis: int, other: Role, since_base: Comparison) -> Mask:
        """Say which chunks along an axis the anchor has elsewhere or not at all, or the other side has appended to."""
        chunks, pairing = np.arange(self._twins.counts[axis]), since_base.axes[axis]
        is_displaced = self._twins.to_result[self._plan.anchor][axis].twins(chunks) != chunks
        if pairing.new_length > pairing.old_length:
            first, stop = self._twins.to_result[other][axis].overlaps(chunks)
            is_displaced |= (stop > first) & (stop > pairing.old_length // pairing.new_chunk)
        return np.asarray(is_displaced)

    def _outside_the_grid(self) -> Iterator[Rows]:
        """Delete the anchor's chunks that the result is too short for."""
        twins = self._twins
        if any(old > new for old, new in zip(twins.anchor.info.grid.counts, twins.counts, strict=True)):
            for rows in index.scan(twins.connection.reader, index.runs_of(twins.anchor.node)):
                yield Rows.tombstones(rows.axes[:, from_the_edge(rows.axes, twins.counts)])
