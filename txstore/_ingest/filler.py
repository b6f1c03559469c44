"""Carries out fills and moves. Whole chunks go as they are, and only the rest is decoded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from txstore._api.door import SessionDataset
from txstore._dataset.array import Array
from txstore._errors import Message, Option, TxstoreError, VirtualAccessError
from txstore._format.keys import Coords
from txstore._format.rows import Mask
from txstore._ingest.blocks import BlockWriter, Gatherer, Misfits
from txstore._ingest.incoming import Incoming, IncomingChunks, IncomingValues, is_dask_array
from txstore._ingest.placement import place
from txstore._ingest.plan import Fill, Move
from txstore._ingest.reader import IncomingReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, Rounding
from txstore._model.encoding import why_not_placeable
from txstore._model.route import Route, Selection, selection
from txstore._model.values import Values
from txstore._runtime import Progress

if TYPE_CHECKING:
    from txstore._api.session import Session

_NOT_LINED_UP = "some of the new chunks do not line up with its own"
_LOAD_INSTEAD = Message(
    "Load this variable in xarray and write its values with to_store, write with ",
    Option("along"),
    ", which copies what it must, or keep it in a group of its own.",
)


@dataclass
class Copied:
    """What had to be decoded and stored anew in one array, and the first reason why."""

    reason: str
    bytes: int = 0


@dataclass
class Filler:
    """`arrays` describes the stored arrays, once they have their new shapes. `grids` has their old chunk grids."""

    session: Session
    incoming: Incoming
    reader: IncomingReader
    arrays: Callable[[str], ArrayInfo]
    grids: Mapping[str, Coords]
    request: Request
    labels: Collection[str]
    """The arrays that are meant to be stored by value, so that nothing in them counts as copied."""
    progress: Progress
    copied: dict[str, Copied] = field(default_factory=dict)
    _targets: dict[str, Gatherer] = field(default_factory=dict)
    _moved: set[str] = field(default_factory=set)

    def move(self, move: Move, before: Array) -> None:
        """`before` is the array in a copy of the session from before any change."""
        target, route, axis = self._target(move.path), move.route, move.route.axis
        stored, whole = target.stored, route.each_step(False)
        assert axis is not None
        self._moved.add(move.path)
        if stored.info.has_regular_chunks and (chunk_shape := stored.info.grid.chunk_shape):
            grid = self.grids[move.path]
            emptied = np.arange(move.first, grid[axis])
            self._delete(stored, Route.by_steps(grid, axis, emptied, emptied))
            whole = route.whole_chunks(chunk_shape, stored.info.shape) if route.size and not move.by_value else whole
            for taken, put, _ in route.steps(whole).in_chunks(chunk_shape).points() if whole.any() else ():
                stored.chunks_to_change.copy_from(before.chunks, taken, put)
        if not whole.all():
            route = route.steps(~whole)
            if self._may_copy(stored.info, route, "new labels fall inside its chunks, or shift them by a part of one"):
                self._write(BlockWriter(Converter(stored.info, stored.info, Rounding.NONE), route), target, before.read)

    def fill(self, fills: Sequence[Fill], hints: set[str]) -> Misfits:
        """`hints` are the arrays whose encodings may be widened. Of those, misfits are reported and not refused."""
        misfits: Misfits = set()
        lazy = []
        to_place: dict[IncomingChunks, Route] = {}
        fills = [fill for fill in fills if fill.route.size]
        self.reader.prepare([fill.array for fill in fills if fill.known is not None or fill.chunks == "copied"])
        copies = []
        for fill in fills:
            if isinstance(array := fill.array, IncomingChunks):
                placed, copied = self._divide(fill, array)
                if placed is not None:
                    to_place[array] = placed
                if copied is not None:
                    copies.append((array, replace(fill, route=copied, known=None)))
            elif is_dask_array(array.data):
                lazy.append((self._writer(fill, fill.path in hints), array.data[selection(fill.route.taken)]))
            elif self._may_write(fill, array):
                target = self._target(fill.path, array.keep_empty)
                misfits.update(self._write(self._writer(fill, fill.path in hints), target, _reading(array)))

        self.reader.prepare([array for array, _ in copies])
        for done, (array, fill) in enumerate(copies, 1):
            misfits.update(self._write(self._writer(fill), self._target(fill.path), self.reader.staged(array).read))
            self.progress("Copying data", done, len(copies))
        self.flush()
        place(self.session, self.incoming.batches(to_place), lambda array: array.info.path)
        if lazy:
            misfits.update(self.incoming.compute(self.session, lazy))
        return misfits

    def flush(self) -> None:
        for target in self._targets.values():
            target.flush()
        self._targets.clear()

    def _target(self, path: str, keep_empty: bool = False) -> Gatherer:
        if path not in self._targets:
            self._targets[path] = Gatherer(SessionDataset(self.session).open(self.arrays(path), keep_empty=keep_empty))
        return self._targets[path]

    def _writer(self, fill: Fill, is_hint: bool = False) -> BlockWriter:
        array, stored = fill.array, self.arrays(fill.path)
        rounding = array.rounding_in(stored) if fill.rounding is None else fill.rounding
        keep_empty, reads_back, masks = (
            (array.keep_empty, array.reads_back, array.ordered_masks)
            if isinstance(array, IncomingValues)
            else (False, None, ())
        )
        reads_back = reads_back if is_hint and stored.dtype.kind == "f" else None
        converter = Converter(array.info, stored, Rounding.NOISE if reads_back else rounding, masks)
        return BlockWriter(converter, fill.route, fill.known, fill.refusal, fill.mends, is_hint, keep_empty, reads_back)

    def _write(self, writer: BlockWriter, target: Gatherer, read: Callable[[Selection], Values]) -> Misfits:
        for spans in writer.route.slabs(target.stored.info):
            if misfits := writer.write(target, spans, read(selection(writer.route.part(spans).taken))):
                return misfits
        return set()

    def _divide(self, fill: Fill, array: IncomingChunks) -> tuple[Route | None, Route | None]:
        """The chunks to place, whose old places it empties, and the elements to copy."""
        route = fill.route
        # A new array was made for these chunks, whatever their grid.
        if fill.path not in self.grids and route.axis is None and fill.chunks != "copied":
            return Route.whole(array.info.metadata.grid_shape or ()), None  # type: ignore[union-attr]
        stored = self._target(fill.path).stored
        chunk_shape = stored.info.grid.chunk_shape or ()
        obstacle = why_not_placeable(stored.info, array.info)
        whole = route.each_step(False)
        if obstacle is None and fill.chunks != "copied":
            whole = route.whole_chunks(chunk_shape, stored.info.shape)
        wanted = route.each_step(True) if fill.known is None else ~self._equal_steps(fill, array, whole)

        placed = copied = None
        if (wanted & ~whole).any():
            if fill.chunks == "placed":
                cause = f"{obstacle}, so it would be misread" if obstacle else _why_not_aligned(route, stored.info)
                raise TxstoreError(Message(f"Cannot add to {fill.path!r}: {cause}. ", _LOAD_INSTEAD))
            reason = "that was asked for" if fill.chunks == "copied" else obstacle
            if self._may_copy(stored.info, route.steps(wanted & ~whole), reason or _NOT_LINED_UP):
                copied = route.steps(wanted & ~whole)
        if (wanted & whole).any():
            placed = route.steps(whole & route.sharing_chunks(wanted, chunk_shape)).in_chunks(chunk_shape)
            if fill.path in self.grids:  # where the new data has no chunk, the old one must go
                self._delete(stored, placed.within(self._occupied(stored)))
        return placed, copied

    def _occupied(self, stored: Array) -> Coords:
        """The grid in which an array may have chunks: its old one, unless they have been moved."""
        path = stored.info.path
        return (stored.metadata.grid_shape or ()) if path in self._moved else self.grids[path]

    def _equal_steps(self, fill: Fill, array: IncomingChunks, whole: Mask) -> Mask:
        """Chunks that are the same bytes, or the same range of one file, need not be read."""
        assert fill.known is not None
        route, target, staged = fill.route, self._target(fill.path), self.reader.staged(array)
        alike, identical = self._same_chunks(fill, array, whole)
        # A file that we may not look at may have been rewritten, so to replace its steps is to refer to it anew.
        equal = identical if fill.refusal is None or fill.mends else alike
        if not (doubtful := fill.known & ~alike).any():
            return equal

        writer = self._writer(replace(fill, route=route.steps(doubtful), known=doubtful[doubtful]))
        are_equal = writer.route.each_step(True)
        for spans in writer.route.slabs(target.stored.info):
            try:
                block = staged.read(selection(writer.route.part(spans).taken))
            except VirtualAccessError as error:
                if fill.refusal is None:
                    return equal
                raise writer.cannot_compare(error) from error
            are_equal[writer.route.step_span(spans)] &= writer.equal_steps(target, spans, block)
        equal[doubtful] = are_equal
        return equal

    def _same_chunks(self, fill: Fill, array: IncomingChunks, whole: Mask) -> tuple[Mask, Mask]:
        """For each step, what `ArrayChunks.same_as` says of all its chunks."""
        assert fill.known is not None
        route, target, staged = fill.route, self._target(fill.path), self.reader.staged(array)
        same = np.stack([route.each_step(False)] * 2)
        if (candidates := whole & fill.known).any() and (
            chunk_shape := target.stored.info.grid.chunk_shape
        ) is not None:
            target.flush()
            candidates = route.sharing_chunks(candidates, chunk_shape)
            in_chunks = route.steps(candidates).in_chunks(chunk_shape)
            by_chunk = np.stack([in_chunks.each_step(True)] * 2)
            for taken, put, steps in in_chunks.points():
                verdicts = target.stored.chunks.same_as(staged.chunks, taken, put)
                for line, is_same in zip(by_chunk, verdicts, strict=True):
                    line[steps[~is_same]] = False
            same[:, candidates] = by_chunk[:, route.steps(candidates).chunk_of_each_step(chunk_shape)]
        return same[0] & fill.known, same[1] & fill.known

    def _delete(self, stored: Array, chunks: Route) -> None:
        for _, put, _ in chunks.points():
            stored.chunks_to_change.delete(put)

    def _may_write(self, fill: Fill, array: IncomingValues) -> bool:
        is_new = fill.route.each_step(True) if fill.known is None else ~fill.known
        if array.why_copied is None or not is_new.any():
            return True
        return self._may_copy(self.arrays(fill.path), fill.route.steps(is_new), array.why_copied)

    def _may_copy(self, stored: ArrayInfo, route: Route, reason: str) -> bool:
        """Count what is about to be copied. False if it is only to be counted."""
        if stored.path in self.labels:
            return True
        if self.request.copy == "never":
            raise TxstoreError(
                Message(
                    f"Some of {stored.path!r} cannot be referenced, since {reason}. Leave out ",
                    Option("copy", "never"),
                    ".",
                )
            )
        self.copied.setdefault(stored.path, Copied(reason)).bytes += route.size * stored.dtype.itemsize
        return not self.request.dry_run


def _reading(array: IncomingValues) -> Callable[[Selection], Values]:
    return lambda chosen: np.asarray(array.data[(*chosen, ...)])


def _why_not_aligned(route: Route, stored: ArrayInfo) -> str:
    axes = zip(stored.dimensions, route.put, stored.grid.chunk_shape or (), stored.shape, strict=True)
    name, put, chunk = next(
        (name, put, chunk)
        for name, put, chunk, length in axes
        if put[0] % chunk or ((put[-1] + 1) % chunk and put[-1] + 1 != length)
    )
    return (
        f"the new chunks would cover {put[0]}:{put[-1] + 1} of {name!r}, which begins or ends in a partial chunk, "
        f"not at a chunk boundary (chunks are {chunk} long)"
    )
