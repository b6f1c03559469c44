"""Laying history out in lanes, for the graphs of the command line and the web page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Step(NamedTuple):
    """The lanes beside one snapshot."""

    own: int
    has_child: bool
    ending: list[int]
    """Those that come from its other children."""
    starting: list[int]
    """Those that lead to its other parents."""
    passing: list[int]


class Lanes:
    """Given snapshots newest first. Each lane waits for the id that it leads to."""

    def __init__(self) -> None:
        self._lanes: list[str | None] = []

    def step(self, snapshot_id: str, parent_ids: Sequence[str]) -> Step:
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
        return Step(own, bool(waiting), ending, starting, passing)

    def _free_lane(self, first: int) -> int:
        if None not in self._lanes[first:]:
            self._lanes.append(None)
        return self._lanes.index(None, first)
