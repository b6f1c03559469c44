"""What the rules of a request hand to the planner, and what they have to work with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from txstore._api.door import SessionDataset
from txstore._ingest.plan import ChunkUse, Plan
from txstore._ingest.reader import PartReader
from txstore._ingest.request import Request
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import Labels
from txstore._model.part import Part, Variable
from txstore._model.route import Positions

ByPart = Mapping[Part, Variable]
"""One array, as each Part that has it gives it."""


class Planning:
    """A request, its Parts, the dataset as it is stored, and the plan so far."""

    def __init__(self, stored: SessionDataset, reader: PartReader, parts: Sequence[Part], request: Request) -> None:
        self.stored, self.reader, self.parts, self.request = stored, reader, parts, request
        joins = (name for part in parts for name in part.joins)
        self.along = tuple(dict.fromkeys([*request.along, *joins]))
        """The dimensions on which data is placed by label: the caller's, and then those that the Parts add."""
        self.plan = Plan(self.along)
        self.variables: dict[str, dict[Part, Variable]] = {}
        for part in parts:
            for path, variable in part.variables.items():
                self.variables.setdefault(path, {})[part] = variable

    @cached_property
    def steps(self) -> tuple[str, ...]:
        """The dimensions along which a new array gets a chunk for each label. A mosaic's are not among them."""
        arrays = (first_of(variables).info for variables in self.variables.values())
        across = {each.name for each in arrays if each.is_coordinate and each.horizontal_axis}
        return tuple(name for name in self.along if name not in across)

    def has_references(self, stored: ArrayInfo) -> bool:
        return stored.has_regular_chunks and self.stored.session.chunk_stats(stored.path).virtual > 0


@dataclass(frozen=True)
class Alignment:
    """Where the positions along one dimension go: those that are stored, and those of each Part."""

    length: int
    """The dimension's length after the write."""
    stored: Positions
    parts: Mapping[Part, Positions]
    """A label that is too old to be added has -1."""
    labels: Labels | None = None
    """All labels after the write, if they decided the places. With ranges for positions, the axis is *wide*."""

    @classmethod
    def shifted(cls, stored_length: int, part: Part, start: int, count: int) -> Alignment:
        """Return the alignment of an append or a region, in which nothing that is stored moves."""
        return cls(max(stored_length, start + count), range(stored_length), {part: range(start, start + count)})


@dataclass(frozen=True)
class Intent:
    """Which variables are to go into one array, and what happens where it has data already.

    With "overwrite" they are written without a look. With "replace" they are written only where they differ, with
    "skip" not at all, and with "error" they must be equal.
    """

    variables: ByPart
    """With none, a stored array only follows its labels, and so gains gaps."""
    stored: ArrayInfo | None = None
    """The array that they go into. With none, one is created, in place of any that is there."""
    existing: Literal["overwrite", "replace", "skip", "error"] = "overwrite"
    alignments: Mapping[str, Alignment] = field(default_factory=dict)
    """By dimension. On any other, each variable covers the whole array."""
    chunks: ChunkUse = "placed"
    rounding: Rounding | None = None
    """For values that go into a stored array, or into labels. The default is each variable's own."""
    why_equal: str = ""
    """Why it must not differ, as a clause for the error. Not needed where labels are aligned."""
    mends: bool = False
    is_labels: bool = False


def first_of(variables: ByPart) -> Variable:
    return next(iter(variables.values()))
