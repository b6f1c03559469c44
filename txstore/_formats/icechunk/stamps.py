"""Stamps for the sources of Icechunk's virtual references.

A source that is still as Icechunk recorded it gets its present stamp. One that has changed gets a stamp that it does
not match, so that reading it fails here as it does there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from txstore._api.source_access import SourceAccess
from txstore._cache import Cache
from txstore._errors import VirtualAccessError, VirtualSourceError
from txstore._format.records import Stamp
from txstore._format.rows import Ints
from txstore._formats.icechunk.places import as_url
from txstore._formats.icechunk.refs import Refs
from txstore._formats.icechunk.repository import CHANGED
from txstore._model.arrow import to_numpy
from txstore._storage.base import ObjectInfo
from txstore._storage.local import file_path
from txstore._storage.urls import Url

if TYPE_CHECKING:
    from txstore._api.repository import Repository

_CACHE_BYTES = 64 << 20
_MISSING = ObjectInfo(-1)


class SourceStamper:
    """Stamps the sources of one import, and notes which have changed."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._access = repository, SourceAccess(repository)
        self._states: Cache[ObjectInfo] = Cache(_CACHE_BYTES)
        self.changed: set[str] = set()
        """The sources that Icechunk would refuse to read, for some reference."""

    def stamps(self, virtual: Refs) -> tuple[list[tuple[str, Stamp | None]], Ints]:
        """Return the distinct sources of some references with their stamps, and for each row the number of its own."""
        columns = [to_numpy(column.dictionary_encode().indices) for column in (virtual.what, virtual.etag)]
        times = np.unique(virtual.modified, return_inverse=True)[1]
        kinds = np.unique(columns[1] * len(virtual) + times, return_inverse=True)[1]
        _, first, numbers = np.unique(columns[0] * len(virtual) + kinds, return_index=True, return_inverse=True)
        distinct = virtual.take(first)
        urls = [as_url(location.decode()) for location in distinct.what.to_pylist()]
        recorded = list(zip(urls, distinct.etag.to_pylist(), distinct.modified.tolist(), strict=True))
        stamps = self._access.map(lambda source: self._stamp(*source), recorded, urls)
        return list(zip(urls, stamps, strict=True)), numbers

    def _stamp(self, url: str, etag: bytes, modified: int) -> Stamp | None:
        """Return a source's stamp. It has none if checks are off, or if it is unrecorded and cannot be looked at."""
        is_recorded = bool(etag or modified)
        if not self._access.is_checked or not (is_recorded or self._repository.allows(url)):
            return None
        now = self._states.get(url, lambda: (self._look(url), len(url)))
        if now is _MISSING and not is_recorded:
            return None
        spelled = etag.decode().removeprefix("W/").strip('"')
        is_same = spelled == self._etag(url, now) if etag else (now.modified_ns or 0) <= modified * 10**9
        if now is not _MISSING and etag != CHANGED and (is_same or not is_recorded):
            return Stamp(now.size, now.etag, None if now.etag else now.modified_ns)
        self.changed.add(url)
        # The file does not match this stamp, so reading fails here as it does in Icechunk.
        return Stamp(max(now.size, 0) if etag else 0, spelled or CHANGED.decode(), 1)

    def _look(self, url: str) -> ObjectInfo:
        try:
            return self._access.stat(url) or _MISSING
        except VirtualAccessError as error:
            raise VirtualAccessError(
                f"Cannot tell whether a source has changed since Icechunk recorded it. {error}"
            ) from None

    def _etag(self, url: str, now: ObjectInfo) -> str | None:
        """Return the ETag that Icechunk would see now. For a local file, that is one which obstore makes up."""
        if not Url(url).is_local or now is _MISSING:
            return now.etag
        from obstore.store import LocalStore  # it is not loaded for other local work

        try:
            folder, _, name = file_path(url).rpartition("/")
            return (LocalStore(folder or "/").head(name)["e_tag"] or "").strip('"')
        except Exception as error:
            raise VirtualSourceError(f"The source {url} cannot be read: {error}") from None
