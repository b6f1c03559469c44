"""Writes blocks of values into an array: encoded, checked, and left alone where they are stored already."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from txstore._dataset.array import Array
from txstore._errors import CorruptionError, Message, Option, TxstoreError, VirtualAccessError, VirtualSourceError
from txstore._format.rows import Ints, Mask
from txstore._ingest.codec_checks import check_codecs, through_codecs
from txstore._ingest.plan import Refusal
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differing_numbers
from txstore._model.route import Route, selection, with_item
from txstore._model.values import Values

_GATHERED_BYTES = 32 << 20

Misfits = set[str]
"""The paths of the arrays whose encoding did not hold, and that have a wider one to fall back on."""


class Gatherer:
    """Joins blocks that come step by step, so that a chunk which many share is written once. `flush` it at the end."""

    def __init__(self, stored: Array) -> None:
        self.stored = stored
        self._waiting: list[tuple[Ints, Values]] = []
        self._bytes = self._axis = 0

    def write(self, route: Route, numbers: Values) -> None:
        shape, axis = self.stored.info.shape, route.listed[0] if len(route.listed) == 1 else None
        if axis is None or numbers.nbytes >= _GATHERED_BYTES or with_item(route.shape, axis, shape[axis]) != shape:
            self.stored.write(selection(route.put), numbers)
            return
        self._axis = axis
        self._waiting.append((np.asarray(route.put[axis]), numbers))
        self._bytes += numbers.nbytes
        if self._bytes >= _GATHERED_BYTES:
            self.flush()

    def read(self, route: Route) -> Values:
        self.flush()
        return self.stored.read(selection(route.put))

    def flush(self) -> None:
        if not self._waiting:
            return
        places = np.concatenate([put for put, _ in self._waiting])
        numbers = np.concatenate([block for _, block in self._waiting], self._axis)
        self._waiting, self._bytes = [], 0
        route = Route.to(with_item(Route.whole(self.stored.info.shape).put, self._axis, places))
        self.stored.write(selection(route.put), numbers[selection(route.taken)])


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

    def write(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Misfits:
        """Write the steps of a block that are not stored already."""
        array, route = self.converter.stored, self.route.part(spans)
        for box, steps in route.boxes(~self.equal_steps(target, spans, block)):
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
            target.write(box, numbers)
        return set()

    def equal_steps(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Mask:
        """Say which of a block's steps are stored already. Raises if one differs that must not."""
        route = self.route.part(spans)
        equal = route.each_step(False)
        for box, steps in () if self.known is None else route.boxes(self.known[self.route.steps_of(spans)]):
            if (old := self._stored_numbers(target, box)) is not None:
                differs = self._differing_steps(target.stored, box, old, route.block_of(block, steps))
                if differs.any() and self.refusal is not None:
                    raise self.refusal(box.first_of(differs))
                equal[steps] = ~differs
        return equal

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

    def _differing_steps(self, array: Array, route: Route, old: Values, block: Values) -> Mask:
        """Compare stored numbers with those that a block would be stored as, also after any codecs that round."""
        info = self.converter.stored
        rounding = max(self.converter.rounding, Rounding.PRECISION if info.is_coordinate else Rounding.NOISE)
        try:
            new = replace(self.converter, rounding=rounding)(block)
        except MisfitError:
            return route.each_step(True)
        differs = route.any_in_step(differing_numbers(old, new, info))
        if differs.any() and (lossy := through_codecs(array, new)) is not None and lossy is not new:
            differs &= route.any_in_step(differing_numbers(old, lossy, info))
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
