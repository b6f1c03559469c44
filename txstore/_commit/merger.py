"""Lands the merge of a branch, a cherry-pick or a revert: finds the base, has the trees merged, and commits the result.

"Ours" is the branch, and "theirs" is what comes in. `merging` has the merge itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from txstore._commit.checks.guard import Guard
from txstore._commit.commit import Description, once_per_tip
from txstore._commit.merging.base import MergeBase
from txstore._commit.merging.repeats import why_in_doubt
from txstore._commit.merging.sides import Sides
from txstore._commit.merging.three_way import ThreeWay
from txstore._commit.pending import PendingCommit
from txstore._commit.resolution import RESOLVED_BY_CHOICE, OnConflict, check_choice, refusal
from txstore._draft.draft import Draft
from txstore._errors import ConflictError, Message, Option, SessionExpiredError, TxstoreError, Wording
from txstore._format.entries import Action, Ref, SetBranch, State
from txstore._log import graph, revisions
from txstore._log.protection import has_checks
from txstore._log.state import is_live, require_live
from txstore._runtime import Progress
from txstore._tree.connection import Connection
from txstore._tree.tree import StoredTree

FastForward = bool | Literal["only"]

_UNDO_ONE_SIDE = "Undo one side's change, or make the same change on both, and try again."
_FILL_THE_GAPS = "Add those steps, with all their values, to the side that lacks them, and try again."


class Recovered(NamedTuple):
    """The tree of an expired snapshot, stored again. `borrowed` and `oldest_birth` say what objects it uses."""

    tree: StoredTree
    borrowed: Sequence[Ref]
    oldest_birth: int


class Merger:
    """Brings the changes of one merge, cherry-pick or revert onto a branch.

    `recover` is asked for a merge base that has expired, which a pull may still find on the other side.
    """

    def __init__(
        self,
        connection: Connection,
        branch: str,
        description: Description,
        on_conflict: OnConflict,
        *,
        dry_run: bool,
        progress: Progress,
        recover: Callable[[Ref], Recovered | None] = lambda _: None,
    ) -> None:
        check_choice(on_conflict)
        self._recover = recover
        self._progress = progress
        self._connection = connection
        self._branch = branch
        self._description = description
        self._winner = None if on_conflict == "raise" else on_conflict
        self._writer = connection.new_writer()
        self._is_dry_run, self._is_built = dry_run, not dry_run
        self._borrowed: list[Ref] = []
        self._pending: PendingCommit | None = None

    def merge(self, source: Ref, *, squash: bool, fast_forward: FastForward) -> Ref:
        """Merge a snapshot into the branch, and return the branch's tip afterwards.

        Nothing is done if the snapshot is in the branch's history already. If instead the tip is in the snapshot's
        history, `fast_forward` just moves the branch. A squash makes the same change as a merge, in a commit that does
        not have the source as a parent.
        """
        if fast_forward not in (True, False, "only"):
            raise TxstoreError(f"fast_forward must be True, False or 'only', not {fast_forward!r}.")
        if squash and fast_forward == "only":
            raise TxstoreError("A squash makes a new commit, so it cannot be only a fast-forward. Ask for one of them.")

        def propose(state: State, tip: Ref) -> Action | None:
            ancestors = graph.merge_bases(self._connection.history, [tip], [source])
            if ancestors == [source]:
                return None
            if ancestors == [tip] and fast_forward and not squash:
                return SetBranch(self._branch, tip, source, fast_forward=True)
            if fast_forward == "only":
                raise ConflictError(
                    Message(
                        f"Cannot fast-forward {self._branch!r}: it has commits that {source.id} lacks. To merge them, ",
                        Wording("leave out fast_forward", "leave out --ff-only"),
                        ".",
                    )
                )
            draft = self._merged(state, tip, source)
            if draft is None or (squash and not draft.changes):
                return None
            return self._commit(state, draft, tip, [] if squash else [source])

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
            # `after` is borrowed last, which is how the log says what a cherry-pick has picked.
            draft = self._combine(*(self._tree(state, each) for each in (before, tip, after)), is_replay=True)
            return self._commit(state, draft, tip, []) if draft and draft.changes else None

        return self._land(propose)

    def _merged(self, state: State, tip: Ref, source: Ref) -> Draft | None:
        """Do as `_combine` does for a whole branch. Unless their side is to win, refuse to undo a correction."""
        borrow = partial(self._tree_if_any, state)
        finder = MergeBase(self._connection, state, self._writer, self._branch, borrow, self._progress)
        shared = finder.shared_by([tip], [source])
        trees = finder.tree_of(shared.bases), self._tree(state, tip), self._tree(state, source)
        draft, winner = self._combine(*trees), self._winner
        if winner != "theirs" and (doubt := why_in_doubt(self._connection, state, shared, trees, winner)):
            raise ConflictError(
                Message(
                    f"Cannot merge into {self._branch!r}: {doubt}. Make the same correction on both sides, or "
                    "cherry-pick the commits that you need. To merge all the same, pass ",
                    Option("on_conflict", "theirs"),
                    ".",
                )
            )
        return draft

    def _find_tip(self, state: State) -> Ref:
        return revisions.branch_tip(state, self._branch)

    def _land(self, propose_afresh: Callable[[State, Ref], Action | None]) -> Ref:
        """Append the action that `propose_afresh` makes for the branch's tip, and return the tip afterwards.

        If the branch moves meanwhile, the merge is rebased as a session's changes would be. Failing that, it is made
        again. A dry run appends nothing.
        """
        if self._is_dry_run:
            return self._rehearse(propose_afresh)

        def propose(state: State, tip: Ref) -> Action | None:
            if self._pending and self._only_plain_commits(self._pending.tip, tip):
                with contextlib.suppress(ConflictError, SessionExpiredError):
                    return self._pending.propose_on(state, tip)
            self._pending, self._borrowed = None, []
            return propose_afresh(state, tip)

        return self._find_tip(self._connection.log.append(once_per_tip(self._find_tip, propose), guard=self._guard()))

    def _rehearse(self, propose: Callable[[State, Ref], Action | None]) -> Ref:
        """Raise what landing would, and return the present tip. The result is built only if there are checks to run."""
        state = self._connection.log.refresh()
        self._connection = self._connection.rehearsal()  # several merge bases are merged into one, which is stored
        self._writer, self._is_built = self._connection.new_writer(), has_checks(state, self._branch)
        self._guard().try_out(state, propose(state, self._find_tip(state)))
        return self._find_tip(state)

    def _guard(self) -> Guard:
        return Guard(self._connection, progress=self._progress)

    def _only_plain_commits(self, before: Ref, tip: Ref) -> bool:
        """Say whether no merge lies between two tips, so that their merge bases with anything else are the same."""
        history = self._connection.history
        line = graph.commits_since(history, before, tip)
        commits = map(history.commit, line or ())
        return line is not None and all(len(each.parents) == 1 and not each.takes_in_others for each in commits)

    def _tree(self, state: State, ref: Ref) -> StoredTree:
        """Return a snapshot's tree, which must be live, and note that the commit borrows from it."""
        require_live(state, ref)
        self._borrowed.append(ref)
        return self._connection.tree(ref)

    def _tree_if_any(self, state: State, ref: Ref) -> StoredTree | None:
        """Do as `_tree` does, but return None for a snapshot that has expired and cannot be recovered."""
        if is_live(state, ref.position):
            return self._tree(state, ref)
        if (recovered := self._recover(ref)) is None:
            return None
        self._borrowed += recovered.borrowed
        self._writer.adopt(recovered.oldest_birth)
        return recovered.tree

    def _commit(self, state: State, draft: Draft, tip: Ref, merged: Sequence[Ref]) -> Action:
        """Store a draft on the tip as a snapshot, and keep it as pending in case the branch moves."""
        pending = PendingCommit(
            self._connection,
            draft,
            tip,
            self._branch,
            self._description,
            merged=merged,
            borrowed=self._borrowed,
            can_be_remade=True,
        )
        action = pending.propose_on(state, tip)
        self._pending = pending
        return action

    def _combine(
        self, base: StoredTree, ours: StoredTree, theirs: StoredTree, *, is_replay: bool = False
    ) -> Draft | None:
        """Return a draft on our tree with their changes made, or None if none is built. Raise at a conflict."""
        draft = Draft(ours, self._writer) if self._is_built else None
        sides = Sides.of(self._connection, base, ours, theirs, is_replay=is_replay)
        verdict = ThreeWay(sides, self._progress).merge(self._winner, draft)
        if verdict.is_refused:
            failure = f"Cannot {self._description.operation}: the changes conflict with those on {self._branch!r}"
            are_gaps = {each.kind for each in verdict.conflicts} - RESOLVED_BY_CHOICE == {"gap"}
            way_out = _FILL_THE_GAPS if are_gaps else _UNDO_ONE_SIDE
            raise refusal(failure, verdict.conflicts, verdict.choices, way_out, ours=f"what {self._branch!r} has now")
        return draft
