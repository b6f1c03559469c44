"""Pairs one dimension's labels in the base and on both sides of a merge, which gives their lineup.

Sorted labels can be paired whatever was done to them. Unsorted ones may only be added to, unless both sides agree on
them. Where no label has moved and none can be left without values, positions do as well, and little or nothing is read.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from txstore._commit.labels import relabelling
from txstore._commit.merging.lineup import Lineup, Which
from txstore._commit.merging.sides import ROLES, MergeSide, Obstacle, Role, Sides, other_than
from txstore._dataset.dataset import Labelling
from txstore._dataset.pairing import NONE
from txstore._dataset.tree_dataset import TreeDataset
from txstore._dataset.versions import is_unreadable
from txstore._draft.changes import is_same_lineage
from txstore._errors import Conflict, TxstoreError, VirtualAccessError
from txstore._format.rows import Ints
from txstore._model import limits
from txstore._model.array_info import ArrayInfo
from txstore._model.cf import horizontal_axis
from txstore._model.converter import Converter, MisfitError, Rounding, mean_the_same
from txstore._model.encoding import encoding_of
from txstore._model.labels import Labels, Numbers, comparable, rounding_of
from txstore._model.untrusted import reading
from txstore._tree import index


def line_up(sides: Sides, labelling: Labelling) -> Lineup | None:
    """Pair a dimension's labels. Return None where positions will do, and raise Obstacle if nothing will."""
    ours, theirs = (sides[role].dataset.labels_node(labelling) for role in ROLES)
    if ours is None or theirs is None:
        return None
    labels = _LabelMerge(sides, labelling)
    if sides.base.labels_node(labelling) is None:
        has_had_arrays = any(sides.base.node(path).kind for path in sides.ours.dataset.labelled_by(labelling))
        if has_had_arrays or labels.are_stored_alike:
            return None
    elif labels.are_quick_to_compare and labels.have_stayed and labels.differ_by_an_append_at_most:
        return None
    try:
        lineup = labels.paired()
    except Obstacle as obstacle:
        would_access_help = obstacle.conflict.kind == "access" and not labels.differ_by_an_append_at_most
        if "base" in labels.datasets and labels.have_stayed and not would_access_help:
            return None
        if not labels.are_equal_on_both_sides:
            raise
        return labels.without_the_base()
    have_stayed = "base" in labels.datasets and all(map(lineup.is_in_place_on, ROLES))
    is_encoded_anew = not all(is_same_lineage(sides.base.labels_node(labelling), node) for node in (ours, theirs))
    return None if have_stayed and not is_encoded_anew and labels.differ_by_an_append_at_most else lineup


class _LabelMerge:
    def __init__(self, sides: Sides, labelling: Labelling) -> None:
        self._sides, self._labelling = sides, labelling
        everywhere: dict[Which, TreeDataset] = {
            "base": sides.base,
            "ours": sides.ours.dataset,
            "theirs": sides.theirs.dataset,
        }
        self.datasets = {which: each for which, each in everywhere.items() if each.labels_node(labelling)}
        self._nodes = {which: each.labels_node(labelling) for which, each in self.datasets.items()}
        self._metadata = {which: each.node(each.array_of(labelling)) for which, each in self.datasets.items()}
        self._lengths: dict[Which, int] = {"base": 0}
        self._lengths |= {which: (each.shape or (0,))[0] for which, each in self._metadata.items()}

    # What can be told without reading them all

    @cached_property
    def are_stored_alike(self) -> bool:
        return self._sides.connection.comparer.whenever_referenced().same_state(*map(self._nodes.get, ROLES))

    @property
    def are_quick_to_compare(self) -> bool:
        """Whether each side has rewritten at most the last of the base's chunks, as an append does."""
        last = (self._metadata["base"].grid_shape or (0,))[0] - 1
        comparer, base = self._sides.connection.comparer, index.runs_of(self._nodes["base"])
        firsts = (next(comparer.changed_rows(base, index.runs_of(self._nodes[role])), None) for role in ROLES)
        return all(rows is None or rows[0].coords(0) >= (last,) for rows in firsts)

    @cached_property
    def have_stayed(self) -> bool:
        """Whether each side has the base's labels at the same positions, as far as both reach."""
        base = self._sides.base
        return not any(relabelling(self._labelling, base, self.datasets[role], base) for role in ROLES)

    @property
    def differ_by_an_append_at_most(self) -> bool:
        """Whether, given that labels have stayed, the result is sure to have values for every one of them."""
        resizers = [role for role in ROLES if self._lengths[role] != self._lengths["base"]]
        if len(resizers) != 1:
            return not resizers or self.are_stored_alike
        other = self._sides[other_than(resizers[0])]
        has_other_shaped = any(
            self._labelling in other.dataset.labellings_of(path) for path in filter(other.has_shaped, other.paths)
        )
        return self._lengths[resizers[0]] > self._lengths["base"] and not has_other_shaped

    @property
    def are_equal_on_both_sides(self) -> bool:
        if self.are_stored_alike:
            return True
        are_as_many = self._lengths["ours"] == self._lengths["theirs"]
        return are_as_many and not relabelling(self._labelling, self.datasets["ours"], self.datasets["theirs"])

    def without_the_base(self) -> Lineup:
        """Line up two sides that have the same labels as if each had added them all, so that they must agree."""
        positions = np.arange(self._lengths["ours"])
        places: dict[Which, Ints] = {"base": np.full(len(positions), NONE), "ours": positions, "theirs": positions}
        return Lineup.of(places, self._lengths)

    # Pairing

    def paired(self) -> Lineup:
        self._require_same_meaning()
        numbers, labels = self._read()
        base = labels.setdefault("base", labels["ours"].select(slice(0)))
        ours, theirs = labels["ours"], labels["theirs"]
        if self._labelling.kind == "coordinate" and all(each.direction for each in labels.values()):
            row, _ = base.union(ours.joined(theirs), descending=_direction(base, ours, theirs) < 0)
            self._require_one_spelling(row, ours, theirs)
        elif len(ours) == len(theirs) and ours.matches(theirs).all():
            row = ours.joined(base.select(ours.find(base) == NONE))
        else:
            row = self._unsorted_row(labels)
        lineup = Lineup.of({which: each.find(row) for which, each in labels.items()}, self._lengths)
        corrected = {role: self._corrected_by(lineup, role) for role in ROLES}
        self._require_corrections_to_stand(lineup, corrected)
        # One label alone may as well have been trimmed, and another added with equal values.
        correctors = tuple(role for role in ROLES if len(corrected[role]) > 1)
        return replace(lineup, encoder=self._encoder(lineup, numbers), correctors=correctors)

    def _read(self) -> tuple[dict[Which, Numbers], dict[Which, Labels]]:
        if max(self._lengths.values()) > limits.LABELS:
            raise self._obstacle(f"one side changed this coordinate, and over {limits.LABELS:,} cannot be paired")
        numbers: dict[Which, Numbers] = {}
        try:
            for which, dataset in self.datasets.items():
                array = dataset.array(dataset.array_of(self._labelling))
                is_as_in_base = "base" in numbers and self._nodes[which] == self._nodes["base"]
                numbers[which] = numbers["base"] if is_as_in_base else (array.info, dataset.read_labels(array))
            with reading(f"the values of {self._labelling.path!r}"):
                labels = comparable([*numbers.values()])
                if any(each.missing.any() or not each.are_unique for each in labels):
                    raise TxstoreError("some repeat or are missing")
            return numbers, dict(zip(numbers, labels, strict=True))
        except TxstoreError as error:
            if not is_unreadable(error):
                raise
            kind = "access" if isinstance(error, VirtualAccessError) else "labels"
            reason = f"one side changed this coordinate, whose steps cannot be paired ({str(error).rstrip('.')})"
            raise Obstacle(Conflict(self._labelling.path, kind, reason)) from None

    def _require_one_spelling(self, row: Labels, ours: Labels, theirs: Labels) -> None:
        """Refuse where each side has worked out a label for the same pixel, and the two differ by rounding."""
        name, attributes = self._labelling.path.rpartition("/")[2], self._metadata["ours"].attributes
        rounding = rounding_of([ours, theirs]) if horizontal_axis(name, attributes) else 0
        if rounding and np.abs(np.diff(row.keys)).min() < rounding:
            raise self._obstacle("both sides added coordinate values that differ only by rounding")

    def _unsorted_row(self, labels: dict[Which, Labels]) -> Labels:
        """Put each added label after the one that it follows on its side, ours first. Raise at any other change.

        The exception is a side that has only removed labels from sorted ones.
        """
        base, row = labels["base"], labels["base"]
        follows = [np.arange(len(base))]
        for side, other in self._sides.both_ways:
            own = labels[side.role]
            in_base = base.find(own)
            stayed = in_base[in_base != NONE]
            may_remove = self._labelling.kind == "coordinate" and base.direction and own.direction
            if (np.diff(stayed) < 0).any() or (len(stayed) < len(base) and not may_remove):
                raise self._reordered(other)
            is_new = row.find(own) == NONE
            row = row.joined(own.select(is_new))
            follows.append(np.maximum.accumulate(in_base)[is_new])
        return row.select(np.argsort(np.concatenate(follows), kind="stable"))

    def _encoder(self, lineup: Lineup, numbers: dict[Which, Numbers]) -> Role | None:
        """Choose the side whose encoding holds the other's labels too. One that has changed its own is tried first."""
        encodings = {which: encoding_of(info) for which, (info, _) in numbers.items()}
        if encodings["ours"] == encodings["theirs"]:
            return None
        candidates = ROLES[::-1] if encodings["ours"] == encodings.get("base") else ROLES
        for role in candidates:
            info, others = numbers[other_than(role)]
            wanted = lineup.places[other_than(role)]
            try:
                Converter(info, numbers[role][0], Rounding.NOISE)(others[wanted[wanted != NONE]])
                return role
            except MisfitError:
                continue
        raise self._obstacle("each side has coordinate values that the other's type or units cannot hold")

    # Changes that only look like a removal and an addition

    def _require_same_meaning(self) -> None:
        """Refuse labels whose units or packing were edited in place. That corrects them all, the other side's too."""
        for role in ROLES:
            if is_same_lineage(self._nodes.get("base"), self._nodes[role]) and self._is_reinterpreted(role):
                other = self._sides[other_than(role)]
                raise self._obstacle(f"one side changed the units or packing of this coordinate, {self._use_by(other)}")

    def _is_reinterpreted(self, role: Role) -> bool:
        base, own = (ArrayInfo.of("", self._metadata[which]) for which in ("base", role))
        return not mean_the_same(base, own)

    def _corrected_by(self, lineup: Lineup, role: Role) -> Ints:
        """Return the positions at which a side has put new labels, if that is all that it did along the dimension."""
        in_base = lineup.in_base(role)
        has_moved_none = ((in_base == NONE) | (in_base == np.arange(len(in_base)))).all()
        is_as_long = self._lengths[role] == self._lengths["base"]
        is_all = is_as_long and has_moved_none and self._labelling not in self._sides[role].written
        return np.flatnonzero((in_base == NONE) & is_all)

    def _require_corrections_to_stand(self, lineup: Lineup, corrected: dict[Role, Ints]) -> None:
        """Refuse to correct a label that the other side removed, or corrected otherwise. Its step would come back."""
        for role in ROLES:
            other = other_than(role)
            is_own = np.isin(lineup.places[role], corrected[role]) & (lineup.places[other] == NONE)
            lost = np.setdiff1d(lineup.places[role][is_own], lineup.in_base(other))
            if len(np.intersect1d(lost, corrected[other])):
                raise self._obstacle("both sides corrected these coordinate values, in different ways")
            if len(lost) and len(corrected[role]) > 1:
                raise self._obstacle("one side corrected this coordinate, and the other removed some of its steps")

    def _reordered(self, other: MergeSide) -> Obstacle:
        return self._obstacle(f"one side reordered or filtered this unsorted coordinate, {self._use_by(other)}")

    def _use_by(self, side: MergeSide) -> str:
        written = side.written.get(self._labelling)
        return f"and the other wrote /{written} by its old values" if written else "and the other changed it too"

    def _obstacle(self, reason: str) -> Obstacle:
        return Obstacle(Conflict(self._labelling.path, "labels", reason))


def _direction(base: Labels, ours: Labels, theirs: Labels) -> int:
    """Return the direction of the result: that of a side which has reversed the labels, or else the one they have."""
    directions = [each.direction for each in (base, ours, theirs) if len(each) > 1] or [1]
    is_reversed = len(base) > 1 and -base.direction in directions
    return -base.direction if is_reversed else directions[0]
