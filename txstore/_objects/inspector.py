"""Checks a stored value before a write reuses it.

A write of the bytes that a key has already keeps the stored value. If that were damaged, writing the chunk again would
not mend it, so it is read and checked first.
"""

from __future__ import annotations

from functools import cached_property

from txstore._cache import Cache
from txstore._errors import CorruptionError
from txstore._format import blocks
from txstore._format.blocks import BlockChecksums
from txstore._format.envelope import checksum
from txstore._format.records import Native
from txstore._objects.readahead import ReadAhead
from txstore._objects.reader import ObjectReader

_VERDICT_CACHE_BYTES = 1 << 20


class Inspector:
    """Checks native values against the storage, and remembers its verdicts if that is remote.

    Each commit has its own, and shares no cache with readers: what those fetched may be older than the damage.
    """

    def __init__(self, reader: ObjectReader) -> None:
        self._storage = reader.storage

    def is_sound(self, value: Native, *, is_shard: bool) -> bool:
        """Say whether a value is stored as it would be written now: intact, and with its trailer if it needs one."""
        if not self._storage.remote:
            return self._read_and_check(value, is_shard)
        if (known := self._verdicts.peek(value)) is not None:
            return known
        verdict = self._read_and_check(value, is_shard)
        self._verdicts.put(value, verdict, 0)
        return verdict

    def _read_and_check(self, value: Native, is_shard: bool) -> bool:
        has_trailer = blocks.needs_trailer(value.length, is_shard=is_shard)
        length = value.length + (blocks.trailer_bytes(value.length) if has_trailer else 0)
        source = self._scans if self._storage.remote else self._storage
        try:
            data = memoryview(source.read(value.object, value.offset, length))
        except CorruptionError:
            return False
        if has_trailer and not BlockChecksums.from_trailer(data[value.length :], value.length, value.checksum):
            return False
        return checksum(data[: value.length]) == value.checksum

    @cached_property
    def _verdicts(self) -> Cache[bool]:
        return Cache(_VERDICT_CACHE_BYTES)

    @cached_property
    def _scans(self) -> ReadAhead[str]:
        return ReadAhead(self._storage.read, least_reads=2)
