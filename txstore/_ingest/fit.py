"""Rules about one incoming array and its stored twin, which writes by position and by label share."""

from __future__ import annotations

from functools import partial

from txstore._errors import TxstoreError
from txstore._ingest.incoming import IncomingArray
from txstore._ingest.plan import Fill
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.route import Route


def first_fill(array: IncomingArray) -> Fill:
    return Fill(array, Route.whole(array.info.shape), rounding=first_rounding(array))


def first_rounding(array: IncomingArray) -> Rounding:
    """An encoding that the caller gave is an order. One that came with the data must hold it as it is."""
    return Rounding.WHOLE if array.has_encoding else Rounding.NONE


def must_equal(array: IncomingArray, stored: ArrayInfo, why: str, *, mends: bool = False) -> Fill:
    array = array.arranged_like(stored)
    check_dimensions(stored, array.info)
    refusal = partial(_differs, stored.path, why)
    if array.info.shape != stored.shape:
        raise refusal(0)
    route = Route.whole(stored.shape)
    return Fill(array, route, route.each_step(True), refusal, mends, chunks="placed or copied")


def _differs(path: str, why: str, step: int) -> TxstoreError:
    return TxstoreError(
        f"{path!r} differs from the stored variable, {why}. Make the data match (with sel or sortby, if the order "
        "differs), leave the variable out with drop_vars, or write this data to a group of its own."
    )


def check_dimensions(stored: ArrayInfo, new: ArrayInfo, growing: str | None = None) -> None:
    if stored.dimensions != new.dimensions:
        raise TxstoreError(
            f"Cannot add to {stored.path!r}: the stored array has the dimensions {list(stored.dimensions)}, but the "
            f"new data has {list(new.dimensions)}. The names and their order must match."
        )
    if growing is not None and stored.dimensions.count(growing) > 1:
        raise TxstoreError(f"Cannot add to {stored.path!r} along {growing!r}, which it has twice. Write it whole.")


def start_of(stored: ArrayInfo, axis: int, wanted: slice, incoming: int) -> int:
    """Where a slice starts along an axis, once it is known to have room for just `incoming` elements."""
    dimension, length = stored.dimensions[axis], stored.shape[axis]
    if wanted == slice(None) and length != incoming:
        raise TxstoreError(
            f"Cannot add to {stored.path!r}: the stored array has length {length} along {dimension!r}, but the new "
            f"data has {incoming}."
        )
    cannot = f"Cannot write {stored.path!r} into the region {wanted.start}:{wanted.stop} of {dimension!r}"
    if wanted.step not in (None, 1):
        raise TxstoreError(f"{cannot}: a region cannot have a step.")
    start, stop, _ = wanted.indices(length)
    if max(stop - start, 0) != incoming:
        raise TxstoreError(
            f"{cannot}: that covers {max(stop - start, 0)} of the array's {length} elements, but the new data has "
            f"{incoming}."
        )
    return start
