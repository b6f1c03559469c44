"""Makes the tree that two sides are merged against, out of the commits that both hold with all their history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from txstore._commit.merging.sides import Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError
from txstore._format.entries import Ref, State
from txstore._log import graph
from txstore._log.holdings import Holdings, Shared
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

    def shared_by(self, left: Sequence[Ref], right: Sequence[Ref]) -> Shared:
        history = self._connection.history
        if any(commit.takes_in_others for commit in graph.on_one_side(history, left, right)):
            return self._holdings.shared_by(left, right)
        return Shared(graph.merge_bases(history, left, right), [], [])

    def tree_of(self, bases: Sequence[Ref], depth: int = 0) -> StoredTree:
        """Return the tree of the one merge base, or else the merge of them all."""
        if not bases:
            raise self._refusal("the two have no commit in common")
        if depth > graph.DEEPEST_CRISS_CROSS:
            raise self._refusal("the branches have merged each other crosswise too often")
        tree, *others = map(self._tree_of_one, bases)
        for count, other in enumerate(others, start=1):
            deeper = self.tree_of(self.shared_by(bases[:count], [bases[count]]).bases, depth + 1)
            draft = Draft(tree, self._writer)
            verdict = ThreeWay(Sides.of(self._connection, deeper, tree, other), self._progress).merge(None, draft)
            if verdict.is_refused:
                raise self._refusal("its several merge bases conflict", verdict.conflicts)
            tree = StoredTree(self._connection.reader, draft.build())
        return tree

    @cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self._connection.history, self._state)

    def _tree_of_one(self, ref: Ref) -> StoredTree:
        if (tree := self._borrow(ref)) is None:
            raise self._refusal(f"the merge base {ref.id} has expired")
        return tree

    def _refusal(self, cause: str, conflicts: Sequence[Conflict] = ()) -> ConflictError:
        message = f"Cannot merge into {self._branch!r}: {cause}. Cherry-pick the commits that you need instead."
        return ConflictError(message, conflicts)
