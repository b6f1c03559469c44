"""Reads past entries of the log, one at a time or in bulk.

A *segment* is a copy of many consecutive entries in one object. Segments come in four lengths, and each begins at a
multiple of its length. They only save requests: one that is missing or damaged is read as its shorter parts instead,
down to the entries themselves.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from txstore._cache import Cache
from txstore._errors import CorruptionError
from txstore._format import envelope, names
from txstore._format.entries import Commit, Entry, Ref, Segment, decode_entry
from txstore._format.envelope import Kind
from txstore._log.hidden_branches import is_arrival
from txstore._storage.base import AccessDeniedError, Bytes, Storage

SEGMENT_LENGTHS = (16_384, 2048, 256, 32)
CHECKPOINT_INTERVAL = SEGMENT_LENGTHS[-1]

_CACHE_BYTES = 32 << 20
_MEMORY_PER_DECODED_BYTE = 5


class _Stretch(NamedTuple):
    """The positions that one object covers: a segment, or with a length of 1 an entry."""

    start: int
    length: int


class History:
    """Reads and caches the entries at positions that are known to exist. Finding the log's end is `Follower`'s job."""

    def __init__(self, storage: Storage, repository_id: str) -> None:
        self._storage = storage
        self.repository_id = repository_id
        self.cache: Cache[list[Entry]] = Cache(_CACHE_BYTES)

    def decode(self, position: int, data: Bytes) -> Entry:
        """Decode the entry that is stored at a position, check that it belongs there, and cache it."""
        where = self._storage.url_of(names.entry(position))
        entry = decode_entry(data, where)
        if entry.position != position:
            raise envelope.damaged(where, f"it is a copy of entry {entry.position}")
        self.cache.put(_Stretch(position, 1), [entry], envelope.decoded_size(data) * _MEMORY_PER_DECODED_BYTE)
        return entry

    def entry(self, position: int) -> Entry:
        return self._read(_Stretch(position, 1))[0]

    def commit(self, ref: Ref) -> Commit:
        """Return the action that committed a snapshot, which has its parents and its message."""
        action = self.entry(ref.position).action
        if not isinstance(action, Commit) or action.id != ref.id:
            raise envelope.damaged(self._storage.url_of(names.entry(ref.position)), f"it does not commit {ref.id}")
        return action

    def backwards(self, last: int) -> Iterator[Entry]:
        """Yield the entries from the position `last` down to entry 0."""
        for entries in self._storage.map(self._read, _stretches(0, last + 1, SEGMENT_LENGTHS[0])[::-1]):
            yield from reversed(entries)

    def between(self, first: int, last: int) -> Iterator[Entry]:
        """Yield the entries from the position `last` down to `first`. A few cost the same however long the log is."""
        if last - first < CHECKPOINT_INTERVAL:
            return self._storage.map(self.entry, range(last, first - 1, -1))
        return itertools.islice(self.backwards(last), last - first + 1)

    def write_segments(self, last: int) -> None:
        """Store each segment that ends at a position, shortest first, since a longer one is made of shorter ones."""
        for length in reversed(SEGMENT_LENGTHS):
            if (last + 1) % length == 0:
                stretch = _Stretch(last + 1 - length, length)
                segment = Segment(self.repository_id, self._read_parts(stretch))
                self._storage.put(names.segment(*stretch), envelope.encode(Kind.SEGMENT, segment))

    def read_segment(self, start: int, length: int) -> tuple[list[Entry], int]:
        """Read and check a stored segment, whatever is cached. Return its entries and their decoded size."""
        name = names.segment(start, length)
        data = self._storage.read(name)
        segment: Segment = envelope.decode(Kind.SEGMENT, Segment, data, self._storage.url_of(name))
        positions = [entry.position for entry in segment.entries]
        if segment.repository != self.repository_id or positions != list(range(start, start + length)):
            raise envelope.damaged(self._storage.url_of(name), "it holds other entries")
        # A writer that does not know the field `taken_in` drops it from the copies that it makes.
        doubtful = [entry.position for entry in segment.entries if _may_lack_taken_in(entry)]
        for entry in self._storage.map(self.entry, doubtful):
            segment.entries[entry.position - start] = entry
        return segment.entries, envelope.decoded_size(data)

    def _read(self, stretch: _Stretch) -> list[Entry]:
        """Return the entries of a stretch. If its segment is missing, damaged or denied, read its parts instead."""
        try:
            return self.cache.get(stretch, partial(self._load, stretch))
        except (CorruptionError, AccessDeniedError):
            if stretch.length == 1:
                raise
        return self._read_parts(stretch)

    def _load(self, stretch: _Stretch) -> tuple[list[Entry], int]:
        if stretch.length == 1:
            data = self._storage.read(names.entry(stretch.start))
            entries, size = [self.decode(stretch.start, data)], envelope.decoded_size(data)
        else:
            entries, size = self.read_segment(*stretch)
        return entries, size * _MEMORY_PER_DECODED_BYTE

    def _read_parts(self, stretch: _Stretch) -> list[Entry]:
        parts = _stretches(stretch.start, stretch.start + stretch.length, stretch.length - 1)
        return [entry for entries in self._storage.map(self._read, parts) for entry in entries]


def _may_lack_taken_in(entry: Entry) -> bool:
    action = entry.action
    return isinstance(action, Commit) and action.takes_in_others and is_arrival(entry) and action.taken_in is None


def _stretches(start: int, stop: int, longest: int) -> list[_Stretch]:
    """Cover the positions from `start` up to `stop` with the fewest segments and single entries.

    None is longer than `longest`. `start` must be a multiple of the longest length that is used.
    """
    stretches = []
    for length in (*SEGMENT_LENGTHS, 1):
        while length <= longest and start + length <= stop:
            stretches.append(_Stretch(start, length))
            start += length
    return stretches
