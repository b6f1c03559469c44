"""Guards against Zarr arrays and groups whose metadata has changed beneath them.

Such a *handle* keeps its metadata in memory, decodes chunks by it, and writes all of it back for any change. We cannot
see which handle a call comes from, but we can see which store. So after a rebase has changed metadata, the session
gives out a new store, and the older ones refuse for good whatever would be wrong coming from a stale handle.

Undoing a session's own changes makes handles stale too. That involves no other writer, and programs go on with the
store that they have, so there a store refuses only until the node has been opened through it again.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from txstore._draft.changes import describe_documents, first_chunks_lost
from txstore._errors import Conflict, ConflictError
from txstore._format import documents, keys
from txstore._format.documents import Fact
from txstore._format.keys import Layout
from txstore._format.metadata import meaning_attributes, parse_metadata
from txstore._format.records import Inline, Node, Value
from txstore._format.rows import Ints
from txstore._storage.base import Bytes

Edge = tuple[int | None, ...]
"""For each axis, the first chunk that is affected, if any is."""


class Hazard(NamedTuple):
    """How a node differs from what a handle believes of it."""

    facts: frozenset[Fact]
    """What has changed in its documents, and would be put back by the handle's."""
    reinterpreted: bool = False
    """Its chunks are gone, or mean something else."""
    layout: Layout | None = None
    lost: Edge = ()
    gained: Edge = ()

    @classmethod
    def between(cls, old: Node, new: Node | None) -> Hazard:
        facts = frozenset(documents.changed_facts(old.documents, new.documents if new else {}))
        was = parse_metadata(old.documents)
        if was.kind != "array":
            return cls(facts)
        write = new and describe_documents("", old, new)
        if not (new and write) or write.effect != "edit" or meaning_attributes(write.attributes):
            return cls(facts, reinterpreted=True)
        now = parse_metadata(new.documents)
        if len(was.shape or ()) != len(now.shape or ()):
            return cls(facts, reinterpreted=True)
        return cls(facts, False, was.layout, first_chunks_lost(was, now), first_chunks_lost(now, was))

    def __or__(self, later: Hazard) -> Hazard:
        return Hazard(
            self.facts | later.facts,
            self.reinterpreted or later.reinterpreted,
            self.layout or later.layout,
            _nearer(self.lost, later.lost),
            _nearer(self.gained, later.gained),
        )

    def spoils(self, chunk_name: str, *, writing: bool) -> bool:
        """A handle reads fill values where chunks were lost. It pads and writes over what was gained."""
        if self.reinterpreted:
            return True
        coords = self.layout and self.layout.parse(chunk_name)
        edge = _nearer(self.lost, self.gained) if writing else self.lost
        return any(first is not None and at >= first for at, first in zip(coords or (), edge, strict=False))


def find_hazards(changed: Iterable[tuple[str, Node | None, Node | None]]) -> dict[str, Hazard]:
    differing = ((path, old, new) for path, old, new in changed if old and old.documents != (new and new.documents))
    return {path: hazard for path, old, new in differing if (hazard := Hazard.between(old, new)).facts}


class Handles:
    """Stands for all the handles that were opened through one store, its read-only twin and its pickles."""

    def __init__(self) -> None:
        self.rebased: dict[str, Hazard] = {}
        self.undone: dict[str, Hazard] = {}
        self.opened: set[str] = set()
        self.lifted: dict[str, Hazard] = {}
        """Those of `rebased` whose node was cleared away. They hold again if that is undone."""

    def for_a_copy(self) -> Handles:
        copy = Handles()
        copy.rebased, copy.undone = dict(self.rebased), dict(self.undone)
        return copy

    def check_read(self, key: str) -> None:
        if document := keys.split_document(key):
            self.opened.add(document[0])
            self.undone.pop(document[0], None)
        elif self.rebased or self.undone:
            self._check_chunk(key, writing=False)

    def check_write(self, key: str, data: Bytes | None, get: Callable[[str], Value | None]) -> None:
        """Changes nothing. `get` reads a key of the session."""
        if not (self.rebased or self.undone):
            return
        document = keys.split_document(key)
        if document is None:
            self._check_chunk(key, writing=True)
        elif data is not None:
            path, name = document
            for hazard, cause in self._hazards_at(path):
                stored = get(key)
                before = {name: stored.data} if isinstance(stored, Inline) else {}
                if not hazard.facts.isdisjoint(documents.changed_facts(before, {name: bytes(data)})):
                    _refuse("write", key, path, cause)

    def check_chunks(self, path: str, layout: Layout, axes: Ints, *, writing: bool) -> None:
        if path in self.rebased or path in self.undone:
            for coords in axes.T.tolist():
                self._check_chunk(keys.join(path, layout.spell(coords)), writing=writing)

    def note_cleared(self, folder: str) -> None:
        """Nothing is left there for a handle to spoil, and Zarr may be about to make a new one without reading."""
        self.opened.add(folder)
        self.lifted |= {path: hazard for path, hazard in self.rebased.items() if keys.is_within(path, folder)}
        self.rebased, self.undone = (
            {path: hazard for path, hazard in hazards.items() if not keys.is_within(path, folder)}
            for hazards in (self.rebased, self.undone)
        )

    def _check_chunk(self, key: str, *, writing: bool) -> None:
        for path in keys.ancestors(key):
            for hazard, cause in self._hazards_at(path):
                if hazard.spoils(key[len(keys.folder_prefix(path)) :], writing=writing):
                    _refuse("write" if writing else "read", key, path, cause)

    def _hazards_at(self, path: str) -> Iterator[tuple[Hazard, str]]:
        if hazard := self.rebased.get(path):
            yield hazard, "a commit has since brought in another writer's change to its metadata"
        if hazard := self.undone.get(path):
            yield hazard, "a change to its metadata has since been undone"


class Generations:
    """The Handles of each store that a session has given out and that is still in use."""

    def __init__(self, current: Handles) -> None:
        self.current = current
        self._all = weakref.WeakSet([current])

    def note_commit(self, hazards: dict[str, Hazard]) -> None:
        for handles in list(self._all):
            handles.rebased, handles.lifted = _combined(handles.rebased, hazards), {}
        if hazards:
            fresh = Handles()
            self._all.add(fresh)
            self.current = fresh

    def note_undoing(self, changed: Iterable[tuple[str, Node | None, Node | None]]) -> None:
        everyone, changed = list(self._all), list(changed)
        hazards = find_hazards(item for item in changed if any(item[0] in handles.opened for handles in everyone))
        for handles in everyone:
            restored = {path: handles.lifted[path] for path, _, _ in changed if path in handles.lifted}
            handles.rebased = _combined(handles.rebased, restored)
            handles.undone = _combined(
                handles.undone, {path: hazards[path] for path in handles.opened & hazards.keys()}
            )


def _combined(earlier: dict[str, Hazard], later: dict[str, Hazard]) -> dict[str, Hazard]:
    return earlier | {path: earlier[path] | hazard if path in earlier else hazard for path, hazard in later.items()}


def _nearer(one: Edge, other: Edge) -> Edge:
    pairs = itertools.zip_longest(one, other)
    return tuple(min((first for first in pair if first is not None), default=None) for pair in pairs)


def _refuse(verb: str, key: str, path: str, cause: str) -> NoReturn:
    raise ConflictError(
        f"Cannot {verb} {key} through an array or group that may be out of date. Open it again, from `session.store`.",
        [Conflict(path, "read", cause)],
    )
