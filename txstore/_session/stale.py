"""Guards against Zarr arrays and groups whose metadata or labels have changed beneath them.

Such a *handle* keeps its metadata in memory, decodes chunks by it, and writes all of it back for any change. Its user
picks positions by the labels that it had. We cannot see which handle a call comes from, but we can see which store.

- After a rebase, the session gives out a new store, and the older ones refuse for good whatever would be wrong coming
  from a stale handle.
- After txstore has changed an array for the session, as a trim does, programs go on with the store that they have. So
  each array that is open by then is given a store of its own, which refuses in the same way. If an array may reach us
  through a store that we cannot see into, the session goes on as after a rebase.
- While txstore is making such a change, other threads' handles refuse the arrays concerned, and so do their reads and
  writes that were under way when it began.
- After a rollback, the session gives out a new store too. If changes of metadata were undone, an older one refuses
  until the node has been opened through it again.
"""

from __future__ import annotations

import copy
import gc
import inspect
import itertools
import sys
import types
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

from txstore._draft.changes import describe_documents, first_chunks_lost
from txstore._errors import Conflict, ConflictError
from txstore._format import documents, keys
from txstore._format.documents import Fact
from txstore._format.keys import Layout
from txstore._format.records import Inline, Node, Value
from txstore._format.rows import Ints
from txstore._model.cf import meaning_attributes
from txstore._model.metadata import parse_metadata
from txstore._session.fence import Pass
from txstore._storage.base import Bytes
from txstore._upstream import set_wrapped_store, wrapped_array, wrapped_store

Edge = tuple[int | None, ...]
"""For each axis, the first chunk that is affected, if any is."""
_BEING_MOVED = "another thread has moved its steps, or is doing so"
_FARTHEST_STORE, _MOST_HELD = 8, 100_000
_LIBRARIES_WITH_STORES = ("txstore", "zarr", "icechunk", "virtualizarr", "tifffile")
"""Their stores hold their own data, except for Zarr's WrapperStores."""


class Hazard(NamedTuple):
    """How a node differs from what a handle believes of it."""

    facts: frozenset[Fact]
    """What has changed in its documents, and would be put back by the handle's."""
    reinterpreted: bool = False
    """Its chunks are gone, mean something else, or have other labels."""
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
        """Return whether a stale handle would get this chunk wrong.

        It would read fill values where chunks were lost, and would pad and write over what was gained.
        """
        if self.reinterpreted:
            return True
        coords = self.layout and self.layout.parse(chunk_name)
        edge = _nearer(self.lost, self.gained) if writing else self.lost
        return any(first is not None and at >= first for at, first in zip(coords or (), edge, strict=False))


def find_hazards(changed: Iterable[tuple[str, Node | None, Node | None]]) -> dict[str, Hazard]:
    differing = ((path, old, new) for path, old, new in changed if old and old.documents != (new and new.documents))
    return {path: hazard for path, old, new in differing if (hazard := Hazard.between(old, new)).facts}


def with_relabelled(hazards: dict[str, Hazard], paths: Iterable[str]) -> dict[str, Hazard]:
    return _combined(hazards, dict.fromkeys(paths, Hazard(frozenset(), reinterpreted=True)))


class Handles:
    """Stands for all the handles that were opened through one store, its read-only twin and its pickles."""

    def __init__(self, *, are_ours: bool = False, fence_pass: Pass | None = None) -> None:
        self.are_ours = are_ours
        """Whether they are txstore's own, and not the program's."""
        self.fence_pass = fence_pass or Pass()
        if are_ours:  # to_store hands its arrays to Dask without a token, so the store would not notice
            self.fence_pass.note_possible_stragglers()
        self.is_for_one_array = False
        self.lasting: dict[str, Hazard] = {}
        self.undone: dict[str, Hazard] = {}
        self.opened: set[str] = set()
        self.lifted: dict[str, Hazard] = {}
        """Those of `lasting` whose node was cleared away. They hold again if that is undone."""
        self.moving: Collection[str] = ()
        """The arrays whose chunks txstore is moving just now."""
        self.moves = Counter[str]()
        """How often it has begun that, for each array."""

    def for_a_copy(self) -> Handles:
        other = Handles(fence_pass=self.fence_pass)
        other.lasting, other.undone = dict(self.lasting), dict(self.undone)
        return other

    def require_unmoved(self, path: str, moves: int, *, writing: bool) -> None:
        """Raise if an array's chunks have been moved since a read or a write began, when their count was `moves`."""
        if self.moves[path] != moves:
            _refuse("write" if writing else "read", path, path, _BEING_MOVED)

    def check_read(self, key: str) -> None:
        if document := keys.split_document(key):
            self.opened.add(document[0])
            self.undone.pop(document[0], None)
        elif self.lasting or self.undone or self.moving:
            self._check_chunk(key, writing=False)

    def check_write(self, key: str, data: Bytes | None, get: Callable[[str], Value | None]) -> None:
        """Raise if a stale handle could do harm with this write. `get` reads a key of the session."""
        if not (self.lasting or self.undone or self.moving):
            return
        document = keys.split_document(key)
        if document is None:
            self._check_chunk(key, writing=True)
        elif data is not None:
            path, name = document
            if path in self.moving:
                _refuse("write", key, path, _BEING_MOVED)
            for hazard, cause in self._hazards_at(path):
                stored = get(key)
                before = {name: stored.data} if isinstance(stored, Inline) else {}
                if not hazard.facts.isdisjoint(documents.changed_facts(before, {name: bytes(data)})):
                    _refuse("write", key, path, cause)

    def check_chunks(self, path: str, layout: Layout, axes: Ints, *, writing: bool) -> None:
        if path in self.lasting or path in self.undone or path in self.moving:
            for coords in axes.T.tolist():
                self._check_chunk(keys.join(path, layout.spell(coords)), writing=writing)

    def note_cleared(self, folder: str) -> None:
        """Lift the hazards in a folder that has been deleted.

        Nothing is left there for a handle to spoil, and Zarr may be about to make a new one without reading.
        """
        self.opened.add(folder)
        self.lifted |= {path: hazard for path, hazard in self.lasting.items() if keys.is_within(path, folder)}
        self.lasting, self.undone = (
            {path: hazard for path, hazard in hazards.items() if not keys.is_within(path, folder)}
            for hazards in (self.lasting, self.undone)
        )

    def _check_chunk(self, key: str, *, writing: bool) -> None:
        for path in keys.ancestors(key):
            for hazard, cause in self._hazards_at(path):
                if hazard.spoils(key[len(keys.folder_prefix(path)) :], writing=writing):
                    _refuse("write" if writing else "read", key, path, cause)

    def _hazards_at(self, path: str) -> Iterator[tuple[Hazard, str]]:
        if hazard := self.lasting.get(path):
            yield hazard, "its metadata or its coordinates have changed since it was opened"
        if hazard := self.undone.get(path):
            yield hazard, "a change to its metadata has since been undone"
        if path in self.moving:
            yield Hazard(frozenset(), reinterpreted=True), _BEING_MOVED


class Generations:
    """The Handles of each store that a session has given out and that is still in use."""

    def __init__(self, current: Handles) -> None:
        self.current = current
        self._all = weakref.WeakSet([current])
        self._has_stragglers = False

    @property
    def opened(self) -> set[str]:
        """The paths of the nodes that may be open."""
        return {path for handles in list(self._all) for path in list(handles.opened)}

    def begin_moving(self, paths: Collection[str], lock: AbstractContextManager[object]) -> None:
        """Stop all use of some arrays until `end_moving`, which must come after `note_own_change`.

        Work that Zarr has in hand still has the store that its array had. So this waits, without the session's lock,
        until that has ended or been refused.
        """
        with lock:
            self._set_arrays_apart(paths)
            for handles in list(self._all):
                handles.moving = {*handles.moving, *paths}
                handles.moves.update(() if handles.is_for_one_array else paths)  # those get hazards instead
        if not self.opened.isdisjoint(paths):
            from txstore._session.drain import Drain  # asyncio is slow to import

            (drain := Drain()).wait()
            self._has_stragglers |= not drain.has_ended()

    def end_moving(self) -> None:
        self._has_stragglers = False
        for handles in list(self._all):
            handles.moving = ()

    def note_own_change(self, hazards: dict[str, Hazard]) -> None:
        """Stop the open arrays that txstore has changed. Those opened later through the same store are not stale."""
        may_hide_arrays = not self._set_arrays_apart(hazards) or (self._has_stragglers and bool(hazards))
        for handles in list(self._all):
            if handles.is_for_one_array or may_hide_arrays:
                handles.lasting = _combined(handles.lasting, _only(hazards, handles.opened))
            else:
                handles.opened -= hazards.keys()
        if may_hide_arrays:
            self.renew()

    def note_shift(self, path: str) -> None:
        """Stop the lazy datasets that have a shifted array open. A plain array has no labels, and stays in use."""
        openers = [each for each in list(self._all) if path in each.opened]
        if not openers or "xarray" not in sys.modules:
            return
        from txstore._upstream import ZarrArrayWrapper

        hazards, (wrappers, are_all) = with_relabelled({}, [path]), _instances_of(ZarrArrayWrapper)
        arrays = [array for array in map(wrapped_array, wrappers) if array is not None and array.path == path]
        if not are_all or any(_may_wrap(array.store_path.store, openers) for array in arrays):
            self.note_own_change(hazards)
            return
        earlier = set(self._all)
        for array in arrays:
            array.store_path.store = self._set_apart(array.store_path.store, path, openers)
        for handles in set(self._all) - earlier:
            handles.lasting = _combined(handles.lasting, hazards)

    def _set_arrays_apart(self, paths: Collection[str]) -> bool:
        """Give each array that is open at some paths a store of its own. Return False if some may have been missed."""
        shared = [each for each in list(self._all) if not each.is_for_one_array and not each.opened.isdisjoint(paths)]
        if not shared:
            return True
        instances, are_all = _instances_of(sys.modules["zarr"].AsyncArray)
        arrays = [each for each in instances if hasattr(each, "store_path")]  # one may still be in the making
        for array in arrays:
            if array.path in paths:
                array.store_path.store = self._set_apart(array.store_path.store, array.path, shared)
        return are_all and not any(_may_wrap(array.store_path.store, shared) for array in arrays)

    def _set_apart(self, store: Any, path: str, shared: list[Handles]) -> Any:
        """Return a store for one array, within copies of any that wrap it. Another session's is returned as it is."""
        if isinstance(store, sys.modules["zarr"].storage.WrapperStore):
            wrapped = wrapped_store(store)
            if (inner := self._set_apart(wrapped, path, shared)) is not wrapped:
                store = copy.copy(store)
                set_wrapped_store(store, inner)
            return store
        is_shared = any(getattr(store, "_handles", None) is handles for handles in shared)
        return self._store_for_one_array(store, path) if is_shared else store

    def _store_for_one_array(self, shared: Any, path: str) -> Any:
        store = shared.with_read_only(shared.read_only)
        store._handles = shared._handles.for_a_copy()
        store._handles.is_for_one_array, store._handles.opened = True, {path}
        self._all.add(store._handles)
        return store

    def note_commit(self, hazards: dict[str, Hazard]) -> None:
        for handles in list(self._all):
            handles.lasting, handles.lifted = _combined(handles.lasting, hazards), {}
        if hazards:
            self.renew()

    def renew(self) -> None:
        """Have the session give out a new store from now on."""
        fresh = Handles()
        self._all.add(fresh)
        self.current = fresh

    def note_undoing(self, changed: Iterable[tuple[str, Node | None, Node | None]]) -> None:
        everyone, changed = list(self._all), list(changed)
        hazards = find_hazards(item for item in changed if any(item[0] in handles.opened for handles in everyone))
        for handles in everyone:
            restored = {path: handles.lifted[path] for path, _, _ in changed if path in handles.lifted}
            handles.lasting = _combined(handles.lasting, restored)
            handles.undone = _combined(handles.undone, _only(hazards, handles.opened))


def _instances_of(kind: type) -> tuple[list[Any], bool]:
    """Return the objects of a class in the process, and whether those are all.

    Zarr does not tell a store which arrays use it, so we ask Python. That takes a pass over all its objects, but not
    those that `gc.freeze` has put aside. If any instance is among those, so is its class, with the tuple of its bases.
    """
    referrers = gc.get_referrers(kind)
    return [each for each in referrers if type(each) is kind], any(each is kind.__mro__ for each in referrers)


def _may_wrap(store: Any, shared: list[Handles]) -> bool:
    """Say whether a store is of a kind that we do not know, and may pass its calls on to one with some Handles.

    It may if it holds such a store, at a few removes, or if it is too large to tell.
    """
    while isinstance(store, sys.modules["zarr"].storage.WrapperStore):
        store = wrapped_store(store)
    libraries = {kind.__module__.partition(".")[0] for kind in type(store).__mro__ if not inspect.isabstract(kind)}
    if not libraries.isdisjoint(_LIBRARIES_WITH_STORES):
        return False
    held = [store]
    for _ in range(_FARTHEST_STORE):
        held = [each for each in gc.get_referents(*held) if not isinstance(each, type | types.ModuleType)]
        if len(held) > _MOST_HELD or any(each is handles for each in held for handles in shared):
            return True
    return False


def _only(hazards: dict[str, Hazard], paths: set[str]) -> dict[str, Hazard]:
    return {path: hazards[path] for path in paths & hazards.keys()}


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
