"""Gives each field of a GRIB file a group and a name, such as `isobaricInhPa/instant` and `t`.

The first part of a group is its kind of level, with the level itself if a variable has only one. The second is its kind
of time, with the length of any period, and then any statistic. So fields in one group can share their dimensions.
"""

from __future__ import annotations

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from txstore._formats.files.grib.inventory import INSTANT, Field, Geometry, Level, Product
from txstore._model.array_info import ArrayInfo

_TAKEN_NAMES = {"time", "time_bounds", "reference_time", "step", "latitude", "longitude", "x", "y", "values"}
_TAKEN_NAMES |= {"spatial_ref", "number", "threshold", "percentile"}
_FORECAST = "_forecast"
_OF_A_KIND = ("GRIB_typeOfLevel", "GRIB_stepType", "GRIB_paramId", "grib_parameter", "grib_product")
_OF_PRODUCTS = {"number", "threshold", "percentile", "directionNumber", "frequencyNumber"}
"""The dimensions that a product may have."""
BY_RUN = ("reference_time", "step")

IsStored = Callable[[str], bool]
"""Says whether an earlier import has left an array at a path."""


class Named(NamedTuple):
    """A field, and the variable that it goes to."""

    group: str
    name: str
    field: Field
    has_levels: bool
    """Whether its level is a dimension."""


def is_by_run(along: Sequence[str]) -> bool:
    """Say whether the caller wants a field's run and lead for its dimensions, and not the time that it is valid for."""
    return any(name in along for name in BY_RUN)


def name_fields(
    files: Sequence[Sequence[Field]], along: Sequence[str], stored: Mapping[str, ArrayInfo]
) -> Iterator[list[Named]]:
    """Yield the fields of each file, named. A field that is both a total and one of a row of periods comes twice."""
    periods = _Periods([field for fields in files for field in fields if field.product.step_type != INSTANT])
    is_stored, stacked = stored.__contains__, _stacked_in_the_series(files, along, stored)

    def first_names(fields: Sequence[Field]) -> list[Named]:
        levels = _level_groups(fields, stacked)
        return [
            each
            for field in fields
            for each in _named(field, *levels[field.product, field.geometry, field.level], periods, is_stored)
        ]

    named = list(map(first_names, files))
    apart = _forecasts_beside_analyses(itertools.chain(*named), is_stored) if not is_by_run(along) else set()
    named = [
        _with_one_geometry([each._replace(group=each.group + _FORECAST) if each[:2] in apart else each for each in own])
        for own in named
    ]
    names = _own_names(itertools.chain(*named), stored) if along else {}
    for own in named:
        yield _with_own_names(own, names or _own_names(own, {}))


def _named(field: Field, level_group: str, has_levels: bool, periods: _Periods, is_stored: IsStored) -> list[Named]:
    product = field.product

    def group(length: str) -> str:
        return "_".join(filter(None, [f"{level_group}/{product.step_type}{length}", product.statistic]))

    lengths = periods.of(field, lambda length: is_stored(f"{group(length)}/{product.name}"))
    return [Named(group(length), product.name, field, has_levels) for length in lengths]


# Levels


def _stacked_in_the_series(
    files: Sequence[Sequence[Field]], along: Sequence[str], stored: Mapping[str, ArrayInfo]
) -> set[Product]:
    """Return the products whose level is a dimension even in a file that has only one.

    The caller joins them along it, or they are stored with it, or they are new and their level differs between files.
    """
    levels: dict[Product, set[Level]] = defaultdict(set)
    for field in itertools.chain(*files) if along else ():
        levels[field.product].add(field.level)
    is_stacked: dict[tuple[object, ...], bool] = defaultdict(bool)
    for array in stored.values():
        is_stacked[_kind(array.attributes)] |= array.attributes.get("GRIB_typeOfLevel") in array.dimensions
    return {
        product
        for product, own in levels.items()
        if product.level_type in along
        or is_stacked.get(_kind(product.attributes), len({level.value for level in own}) == len(own) > 1)
    }


def _kind(attributes: Mapping[str, Any]) -> tuple[object, ...]:
    return tuple(str(attributes.get(name)) for name in _OF_A_KIND)


def _level_groups(
    fields: Sequence[Field], always_stacked: Collection[Product]
) -> dict[tuple[Product, Geometry, Level], tuple[str, bool]]:
    """Return the first part of the group for each level of each variable, and whether the level is a dimension there.

    Levels cannot be one if two layers begin at the same level. Each layer of that kind then gets a group.
    """
    levels: dict[tuple[Product, Geometry], set[Level]] = defaultdict(set)
    for field in fields:
        levels[field.product, field.geometry].add(field.level)
    stacked = {key for key, own in levels.items() if len(own) > 1 or key[0] in always_stacked}
    axes: dict[str, set[Level]] = defaultdict(set)
    for product, geometry in stacked:
        axes[product.level_type] |= levels[product, geometry]
    axes = {kind: own for kind, own in axes.items() if len({level.value for level in own}) == len(own)}

    groups = {}
    for (product, geometry), own in levels.items():
        kind = product.level_type
        for level in own:
            if (product, geometry) in stacked and kind in axes:
                groups[product, geometry, level] = kind, True
            elif any(level) or kind in axes:
                ends = "_to_".join(f"{each:.12g}" for each in level if each is not None)
                groups[product, geometry, level] = f"{kind}_{ends}", False
            else:  # such as the surface
                groups[product, geometry, level] = kind, False
    return groups


# Periods


class _Periods:
    """Tells *totals*, which all count from the start of their run, from periods of one length that follow each other.

    A run's first period could be either, so the other fields of the import and the stored variables decide.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        totals = {(each.product, each.reference_time, each.time) for each in fields if _is_from_the_start(each)}
        later = [field for field in fields if not _is_from_the_start(field)]
        self._lengths = {(field.product, _length(field)) for field in later}
        self._without_totals = {
            field.product for field in later if (field.product, field.reference_time, field.time) not in totals
        }

    def of(self, field: Field, is_stored: IsStored) -> list[str]:
        """Return the length of a field's period as its group has it, such as "6h". That of a total is empty."""
        if field.product.step_type == INSTANT:
            return [""]
        length = _length(field)
        if not _is_from_the_start(field):
            return [length]
        begins_a_row = field.product in self._without_totals or is_stored(length)
        if begins_a_row and not is_stored(""):
            return [length]
        return ["", length] if begins_a_row or (field.product, length) in self._lengths else [""]


def _is_from_the_start(field: Field) -> bool:
    return field.start == field.reference_time


def _length(field: Field) -> str:
    """Spell the length of a period. One of whole calendar months counts those, as they differ in their hours."""
    start, end = np.datetime64(field.start, "s"), np.datetime64(field.time, "s")
    first, last = start.astype("M8[M]"), end.astype("M8[M]")
    if first == start and last == end and last > first:
        return f"{(last - first).astype(int)}mo"
    seconds = field.time - field.start
    return next(f"{seconds // size}{unit}" for unit, size in (("h", 3600), ("min", 60), ("s", 1)) if not seconds % size)


# What would otherwise collide


def _forecasts_beside_analyses(named: Iterable[Named], is_stored: IsStored) -> set[tuple[str, str]]:
    """Return the group and name of each variable that needs a group apart, as it cannot share its runs.

    That is a forecast for the times of another variable's analyses, as ERA5 has them.
    """
    runs: dict[str, dict[str, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
    for each in named:
        runs[each.group][each.name].add((each.field.time, each.field.reference_time))
    apart = set()
    for group, variables in runs.items():
        forecasts = {name for name, own in variables.items() if any(time != run for time, run in own)}
        analysed = {time for name in variables.keys() - forecasts for time, _ in variables[name]}
        has_one_run_each = all(len(dict(own)) == len(own) for own in variables.values())
        collides = has_one_run_each and any(
            time in analysed and time != run for name in forecasts for time, run in variables[name]
        )
        for name in variables:
            is_new_forecast = collides and name in forecasts and not is_stored(f"{group}/{name}")
            if is_new_forecast or is_stored(f"{group}{_FORECAST}/{name}"):
                apart.add((group, name))
    return apart


def _with_one_geometry(named: list[Named]) -> list[Named]:
    """Give each further geometry of a group a group of its own, numbered in the order of the file."""
    geometries: dict[str, dict[Geometry, int]] = defaultdict(dict)
    result = []
    for each in named:
        number = geometries[each.group].setdefault(each.field.geometry, len(geometries[each.group]))
        result.append(each._replace(group=f"{each.group}_grid{number + 1}") if number else each)
    return result


def _own_names(named: Iterable[Named], stored: Mapping[str, ArrayInfo]) -> dict[tuple[str, Product], str]:
    """Name each product of each group. Where several would have one name, the values that tell them apart are added.

    A product that is stored already keeps the name that it has.
    """
    products: dict[tuple[str, str], set[Product]] = defaultdict(set)
    for each in named:
        products[each.group, each.name].add(each.field.product)
    earlier = {
        (posixpath.dirname(path), _identity(array.attributes, array.dimensions)): array.name
        for path, array in sorted(stored.items(), reverse=True)
    }
    names = {}
    for (group, name), rivals in products.items():
        identities = {product: _identity(product.attributes, product.dimensions) for product in rivals}
        for product, identity in identities.items():
            words = [name, *(_differences(product, rivals) if len(rivals) > 1 else ())]
            words += ["field"] if name in _TAKEN_NAMES or name == product.level_type else []
            is_unique = [*identities.values()].count(identity) == 1
            kept = earlier.get((group, identity), "") if is_unique else ""
            names[group, product] = kept if f"{kept}_".startswith(f"{name}_") else "_".join(words)
    return names


def _identity(attributes: Mapping[str, Any], dimensions: Iterable[str | None]) -> object:
    return _kind(attributes), frozenset(dimensions) & _OF_PRODUCTS


def _with_own_names(named: list[Named], names: Mapping[tuple[str, Product], str]) -> list[Named]:
    """Give fields the names of their products, and number repeats."""
    result = []
    for each in named:
        name = names[each.group, each.field.product] + (f"_repeat{each.field.repeat}" if each.field.repeat else "")
        result.append(each if name == each.name else each._replace(name=name))
    return result


def _differences(product: Product, rivals: Iterable[Product]) -> Iterator[str]:
    others = [dict(rival.details) | dict.fromkeys(rival.dimensions, "") for rival in rivals]
    for key, value in (*product.details, *((name, "") for name in product.dimensions)):
        if any(other.get(key) != value for other in others):
            yield re.sub(r"\W", "_", value) or f"by_{key}"
