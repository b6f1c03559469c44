"""Questions about the graph that snapshots make with their parents: ancestors, lines of commits and merge bases.

A parent always has a lower log position than its child. So a walk that goes down the positions meets each snapshot
after all its children, and never has to turn back.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator

from txstore._format.entries import Commit, Entry, Ref
from txstore._log.history import History

DEEPEST_CRISS_CROSS = 100
"""How far a merge follows the merge bases of merge bases, and so how far expiry spares them."""

_SINGLE_STEPS = 16
_LEFT, _RIGHT, _BEHIND = 1, 2, 4


def ancestry(history: History, tips: Iterable[Ref]) -> Iterator[Entry]:
    """Yield the entries that committed some snapshots and all their ancestors, newest first."""
    wanted = {tip.position for tip in tips}
    for entry in history.backwards(max(wanted, default=-1)):
        if entry.position in wanted and isinstance(entry.action, Commit):
            wanted.remove(entry.position)
            wanted.update(parent.position for parent in entry.action.parents)
            yield entry
        if not wanted:
            return


def ancestry_until(history: History, tips: Iterable[Ref], is_end: Callable[[Ref], bool]) -> Iterator[tuple[Ref, Entry]]:
    """Yield some snapshots and their ancestors with their entries, newest first, going no further at any end.

    The ends themselves are left out, and are not read.
    """
    waiting = {tip.position: tip for tip in tips}
    queue = sorted(-position for position in waiting)
    walk = _ParentFinder(history)
    while queue:
        ref = waiting.pop(-heapq.heappop(queue))
        if not is_end(ref):
            entry, commit = walk.read(ref)
            yield ref, entry
            for parent in commit.parents:
                if parent.position not in waiting:
                    waiting[parent.position] = parent
                    heapq.heappush(queue, -parent.position)


def ahead_of(history: History, tip: Ref, other: Ref) -> Iterator[Entry]:
    """Yield the entries of the commits that are in the history of `tip` and not in that of `other`, newest first."""
    ours, theirs = {tip.position}, {other.position}
    for entry in ancestry(history, [tip, other]):
        if ours <= theirs:
            return
        assert isinstance(entry.action, Commit)
        side = theirs if entry.position in theirs else ours
        side.update(parent.position for parent in entry.action.parents)
        ours.discard(entry.position)
        theirs.discard(entry.position)
        if side is ours:
            yield entry


def is_ancestor(history: History, ref: Ref, tips: Collection[Ref]) -> bool:
    """Say whether a snapshot is one of some tips, or an ancestor of one."""
    return ref in tips or merge_bases(history, [ref], tips) == [ref]


def is_behind(history: History, tip: Ref, newer: Collection[Ref]) -> bool:
    """Say whether a branch's tip is in the history of some snapshots, leaving aside any repacks that end the branch."""
    return any(is_ancestor(history, ref, newer) for ref in before_repacks(history, tip))


def before_repacks(history: History, tip: Ref) -> Iterator[Ref]:
    """Yield a snapshot, and then its parent for as long as it is a repack. All of those read the same."""
    yield tip
    while (commit := history.commit(tip)).operation == "repack" and commit.parents:
        tip = commit.parents[0]
        yield tip


def commits_since(history: History, base: Ref, tip: Ref) -> list[Ref] | None:
    """Return the snapshots after `base` up to and including `tip`, oldest first, following first parents.

    Return None if the first parents of `tip` do not lead to `base`.
    """
    line = []
    walk = _ParentFinder(history)
    while tip.position > base.position:
        line.append(tip)
        parents = walk.parents(tip)
        if not parents:
            return None
        tip = parents[0]
    return line[::-1] if tip == base else None


def merge_bases(history: History, left: Iterable[Ref], right: Iterable[Ref]) -> list[Ref]:
    """Return the common ancestors of two sides that are not behind another common ancestor, newest first."""
    return [ref for ref, _, marks in _marked(history, left, right, all) if marks == _LEFT | _RIGHT]


def on_one_side(history: History, left: Iterable[Ref], right: Iterable[Ref]) -> Iterator[Commit]:
    """Yield the commits that are in the history of one side and not in that of the other, newest first."""
    return (commit for _, commit, marks in _marked(history, left, right, any) if marks in (_LEFT, _RIGHT))


def _marked(
    history: History, left: Iterable[Ref], right: Iterable[Ref], goes_on_while: Callable[[Iterable[bool]], bool]
) -> Iterator[tuple[Ref, Commit, int]]:
    """Walk back from two sides, for as long as `all` or `any` of them have something left that is not behind a base.

    Each snapshot hands on to its parents the marks of the sides that reach it. One with both marks is a base, and all
    its ancestors are marked as behind.
    """
    marks: dict[Ref, int] = {}
    queue: list[tuple[int, str, Ref]] = []

    def mark(refs: Iterable[Ref], flags: int) -> None:
        for ref in refs:
            if ref not in marks:
                heapq.heappush(queue, (-ref.position, ref.id, ref))
            marks[ref] = marks.get(ref, 0) | flags

    mark(left, _LEFT)
    mark(right, _RIGHT)
    walk = _ParentFinder(history)
    while goes_on_while(any(flags & (side | _BEHIND) == side for flags in marks.values()) for side in (_LEFT, _RIGHT)):
        ref = heapq.heappop(queue)[2]
        flags, (_, commit) = marks.pop(ref), walk.read(ref)
        yield ref, commit, flags
        mark(commit.parents, flags | _BEHIND if flags == _LEFT | _RIGHT else flags)


class _ParentFinder:
    """Looks up the parents of snapshots, which must be asked about newest first.

    A short walk reads single entries, and a long one switches to segments.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._steps = 0
        self._entries: Iterator[Entry] | None = None

    def parents(self, ref: Ref) -> tuple[Ref, ...]:
        return self.read(ref)[1].parents

    def read(self, ref: Ref) -> tuple[Entry, Commit]:
        """Return the entry that committed a snapshot, and its action."""
        self._steps += 1
        if self._steps > _SINGLE_STEPS:
            self._entries = self._entries or self._history.backwards(ref.position)
            entry = next((entry for entry in self._entries if entry.position == ref.position), None)
            if entry and isinstance(entry.action, Commit) and entry.action.id == ref.id:
                return entry, entry.action
        return self._history.entry(ref.position), self._history.commit(ref)
