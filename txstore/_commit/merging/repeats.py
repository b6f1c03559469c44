"""Finds out whether a merge would bring in again what both sides hold already, and so undo a correction of it.

That is a risk with work that is not in their base: cherry-picks, and commits that this repository lacks. The merge is
rehearsed twice, once with the picks made on its base too. Such a base is only a guess at what the two sides had in
common, so what comes of it is never committed. If the two results differ, the merge is refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from txstore._commit.merging.sides import Role, Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._dataset.tree_dataset import TreeDataset
from txstore._draft.draft import Draft
from txstore._errors import Conflict
from txstore._format import documents
from txstore._format.entries import State
from txstore._format.keys import is_bookkeeping
from txstore._log.holdings import Change, Shared
from txstore._log.state import is_live
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


def why_in_doubt(
    connection: Connection, state: State, shared: Shared, trees: Sequence[StoredTree], winner: Role | None
) -> str | None:
    """Say why the merge of a base, our tree and theirs may undo a correction. Return None if it does not."""
    if shared.absent:
        return f"both sides have {shared.absent[0]}, which is not in this repository, and may have corrected it"
    if not shared.picks:
        return None
    rehearsal, (base, ours, theirs) = _Rehearsal(connection), trees
    with_picks = base
    for pick in shared.picks:
        if not all(is_live(state, ref.position) for ref in pick):
            return f"both sides have the cherry-pick {pick.after.id}, which has expired, and may have corrected it"
        if (tree := rehearsal.picked(pick, with_picks)) is None:
            return f"both sides have the cherry-pick {pick.after.id}, which builds on work that their base lacks"
        with_picks = tree
    plain, _ = rehearsal.merged(base, ours, theirs, winner)
    informed, conflicts = rehearsal.merged(with_picks, ours, theirs, winner)
    for path in rehearsal.differing(plain, informed) if plain and informed else (each.path for each in conflicts):
        return f"/{path} was changed after a cherry-pick between the two, and the merge would undo that"
    return None


class _Rehearsal:
    """Merges whose results can be read, and are never made durable."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._writer = connection, connection.new_writer()

    def picked(self, pick: Change, onto: StoredTree) -> StoredTree | None:
        """Return a tree with a change made. A step that it lacks stays out, as both sides then count as adding it."""
        before, after = map(self._connection.tree, pick)
        result, conflicts = self.merged(before, onto, after, None)
        are_of_steps = {conflict.kind == "removed" for conflict in conflicts}
        if result is None and len(are_of_steps) == 1:
            result, _ = self.merged(before, onto, after, "ours" if all(are_of_steps) else "theirs")
        return result

    def merged(
        self, base: StoredTree, ours: StoredTree, theirs: StoredTree, winner: Role | None
    ) -> tuple[StoredTree | None, list[Conflict]]:
        draft = Draft(ours, self._writer)
        verdict = ThreeWay(Sides.of(self._connection, base, ours, theirs)).merge(winner, draft)
        return None if verdict.is_refused else StoredTree(self._connection.reader, draft.build()), verdict.conflicts

    def differing(self, one: StoredTree, other: StoredTree) -> Iterator[str]:
        """Yield the paths and keys at which two trees read differently, however each has stored that."""
        datasets = [TreeDataset(self._connection, tree.nodes) for tree in (one, other)]
        nodes, values = one.differences_to(other)
        for path, old, new in nodes:
            is_described_alike = old and new and not documents.changed_facts(old.documents, new.documents)
            if not is_described_alike or _has_other_values(path, datasets):
                yield path
        same_value = self._connection.comparer.same_value
        yield from (key for key, old, new in values if not (is_bookkeeping(key) or same_value(old, new)))


def _has_other_values(path: str, datasets: Sequence[TreeDataset]) -> bool:
    from txstore._dataset.comparison import Comparison  # these need zarr
    from txstore._dataset.versions import Version

    old, new = (Version.of(dataset, path) for dataset in datasets)
    if old is None or new is None:
        return False
    comparison = Comparison.by_label(old, new)
    if not all(axis.is_unchanged for axis in comparison.axes):
        return True
    return len(comparison.changed_along(0).positions) > 0 if new.shape else bool(comparison.differing_in([]).any())
