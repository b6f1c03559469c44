"""Makes the tree that two sides are merged against, out of all that both hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from txstore._commit.merging.sides import Role, Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError
from txstore._format.entries import Ref, State
from txstore._log import graph
from txstore._log.holdings import Change, Holdings, Shared
from txstore._objects.writer import ObjectWriter
from txstore._runtime import Progress
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree


class MergeBase:
    """Finds the base of a merge into a branch. `borrow` gives a snapshot's tree, or None if that has expired."""

    def __init__(
        self,
        connection: Connection,
        state: State,
        writer: ObjectWriter,
        branch: str,
        borrow: Callable[[Ref], StoredTree | None],
        progress: Progress,
    ) -> None:
        self._connection, self._state, self._writer = connection, state, writer
        self._branch, self._borrow, self._progress = branch, borrow, progress

    def tree_of(self, left: Sequence[Ref], right: Sequence[Ref], depth: int = 0) -> StoredTree:
        """Return the merge of the two sides' merge bases, with each change that both have by a cherry-pick."""
        bases, picks, absent = self._shared_by(left, right)
        if absent:
            raise ConflictError(
                f"Cannot merge into {self._branch!r}: both sides have taken in the commit {absent[0]}, which is not in "
                "this repository. Merge where they were made, or cherry-pick the commits that you need instead."
            )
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
        for changes in picks:
            tree = self._with_change(tree, changes)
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

    def _with_change(self, tree: StoredTree, changes: Sequence[Change]) -> StoredTree:
        """Make a change on a tree, by the first of the commits that made it for which that can be done."""
        cause, conflicts = "it has expired", list[Conflict]()
        for change in changes:
            if (before := self._borrow(change.before)) and (after := self._borrow(change.after)):
                merged, conflicts = self._merged(before, tree, after, "theirs")
                if merged is not None:
                    return merged
                cause = "it builds on work that their base lacks"
        raise self._refusal(f"both sides have {changes[0].after.id} by a cherry-pick, and {cause}", conflicts)

    def _merged(
        self, base: StoredTree, ours: StoredTree, theirs: StoredTree, winner: Role | None
    ) -> tuple[StoredTree | None, list[Conflict]]:
        draft = Draft(ours, self._writer)
        verdict = ThreeWay(Sides.of(self._connection, base, ours, theirs), self._progress).merge(winner, draft)
        return None if verdict.is_refused else StoredTree(self._connection.reader, draft.build()), verdict.conflicts

    def _refusal(self, cause: str, conflicts: Sequence[Conflict] = ()) -> ConflictError:
        message = f"Cannot merge into {self._branch!r}: {cause}. Cherry-pick the commits that you need instead."
        return ConflictError(message, conflicts)
