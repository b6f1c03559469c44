"""Remembers the files that have been imported, so that the next run on their folder need not scan them.

The record is kept in keys below the coordinate, so it is versioned with the data, and goes when the coordinate does. It
only saves time: a file that it misses is scanned, and found to be stored already.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from txstore._format.keys import join
from txstore._interop.exchange.sessions import KNOWN_FILES, get_keys, set_key
from txstore._interop.load.labels import Labels, comparable
from txstore._interop.load.stored import StoredArray, StoredNodes

if TYPE_CHECKING:
    from txstore._api.session import Session

_FILES_A_KEY = 256  # a day's import writes only the last key
_ENTRY = np.dtype([("file", "<u8"), ("first", "<u8"), ("last", "<u8"), ("steps", "<u4"), ("chunks", "<u4")])
"""Digests of a file's identity and of its first and last label, and how many steps and chunks it brought."""


class KnownFiles:
    """Of the series along a dimension in a group, as the session has it now."""

    def __init__(self, session: Session, group: str, along: str) -> None:
        self._session = session
        series = [node.path for node in session.nodes(group) if node.kind == "array" and along in _dimensions(node)]
        named = sorted((path for path in series if path.rpartition("/")[2] == along), key=len)
        self.coordinate = StoredNodes(session).array(named[0]) if named else None
        self._variables = repr(series)
        self._keys: dict[str, Any] = {}
        self._entries: dict[int, tuple[int, ...]] = {}
        self._positions: dict[int, int] = {}
        if self.coordinate is not None and self.coordinate.is_coordinate:
            self._folder = join(self.coordinate.path, KNOWN_FILES)
            self._numbers = StoredArray(session, self.coordinate).read()
            self._digests = _digests(comparable([(self.coordinate, self._numbers)])[0])
            self._positions = dict(zip(self._digests, itertools.count()))
            for key, data in get_keys(session, list(session.list_keys(f"{self._folder}/", chunks=False))):
                self._keys[key] = np.frombuffer(data or b"", _ENTRY, len(data or b"") // _ENTRY.itemsize).tolist()
                self._entries |= {entry[0]: entry for entry in self._keys[key] if self._holds(entry)}

    def chunks_of(self, identity: str) -> int | None:
        """How many chunks a file brought, if it has been imported and its labels are still there."""
        entry = self._entries.get(self._digest(identity))
        return None if entry is None else entry[-1]

    def remember(self, files: Iterable[tuple[str, Any, Any, int]]) -> None:
        """Each is an identity, the description and numbers of its coordinate, and its count of chunks."""
        files = [file for file in files if file[2].size]
        if not (self._positions and files and self.coordinate):
            return
        stored, *new = comparable(
            [(self.coordinate, self._numbers), *((info, numbers) for _, info, numbers, _ in files)]
        )
        places = np.split(
            stored.find(new[0].joined(*new[1:])), np.cumsum([len(labels) for labels in new[:-1]], dtype=int)
        )
        entries = [
            (self._digest(identity), self._digests[found.min()], self._digests[found.max()], len(found), chunks % 2**32)
            for (identity, _, _, chunks), found in zip(files, places, strict=True)
        ]
        for key in [key for key, old in self._keys.items() if not any(map(self._holds, old))]:
            self._session._own_store.delete_sync(key)
            del self._keys[key]
        number = max((int(name) for key in self._keys if (name := key.rpartition("/")[2]).isdecimal()), default=0)
        last = self._keys.get(join(self._folder, str(number)), [])
        number, entries = (number + 1, entries) if len(last) >= _FILES_A_KEY else (number, last + entries)
        for start in range(0, len(entries), _FILES_A_KEY):
            data = np.array(entries[start : start + _FILES_A_KEY], _ENTRY).tobytes()
            set_key(self._session, join(self._folder, str(number + start // _FILES_A_KEY)), data)

    def _holds(self, entry: tuple[int, ...]) -> bool:
        _, first, last, steps, _ = entry
        return first in self._positions and self._positions.get(last, -1) - self._positions[first] + 1 >= steps

    def _digest(self, identity: str) -> int:
        """If a variable is added or removed, no file is known any more."""
        return int(xxhash.xxh3_64_intdigest(f"{identity} {self._variables}".encode(errors="backslashreplace")))


def _dimensions(node: Any) -> list[Any]:
    return list(node.metadata.get("dimension_names") or ())


def _digests(labels: Labels) -> list[int]:
    if labels.is_text:
        return [xxhash.xxh3_64_intdigest(key.encode(errors="backslashreplace")) for key in labels.keys.tolist()]
    wide = labels.keys.astype(np.float64 if labels.keys.dtype.kind == "f" else np.int64)
    digests: list[int] = wide.view(np.uint64).tolist()
    return digests
