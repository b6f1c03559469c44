"""What each array of an input is to the others, by the CF conventions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from txstore._model import cf
from txstore._model.array_info import ArrayInfo

Role = Literal["data", "coordinate", "mapping", "labels"]
"""Labels are a coordinate that inputs are joined along, and its bounds. A mapping is a grid mapping, whose attributes
are the grid. Anything else that describes other variables is a coordinate."""

Arrays = Mapping[str, ArrayInfo]

_OF_BOUNDS = ("bounds", "climatology")


def roles_of(arrays: Arrays, along: Collection[str]) -> dict[str, Role]:
    roles: dict[str, Role] = dict.fromkeys(arrays, "data")
    for info in arrays.values():
        roles |= dict.fromkeys(helpers_of(info, arrays), "coordinate")
    for info in arrays.values():
        roles |= dict.fromkeys(found_near(cf.mappings_in(info.attributes), info, arrays), "mapping")
    for info in labels_among(arrays, along):
        roles |= dict.fromkeys([info.path, *_named(info, _OF_BOUNDS, arrays)], "labels")
    return roles


def labels_among(arrays: Arrays, along: Collection[str]) -> list[ArrayInfo]:
    """Return the arrays that give the labels of some dimensions: those of their names, with one axis or none."""
    return [info for info in arrays.values() if info.name in along and len(info.shape) < 2]


def helpers_of(info: ArrayInfo, arrays: Arrays) -> list[str]:
    """Return the paths of an array's coordinates, bounds and grid mapping."""
    named = _named(info, ("coordinates", *_OF_BOUNDS, "grid_mapping"), arrays)
    return [*found_near(map(str, info.dimensions), info, arrays), *named]


def described_by(coordinate: ArrayInfo, arrays: Arrays) -> list[ArrayInfo]:
    """Return the arrays that a coordinate, or its bounds, apply to: as in xarray, all that have its dimensions.

    A scalar has none, so it applies only to the arrays that name it.
    """
    if not coordinate.shape:
        return [info for info in arrays.values() if coordinate.path in helpers_of(info, arrays)]
    owner = next((info for info in arrays.values() if info.bounds == coordinate.path), coordinate)
    return [
        info for info in arrays.values() if info.path != coordinate.path and {*owner.dimensions} <= {*info.dimensions}
    ]


def found_near(names: Iterable[str], near: ArrayInfo, arrays: Arrays) -> list[str]:
    """Return the paths that some names stand for to an array, leaving out those that stand for none."""
    return [path for name in names if (path := cf.nearest(name, near.path, arrays.__contains__))]


def _named(info: ArrayInfo, attributes: Iterable[str], arrays: Arrays) -> list[str]:
    return found_near([name for each in attributes for name in cf.names_in(info.attributes, each)], info, arrays)
