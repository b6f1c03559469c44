"""Chooses how each array of a plan is encoded.

- A stored array keeps its encoding.
- A new array of values gets the one that they wish for.
- A new array of chunks gets the one that most of its data has, so that most chunks can be placed.
- Where files pack a variable differently, no one packing is right. It is stored as decoded values, even if that means
  storing anew what is there.
- An array loses its valid range if some of its data has a wider one, since that would call valid values invalid.
- An array that may have gaps gets a fill value that reads as missing.

Whether an encoding holds all values shows only as they are written, so a target may have a wider one to fall back on.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from txstore._api.door import SessionDataset
from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._ingest.intent import Planning
from txstore._ingest.label_encodings import for_labels
from txstore._ingest.plan import Target
from txstore._ingest.stored_gaps import has_every_chunk
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import ENCODING_ATTRIBUTES, PACKING, PACKING_TYPES, VALID_RANGE, has_valid_range_within
from txstore._model.converter import Rounding
from txstore._model.encoding import encoding_of
from txstore._model.gaps import can_be_missing, fill_is_missing, missing_fill, no_way_to_mark_gaps, with_fill
from txstore._model.metadata import Metadata
from txstore._model.new_arrays import describe_copy
from txstore._model.part import EncodingWish, Variable
from txstore._model.values import decode

_SECOND = 10**9
_PACKED_DIFFERENTLY = "the files pack it differently, so it is stored as decoded values"
_OTHER_FILL = "its absent chunks read as numbers, and those of gaps must read as missing"
_OF_PACKED_NUMBERS = {*ENCODING_ATTRIBUTES, PACKING_TYPES, *VALID_RANGE}


def choose_encodings(planning: Planning) -> None:
    plan, request = planning.plan, planning.request
    for path, target in plan.targets.items():
        with plan.collecting():
            target = _encoded(planning, target)
            is_for_values_only = request.region or request.mode == "r+"  # as by many jobs at once, into a template
            plan.targets[path] = target if is_for_values_only else _with_a_true_range(target)
    if plan.problems:
        return
    bounds = {target.new.bounds for target in plan.targets.values() if target.is_labels}
    for target in [target for target in plan.targets.values() if target.is_labels and target.path not in bounds]:
        if target.old is None or target.old.shape != target.new.shape or request.existing == "replace" or target.fills:
            own_bounds = plan.targets.get(target.new.bounds or "/")
            family = [target, *([own_bounds] if own_bounds and own_bounds.is_labels else [])]
            plan.targets |= {each.path: each for each in for_labels(planning, family)}
            plan.sorted_labels += [target.path] if target.new.is_coordinate else []
    if request.mode == "add" and request.copy != "never":
        for path, target in plan.targets.items():
            if target.fills and target.new.dtype.kind in "biuf" and not _is_decoded(target.new):
                plan.targets[path] = replace(target, fallback=partial(_decoded, target))
    for path, target in plan.targets.items() if request.allow_gaps else ():
        if target.new.axes_of(planning.along) and not target.new.is_coordinate:
            with plan.collecting():
                plan.targets[path] = _ready_for_gaps(planning, target)


def resized(dataset: SessionDataset, array: ArrayInfo, shape: Coords) -> ArrayInfo:
    """Return an array with another shape. It need not be stored."""
    assert array.metadata is not None
    if array.metadata.shape == shape:
        return array
    if array.grid.chunk_shape is not None:
        return replace(array, shape=shape, metadata=array.metadata.with_shape(shape))
    grid = dataset.open(array).zarr.metadata.update_shape(shape).to_dict()["chunk_grid"]  # it needs more edges
    document = array.metadata.with_shape(shape).document | {"chunk_grid": json.loads(json.dumps(grid))}
    return replace(array, shape=shape, metadata=Metadata("array", 3, document, array.metadata.attributes))


def _encoded(planning: Planning, target: Target) -> Target:
    variables = list(planning.variables.get(target.path, {}).values())
    if not target.new.axes_of(planning.along):
        variables = variables[:1]  # the others only have to equal it
    wish, old, shape = variables[0].wish if variables else None, target.old, target.new.shape
    if not target.is_created:
        target = replace(target, new=resized(planning.stored, old or target.new, shape))
    elif wish is not None:
        return _as_wished(planning.stored, target, wish)
    else:
        target = replace(target, new=resized(planning.stored, _for_new_array(planning, variables), shape))

    packings = {_packing(variable.info) for variable in variables}
    if old is not None and old.is_packed:
        packings.add(_packing(old))
    return _decoded(target) if planning.request.mode == "add" and len(packings) > 1 else target


def _with_a_true_range(target: Target) -> Target:
    array = target.new
    own = array.attributes.keys() & VALID_RANGE
    brought = {fill.variable.info for fill in target.fills} if own else ()
    if all(has_valid_range_within(each.attributes, array.attributes) for each in brought):
        return target

    def without_it(attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if name not in own}

    assert array.metadata is not None
    metadata = array.metadata.with_attributes(without_it(array.metadata.attributes))
    return replace(target, new=replace(array, attributes=without_it(array.attributes), metadata=metadata))


def _as_wished(dataset: SessionDataset, target: Target, wish: EncodingWish) -> Target:
    def with_metadata(metadata: Metadata) -> Target:
        return replace(target, new=resized(dataset, ArrayInfo.of(target.path, metadata), target.new.shape))

    def wider() -> Target:
        fills = [replace(fill, rounding=Rounding.NOISE) for fill in target.fills]
        return replace(with_metadata(wish.describe_wider()), fills=fills)

    is_hint = any(fill.rounding is Rounding.NONE for fill in target.fills)
    return replace(with_metadata(wish.describe()), fallback=wider if is_hint else None)


def _for_new_array(planning: Planning, variables: Sequence[Variable]) -> ArrayInfo:
    request = planning.request
    usual = _most_usual([variable.info for variable in variables if variable.has_chunks])
    if usual is not None and request.copy != "all":
        return _with_own_units(planning, usual)
    info = usual or variables[0].info
    chunk_shape = info.grid.chunk_shape
    if chunk_shape is None and info.axes_of(planning.along) and len(info.shape) > 1:
        chunk_shape = tuple(
            1 if name in planning.steps else size for name, size in zip(info.dimensions, info.shape, strict=True)
        )
    if info.dtype.kind in "MmOU":
        info = _for_given_labels(variables[0])
    return describe_copy(info, chunk_shape)


def _most_usual(arrays: Sequence[ArrayInfo]) -> ArrayInfo | None:
    """Return the first of the arrays whose encoding most of the data has."""
    if len(arrays) < 2:
        return next(iter(arrays), None)
    sizes, examples = Counter[str](), dict[str, ArrayInfo]()
    for array, count in Counter(arrays).items():
        encoding = repr(encoding_of(array))
        sizes[encoding] += count * math.prod(array.shape)
        examples.setdefault(encoding, array)
    return examples[sizes.most_common(1)[0][0]]


def _with_own_units(planning: Planning, array: ArrayInfo) -> ArrayInfo:
    """Spell out the units that bounds inherit in their input, if here a stored array would hand down its own."""
    assert array.metadata is not None
    units = array.inherited_units
    owners = (each for each in planning.plan.targets.values() if each.new.bounds == array.path)
    if units and any(not owner.is_created for owner in owners):
        return replace(array, metadata=array.metadata.with_attributes(array.metadata.attributes | units))
    return array


def _for_given_labels(labels: Variable) -> ArrayInfo:
    """Choose a type for labels that the caller gave. Its units are made finer later, if they must be."""
    info = labels.info
    try:
        given = decode(labels.values, info)
    except ValueError as error:
        raise TxstoreError(f"Cannot use the coordinate values for {info.path!r}: {error}.") from None
    if given.units is None:
        return replace(info, dtype=np.dtype("T") if given.values.dtype.kind in "OU" else given.values.dtype)
    attributes = {"units": "seconds since 1970-01-01", "calendar": given.units.calendar}
    if given.units.epoch is None:
        attributes = {"units": "seconds", "dtype": "timedelta64[ns]"}
    return replace(info, dtype=np.dtype("i8"), attributes=attributes)


# Gaps


def _ready_for_gaps(planning: Planning, target: Target) -> Target:
    """Return a target whose gaps read as missing, and refuse one that would have gaps and cannot say so.

    A stored array is changed for that only when it gets its first gap.
    """
    if (fallback := target.fallback) is not None:
        target = replace(target, fallback=lambda: _ready_for_gaps(planning, fallback()))
    array, old = target.new, target.old
    if missing_fill(array) is not None and not can_be_missing(array) and target.path not in planning.plan.valid_times:
        if target.new_gaps:
            raise no_way_to_mark_gaps(array)
        return target
    if fill_is_missing(array):
        return replace(target, allows_gaps=target.allows_gaps or old is None or old.shape != array.shape)
    if (fill := missing_fill(array)) is not None and (target.new_gaps or target.starts_empty):
        target = replace(target, new=with_fill(array, fill), allows_gaps=True)
        if target.starts_empty or old is None or has_every_chunk(planning.stored, old):
            return target
        return replace(target, starts_empty=True, why_recoded=_OTHER_FILL)
    if not target.new_gaps:
        return target
    if target.is_created and target.fallback and target.fills[0].variable.wish:  # its type only came along
        return target.fallback()
    raise no_way_to_mark_gaps(array)


# Decoded values


def _packing(array: ArrayInfo) -> tuple[Any, ...]:
    return tuple(array.meaning.get(name) for name in PACKING)


def _decoded(target: Target) -> Target:
    """Return a target whose array holds floats that are its values as they read."""
    target = replace(target, why_recoded=_PACKED_DIFFERENTLY)
    if _is_decoded(target.new):
        return target
    return replace(target, new=describe_copy(_as_floats(target.new), target.new.grid.chunk_shape), starts_empty=True)


def _is_decoded(array: ArrayInfo) -> bool:
    floats = _as_floats(array)
    return not (array.is_packed or array.masks) and (array.dtype, array.time_units) == (floats.dtype, floats.time_units)


def _as_floats(array: ArrayInfo) -> ArrayInfo:
    attributes = {name: value for name, value in array.attributes.items() if name not in _OF_PACKED_NUMBERS}
    # A float cannot hold an hour as a part of a day. Hours that xarray reads as plain numbers must stay so.
    units = array.time_units
    if units and units.step > _SECOND and (units.epoch is not None or "timedelta" in str(attributes.get("dtype"))):
        attributes["units"] = " ".join(["seconds", *str(array.meaning["units"]).split()[1:]])
    return replace(array, dtype=np.dtype("f8"), attributes=attributes, metadata=None)
