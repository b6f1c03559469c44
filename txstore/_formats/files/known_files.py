"""Remembers the files that have been imported, so that the next run on their folder does not take them again.

The record is kept in keys below a coordinate of the first dimension, so it is versioned with the data, and goes when
the coordinate does. A file is known by its *identity*, a string that the importer makes for it. Its entries say:

- It was *taken*: its data has had its turn, so it must not undo what was written afterwards.
- It is *complete*: nothing of it is missing, so it need not be scanned. For that, an entry has the file's *extent*, the
  run of labels that it has on one dimension, and the number of a *footprint*. That lists the coordinates in which the
  extent must still be found, and the arrays that must still exist. Most files have the same few, each in its own key.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from txstore._api.door import SessionDataset, delete_keys, get_keys, set_key
from txstore._format.keys import KNOWN_FILE_BYTES, KNOWN_FILES, join
from txstore._format.rows import Ints
from txstore._formats.files.part import FilePart
from txstore._model.array_info import ArrayInfo
from txstore._model.labels import Labels, comparable
from txstore._model.part import Part, Variable

if TYPE_CHECKING:
    from txstore._api.session import Session

_ENTRIES_A_KEY = 256  # a day's import writes only the last key
_ENTRY = np.dtype(
    {
        "names": ["file", "first", "last", "steps", "footprint"],
        "formats": ["<u8", "<i8", "<i8", "<u4", "<u4"],
        "itemsize": KNOWN_FILE_BYTES,  # merges cut a key into entries by this size
    }
)
_TOO_OLD, _NOTHING_WANTED = 1, 2
"""In place of a footprint, for a file that was older than a rolling window, or had none of the wanted variables."""
_FIRST_FOOTPRINT = 3
_SKIPPED = 2**32 - 1
"""In a record with no footprints, marks a file that gave way to data that was there before it."""

Entries = np.ndarray[Any, Any]


class _Entry(NamedTuple):
    """`file` is a digest of an identity, and `first` and `last` are those of two labels, which have `steps` in all.

    With no steps, it says that the file was taken.
    """

    file: int
    first: int
    last: int
    steps: int
    footprint: int = 0


class _Coordinate:
    def __init__(self, stored: SessionDataset, info: ArrayInfo) -> None:
        self.info, self._stored = info, stored

    @cached_property
    def numbers(self) -> Any:
        return self._stored.open(self.info).read()

    @cached_property
    def digests(self) -> Ints:
        """A number for each label. That of a time is its moment."""
        return _digests(comparable([(self.info, self.numbers)])[0])

    @cached_property
    def positions(self) -> dict[int, int]:
        return dict(zip(self.digests.tolist(), itertools.count()))

    def extent(self, entry: _Entry) -> range:
        """Return the positions from an entry's first label to its last. The range is empty unless both are stored."""
        ends = sorted(self.positions.get(end, -1) for end in (entry.first, entry.last))
        return range(ends[0], ends[1] + 1) if ends[0] >= 0 else range(0)

    def has(self, entry: _Entry, start: int | None) -> bool:
        """Say whether an entry's labels are stored, as far as they lie in a window that begins at some moment."""
        oldest, newest = sorted([entry.first, entry.last])
        if start is None or oldest >= start:
            return len(self.extent(entry)) >= entry.steps
        # Only their ends are known, so they are taken to be evenly spaced.
        wanted = (newest - start) * (entry.steps - 1) // (newest - oldest) + 1 if newest >= start else 0
        return int(((self.digests >= start) & (self.digests <= newest)).sum()) >= wanted

    def find(self, variables: Iterable[Variable]) -> Iterator[tuple[Variable, Ints, Ints]]:
        """Yield the labels of some files, each with their digests, and their positions here or -1."""
        variables = list(dict.fromkeys(variables))
        given = [(each.info, np.asarray(each.values)) for each in variables]
        stored, *new = comparable([(self.info, self.numbers), *given])
        joined, ends = new[0].joined(*new[1:]), np.cumsum([len(labels) for labels in new[:-1]], dtype=int)
        found, digests = stored.find(joined), _digests(joined)
        digests[found >= 0] = self.digests[found[found >= 0]]
        for variable, labels, own, places in zip(
            variables, new, np.split(digests, ends), np.split(found, ends), strict=True
        ):
            yield variable, own[np.argsort(labels.keys, kind="stable")], places


class KnownFiles:
    """The record of the files imported into a group along some dimensions, as the session has it now."""

    def __init__(self, session: Session, group: str, along: Sequence[str]) -> None:
        self._session, self._group, self._along, stored = session, group, along, SessionDataset(session)
        nodes = [node for node in session.nodes(group) if node.kind == "array"]
        self._paths = {self._path_digest(node.path): node.path for node in nodes}
        named = (stored.member(node.path) for node in nodes if node.path.rpartition("/")[2] in along)
        self._coordinates = {info.path: _Coordinate(stored, info) for info in named if info and info.is_coordinate}
        self._homes = sorted((path for path, each in self._coordinates.items() if each.info.name == along[0]), key=len)
        self._series = repr([node.path for node in nodes if along[0] in (node.metadata.get("dimension_names") or ())])

        self._keys: dict[str, Entries] = {}
        self._footprints: dict[int, list[str | None]] = {_NOTHING_WANTED: []}
        """The paths in each. One that is no longer stored is None."""
        rows = [np.empty(0, _ENTRY), *self._read()]
        entries = np.concatenate(rows)
        self._entries = entries[np.argsort(entries["file"], kind="stable")]
        self._files = np.ascontiguousarray(self._entries["file"])
        self._verdicts: dict[object, bool] = {}

    # Reading

    def knows(self, identity: str) -> bool:
        return bool(self._of(identity) or self._without_footprints(identity))

    def is_complete(self, identity: str, start: int | None) -> bool:
        """Say whether all of a file is stored, but for what lies before the `start` of a rolling window."""
        extents = [entry for entry in self._of(identity) if entry.steps] or self._without_footprints(identity)
        return bool(extents) and all(self._is_stored(entry, start) for entry in extents)

    def is_older(self, identity: str, start: int) -> bool:
        """Say whether a file is known to have only labels before a moment."""
        entries = [
            entry for entry in self._of(identity) or self._without_footprints(identity) if self._is_of_first(entry)
        ]
        return bool(entries) and all(max(entry.first, entry.last) < start for entry in entries)

    def was_taken(self, identity: str) -> bool:
        """Say whether a file's data was ever written, and not skipped for data that was there before."""
        is_taken = any(not entry.steps for entry in self._of(identity))
        return is_taken or any(entry.footprint != _SKIPPED for entry in self._without_footprints(identity))

    def has_had_its_turn(self, identity: str) -> bool:
        """Say whether a file was taken, or has nothing to take."""
        return self.was_taken(identity) or any(entry.footprint == _NOTHING_WANTED for entry in self._of(identity))

    def coordinates_fed(self) -> set[str]:
        """Return the coordinates of the first dimension to which any known file has given labels."""
        fed = {path for paths in self._footprints.values() for path in paths if path in self._homes}
        return {str(path) for path in fed} or set(self._homes[:1] if len(self._entries) else ())

    def may_overlap(self, identities: Iterable[str], files: Sequence[FilePart]) -> Iterator[bool]:
        """Say for each of some complete files whether, on every dimension, a new one has a label within its extent."""
        given = {
            path: np.unique(np.concatenate([places for _, _, places in self._coordinates[path].find(variables)]))
            for path, variables in self._labels_of(files).items()
        }
        for identity in identities:
            meets: dict[str, bool] = {}
            for entry in [entry for entry in self._of(identity) if entry.steps] or self._without_footprints(identity):
                for coordinate in self._coordinates_of(entry):
                    extent, places = coordinate.extent(entry), given.get(coordinate.info.path, np.empty(0, int))
                    is_met = places.searchsorted(extent.start) < places.searchsorted(extent.stop)
                    meets[coordinate.info.name] = meets.get(coordinate.info.name, False) or bool(is_met)
            yield bool(meets) and all(meets.values())

    def _read(self) -> Iterator[Entries]:
        """Load the keys, and yield the entries about files."""
        for home in self._homes:
            own = self._prefix(home)
            keys = self._session.list_keys(join(home, KNOWN_FILES) + "/", chunks=False)
            for key, data in get_keys(self._session, list(keys)):
                entries = np.frombuffer(data or b"", _ENTRY, len(data or b"") // _ENTRY.itemsize)
                name = key.removeprefix(own) if key.startswith(own) else "-"
                if name.startswith("f") and name[1:].isdecimal():
                    self._footprints[int(name[1:])] = [self._paths.get(each) for each in entries["file"].tolist()]
                elif "-" not in name:
                    self._keys[key] = entries
                    yield entries
                elif home == self._homes[0] and "-" not in key.rpartition("/")[2]:
                    yield entries[np.isin(entries["footprint"], [0, _SKIPPED])]

    def _prefix(self, home: str) -> str:
        """Return how the keys below a coordinate begin. Imports into the groups above it have theirs there too."""
        depth = home.removeprefix(self._group).strip("/").count("/")
        return join(home, KNOWN_FILES) + (f"/{depth}-" if depth else "/")

    def _path_digest(self, path: str) -> int:
        return _digest(path.removeprefix(self._group).lstrip("/"))

    def _of(self, identity: str) -> list[_Entry]:
        file = np.uint64(_digest(identity))
        rows = self._entries[self._files.searchsorted(file) : self._files.searchsorted(file, "right")]
        return list(map(_Entry._make, rows.tolist()))

    def _without_footprints(self, identity: str) -> list[_Entry]:
        """Return a file's extent from a record that has no footprints, and names all arrays in each digest instead."""
        return self._of(f"{identity} {self._series}")[-1:]

    def _coordinates_of(self, entry: _Entry) -> list[_Coordinate]:
        paths = self._homes[:1] if entry.footprint in (0, _SKIPPED) else self._footprints.get(entry.footprint, [])
        return [self._coordinates[path] for path in paths if path in self._coordinates]

    def _is_of_first(self, entry: _Entry) -> bool:
        return entry.footprint == _TOO_OLD or any(
            each.info.name == self._along[0] for each in self._coordinates_of(entry)
        )

    def _is_stored(self, entry: _Entry, start: int | None) -> bool:
        if (key := (entry[1:], start)) not in self._verdicts:
            has_arrays = entry.footprint in (0, _SKIPPED) or None not in self._footprints.get(entry.footprint, [None])
            start = start if self._is_of_first(entry) else None
            self._verdicts[key] = has_arrays and all(each.has(entry, start) for each in self._coordinates_of(entry))
        return self._verdicts[key]

    def _labels_of(self, files: Sequence[FilePart]) -> dict[str, list[Variable]]:
        found = {path: [file.variables[path] for file in files if path in file.variables] for path in self._coordinates}
        return {path: variables for path, variables in found.items() if variables}

    # Writing

    def remember(self, news: News, before: KnownFiles, *, is_alone: bool) -> None:
        """Record some files, once they are written. `before` is the record as it was until then.

        A write that adds labels or creates arrays is taken to be the only one doing so, and `is_alone`. It adds to the
        numbered keys, and tidies the others. Other writes may be merged, and so must not share a key: each gets one
        that is named after its contents.
        """
        if not self._homes:
            return
        prefix = next(
            (self._prefix(home) for home in self._homes if any(key.startswith(home) for key in self._keys)),
            self._prefix(self._homes[0]),
        )
        by_file, stale = [], set(self._brought_back(before) if news.may_leave_gaps else ())
        for identity, entries in self._entries_for(news, prefix):
            old = self._of(identity)
            if any(entry.steps and entry not in entries for entry in old) or _digest(identity) in stale:
                stale.add(_digest(identity))
                old = []
            if fresh := [entry for entry in entries if entry not in old]:
                by_file.append(np.array(fresh, _ENTRY))
        stale_files = np.array(list(stale), np.uint64)
        for key, rows in list(self._keys.items()) if stale else ():
            if (is_stale := np.isin(rows["file"], stale_files)).any():
                self._store(key, rows[~is_stale])
        if by_file and is_alone:
            self._forget_the_gone(news.named)
            self._append(prefix, by_file)
        elif by_file:
            rows = np.concatenate(by_file)
            self._store(f"{prefix}x{xxhash.xxh3_64_hexdigest(rows.tobytes())}", rows)

    def _entries_for(self, news: News, prefix: str) -> Iterator[tuple[str, list[_Entry]]]:
        for identity in news.unwanted:
            yield identity, [_Entry(_digest(identity), 0, 0, 1, _NOTHING_WANTED)]
        for identity, newest in news.too_old.items():
            yield identity, [_Entry(_digest(identity), newest, newest, 1, _TOO_OLD)]
        extents = {
            variable: (int(digests[0]), int(digests[-1]), len(digests))
            for path, variables in self._labels_of(news.written).items()
            for variable, digests, _ in self._coordinates[path].find(variables)
            if len(digests)
        }
        footprints: dict[tuple[str, ...], int] = {}
        for file in news.written:
            shared: dict[tuple[str, tuple[int, int, int]], list[str]] = {}
            for path, variable in file.variables.items():
                if variable in extents:
                    shared.setdefault((variable.info.name, extents[variable]), []).append(path)
            ordered = sorted(shared.items(), key=lambda item: self._along.index(item[0][0]))
            digest, entries = _digest(file.identity), list[_Entry]()
            for (_, extent), paths in ordered:
                others = () if entries else (path for path in file.variables if path not in self._coordinates)
                if (members := (*paths, *others)) not in footprints:
                    footprints[members] = self._footprint(members, prefix)
                entries.append(_Entry(digest, *extent, footprints[members]))
            if entries and (file.was_taken or file not in news.skipped):
                entries.append(entries[0]._replace(steps=0, footprint=0))
            yield file.identity, entries

    def _footprint(self, paths: Sequence[str], prefix: str) -> int:
        """Return the number of a footprint, and store it if it is new."""
        entries = np.array(sorted(_Entry(self._path_digest(path), 0, 0, 0) for path in paths), _ENTRY)
        number: int = _FIRST_FOOTPRINT + xxhash.xxh3_64_intdigest(entries.tobytes()) % (_SKIPPED - _FIRST_FOOTPRINT)
        if number not in self._footprints:
            set_key(self._session, f"{prefix}f{number}", entries.tobytes())
        return number

    def _brought_back(self, before: KnownFiles) -> list[int]:
        """Return the files whose labels had gone, and which others have now added again. Their own steps are gaps."""
        ends = np.stack([self._entries["first"], self._entries["last"]])
        is_back = np.zeros(len(self._entries), bool)
        for name in self._along:
            old, new = (each.labels_along([name]) for each in (before, self))
            own = [
                number
                for number, paths in self._footprints.items()
                if any(str(path).rpartition("/")[2] == name for path in paths)
            ]
            is_back |= np.isin(self._entries["footprint"], own) & np.isin(ends, np.setdiff1d(new, old)).any(axis=0)
        files: list[int] = self._entries["file"][is_back].tolist()
        return files

    def labels_along(self, names: Collection[str]) -> Ints:
        digests = (each.digests for each in self._coordinates.values() if each.info.name in names)
        return np.concatenate([np.empty(0, np.int64), *digests])

    def _forget_the_gone(self, named: Iterable[str]) -> None:
        """Delete the keys of which no file has its labels stored, or was named to this import."""
        labels, files = self.labels_along(self._along[:1]), np.array([*map(_digest, named)], np.uint64)
        entries = np.concatenate([np.empty(0, _ENTRY), *self._keys.values()])
        of_first = [number for number in self._footprints if self._is_of_first(_Entry(0, 0, 0, 1, number))]
        is_stored = np.isin(entries["first"], labels) | np.isin(entries["last"], labels)
        is_alive = (is_stored & np.isin(entries["footprint"], [0, _SKIPPED, *of_first])) | np.isin(
            entries["file"], files
        )
        ends = np.cumsum([len(each) for each in self._keys.values()], dtype=int)
        for key, flags in zip(list(self._keys), np.split(is_alive, ends), strict=False):
            if not flags.any():
                self._store(key, entries[:0])

    def _append(self, prefix: str, by_file: list[Entries]) -> None:
        """Add to the numbered keys, and move the others' entries there. A file's new entries stay in one key."""
        names = {key.removeprefix(prefix): key for key in self._keys if key.startswith(prefix)}
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        loose = [key for name, key in names.items() if name.startswith("x")]
        waiting = [self._keys.get(f"{prefix}{number}", np.empty(0, _ENTRY))]
        count = len(waiting[0])
        if count >= _ENTRIES_A_KEY:
            number, waiting, count = number + 1, [], 0
        for entries in [*(self._keys[key] for key in loose), *by_file]:
            if count >= _ENTRIES_A_KEY:
                self._store(f"{prefix}{number}", np.concatenate(waiting))
                number, waiting, count = number + 1, [], 0
            waiting.append(entries)
            count += len(entries)
        self._store(f"{prefix}{number}", np.concatenate(waiting))
        delete_keys(self._session, loose)

    def _store(self, key: str, entries: Entries) -> None:
        if len(entries):
            self._keys[key] = entries
            set_key(self._session, key, entries.tobytes())
        else:
            del self._keys[key]
            delete_keys(self._session, [key])


class News(NamedTuple):
    """What an import has learnt of its files. They are given by their identities, where they are not Parts."""

    written: Sequence[FilePart]
    skipped: Collection[Part]
    """Those of the written that gave way to other data."""
    unwanted: Collection[str]
    too_old: dict[str, int]
    """Each with the moment of its newest label."""
    named: Collection[str]
    """All that the caller has named, also those that were not scanned."""
    may_leave_gaps: bool


def _digest(text: str) -> int:
    return int(xxhash.xxh3_64_intdigest(text.encode(errors="backslashreplace")))


def _digests(labels: Labels) -> Ints:
    """Return a 64-bit number for each label: a hash of text, and otherwise the bits of the number itself."""
    if labels.is_text:
        return np.array([*map(_digest, labels.keys.tolist())], np.uint64).view(np.int64)
    return labels.keys.astype(np.float64 if labels.keys.dtype.kind == "f" else np.int64).view(np.int64)
