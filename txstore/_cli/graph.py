"""Drawing the lines beside `log --graph`."""

from __future__ import annotations

from collections.abc import Sequence


class Graph:
    """Given snapshots newest first. Each lane waits for the id that it leads to."""

    def __init__(self) -> None:
        self._lanes: list[str | None] = []

    def step(self, snapshot_id: str, parent_ids: Sequence[str]) -> tuple[str, str, str]:
        """The line to draw before a snapshot, the start of its own line, and the line after it. Some may be empty."""
        lanes = self._lanes
        waiting = [lane for lane, awaited in enumerate(lanes) if awaited == snapshot_id]
        own, *ending = waiting or [self._free_lane(0)]
        before = self._junction(own, ending, "┴", "╯")
        for lane in ending:
            lanes[lane] = None
        lanes[own] = snapshot_id
        while lanes[-1] is None:
            lanes.pop()
        line = " ".join("●" if lane == own else "│" if awaited else " " for lane, awaited in enumerate(lanes))

        lanes[own] = parent_ids[0] if parent_ids else None
        starting = []
        for parent_id in parent_ids[1:]:
            starting.append(self._free_lane(own + 1))
            lanes[starting[-1]] = parent_id
        return before, line, self._junction(own, starting, "┬", "╮")

    def _free_lane(self, first: int) -> int:
        if None not in self._lanes[first:]:
            self._lanes.append(None)
        return self._lanes.index(None, first)

    def _junction(self, own: int, others: Sequence[int], tee: str, corner: str) -> str:
        if not others:
            return ""
        cells = []
        for lane, awaited in enumerate(self._lanes):
            if own < lane < others[-1]:
                cells.append((tee if lane in others else "│" if awaited else "─") + "─")
            else:
                cells.append("├─" if lane == own else f"{corner} " if lane in others else "│ " if awaited else "  ")
        return "".join(cells).rstrip()
