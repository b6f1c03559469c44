"""What the writer is asked to do, and the actions that a plan is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from txstore._errors import TxstoreError
from txstore._format.keys import Coords
from txstore._format.rows import Mask
from txstore._ingest.incoming import IncomingArray
from txstore._model.converter import Rounding
from txstore._model.route import Route


@dataclass(frozen=True)
class Fill:
    """Put an incoming array into the stored one of its path. The `known` steps are left alone where they are equal."""

    array: IncomingArray
    route: Route
    known: Mask | None = None
    refusal: Callable[[int], TxstoreError] | None = None
    """Makes the error for a known step that differs, from its place in the incoming array. With none it is written."""
    mends: bool = False
    """Whether, refusal or not, steps are written whose stored sources have gone or changed."""
    rounding: Rounding | None = None
    """The default is the array's own, for the stored encoding."""
    chunks: Literal["placed", "placed or copied", "copied"] = "placed"
    """What may be done with chunks. To copy one is to decode it and write its values."""

    @property
    def path(self) -> str:
        return self.array.info.path


@dataclass(frozen=True)
class Move:
    """Rearrange the stored steps of an array. Its chunks from `first` on are emptied, and the route refills them."""

    path: str
    route: Route
    first: int
    by_value: bool = False


@dataclass
class Plan:
    created: list[str] = field(default_factory=list)
    by_value: list[list[str]] = field(default_factory=list)
    """Each is a coordinate with its bounds. They are to be stored in long chunks of a type that holds what comes."""
    copied: list[str] = field(default_factory=list)
    """Other coordinates and bounds, which are not to stay references."""
    detached: list[str] = field(default_factory=list)
    """Stored bounds whose coordinate is replaced. They must keep the units that they took from it."""
    shapes: dict[str, Coords] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)
    fills: list[Fill] = field(default_factory=list)
    checks: list[Fill] = field(default_factory=list)
    """Fills that only compare, with what the others have written."""
    updates_groups: bool = True
    labels_added: int = 0
    labels_known: int = 0
    skipped: set[int] = field(default_factory=set)
    """The segments of which some steps gave way to other data, without being compared with it."""
    warnings: list[str] = field(default_factory=list)
