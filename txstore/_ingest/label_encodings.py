"""Stores arrays anew, in an encoding that holds what is to come.

A coordinate and its bounds are also stored by value and in long chunks. They are read at every open and for every write
by label, so they must not cost a request for each file.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from txstore._api.door import SessionDataset, delete_folder, own_store, scratch_copy, set_documents
from txstore._dataset.array import Array
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.route import Route, with_item
from txstore._model.times import is_time
from txstore._model.untrusted import dump_json
from txstore._model.values import TEXT_KINDS, Values, decode
from txstore._quiet import without_zarrs_warnings

if TYPE_CHECKING:
    from txstore._api.session import Session

LABELS_IN_A_CHUNK = 1024
_MOST_SHORT_CHUNKS = 16
_FINER_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

Parts = Sequence[tuple[ArrayInfo, Values]]


def recode_labels(family: Mapping[Array, Parts], *, created: Collection[str], order: Collection[str]) -> bool:
    """`family` has the coordinate and then its bounds, each with what is to be written to it. True if they changed.

    `order` has the keys of any encodings that the caller gave for them.
    """
    fits = bool({"dtype", "units"} & {*order}) or all(_holds(array.info, parts) for array, parts in family.items())
    dimension = next(iter(family)).info.name
    new = {array for array in family if array.info.path in created}
    keeps_chunks = bool({"chunks", "shards"} & {*order})
    if fits and not any(
        not keeps_chunks if array in new else _is_scattered(array, dimension, keeps_chunks) for array in family
    ):
        return False
    contents = {array: [] if array in new else [(array.info, array.read())] for array in family}
    encodings = [array.info for array in family]
    if not fits:
        everything = [[*contents[array], *parts] for array, parts in family.items()]
        for wider in _wider_encodings(encodings[0], [part for parts in everything for part in parts]):
            candidates = [_with_encoding(info, *wider) for info in encodings]
            if all(map(_holds, candidates, everything)):
                encodings = candidates
                break
    for (array, old), info in zip(contents.items(), encodings, strict=True):
        axis = info.dimensions.index(dimension)
        recoded = _create_like(
            array, info, with_item(tuple(max(size, 1) for size in info.shape), axis, LABELS_IN_A_CHUNK)
        )
        for _, numbers in old:
            recoded[...] = Converter(array.info, info, Rounding.NOISE)(numbers)
    return True


def store_anew(session: Session, old: ArrayInfo, new: ArrayInfo, kept: Iterable[Route]) -> None:
    """Replace an array with one of another encoding that has the same values in the boxes that are kept."""
    assert new.metadata is not None
    before = SessionDataset(scratch_copy(session)).open(old)
    delete_folder(session, old.path)
    set_documents(session, old.path, {"zarr.json": dump_json(new.metadata.document)})
    after, convert = SessionDataset(session).open(new), Converter(old, new, Rounding.NOISE)
    for part in (route.part(slab) for route in kept for slab in route.slabs(new)):
        spans = tuple(slice(int(steps[0]), int(steps[-1]) + 1) for steps in part.taken)
        after.write(spans, convert(before.read(spans)))


def _create_like(old: Array, info: ArrayInfo, chunks: tuple[int, ...]) -> zarr.Array[Any]:
    """Replace an array with an empty one that has zarr's default codecs, and the type and attributes of `info`."""
    is_v2, is_same = old.metadata.zarr_format == 2, info is old.info
    attributes = dict(old.metadata.attributes if is_same else info.attributes)
    fill = old.zarr.fill_value if is_same else np.nan if info.dtype.kind == "f" else None
    with without_zarrs_warnings():
        return zarr.create_array(
            own_store(old.dataset.session),
            name=info.path,
            shape=info.shape,
            chunks=chunks,
            dtype=old.zarr.metadata.dtype if is_same else info.dtype,
            fill_value=fill,
            attributes=attributes,
            dimension_names=None if is_v2 else info.dimensions,
            zarr_format=2 if is_v2 else 3,
            overwrite=True,
        )


def _holds(stored: ArrayInfo, parts: Parts) -> bool:
    try:
        for info, numbers in parts:
            Converter(info, stored, Rounding.NONE)(numbers)
    except MisfitError:
        return False
    return True


def _is_scattered(array: Array, dimension: str, keeps_chunks: bool) -> bool:
    info = array.info
    chunk = info.grid.chunk_shape[info.dimensions.index(dimension)] if info.grid.chunk_shape else 1
    has_many = chunk < LABELS_IN_A_CHUNK and math.ceil(info.length(dimension) / chunk) > _MOST_SHORT_CHUNKS
    return (has_many and not keeps_chunks) or (
        info.has_regular_chunks and array.dataset.session.chunk_stats(info.path).virtual > 0
    )


def _wider_encodings(coordinate: ArrayInfo, parts: Parts) -> Iterator[tuple[str, dict[str, Any]]]:
    """Types, each with its units, narrowest first."""
    units, text = coordinate.time_units, coordinate.meaning.get("units")
    # Hours that xarray reads as plain numbers must stay so.
    are_durations = any(info.dtype.kind == "m" or "timedelta" in str(info.attributes.get("dtype")) for info, _ in parts)
    if units is None or (units.epoch is None and not are_durations):
        kinds = {decode(numbers, info).values.dtype.kind for info, numbers in parts}
        types = ["T"] if kinds & set(TEXT_KINDS) else ["f8"] if "f" in kinds else ["i8", "u8", "f8"]
        if kinds == {"S"}:
            types = [f"S{max(numbers.dtype.itemsize for _, numbers in parts)}"]
        yield from ((dtype, {} if text is None else {"units": text}) for dtype in types)
    elif units.epoch is None:
        yield from (("i8", {"units": unit, "dtype": "timedelta64[ns]"}) for unit in _FINER_UNITS)
    else:
        epochs = [*([str(text).split(None, 2)[2]] if is_time(text) else []), "1970-01-01"]
        for unit in _FINER_UNITS:
            yield from (("i8", {"units": f"{unit} since {epoch}", "calendar": units.calendar}) for epoch in epochs)


def _with_encoding(info: ArrayInfo, dtype: str, meaning: Mapping[str, Any]) -> ArrayInfo:
    kept = {name: value for name, value in info.attributes.items() if name not in MEANING_ATTRIBUTES}
    return replace(info, dtype=np.dtype(dtype), attributes=kept | dict(meaning))
