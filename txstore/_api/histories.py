"""What the web page asks of history, beyond `Repository.ancestry`: searches that stay put, and how two revs diverge."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from txstore._api.info import SnapshotInfo, snapshot_info
from txstore._draft.restructure import node_path
from txstore._format.entries import Commit, CreateTag, DeleteTag, Entry, Ref, SetBranch, State
from txstore._log import graph, revisions
from txstore._log.hidden_branches import is_hidden, visible_branches
from txstore._log.history import History
from txstore._tree.path_history import touching

if TYPE_CHECKING:
    from txstore._api.repository import Repository

COMMITS_SEARCHED_FOR_A_PATH = 2000
"""Each of them has to be opened, whereas a message, an author and a date are in the log."""


class PinnedHistory:
    """The history of one snapshot, or else of all branches and tags as they were at one position of the log.

    A `position` beyond the log's end stands for that end.
    """

    def __init__(self, repository: Repository, snapshot_id: str | None, position: int) -> None:
        self._connection, self._state = repository._connection, repository._log.refresh_for_history()
        self.is_current = position >= self._state.position
        self.position = min(position, self._state.position)
        self.is_cut_short = False
        """Whether the last search for a path ended at the limit."""
        history = self._connection.history
        if snapshot_id is None:
            self._tips = _tips_at(history, self._state, self.position)
        else:
            self._tips = [revisions.find_snapshot(history, self._state, snapshot_id)]

    def search(self, accepts: Callable[[SnapshotInfo], bool], path: str | None) -> Iterator[SnapshotInfo]:
        """Yield the commits that are accepted and, if a path is given, changed something at or below it."""
        every = graph.ancestry(self._connection.history, self._tips)
        found: Iterator[Entry] = (entry for entry in every if accepts(_described(entry, self._state)))
        if path is not None:
            found = touching(self._connection, self._state, self._within_the_limit(found), node_path(path))
        return (_described(entry, self._state) for entry in found)

    def _within_the_limit(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        yield from itertools.islice(entries, COMMITS_SEARCHED_FOR_A_PATH)
        self.is_cut_short = next(entries, None) is not None


class Divergence(NamedTuple):
    """How a snapshot differs in history from a base."""

    ancestor_id: str | None
    """The newest snapshot that both descend from."""
    ahead: Iterator[SnapshotInfo]
    """The commits that only the snapshot has, newest first."""
    behind: Iterator[SnapshotInfo]
    """Those that only the base has."""


def divergence(repository: Repository, base_id: str, snapshot_id: str) -> Divergence:
    history, state = repository._log.history, repository._log.refresh_for_history()
    base, tip = (revisions.find_snapshot(history, state, each) for each in (base_id, snapshot_id))

    def only_in(one: Ref, other: Ref) -> Iterator[SnapshotInfo]:
        return (_described(entry, state) for entry in graph.ahead_of(history, one, other))

    ancestors = graph.merge_bases(history, [base], [tip])
    return Divergence(ancestors[0].id if ancestors else None, only_in(tip, base), only_in(base, tip))


def commits_at(repository: Repository, revs: Iterable[str]) -> list[SnapshotInfo]:
    """Return what `lookup_snapshot` does for each of some revs, from one look at the log."""
    log, state = repository._log, repository._log.refresh()
    return commits_of(repository, state, [revisions.resolve(log.history, state, rev) for rev in revs])


def commits_of(repository: Repository, state: State, refs: Iterable[Ref]) -> list[SnapshotInfo]:
    log = repository._log
    return [_described(entry, state) for entry in log.storage.map(log.history.entry, [ref.position for ref in refs])]


def _described(entry: Entry, state: State) -> SnapshotInfo:
    assert isinstance(entry.action, Commit)
    return snapshot_info(entry, entry.action, state)


def _tips_at(history: History, state: State, position: int) -> list[Ref]:
    """Return the snapshots that branches and tags pointed at, by undoing every later move."""
    branches: dict[str, Ref | None] = {**visible_branches(state)}
    tags: dict[str, Ref | None] = {**state.tags}
    for entry in history.between(position + 1, state.position):
        match entry.action:
            case Commit(branch=name, previous=previous) | SetBranch(name=name, previous=previous):
                branches[name] = None if is_hidden(name) else previous
            case CreateTag(name=name):
                tags[name] = None
            case DeleteTag(name=name, previous=previous):
                tags[name] = previous
    return [ref for ref in (*branches.values(), *tags.values()) if ref]
