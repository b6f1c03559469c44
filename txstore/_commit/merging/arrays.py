"""Plans the merge of one array that both sides have changed, or whose labels one of them has.

The result is made on the node of one side, the *anchor*, and has its encoding. That is ours, unless only theirs has
stored the array in a new way, or has it at all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from txstore._commit.merging.cubes import valid_times_of
from txstore._commit.merging.metadata import MergedAttributes, changed_fields, changed_meaning, merge_attributes
from txstore._commit.merging.places import located
from txstore._commit.merging.sides import ROLES, Obstacle, Role, other_than
from txstore._commit.merging.versions import ArrayVersions
from txstore._commit.rules import MEANING_CHANGED, PAST_THE_EDGE, REINTERPRETED, about_chunks
from txstore._dataset.boxes import chunks_in
from txstore._dataset.comparison import Comparison
from txstore._dataset.pairing import NONE
from txstore._dataset.versions import Version, is_unreadable
from txstore._draft.changes import describe_documents, is_same_lineage
from txstore._errors import Conflict, TxstoreError
from txstore._format import documents
from txstore._format.documents import Fact
from txstore._format.records import Node
from txstore._format.rows import Ints
from txstore._model.attributes import AttributeMerge
from txstore._model.cf import MEANING_ATTRIBUTES
from txstore._model.converter import mean_the_same
from txstore._model.gaps import can_be_missing
from txstore._model.values import Values


@dataclass(frozen=True)
class ArrayPlan:
    versions: ArrayVersions
    anchor: Role
    documents: dict[str, bytes]
    conflicts: list[Conflict]
    valid_times: Values | None
    """The whole result, if it is a table of those. It has the numbers for the cells that neither side has."""

    @property
    def other(self) -> Role | None:
        """The side that is not the anchor, if it has the array."""
        return other_than(self.anchor) if len(self.versions.roles) > 1 else None


def plan_array(versions: ArrayVersions, winner: Role | None) -> ArrayPlan:
    """Plan all but the chunks. Raise Obstacle if the versions cannot be merged."""
    by_role, path = versions.by_role, versions.path
    base = versions.sides.base.nodes.get(path)
    anchor, attributes = versions.roles[0], MergedAttributes({}, [])
    if len(versions.roles) > 1:
        ours, theirs = (by_role[role].node for role in ROLES)
        _require_same_array(versions, base)
        anchor = _anchor(versions, base)
        merge = AttributeMerge(path, prefers_theirs=winner == "theirs")
        own = (*MEANING_ATTRIBUTES, "dtype") if versions.is_by_value else ()  # they go with the anchor's encoding
        attributes = merge_attributes(merge, base, ours, theirs, except_for=own)
    encoder = versions.own_lineup and versions.own_lineup.encoder
    if encoder not in (None, anchor) and by_role[anchor].info.inherited_units:
        raise Obstacle(Conflict(path, "meaning", "one side created these bounds in units that the other has changed"))
    are_regular = all(version.info.has_regular_chunks for version in by_role.values())
    if (any(versions.lineups) or versions.is_by_value) and not are_regular:
        raise Obstacle(Conflict(path, "shape", "its steps have moved, and its chunk grid is not regular"))
    valid_times = valid_times_of(versions, anchor)
    if valid_times is None and not (versions.allows_gaps and can_be_missing(by_role[anchor].info)):
        _require_no_gap(versions, by_role[anchor])
    for role in versions.roles:
        _require_nothing_cut_off(versions, role)
    name = ".zarray" if by_role[anchor].metadata.zarr_format == 2 else "zarr.json"
    facts = attributes.facts | {Fact(name, "field", "shape"): list(versions.shape)}
    merged = documents.with_facts(by_role[anchor].node.documents, facts)
    return ArrayPlan(versions, anchor, merged, attributes.conflicts, valid_times)


def is_stored_alike(one: Node, other: Node) -> bool:
    """Say whether a chunk of one array holds the same numbers in the other. Their lengths may differ."""
    return describe_documents("", one, other).effect == "edit"


def _require_same_array(versions: ArrayVersions, base: Node | None) -> None:
    """Refuse unless what each side has at the path can be taken for a version of one array.

    An array that was created anew is compared by what it holds, but only if its axes have names to go by.
    """
    path, first = versions.path, versions.by_role["ours"]
    has_names = any(first.info.dimensions) or any(versions.labellings)
    if base is None:
        if not has_names:
            raise Obstacle(Conflict(path, "node", "both sides created an array here, and they differ"))
        return
    for role in ROLES:
        node = versions.by_role[role].node
        if path in versions.sides[role].moved or (node.id != base.id and not has_names):
            raise Obstacle(Conflict(path, "node", "one side replaced this node, and the other changed it"))
        have_labels_moved = any(lineup and not lineup.is_in_place_on(role) for lineup in versions.lineups)
        if node.id == base.id and not (is_same_lineage(base, node) or have_labels_moved):
            raise Obstacle(Conflict(path, "meaning", REINTERPRETED))


def _anchor(versions: ArrayVersions, base: Node | None) -> Role:
    """Choose the side whose encoding the result has. Raise if the other's chunks would mean something else in it."""
    if versions.own_lineup:
        return versions.own_lineup.encoder or "ours"
    ours, theirs = (versions.by_role[role] for role in ROLES)
    if versions.is_by_value:  # the finer units can hold both sides' dates
        steps = [side.info.time_units.step if side.info.time_units else 0 for side in (ours, theirs)]
        return "theirs" if steps[1] < steps[0] else "ours"
    _require_same_meaning(versions, base)
    if is_stored_alike(ours.node, theirs.node):
        have_they_extended_the_grid = changed_fields(ours.node, theirs.node) >= {"chunk_grid"}
        return "theirs" if have_they_extended_the_grid and versions.shape == theirs.shape else "ours"
    recoders = [role for role in ROLES if base is None or not is_stored_alike(base, versions.by_role[role].node)]
    is_edited_in_place = any(base and base.id == versions.by_role[role].node.id for role in recoders)
    are_same_numbers = ours.info.dtype == theirs.info.dtype and mean_the_same(ours.info, theirs.info)
    are_regular = ours.info.has_regular_chunks and theirs.info.has_regular_chunks
    is_same_format = ours.metadata.zarr_format == theirs.metadata.zarr_format
    if is_edited_in_place or not (recoders and are_same_numbers and are_regular and is_same_format):
        raise Obstacle(Conflict(versions.path, "meaning", REINTERPRETED))
    return recoders[0]


def _require_same_meaning(versions: ArrayVersions, base: Node | None) -> None:
    """Refuse where one side changed what the numbers mean, and the other wrote some or changed that in another way."""
    ours, theirs = (versions.by_role[role] for role in ROLES)
    differing = changed_meaning(ours.node, theirs.node)
    if not differing or ours.info.meaning == theirs.info.meaning:
        return
    changed = {role: changed_meaning(base, versions.by_role[role].node) & differing for role in ROLES}
    for side, other in versions.sides.both_ways:
        has_other_written = other.has_written(versions.path) or any(
            lineup and not lineup.is_unchanged_by(other.role) for lineup in versions.lineups
        )
        if changed[side.role] and (has_other_written or changed[other.role] - changed[side.role]):
            raise Obstacle(Conflict(versions.path, "meaning", MEANING_CHANGED, tuple(sorted(changed[side.role]))))


def _require_no_gap(versions: ArrayVersions, anchor: Version) -> None:
    """Refuse a result with cells that neither side has."""
    lacking: dict[Role, list[int]] = {}
    for role in versions.roles:
        axes = versions.to_result(role, anchor.chunk_shape)
        lacking[role] = [axis for axis, pairing in enumerate(axes) if not pairing.has_every_new_cell]
    if len(lacking) == 1:
        [(role, axes_lacked)] = lacking.items()
        if axes_lacked:
            reason = "one side created it, and it has no values for these steps, which the other side has"
            raise Obstacle(_gap(versions, reason, role, axes_lacked[0]))
        return
    for ours in lacking["ours"]:
        for theirs in (axis for axis in lacking["theirs"] if axis != ours):
            one, other = (anchor.dimension(axis) for axis in (theirs, ours))
            reason = f"one side added along {one!r} and the other along {other!r}, so neither has the corner"
            raise Obstacle(_gap(versions, reason, "theirs", theirs))


def _gap(versions: ArrayVersions, reason: str, lacking: Role, axis: int) -> Conflict:
    """Describe a gap by the labels that one side lacks along an axis, as the other has them."""
    lineup, labelling = versions.lineups[axis], versions.labellings[axis]
    conflict = Conflict(versions.path, "gap" if lineup else "shape", reason)
    dataset = versions.sides[other_than(lacking)].dataset
    if lineup and labelling and (labels := Version.of(dataset, dataset.array_of(labelling))):
        positions = lineup.in_result(other_than(lacking))[lineup.in_result(lacking) == NONE]
        return located(conflict, labels, {0: np.sort(positions)})
    return conflict


def _require_nothing_cut_off(versions: ArrayVersions, role: Role) -> None:
    """Refuse where a side has changed cells past the end of an axis with no lineup, which the other has shortened."""
    if not versions.sides[role].has_written(versions.path):
        return
    for axis, length in enumerate(versions.shape):
        is_cut = versions.lineups[axis] is None and length < versions.by_role[role].shape[axis]
        if is_cut and (comparison := versions.since_base(role)):
            lost = about_chunks(versions.path, "shape", PAST_THE_EDGE, _changed_past(comparison, axis, length))
            if lost:
                raise Obstacle(lost)


def _changed_past(comparison: Comparison, axis: int, length: int) -> Iterator[Ints]:
    """Yield the chunks that have changed at or past a position. Only those that lie across it are read."""
    pairing = comparison.axes[axis]
    first_beyond = -(-length // pairing.new_chunk) if comparison.is_alike else pairing.new_stretches
    for suspects in comparison.shared_suspects(axis, range(length // pairing.new_chunk, pairing.new_stretches)):
        is_beyond = suspects[axis] >= first_beyond
        yield suspects[:, is_beyond]
        for box in comparison.boxes(suspects[:, ~is_beyond]):
            try:
                if (comparison.differing_along(axis, box) < length).all():
                    continue
            except TxstoreError as error:
                if not is_unreadable(error):
                    raise
            yield from chunks_in(box)
