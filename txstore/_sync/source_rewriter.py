"""Gives the sender's sources the URLs and stamps that they have on the receiver.

Under a rewrite, the sender's file is the *original* and the receiver's its *copy*. A copy has another ETag or time, so
it needs a stamp of its own. It gets one only if it is of the version that was referenced, since a stamp on any other
file would let wrong values be read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from txstore._cache import Cache
from txstore._errors import VirtualSourceError
from txstore._format.entries import Ref
from txstore._format.records import Source, Stamp, Virtual
from txstore._objects.sources import Sources, SourceUnreachableError, has_changed, stamp_of
from txstore._storage.base import ObjectInfo
from txstore._sync.file_versions import FileVersions
from txstore._sync.prefixes import Prefixes
from txstore._sync.stock import identity_of
from txstore._sync.tally import Tally
from txstore._tree.connection import Connection

Stamps = Mapping[str, Stamp | None]

_CACHE_BYTES = 32 << 20
_SAMPLE_BYTES = 4096
_COMPARED_AT_ONCE_BYTES = 2 << 20
_CLOCK_SLACK_NS = 2 * 10**9
_BEFORE_ANY_FILE = 0
"""The time to hold a reference to if it must fail as changed, whatever the file's stamp."""


class _File(NamedTuple):
    """A file as it was when it was looked at."""

    sources: Sources
    url: str
    info: ObjectInfo

    @classmethod
    def look_at(cls, sources: Sources, url: str) -> _File | None:
        info = sources.stat_if_present(url)
        return cls(sources, url, info) if info else None

    def read(self, start: int, length: int) -> bytes:
        """Read a range, which may run past the end. Raise if the file has changed since."""
        source = Source(self.url, stamp_of(self.info), 0)
        return bytes(self.sources.read(source, start, min(length, self.info.size - start), read_ahead=False))


class SourceRewriter:
    """Translates the sources of one attempt at a transfer. `relocations` is how many the receiver's log has."""

    def __init__(
        self, sender: Connection, relocations: int, prefixes: Prefixes, versions: FileVersions, tally: Tally
    ) -> None:
        self._sender, self._relocations = sender, relocations
        self._prefixes, self._versions, self._tally = prefixes, versions, tally
        self._copies: Cache[Source] = Cache(_CACHE_BYTES)

    def translate(self, references: Sequence[Virtual], commit: Ref, replaced: Stamps) -> Iterator[Source]:
        """Yield the receiver's source for each of some references of a commit. Files are looked at in parallel.

        `replaced` has the URLs and stamps of the receiver's references that these may take the place of.
        """

        def translate_one(reference: Virtual) -> Source:
            source = replace(self._sender.relocations.current(reference.source), relocations_seen=self._relocations)
            if moved := self._prefixes.rewritten(source.url):
                find = partial(self._copy_of, replace(reference, source=source), *moved, commit, replaced)
                source = self._copies.get(source, lambda: (find(), 2 * len(moved[0])))
            return source if source == reference.source else replace(source, origin=identity_of(reference.source))

        current = self._sender.relocations.current
        needs_looks = any(self._prefixes.rewritten(current(each.source).url) for each in references)
        return self._sender.runtime.map(translate_one, references) if needs_looks else map(translate_one, references)

    def _copy_of(self, reference: Virtual, url: str, prefix: str, commit: Ref, replaced: Stamps) -> Source:
        """Return the source for the copy of a file. If it is no true copy, refuse, unless only history needs it."""
        source, looker = reference.source, self._prefixes.looker_for(url)
        if source.stamp is None and source.held_to is None:  # it was made to be read unchecked
            return replace(source, url=url)
        copy = _File.look_at(looker, url) if looker else None
        if looker and not copy:
            fault: str | None = "which is missing. Copy the file there, or check the prefixes"
        else:
            fault = self._fault_of(copy, reference, commit, replaced)

        if fault and self._versions.is_at_a_tip(source):
            raise VirtualSourceError(f"Cannot rewrite {source.url} to {url}, {fault}. No branch has moved.")
        if fault:
            self._tally.lost_copies.add(prefix)
            return replace(source, url=url, held_to=_BEFORE_ANY_FILE)
        if copy:
            return replace(source, url=url, stamp=stamp_of(copy.info), held_to=None)
        self._tally.unseen_copies.add(prefix)
        now = self._sender.runtime.now_ns() // 10**9
        return replace(source, url=url, stamp=source.stamp and Stamp(source.stamp.size), held_to=now)

    def _fault_of(self, copy: _File | None, reference: Virtual, commit: Ref, replaced: Stamps) -> str | None:
        """Say why a copy cannot be taken for the version that was referenced, and what to do. None if it can.

        `copy` is None if it may not be looked at.
        """
        source = reference.source
        if copy and source.stamp == stamp_of(copy.info) and (copy.info.etag or copy.info.modified_ns):
            return None
        original = self._original(source.url)
        if original and has_changed(source, original.info):
            return "as the original has changed since it was referenced. Import it again, or restore it"
        if not original and not self._versions.is_latest(source, commit):
            return "as there are references to several versions of it, and the original cannot be read. Put it back"
        known = original.info if original else source.stamp
        if copy and known and copy.info.size != known.size:
            return f"which has {copy.info.size} bytes and not {known.size}. Copy the file again"
        is_replacement = copy is not None and copy.url in replaced
        if copy and not original and replaced.get(copy.url) == stamp_of(copy.info):
            return "which is still the copy of an earlier version. Copy the file again"
        if copy and original and not _has_same_bytes(copy, original, reference.offset, is_replacement=is_replacement):
            return "which holds other bytes. Copy the file again"
        return None

    def _original(self, url: str) -> _File | None:
        """Look at the file that the sender refers to. It may be out of reach, or have been moved away."""
        looker = self._prefixes.looker_for(url)
        try:
            return _File.look_at(looker, url) if looker else None
        except SourceUnreachableError:
            return None


def _has_same_bytes(copy: _File, original: _File, chunk_offset: int, *, is_replacement: bool) -> bool:
    """Compare two files of one size: at the start of a chunk, or whole if the copy may be of an earlier version."""
    size = copy.info.size
    is_newer = (copy.info.modified_ns or 0) > (original.info.modified_ns or 0) + _CLOCK_SLACK_NS
    if is_newer and not is_replacement and chunk_offset < size:
        ranges = [(chunk_offset, _SAMPLE_BYTES)]
    else:
        ranges = [(start, _COMPARED_AT_ONCE_BYTES) for start in range(0, size, _COMPARED_AT_ONCE_BYTES)]
    return all(copy.read(*each) == original.read(*each) for each in ranges)
