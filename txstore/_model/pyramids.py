"""*Pyramids*: groups that hold one image at several resolutions, its *levels*, and list them in `multiscales`.

OME-Zarr also names the axes there, and gives the size of a pixel. The pyramids of maps list only their levels, which
are groups.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from txstore._format.keys import ancestors, folder_prefix, is_within, join
from txstore._model.metadata import Metadata

_OLDEST_AXES = ("t", "c", "z", "y", "x")  # before OME-Zarr 0.3, every image had these


class _Axis(msgspec.Struct):
    name: str
    unit: str | None = None


class _Transform(msgspec.Struct):
    scale: list[float] | None = None


class _Level(msgspec.Struct, rename="camel"):
    path: str
    coordinate_transformations: list[_Transform] = []


class _Multiscale(msgspec.Struct, rename="camel"):
    datasets: list[_Level]
    version: Any = None
    axes: list[_Axis | str] = []
    coordinate_transformations: list[_Transform] = []


@dataclass(frozen=True)
class Pyramid:
    """A pyramid as one of its arrays sees it. Only an OME image has `axis_names` and `pixel_sizes`."""

    group: str
    levels: list[str]
    """The paths that the same array would have at every level."""
    axis_names: tuple[str, ...]
    pixel_sizes: tuple[tuple[float, str], ...]
    """For each axis, a length and its unit."""
    holds_ids: bool
    """Whether it is a segmentation, whose numbers each stand for an object."""

    @property
    def is_ome(self) -> bool:
        return bool(self.axis_names)


def pyramid_of(path: str, node_at: Callable[[str], Metadata]) -> Pyramid | None:
    """Return the pyramid that an array is a level of, or is in a level of. None if no group above says so validly."""
    rank = len(node_at(path).shape or ())
    for group in ancestors(path):
        attributes = _ome_attributes(node_at(group))
        for multiscale in _multiscales(attributes):
            relative = path.removeprefix(folder_prefix(group))
            if own := next((each for each in multiscale.datasets if is_within(relative, each.path)), None):
                levels = [join(group, each.path + relative.removeprefix(own.path)) for each in multiscale.datasets]
                axes = _axes(multiscale, rank)
                names, sizes = tuple(axis.name for axis in axes), _pixel_sizes(multiscale, own, axes)
                return Pyramid(group, levels, names, sizes, "image-label" in attributes)
    return None


def _ome_attributes(group: Metadata) -> dict[str, Any]:
    nested = group.attributes.get("ome")  # since OME-Zarr 0.5
    return nested if isinstance(nested, dict) else group.attributes


def _multiscales(attributes: dict[str, Any]) -> list[_Multiscale]:
    try:
        return msgspec.convert(attributes.get("multiscales", []), list[_Multiscale])
    except (msgspec.ValidationError, UnicodeError):
        return []


def _axes(multiscale: _Multiscale, rank: int) -> list[_Axis]:
    given = multiscale.axes or (_OLDEST_AXES if multiscale.version in ("0.1", "0.2") else ())
    return [_Axis(axis) if isinstance(axis, str) else axis for axis in given] if len(given) == rank else []


def _pixel_sizes(multiscale: _Multiscale, level: _Level, axes: list[_Axis]) -> tuple[tuple[float, str], ...]:
    sizes = [1.0] * len(axes)
    for transform in (*level.coordinate_transformations, *multiscale.coordinate_transformations):
        if transform.scale and len(transform.scale) == len(axes):
            sizes = [size * abs(factor) for size, factor in zip(sizes, transform.scale, strict=True)]
    return tuple((size, axis.unit or "") for size, axis in zip(sizes, axes, strict=True))
