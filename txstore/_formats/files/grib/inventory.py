"""The fields of a GRIB file, as plain data that a worker can send."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from txstore._format.keys import Coords
from txstore._model.part import Part
from txstore._model.values import Values

INSTANT = "instant"


@dataclass(frozen=True)
class Product:
    """What a field measures. Fields of one product differ only in their time, level, geometry and labels."""

    name: str
    step_type: str
    """As ecCodes has it, such as "instant" or "accum"."""
    statistic: str
    """What was worked out from an ensemble or from errors, such as "mean". Mostly empty."""
    level_type: str
    level_units: str | None
    details: tuple[tuple[str, str], ...]
    """The keys that tell it from other products of that name, each with its value."""
    dimensions: tuple[str, ...]
    """What the labels of its fields are, such as "number" for members."""
    attributes: Mapping[str, Any] = field(compare=False)


@dataclass(frozen=True)
class Geometry:
    """Where the points of a field lie."""

    digest: str
    dimensions: tuple[str, ...] = field(compare=False)
    shape: Coords = field(compare=False)
    axes: Mapping[str, Values] = field(compare=False)
    """The labels of those dimensions that have any."""
    has_point_degrees: bool = field(compare=False)
    """Whether each point has a latitude and a longitude of its own. Those are fetched only if they are wanted."""
    mapping: Mapping[str, Any] = field(compare=False)
    """The attributes of its CF grid mapping."""
    note: str | None = field(default=None, compare=False)


class Level(NamedTuple):
    """A level, or a layer that reaches from it to `end`."""

    value: float
    end: float | None


class Field(NamedTuple):
    """Its times are seconds since 1970. It covers the period from `start` to `time`, which is empty for an instant."""

    product: Product
    geometry: Geometry
    reference_time: int
    start: int
    time: int
    level: Level
    labels: tuple[float, ...]
    offset: int
    length: int
    repeat: int = 0
    """How many earlier fields of its file say all the same of themselves, and have other values."""
    problem: str | None = None
    """Why it cannot be decoded, as a clause."""


class Wanted(NamedTuple):
    """The variables or groups that an import has asked for, or None for all. `token` stands for the import."""

    names: Collection[str] | None
    token: str

    def may_include(self, product: Product) -> bool:
        """Say whether a product could get one of the names. That it does shows only once all files are laid out."""

        def could_be(name: str, own: str) -> bool:
            return f"{name}_".startswith(f"{own}_")

        paths = (name.strip("/").split("/") for name in self.names or ())
        return self.names is None or any(
            could_be(path[-1], product.name) or (len(path) < 3 and could_be(path[0], product.level_type))
            for path in paths
        )


@dataclass(eq=False, kw_only=True)
class Inventory(Part):
    """A GRIB file that has no variables yet."""

    fields: list[Field]

    def share(self) -> None:
        """Hold its products and geometries only once, however many files have equal ones."""
        self.fields = [
            each._replace(
                product=_first(each.product, tuple(each.product.attributes.items())), geometry=_first(each.geometry)
            )
            for each in self.fields
        ]


@lru_cache(maxsize=4096)
def _first(item: Hashable, more: Hashable = None) -> Any:
    """Return the first item that was equal to this one, and came with the same `more`."""
    return item
