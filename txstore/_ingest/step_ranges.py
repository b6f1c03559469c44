"""The steps that a write added or dropped, as people are told of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from txstore._display import counted, label_text
from txstore._model.labels import Labels, distinct


@dataclass(frozen=True)
class StepRange:
    """Some steps along a `dimension`: their `count`, and as text their `lowest` and `highest` coordinate values.

    It prints as "90 steps along time, from 2025-01-01 to 2025-03-31". Other steps may lie between them.
    """

    dimension: str
    count: int
    lowest: str
    highest: str

    def __str__(self) -> str:
        where = f"at {self.lowest}" if self.count == 1 else f"from {self.lowest} to {self.highest}"
        return f"{counted(self.count, 'step')} along {self.dimension}, {where}"


def step_ranges(dimension: str, lots: Iterable[Labels]) -> tuple[StepRange, ...]:
    """Describe the labels of a dimension in some groups. There is one range, unless they are of different kinds."""
    return tuple(StepRange(dimension, len(each), _text(each, 0), _text(each, -1)) for each in distinct(lots))


def count_of(ranges: Iterable[StepRange]) -> int:
    return sum(each.count for each in ranges)


def _text(labels: Labels, position: int) -> str:
    return labels.show(position) if labels.units else label_text(labels.keys[position])
