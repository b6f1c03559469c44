"""A file that is compared with another, to prove that one is a copy of the other."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from txstore._format.records import Source
from txstore._objects.sources import Sources, stamp_of
from txstore._storage.base import ObjectInfo
from txstore._storage.urls import Url

_BLOCK_BYTES = 2 << 20
_USUAL_PART_BYTES = 8 << 20
"""The size of the parts in which the AWS CLI and boto3 upload a large file."""

_MD5_ETAG = re.compile(r'"?(?P<md5>[0-9a-f]{32})(?:-(?P<parts>\d+))?"?')


class ComparedFile(NamedTuple):
    """A file as it was when it was looked at. To read it raises if it has changed since."""

    sources: Sources
    url: str
    info: ObjectInfo

    @classmethod
    def look_at(cls, sources: Sources, url: str) -> ComparedFile | None:
        info = sources.stat_if_present(url)
        return cls(sources, url, info) if info else None

    def has_same_bytes(self, other: ComparedFile) -> bool:
        """Compare two files of one size, whole. A remote one is not downloaded if its ETag proves them equal."""
        if self._is_proved_by(other.info.etag) or other._is_proved_by(self.info.etag):
            return True
        size = self.info.size
        return all(ours == theirs for ours, theirs in zip(self._blocks(0, size), other._blocks(0, size), strict=True))

    def _is_proved_by(self, etag: str | None) -> bool:
        """Say whether this file is on disk, and S3 would give it that ETag.

        That is the MD5 of the file, or of its parts' MD5s. No match proves nothing, as the parts may have had another
        size, and other servers and kinds of encryption make ETags that only look the same.
        """
        match = _MD5_ETAG.fullmatch(etag or "")
        if not (match and Url(self.url).is_local):
            return False
        if match["parts"] is None:
            return self._md5(0, self.info.size).hex() == match["md5"]
        starts = range(0, self.info.size, _USUAL_PART_BYTES)
        if len(starts) != int(match["parts"]):
            return False
        of_parts = b"".join(self._md5(start, start + _USUAL_PART_BYTES) for start in starts)
        return hashlib.md5(of_parts, usedforsecurity=False).hexdigest() == match["md5"]

    def _md5(self, start: int, stop: int) -> bytes:
        digest = hashlib.md5(usedforsecurity=False)
        for block in self._blocks(start, min(stop, self.info.size)):
            digest.update(block)
        return digest.digest()

    def _blocks(self, start: int, stop: int) -> Iterator[bytes]:
        source = Source(self.url, stamp_of(self.info), 0)
        for offset in range(start, stop, _BLOCK_BYTES):
            yield bytes(self.sources.read(source, offset, min(_BLOCK_BYTES, stop - offset), read_ahead=False))
