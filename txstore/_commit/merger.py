"""Three-way merges of snapshots: the merge of a branch, cherry-pick and revert.

A merge has a *base* and two *sides*: "ours" is the branch, and "theirs" is what comes in. Each side's difference from
the base, less what the two agree on, is turned into changes, and those meet the same rules as a rebase. Equal bytes at
one position are not always agreement, so the rules about labels and resizes see the whole of each difference.

No chunk is copied, and none is read but a coordinate's.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from txstore._commit.commit import Description, once_per_tip
from txstore._commit.datasets import DatasetRules, Side
from txstore._commit.edges import Resizes, lost_appends
from txstore._commit.pending import PendingCommit
from txstore._commit.resolution import OnConflict, check_choice, give_way, require_resolved
from txstore._commit.rules import RESOLVED_BY_CHOICE, Judge
from txstore._dataset.tree_dataset import Nodes
from txstore._draft.changes import Changes, Edit, is_same_lineage
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError, SessionExpiredError, TxstoreError
from txstore._format import documents
from txstore._format.entries import Action, Ref, SetBranch, State
from txstore._format.records import Node
from txstore._format.rows import Rows
from txstore._log import graph, revisions
from txstore._log.state import is_live, require_live
from txstore._tree import index
from txstore._tree.compaction import write_run
from txstore._tree.connection import Connection
from txstore._tree.table import Table
from txstore._tree.tree import StoredTree


class Merger:
    """Brings the changes of one merge, cherry-pick or revert onto a branch."""

    def __init__(self, connection: Connection, branch: str, description: Description, on_conflict: OnConflict) -> None:
        check_choice(on_conflict)
        self._connection = connection
        self._branch = branch
        self._description = description
        self._on_conflict = on_conflict
        self._writer = connection.new_writer()
        self._between_sides = connection.comparer.whenever_referenced()
        self._borrowed: list[Ref] = []
        self._pending: PendingCommit | None = None

    def merge(self, source: Ref, *, squash: bool, fast_forward: bool) -> Ref:
        """Merge a snapshot into the branch, and return the branch's tip afterwards.

        Nothing is done if the snapshot is in the branch's history already. If instead the tip is in the snapshot's
        history, `fast_forward` just moves the branch. A squash makes the same change as a merge, in a commit that does
        not have the source as a parent.
        """

        def propose(state: State, tip: Ref) -> Action | None:
            bases = graph.merge_bases(self._connection.history, [tip], [source])
            if bases == [source]:
                return None
            if bases == [tip] and fast_forward and not squash:
                return SetBranch(self._branch, tip, source, fast_forward=True)
            base = self._base_tree(state, bases, 0)
            draft = self._combine(base, self._tree(state, tip), self._tree(state, source))
            if squash:
                return self._commit(state, draft, tip, []) if draft.changes else None
            return self._commit(state, draft, tip, [source])

        return self._land(propose)

    def replay(self, ref: Ref, *, backwards: bool) -> Ref:
        """Make on the branch the change that a snapshot made to its first parent, or `backwards` its opposite.

        Return the branch's tip afterwards. If that would change nothing, no commit is made.
        """
        parents = self._connection.history.commit(ref).parents
        if not parents:
            raise TxstoreError(f"{ref.id} is the empty first snapshot, which changed nothing.")
        before, after = (ref, parents[0]) if backwards else (parents[0], ref)

        def propose(state: State, tip: Ref) -> Action | None:
            draft = self._combine(self._tree(state, before), self._tree(state, tip), self._tree(state, after))
            return self._commit(state, draft, tip, []) if draft.changes else None

        return self._land(propose)

    def _find_tip(self, state: State) -> Ref:
        return revisions.branch_tip(state, self._branch)

    def _land(self, propose_afresh: Callable[[State, Ref], Action | None]) -> Ref:
        """Append the action that `propose_afresh` makes for the branch's tip, and return the tip afterwards.

        If the branch moves meanwhile, the merge is rebased as a session's changes would be. Failing that, it is made
        again.
        """

        def propose(state: State, tip: Ref) -> Action | None:
            if self._pending and self._only_plain_commits(self._pending.tip, tip):
                with contextlib.suppress(ConflictError, SessionExpiredError):
                    return self._pending.propose_on(state, tip)
            self._pending, self._borrowed = None, []
            return propose_afresh(state, tip)

        return self._find_tip(self._connection.log.append(once_per_tip(self._find_tip, propose)))

    def _only_plain_commits(self, before: Ref, tip: Ref) -> bool:
        """Say whether no merge lies between two tips, so that their merge bases with anything else are the same."""
        history = self._connection.history
        line = graph.commits_since(history, before, tip)
        return line is not None and all(len(history.commit(ref).parents) == 1 for ref in line)

    def _tree(self, state: State, ref: Ref) -> StoredTree:
        """Return a snapshot's tree, which must be live, and note that the commit borrows from it."""
        require_live(state, ref)
        self._borrowed.append(ref)
        return self._connection.tree(ref)

    def _commit(self, state: State, draft: Draft, tip: Ref, merged: Sequence[Ref]) -> Action:
        """Store a draft on the tip as a snapshot, and keep it as pending in case the branch moves."""
        pending = PendingCommit(
            self._connection, draft, tip, self._branch, self._description, merged=merged, borrowed=self._borrowed
        )
        action = pending.propose_on(state, tip)
        self._pending = pending
        return action

    def _base_tree(self, state: State, bases: Sequence[Ref], depth: int) -> StoredTree:
        """Return the tree to merge against: that of the one merge base, or else the merge of them all."""
        refusal = f"Cannot merge into {self._branch!r}"
        way_out = "Cherry-pick the commits that you need instead."
        if expired := [ref.id for ref in bases if not is_live(state, ref.position)]:
            raise ConflictError(f"{refusal}: the merge base {expired[0]} has expired. {way_out}")
        if depth > graph.DEEPEST_CRISS_CROSS:
            raise ConflictError(f"{refusal}: the branches have merged each other crosswise too often. {way_out}")
        tree = self._tree(state, bases[0])
        for count, other in enumerate(bases[1:], start=1):
            deeper = self._base_tree(
                state, graph.merge_bases(self._connection.history, bases[:count], [other]), depth + 1
            )
            try:
                draft = self._combine(deeper, tree, self._tree(state, other), "raise")
            except ConflictError as error:
                raise ConflictError(
                    f"{refusal}: its several merge bases conflict. {way_out}", error.conflicts
                ) from None
            tree = StoredTree(self._connection.reader, draft.build())
        return tree

    def _combine(
        self, base: StoredTree, ours: StoredTree, theirs: StoredTree, on_conflict: OnConflict | None = None
    ) -> Draft:
        """Return a draft on our tree with their changes made. Raise at any conflict that `on_conflict` leaves."""
        on_conflict = on_conflict or self._on_conflict
        incoming = self._changes(base, theirs, ours, None)
        ours_written = self._changes(base, ours, theirs, incoming).write_set()
        theirs_written = incoming.write_set()
        failure = f"Cannot {self._description.operation}: the changes conflict with those on {self._branch!r}"
        way_out = "Undo one side's change, or make the same change on both, and try again."

        conflicts = Judge(self._connection.reader, ours_written).conflicts(theirs_written)
        conflicts += _diverging_moves(base, ours, theirs)
        if any(conflict.kind not in RESOLVED_BY_CHOICE for conflict in conflicts):
            require_resolved(conflicts, on_conflict, failure, way_out)
        if conflicts and on_conflict != "raise":
            loser, winner = (theirs, ours) if on_conflict == "ours" else (ours, theirs)
            conflicts += lost_appends(conflicts, base.nodes, loser.nodes, winner.nodes)
        if conflicts and on_conflict == "ours":
            incoming = give_way(incoming, ours_written, self._writer)
        draft = Draft(ours, self._writer)
        draft.absorb(incoming)

        # These come before any advice to choose a side, since no choice resolves them.
        conflicts += self._dataset_conflicts(base.nodes, ours.nodes, theirs.nodes, draft.nodes)
        require_resolved(list(dict.fromkeys(conflicts)), on_conflict, failure, way_out)
        return draft

    def _dataset_conflicts(
        self, base: Table[Node], ours: Table[Node], theirs: Table[Node], result: Nodes
    ) -> list[Conflict]:
        """Find conflicts of labels and sizes.

        These rules see all that each side changed, not only where they differ.
        """
        reader = self._connection.reader
        our_side, their_side = (Side.of_differences(self._connection, base, nodes) for nodes in (ours, theirs))
        rules = DatasetRules(self._connection, their_side)
        mislabelled = rules.disagreements(base, our_side) or rules.conflicts(base, our_side, result)
        resizes = Resizes(reader, self._between_sides)
        return resizes.conflicts(our_side.paths & their_side.paths, base, ours, theirs) + mislabelled

    def _changes(self, base: StoredTree, side: StoredTree, other: StoredTree, versus: Changes | None) -> Changes:
        """Return what one side changed since the base, leaving out what the other side changed in the same way.

        `versus` is the changes that the result will only be judged against. For an array that those do not touch, one
        changed chunk is then enough to show that it was written.
        """
        changes, since_base, between_sides = Changes(), self._connection.comparer, self._between_sides
        for path, before, after in base.nodes.differences(side.nodes):
            theirs = other.nodes.get(path)
            if before is None or after is None or not is_same_lineage(before, after):
                if not (self._agree(before, after, theirs) or since_base.same_state(after, before)):
                    changes.put(path, Edit(before, after, True))
                continue
            if not is_same_lineage(before, theirs) and between_sides.same_state(after, theirs):
                continue  # the other side has come to the same by replacing the node
            comparable = theirs if is_same_lineage(before, theirs) and theirs != before else None
            batches = self._changed_rows(before, after, comparable)
            if versus is not None and path not in versus.edits:
                batches = (rows[:1] for rows in itertools.islice(batches, 1))
            run = write_run(self._writer, batches)
            edited = replace(before, documents=_unshared_documents(before, after, comparable))
            changes.put(path, Edit(before, edited, False, (run,) if run else ()))
        for key, old, new in base.values.differences(side.values):
            others = other.values.get(key)
            is_agreed = between_sides.same_value(new, others) and not since_base.same_value(old, others)
            if not (since_base.same_value(old, new) or is_agreed):
                changes.values[key] = new
        return changes

    def _agree(self, before: Node | None, one: Node | None, other: Node | None) -> bool:
        """Say whether both sides have changed a node, and to the same."""
        return self._between_sides.same_state(one, other) and not self._connection.comparer.same_state(before, other)

    def _changed_rows(self, before: Node, after: Node, other: Node | None) -> Iterator[Rows]:
        """Yield the rows that changed from `before` to `after`, except those that `other` changed to the same."""
        since_base = self._connection.comparer
        for old, rows in since_base.changed_rows(index.runs_of(before), index.runs_of(after)):
            if other is not None:
                others = index.take(self._writer.reader, index.runs_of(other), rows.axes)
                is_agreed = self._between_sides.same_rows(rows, others)
                is_agreed[is_agreed] = ~since_base.same_rows(old[is_agreed], others[is_agreed])
                rows = rows[~is_agreed]
            if len(rows):
                yield rows


def _diverging_moves(base: StoredTree, ours: StoredTree, theirs: StoredTree) -> list[Conflict]:
    """Find the nodes that left their path on both sides, but did not end up in the same place.

    Seen path by path, both sides removed such a node, which looks like agreement.
    """

    def destinations(side: StoredTree) -> dict[str, str | None]:
        """Map each path that a node has left to where it went, or to None if it was deleted."""
        differences = base.nodes.differences(side.nodes)
        changed = [(path, old, new) for path, old, new in differences if not (old and new and old.id == new.id)]
        arrived = {new.id: path for path, _, new in changed if new}
        return {path: arrived.get(old.id) for path, old, _ in changed if old}

    one, other = destinations(ours), destinations(theirs)
    reason = "one side moved this node, and the other deleted it or moved it elsewhere"
    return [Conflict(path, "node", reason) for path in one if path in other and one[path] != other[path]]


def _unshared_documents(before: Node, after: Node, other: Node | None) -> dict[str, bytes]:
    """Return `after`'s documents, with the changes undone that the other side has too.

    If no change is left, or only one of spacing, return `before`'s.
    """
    kept = after.documents
    if other is not None and before.documents != kept:
        differing = documents.changed_facts(other.documents, kept)
        kept = documents.without_changes(before.documents, kept, lambda fact: fact not in differing)
    return kept if documents.changed_facts(before.documents, kept) else before.documents
