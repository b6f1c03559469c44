"""The last step of a transfer, once the receiver has all its commits: moving or merging branches, and making tags."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from txstore._commit.checks.guard import Guard
from txstore._commit.commit import Description
from txstore._commit.merger import Merger, Recovered
from txstore._commit.resolution import OnConflict
from txstore._errors import ConflictError
from txstore._format.entries import Action, CreateTag, Ref, SetBranch, State
from txstore._log import graph, revisions
from txstore._sync.scope import End, has_other_commits, tag_differs
from txstore._sync.tally import Tally


class _Diverged(Exception):
    """Each side has commits on a branch that the other lacks."""


class Landing:
    """Sets the receiver's branches and tags. `on_conflict` is None in a push, which never merges."""

    def __init__(
        self,
        receiver: End,
        on_conflict: OnConflict | None,
        recover: Callable[[Ref], Recovered | None],
        tally: Tally,
        *,
        dry_run: bool,
    ) -> None:
        self._receiver, self._log = receiver, receiver.connection.log
        self._on_conflict, self._recover, self._tally, self._is_dry_run = on_conflict, recover, tally, dry_run
        self._guard = Guard(receiver.connection, progress=tally.progress)

    def set_branches(self, targets: Mapping[str, Ref]) -> None:
        """Bring each branch to its target, with one entry. If there are several, all are tried before any moves."""
        if len(targets) > 1 and not self._is_dry_run:
            state = self._log.refresh()
            for name, target in targets.items():
                try:
                    self._guard.try_out(state, self._move_of(name, target, state))
                except _Diverged:
                    self._merge(name, target, dry_run=True)
        for name, target in targets.items():
            if tip := self._set_branch(name, target):
                self._tally.branches[name] = tip.id

    def create_tag(self, name: str, target: Ref) -> None:
        def propose(state: State) -> Action | None:
            if name not in state.tags:
                revisions.check_name("tag", name, state)
                return CreateTag(name, target)
            if state.tags[name].id != target.id:
                raise tag_differs(name, target.id, state.tags[name], self._receiver)
            return None

        self._log.append(propose)
        self._tally.tags.append(name)

    def _set_branch(self, name: str, target: Ref) -> Ref | None:
        """Move or merge one branch, and return its new tip. Return None if it has the target's commits already."""
        move: SetBranch | None = None

        def propose(state: State) -> Action | None:
            nonlocal move
            move = self._move_of(name, target, state)
            return move

        try:
            self._log.append(propose, guard=self._guard)
        except _Diverged:
            return self._merge(name, target, dry_run=self._is_dry_run)
        return target if move else None

    def _move_of(self, name: str, target: Ref, state: State) -> SetBranch | None:
        """Return the action that brings a branch to a target, or None if there is nothing to do."""
        history, tip = self._receiver.history, state.branches.get(name)
        if tip is None:
            revisions.check_name("branch", name, state)
            return SetBranch(name, None, target)
        if target in graph.before_repacks(history, tip):
            return None
        if graph.is_behind(history, tip, [target]):
            return SetBranch(name, tip, target, fast_forward=True)
        if self._on_conflict is None:
            raise has_other_commits(name, tip, self._receiver)
        if graph.is_ancestor(history, target, [tip]):
            return None
        raise _Diverged

    def _merge(self, name: str, target: Ref, *, dry_run: bool) -> Ref:
        assert self._on_conflict is not None
        description = Description.of("merge", f"Merge pulled commits into {name}")
        connection = self._receiver.connection
        merger = Merger(
            connection,
            name,
            description,
            self._on_conflict,
            dry_run=dry_run,
            progress=self._tally.progress,
            recover=self._recover,
        )
        try:
            return merger.merge(target, squash=False, fast_forward=True)
        except ConflictError as error:
            if self._is_dry_run:
                raise
            fetched = f"The pulled commits are here, up to {target.id}, to compare with or to reset the branch to."
            raise error.followed_by(fetched) from None
