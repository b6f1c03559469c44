"""Changes on their way to a branch that others may be moving.

The changes were made on a *base*. If the branch's tip has moved on from there, they are *rebased*: judged against what
each newer commit wrote, and then made again on the tip. Each try at a tip is an *attempt*. Here "ours" is these
changes, and "theirs" is the newer commits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from txstore._commit.commit import Description, store_snapshot
from txstore._commit.datasets import DatasetRules, Side
from txstore._commit.labels import relabelled_arrays
from txstore._commit.merging.rearrangement import rearranged
from txstore._commit.merging.sides import Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._commit.reads import ReadSet, Validator
from txstore._commit.rebase_merge import merge_onto
from txstore._commit.resolution import OnConflict
from txstore._commit.rules import TAKEN_WHOLE, Judge
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format.entries import Commit, Ref, State
from txstore._format.records import Node, NodeWrite, WriteSet
from txstore._log import graph
from txstore._log.state import require_born_since_floor, require_live
from txstore._runtime import logger
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

_FEW_CHANGES = 100


class _Footing:
    """A draft whose changes are to be made on newer tips, with what it takes to judge those against it."""

    def __init__(self, connection: Connection, draft: Draft) -> None:
        self._connection = connection
        self.draft = draft
        self.changes = draft.changes.compacted(draft.writer)
        self.write_set = self.changes.write_set()
        self._side = Side.of_writes(connection, draft.nodes, self.write_set.nodes)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self._connection.reader, self.write_set)

    def dataset_conflicts(self, writes: Sequence[NodeWrite], tip: StoredTree, result: Draft) -> list[Conflict]:
        theirs = Side.of_writes(self._connection, tip.nodes, writes)
        found = DatasetRules(self._connection, self._side).conflicts(self.draft.base.nodes, theirs, result.nodes)
        shared = self._side.composites & theirs.composites if self._side.composites else ()
        found += (Conflict(root, "composite", TAKEN_WHOLE) for root in sorted(shared))
        is_any_shifted = any(write.effect == "reinterpret" for write in (*writes, *self.write_set.nodes))
        if not found and (is_any_shifted or self._shares_a_bare_dimension(theirs)):
            found += rearranged(Sides.of(self._connection, self.draft.base, tip, self.draft))
        return found

    def _shares_a_bare_dimension(self, theirs: Side) -> bool:
        """Say whether both have used a dimension that has no coordinate, other than in one array alone."""
        bare = (home for home in self._side.users if not self._side.dataset.is_coordinate(home))
        return any(home in theirs.users and len({*self._side.users[home], *theirs.users[home]}) > 1 for home in bare)


class PendingCommit:
    """Makes a snapshot of a draft's changes for each tip that it is asked about, until one lands.

    Each attempt goes on from the one before, so its cost follows what others have committed since then. A large
    commit would otherwise lose every race against small ones.
    """

    def __init__(
        self,
        connection: Connection,
        draft: Draft,
        base: Ref,
        branch: str,
        description: Description,
        *,
        on_conflict: OnConflict = "raise",
        reads: ReadSet | None = None,
        merged: Sequence[Ref] = (),
        borrowed: Sequence[Ref] = (),
        can_be_remade: bool = False,
    ) -> None:
        """Get a draft ready to commit.

        `merged` are its parents after the first, and `borrowed` other snapshots whose objects the draft uses. If it
        `can_be_remade`, as a merge can, a conflict is raised at once, and nothing is read to resolve or describe it.
        """
        self._connection = connection
        self._draft = draft
        self._base = base
        self._branch = branch
        self._description = description
        self._on_conflict = on_conflict
        self._reads = Validator(reads, connection.comparer) if reads else None
        self._merged = merged
        self._can_be_remade = can_be_remade
        self._borrowed = [base, *borrowed, *sorted(draft.borrowed, key=lambda ref: ref.position)]
        self._first_footing = _Footing(connection, draft)
        self._start_over()

    def _start_over(self) -> None:
        """Forget all attempts, so that the next one starts from the base."""
        self.tip = self._base
        """The snapshot that the changes were last made on."""
        self.tree = self._draft.base
        """What came of that."""
        self._first_tip: Ref | None = None
        """The tip whose pages that tree shares."""
        self._footing = self._first_footing
        """The draft itself or, once that has had to be merged with a tip, what came of the merge."""
        self._redescribed: set[str] = set()

    def find_tip(self, state: State) -> Ref:
        """Return the branch's tip. Raise if the branch is gone, or expiry or collection has overtaken the changes."""
        require_born_since_floor(state, self._draft.writer.oldest_birth)
        if self._branch not in state.branches:
            raise ConflictError(f"Cannot commit: the branch {self._branch!r} has been deleted. Create it again first.")
        require_live(state, self._base)
        return state.branches[self._branch]

    def propose_on(self, state: State, tip: Ref) -> Commit:
        """Store a snapshot of the changes made on a tip, and return the action that commits it. Raise at a conflict."""
        theirs = self._write_sets_up_to(state, tip)
        before, now = self._connection.tree(self.tip), self._connection.tree(tip)
        if theirs:
            logger.info("Rebasing onto %s, as %r has gained %d commit(s).", tip.id, self._branch, len(theirs))
            draft, first_tip = self._rebased(theirs, before, now, tip)
        else:
            draft, first_tip = self._made_on(before, now, tip)

        roots = draft.build(quickly=tip != self._base)
        self.tip, self.tree, self._first_tip = tip, StoredTree(self._connection.reader, roots), first_tip
        write_set, parents = self._footing.write_set, [tip, *self._merged]
        if self._description.operation == "amend":
            write_set, parents = self._amending(tip)
        return store_snapshot(
            draft.writer,
            roots,
            write_set,
            self._description,
            branch=self._branch,
            tip=tip,
            parents=parents,
            borrowed=[first_tip, *self._borrowed],
        )

    def redescribed(self) -> Iterator[tuple[str, Node | None, Node | None]]:
        """Yield each path whose metadata others have changed, with its node in the draft and in the last attempt."""
        for path in sorted(self._redescribed):
            yield path, self._draft.nodes.get(path), self.tree.nodes.get(path)

    def relabelled(self, paths: Iterable[str]) -> Iterable[str]:
        """Return those of some arrays whose labels the newer commits have changed."""
        if self.tip == self._base:
            return ()
        return relabelled_arrays(self._connection, paths, self._draft.nodes, self.tree.nodes, self._draft.base.nodes)

    def _write_sets_up_to(self, state: State, tip: Ref) -> list[WriteSet]:
        """Return the write sets of the commits from the last attempt's tip up to this one, oldest first.

        Raise if the changes cannot be rebased on this tip at all.
        """
        if tip != self._base and self._description.operation == "amend":
            raise ConflictError(f"Cannot amend {self._base.id}: it is no longer the tip of {self._branch!r}.")
        line = graph.commits_since(self._connection.history, self.tip, tip)
        if line is None:  # the last attempt's tip has been taken back
            self._start_over()
            line = graph.commits_since(self._connection.history, self._base, tip)
        if line is None:
            return [self._write_set_of_merging(tip)]
        require_live(state, self.tip, *line)
        return list(self._connection.storage.map(self._connection.write_set, line))

    def _write_set_of_merging(self, tip: Ref) -> WriteSet:
        """Return the write set that merging a tip into the base would have. Raise unless the base is behind that tip.

        A branch comes to such a tip when somebody merges it into their own, and pushes the result or fast-forwards.
        """
        base = self._draft.base
        if graph.is_behind(self._connection.history, self._base, [tip]):
            merged = Draft(base, self._draft.writer)
            sides = Sides.of(self._connection, base, base, self._connection.tree(tip))
            if not ThreeWay(sides).merge(None, merged).is_refused:
                return merged.changes.compacted(merged.writer).write_set()
        raise ConflictError(
            f"Cannot commit: {self._branch!r} was reset or amended, and no longer follows from {self._base.id}, "
            "where this session began. Make the changes again in a new session."
        )

    def _rebased(self, theirs: Sequence[WriteSet], before: StoredTree, now: StoredTree, tip: Ref) -> tuple[Draft, Ref]:
        """Do as `_made_on` does, after judging the newer commits. Raise at a conflict that is not resolved."""
        writes = [write for write_set in theirs for write in write_set.nodes]
        conflicts = [conflict for write_set in theirs for conflict in self._footing.judge.conflicts(write_set)]
        if self._reads is not None:
            conflicts += self._reads.conflicts(before, now)
        if not conflicts:
            draft, first_tip = self._made_on(before, now, tip)
            conflicts = self._footing.dataset_conflicts(writes, now, draft)
        if conflicts and self._can_be_remade:
            raise ConflictError(f"{self._branch!r} has gained commits that conflict with these changes.", conflicts)
        if conflicts:
            merged = merge_onto(self._connection, self._footing.draft, now, conflicts, self._on_conflict, self._branch)
            self._footing, self._first_tip = _Footing(self._connection, merged), None
            self._borrowed.append(tip)  # chunks of the tip may have moved into the changes
            self._redescribed.update(merged.changes.edits)  # an array of ours may have been cut to their labels
            draft, first_tip = self._made_on(before, now, tip)
        self._redescribed.update(write.path for write in writes if _may_redescribe(write))
        return draft, first_tip

    def _made_on(self, before: StoredTree, now: StoredTree, tip: Ref) -> tuple[Draft, Ref]:
        """Return a draft that reads as the tip `now` with the changes made, and the tip whose pages it shares."""
        changes = self._footing.changes
        if self._first_tip and len(changes.edits) + len(changes.values) > _FEW_CHANGES:
            return self._last_attempt_updated(before, now), self._first_tip
        draft = Draft(now, self._draft.writer)
        draft.absorb(changes)
        return draft, tip

    def _last_attempt_updated(self, before: StoredTree, now: StoredTree) -> Draft:
        """Return a draft on the last attempt's tree, brought from the tip `before` up to the tip `now`.

        It takes whatever differs between the two, and makes our changes again there alone.
        """
        draft = Draft(self.tree, self._draft.writer)
        nodes = {path: node for path, _, node in before.nodes.differences(now.nodes)}
        values = {key: value for key, _, value in before.values.differences(now.values)}
        for path, node in nodes.items():
            draft.replace_node(path, node)
        for key, value in values.items():
            draft.set_value(key, value)
        draft.absorb(self._footing.changes.only(nodes, values))
        return draft

    def _amending(self, tip: Ref) -> tuple[WriteSet, list[Ref]]:
        """Return the write set and the parents of a snapshot that takes the tip's place."""
        parents = self._connection.history.commit(tip).parents
        if not parents:
            raise TxstoreError("The empty first snapshot cannot be amended. Commit instead.")
        earlier, own = self._connection.write_set(tip), self._footing.write_set
        both = WriteSet(earlier.nodes + own.nodes, tuple(sorted({*earlier.keys, *own.keys})))
        return _without_what_was_withdrawn(both, self.tree), list(parents)


def _without_what_was_withdrawn(write_set: WriteSet, result: StoredTree) -> WriteSet:
    """Leave out the nodes that were created and are gone again, so that not even their names are published."""
    first_effects = {write.path: write.effect for write in reversed(write_set.nodes)}
    gone = {path for path, effect in first_effects.items() if effect == "create" and result.nodes.get(path) is None}
    return WriteSet(tuple(write for write in write_set.nodes if write.path not in gone), write_set.keys)


def _may_redescribe(write: NodeWrite) -> bool:
    """Say whether a write may have changed the metadata of a node that was there before."""
    return bool(write.attributes) or write.resized or write.effect not in ("edit", "create")
