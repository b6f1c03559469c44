"""The keys in which imports note their files. `known_files.py` says what the entries mean.

The keys lie below a coordinate of the first dimension, their *home*, so they are versioned with the data, and go when
the coordinate does. There are four kinds:

- Numbered ones, to which a write adds if it is *alone*: it adds labels or arrays, so others must merge with it.
- Loose ones, named after their contents. Any other write makes one of those, so that it shares no key with another.
- One for each *footprint*, which is a list of arrays that many files have in common.
- *Former* ones, which were set aside when the dataset was saved anew.

If the home is not in the import's own group, their names begin with how many groups further down it is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from txstore._api.door import delete_keys, get_keys, set_key
from txstore._format.keys import BEFORE_A_RESAVE, KNOWN_FILE_BYTES, KNOWN_FILES, ancestors, join
from txstore._format.rows import Mask

if TYPE_CHECKING:
    from txstore._api.session import Session

NO_FOOTPRINT = 0
RETURNING, TOO_OLD, NOTHING_WANTED, SKIPPED = range(2**32 - 4, 2**32)
"""What an entry may have in place of the number of a footprint."""
_FIRST_FOOTPRINT = 2**31
"""A record with no footprints may have any lower number in their place."""

Entries = np.ndarray[Any, Any]

_ENTRIES_A_KEY = 256  # a day's import writes only the last key
_ENTRY = np.dtype(
    {
        "names": ["file", "first", "last", "steps", "footprint"],
        "formats": ["<u8", "<i8", "<i8", "<u4", "<u4"],
        "itemsize": KNOWN_FILE_BYTES,  # merges cut a key into entries by this size
    }
)
_NAME = re.compile(r"(?P<depth>\d+-)?(?:f(?P<footprint>\d+)|\d+|x[0-9a-f]+)")


class Entry(NamedTuple):
    """`file` is a digest of a file's identity, and `first` and `last` are those of two labels."""

    file: int
    first: int
    last: int
    steps: int
    footprint: int = NO_FOOTPRINT


def digest(text: str) -> int:
    return int(xxhash.xxh3_64_intdigest(text.encode(errors="backslashreplace")))


def groups_recorded_in(session: Session, home: str) -> set[str]:
    """Return the groups whose imports keep their record below a coordinate. A former key may be of any above it."""
    folder, groups = join(home, KNOWN_FILES) + "/", list(ancestors(home))
    names = [key.removeprefix(folder) for key in session.list_keys(folder, chunks=False)]
    if any(name.startswith(BEFORE_A_RESAVE) for name in names):
        return set(groups)
    depths = {int((name["depth"] or "0").rstrip("-")) for name in map(_NAME.fullmatch, names) if name}
    return {group for depth, group in enumerate(groups) if depth in depths}


class Record:
    """The record of the imports into a group, which has the `arrays`. Its entries stay as they were loaded.

    `loaded` has the keys that need not be read again, and gains those that are read or stored.
    """

    def __init__(
        self, session: Session, group: str, homes: Sequence[str], arrays: Iterable[str], loaded: dict[str, Entries]
    ) -> None:
        self._session, self._group, self._loaded = session, group, loaded
        self._paths = {self._path_digest(path): path for path in arrays}
        self._keys: dict[str, Entries] = {}
        self._former: dict[str, Entries] = {}
        self.footprints: dict[int, list[str | None]] = {NOTHING_WANTED: []}
        """The paths in each. One that is no longer stored is None."""
        found = [entries for home in homes for entries in self._load(home, is_first=home == homes[0])]
        entries = np.concatenate([np.empty(0, _ENTRY), *found])
        self.entries = entries[np.argsort(entries["file"], kind="stable")]
        self._files = np.ascontiguousarray(self.entries["file"])
        in_use = (prefix for prefix in map(self._prefix_at, homes) if any(key.startswith(prefix) for key in self._keys))
        self._prefix = next(in_use, self._prefix_at(homes[0]) if homes else "")

    def of(self, identity: str) -> list[Entry]:
        file = np.uint64(digest(identity))
        rows = self.entries[self._files.searchsorted(file) : self._files.searchsorted(file, "right")]
        return list(map(Entry._make, rows.tolist()))

    @cached_property
    def _former_entries(self) -> Entries:
        return np.concatenate([np.empty(0, _ENTRY), *self._former.values()])

    @cached_property
    def former_extents(self) -> Entries:
        """The extents, on any dimension, that were recorded before the dataset was saved anew."""
        entries = self._former_entries
        return entries[(entries["steps"] > 0) & (entries["footprint"] < RETURNING)]

    @cached_property
    def formerly_taken(self) -> set[int]:
        """The digests under which data had been taken before the dataset was saved anew."""
        entries = self._former_entries
        return set(entries["file"][(entries["steps"] == 0) | (entries["footprint"] == NO_FOOTPRINT)].tolist())

    def drop_former(self, are_of_use: Callable[[Entries], Mask]) -> None:
        """Delete the former keys in which no entry is of use any more."""
        delete_keys(self._session, [key for key, entries in self._former.items() if not are_of_use(entries).any()])

    def footprint_of(self, paths: Collection[str]) -> int:
        """Return the number of the footprint with some arrays, and store it if it is new."""
        data = np.array(sorted(Entry(self._path_digest(path), 0, 0, 0) for path in paths), _ENTRY).tobytes()
        number: int = _FIRST_FOOTPRINT + xxhash.xxh3_64_intdigest(data) % (RETURNING - _FIRST_FOOTPRINT)
        if number not in self.footprints:
            set_key(self._session, f"{self._prefix}f{number}", data)
        return number

    def forget(self, files: Collection[int]) -> None:
        """Delete all entries of some files."""
        digests = np.array(list(files), np.uint64)
        for key, is_theirs in self._flags(lambda entries: np.isin(entries["file"], digests)) if files else ():
            if is_theirs.any():
                self._store(key, self._keys[key][~is_theirs])

    def tidy(self, are_of_use: Callable[[Entries], Mask]) -> None:
        """Delete the keys in which no entry is of use any more."""
        for key, flags in self._flags(are_of_use):
            if not flags.any():
                self._store(key, np.empty(0, _ENTRY))

    def add(self, by_file: Sequence[Sequence[Entry]], *, is_alone: bool) -> None:
        """Store new entries. Those of one file stay in one key. A write that is alone also gathers the loose keys."""
        lots = [np.array(entries, _ENTRY) for entries in by_file]
        if not is_alone:
            entries = np.concatenate(lots)
            self._store(f"{self._prefix}x{xxhash.xxh3_64_hexdigest(entries.tobytes())}", entries)
            return
        names = [key.removeprefix(self._prefix) for key in self._keys if key.startswith(self._prefix)]
        loose = [self._prefix + name for name in names if name.startswith("x")]
        number = max((int(name) for name in names if name.isdecimal()), default=0)
        last = self._keys.get(f"{self._prefix}{number}", np.empty(0, _ENTRY))
        by_number, count = {number: [last]} if len(last) < _ENTRIES_A_KEY else {}, len(last)
        for entries in [*map(self._keys.__getitem__, loose), *lots]:
            number, count = (number + 1, 0) if count >= _ENTRIES_A_KEY else (number, count)
            by_number.setdefault(number, []).append(entries)
            count += len(entries)
        for number, parts in by_number.items():
            self._store(f"{self._prefix}{number}", np.concatenate(parts))
        delete_keys(self._session, loose)

    def _load(self, home: str, *, is_first: bool) -> list[Entries]:
        """Read the keys below one coordinate, and return the entries about files."""
        folder, found = join(home, KNOWN_FILES) + "/", []
        keys = list(self._session.list_keys(folder, chunks=False))
        for key, data in get_keys(self._session, [key for key in keys if key not in self._loaded]):
            self._loaded[key] = entries = np.frombuffer(data or b"", _ENTRY, len(data or b"") // _ENTRY.itemsize).copy()
            entries["footprint"][entries["footprint"] < _FIRST_FOOTPRINT] = NO_FOOTPRINT
        for key, entries in ((key, self._loaded[key]) for key in keys):
            if key.startswith(folder + BEFORE_A_RESAVE):
                self._former[key] = entries
            if (name := _NAME.fullmatch(key.removeprefix(folder))) is None:
                continue
            is_ours = folder + (name["depth"] or "") == self._prefix_at(home)
            if is_ours and name["footprint"]:
                self.footprints[int(name["footprint"])] = [self._paths.get(each) for each in entries["file"].tolist()]
            elif is_ours:
                self._keys[key] = entries
                found.append(entries)
            elif is_first and not (name["depth"] or name["footprint"]):  # a record with no footprints has no depth
                found.append(entries[np.isin(entries["footprint"], [NO_FOOTPRINT, SKIPPED])])
        return found

    def _prefix_at(self, home: str) -> str:
        depth = home.removeprefix(self._group).strip("/").count("/")
        return join(home, KNOWN_FILES) + (f"/{depth}-" if depth else "/")

    def _path_digest(self, path: str) -> int:
        return digest(path.removeprefix(self._group).lstrip("/"))

    def _flags(self, judge: Callable[[Entries], Mask]) -> list[tuple[str, Mask]]:
        """Judge all entries at once, and return each key with the flags of its own."""
        flags = judge(np.concatenate([np.empty(0, _ENTRY), *self._keys.values()]))
        ends = np.cumsum([len(entries) for entries in self._keys.values()], dtype=int)
        return list(zip(self._keys, np.split(flags, ends), strict=False))

    def _store(self, key: str, entries: Entries) -> None:
        if len(entries):
            self._keys[key] = self._loaded[key] = entries
            set_key(self._session, key, entries.tobytes())
        else:
            del self._keys[key]
            delete_keys(self._session, [key])
