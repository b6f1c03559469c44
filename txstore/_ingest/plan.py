"""What a write is going to do, worked out before anything is changed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from txstore._errors import (
    AlreadyExistsError,
    Message,
    NotFoundError,
    TxstoreError,
    VirtualAccessError,
    VirtualSourceError,
)
from txstore._format.documents import Documents
from txstore._format.keys import Coords
from txstore._format.rows import Mask
from txstore._ingest.step_ranges import StepRange
from txstore._model.array_info import ArrayInfo
from txstore._model.converter import Rounding
from txstore._model.labels import IncomparableError
from txstore._model.part import Part, Variable
from txstore._model.route import Positions, Route

Refusal = Callable[[Coords], TxstoreError | None]
"""Makes the error for a step that differs from the stored one, given its position in the variable. If it makes none,
the stored step just stays."""
ChunkUse = Literal["added", "placed", "placed or copied", "copied"]
"""What may be done with a variable's chunks. To *place* one is to store it as it is, where it is sure to read the same.
To *copy* one is to decode it and write its values. Those that are *added* were made for the array, and go unchecked."""

_PROBLEMS_NAMED = 100
_FAULTS_OF_THE_DATA = (
    TxstoreError,
    AlreadyExistsError,
    IncomparableError,
    NotFoundError,
    VirtualAccessError,
    VirtualSourceError,
)


class GapRule(NamedTuple):
    axes: tuple[int, ...]
    """Those on which steps differ."""
    are_hidden: bool
    """Whether a gap may lie in a chunk that exists, so that only its missing values show it."""
    guard: Refusal | None = None
    """For a gap that may be a correction, and so must not be filled."""


@dataclass(frozen=True)
class Fill:
    """Put a variable's elements into an array by a route."""

    variable: Variable
    route: Route
    known: Mask | None = None
    """The steps that have data already. They are compared, and left alone where they are equal."""
    refusal: Refusal | None = None
    """For a known step that differs. With none, that step is written."""
    mends: bool = False
    """Whether, refusal or not, steps are written whose stored sources have gone or changed."""
    rounding: Rounding | None = None
    """The default is the variable's own, for the array's encoding."""
    chunks: ChunkUse = "placed"
    gaps: GapRule | None = None
    """For an array that may have gaps. A known step that turns out to be one is written."""


@dataclass(frozen=True)
class Target:
    """All that is to happen to one array."""

    new: ArrayInfo
    """The array as it will be, with its encoding and its shape."""
    old: ArrayInfo | None = None
    """The array that is stored at its path, if any."""
    kept: Route | None = None
    """Where the old array's elements go. None if they are not kept."""
    starts_empty: bool = False
    """Whether it is created, or stored anew in another encoding."""
    fills: Sequence[Fill] = ()
    checks: Sequence[Fill] = ()
    """Fills that only compare, with what the others have written."""
    is_labels: bool = False
    """Whether it is meant to be stored by value, so that nothing in it counts as copied."""
    new_gaps: int = 0
    """How many steps it gains that get no data."""
    allows_gaps: bool = False
    """Whether it is marked, or is to be, as an array that may have gaps."""
    why_recoded: str | None = None
    """Why it has another encoding than its files, for the report."""
    fallback: Callable[[], Target] | None = None
    """Gives the same with a wider encoding. That this one does not hold may only show in the last block of values."""

    @property
    def path(self) -> str:
        return self.new.path

    @property
    def is_created(self) -> bool:
        return self.starts_empty and self.kept is None

    def lasting(self) -> Iterator[Route]:
        """Yield the parts of `kept` that no fill replaces. The others may be unreadable, if a file was rewritten."""
        assert self.kept is not None
        is_replaced = np.zeros(self.kept.steps_in(self.new.shape), bool)
        for fill in self.fills:
            spans = zip(fill.route.put, self.kept.put, strict=True)
            is_whole = all(
                own.start <= old[0] <= old[-1] < own.stop for own, old in spans if isinstance(own, range) and len(old)
            )
            if fill.known is not None and fill.refusal is None and is_whole:
                is_replaced[fill.route.places] |= fill.known
        return (route for route, _ in self.kept.boxes(~is_replaced[self.kept.places]))

    def displaced(self) -> list[tuple[Route, Route]]:
        """Return what `Route.displaced` does for the stored elements. New gaps must not show an old chunk's padding."""
        assert self.old is not None and self.kept is not None
        grown = [axis for axis, length in enumerate(self.old.shape) if length < self.new.shape[axis]]
        return list(self.kept.displaced(self.old.grid, grown if self.new_gaps else ()))


class Objection(NamedTuple):
    """A reason why a write cannot be done, and the Part that is to blame if one is."""

    error: TxstoreError
    part: Part | None = None


@dataclass
class Plan:
    along: tuple[str, ...] = ()
    targets: dict[str, Target] = field(default_factory=dict)
    cleared: list[str] = field(default_factory=list)
    """The folders that are in the way, and are deleted first."""
    groups: dict[str, Documents] = field(default_factory=dict)
    """The documents to store for groups that are new or changed."""
    sorted_labels: list[str] = field(default_factory=list)
    """The coordinates that must be sorted, and free of repeats, once they are written."""
    valid_times: list[str] = field(default_factory=list)
    """The arrays of dates whose gaps can be worked out from their runs and leads."""
    regridded: list[str] = field(default_factory=list)
    """The coordinates across a map that have changed, so that grid mappings must follow."""
    materialized: list[str] = field(default_factory=list)
    """Other coordinates and bounds, which are not to stay references."""
    problems: list[Objection] = field(default_factory=list)

    updates_groups: bool = True
    """False where a write only changes values, so that several such writes can be merged."""
    added: tuple[StepRange, ...] = ()
    labels_known: int = 0
    stored_labels: dict[str, Positions] = field(default_factory=dict)
    """For each coordinate that it writes by label, where the labels will be that are stored already."""
    given_labels: dict[str, Mapping[Part, Positions]] = field(default_factory=dict)
    """The same for the labels of each Part."""
    skipped: set[Part] = field(default_factory=set)
    """The Parts of which some steps give way to other data, without being compared with it."""
    overruled: set[Part] = field(default_factory=set)
    """The Parts of which some steps are replaced by those of a later one."""
    heard: set[Part] = field(default_factory=set)
    """The Parts of which some steps are replaced by no later one, where the later ones replace."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For an import's report."""

    def blame(self, part: Part, problem: str) -> None:
        self.problems.append(Objection(TxstoreError(problem), part))

    @contextlib.contextmanager
    def collecting(self, part: Part | None = None) -> Iterator[None]:
        """Note a refusal in the block as a problem, so that planning can go on. A failure of storage still raises."""
        try:
            yield
        except TxstoreError as error:
            if type(error) not in _FAULTS_OF_THE_DATA:
                raise
            self.problems.append(Objection(error, part))


def refuse(problems: Sequence[Objection]) -> None:
    """Raise one error that tells of all problems, if there are any. It has the type of the first.

    If files are to blame, it names each of those once and nothing else, since the rest may follow from them.
    """
    by_file = {part.name: error for error, part in reversed(problems) if part is not None and part.is_file}
    if by_file:
        which = "this file" if len(by_file) == 1 else f"these {len(by_file):,} files"
        lines = [Message(f"{name}: ", Message(by_file[name]).as_clause(), ".") for name in sorted(by_file)]
        raise TxstoreError(Message(f"Nothing was imported. Mend or leave out {which}:", _listed(lines)))
    errors = list({str(error): error for error, _ in problems}.values())
    if len(errors) == 1:
        raise errors[0]
    if errors:
        heading = f"Nothing was written, for {len(errors):,} reasons:"
        raise type(errors[0])(Message(heading, _listed(list(map(Message, errors)))))


def _listed(lines: Sequence[str]) -> Message:
    more = [f"and {len(lines) - _PROBLEMS_NAMED:,} more"] * (len(lines) > _PROBLEMS_NAMED)
    return Message(*(Message("\n  ", line) for line in [*lines[:_PROBLEMS_NAMED], *more]))
