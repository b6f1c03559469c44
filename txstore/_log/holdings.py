"""Which commits' changes a snapshot holds, when squashes, amends and cherry-picks count as well as ancestors.

A merge must know all that both sides hold. If its base lacks some of that work, it comes in again, and undoes any
correction that was made to it since.

Commits go by their ids here. What a pushed commit has taken in may come later in the log than it does, or not at all.
"""

from __future__ import annotations

import graphlib
import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from txstore._errors import CorruptionError
from txstore._format.entries import Commit, Ref, State, TakenIn
from txstore._log.hidden_branches import is_hidden
from txstore._log.history import History
from txstore._log.state import committed_ref

_MOST_PICKS_SPARED = 32


class Change(NamedTuple):
    """A commit and its first parent, between which lies a change."""

    before: Ref
    after: Ref


class Shared(NamedTuple):
    """What two sides both hold."""

    bases: list[Ref]
    """The newest commits that both hold with all their history."""
    picks: list[Change]
    """The single changes that both hold besides, oldest first.

    A cherry-pick may lack some of its original. So those of one side are given, and the original only if there is none.
    """
    absent: list[str]
    """The ids of those that the log knows by name alone."""


class Holdings:
    """The graph of a whole log. Making one reads every entry, so it is only for histories that have taken others in."""

    def __init__(self, history: History, state: State) -> None:
        self._refs: dict[str, Ref] = {}
        self._parents: dict[str, tuple[Ref, ...]] = {}
        self._whole: dict[str, tuple[str, ...]] = {}
        """For each commit, its parents and what it has taken in whole."""
        self._picked: dict[str, tuple[str, ...]] = {}
        for entry in history.backwards(state.position):
            if isinstance(commit := entry.action, Commit) and (ref := committed_ref(entry)):
                whole, picked = _stated_by(commit)
                self._refs.setdefault(ref.id, ref)  # an id may recur, and its newest entry counts
                self._parents.setdefault(ref.id, commit.parents)
                self._whole[ref.id] = tuple(dict.fromkeys([*self._whole.get(ref.id, _ids(commit.parents)), *whole]))
                if picked:
                    self._picked.setdefault(ref.id, picked)

    def shared_by(self, left: Iterable[Ref], right: Iterable[Ref]) -> Shared:
        ours, theirs = self._history_of(_ids(left)), self._history_of(_ids(right))
        common = ours & theirs
        newest = common.difference(*(self._whole.get(each, ()) for each in common))
        bases = sorted((self._refs[each] for each in newest if each in self._refs), key=lambda ref: -ref.position)

        single = (ours | self._picked_in(ours)) & (theirs | self._picked_in(theirs))
        single -= common | self._picked_in(common)
        makers = self._makers_of(single, ours, theirs)
        # What a picked merge or squash holds is made along with it.
        inner: set[str] = set()
        for change, own in makers.items():
            copies = [maker for maker in own if maker != change]
            inner |= {*self._with_all_they_bring([change]), *self._picked_in(copies)} - {change}
        # A push brings one branch after another, so positions need not have the order in which changes were made.
        in_order = sorted(makers.keys() - inner, key=lambda change: self._ranks[makers[change][-1]])
        picks = [self._change_by(maker) for change in in_order for maker in makers[change]]
        absent = (newest - self._refs.keys()) | (single - inner - makers.keys())
        return Shared(bases, picks, sorted(absent))

    def taken_in_by(self, commit: Commit, known: Collection[str]) -> TakenIn:
        """Return what to tell another log of a commit. What the `known` commits hold, that log can find for itself."""
        whole = self._beyond(commit.id, _ids(commit.parents), known)[1:]
        told = [commit.id, *(each for each in whole if each not in known)]
        return TakenIn(tuple(whole), tuple(dict.fromkeys(itertools.chain(*map(self._all_picked_by, told)))))

    def as_parents(self) -> dict[Ref, tuple[Ref, ...]]:
        """Return each commit with its parents and what it has taken in whole, and before any of those."""
        present = (each for each in reversed(self._ranks) if each in self._refs)
        return {
            self._refs[each]: tuple({self._refs[held] for held in self._whole[each] if held in self._refs})
            for each in present
        }

    def needed_for_picks(self, tips: Iterable[Ref]) -> set[Ref]:
        """Return the snapshots around the newest cherry-picks whose change some other tip holds in another way.

        Older ones are let go, or a branch that is only ever picked from would keep all of history from expiring.
        """
        if not self._picked:
            return set()
        changes = self._picked_in(self._picked)
        ways: dict[str, set[frozenset[str]]] = defaultdict(set)
        for tip in tips:
            history = self._history_of([tip.id])
            bringers: dict[str, set[str]] = defaultdict(set, {each: {each} for each in changes & history})
            for pick in self._picked.keys() & history:
                for change in self._all_picked_by(pick):
                    bringers[change].add(pick)
            for change, own in bringers.items():
                ways[change].add(frozenset(own))
        pairs = (pair for each in ways.values() for pair in itertools.combinations(each, 2))
        needed = {each for one, other in pairs if one.isdisjoint(other) for each in one | other}
        picks = [each for each in self._picked if each in needed][:_MOST_PICKS_SPARED]
        return {ref for each in picks for ref in self._change_by(each)}

    def _history_of(self, tips: Iterable[str]) -> set[str]:
        """Return some commits, and all that they hold whole."""
        found, waiting = set(), list(tips)
        while waiting:
            if (each := waiting.pop()) not in found:
                found.add(each)
                waiting += self._whole.get(each, ())
        return found

    def _beyond(self, tip: str, others: Iterable[str], ends: Collection[str] = ()) -> list[str]:
        """Return a commit and what it holds whole that some others do not, newest first, going no further at `ends`."""
        is_own = dict.fromkeys(others, False) | {tip: True}
        queue = sorted((-self._ranks[each], each) for each in is_own)
        found = []
        while any(is_own.values()):
            each = heapq.heappop(queue)[1]
            if own := is_own.pop(each):
                found.append(each)
            for held in () if own and each in ends else self._whole.get(each, ()):
                if held not in is_own:
                    heapq.heappush(queue, (-self._ranks[held], held))
                is_own[held] = own and is_own.get(held, True)
        return found

    @cached_property
    def _ranks(self) -> dict[str, int]:
        """A number for each commit, above those of all that it holds or has picked. They come in order."""
        held = {each: (*whole, *self._picked.get(each, ())) for each, whole in self._whole.items()}
        try:
            return {each: rank for rank, each in enumerate(graphlib.TopologicalSorter(held).static_order())}
        except graphlib.CycleError as error:
            raise CorruptionError(f"The log is damaged: commit {error.args[1][0]} has taken in itself.") from None

    def _picked_in(self, commits: Iterable[str]) -> set[str]:
        return {change for pick in commits if pick in self._picked for change in self._all_picked_by(pick)}

    def _all_picked_by(self, commit: str) -> list[str]:
        return self._with_all_they_bring(self._picked.get(commit, ()))

    def _with_all_they_bring(self, commits: Sequence[str]) -> list[str]:
        """Return some commits, and then those whose changes are part of theirs: what they merged, took in or picked."""
        found, seen = list(commits), set(commits)
        for each in found:
            is_plain = len(self._whole.get(each, ())) < 2
            whole = [] if is_plain else self._beyond(each, _ids(self._parents[each][:1]))
            new = [other for other in dict.fromkeys([*whole, *self._picked.get(each, ())]) if other not in seen]
            found += new
            seen.update(new)
        return found

    def _makers_of(self, changes: set[str], *sides: set[str]) -> dict[str, list[str]]:
        """Return, for each change that commits of the sides have made, those commits as `Shared.picks` has them."""
        copies: dict[str, list[str]] = defaultdict(list)
        for pick, (source, *_) in reversed(self._picked.items()):
            if source in changes and len(self._whole[pick]) == 1:
                copies[source].append(pick)
        makers = {}
        for change in changes:
            ways = [[pick for pick in copies[change] if pick in side] for side in sides if change not in side]
            has_original = any(change in side for side in sides) and self._parents.get(change)
            if found := next(filter(None, ways), [change] if has_original else []):
                makers[change] = found
        return makers

    def _change_by(self, commit: str) -> Change:
        return Change(self._refs[self._parents[commit][0].id], self._refs[commit])


def _stated_by(commit: Commit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return what a commit's entry says that it has taken in whole, and picked. Some may be its ancestors."""
    if is_hidden(commit.branch):
        return (commit.taken_in.whole, commit.taken_in.picked) if commit.taken_in else ((), ())
    if commit.operation == "amend" and commit.previous:
        return (commit.previous.id,), ()
    if commit.operation == "cherry-pick":
        return (), _ids(commit.borrowed[-1:])
    return _ids(commit.borrowed) if commit.operation == "squash" else (), ()


def _ids(refs: Iterable[Ref]) -> tuple[str, ...]:
    return tuple(ref.id for ref in refs)
