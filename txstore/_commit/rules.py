"""The conflict rules for write sets, by which commits and forks are judged.

Each takes what two sides did to one node, and is tried both ways round unless it is symmetric.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from txstore._errors import Conflict
from txstore._format import keys
from txstore._format.records import NodeWrite, WriteSet
from txstore._format.rows import Ints, Mask
from txstore._model.cf import meaning_attributes
from txstore._objects.reader import ObjectReader
from txstore._tree import index

REINTERPRETED = "one side shifted this node or changed what its bytes mean, and the other changed it too"
MEANING_CHANGED = "one side changed what the stored numbers mean, while the other relied on the old meaning"
TAKEN_WHOLE = "both sides changed it, and it can only be taken whole"
WRITTEN_BY_BOTH = "both sides wrote the chunks"
PAST_THE_EDGE = "one side shrank the array, and the other wrote past the new edge"

_CHUNKS_LISTED = 1000
_CLAIMS = {"remove": "deleted or moved", "replace": "replaced", "create": "created"}

Rule = Callable[[ObjectReader, NodeWrite, NodeWrite], Conflict | None]


def node_taken_away(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    if one.effect in ("remove", "replace"):
        return Conflict(one.path, "node", f"one side {_CLAIMS[one.effect]} this node, and the other changed it")
    return None


def created_differently(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    if one.effect != "create":
        return None
    # An edit can only follow the other side's own creation of the group, which is judged by itself.
    if one.group_digest is not None and (other.effect == "edit" or one.group_digest == other.group_digest):
        return None
    return Conflict(one.path, "node", "both sides created a node here, and they are not identical groups")


def reinterpreted(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    return Conflict(one.path, "meaning", REINTERPRETED) if one.effect == "reinterpret" else None


def values_rescaled(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    ours, theirs = (meaning_attributes(write.attributes) for write in (one, other))
    if ours and (other.chunks or theirs - ours):
        return Conflict(one.path, "meaning", MEANING_CHANGED, tuple(sorted(ours)))
    return None


def both_resized(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    return Conflict(one.path, "shape", "both sides changed the shape") if one.resized and other.resized else None


def written_past_the_edge(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    if not (one.cut and other.chunks):
        return None
    batches = (rows.axes[:, from_the_edge(rows.axes, one.cut)] for rows in index.rows_in(reader, [other.chunks]))
    return about_chunks(one.path, "shape", PAST_THE_EDGE, batches)


def same_attributes(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    both = tuple(sorted(set(one.attributes) & set(other.attributes)))
    return Conflict(one.path, "attributes", "both sides changed the attributes", both) if both else None


def same_chunks(reader: ObjectReader, one: NodeWrite, other: NodeWrite) -> Conflict | None:
    batches = index.overlap(reader, one.chunks, other.chunks) if one.chunks and other.chunks else ()
    return about_chunks(one.path, "chunks", WRITTEN_BY_BOTH, batches)


_DECISIVE_RULES: tuple[Rule, ...] = (node_taken_away, created_differently, reinterpreted)
_ONE_SIDED_RULES: tuple[Rule, ...] = (values_rescaled, written_past_the_edge)
_SYMMETRIC_RULES: tuple[Rule, ...] = (both_resized, same_attributes, same_chunks)


class Judge:
    """Finds where other write sets collide with ours."""

    def __init__(self, reader: ObjectReader, ours: WriteSet) -> None:
        self._reader = reader
        self._ours = _Writes(ours)

    def conflicts(self, write_set: WriteSet) -> list[Conflict]:
        ours, theirs = self._ours, _Writes(write_set)
        found = [Conflict(key, "key", "both sides wrote this key") for key in sorted(ours.keys & theirs.keys)]
        for path in sorted(ours.writes.keys() & theirs.writes.keys()):
            for one, other in itertools.product(ours.writes[path], theirs.writes[path]):
                found += self._on_one_node(one, other)
        found += [*ours.claims_broken_by(theirs), *theirs.claims_broken_by(ours)]
        return list(dict.fromkeys(found))

    def _on_one_node(self, one: NodeWrite, other: NodeWrite) -> list[Conflict]:
        orders = [(one, other), (other, one)]
        for rule, order in itertools.product(_DECISIVE_RULES, orders):
            if conflict := rule(self._reader, *order):
                return [conflict]
        trials = itertools.chain(
            itertools.product(_ONE_SIDED_RULES, orders), itertools.product(_SYMMETRIC_RULES, orders[:1])
        )
        return [conflict for rule, order in trials if (conflict := rule(self._reader, *order))]


class _Writes:
    def __init__(self, write_set: WriteSet) -> None:
        self.keys = set(write_set.keys)
        self.writes: dict[str, list[NodeWrite]] = defaultdict(list)
        for write in write_set.nodes:
            self.writes[write.path].append(write)
        self._sorted_paths, self._sorted_keys = sorted(self.writes), sorted(self.keys)
        self._claims = [write for write in write_set.nodes if _is_claim(write)]

    def claims_broken_by(self, other: _Writes) -> Iterator[Conflict]:
        """Whoever deletes, replaces or moves a node, or creates an array, needs everything below it left alone."""
        claims = self._claims
        if len(claims) > len(other.writes) + len(other.keys):  # so that the cost follows the smaller side
            above = {path for name in [*other.writes, *other.keys] for path in keys.ancestors(name)} | {""}
            claims = [write for path in sorted(above) for write in self.writes.get(path, ()) if _is_claim(write)]
        for claim in claims:
            changed = _first_below(other._sorted_keys, claim.path)
            if claim.effect != "reinterpret" and changed is None:
                changed = _first_below(other._sorted_paths, claim.path)
            if changed is not None:
                verb = _CLAIMS.get(claim.effect, "changed the meaning of")
                yield Conflict(claim.path, "node", f"one side {verb} this node, and the other changed /{changed} in it")


def _is_claim(write: NodeWrite) -> bool:
    return write.effect != "edit" and write.group_digest is None


def _first_below(names: list[str], path: str) -> str | None:
    prefix = keys.folder_prefix(path)
    at = bisect.bisect_right(names, prefix)
    return names[at] if at < len(names) and names[at].startswith(prefix) else None


def from_the_edge(axes: Ints, edge: Sequence[int | None]) -> Mask:
    """Say which coordinates are at or past an edge, which gives the first such chunk of each axis that has one."""
    found = np.zeros(axes.shape[1], bool)
    for column, first in zip(axes, edge, strict=False):
        if first is not None:
            found |= column >= first
    return found


@dataclass
class ChunkList:
    """The chunks that a conflict is about: the coordinates of the first, and how many there are."""

    listed: list[tuple[int, ...]] = field(default_factory=list)
    count: int = 0

    def add(self, axes: Ints) -> None:
        self.listed += map(tuple, axes[:, : _CHUNKS_LISTED - len(self.listed)].T.tolist())
        self.count += axes.shape[1]


def about_chunks(path: str, kind: str, reason: str, batches: Iterable[Ints]) -> Conflict | None:
    chunks = ChunkList()
    for axes in batches:
        chunks.add(axes)
    return Conflict(path, kind, reason, (), tuple(chunks.listed), chunks.count) if chunks.count else None
