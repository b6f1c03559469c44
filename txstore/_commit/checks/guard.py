"""Runs a branch's checks on each attempt to move it. `Log.append` sends no such entry without asking a guard."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from txstore._dataset.tree_dataset import Nodes
from txstore._errors import CheckError
from txstore._format.entries import Action, Ref, State
from txstore._log.protection import CheckedMove, checked_move, checks_position, stored_checks
from txstore._runtime import Progress, no_progress
from txstore._tree.connection import Connection


class NamedFiles(NamedTuple):
    """Sources that the user has named in an import, and the storage options that reach them."""

    urls: set[str]
    options: Mapping[str, Any] | None


class _Pass(NamedTuple):
    """An attempt that passed. It counts only while the checks are the same, and nothing has been collected."""

    target: Ref
    terms: tuple[Any, ...]


class Guard:
    """The guard of one operation, which may make several attempts. `named` files may be read like allowed ones."""

    def __init__(
        self, connection: Connection, named: Sequence[NamedFiles] = (), progress: Progress = no_progress
    ) -> None:
        self._connection, self._named, self._progress = connection, named, progress
        self._passes: dict[str, _Pass] = {}

    def __call__(self, state: State, move: CheckedMove) -> None:
        """Raise CheckError unless a snapshot passes the checks that a branch has in some state.

        What an earlier attempt has read is not read again. A large commit would otherwise lose every race.
        """
        terms = checks_position(state, move.branch), state.floor, state.expired
        last = self._passes.get(move.branch)
        earlier = [last.target] if last and last.terms == terms else []
        if all(each.id != move.target.id for each in earlier):
            self.require_passing(state, move.branch, self._connection.tree(move.target).nodes, earlier)
        self._passes[move.branch] = _Pass(move.target, terms)

    def try_out(self, state: State, action: Action | None) -> None:
        """Raise CheckError as appending an action would, but append nothing."""
        if action and (move := checked_move(state, action)):
            self(state, move)

    def require_passing(self, state: State, branch: str, nodes: Nodes, earlier: Sequence[Ref] = ()) -> None:
        """Raise CheckError unless a branch could move to a tree. `earlier` snapshots have passed the same checks."""
        if (stored := stored_checks(self._connection.history, state, branch)) is None:
            return
        from txstore._commit.checks.checker import Checker  # it needs zarr, which is slow to import
        from txstore._model.checks import Checks

        checker, tip = Checker(self._connection, Checks.decode(stored, branch), self._progress), state.branches[branch]
        with contextlib.ExitStack() as allowed:
            for files in self._named:
                allowed.enter_context(self._connection.sources.allowed.allowing(*files))
            failures = checker.failures(nodes, like=tip, passed=[tip, *earlier])
        if failures:
            raise CheckError(f"{branch!r} has not moved, as the change fails its checks:", failures)
