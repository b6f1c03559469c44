"""One array in the base and on both sides of a merge, and how their positions pair up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from txstore._commit.merging.lineup import Lineup, Which
from txstore._commit.merging.sides import ROLES, Obstacle, Role, Sides
from txstore._dataset.comparison import Comparison
from txstore._dataset.dataset import Labelling
from txstore._dataset.pairing import ListedPairing, Pairing
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import Version
from txstore._errors import Conflict
from txstore._format.keys import Coords
from txstore._format.rows import Ints
from txstore._model.cf import bounds_of
from txstore._model.gaps import fill_is_missing


class ArrayVersions:
    """At least one side must have the array. A version in the base counts only if it has the same axes."""

    def __init__(
        self, sides: Sides, path: str, lineups: Mapping[Labelling, Lineup], obstacles: Mapping[Labelling, Conflict]
    ) -> None:
        self.sides, self.path, self._obstacles = sides, path, obstacles
        self.roles: list[Role] = [role for role in ROLES if sides[role].dataset.node(path).kind == "array"]
        self._datasets: dict[Which, TreeDataset] = {role: sides[role].dataset for role in self.roles}
        first = self._datasets[self.roles[0]]
        self._names = first.node(path).dimension_names
        base = sides.base.node(path)
        if base.kind == "array" and base.dimension_names == self._names:
            self._datasets["base"] = sides.base
        self.labellings = [first.labelling_along(path, axis) for axis in range(len(self._names))]
        self.lineups = [lineups.get(each) if each else None for each in self.labellings]
        """For each axis, its lineup, or None if it is paired by position."""
        holders = [each and first.array_of(each) for each in self.labellings]
        self.holds_labels = path in holders
        families = [holder and (holder, bounds_of(holder, first.node(holder).attributes)) for holder in holders]
        self.own_lineup = next((self.lineups[at] for at, family in enumerate(families) if path in (family or ())), None)
        """The lineup whose labels it holds, or their bounds. Those are merged by value, and share their units."""

    def is_unchanged_by(self, role: Role) -> bool:
        """Say whether a side has left alone both the array and its labels."""
        has_kept_labels = all(lineup.is_unchanged_by(role) for lineup in self.lineups if lineup)
        return self.path not in self.sides[role].paths and (has_kept_labels or role not in self.roles)

    def has_labels_of(self, role: Role) -> bool:
        """Say whether the result has this side's labels along every axis, and for labels themselves its encoding."""
        has_its_encoding = self.own_lineup is None or self.own_lineup.encoder in (None, role)
        return has_its_encoding and all(lineup.is_as_on(role) for lineup in self.lineups if lineup)

    @cached_property
    def by_role(self) -> dict[Which, Version]:
        """The versions that there are. Raises Obstacle if their axes cannot be paired."""
        for labelling in self._obstacles.keys() & self.labellings:
            raise Obstacle(self._obstacles[labelling])
        versions = {which: found for which, each in self._datasets.items() if (found := Version.of(each, self.path))}
        for which, version in versions.items():
            self._require_paired(which, version)
        return versions

    @cached_property
    def is_by_value(self) -> bool:
        """Whether the sides' numbers are converted to one encoding, as they may be for labels, bounds and dates.

        A tool that saves dates anew chooses their units itself. But to edit the units in place changes the dates.
        """
        if self.own_lineup or len(self.roles) == 1:
            return self.own_lineup is not None
        sides, base = [self.by_role[role] for role in ROLES], self.by_role.get("base")
        units = [side.info.time_units for side in sides]
        is_edited = any(base and base.node.id == s.node.id and base.info.time_units != s.info.time_units for s in sides)
        return all(each and each.epoch is not None for each in units) and units[0] != units[1] and not is_edited

    @cached_property
    def allows_gaps(self) -> bool:
        """Whether a cell that no side has may be a gap, and a side's gap gives way to the other's data."""
        return self.sides.allow_gaps_in(self.path) and all(
            fill_is_missing(self.by_role[role].info) for role in self.roles
        )

    def _require_paired(self, which: Which, version: Version) -> None:
        if version.info.dimensions != self._names:
            reason = "one side changed its dimensions, and the other changed it too"
            raise Obstacle(Conflict(self.path, "meaning", reason))
        for axis, (labelling, lineup) in enumerate(zip(self.labellings, self.lineups, strict=True)):
            follows_them = version.dataset.labelling_along(self.path, axis) == labelling
            if lineup and not (follows_them and version.shape[axis] == lineup.lengths[which]):
                reason = f"the coordinate {version.dimension(axis)!r} has changed, and this array does not match it"
                raise Obstacle(Conflict(self.path, "shape", reason))

    @cached_property
    def shape(self) -> Coords:
        """The shape of the result. Raises Obstacle if an axis with no lineup has two new lengths."""
        shape = []
        for axis, lineup in enumerate(self.lineups):
            lengths = {which: version.shape[axis] for which, version in self.by_role.items()}
            new = {lengths[role] for role in self.roles} - {lengths.get("base")}
            if lineup is None and len(new) > 1:
                raise Obstacle(Conflict(self.path, "shape", "both sides changed the shape"))
            shape.append(int(lineup.kept.sum()) if lineup else next(iter(new or lengths.values())))
        return tuple(shape)

    def since_base(self, role: Role) -> Comparison | None:
        """Compare the base's version with a side's. Return None if the base has none."""
        if "base" not in self.by_role:
            return None
        base, own = self.by_role["base"], self.by_role[role]
        positions = [lineup.in_base(role) if lineup else None for lineup in self.lineups]
        return Comparison(base, own, _pairings(base, positions, own.shape, own.chunk_shape))

    def to_result(self, which: Which, chunk_shape: Coords) -> list[Pairing]:
        """Pair a version, as the old one, with a result that has this chunk shape."""
        positions = [lineup.in_result(which) if lineup else None for lineup in self.lineups]
        return _pairings(self.by_role[which], positions, self.shape, chunk_shape)


def _pairings(old: Version, positions: Sequence[Ints | None], shape: Coords, chunk_shape: Coords) -> list[Pairing]:
    """Pair a version with an array of some shape: by each axis's list of old positions, or with None by position."""
    axes: list[Pairing] = []
    for axis, listed in enumerate(positions):
        chunks = old.chunk_shape[axis], chunk_shape[axis]
        if listed is None:
            axes.append(Pairing(old.shape[axis], shape[axis], *chunks))
        else:
            axes.append(ListedPairing(listed, old.shape[axis], *chunks))
    return axes
