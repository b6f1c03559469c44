"""Gets data into the arrays of a plan. Whole chunks go as they are, and only the rest is decoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._arrays.source import ChunkSource
from txstore._dataset.array import Array
from txstore._errors import Message, Option, TxstoreError, VirtualAccessError
from txstore._format.rows import Ints, Mask, sort_keys
from txstore._ingest.blocks import BlockWriter, Compared, Misfits
from txstore._ingest.gatherer import Gatherer
from txstore._ingest.plan import Fill, Target
from txstore._ingest.reader import PartReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, Rounding
from txstore._model.encoding import why_not_placeable
from txstore._model.part import Variable, is_dask_array
from txstore._model.route import Route, Selection, selection, take
from txstore._model.values import Values
from txstore._runtime import Progress, no_progress

if TYPE_CHECKING:
    from txstore._api.session import Session

LazyWrite = tuple[BlockWriter, Any]
"""A Dask array, which has the elements of its writer's route."""
Compute = Callable[["Session", Sequence[LazyWrite]], Misfits]
"""Writes Dask arrays at once. No two may share a stored chunk."""

_NOT_LINED_UP = "some of the new chunks do not line up with its own"
_SHIFTED = "new steps fall inside its chunks, or shift them by a part of one"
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


class Filler:
    def __init__(
        self,
        session: Session,
        reader: PartReader,
        request: Request,
        progress: Progress = no_progress,
        compute: Compute | None = None,
    ) -> None:
        self.request = request
        self.copied: dict[str, Copied] = {}
        self.has_written = False
        self._session, self._reader, self._progress, self._compute = session, reader, progress, compute
        self._open: dict[str, Gatherer] = {}
        self._rearranged: set[str] = set()
        self._written: dict[int, Target] = {}
        """The new coordinates that have been filled, by the digest of their values."""
        self._incomplete: dict[str, SessionDataset] = {}
        """The arrays whose stored values a dry run has only counted, each with where those still are."""

    def keep(self, target: Target, before: SessionDataset) -> None:
        """Bring an array's stored values to their new places. `before` has it as it was."""
        self.copied.pop(target.path, None)  # what was counted for an encoding that did not hold
        if target.old is None or target.kept is None:
            return
        if target.starts_empty:
            self._rearranged.add(target.path)
            for route in target.lasting():
                self._rewrite(target, before, route, Rounding.NOISE)
            return
        displaced = target.displaced()
        for emptied, _ in displaced if target.old.has_regular_chunks else ():
            self._rearranged.add(target.path)
            self._empty(target, emptied)
        chunk_shape = target.new.grid.chunk_shape
        for _, route in displaced:
            for piece in (
                route.cut_at_ragged_ends(chunk_shape, target.new.shape) if chunk_shape and route.size else [route]
            ):
                self._move(target, before, piece)

    def fill(self, fills: Sequence[tuple[Target, Fill]]) -> Misfits:
        """Carry out fills. Return the arrays that have a fallback and need it. Any other misfit raises."""
        fills = [each for target, fill in fills for each in self._comparable(target, fill) if fill.route.size]
        self._reader.stage(fill.variable for _, fill in fills if fill.known is not None or fill.chunks == "copied")
        misfits: Misfits = set()
        to_place: dict[Variable, list[Route]] = {}
        to_copy: list[tuple[Target, Fill]] = []
        lazy = []
        for target, fill in fills:
            variable = fill.variable
            if variable.has_chunks:
                for piece in _pieces(target, fill):
                    placed, copied = self._divide(target, piece)
                    to_place.setdefault(variable, []).extend(placed)
                    to_copy += ((target, each) for each in copied)
            elif is_dask_array(variable.values):
                lazy.append((_writer(target, fill), take(variable.values, selection(fill.route.taken))))
            elif (twin := self._twin(target, variable)) is not None:
                for taken, put, _ in Route.whole(target.new.grid.counts).points():
                    self._gatherer(target).stored.chunks_to_change.copy_from(
                        self._gatherer(twin).stored.chunks, taken, put
                    )
            elif target.path not in misfits and self._may_write(target, fill):
                misfits |= self._write(target, _writer(target, fill), variable.read)

        self._reader.stage(fill.variable for _, fill in to_copy)
        for done, (target, fill) in enumerate(to_copy, 1):
            if target.path not in misfits:
                misfits |= self._write(target, _writer(target, fill), self._reader.staged(fill.variable).read)
            self._progress("Copying data", done, len(to_copy))
        for gatherer in self._open.values():
            gatherer.flush()
        self.has_written |= any(to_place.values()) or any(each.has_written for each in self._open.values())
        self._open.clear()
        self._reader.place(
            {each: routes for each, routes in to_place.items() if routes and each.info.path not in misfits}
        )
        for writes in _in_rounds(lazy):
            assert self._compute is not None
            misfits |= self._compute(self._session, writes)
        return misfits

    # Stored values

    def _move(self, target: Target, before: SessionDataset, route: Route) -> None:
        assert target.old is not None
        old, whole, chunk_shape = before.open(target.old), route.each_step(False), target.new.grid.chunk_shape
        if route.size and chunk_shape and target.new.has_regular_chunks and not target.is_labels:
            whole = route.whole_chunks(chunk_shape, target.new.shape)
            for box, _ in route.boxes(whole):
                in_chunks = box.in_chunks(chunk_shape)
                if _is_sparse(old.chunks, in_chunks):  # so nothing will replace what is at most of the new places
                    self._empty(target, Route(in_chunks.put, in_chunks.put))
                for taken, put in _existing_on(in_chunks, old.chunks):
                    self._gatherer(target).stored.chunks_to_change.copy_from(old.chunks, taken, put)
        for box, _ in route.boxes(~whole):
            self._rewrite(target, before, box, Rounding.NONE)

    def _empty(self, target: Target, box: Route) -> None:
        chunks = self._gatherer(target).stored.chunks_to_change
        for _, put in _existing_on(box, chunks):
            chunks.delete(put)

    def _rewrite(self, target: Target, before: SessionDataset, route: Route, rounding: Rounding) -> None:
        assert target.old is not None
        if route.size and self._may_copy(target, route, _SHIFTED):
            old = before.open(target.old)
            self._write(target, BlockWriter(Converter(old.info, target.new, rounding), route), old.read)
        elif route.size:
            self._incomplete[target.path] = before

    def _comparable(self, target: Target, fill: Fill) -> list[tuple[Target, Fill]]:
        """Return a fill as it is, unless a dry run has only counted the stored values that it is to be compared with.

        Steps that must be equal are then compared with the array as it was. Those that may replace count as new.
        """
        if fill.known is None or target.path not in self._incomplete:
            return [(target, fill)]
        if fill.refusal is None:
            return [(target, replace(fill, known=None))]
        assert target.old is not None and target.kept is not None
        as_it_was = Target(target.old, target.old, Route.whole(target.old.shape))
        known = (box.before(target.kept) for box, _ in fill.route.boxes(fill.known))
        checks = [(as_it_was, replace(fill, route=route, known=route.each_step(True))) for route in known]
        Filler(self._incomplete[target.path].session, self._reader, self.request).fill(checks)
        return [(target, replace(fill, route=route, known=None)) for route, _ in fill.route.boxes(~fill.known)]

    # Values

    def _gatherer(self, target: Target) -> Gatherer:
        if target.path not in self._open:
            wish = target.fills[0].variable.wish if target.fills else None
            array = SessionDataset(self._session).open(target.new, keep_empty=bool(wish and wish.keep_empty))
            self._open[target.path] = Gatherer(array)
        return self._open[target.path]

    def _twin(self, target: Target, variable: Variable) -> Target | None:
        """Return a new coordinate with the same values, whose chunks it can share, as the groups of GRIB do."""
        is_whole = target.is_created and variable.info.shape == target.new.shape and not target.fills[0].route.listed
        if variable.digest is None or variable.role != "coordinate" or not is_whole:
            return None
        first = self._written.setdefault(variable.digest, target)
        return first if first.path != target.path and why_not_placeable(first.new, target.new) is None else None

    def _write(self, target: Target, writer: BlockWriter, read: Callable[[Selection], Values]) -> Misfits:
        for spans in writer.route.slabs(target.new):
            if misfits := writer.write(self._gatherer(target), spans, read(selection(writer.route.part(spans).taken))):
                return misfits
        return set()

    def _may_write(self, target: Target, fill: Fill) -> bool:
        """Count the new steps of values that were meant to be references, as `_may_copy` does."""
        if (reason := fill.variable.why_copied) is None:
            return True
        is_new = fill.route.each_step(True) if fill.known is None else ~fill.known
        return all([self._may_copy(target, route, reason) for route, _ in fill.route.boxes(is_new)])  # noqa: C419

    def _may_copy(self, target: Target, route: Route, reason: str) -> bool:
        """Count what is about to be copied, and refuse it if nothing may be. Return False if it is only counted."""
        if target.is_labels:
            return True
        reason = target.why_recoded or reason
        if self.request.copy == "never":
            raise TxstoreError(
                Message(
                    f"Some of {target.path!r} cannot be referenced, since {reason}. Leave out ",
                    Option("copy", "never"),
                    ".",
                )
            )
        self.copied.setdefault(target.path, Copied(reason)).bytes += route.size * target.new.dtype.itemsize
        return not self.request.dry_run

    # Chunks

    def _divide(self, target: Target, fill: Fill) -> tuple[list[Route], list[Fill]]:
        """Return the routes of the chunks to place, whose old places it empties, and the fills of what to copy."""
        route, array = fill.route, target.new
        if fill.chunks == "added":
            return [Route.whole(fill.variable.info.grid.counts)], []
        chunk_shape = array.grid.chunk_shape or ()
        obstacle = self._why_not_placeable(target, fill.variable)
        whole = route.each_step(False)
        if obstacle is None and fill.chunks != "copied":
            whole = route.whole_chunks(chunk_shape, array.shape)
        wanted = route.each_step(True)
        if fill.known is not None:
            is_settled, is_mixed = self._compare(target, fill, whole)
            wanted = ~is_settled
            if is_mixed.any() and whole.any():
                whole &= ~route.sharing_chunks(is_mixed, chunk_shape)

        if fill.chunks == "placed" and (wanted & ~whole).any():
            cause = f"{obstacle}, so it would be misread" if obstacle else _why_not_aligned(route, array)
            raise TxstoreError(Message(f"Cannot add to {target.path!r}: {cause}. ", _LOAD_INSTEAD))
        reason = "that was asked for" if self.request.copy == "all" else obstacle or _NOT_LINED_UP
        # Where there may be gaps, only a second look, as the values are written, says which of them are wanted.
        known = fill.known if fill.gaps and fill.refusal else None
        copied = [
            replace(fill, route=box, known=None if known is None else known[steps])
            for box, steps in route.boxes(wanted & ~whole)
            if self._may_copy(target, box, reason)
        ]

        if (is_placed := wanted & whole).any() and not is_placed.all():
            is_placed = whole & route.sharing_chunks(wanted, chunk_shape)
        placed = [box.in_chunks(chunk_shape) for box, _ in route.boxes(is_placed)]
        if target.old is not None and target.kept is not None:  # where the new data has no chunk, the old one must go
            occupied = (array if target.path in self._rearranged else target.old).grid.counts
            for chunks in placed:
                self._delete(target, chunks.within(occupied))
        return placed, copied

    def _why_not_placeable(self, target: Target, variable: Variable) -> str | None:
        """An array that allows gaps has a fill value for those. That of a variable with no absent chunk is idle."""
        obstacle = why_not_placeable(target.new, variable.info)
        is_only_the_fill = obstacle and not why_not_placeable(target.new, variable.info, has_every_chunk=True)
        return None if is_only_the_fill and target.allows_gaps and self._reader.has_every_chunk(variable) else obstacle

    def _compare(self, target: Target, fill: Fill, whole: Mask) -> Compared:
        """Hold a fill's known steps against the stored ones. Those in the same chunks need not be read."""
        assert fill.known is not None
        route, staged = fill.route, self._reader.staged(fill.variable)
        alike, identical = self._same_chunks(target, route, staged, whole & fill.known)
        # A file that we may not look at may have been rewritten, so to replace its steps is to refer to it anew.
        found = Compared(identical if fill.refusal is None or fill.mends else alike, route.each_step(False))

        for box, steps in route.boxes(fill.known & ~alike):
            writer = _writer(target, replace(fill, route=box, known=box.each_step(True)))
            is_settled, is_mixed = box.each_step(True), box.each_step(False)
            for spans in box.slabs(target.new):
                try:
                    block = staged.read(selection(box.part(spans).taken))
                except VirtualAccessError as error:
                    if fill.refusal is None:
                        return found
                    raise writer.cannot_compare(error) from error
                in_slab = writer.compare(self._gatherer(target), spans, block)
                is_settled[box.steps_of(spans)] &= in_slab.is_settled
                is_mixed[box.steps_of(spans)] |= in_slab.is_mixed
            found.is_settled[steps], found.is_mixed[steps] = is_settled, is_mixed
        return found

    def _same_chunks(self, target: Target, route: Route, staged: Array, candidates: Mask) -> tuple[Mask, Mask]:
        """Say of each candidate step what `ChunkSource.same_as` says of all its chunks. They must go whole."""
        alike, identical = route.each_step(False), route.each_step(False)
        if candidates.any():
            gatherer, chunk_shape = self._gatherer(target), target.new.grid.chunk_shape or ()
            gatherer.flush()
            for box, steps in route.boxes(route.sharing_chunks(candidates, chunk_shape)):
                in_chunks = box.in_chunks(chunk_shape)
                by_chunk = in_chunks.each_step(True), in_chunks.each_step(True)
                for taken, put, chunk_steps in in_chunks.points():
                    verdicts = gatherer.stored.chunks.same_as(staged.chunks, taken, put)
                    for flags, is_same in zip(by_chunk, verdicts, strict=True):
                        flags[tuple(chunk_steps[:, ~is_same])] = False
                alike[steps], identical[steps] = (flags[box.chunk_of_each_step(chunk_shape)] for flags in by_chunk)
        return alike & candidates, identical & candidates

    def _delete(self, target: Target, chunks: Route) -> None:
        for _, put, _ in chunks.points():
            self._gatherer(target).stored.chunks_to_change.delete(put)


def _in_rounds(writes: Sequence[LazyWrite]) -> list[list[LazyWrite]]:
    """Put a write in a later round than any before it that shares a chunk, or they would lose each other's part."""
    rounds: list[list[LazyWrite]] = []
    earlier: dict[str, list[tuple[int, list[Ints]]]] = {}
    for writer, data in writes:
        array = writer.converter.stored
        chunks = [np.unique(array.grid.chunks_at(axis, np.asarray(put))) for axis, put in enumerate(writer.route.put)]
        others = earlier.setdefault(array.path, [])
        sharing = (
            at for at, theirs in others if all(np.isin(*pair).any() for pair in zip(chunks, theirs, strict=True))
        )
        number = max(sharing, default=-1) + 1
        if number == len(rounds):
            rounds.append([])
        rounds[number].append((writer, data))
        others.append((number, chunks))
    return rounds


def _is_sparse(chunks: ChunkSource, route: Route) -> bool:
    """Say whether it is quicker to go through the chunks that exist than through a route."""
    return chunks.count_at_most() < route.size


def _existing_on(route: Route, chunks: ChunkSource) -> Iterator[tuple[Ints, Ints]]:
    """Yield the places, before and after, of the chunks that a route takes. Sparse ones come without the absent."""
    if not _is_sparse(chunks, route):
        yield from ((taken, put) for taken, put, _ in route.points())
        return
    for existing in chunks.existing():
        is_taken, put = route.follow(existing.T)
        if is_taken.any():
            order = np.argsort(sort_keys(put.T)[0])
            yield existing[:, is_taken][:, order], put.T[:, order]


def _pieces(target: Target, fill: Fill) -> list[Fill]:
    """Cut a tile's fill, so that its whole chunks can be placed though those at its edges cannot."""
    chunk_shape = target.new.grid.chunk_shape
    if fill.chunks != "placed or copied" or chunk_shape is None or chunk_shape != fill.variable.info.grid.chunk_shape:
        return [fill]
    routes = fill.route.cut_at_ragged_ends(chunk_shape, target.new.shape)
    return [fill] if len(routes) == 1 else [replace(fill, route=route) for route in routes]


def _writer(target: Target, fill: Fill) -> BlockWriter:
    variable, array, wish = fill.variable, target.new, fill.variable.wish
    rounding = variable.rounding_in(array) if fill.rounding is None else fill.rounding
    may_misfit = target.fallback is not None
    converter = Converter(variable.info, array, rounding)
    writer = BlockWriter(converter, fill.route, fill.known, fill.refusal, fill.mends, may_misfit, gaps=fill.gaps)
    if wish is None:
        return writer
    # Whether floats hold times exactly is for the library that will read them to say.
    reads_back = wish.reads_back if may_misfit and array.dtype.kind == "f" else None
    converter = Converter(variable.info, array, Rounding.NOISE if reads_back else rounding, wish.ordered_masks)
    return replace(writer, converter=converter, is_hint=may_misfit, keep_empty=wish.keep_empty, reads_back=reads_back)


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
