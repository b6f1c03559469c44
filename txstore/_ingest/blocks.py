"""Writes blocks of values into an array: encoded, checked, and left alone where they are stored already."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from txstore._dataset.array import Array
from txstore._errors import CorruptionError, Message, Option, TxstoreError, VirtualAccessError, VirtualSourceError
from txstore._format.rows import Ints, Mask
from txstore._ingest.codec_checks import check_codecs, through_codecs
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differing_numbers
from txstore._model.route import Route, selection, with_item
from txstore._model.values import Values

_GATHERED_BYTES = 32 << 20

Misfits = set[str]
"""The paths of the arrays whose encoding was a hint, and did not hold."""


class Gatherer:
    """Joins blocks that come step by step, so that a chunk which many share is written once. `flush` it at the end."""

    def __init__(self, stored: Array) -> None:
        self.stored = stored
        self._waiting: list[tuple[Ints, Values]] = []
        self._bytes = self._axis = 0

    def write(self, route: Route, numbers: Values) -> None:
        shape, axis = self.stored.info.shape, route.axis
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
        order = np.argsort(places)
        route = Route.by_steps(self.stored.info.shape, self._axis, order, places[order])
        self.stored.write(selection(route.put), numbers[selection(route.taken)])


@dataclass(frozen=True)
class BlockWriter:
    """The part of a `Fill` that travels to Dask's workers. A block holds the elements of some spans of the route."""

    converter: Converter
    route: Route
    known: Mask | None = None
    refusal: Callable[[int], TxstoreError] | None = None
    mends: bool = False
    is_hint: bool = False
    keep_empty: bool = False
    reads_back: Callable[[Values, Values, ArrayInfo], bool] | None = None

    def write(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Misfits:
        path, route = self.converter.stored.path, self.route.part(spans)
        wanted = ~self.equal_steps(target, spans, block)
        if not wanted.any():
            return set()
        if not wanted.all():
            route, block = route.steps(wanted), np.compress(wanted, block, route.axis)
        try:
            numbers = self.converter(block)
            check_codecs(target.stored, numbers, exactly=self.is_hint)
        except MisfitError:
            if self.is_hint:
                return {path}
            raise
        if self.reads_back and not self.reads_back(block, numbers, self.converter.stored):
            return {path}
        target.write(route, numbers)
        return set()

    def equal_steps(self, target: Gatherer, spans: Sequence[slice], block: Values) -> Mask:
        """Which of a block's steps are stored already. Raises if one differs that must not."""
        route = self.route.part(spans)
        equal = route.each_step(False)
        known = equal if self.known is None else self.known[self.route.step_span(spans)]
        if not known.any():
            return equal
        route, block = route.steps(known), block if known.all() else np.compress(known, block, route.axis)
        try:
            old = target.read(route)
        except CorruptionError:
            if self.refusal is None:  # to write it again is to mend it
                return equal
            raise
        except (VirtualAccessError, VirtualSourceError) as error:
            if self.refusal is None or (self.mends and isinstance(error, VirtualSourceError)):
                return equal
            raise self.cannot_compare(error) from error
        stored = self.converter.stored
        rounding = max(self.converter.rounding, Rounding.PRECISION if stored.is_coordinate else Rounding.NOISE)
        try:
            new = replace(self.converter, rounding=rounding)(block)
            differs = route.any_in_step(differing_numbers(old, new, stored))
            if differs.any() and (lossy := through_codecs(target.stored, new)) is not None and lossy is not new:
                differs &= route.any_in_step(differing_numbers(old, lossy, stored))
        except MisfitError:
            differs = route.each_step(True)
        if differs.any() and self.refusal is not None:
            raise self.refusal(0 if route.axis is None else int(route.taken[route.axis][differs.argmax()]))
        equal[known] = ~differs
        return equal

    def cannot_compare(self, error: TxstoreError) -> TxstoreError:
        if isinstance(error, VirtualAccessError):
            way_out = "Allow its sources" + (", or leave it out with drop_vars" if self.route.axis is None else "")
        else:
            way_out = Message(
                "If the file was corrected, write with ", Option("along"), " and ", Option("existing", "replace")
            )
        path = self.converter.stored.path
        return type(error)(
            Message(f"{path!r} must equal the stored data, but they cannot be compared. ", way_out, ". ", error)
        )
