"""Remembers the files that have been imported, so that the next run on their folder does not take them again.

A file is known by its *identity*, a string that the importer makes for it. Its entries in the record say two things:

- It is *complete*: nothing of it is missing, so it need not be scanned. For that, an entry has an *extent*: the
  run of labels that the file has on one dimension. Its footprint lists the coordinates in which that must still be
  found, and the arrays that must still exist.
- It was *taken*: its data has had its turn, so it must not undo what was written afterwards. That entry has no steps.
  Another such entry, with the footprint of its arrays, is under its *imprint*: its real place, version and labels.
  That still holds when it is reached by a link or with other options, but lapses with those labels or arrays.

A file that was taken before its dataset was saved anew is *in doubt*, until an import finds its data equal or skips it.
A *fact* is an entry that has just the digest of a text: that of an image's sidecars, or of how those had it read.

If a file's labels or arrays have gone and another input brings them back, its own steps are gaps. It is then
*returning*: not complete, and free to fill those gaps though it was taken. Its other gaps are corrections. The entry
that says so has a run of labels, and in place of its steps the footprint of their coordinate and the arrays with gaps.

A reference set, a table or a Zarr store has the same entries as a file, but no imprint.

A repository may also hold extents with no footprint. The digest of such a file covers the paths of all arrays along the
first dimension, and its extent is that in the first home.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from txstore._api.door import SessionDataset, recall_known_files
from txstore._format.keys import folder_prefix, lists_known_files
from txstore._format.rows import Ints, Mask
from txstore._formats.files.part import FilePart
from txstore._formats.files.record import (
    NO_FOOTPRINT,
    NOTHING_WANTED,
    RETURNING,
    SKIPPED,
    TOO_OLD,
    Entries,
    Entry,
    Record,
    digest,
)
from txstore._formats.files.stored_labels import StoredLabels
from txstore._ingest.plan import Plan
from txstore._ingest.window import Window
from txstore._model import cf
from txstore._model.part import Part, Variable

if TYPE_CHECKING:
    from txstore._api.session import Session

_Extent = tuple[int, int, int]
_WINDOW = "window"
"""In place of an identity, for the entry that has the age of the last rolling window."""


class News(NamedTuple):
    """What an import has learnt of its files. They are given by their identities, where they are not Parts."""

    written: Sequence[FilePart]
    skipped: Collection[Part]
    """Those of the written that gave way to other data, and are still to have their turn."""
    unwanted: Collection[str]
    too_old: dict[str, int]
    """Each with the moment of its newest label."""
    named: Collection[str]
    """All that the caller has named, also those that were not scanned."""
    age: int | None
    """That of the rolling window, if there is one."""


class KnownFiles:
    """The files that were imported into a group along some dimensions, as the session has them now.

    `before` is the same from before a write, which leaves the keys of the record as they are.
    """

    def __init__(self, session: Session, group: str, along: Sequence[str], before: KnownFiles | None = None) -> None:
        if before is None:
            recall_known_files(session)
        self._session, self._group = session, group
        self._along, self._before, stored = along, before, SessionDataset(session)
        nodes = [node for node in session.nodes(group) if node.kind == "array"]
        named = (stored.member(node.path) for node in nodes if node.path.rpartition("/")[2] in along)
        self._coordinates = {info.path: StoredLabels(stored, info) for info in named if info and info.is_coordinate}
        self._homes = sorted((path for path, each in self._coordinates.items() if each.info.name == along[0]), key=len)
        self.series = repr([node.path for node in nodes if along[0] in (node.metadata.get("dimension_names") or ())])
        self.loaded: dict[str, Entries] = before.loaded if before else {}
        self._record = Record(session, group, self._homes, (node.path for node in nodes), self.loaded)
        self._last_age = min((entry.first for entry in self._record.of(_WINDOW)), default=-1)
        self._verdicts: dict[object, bool] = {}

    # Reading

    def knows(self, identity: str) -> bool:
        return any(entry.footprint != RETURNING for entry in self._extents(identity))

    def is_complete(self, identity: str, window: Window | None) -> bool:
        """Say whether all of a file is stored, but for what lies before a rolling window that has not grown."""
        extents, start = self._extents(identity), window.start if window and window.age <= self._last_age else None
        return bool(extents) and all(self._is_stored(entry, start) for entry in extents)

    def is_older(self, identity: str, start: int) -> bool:
        """Say whether a file is known to have only labels before a moment."""
        extents = [entry for entry in self._extents(identity) if self._dimension_of(entry.footprint) == self._along[0]]
        return bool(extents) and all(max(entry.first, entry.last) < start for entry in extents)

    def was_taken(self, identity: str) -> bool:
        """Say whether a file's data was ever written, and not skipped for data that was there before."""
        is_taken = any(not entry.steps for entry in self._record.of(identity))
        return is_taken or any(entry.footprint == NO_FOOTPRINT for entry in self._extents(identity))

    def was_formerly_taken(self, identity: str) -> bool:
        """Say whether an input was taken before the dataset was saved anew, or with another first dimension."""
        former = self._record.formerly_taken
        is_former = bool(former) and not former.isdisjoint(map(digest, [identity, f"{identity} {self.series}"]))
        return is_former or (self._others is not None and any(not each.steps for each in self._others.of(identity)))

    @cached_property
    def _others(self) -> Record | None:
        """The record of the imports into the group that had another first dimension, if there were any."""
        keys = filter(lists_known_files, self._session.list_keys(folder_prefix(self._group), chunks=False))
        homes = {key.rsplit("/", 2)[0] for key in keys} - set(self._homes)
        return Record(self._session, self._group, sorted(homes), (), self.loaded) if homes else None

    @property
    def has_facts(self) -> bool:
        """Whether it may have any. If not, there is no need to ask of each file."""
        return bool((self._record.entries["footprint"] == NOTHING_WANTED).any())

    def is_watched(self, identity: str) -> bool:
        """Say whether a file is an image whose sidecars, or lack of them, were recorded."""
        return bool(self._record.of(f"{identity} sidecars"))

    def is_unplaced(self, identity: str) -> bool:
        """Say whether a file is an image that leaves it to its sidecars to say where it lies."""
        return bool(self._record.of(f"{identity} unplaced"))

    def has_sidecars(self, identity: str, sidecars: str) -> bool:
        """Say whether a file had the same sidecars, or lack of them, when it was last imported."""
        said = self._record.of(fact := f"{identity} sidecars")
        return _fact(fact, sidecars) in said if said else not sidecars

    def recall(self, file: FilePart) -> None:
        """Tell a scanned file where it has had its turn already, and whether that is in doubt."""
        imprints = self._imprints(file)
        facts = (f"{imprint} reading" for imprint in imprints if file.reading)
        readings = [_fact(fact, file.reading) in said for fact in facts if (said := self._record.of(fact))]
        if readings and not readings[0]:
            return
        if self.was_taken(file.identity) and file.sidecars and not readings:
            file.why_in_doubt = "was imported with no record of its sidecars"
            return
        entries = (entry for imprint in imprints for entry in self._record.of(imprint))
        file.taken_arrays = {
            path for each in entries for path in self._record.footprints.get(each.footprint, ()) if path
        }
        file.was_taken, file.returned = self.was_taken(file.identity), self.returned(file, file.identity)
        if any(map(self.was_formerly_taken, [file.identity, *imprints])):
            file.why_in_doubt = "was imported before the dataset was saved anew, or along other dimensions"

    def _imprints(self, file: FilePart) -> list[str]:
        """Only a lone label can have come from the caller. Any others go with the file's version."""
        labels = (each for each in file.variables.values() if each.info.is_coordinate and each.info.name in self._along)
        digests = sorted({each.digest or 0 for each in labels if each.info.shape == (1,)})
        return [repr([version, digests]) for version in file.versions]

    def _lapsed_imprints(self, earlier: Mapping[str, Ints], created: set[str]) -> set[int]:
        """Return the digests of the imprints some of whose labels or arrays were gone before a write."""
        entries = self._record.entries
        entries = entries[(entries["steps"] == 0) & (entries["footprint"] != NO_FOOTPRINT)]
        whole = [number for number, paths in self._record.footprints.items() if {None, *created}.isdisjoint(paths)]
        holds = np.zeros(len(entries), bool)
        for path in self._homes:
            labels = earlier.get(path, self._coordinates[path].digests)
            has_ends = [np.isin(entries[end], labels) for end in ("first", "last")]
            holds |= self._are_along(entries, path) & has_ends[0] & has_ends[1]
        return set(entries["file"][~(holds & np.isin(entries["footprint"], whole))].tolist())

    def returned(self, part: Part, identity: str) -> dict[str, dict[str, Ints]]:
        """Return where an input is returning, as `Part.returned` has it. In an array that is new to it, that is all."""
        entries = self._extents(identity)
        if all(entry.footprint != RETURNING for entry in entries):
            return {}
        runs = defaultdict[tuple[str, str | None], list[Ints]](list)
        for entry in (entry for entry in entries if entry.footprint == RETURNING):
            arrays = {*self._record.footprints.get(entry.steps, ())} - self._coordinates.keys()
            for coordinate, array in itertools.product(self._coordinates_in(entry.steps), arrays or part.variables):
                runs[coordinate.info.path, array].append(coordinate.between(entry))
        fed = {path for entry in entries for path in self._record.footprints.get(entry.footprint, ())}
        found: dict[str, dict[str, Ints]] = {}
        for path, name in itertools.product(part.variables, self._along):
            labels = cf.nearest(name, path, self._coordinates.__contains__)
            if labels and fed and path not in fed:
                found.setdefault(path, {})[name] = np.arange(len(self._coordinates[labels].digests))
            elif labels and (labels, path) in runs:
                found.setdefault(path, {})[name] = np.concatenate(runs[labels, path])
        return found

    def outline(self, identity: str) -> frozenset[tuple[int, ...]]:
        """Return what two known files have in common if they have the same arrays and the same labels."""
        return frozenset(entry[1:] for entry in self._extents(identity))

    def has_nothing(self, identity: str) -> bool:
        """Say whether a file is known to have none of the wanted variables."""
        return any(entry.footprint == NOTHING_WANTED for entry in self._extents(identity))

    def coordinates_fed(self, identities: Iterable[str]) -> set[str]:
        """Return the coordinates of the first dimension to which some files have given labels."""
        numbers = {entry.footprint for identity in identities for entry in self._extents(identity)}
        return {each.info.path for number in numbers for each in self._coordinates_in(number)} & set(self._homes)

    def may_overlap(self, identities: Iterable[str], files: Sequence[FilePart]) -> Iterator[bool]:
        """Say for each of some complete files whether, on every dimension, a new one has a label within its extent."""
        given = {
            path: np.unique(np.concatenate([places for _, _, places in self._coordinates[path].find(variables)]))
            for path, variables in self._labels_in(files).items()
        }
        for identity in identities:
            meets: dict[str, bool] = {}
            for entry in self._extents(identity):
                for coordinate in self._coordinates_in(entry.footprint):
                    extent, places = coordinate.extent(entry), given.get(coordinate.info.path, np.empty(0, int))
                    is_met = places.searchsorted(extent.start) < places.searchsorted(extent.stop)
                    meets[coordinate.info.name] = meets.get(coordinate.info.name, False) or bool(is_met)
            yield bool(meets) and all(meets.values())

    def _extents(self, identity: str) -> list[Entry]:
        if with_footprints := [entry for entry in self._record.of(identity) if entry.steps]:
            return with_footprints
        # Of the extents with no footprint, only the latest holds. That the file is returning does not replace it.
        entries = self._record.of(f"{identity} {self.series}")
        latest = [entry for entry in entries if entry.footprint != RETURNING][-1:]
        return latest + [entry for entry in entries if entry.footprint == RETURNING]

    def _coordinates_in(self, footprint: int) -> list[StoredLabels]:
        paths = self._homes[:1] if footprint in (NO_FOOTPRINT, SKIPPED) else self._record.footprints.get(footprint, [])
        return [self._coordinates[path] for path in paths if path in self._coordinates]

    def _dimension_of(self, footprint: int) -> str | None:
        names = (each.info.name for each in self._coordinates_in(footprint))
        return self._along[0] if footprint == TOO_OLD else next(names, None)

    def _is_stored(self, entry: Entry, start: int | None) -> bool:
        if (key := (entry[1:], start)) not in self._verdicts:
            number = entry.footprint
            has_arrays = number in (NO_FOOTPRINT, SKIPPED) or None not in self._record.footprints.get(number, [None])
            start = start if self._dimension_of(number) == self._along[0] else None
            self._verdicts[key] = has_arrays and all(each.has(entry, start) for each in self._coordinates_in(number))
        return self._verdicts[key]

    def _labels_in(self, files: Sequence[FilePart]) -> dict[str, list[Variable]]:
        found = {path: [file.variables[path] for file in files if path in file.variables] for path in self._coordinates}
        return {path: variables for path, variables in found.items() if variables}

    # Writing

    def remember(self, news: News, *, is_alone: bool) -> None:
        """Record some files, once they are written."""
        if not self._homes:
            return
        updates = dict(self._entries_for(news))
        if news.age is not None:
            updates[_WINDOW] = [Entry(digest(_WINDOW), news.age, news.age, 1, NOTHING_WANTED)]
        outgrown = self._feeding({path for file in news.written for path in file.outdates})
        returning = [Entry(file, 0, 0, 1, RETURNING) for file in sorted(outgrown)]
        updated = set(map(digest, updates))
        by_file = [[entry] for entry in returning if entry.file not in updated]
        before = self._before or self
        outdated: set[int] = set()
        for identity, entries in updates.items():
            old = self._record.of(identity)
            if any((entry.steps or entry.footprint == NO_FOOTPRINT) and entry not in entries for entry in old):
                outdated.add(digest(identity))
            if fresh := [entry for entry in entries if entry.file in outdated or entry not in old]:
                by_file.append(fresh)
        # With no footprint, a file is known only for as long as the arrays are the same.
        lost = (each for each in news.named if each not in updates and not self.was_taken(each))
        for identity in filter(before.was_taken, lost) if before.series != self.series else ():
            by_file.append([self._as_taken(identity)])
        self._record.forget(outdated)
        if by_file:
            self._add(by_file, news.named, is_alone=is_alone)

    def remember_input(self, part: Part, identity: str, plan: Plan, *, is_taken: bool) -> None:
        """Record an input that is no file, once a plan has written it."""
        extents: dict[Variable, _Extent] = {}
        for path in self._coordinates.keys() & plan.given_labels.keys():
            if len(places := np.asarray(plan.given_labels[path].get(part, ()))):
                first, last = self._coordinates[path].digests[[places.min(), places.max()]].tolist()
                extents[part.variables[path]] = first, last, len(places)
        own = self._extents_of(part, extents)
        entries = [Entry(digest(identity), *extent, self._record.footprint_of(paths)) for extent, paths in own]
        entries += [entry._replace(steps=0, footprint=NO_FOOTPRINT) for entry in entries[:1] if is_taken]
        if entries and set(entries) != set(self._record.of(identity)):
            self._record.forget([digest(identity)])
            self._add([entries], [identity], is_alone=bool(plan.added))

    def remember_returns(self, plan: Plan, with_gaps: Collection[str]) -> None:
        """Record the inputs to which a plan has brought labels or arrays back, and left gaps in some arrays."""
        created = {path for path in with_gaps if plan.targets[path].is_created}
        paths = sorted(self._coordinates.keys() & plan.stored_labels.keys())
        earlier = {path: self._coordinates[path].digests[np.asarray(plan.stored_labels[path], int)] for path in paths}
        returning: list[Entry] = []
        for path, labels in earlier.items():
            for first, last, files in self._trimmed_from(path, labels):
                returning += self._as_returning(files, first, last, [path, *with_gaps])
            if created and len(labels) and (files := self._feeding(created) | self._record.formerly_taken):
                first, last = self._coordinates[path].digests[[0, -1]].tolist()
                returning += self._as_returning(files, first, last, [path, *created])
        if returning:
            self._record.forget(self._lapsed_imprints(earlier, created))
            self._record.add([[entry] for entry in returning], is_alone=False)

    def _add(self, by_file: Sequence[Sequence[Entry]], named: Collection[str], *, is_alone: bool) -> None:
        """Store new entries. A write that is alone first deletes the keys that are of no more use."""
        if is_alone:
            self._record.tidy(lambda entries: self._are_of_use(entries, [*named, _WINDOW]))
        if is_alone and self._record.formerly_taken:
            recorded = self._record.entries["file"][self._record.entries["footprint"] != RETURNING]
            settled = np.array([*(entries[0].file for entries in by_file), *recorded], np.uint64)
            self._record.drop_former(
                lambda former: self._reach_stored_labels(former) & ~np.isin(former["file"], settled)
            )
        self._record.add(by_file, is_alone=is_alone)

    def _as_returning(self, files: Iterable[int], first: int, last: int, paths: Collection[str]) -> list[Entry]:
        footprint = self._record.footprint_of(paths)
        return [Entry(file, first, last, footprint, RETURNING) for file in sorted(files)]

    def _as_taken(self, identity: str) -> Entry:
        latest = int(self._coordinates[self._homes[0]].digests[-1])
        return Entry(digest(identity), latest, latest, 0)

    def _entries_for(self, news: News) -> Iterator[tuple[str, list[Entry]]]:
        for identity in news.unwanted:
            yield identity, [Entry(digest(identity), 0, 0, 1, NOTHING_WANTED)]
        for identity, newest in news.too_old.items():
            yield identity, [Entry(digest(identity), newest, newest, 1, TOO_OLD)]
        extents = {
            variable: (int(digests[0]), int(digests[-1]), len(digests))
            for path, variables in self._labels_in(news.written).items()
            for variable, digests, _ in self._coordinates[path].find(variables)
            if len(digests)
        }
        footprint_of = cache(self._record.footprint_of)
        for file in news.written:
            own = self._extents_of(file, extents)
            entries = [Entry(digest(file.identity), *extent, footprint_of(paths)) for extent, paths in own]
            if entries and (file.was_taken or file.why_in_doubt or file not in news.skipped):
                imprint = self._imprints(file)[0]
                if file.reading:
                    yield (fact := f"{imprint} reading"), [_fact(fact, file.reading)]
                yield imprint, [entries[0]._replace(file=digest(imprint), steps=0)]
                entries.append(entries[0]._replace(steps=0, footprint=NO_FOOTPRINT))
            if file.needs_watching or (file.reading and self.is_watched(file.identity)):
                yield (fact := f"{file.identity} sidecars"), [_fact(fact, file.sidecars)]
            if file.is_unplaced:
                yield (fact := f"{file.identity} unplaced"), [_fact(fact, "")]
            yield file.identity, entries

    def _extents_of(self, file: Part, extents: dict[Variable, _Extent]) -> list[tuple[_Extent, tuple[str, ...]]]:
        """Return a file's extents, each with the coordinates that have it. The first also has its other arrays."""
        shared: dict[tuple[int, _Extent], list[str]] = {}
        for path, variable in file.variables.items():
            if variable in extents:
                shared.setdefault((self._along.index(variable.info.name), extents[variable]), []).append(path)
        if shared:
            shared[min(shared)] += (path for path in file.variables if path not in self._coordinates)
        return [(extent, tuple(paths)) for (_, extent), paths in sorted(shared.items())]

    def _are_along(self, entries: Entries, path: str) -> Mask:
        """Say which entries have an extent in a coordinate."""
        numbers = [NO_FOOTPRINT, SKIPPED, *self._record.footprints]
        own = [number for number in numbers if self._coordinates[path] in self._coordinates_in(number)]
        return np.asarray(np.isin(entries["footprint"], own))

    def _trimmed_from(self, path: str, earlier: Ints) -> Iterator[tuple[int, int, set[int]]]:
        """Yield each run of labels that a coordinate has gained, with the inputs that had it before it went."""
        coordinate, entries = self._coordinates[path], self._record.entries
        extents = entries[entries["steps"] > 0]
        returning = extents["file"][extents["footprint"] == RETURNING]
        own = np.concatenate([extents[self._are_along(extents, path)], self._record.former_extents])
        had_both_ends = np.isin(own["first"], earlier) & np.isin(own["last"], earlier)
        trimmed = own[~had_both_ends | np.isin(own["file"], returning)]
        for first, last in coordinate.runs_not_among(earlier):
            are_met = coordinate.may_meet(trimmed["first"], trimmed["last"], first, last)
            if are_met.any():
                yield first, last, set(trimmed["file"][are_met].tolist())

    def _feeding(self, paths: set[str]) -> set[int]:
        """Return the files that have data for any of some arrays."""
        numbers = [number for number, own in self._record.footprints.items() if paths.intersection(own)]
        extents = self._record.entries[self._record.entries["steps"] > 0]
        return set(extents["file"][np.isin(extents["footprint"], numbers)].tolist())

    def _reach_stored_labels(self, entries: Entries) -> Mask:
        """Say which entries have a run that may have a stored label. Unlike `_are_of_use`, it needs no footprints."""
        verdicts = [self._coordinates[path].may_have(entries) for path in self._homes]
        return np.asarray(np.logical_or.reduce(verdicts) & (entries["footprint"] < RETURNING))

    def _are_of_use(self, entries: Entries, named: Iterable[str]) -> Mask:
        """Say which entries are of files that were named to this import, are in doubt, or have stored labels."""
        are_stored = np.zeros(len(entries), bool)
        for path in self._homes:
            may_be_stored = self._coordinates[path].may_have(entries)
            are_stored |= may_be_stored & self._are_along(entries, path)
        wanted = np.array([*map(digest, named), *self._record.formerly_taken], np.uint64)
        files = np.concatenate([wanted, entries["file"][are_stored]])
        return np.asarray(np.isin(entries["file"], files))


def _fact(name: str, text: str) -> Entry:
    return Entry(digest(name), digest(text) // 2, 0, 1, NOTHING_WANTED)
