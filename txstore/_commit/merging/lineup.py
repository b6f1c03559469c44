"""One dimension's labels in the base and on both sides of a merge, and which of them the result has."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from txstore._commit.merging.sides import ROLES, Role, other_than
from txstore._dataset.pairing import NONE
from txstore._format.rows import Ints, Mask

Which = Role | Literal["base"]


@dataclass(frozen=True)
class Lineup:
    """A row of all the labels that any version has, in the order of the result."""

    places: dict[Which, Ints]
    """For each version, where it has each label of the row, or NONE."""
    lengths: dict[Which, int]
    kept: Mask
    """Which labels the result has."""
    encoder: Role | None = None
    """The side whose coordinate lends the result its encoding, or None if both have the same."""
    correctors: tuple[Role, ...] = ()
    """The sides that have only put several labels in the place of others, and have left all data as it was."""

    @classmethod
    def of(cls, places: dict[Which, Ints], lengths: dict[Which, int]) -> Lineup:
        """Keep the labels that either side added, and those that neither removed."""
        base, ours, theirs = (places[which] != NONE for which in ("base", *ROLES))
        return cls(places, lengths, ~base | (ours & theirs))

    def in_result(self, which: Which) -> Ints:
        """Return where a version has each of the result's labels, or NONE."""
        return self.places[which][self.kept]

    def in_base(self, role: Role) -> Ints:
        """Return where the base has each of a side's labels, or NONE."""
        has_it = self.places[role] != NONE
        found = np.full(self.lengths[role], NONE)
        found[self.places[role][has_it]] = self.places["base"][has_it]
        return found

    def is_as_on(self, role: Role) -> bool:
        """Say whether the result has just this side's labels."""
        return np.array_equal(self.in_result(role), np.arange(self.lengths[role]))

    def is_in_place_on(self, role: Role) -> bool:
        """Say whether a side has the base's labels at the same positions, as far as both reach."""
        shared = self.in_base(role)[: self.lengths["base"]]
        return np.array_equal(shared, np.arange(len(shared)))

    def is_unchanged_by(self, role: Role) -> bool:
        return self.lengths[role] == self.lengths["base"] and self.is_in_place_on(role)

    def removed_only_by(self, role: Role) -> Ints:
        """Return the other side's positions of the labels that this side alone has removed, ascending."""
        others = self.places[other_than(role)]
        return np.sort(others[(self.places["base"] != NONE) & (self.places[role] == NONE) & (others != NONE)])

    def keeping(self, role: Role, positions: Ints) -> Lineup:
        """Return a lineup whose result also has the labels at some positions of a side."""
        return replace(self, kept=self.kept | np.isin(self.places[role], positions))
