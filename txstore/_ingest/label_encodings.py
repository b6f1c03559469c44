"""Chooses how a coordinate, or a table of times such as the valid time, and its bounds are encoded in a write by label.

They get a type that holds every label, and are stored by value and in long chunks. They are read at every open and for
every write by label, so they must not cost a request for each file.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from txstore._api.door import SessionDataset
from txstore._dataset.array import metadata_made_by
from txstore._format.keys import Coords
from txstore._ingest.intent import Planning
from txstore._ingest.plan import Target
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.gaps import missing_fill
from txstore._model.route import selection, take
from txstore._model.times import is_time
from txstore._model.values import TEXT_KINDS, Values, decode
from txstore._quiet import without_zarrs_warnings

LABELS_IN_A_CHUNK = 1024
_TIMES_IN_A_CHUNK = 1 << 14
_MOST_SHORT_CHUNKS = 16
_FINER_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

Blocks = Sequence[tuple[ArrayInfo, Values]]
"""Some numbers that are to go into one array, each lot with the array that it comes from."""


def for_labels(planning: Planning, family: Sequence[Target]) -> Sequence[Target]:
    """Return the targets of a coordinate and then its bounds, stored anew if their encoding will not do.

    What the caller has ordered for them is followed.
    """
    stored, head = planning.stored, family[0].new
    along = [str(head.dimensions[axis]) for axis in head.axes_of(planning.along)]
    planning.reader.stage(fill.variable for target in family for fill in target.fills)
    incoming = [_incoming(planning, target) for target in family]
    ordered = {key for target in family for fill in target.fills for key in fill.variable.order or ()}
    encodings = [target.new for target in family]
    is_too_narrow = _is_too_narrow(planning, family[0])
    holds = bool({"dtype", "units"} & ordered) or (not is_too_narrow and all(map(_holds, encodings, incoming)))
    keeps_chunks = bool({"chunks", "shards"} & ordered)
    if holds and not any(_needs_long_chunks(planning, target, along, keeps_chunks) for target in family):
        return family

    if not holds:
        olds = [[(target.old, stored.open(target.old).read())] if target.old else [] for target in family]
        everything = [[*old, *new] for old, new in zip(olds, incoming, strict=True)]
        for wider in _wider_encodings(encodings[0], [block for blocks in everything for block in blocks]):
            candidates = [_with_encoding(info, *wider) for info in encodings]
            if all(map(_holds, candidates, everything)):
                encodings = candidates
                break
    return [
        replace(target, new=_in_long_chunks(stored, target.new, info, along), starts_empty=True)
        for target, info in zip(family, encodings, strict=True)
    ]


def _is_too_narrow(planning: Planning, target: Target) -> bool:
    """Say whether times should be counted in seconds, though their own encoding may hold those that have come so far.

    Whole days would do for the first run of a cube. But the jobs that fill it could not be merged if each had to make
    the units finer, and a short type could not mark a gap.
    """
    array, is_new = target.new, target.old is None
    if not array.is_coordinate:
        return is_new or missing_fill(array) is None
    is_cube = len(planning.request.along) > 1 or planning.request.allow_gaps
    return is_new and is_cube and array.dtype.kind in "iu" and (array.holds_dates or array.holds_durations)


def _incoming(planning: Planning, target: Target) -> Blocks:
    """Read the numbers that may be written. Those that only have to equal stored ones are left out."""
    blocks = []
    for fill in target.fills:
        is_compared = fill.known is not None and fill.refusal is not None and not fill.gaps
        is_written = ~np.asarray(fill.known) if is_compared else fill.route.each_step(True)
        for route, _ in fill.route.boxes(is_written):
            blocks.append((fill.variable.info, take(planning.reader.read(fill.variable), selection(route.taken))))
    return blocks


def _holds(array: ArrayInfo, blocks: Blocks) -> bool:
    try:
        for info, numbers in blocks:
            Converter(info, array, Rounding.NONE)(numbers)
    except MisfitError:
        return False
    return True


def _long_chunks(array: ArrayInfo, along: Sequence[str]) -> Coords:
    length = LABELS_IN_A_CHUNK if len(along) == 1 else round(_TIMES_IN_A_CHUNK ** (1 / len(along)))
    return tuple(
        length if name in along else max(size, 1) for name, size in zip(array.dimensions, array.shape, strict=True)
    )


def _needs_long_chunks(planning: Planning, target: Target, along: Sequence[str], keeps_chunks: bool) -> bool:
    """Say whether an array is new, has references, or has so many short chunks that reading it is slow."""
    if (old := target.old) is None:
        return not keeps_chunks
    chunks, long = old.grid.chunk_shape or (1,) * len(old.shape), _long_chunks(old, along)
    counts = [math.ceil(old.shape[axis] / chunks[axis]) for axis in old.axes_of(along) if chunks[axis] < long[axis]]
    return (math.prod(counts) > _MOST_SHORT_CHUNKS and not keeps_chunks) or planning.has_references(old)


def _in_long_chunks(stored: SessionDataset, array: ArrayInfo, wanted: ArrayInfo, along: Sequence[str]) -> ArrayInfo:
    """Describe an array again with zarr's default codecs, long chunks, and the type and attributes that are wanted."""
    old = stored.open(array)
    is_v2 = old.metadata.zarr_format == 2
    chunks = _long_chunks(array, along)
    encoding: dict[str, Any]
    if wanted is array:
        attributes = old.metadata.attributes
        encoding = {"dtype": old.zarr.metadata.dtype, "fill_value": old.zarr.fill_value}
    else:
        attributes = dict(wanted.attributes)
        fill = missing_fill(wanted) if wanted.dtype.kind == "f" or (len(along) > 1 and not is_v2) else None
        encoding = {"dtype": wanted.dtype, "fill_value": np.nan if fill == "NaN" else fill}
    names = None if is_v2 else array.dimensions
    encoding |= {"chunks": chunks, "attributes": attributes, "dimension_names": names, "zarr_format": 2 if is_v2 else 3}
    with without_zarrs_warnings():
        metadata = metadata_made_by(lambda store: zarr.create_array(store, shape=array.shape, **encoding))
    return ArrayInfo.of(array.path, metadata, array.inherited_units if wanted is array else None)


def _wider_encodings(coordinate: ArrayInfo, blocks: Blocks) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the types to try, each with its units, narrowest first."""
    units, text = coordinate.time_units, coordinate.meaning.get("units")
    are_durations = any(info.holds_durations for info, _ in blocks)
    if units is None or (units.epoch is None and not are_durations):
        kinds = {decode(numbers, info).values.dtype.kind for info, numbers in blocks}
        types = ["T"] if kinds & set(TEXT_KINDS) else ["f8"] if "f" in kinds else ["i8", "u8", "f8"]
        if kinds == {"S"}:
            types = [f"S{max(numbers.dtype.itemsize for _, numbers in blocks)}"]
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
