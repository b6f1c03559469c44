"""What an import has fetched of remote files, kept so that going back to a file costs no second download."""

from __future__ import annotations

import itertools

from txstore._cache import Cache
from txstore._model.limits import MiB
from txstore._storage.base import Bytes, ObjectInfo, Storage

_CACHE_BYTES = 192 * MiB
_BLOCK_BYTES = 64 << 10
_MOST_BLOCKS_AHEAD = 64

Fetch = tuple[Bytes, ObjectInfo]


class FetchedFiles:
    """Reads files as their storage does. It takes each to stay as it first was, so the caller must check that."""

    def __init__(self) -> None:
        self._states: Cache[ObjectInfo] = Cache(MiB)
        self._bytes: Cache[Fetch] = Cache(_CACHE_BYTES)
        self._streaks: Cache[range] = Cache(MiB)
        """For each file, the blocks that were last read one after another."""

    def stat(self, storage: Storage, name: str) -> ObjectInfo:
        url = storage.url_of(name)
        return self._states.get(url, lambda: (storage.stat(name), len(url)))

    def fetch(self, storage: Storage, name: str, start: int, length: int | None) -> Fetch:
        """Return a range of a file, or with no length all of it. Ranges are fetched in whole blocks."""
        url, state = storage.url_of(name), self.stat(storage, name)
        if length is None:
            return self._bytes.get(url, lambda: (storage.fetch(name), state.size))
        if (whole := self._bytes.peek(url)) is not None:
            return whole[0][start : start + length], whole[1]

        first, end = start // _BLOCK_BYTES, -(-min(start + length, state.size) // _BLOCK_BYTES)
        end = min(end + self._blocks_ahead(url, first, end), -(-state.size // _BLOCK_BYTES))
        known = {number: self._bytes.peek((url, number)) for number in range(first, end)}
        blocks: list[Bytes] = []
        for is_known, run in itertools.groupby(known, lambda number: known[number] is not None):
            numbers = list(run)
            if is_known:
                blocks += (block[0] for number in numbers if (block := known[number]))
                continue
            run_start = numbers[0] * _BLOCK_BYTES
            data, now = storage.fetch(name, run_start, min(len(numbers) * _BLOCK_BYTES, state.size - run_start))
            if (now.size, now.etag) != (state.size, state.etag):
                return b"", now
            for at, number in enumerate(numbers):
                blocks.append(bytes(data[at * _BLOCK_BYTES : (at + 1) * _BLOCK_BYTES]))
                self._bytes.put((url, number), (blocks[-1], state), len(blocks[-1]))
        skipped = start - first * _BLOCK_BYTES
        return b"".join(blocks)[skipped : skipped + length], state

    def _blocks_ahead(self, url: str, first: int, end: int) -> int:
        """Note a read, and return how many more blocks to fetch with it. That grows as a file is read through."""
        streak = self._streaks.peek(url) or range(0)
        streak = range(streak.start if streak.start <= first <= streak.stop else first, end)
        self._streaks.put(url, streak, len(url))
        return 0 if self._bytes.peek((url, end - 1)) else min((first - streak.start) // 2, _MOST_BLOCKS_AHEAD)
