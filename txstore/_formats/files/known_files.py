"""Remembers the files that have been imported, so that the next run on their folder does not take them again.

The record is kept in keys below the coordinate, so it is versioned with the data, and goes when the coordinate does. A
file is known by its *identity*, a string that the importer makes for it, and has up to two entries:

- One says that it is *complete*: nothing of it is missing, so it need not be scanned.
- The other says that it was *taken*: its data has had its turn, so it must not undo what was written afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from txstore._api.door import SessionDataset, delete_keys, get_keys, set_key
from txstore._format.keys import KNOWN_FILE_BYTES, KNOWN_FILES, join
from txstore._format.rows import Ints
from txstore._formats.files.part import FilePart
from txstore._model.labels import Labels, comparable
from txstore._model.part import Part

if TYPE_CHECKING:
    from txstore._api.session import Session

_ENTRIES_A_KEY = 256  # a day's import writes only the last key
_ENTRY = np.dtype(
    {
        "names": ["file", "first", "last", "steps", "mark"],
        "formats": ["<u8", "<u8", "<u8", "<u4", "<u4"],
        "itemsize": KNOWN_FILE_BYTES,  # merges cut a key into entries by this size
    }
)
_SKIPPED = 2**32 - 1
"""The mark of a file that gave way to data that was there before it. Any other mark means nothing."""


class _Fact(NamedTuple):
    """One fact about a file.

    `file` is a digest of its identity, and `first` and `last` are digests of its first and last label. `steps` counts
    its labels, and is 0 in an entry that says only that it was taken.
    """

    file: int
    first: int
    last: int
    steps: int
    mark: int = 0


class KnownFiles:
    """The record of the files imported along one dimension in a group, as the session has it now."""

    def __init__(self, session: Session, group: str, along: str) -> None:
        self._session = session
        series = [node.path for node in session.nodes(group) if node.kind == "array" and along in _dimensions(node)]
        named = sorted((path for path in series if path.rpartition("/")[2] == along), key=len)
        self._coordinate = SessionDataset(session).member(named[0]) if named else None
        self._variables = repr(series)
        self._keys: dict[str, list[_Fact]] = {}
        self._positions: dict[int, int] = {}
        if self._coordinate is not None and self._coordinate.is_coordinate:
            self._folder = join(self._coordinate.path, KNOWN_FILES)
            self._numbers = SessionDataset(session).open(self._coordinate).read()
            self._digests = _digests(comparable([(self._coordinate, self._numbers)])[0])
            self._positions = dict(zip(self._digests, itertools.count()))
            for key, data in get_keys(session, list(session.list_keys(f"{self._folder}/", chunks=False))):
                entries = np.frombuffer(data or b"", _ENTRY, len(data or b"") // _ENTRY.itemsize)
                self._keys[key] = list(map(_Fact._make, entries.tolist()))
        self._entries = {entry.file: entry for entries in self._keys.values() for entry in entries}

    def is_complete(self, identity: str) -> bool:
        """Say whether a file was imported for the present variables, and its stretch of labels is still stored."""
        return len(self._extent(identity)) > 0

    def was_taken(self, identity: str) -> bool:
        """Say whether a file's data was ever written, and not skipped for data that was there before."""
        entry = self._entries.get(self._with_variables(identity))
        return _digest(identity) in self._entries or (entry is not None and entry.mark != _SKIPPED)

    def may_overlap(self, identities: Iterable[str], files: Sequence[FilePart]) -> list[bool]:
        """Say for each of some complete files whether any of the new `files` has a stored label within its stretch."""
        given = np.unique(np.concatenate([np.empty(0, int), *self.places(files)]))
        extents = map(self._extent, identities)
        return [bool(given.searchsorted(extent.start) < given.searchsorted(extent.stop)) for extent in extents]

    def places(self, files: Sequence[FilePart]) -> list[Ints]:
        """Return for each file the positions in the coordinate of those of its labels that are stored."""
        path = self._coordinate.path if self._coordinate and self._positions else None
        given = {at: labels for at, file in enumerate(files) if (labels := file.variables.get(path or "/"))}
        parts = [(each.info, np.asarray(each.values)) for each in given.values()]
        places = [np.empty(0, int)] * len(files)
        if self._coordinate and parts:
            stored, *new = comparable([(self._coordinate, self._numbers), *parts])
            ends = np.cumsum([len(labels) for labels in new[:-1]], dtype=int)
            for at, found in zip(given, np.split(stored.find(new[0].joined(*new[1:])), ends), strict=True):
                places[at] = found[found >= 0]
        return places

    def remember(self, files: Sequence[FilePart], skipped: Collection[Part], *, is_alone: bool) -> None:
        """Record some files, once they are written. `skipped` has those that gave way to other data.

        A write that adds labels or creates arrays is taken to be the only one doing so, and `is_alone`. It adds to the
        numbered keys, and deletes keys whose labels are gone. Other writes may be merged, and so must not share a key:
        each gets one that is named after its contents.
        """
        entries = [entry for entry in self._entries_for(files, skipped) if self._entries.get(entry.file) != entry]
        if not entries:
            return
        if not is_alone:
            data = np.array(entries, _ENTRY).tobytes()
            set_key(self._session, join(self._folder, f"x{xxhash.xxh3_64_hexdigest(data)}"), data)
            return
        for key, old in list(self._keys.items()):
            if not any(entry.first in self._positions or entry.last in self._positions for entry in old):
                delete_keys(self._session, [key])
                del self._keys[key]
        names = (key.rpartition("/")[2] for key in self._keys)
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        last = self._keys.get(join(self._folder, str(number)), [])
        if len(last) >= _ENTRIES_A_KEY:
            number += 1
        else:
            entries = last + entries
        for start in range(0, len(entries), _ENTRIES_A_KEY):
            data = np.array(entries[start : start + _ENTRIES_A_KEY], _ENTRY).tobytes()
            set_key(self._session, join(self._folder, str(number + start // _ENTRIES_A_KEY)), data)

    def _entries_for(self, files: Sequence[FilePart], skipped: Collection[Part]) -> Iterator[_Fact]:
        """Yield the entries that say of each file that it is complete and, unless it was skipped, that it was taken."""
        for file, found in zip(files, self.places(files), strict=True) if self._positions else ():
            is_skipped = file in skipped and not file.was_taken
            if len(found):
                ends = self._digests[found.min()], self._digests[found.max()]
                yield _Fact(self._with_variables(file.identity), *ends, len(found), _SKIPPED if is_skipped else 0)
            else:  # all its variables have another coordinate. It is remembered while the latest label lasts
                ends = self._digests[-1], self._digests[-1]
            if not is_skipped and _digest(file.identity) not in self._entries:
                yield _Fact(_digest(file.identity), *ends, 0)

    def _extent(self, identity: str) -> range:
        """Return the positions from a file's first label to its last.

        The range is empty unless the file is complete.
        """
        entry = self._entries.get(self._with_variables(identity))
        if entry is None or entry.first not in self._positions:
            return range(0)
        extent = range(self._positions[entry.first], self._positions.get(entry.last, -1) + 1)
        return extent if len(extent) >= entry.steps else range(0)

    def _with_variables(self, identity: str) -> int:
        """Return the digest under which a file is recorded as complete.

        It covers the paths of the arrays along the dimension, so if one is added or removed, no file is complete any
        more.
        """
        return _digest(f"{identity} {self._variables}")


def _dimensions(node: Any) -> list[Any]:
    return list(node.metadata.get("dimension_names") or ())


def _digest(text: str) -> int:
    return int(xxhash.xxh3_64_intdigest(text.encode(errors="backslashreplace")))


def _digests(labels: Labels) -> list[int]:
    """Return a 64-bit number for each label: a hash of text, and otherwise the bits of the number itself."""
    if labels.is_text:
        return list(map(_digest, labels.keys.tolist()))
    wide = labels.keys.astype(np.float64 if labels.keys.dtype.kind == "f" else np.int64)
    digests: list[int] = wide.view(np.uint64).tolist()
    return digests
