"""Lays history out in lanes, for the graphs of the command line and the web page.

A graph has a row for each snapshot, newest first. A *lane* is a numbered column, down which a line runs from a snapshot
to one of its parents.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class LaneRow(NamedTuple):
    """The lanes in the row of one snapshot."""

    own: int
    """The lane in which the snapshot is drawn, and which goes on to its first parent."""
    has_child: bool
    """Whether a line comes down its own lane from a child."""
    ending: list[int]
    """The lanes that come from its other children, and end here."""
    starting: list[int]
    """The lanes that start here, and lead to its other parents."""
    passing: list[int]
    """The lanes that go past it to older snapshots."""


class Lanes:
    """Assigns lanes to snapshots, which it must be given newest first. Each lane waits for the id that it leads to."""

    def __init__(self) -> None:
        self._lanes: list[str | None] = []

    def step(self, snapshot_id: str, parent_ids: Sequence[str]) -> LaneRow:
        lanes = self._lanes
        waiting = [lane for lane, awaited in enumerate(lanes) if awaited == snapshot_id]
        passing = [lane for lane, awaited in enumerate(lanes) if awaited not in (None, snapshot_id)]
        own, *ending = waiting or [self._free_lane(0)]
        for lane in ending:
            lanes[lane] = None
        lanes[own] = parent_ids[0] if parent_ids else None
        starting = []
        for parent_id in parent_ids[1:]:
            starting.append(self._free_lane(own + 1))
            lanes[starting[-1]] = parent_id
        return LaneRow(own, bool(waiting), ending, starting, passing)

    def _free_lane(self, first: int) -> int:
        """Return the first free lane from the number `first` on, adding one if there is none."""
        if None not in self._lanes[first:]:
            self._lanes.append(None)
        return self._lanes.index(None, first)
