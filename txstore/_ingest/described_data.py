"""Keeps a write by position from changing a coordinate beneath data that it does not write.

A write that has no data at all may change any coordinate, since it can only be meant to relabel what is stored.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from txstore._format.keys import is_within
from txstore._ingest import refusals
from txstore._ingest.fit import require_fit
from txstore._ingest.intent import Planning
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Converter, MisfitError, Rounding
from txstore._model.differences import differ_only_by_rounding, differing_numbers
from txstore._model.part import Variable
from txstore._model.roles import Role, described_by, roles_of
from txstore._model.values import decode


class DescribedData:
    """The stored arrays that the coordinates of one group describe, in that group and below it."""

    def __init__(self, planning: Planning, group: str, members: Mapping[str, Mapping[str, Variable]]) -> None:
        """`members` has the variables that are being written, by group."""
        self._planning, self._stored, self._group, self._members = planning, planning.stored, group, members

    def left_on(self, coordinate: ArrayInfo) -> list[str]:
        """Return the paths of the arrays on a dimension that are not written with its coordinate."""
        others = (each.info for path, each in self._written.items() if path != coordinate.path)
        if not self._has_data and not any(coordinate.name in info.dimensions for info in others):
            return []
        return [
            array.path for array in self._stored.series(self._group, coordinate.name) if array.path not in self._written
        ]

    def describes(self, stored: ArrayInfo) -> bool:
        """Say whether an array of the group is a coordinate of any kind, bounds or a grid mapping, and not data."""
        return self._roles[stored.path] != "data"

    def is_settled(self, variable: Variable, stored: ArrayInfo, region: Mapping[str, slice]) -> bool:
        """Say whether a variable is another coordinate that must stay as it is, and equals it. Raise if it differs.

        Cells of a region that are still empty, as in a template, may be given any value.
        """
        if not (kept := self._left_under(stored, variable.info, region)):
            return False
        variable, array = require_fit(variable, stored, region), self._stored.open(stored)
        old = array.read(tuple(region.get(name or "", slice(None)) for name in stored.dimensions))
        is_empty = decode(old, stored).missing
        if region or (stored.shape and not array.chunks.count_at_most()):
            is_empty = is_empty | (old == array.fill_value)
        try:
            new = Converter(variable.info, stored, Rounding.PRECISION)(self._planning.reader.read(variable))
        except MisfitError:
            new = None
        if new is not None:
            is_other = differing_numbers(old, new, stored)
            may_be_rounded = stored.dtype.kind == "f" and stored.time_units is None
            filled = np.where(is_empty, new, old)
            if not (is_other & ~is_empty).any() or (may_be_rounded and differ_only_by_rounding(filled, new)):
                return not (is_other & is_empty).any()
        why = f"and replacing it would put other coordinates on data of {kept[0]!r} that is not being written"
        raise refusals.differs(stored.path, why, ())

    def _left_under(self, stored: ArrayInfo, new: ArrayInfo, region: Mapping[str, slice]) -> list[str]:
        """Return the paths of the arrays that a coordinate describes, in some part that is not being written."""
        if not self.describes(stored) or not self._has_data:
            return []

        def is_left(array: ArrayInfo) -> bool:
            if (variable := self._written.get(array.path)) is None:
                return True
            return bool(region) and any(
                name not in new.dimensions for name, _ in {*array.lengths} - {*variable.info.lengths}
            )

        roles = roles_of(self._arrays, ()) | self._roles
        data = (array for array in described_by(stored, self._arrays) if roles[array.path] == "data")
        return [array.path for array in data if is_left(array)]

    @cached_property
    def _written(self) -> dict[str, Variable]:
        groups = (group for group in self._members if is_within(group, self._group))
        return {path: variable for group in groups for path, variable in self._members[group].items()}

    @cached_property
    def _arrays(self) -> dict[str, ArrayInfo]:
        groups, arrays = [self._group], dict[str, ArrayInfo]()
        for group in groups:
            arrays |= self._stored.arrays_in(group)
            groups += self._stored.groups_in(group)
        return arrays

    @cached_property
    def _roles(self) -> dict[str, Role]:
        """Those of the group's arrays and of the written. One describes others if it does so as stored or as new."""
        own = self._stored.arrays_in(self._group)
        roles = roles_of(own | {path: variable.info for path, variable in self._written.items()}, ())
        claims = [*((path, each.role) for path, each in self._written.items()), *roles_of(own, ()).items()]
        return roles | {path: role for path, role in claims if role != "data"}

    @cached_property
    def _has_data(self) -> bool:
        return any(self._roles[path] == "data" for path in self._written)
