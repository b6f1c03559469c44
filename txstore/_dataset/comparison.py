"""Two versions of one array whose cells have been paired, and where they differ. Diffs and merges both ask this.

The chunks' rows tell most of it. A *suspect* is a stretch of cells that the rows cannot show to be unchanged, and only
suspects are ever read.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from txstore._dataset.boxes import Box, boxes_of, chunks_in, positions_with, slabs_of
from txstore._dataset.pairing import NONE, LabelPairing, Pairing, spread
from txstore._dataset.sparse import have_one_fill, occupied_stretches
from txstore._dataset.versions import Block, Version, is_unreadable
from txstore._errors import TxstoreError
from txstore._format.rows import Ints, Mask
from txstore._model import differences, limits
from txstore._model.array_info import ArrayInfo
from txstore._model.encoding import encoding_of
from txstore._model.labels import IncomparableError, comparable
from txstore._model.route import Positions
from txstore._model.times import is_time
from txstore._model.untrusted import reading
from txstore._tree import index
from txstore._tree.compare import same_layout

_AT_ONCE = 1 << 18


class TooMuchError(TxstoreError):
    """A comparison would read more than is allowed."""


@dataclass
class Budget:
    """The most that may still be read of each version. The bytes are those of decoded chunks."""

    chunks: int
    bytes: int

    @classmethod
    def for_a_conflict(cls) -> Budget:
        """Return what is read to tell whether a side has changed some steps. Any more counts as changed."""
        return cls(256, 256 << 20)

    def spend(self, chunks: int, chunk_bytes: int) -> bool:
        """Take some chunks out of the budget. Return False, and take nothing, if they are too many."""
        if chunks > self.chunks or chunks * chunk_bytes > self.bytes:
            return False
        self.chunks, self.bytes = self.chunks - chunks, self.bytes - chunks * chunk_bytes
        return True


class Changed(NamedTuple):
    """The positions along an axis at which values have changed."""

    positions: Ints
    is_certain: bool
    """False if some are there only because their chunks were rewritten, and have not been read."""


class Comparison:
    def __init__(self, old: Version, new: Version, axes: Sequence[Pairing]) -> None:
        self.old, self.new, self.axes = old, new, axes

    @classmethod
    def by_label(cls, old: Version, new: Version) -> Comparison:
        """Pair the cells by label along each axis on which labels have moved, and by position along the others."""
        if len(old.shape) != len(new.shape):
            raise IncomparableError(f"Cannot compare /{new.path}: its shape went from {old.shape} to {new.shape}.")
        _refuse_incomparable_times(old.info, new.info)
        old = old.arranged_like(new)
        return cls(old, new, [_pairing(old, new, axis) for axis in range(len(new.shape))])

    @cached_property
    def is_alike(self) -> bool:
        """Whether equal chunks hold equal values."""
        old, new = self.old, self.new
        with reading(f"the encoding of {new.path!r}"):
            return old.has_chunks_to_compare and new.has_chunks_to_compare and _encoding(old) == _encoding(new)

    @property
    def is_in_place(self) -> bool:
        """Whether a chunk holds the same cells in both, so that comparing the two indexes finds all changes."""
        return self.is_alike and same_layout(self.old.node, self.new.node) and all(a.is_in_place for a in self.axes)

    # By rows

    def are_unchanged(self, stretches: Ints) -> Mask:
        """Say which of some distinct stretches, shaped (rank, n), are chunks that the old version has too."""
        is_same = np.zeros(stretches.shape[1], bool)
        if self.is_alike:
            twins = twins_of(self.axes, stretches)
            if (paired := (twins != NONE).all(axis=0)).any():
                ours, theirs = self.new.array.chunks, self.old.array.chunks
                _, is_same[paired] = ours.same_as(theirs, twins[:, paired], stretches[:, paired])
        return is_same

    def suspects(self) -> Iterator[Ints]:
        """Yield all the suspects, those that only one version has too, in batches that are shaped (rank, n).

        If `occupied` is not None, the vacant ones are left out.
        """
        if self.is_as_it_was:
            return self.shared_suspects()
        return self._searched([range(axis.stretches) for axis in self.axes], self.occupied)

    @property
    def is_as_it_was(self) -> bool:
        """Whether only chunks have changed, so that the two indexes give all the suspects."""
        return self.is_in_place and all(axis.is_unchanged for axis in self.axes)

    @cached_property
    def occupied(self) -> Ints | None:
        """The stretches in which either version has a chunk, if those are few and the indexes do not tell all."""
        size = math.prod(axis.stretches for axis in self.axes)
        return None if self.is_as_it_was else occupied_stretches(self.old, self.new, self.axes, size)

    def shared_suspects(self, axis: int = 0, chunks: Positions | None = None) -> Iterator[Ints]:
        """Yield the suspects that have cells in both versions. `chunks` limits them to some along one axis."""
        box = [each.shared_stretches for each in self.axes]
        if chunks is not None:
            box[axis] = chunks
        return self._suspects_in(box)

    def suspects_within(self, parts: Sequence[range]) -> Iterator[Ints]:
        """Yield the shared suspects that have cells in some ranges of new positions. A few cost no more than a few."""
        box: list[Positions] = []
        for axis, part in zip(self.axes, parts, strict=True):
            wanted, shared = range(part[0] // axis.new_chunk, part[-1] // axis.new_chunk + 1), axis.shared_stretches
            is_range = isinstance(shared, range)
            box.append(wanted[: max(len(shared) - wanted.start, 0)] if is_range else _those_among(shared, wanted))
        if not all(map(len, box)):
            return iter(())
        is_few = self.is_in_place and math.prod(map(len, box)) <= _AT_ONCE
        return self._searched(box, None) if is_few else self._suspects_in(box)

    def _suspects_in(self, box: Sequence[Positions]) -> Iterator[Ints]:
        if not self.is_in_place:
            occupied = occupied_stretches(self.old, self.new, self.axes, math.prod(map(len, box)))
            with reading(f"the fill value of {self.new.path!r}"):
                can_skip_vacant = occupied is not None and have_one_fill(self.old, self.new)
            yield from self._searched(box, occupied if can_skip_vacant else None)
            return
        comparer = self.new.dataset.connection.comparer
        for _, rows in comparer.changed_rows(index.runs_of(self.old.node), index.runs_of(self.new.node)):
            yield within(box, rows.axes)

    def _searched(self, box: Sequence[Positions], occupied: Ints | None) -> Iterator[Ints]:
        """Yield the suspects in a box: among some occupied stretches, or with None among all."""
        if occupied is None:
            require_searchable(self.new.path, box)
            batches = chunks_in(box)
        else:
            wanted = within(box, occupied)
            batches = (wanted[:, start : start + _AT_ONCE] for start in range(0, wanted.shape[1], _AT_ONCE))
        return (stretches[:, ~self.are_unchanged(stretches)] for stretches in batches)

    # By values

    def boxes(self, suspects: Ints) -> Iterator[Box]:
        """Cover suspects with boxes. After a rechunking, each old chunk is then decoded as seldom as can be."""
        weights = [axis.new_chunk / axis.old_chunk for axis in self.axes]
        return boxes_of(suspects, math.prod(self.new.chunk_shape), weights)

    def differing_along(self, axis: int, box: Box) -> Ints:
        """Read a box of new chunks, and return the positions along an axis at which a cell of both versions differs."""
        slabs = slabs_of(self.shared_cells(box), self.new.inner_shape)
        found = [positions_with(self.differing_in(slab), slab, axis) for slab in slabs]
        return np.concatenate([np.empty(0, np.int64), *found])

    def differing_in(self, slab: Box) -> Mask:
        """Read a box of new positions that both versions have, and say which of its cells differ."""
        old, new = self.read_both(slab)
        with reading(f"the values of {self.new.path!r}"):
            return differences.differing(old.decoded(), new.decoded()).reshape([*map(len, slab)])

    def read_both(self, slab: Box) -> tuple[Block, Block]:
        """Read a box of new positions, and the old version's cells that are paired with them."""
        earlier = [pairing.old_of(along) for pairing, along in zip(self.axes, slab, strict=True)]
        return self.old.read(earlier), self.new.read(slab)

    def changed_along(self, axis: int, among: Ints | None = None, budget: Budget | None = None) -> Changed:
        """Find the new positions along an axis, of all or `among` some, at which a cell of both versions differs.

        A suspect that cannot be read, or is over the budget, counts as changed throughout.
        """
        pairing = self.axes[axis]
        wanted = np.arange(pairing.new_length) if among is None else among
        wanted = wanted[pairing.old_of(wanted) != NONE]
        is_open = np.zeros(pairing.new_length, bool)
        is_open[wanted] = True
        is_certain = True
        for suspects in self.shared_suspects(axis, np.unique(wanted // pairing.new_chunk)):
            is_forbidden = self.new.array.chunks.are_forbidden(suspects) if self.new.has_chunks_to_compare else None
            if is_forbidden is not None and is_forbidden.any():
                is_open[self._positions(axis, np.unique(suspects[axis, is_forbidden]))] = is_certain = False
                suspects = suspects[:, ~is_forbidden]
            for box in self.boxes(suspects):
                is_certain &= self._close_changed(axis, box, is_open, budget)
        return Changed(wanted[~is_open[wanted]], is_certain)

    def _close_changed(self, axis: int, box: Box, is_open: Mask, budget: Budget | None) -> bool:
        """Clear the flags of the positions that have changed in a box. Return False if some of it went unread.

        One changed cell is enough for a position, so chunks that have no open position left are skipped.
        """
        positions = self._positions(axis, box[axis])
        chunks = np.unique(positions[is_open[positions]] // self.axes[axis].new_chunk)
        box = [*box[:axis], chunks, *box[axis + 1 :]]
        count = math.prod(map(len, box))
        if not count:
            return True
        if budget is None or budget.spend(count, self.new.chunk_bytes):
            try:
                is_open[self.differing_along(axis, box)] = False
                return True
            except TxstoreError as error:
                if not is_unreadable(error):
                    raise
            if len(chunks) > 1:  # only some of them may be to blame
                halves = ([*box[:axis], half, *box[axis + 1 :]] for half in np.array_split(chunks, 2))
                return all([self._close_changed(axis, half, is_open, budget) for half in halves])  # noqa: C419
        is_open[self._positions(axis, chunks)] = False
        return False

    def _positions(self, axis: int, chunks: Ints) -> Ints:
        return spread(chunks, self.axes[axis].new_chunk, self.axes[axis].new_length)

    def shared_cells(self, box: Box) -> Box:
        """Return the new positions, in a box of new chunks, of the cells that both versions have."""
        cells = [self._positions(axis, chunks) for axis, chunks in enumerate(box)]
        return [along[pairing.old_of(along) != NONE] for pairing, along in zip(self.axes, cells, strict=True)]


def twins_of(axes: Sequence[Pairing], stretches: Ints) -> Ints:
    """Return the coordinates of each stretch's twin. One that has none has NONE on some axis."""
    twins = [axis.twins(along) for axis, along in zip(axes, stretches, strict=True)]
    return np.array(twins, np.int64).reshape(stretches.shape)


def require_searchable(path: str, box: Sequence[Positions]) -> None:
    """Refuse to go through a box that has too many chunks."""
    if (total := math.prod(map(len, box))) > limits.COMPARED_CHUNKS:
        raise TooMuchError(
            f"Cannot compare /{path}: its shape or encoding has changed, and its grid of {total:,} chunks is over the "
            f"limit of {limits.COMPARED_CHUNKS:,}. Open both versions, and compare a part."
        )


def within(box: Sequence[Positions], chunks: Ints) -> Ints:
    """Return those of some chunks, shaped (rank, n), that lie in a box."""
    is_wanted = np.ones(chunks.shape[1], bool)
    for column, wanted in zip(chunks, box, strict=True):
        is_wanted &= _are_among(column, wanted)
    return chunks[:, is_wanted]


def _those_among(numbers: Positions, wanted: Positions) -> Ints:
    column = np.asarray(numbers)
    return column[_are_among(column, wanted)]


def _are_among(numbers: Ints, wanted: Positions) -> Mask:
    if isinstance(wanted, range):
        return (numbers >= wanted.start) & (numbers < wanted.stop)
    return np.isin(numbers, wanted)


def _pairing(old: Version, new: Version, axis: int) -> Pairing:
    """Pair cells by label where labels have moved, as after an insert, a trim or a flip, or else by position."""
    chunks = old.chunk_shape[axis], new.chunk_shape[axis]
    by_position = Pairing(old.shape[axis], new.shape[axis], *chunks)
    if not old.may_have_other_labels(new, axis):
        return by_position
    numbers = [old.numbers_along(axis), new.numbers_along(axis)]
    try:
        before, after = comparable(numbers)
    except IncomparableError:
        return by_position  # they have other units now
    if not (before.are_unique and after.are_unique):
        return by_position
    by_label = LabelPairing(before, after, *chunks)
    return by_position if by_label.is_in_place else by_label


def _refuse_incomparable_times(old: ArrayInfo, new: ArrayInfo) -> None:
    """Refuse versions whose numbers stand for other times, where there is no telling by how much."""
    sides = (old, new)
    have_dates = [side.dtype.kind == "M" or is_time(side.meaning.get("units")) for side in sides]
    are_understood = [side.dtype.kind == "M" or side.time_units is not None for side in sides]
    if not any(have_dates) or all(have_dates + are_understood):
        return
    before, after = (
        f"{side.meaning['units']!r} in the {side.calendar} calendar" if has_dates and side.meaning else str(side.dtype)
        for side, has_dates in zip(sides, have_dates, strict=True)
    )
    if before != after:
        raise IncomparableError(
            f"Cannot compare /{new.path}: it went from {before} to {after}, and one cannot be converted to the other. "
            "Open both versions, and compare them as you read them."
        )


def _encoding(side: Version) -> dict[str, Any]:
    """Return what must be equal for equal chunks to hold equal values. Units count only if they are those of time."""
    return encoding_of(side.info) | ({} if side.info.time_units else {"units": None})
