"""Decides which snapshots expire, and how far the floor may rise.

An *expired* snapshot stays in the log, but can no longer be read or built on, so collection may delete what only it
uses. There are two ways to expire. `expire_snapshots` takes old snapshots out of the history of branches and tags.
`plan_collection` takes those that no branch or tag has led to for a grace period.

Clocks only choose what goes. It is the log that enforces the choice, so a wrong clock cannot damage a live snapshot.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from txstore._format.entries import Collect, Commit, DeleteTag, PositionRange, Ref, SetBranch, State
from txstore._log import times
from txstore._log.hidden_branches import idle_since, is_arrival, is_hidden, unfinished_transfers
from txstore._log.history import History
from txstore._log.holdings import Holdings
from txstore._log.log import Log
from txstore._log.state import committed_ref, is_live
from txstore._maintenance.bases import needed_as_bases


class Expiry(NamedTuple):
    """The action that would expire some snapshots, and those snapshots."""

    action: Collect
    expiring: list[Ref]
    abandoned: Sequence[str] = ()
    """The hidden branches that must be deleted first, as their transfers were never finished."""


class _Past:
    """What these decisions need to know of the whole log, gathered in one pass."""

    def __init__(self, history: History, state: State, now: int) -> None:
        self.history, self.state = history, state
        self.parents: dict[Ref, tuple[Ref, ...]] = {}
        """The parents of every snapshot. The newest snapshot comes first."""
        self.has_taken_in = False
        """Whether any commit is a squash, an amend or a cherry-pick."""
        self.departures: list[tuple[int, Ref]] = []
        """Each position at which a branch or tag left a snapshot, with that snapshot."""
        self.arrivals: dict[Ref, int] = {}
        """The commits that were pushed or pulled, with the times that they claim. The newest comes first."""
        claimed: list[int | None] = []
        for entry in history.backwards(state.position):
            action, ref = entry.action, committed_ref(entry)
            claimed.append(None if is_arrival(entry) else entry.time_ns)
            if isinstance(action, Commit) and ref:
                self.parents[ref] = action.parents
                self.has_taken_in |= action.takes_in_others
            if ref and is_arrival(entry):  # its grace runs from its coming, whatever becomes of the hidden branch
                self.arrivals[ref] = entry.time_ns
                self.departures.append((entry.position, ref))
            elif isinstance(action, SetBranch) and is_hidden(action.name):
                continue
            elif isinstance(action, Commit | SetBranch | DeleteTag) and action.previous:
                self.departures.append((entry.position, action.previous))
        self.times = times.cautious_times(claimed[::-1], now)
        """When each entry was appended, or later."""
        leases = state.leases.items()
        self.lapsed = tuple(name for name, lease in leases if self.times[lease.renewed_at] + lease.duration_ns < now)
        """The ids of the leases that have run out."""
        self.hold = min([state.position + 1, *(lease.hold for name, lease in leases if name not in self.lapsed)])
        """The earliest position that a running lease holds, or the next entry's position if there is no such lease."""

    def in_use_since(self, position: int, abandoned: Sequence[str] = ()) -> set[Ref]:
        """Return the snapshots that a branch or tag has pointed at, at any time since the entry at a position."""
        tips = (tip for name, tip in self.state.branches.items() if name not in abandoned)
        left = (ref for at, ref in self.departures if at > position)
        return {*tips, *self.state.tags.values(), *left}

    def bases_among(self, refs: set[Ref]) -> set[Ref]:
        """Return those of some snapshots that two branches would need as a base, to be compared or merged."""
        tips = set(self.state.branches.values())
        bases = needed_as_bases(self.parents, tips, among=refs)
        if self.has_taken_in:
            holdings = Holdings(self.history, self.state)
            bases |= needed_as_bases(holdings.as_parents(), tips, among=refs - bases)
            bases |= holdings.needed_for_picks(tips) & refs
        return bases

    def written_at(self) -> dict[Ref, int]:
        """Return when each snapshot was written. An arrival has its own time, but none before those of its parents."""
        found = {ref: self.times[ref.position] for ref in self.parents}
        for ref, claimed in reversed(self.arrivals.items()):
            # A root may have been made here, long after the history that came to follow it.
            of_parents = (found[parent] for parent in self.parents[ref] if self.parents[parent])
            found[ref] = min(found[ref], max([claimed, *of_parents]))
        return found

    def awaiting_tags(self) -> set[Ref]:
        """Return the arrivals of the transfers that have not finished."""
        since = min((each.birth for each in unfinished_transfers(self.state)), default=self.state.position)
        return {ref for ref in self.arrivals if ref.position > since}

    def with_ancestors(self, refs: Iterable[Ref]) -> set[Ref]:
        reached = set(refs)
        for ref, parents in self.parents.items():
            if ref in reached:
                reached.update(parents)
        return reached

    def plan(self, floor: int, doomed: Iterable[Ref]) -> Expiry:
        """Plan the action that sets the floor, expires those of `doomed` that are live, and drops the lapsed leases."""
        expiring = [ref for ref in doomed if is_live(self.state, ref.position)]
        kept = {ref.position for ref in self.parents if is_live(self.state, ref.position)}
        kept -= {ref.position for ref in expiring}
        # A range runs from one live snapshot to the next, so the state holds no more ranges than those.
        positions = sorted(ref.position for ref in expiring)
        ranges: list[PositionRange] = []
        for after, before in itertools.pairwise([-1, *sorted(kept), self.state.position + 1]):
            any_expires_between = bisect.bisect(positions, after) < bisect.bisect(positions, before)
            if any_expires_between:
                ranges.append((after + 1, before))
        return Expiry(Collect(floor, tuple(ranges), self.lapsed), expiring)


def expire_snapshots(log: Log, older_than: datetime, *, dry_run: bool) -> list[str]:
    """Expire the snapshots from before a time in the history of branches and tags, and return their ids.

    It spares those that a branch or tag points at, those that a lease holds, those that a merge would need, and those
    of a transfer that has not finished.
    """
    cutoff = times.to_ns(older_than) - 999  # the first nanosecond of that moment, where to_ns gives the last
    expiring: list[Ref] = []

    def propose(state: State) -> Collect | None:
        past = _Past(log.history, state, log.storage.runtime.now_ns())
        spared = past.in_use_since(past.hold) | past.awaiting_tags()
        # What a reset or a deletion left behind is not among these. It waits out the collector's grace period.
        in_history = past.with_ancestors(past.in_use_since(state.position))
        old = (ref for ref, time in past.written_at().items() if time < cutoff and ref.position <= past.hold)
        unused = [ref for ref in old if ref in in_history and ref not in spared and is_live(state, ref.position)]
        bases = past.bases_among(set(unused))
        plan = past.plan(state.floor, (ref for ref in unused if ref not in bases))
        expiring[:] = plan.expiring
        return plan.action if expiring else None

    if dry_run:
        propose(log.refresh())
    else:
        log.append(propose)
    return [ref.id for ref in expiring]


def plan_collection(history: History, state: State, now: int, grace_ns: int) -> Expiry:
    """Plan to raise the floor to where the log ended a grace period ago, and to expire what has been unreachable since.

    A lease that holds an earlier position moves that point back to it.
    """
    past = _Past(history, state, now)
    # The collector's own entry counts too, so that with no grace all that went before it can go.
    then = bisect.bisect_right([*past.times, now], now - grace_ns) - 1
    horizon = min(then, past.hold)
    abandoned = idle_since(state, horizon)
    reachable = past.with_ancestors(past.in_use_since(horizon, abandoned))
    plan = past.plan(max(horizon, state.floor), (ref for ref in past.parents if ref not in reachable))
    return plan._replace(abandoned=abandoned)
