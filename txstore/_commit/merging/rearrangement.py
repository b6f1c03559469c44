"""Finds where a side has reordered or filtered a dimension that has no labels, while the other side used it.

Only the values can show that, so `reordering.py` is asked only where the metadata and the chunks' rows give cause.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from txstore._commit.merging.sides import MergeSide, Sides
from txstore._draft.changes import is_same_lineage
from txstore._errors import Conflict, TxstoreError
from txstore._format import keys
from txstore._format.rows import Ints

if TYPE_CHECKING:
    from txstore._commit.reordering import Reordering


class _Suspect(NamedTuple):
    """An axis without labels of an array that one side has written."""

    axis: int
    name: str
    users: list[str]
    """The arrays that the other side has written along it."""
    is_remade: bool
    """Whether the side has shortened it, or has shifted the array or saved it anew."""


def rearranged(sides: Sides) -> Iterator[Conflict]:
    """Yield a conflict where one side has moved the steps of a dimension with no labels, and the other has used it."""
    for side, other in sides.both_ways:
        for path in sorted(filter(side.has_written, side.paths)):
            if suspects := list(_suspects_in(path, sides, side, other)):
                yield from _judged(path, suspects, sides, side, other)


def _suspects_in(path: str, sides: Sides, side: MergeSide, other: MergeSide) -> Iterator[_Suspect]:
    if not (old := sides.base.node(path)).shape:
        return
    new, group = side.dataset.node(path), path.rpartition("/")[0]
    if not new.shape or old.dimension_names != new.dimension_names:
        return
    is_replaced = path in side.departures
    is_shifted = not is_replaced and not is_same_lineage(sides.base.nodes.get(path), side.node(path))
    for axis, name in enumerate(new.dimension_names):
        if name is None or (sides.base.labelling_along(path, axis) and side.dataset.labelling_along(path, axis)):
            continue
        users = other.users.get(keys.join(group, name), [])
        if users and sides.agree_on(path):  # the other side has the new order too, but the base has not
            users = [user for user in users if side.has_written(user) and not sides.agree_on(user)]
        is_saved_anew = is_replaced and (group in side.departures or path in users)
        is_remade = new.shape[axis] < old.shape[axis] or is_shifted or is_saved_anew
        if users and (is_remade or side.has_overwritten(path)):
            yield _Suspect(axis, name, users, is_remade)


def _judged(path: str, suspects: list[_Suspect], sides: Sides, side: MergeSide, other: MergeSide) -> Iterator[Conflict]:
    from txstore._commit.reordering import Reordering, is_described_along  # these need zarr
    from txstore._dataset.versions import Version, is_unreadable

    def conflict(suspect: _Suspect, user: str, verb: str) -> Conflict:
        change = f"one side {verb} reordered or filtered it along {suspect.name!r}, which has no coordinate"
        return Conflict(path, "labels", f"{change}, and the other wrote /{user}")

    old, new = Version.of(sides.base, path), Version.of(side.dataset, path)
    assert old is not None and new is not None
    remade = {suspect.axis: suspect for suspect in suspects if suspect.is_remade}
    try:
        reordering = Reordering(old, new)
        for axis in reordering.rearranged_axes([*remade]) if remade else ():
            yield conflict(remade[axis], remade[axis].users[0], "has")
            return
        for suspect in suspects:
            if not suspect.is_remade and (user := _misplaced(reordering, suspect, sides, other)):
                yield conflict(suspect, user, "has")
                return
    except TxstoreError as error:
        if not is_unreadable(error):
            raise
        doubtful = [
            each for each in suspects if each.is_remade or not is_described_along(path, each.name, side.dataset)
        ]
        for suspect in doubtful[:1]:
            yield conflict(suspect, suspect.users[0], "may have")


def _misplaced(reordering: Reordering, suspect: _Suspect, sides: Sides, other: MergeSide) -> str | None:
    """Return an array that the other side wrote at steps which were moved in place. The cheap questions come first."""
    rewritten = reordering.rewritten_along(suspect.axis)
    users = [
        user for user in suspect.users if _has_written_at(user, suspect.name, rewritten, sides, other, reads=False)
    ]
    if not users:
        return None
    moved = reordering.moved_along(suspect.axis, rewritten)
    return next((user for user in users if _has_written_at(user, suspect.name, moved, sides, other, reads=True)), None)


def _has_written_at(path: str, dimension: str, positions: Ints, sides: Sides, side: MergeSide, *, reads: bool) -> bool:
    """Say whether a side has changed an array at some steps. Unless it `reads`, all of a rewritten chunk counts."""
    from txstore._dataset.comparison import Budget, Comparison
    from txstore._dataset.versions import Version

    if not len(positions):
        return False
    old, new = Version.of(sides.base, path), Version.of(side.dataset, path)
    if old is None or new is None or old.info.dimensions != new.info.dimensions:
        return True
    axis = new.info.dimensions.index(dimension)
    comparison = Comparison.by_label(old, new)
    has_added_across = any(
        not pairing.has_every_new_cell for each, pairing in enumerate(comparison.axes) if each != axis
    )
    if has_added_across or new.shape[axis] <= positions[-1]:  # or has cut those steps off
        return True
    budget = Budget.for_a_conflict() if reads else Budget(0, 0)
    return len(comparison.changed_along(axis, positions, budget).positions) > 0
