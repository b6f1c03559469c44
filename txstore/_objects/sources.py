"""Reads *sources*, the files of other people that virtual references point into, and notices when one has changed.

We have no checksums for a source. So a reference carries a *stamp*: the file's size, and its ETag or modification time,
when the reference was made. If the writer was not allowed to look at the file, the reference is *held to* the time of
writing instead, and the file must not be newer than that.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from txstore._errors import Message, Option, StorageError, TxstoreError, VirtualAccessError, VirtualSourceError, Wording
from txstore._format.keys import is_storable
from txstore._format.records import Source, Stamp
from txstore._log.log import Log
from txstore._objects.allowlist import AllowList
from txstore._objects.chunk_cache import ChunkCache, Shelf
from txstore._objects.readahead import ReadAhead
from txstore._runtime import about_to_block
from txstore._storage.base import Bytes, MissingObjectError, ObjectInfo
from txstore._storage.locations import is_absolute, normalize_url
from txstore._storage.urls import Url, parse_url

_LONGEST_URL = 8192
_CLOCK_SLACK_SECONDS = 1
"""A file's time comes from its server's clock, which may be a little ahead of ours."""
_UNCHECKED = Wording("open the repository with check_sources=False", "pass --no-check-sources")


class SourceUnreachableError(VirtualSourceError):
    """A source's storage failed or refused, so nothing is known of the file itself."""


def source_url(location: str | os.PathLike[str], allowed: AllowList) -> str:
    """Return a source's location as it is stored: an absolute URL with no signature. Refuse one with credentials."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not is_absolute(text):
        raise TxstoreError(f"The source {text!r} is not an absolute path or a URL. Give its full location.")
    url = normalize_url(text)
    if len(url) > _LONGEST_URL or "\0" in url or not is_storable(url):
        raise TxstoreError(f"The source {url[:200]!r} is over {_LONGEST_URL} characters long, or is not valid text.")
    if "@" in url and (parts := Url(url)).has_password:
        raise TxstoreError(
            f"A source URL on {parts.host.rpartition('@')[2]} holds credentials, which a repository never stores. "
            "Leave them out, and pass them as options in allow_virtual."
        )
    return allowed.take_signature(url)


def stamp_of(info: ObjectInfo) -> Stamp:
    """Make a file's stamp. Its modification time is used only if it has no ETag."""
    return Stamp(info.size, info.etag, None if info.etag else info.modified_ns)


def is_unchanged(stamp: Stamp, info: ObjectInfo) -> bool:
    """Say whether a file still fits its stamp.

    The size always counts, and then the ETag or else the time, if both have it.
    """
    if stamp.size != info.size:
        return False
    if stamp.etag and info.etag:
        return stamp.etag == info.etag
    return None in (stamp.modified_ns, info.modified_ns) or stamp.modified_ns == info.modified_ns


def has_changed(source: Source, info: ObjectInfo) -> bool:
    """Say whether a file differs from its stamp, or is newer than the time that it is held to."""
    differs = source.stamp is not None and not is_unchanged(source.stamp, info)
    return differs or (source.held_to is not None and source.held_to < earliest_hold(info))


def earliest_hold(info: ObjectInfo) -> int:
    """Return the earliest second that a reference can be held to, and still accept the file as it is now.

    rsync, wget and `cp -p` give a new file an old modification time. So on disk, the time of placing it counts too.
    """
    newest = max(info.modified_ns or 0, info.placed_ns or 0)
    return max(newest // 10**9 - _CLOCK_SLACK_SECONDS, 0)


class Sources:
    """Stamps and reads the sources that an allow-list permits.

    Without `check`, stamps are neither made nor compared.
    """

    def __init__(self, allowed: AllowList, log: Log, chunk_cache: ChunkCache, *, check: bool) -> None:
        self.allowed = allowed
        self.check = check
        self._log = log
        self._runtime = log.storage.runtime
        self._chunk_cache = chunk_cache
        self._scans = ReadAhead(self._fetch, may_change=True)
        self.cache = self._scans.cache

    def shelf(self, source: Source, *, in_memory: bool = True) -> Shelf | None:
        """Return where the ranges of a remote source are kept, or None. Raise if it is not allowed.

        They are kept only if each reply is checked in a way that tells one version of the file from the next.
        """
        stamp = source.stamp or Stamp(0)
        has_version = stamp.etag or stamp.modified_ns or source.held_to is not None
        if not (self.check and has_version) or parse_url(source.url).is_local:
            return None
        storage, _ = self.allowed.locate(source.url)
        version = f"{storage.address} {stamp.size} {stamp.etag} {stamp.modified_ns} {source.held_to}"
        if not stamp.etag:
            version += self._while_recent(source.held_to or (stamp.modified_ns or 0) // 10**9)
        return self._chunk_cache.shelf(source.url, version, in_memory=in_memory)

    def _while_recent(self, second: int) -> str:
        """Return what tells apart the versions of a file that are known only by one second.

        The file may have been rewritten and referenced again within that second. So until the log has an entry from
        after it, each entry counts as another version.
        """
        state = self._log.known_state
        is_past = self._log.history.entry(state.position).time_ns // 10**9 > second + 1 + _CLOCK_SLACK_SECONDS
        return "" if is_past else f" {state.checksum}"

    def forget(self, url: str) -> None:
        """Stop serving what was kept of a source, now that it may be another file."""
        if not parse_url(url).is_local:
            self._chunk_cache.forget(url)

    def stat(self, url: str) -> ObjectInfo:
        info = self.stat_if_present(url)
        if info is None:
            raise _missing(url)
        return info

    def stat_if_present(self, url: str) -> ObjectInfo | None:
        about_to_block()
        storage, name = self.allowed.locate(url)
        try:
            info = storage.stat_if_present(name)
        except StorageError as error:
            raise _source_error(url, error) from None
        if info is None:
            self.forget(url)
        return info

    def stamp(self, url: str) -> Stamp | None:
        """Look at a source, and return its stamp. Return None if it is not allowed, or sources are not checked."""
        try:
            return stamp_of(self.stat(url)) if self.check else None
        except VirtualAccessError:
            return None

    def hold(self) -> int | None:
        """Return the second that a reference with no stamp is held to if it is made now, or None if checks are off."""
        return max(self._runtime.now_ns() // 10**9, 0) if self.check else None

    def stamps(self, urls: Sequence[str]) -> Iterator[Stamp | None]:
        """Stamp several sources, in order, and in parallel if any will take a remote request."""
        in_parallel = len(urls) > 1 and self.allowed.allows_any_remote(urls)
        return self._runtime.map(self.stamp, urls) if in_parallel else map(self.stamp, urls)

    def read(self, source: Source, offset: int, length: int, *, read_ahead: bool = True) -> Bytes:
        """Return exactly a range of a source. Raise if it is not allowed, or is missing, changed or too short."""
        may_be_a_scan = read_ahead and not parse_url(source.url).is_local
        data = (self._scans.read if may_be_a_scan else self._fetch)(source, offset, length)
        if len(data) != length:
            raise VirtualSourceError(
                f"The source {source.url} is too short: a chunk in it ends at byte {offset + length}. "
                "Restore the file, or reference it again."
            )
        return data

    def require_unchanged(self, source: Source, info: ObjectInfo) -> None:
        """Raise if a file differs from its stamp, or is newer than the time it is held to, unless checks are off."""
        if self.check and source.held_to is not None and source.stamp is None and info.modified_ns is None:
            raise VirtualSourceError(
                Message(
                    f"Cannot tell whether the source {source.url} has changed: it was referenced without being "
                    "allowed, and its server sends no date. Allow it and reference it again. To read it unchecked, ",
                    _UNCHECKED,
                    ".",
                )
            )
        if self.check and has_changed(source, info):
            self._scans.forget(source)
            self.forget(source.url)
            raise VirtualSourceError(
                Message(
                    f"The source {source.url} has changed since it was referenced. If files were only touched, "
                    "copied, linked or given other permissions, accept them with "
                    "`txstore sources relocate REPO FOLDER FOLDER --allow FOLDER`. If it only grew, ",
                    _UNCHECKED,
                    ". Otherwise restore it, or import it anew with ",
                    Option("existing", "replace"),
                    " or ",
                    Option("overwrite", True),
                    ", which also replaces any corrections of its data.",
                )
            )

    def _fetch(self, source: Source, offset: int, length: int) -> Bytes:
        about_to_block()
        storage, name = self.allowed.locate(source.url)
        try:
            data, info = storage.fetch(name, offset, length)
        except (MissingObjectError, StorageError) as error:
            if isinstance(error, MissingObjectError):
                self.forget(source.url)
            raise _source_error(source.url, error) from None
        self.require_unchanged(source, info)
        return data


def _source_error(url: str, error: TxstoreError) -> VirtualSourceError:
    if isinstance(error, StorageError):
        return SourceUnreachableError(Message(f"The source {url} cannot be read. ", error))
    return _missing(url)


def _missing(url: str) -> VirtualSourceError:
    return VirtualSourceError(
        Message(
            f"The source {url} is missing. Restore it; or if it has moved, rewrite its prefix when importing, or use ",
            Wording("relocate_sources", "`txstore sources relocate`"),
            " for references that are already stored.",
        )
    )
