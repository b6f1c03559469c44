"""Drawing the lines beside `log --graph`."""

from __future__ import annotations

from collections.abc import Sequence

from txstore._lanes import Lanes, Step


class Graph:
    """Given snapshots newest first."""

    def __init__(self) -> None:
        self._lanes = Lanes()

    def step(self, snapshot_id: str, parent_ids: Sequence[str]) -> tuple[str, str, str]:
        """The line to draw before a snapshot, the start of its own line, and the line after it. Some may be empty."""
        step = self._lanes.step(snapshot_id, parent_ids)
        lanes = range(max([step.own, *step.passing]) + 1)
        line = " ".join("●" if lane == step.own else "│" if lane in step.passing else " " for lane in lanes)
        return _junction(step, step.ending, "┴", "╯"), line, _junction(step, step.starting, "┬", "╮")


def _junction(step: Step, others: Sequence[int], tee: str, corner: str) -> str:
    if not others:
        return ""
    cells = []
    for lane in range(max([*others, *step.passing]) + 1):
        passes = lane in step.passing
        if step.own < lane < others[-1]:
            cells.append((tee if lane in others else "│" if passes else "─") + "─")
        else:
            cells.append("├─" if lane == step.own else f"{corner} " if lane in others else "│ " if passes else "  ")
    return "".join(cells).rstrip()
