"""Finds out which of the sender's commits the receiver has, reading only the recent part of each log.

The receiver *has* a commit that is live there, or is an ancestor of one that is. Its log is read backwards from the
end. A child comes after its parents, so a commit that is not among the entries after theirs is missing.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from txstore._format.entries import Commit, Entry, Ref, State
from txstore._log import graph
from txstore._log.hidden_branches import STAND_INS, is_stand_in
from txstore._log.history import History
from txstore._log.state import committed_ref, is_live

_FIRST_STEPS = 8


class Original(NamedTuple):
    """A commit as the sender has it."""

    ref: Ref
    commit: Commit
    time_ns: int

    @classmethod
    def of(cls, entry: Entry) -> Original:
        ref = committed_ref(entry)
        assert ref is not None and isinstance(entry.action, Commit)
        return cls(ref, entry.action, entry.time_ns)


class Inventory:
    """What one state of the receiver has and lacks, as far as that has been asked."""

    def __init__(self, sender: History, receiver: History, state: State) -> None:
        self._sender, self._receiver, self._state = sender, receiver, state
        tips = (tip for name, tip in state.branches.items() if name != STAND_INS)
        self.present = {ref.id: ref for ref in (*tips, *state.tags.values())}
        """The receiver's own refs, by id. Whoever appends an arrival adds it."""
        self.missing: dict[str, Original] = {}
        self._first_read = state.position + 1

    def find(self, ref: Ref) -> Ref | None:
        """Return the receiver's ref for a commit of the sender's, or None if it lacks that."""
        self.settle([ref])
        return self.present.get(ref.id)

    def settle(self, tips: Collection[Ref]) -> None:
        """Put each of some commits of the sender's in `present` or `missing`, and so on for the parents of the missing.

        Either side may be far ahead. So both logs are read back in steps that double, until they meet.
        """
        steps = _FIRST_STEPS
        while True:
            walk = graph.ancestry_until(self._sender, tips, self._is_settled)
            limit = steps if self._first_read else None
            doubtful = {ref.id: Original.of(entry) for ref, entry in itertools.islice(walk, limit)}
            is_complete = next(walk, None) is None
            needed = min(self._earliest_positions(doubtful.values()), default=self._first_read) if is_complete else 0
            if is_complete and needed >= self._first_read:
                self.missing |= doubtful
                return
            self._read_back_to(max(needed, self._first_read - steps))
            steps *= 2

    def to_send(self, tips: Iterable[Ref]) -> list[Original]:
        """Return the missing commits in the history of some tips, which must be settled, parents first."""
        found: dict[str, Original] = {}
        waiting = list(tips)
        while waiting:
            ref = waiting.pop()
            if ref.id not in self.present and ref.id not in found:
                found[ref.id] = self.missing[ref.id]
                waiting += found[ref.id].commit.parents
        return sorted(found.values(), key=lambda original: original.ref.position)

    def newest_shared(self, tip: Ref) -> set[Ref]:
        """Return the receiver's refs for a settled tip, or else for the parents at which its missing history begins."""
        parents = (parent for original in self.to_send([tip]) for parent in original.commit.parents)
        return {self.present[ref.id] for ref in (tip, *parents) if ref.id in self.present}

    def _is_settled(self, ref: Ref) -> bool:
        return ref.id in self.present or ref.id in self.missing

    def _earliest_positions(self, doubtful: Iterable[Original]) -> Iterable[int]:
        """Yield how early in the receiver's log each commit could be, if its parents are there."""
        for original in doubtful:
            parents = [self.present.get(parent.id) for parent in original.commit.parents]
            if None not in parents:
                yield max((parent.position + 1 for parent in parents if parent), default=0)

    def _read_back_to(self, position: int) -> None:
        for entry in self._receiver.between(position, self._first_read - 1):
            if isinstance(entry.action, Commit) and (ref := committed_ref(entry)):
                is_readable = is_live(self._state, ref.position) and not is_stand_in(entry)
                if is_readable or self.present.get(ref.id) == ref:
                    self.present |= {each.id: each for each in (ref, *entry.action.parents)}
        self._first_read = position
