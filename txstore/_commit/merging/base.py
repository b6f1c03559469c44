"""Makes the tree that two sides are merged against, out of all that both hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from txstore._commit.merging.sides import Role, Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError, Message, Option
from txstore._format.entries import Ref, State
from txstore._log import graph
from txstore._log.holdings import Copies, Holdings, Shared
from txstore._model.metadata import parse_metadata
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Progress
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


class MergeBase:
    """Finds the base of a merge into a branch. `borrow` gives a snapshot's tree, or None if that has expired.

    If `theirs_may_win`, work that both hold and that cannot be put in the base is left out of it, and comes in again.
    """

    def __init__(
        self,
        connection: Connection,
        state: State,
        writer: ObjectWriter,
        branch: str,
        borrow: Callable[[Ref], StoredTree | None],
        progress: Progress,
        *,
        theirs_may_win: bool,
    ) -> None:
        self._theirs_may_win = theirs_may_win
        self._connection, self._state, self._writer = connection, state, writer
        self._branch, self._borrow, self._progress = branch, borrow, progress

    def tree_of(self, left: Sequence[Ref], right: Sequence[Ref], depth: int = 0) -> StoredTree:
        """Return the merge of the two sides' merge bases, with each change that both have by a cherry-pick."""
        bases, picks, absent = self._shared_by(left, right)
        if absent:
            self._leave_out(f"both sides have taken in the commit {absent[0]}, which is not in this repository")
        if not bases:
            raise self._refusal("the two have no commit in common")
        if depth > graph.DEEPEST_CRISS_CROSS:
            raise self._refusal("the branches have merged each other crosswise too often")
        tree, *others = map(self._tree_of_base, bases)
        for count, other in enumerate(others, start=1):
            deeper = self.tree_of(bases[:count], [bases[count]], depth + 1)
            merged, conflicts = self._merged(deeper, tree, other, None)
            if merged is None:
                raise self._refusal("its several merge bases conflict", conflicts)
            tree = merged
        for ways in picks:
            # What only one side's copy has added is that side's own, so of two the lesser counts.
            results = [result for copies in ways if (result := self._with_changes(tree, copies))]
            tree = min(results, key=self._cells_in) if len(results) > 1 else next(iter(results), tree)
        return tree

    def _shared_by(self, left: Sequence[Ref], right: Sequence[Ref]) -> Shared:
        history = self._connection.history
        if any(commit.takes_in_others for commit in graph.on_one_side(history, left, right)):
            return self._holdings.shared_by(left, right)
        return Shared(graph.merge_bases(history, left, right), [], [])

    @cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self._connection.history, self._state)

    def _tree_of_base(self, ref: Ref) -> StoredTree:
        if (tree := self._borrow(ref)) is None:
            raise self._refusal(f"the merge base {ref.id} has expired")
        return tree

    def _with_changes(self, tree: StoredTree, changes: Copies) -> StoredTree | None:
        """Return a tree with some changes made, or None if they are left out."""
        for change in changes:
            failure = f"both sides have the change of {change.after.id} by a cherry-pick"
            if not ((before := self._borrow(change.before)) and (after := self._borrow(change.after))):
                self._leave_out(f"{failure}, and that has expired")
                return None
            merged, conflicts = self._merged(before, tree, after, None)
            # A step that the base lacks stays out of it, so that the two sides' versions of it are compared.
            are_of_steps = {conflict.kind == "removed" for conflict in conflicts}
            if merged is None and len(are_of_steps) == 1:
                merged, _ = self._merged(before, tree, after, "ours" if all(are_of_steps) else "theirs")
            if merged is None:
                self._leave_out(f"{failure}, and it builds on work that their base lacks")
                return None
            tree = merged
        return tree

    def _cells_in(self, tree: StoredTree) -> int:
        return sum(math.prod(parse_metadata(node.documents).shape or ()) for _, node in tree.nodes.items())

    def _leave_out(self, cause: str) -> None:
        if not self._theirs_may_win:
            raise ConflictError(
                Message(
                    f"Cannot merge into {self._branch!r}: {cause}. So a later correction of it cannot be told from new "
                    "work. Cherry-pick the commits that you need, or if you know of no such correction, pass ",
                    Option("on_conflict", "theirs"),
                    ".",
                )
            )

    def _merged(
        self, base: StoredTree, ours: StoredTree, theirs: StoredTree, winner: Role | None
    ) -> tuple[StoredTree | None, list[Conflict]]:
        draft = Draft(ours, self._writer)
        verdict = ThreeWay(Sides.of(self._connection, base, ours, theirs), self._progress).merge(winner, draft)
        return None if verdict.is_refused else StoredTree(self._connection.reader, draft.build()), verdict.conflicts

    def _refusal(self, cause: str, conflicts: Sequence[Conflict] = ()) -> ConflictError:
        message = f"Cannot merge into {self._branch!r}: {cause}. Cherry-pick the commits that you need instead."
        return ConflictError(message, conflicts)
