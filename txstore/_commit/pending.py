"""Changes on their way to a branch that others may be moving.

The changes were made on a *base*. If the branch's tip has moved on from there, they are *rebased*: judged against what
each newer commit wrote, and then made again on the tip. Each try at a tip is an *attempt*. Here "ours" is these
changes, and "theirs" is the newer commits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from txstore._commit.commit import Description, store_snapshot
from txstore._commit.datasets import DatasetRules, Side
from txstore._commit.edges import lost_appends
from txstore._commit.labels import relabelled_arrays
from txstore._commit.reads import ReadSet, Validator
from txstore._commit.resolution import OnConflict, give_way, require_resolved
from txstore._commit.rules import Judge
from txstore._draft.draft import Draft
from txstore._errors import Conflict, ConflictError, TxstoreError
from txstore._format.entries import Commit, Ref, State
from txstore._format.records import Node, WriteSet
from txstore._log import graph
from txstore._log.state import require_born_since_floor, require_live
from txstore._runtime import logger
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

_FEW_CHANGES = 100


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
    ) -> None:
        """Get a draft ready to commit.

        `merged` are its parents after the first, and `borrowed` other snapshots whose objects the draft uses.
        """
        self._connection = connection
        self._draft = draft
        self._base = base
        self._branch = branch
        self._description = description
        self._on_conflict = on_conflict
        self._reads = Validator(reads, connection.comparer) if reads else None
        self._merged = merged
        self._borrowed = [base, *borrowed, *sorted(draft.borrowed, key=lambda ref: ref.position)]
        self._own_changes = draft.changes.compacted(draft.writer)
        self._own_write_set = self._own_changes.write_set()
        self._judge: Judge | None = None
        self._dataset_rules = DatasetRules(
            connection, Side.of_writes(connection, draft.nodes, self._own_write_set.nodes)
        )
        self._start_over()

    def _start_over(self) -> None:
        """Forget all attempts, so that the next one starts from the base."""
        self.tip = self._base
        """The snapshot that the changes were last made on."""
        self.tree = self._draft.base
        """What came of that."""
        self._first_tip: Ref | None = None
        """The tip whose pages that tree shares."""
        self._changes, self._write_set = self._own_changes, self._own_write_set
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
        changes = self._changes
        if theirs:
            logger.info("Rebasing onto %s, as %r has gained %d commit(s).", tip.id, self._branch, len(theirs))
            self._resolve(theirs, before, now)

        is_large = len(changes.edits) + len(changes.values) > _FEW_CHANGES
        if self._first_tip and is_large and self._changes is changes:
            draft, first_tip = self._last_attempt_updated(before, now), self._first_tip
        else:
            draft, first_tip = Draft(now, self._draft.writer), tip
            draft.absorb(self._changes)
        if theirs:
            writes = [write for write_set in theirs for write in write_set.nodes]
            base = self._draft.base.nodes
            self._require_resolved(
                self._dataset_rules.conflicts(base, Side.of_writes(self._connection, now.nodes, writes), draft.nodes)
            )
            self._redescribed.update(
                write.path
                for write in writes
                if write.attributes or write.resized or write.effect not in ("edit", "create")
            )

        roots = draft.build(quickly=tip != self._base)
        self.tip, self.tree, self._first_tip = tip, StoredTree(self._connection.reader, roots), first_tip
        write_set, parents = self._write_set, [tip, *self._merged]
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
            borrowed=[*self._borrowed, first_tip],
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
            raise ConflictError(
                f"Cannot commit: {self._branch!r} was reset, amended or fast-forwarded, and no longer follows directly "
                f"from {self._base.id}, where this session began. Make the changes again in a new session."
            )
        require_live(state, self.tip, *line)
        return list(self._connection.storage.map(self._connection.write_set, line))

    def _resolve(self, theirs: Sequence[WriteSet], before: StoredTree, now: StoredTree) -> None:
        """Raise at a conflict with newer commits, or give way to them if that was asked for."""
        self._judge = self._judge or Judge(self._connection.reader, self._own_write_set)
        verdicts = [self._judge.conflicts(write_set) for write_set in theirs]
        conflicts = [conflict for verdict in verdicts for conflict in verdict]
        if self._reads is not None:
            conflicts += self._reads.conflicts(before, now)
        if conflicts and self._on_conflict != "raise":
            ours = self._draft.nodes
            loser, winner = (now.nodes, ours) if self._on_conflict == "ours" else (ours, now.nodes)
            conflicts += lost_appends(conflicts, self._draft.base.nodes, loser, winner)
        self._require_resolved(conflicts)
        if conflicts and self._on_conflict == "theirs":
            for write_set, verdict in zip(theirs, verdicts, strict=True):
                if verdict:
                    self._changes = give_way(self._changes, write_set, self._draft.writer)
            self._write_set = self._changes.write_set()

    def _require_resolved(self, conflicts: Sequence[Conflict]) -> None:
        require_resolved(
            list(dict.fromkeys(conflicts)),
            self._on_conflict,
            f"Cannot commit: these changes conflict with newer commits on {self._branch!r}",
            "Make them again in a new session, or let run_transaction do that.",
        )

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
        draft.absorb(self._changes.only(nodes, values))
        return draft

    def _amending(self, tip: Ref) -> tuple[WriteSet, list[Ref]]:
        """Return the write set and the parents of a snapshot that takes the tip's place."""
        parents = self._connection.history.commit(tip).parents
        if not parents:
            raise TxstoreError("The empty first snapshot cannot be amended. Commit instead.")
        earlier, own = self._connection.write_set(tip), self._write_set
        return WriteSet(earlier.nodes + own.nodes, tuple(sorted({*earlier.keys, *own.keys}))), list(parents)
