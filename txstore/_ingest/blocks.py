"""Writes blocks of values into an array: encoded, checked, and left alone where they are stored already."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from txstore._dataset.array import Array
from txstore._errors import CorruptionError, Message, Option, TxstoreError, VirtualAccessError, VirtualSourceError
from txstore._format.rows import Mask
from txstore._ingest.codec_checks import check_codecs, through_codecs
from txstore._ingest.gatherer import Gatherer
from txstore._ingest.plan import GapRule, Refusal
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differing_numbers
from txstore._model.gaps import gaps_in, steps_share_chunks
from txstore._model.route import Route
from txstore._model.values import Values

Misfits = set[str]
"""The paths of the arrays whose encoding did not hold, and that have a wider one to fall back on."""


class Compared(NamedTuple):
    """What is found for each step of a block, held against what is stored."""

    is_settled: Mask
    """Whether it brings nothing that is to be written."""
    is_mixed: Mask
    """Whether it differs from stored values that are to stay. Only in an array with gaps can that be."""


@dataclass(frozen=True)
class BlockWriter:
    """The part of a `Fill` that travels to Dask's workers. A block holds the elements of some spans of the route."""

    converter: Converter
    route: Route
    known: Mask | None = None
    refusal: Refusal | None = None
    mends: bool = False
    may_misfit: bool = False
    """Whether values that the encoding cannot hold are reported rather than refused."""
    is_hint: bool = False
    """Whether the encoding only came along with the values, so that even its codecs must not round them."""
    keep_empty: bool = False
    reads_back: Callable[[Values, Values, ArrayInfo], bool] | None = None
    gaps: GapRule | None = None

    def write(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Misfits:
        """Write the steps of a block that are not stored already."""
        array, route = self.converter.stored, self.route.part(spans)
        is_settled, is_mixed = self.compare(target, spans, block)
        plain, mixed = route.boxes(~is_settled & ~is_mixed), route.boxes(~is_settled & is_mixed)
        for box, steps in itertools.chain(plain, mixed):
            values = route.block_of(block, steps)
            try:
                numbers = self.converter(values)
                check_codecs(target.stored, numbers, exactly=self.is_hint)
            except MisfitError:
                if self.may_misfit:
                    return {array.path}
                raise
            if self.reads_back and not self.reads_back(values, numbers, array):
                return {array.path}
            if is_mixed[steps].any():
                old = target.read(box)
                numbers = np.where(self._gaps(old), numbers, old)
            target.write(box, numbers)
        return set()

    def compare(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Compared:
        """Hold a block against the steps that are known. Raises if one differs that must not."""
        route = self.route.part(spans)
        found = Compared(route.each_step(False), route.each_step(False))
        for box, steps in () if self.known is None else route.boxes(self.known[self.route.steps_of(spans)]):
            if (old := self._stored_numbers(target, box)) is None:
                continue
            new = route.block_of(block, steps)
            is_wanted = collides = differs = self._differing(target.stored, old, new)
            if self.gaps and self.refusal is not None and differs.any():
                is_gap = self._gaps(old)
                is_wanted = differs & is_gap
                collides = differs & ~is_gap & ~gaps_in(new, self.converter.incoming, self.gaps.axes)
                if self.gaps.guard:
                    _refuse_any(self.gaps.guard, box, is_wanted)
                    is_wanted = np.zeros_like(is_wanted)
                found.is_mixed[steps] = box.any_in_step(differs & ~is_wanted)
            if self.refusal:
                _refuse_any(self.refusal, box, collides)
            found.is_settled[steps] = ~box.any_in_step(is_wanted)
        return found

    def _gaps(self, old: Values) -> Mask:
        """Say which stored steps are gaps. Unless those may be hidden, a step with a chunk is always data."""
        assert self.gaps is not None
        array, axes = self.converter.stored, self.gaps.axes
        return gaps_in(old, array, axes) & (self.gaps.are_hidden or steps_share_chunks(array, axes))

    def _stored_numbers(self, target: Gatherer, route: Route) -> Values | None:
        """Read what is stored. Return None if it is unreadable and may be written again, which mends it."""
        try:
            return target.read(route)
        except CorruptionError:
            if self.refusal is None:
                return None
            raise
        except (VirtualAccessError, VirtualSourceError) as error:
            if self.refusal is None or (self.mends and isinstance(error, VirtualSourceError)):
                return None
            raise self.cannot_compare(error) from error

    def _differing(self, array: Array, old: Values, block: Values) -> Mask:
        """Compare stored numbers with those that a block would be stored as, also after any codecs that round."""
        info = self.converter.stored
        rounding = max(self.converter.rounding, Rounding.PRECISION if info.is_coordinate else Rounding.NOISE)
        try:
            new = replace(self.converter, rounding=rounding)(block)
        except MisfitError:
            return np.ones(old.shape, bool)
        differs = differing_numbers(old, new, info)
        if differs.any() and (lossy := through_codecs(array, new)) is not None and lossy is not new:
            differs = differs & differing_numbers(old, lossy, info)
        return differs

    def cannot_compare(self, error: TxstoreError) -> TxstoreError:
        if isinstance(error, VirtualAccessError):
            way_out = "Allow its sources" + ("" if self.route.listed else ", or leave it out with drop_vars")
        else:
            way_out = Message(
                "If the file was corrected, write with ", Option("along"), " and ", Option("existing", "replace")
            )
        path = self.converter.stored.path
        return type(error)(
            Message(f"{path!r} must equal the stored data, but they cannot be compared. ", way_out, ". ", error)
        )


def _refuse_any(refusal: Refusal, box: Route, cells: Mask) -> None:
    """Tell a refusal of the first step that has one of some cells, and raise any error that it has for that."""
    if cells.any() and (error := refusal(box.first_of(box.any_in_step(cells)))):
        raise error
