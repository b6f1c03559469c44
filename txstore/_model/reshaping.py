"""Gives the arrays of an input the dimensions that it is joined along. These rules serve every kind of input.

- A label that is a scalar becomes a dimension of length one. So does one of length one that the data lacks. The data
  gains those dimensions in front of its own.
- A label that runs along a dimension of another name gives that dimension its own name.
- Where the labels are a run and its lead, and the data has a lone time besides, the lead takes the place of that.
- A *step time*, such as a forecast's valid time or the start of its run, gains the dimensions that it changes with.
- An array that is stored already gains just the dimensions that it is stored with.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from txstore._model import cf
from txstore._model.array_info import ArrayInfo
from txstore._model.roles import Arrays, Role, found_near, labels_among
from txstore._model.times import is_time

StoredDimensions = Callable[[str], Collection[str | None] | None]
"""Returns the dimensions of the array that is stored at a path, or None if there is none."""


class Reshaped(NamedTuple):
    info: ArrayInfo
    gained: int = 0
    """How many of its first axes are new. Its values are the same all along those."""
    loses_its_axis: bool = False
    """Whether it had one axis, of length one, which it no longer has."""


def reshape(
    arrays: Arrays,
    roles: Mapping[str, Role],
    along: Sequence[str],
    stored: StoredDimensions,
    *,
    spreads_scalars: bool,
    dates: Collection[str] = (),
) -> dict[str, Reshaped]:
    """Return the arrays that change, by path. Raises ValueError, with a clause, if the labels contradict each other.

    With `spreads_scalars`, a scalar step time is kept for each step of a dimension that the data has already. `dates`
    has the paths of arrays of objects that are dates.
    """
    renamed = _with_a_lead_for_a_time(_named_after_labels(arrays, along), roles, along, dates)
    rules = _Rules(renamed, roles, along, stored, spreads_scalars or len(along) > 1, dates)
    shaped = {path: rules.reshaped(info) for path, info in renamed.items()}
    demoted = {path for path, info in arrays.items() if info.is_coordinate and not shaped[path].info.is_coordinate}
    for path, each in shaped.items() if demoted else ():
        if roles[path] == "data":
            shaped[path] = each._replace(info=_naming(each.info, demoted, arrays))
    return {path: each for path, each in shaped.items() if each.info is not arrays[path]}


def _named_after_labels(arrays: Arrays, along: Sequence[str]) -> dict[str, ArrayInfo]:
    renamed = dict(arrays)
    for label in labels_among(arrays, along):
        if not label.shape or label.is_coordinate:
            continue
        [old] = renamed[label.path].dimensions
        if old in along and label.shape == (1,):  # it is as good as a scalar
            continue
        if label.dtype == "S1":
            raise ValueError(f"{label.path!r} is a row of single characters. Store it as text")
        if old in along or old is None:
            raise ValueError(
                f"{label.path!r} lies along {old!r}, so the two cannot both be dimensions. Name one of them"
            )
        renamed = _renamed(renamed, old, label)
    return renamed


def _with_a_lead_for_a_time(
    arrays: dict[str, ArrayInfo], roles: Mapping[str, Role], along: Sequence[str], dates: Collection[str]
) -> dict[str, ArrayInfo]:
    in_use = {name for path, info in arrays.items() if roles[path] == "data" for name in info.dimensions}
    lone = [each for each in labels_among(arrays, along) if each.shape in ((), (1,)) and each.name not in in_use]
    others = [each for each in lone if not _holds_dates(each, dates)]
    if not 0 < len(others) < len(lone):
        return arrays
    lead = next(filter(_is_lead, others), others[-1])
    times = (each for each in arrays.values() if each.shape == (1,) and _holds_dates(each, dates))
    old = next((name for each in times if (name := each.dimensions[0]) in in_use and name not in along), None)
    return arrays if old is None else _renamed(arrays, old, lead)


def _renamed(arrays: dict[str, ArrayInfo], old: str, label: ArrayInfo) -> dict[str, ArrayInfo]:
    """Give a dimension the name of a label, in the arrays that this is the label for."""
    renamed = dict(arrays)
    for path, info in arrays.items():
        if old in info.dimensions and found_near([label.name], info, arrays) == [label.path]:
            renamed[path] = replace(
                info, dimensions=tuple(label.name if name == old else name for name in info.dimensions)
            )
    return renamed


def _naming(data: ArrayInfo, coordinates: Collection[str], arrays: Arrays) -> ArrayInfo:
    """Have data name the coordinates that are no longer dimensions, so that readers still take them for such."""
    named = cf.names_in(data.attributes, "coordinates")
    added = [
        arrays[path].name for path in sorted(coordinates) if found_near([arrays[path].name], data, arrays) == [path]
    ]
    return replace(data, attributes={**data.attributes, "coordinates": " ".join(dict.fromkeys([*named, *added]))})


class _Rules:
    def __init__(
        self,
        arrays: Arrays,
        roles: Mapping[str, Role],
        along: Sequence[str],
        stored: StoredDimensions,
        spreads_scalars: bool,
        dates: Collection[str],
    ) -> None:
        self._arrays, self._roles, self._along, self._stored = arrays, roles, along, stored
        self._spreads_scalars, self._dates = spreads_scalars, dates
        self._labels = {info.path: info for info in labels_among(arrays, along)}
        self._owners = {info.bounds: info for info in arrays.values() if info.bounds}
        data = [info for path, info in arrays.items() if roles[path] == "data"]
        self._of_data = {path for info in data for path in found_near(map(str, info.dimensions), info, arrays)}

    def reshaped(self, info: ArrayInfo) -> Reshaped:
        is_lone = self._has_a_lone_axis(info)
        core = replace(info, dimensions=(), shape=()) if is_lone else info
        if not (gained := self._gains(core)):
            return Reshaped(info)
        dimensions = (*(label.name for label in gained), *core.dimensions)
        shape = (*(label.shape[0] if label.shape else 1 for label in gained), *core.shape)
        return Reshaped(replace(info, dimensions=dimensions, shape=shape), len(gained), is_lone)

    def _has_a_lone_axis(self, info: ArrayInfo) -> bool:
        """Say whether an array is a scalar in all but shape, as is a `reference_time` that is its own dimension."""
        if info.shape != (1,):
            return False
        if info.path in self._labels:
            return not info.is_coordinate
        is_unused = not any(info.name in other.dimensions for other in self._arrays.values() if other is not info)
        return info.is_coordinate and self._holds_dates(info) and is_unused

    def _gains(self, info: ArrayInfo) -> list[ArrayInfo]:
        """Return the labels of the dimensions that an array gains."""
        if info.path in self._labels:
            return [] if info.shape else [info]
        near = (self._labels.get(path) for path in found_near(self._along, info, self._labels))
        lacking = [label for label in near if label and label.name not in info.dimensions]
        owner = self._owners.get(info.path)
        if owner is not None and owner.path in self._labels:
            return [label for label in lacking if label is owner and self._is_single(label)]
        subject = owner if owner is not None and self._roles[owner.path] != "data" else info
        is_step_time = self._is_step_time(subject)
        if (stored := self._stored(info.path)) is not None:
            return [label for label in lacking if label.name in stored and (is_step_time or self._is_single(label))]
        if is_step_time:
            return self._changing(subject, lacking)
        return [label for label in lacking if self._roles[info.path] == "data" and self._does_data_lack(label)]

    def _is_single(self, label: ArrayInfo) -> bool:
        return label.shape in ((), (1,))

    def _does_data_lack(self, label: ArrayInfo) -> bool:
        return self._is_single(label) and not (label.is_coordinate and label.path in self._of_data)

    def _is_step_time(self, info: ArrayInfo) -> bool:
        if not info.shape:
            return self._holds_dates(info) or _is_lead(info) or info.name == "expver"  # ERA5's mark of final data
        is_auxiliary = self._roles[info.path] == "coordinate" and not info.is_coordinate
        follows_labels = any(name in self._along or _is_lead(self._coordinate(name, info)) for name in info.dimensions)
        is_valid_time = len(info.shape) == 1 and cf.is_valid_time(info.name, info.attributes)
        return is_auxiliary and self._holds_dates(info) and (follows_labels or is_valid_time)

    def _changing(self, times: ArrayInfo, lacking: list[ArrayInfo]) -> list[ArrayInfo]:
        """Return those of some labels that a step time may change with. A run and a lead leave room for no other."""
        if not (times.shape or self._spreads_scalars):
            lacking = list(filter(self._does_data_lack, lacking))
        if len(self._along) > 1:
            lacking = [label for label in lacking if not label.horizontal_axis]
        labels = [*lacking, *(self._coordinate(name, times) for name in times.dimensions)]
        if any(label and self._holds_dates(label) for label in labels) and any(map(_is_lead, labels)):
            return [label for label in lacking if self._holds_dates(label) or _is_lead(label)]
        return lacking

    def _coordinate(self, dimension: str | None, near: ArrayInfo) -> ArrayInfo | None:
        return next((self._arrays[path] for path in found_near([str(dimension)], near, self._arrays)), None)

    def _holds_dates(self, info: ArrayInfo) -> bool:
        return _holds_dates(info, self._dates)


def _holds_dates(info: ArrayInfo, dates: Collection[str]) -> bool:
    return info.dtype.kind == "M" or is_time(info.attributes.get("units")) or info.path in dates


def _is_lead(info: ArrayInfo | None) -> bool:
    if info is None:
        return False
    is_duration = info.holds_durations or str(info.attributes.get("units")) in ("days", "hours", "minutes", "seconds")
    return is_duration or info.attributes.get("standard_name") == "forecast_period"
